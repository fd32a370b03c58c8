"""Starts and stops the viser server, which carries controls and pictures to the browser."""

import contextlib
import io
import ipaddress
import logging
import socket
from collections.abc import Iterator
from typing import Any

from nerfjax import environment
from nerfjax.data.formats.blame import blaming

logger = logging.getLogger(__name__)

LOOPBACK, PORT = "127.0.0.1", 8080


@contextlib.contextmanager
def serving(host: str = LOOPBACK, port: int = PORT) -> Iterator[Any]:
    """Yields a server on `port`, or on the next that is free. Port 0 is any."""
    viser = environment.import_extra("viser", "viewer")
    with blaming(f"cannot listen on --host={host}"):  # viser would wait for ever.
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    ip = ipaddress.ip_address(address[0])

    with contextlib.redirect_stdout(io.StringIO()):  # It prints a banner however quiet it is told to be.
        server = viser.ViserServer(str(ip), port, label="nerfjax is loading", verbose=False)
    try:
        # Any page could otherwise have viser publish the scene through its public relay.
        server.request_share_url = lambda *_, **__: None
        server.gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        logger.info(f"The viewer is at http://{f'[{ip}]' if ip.version == 6 else ip}:{server.get_port()}")
        if not ip.is_loopback:
            logger.warning("It has no password: anyone who can reach that port can see the scene.")
        yield server
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.stop()
