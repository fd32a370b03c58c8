from types import SimpleNamespace

import numpy as np
import pytest

from nerfjax.viewer import viewer as viewing
from nerfjax.viewer.server import serving


@pytest.fixture
def server():
    pytest.importorskip("viser")
    with serving(port=0) as server:
        yield server


@pytest.fixture
def client(server, monkeypatch):
    """A stand-in for a browser, which keeps the pictures that it is sent."""
    monkeypatch.setattr(viewing, "REFRESH_EVERY", 0)
    monkeypatch.setattr(viewing, "REDRAW_SHARE", np.inf)
    monkeypatch.setattr(viewing, "SETTLING", 0)
    monkeypatch.setattr(viewing, "SLOW_FRAME", np.inf)
    pictures = []
    camera = SimpleNamespace(wxyz=(1, 0, 0, 0), position=(0, 0, 0), fov=1, aspect=1, image_width=9, image_height=9)
    scene = SimpleNamespace(set_background_image=lambda picture, *_, **__: pictures.append(picture))
    client = SimpleNamespace(camera=camera, scene=scene, flush=lambda: None, pictures=pictures)
    monkeypatch.setattr(server, "get_clients", lambda: {0: client})
    return client
