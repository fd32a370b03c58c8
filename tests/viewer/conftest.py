import pytest

from nerfjax.viewer.server import serving


@pytest.fixture
def server():
    pytest.importorskip("viser")
    with serving(port=0) as server:
        yield server
