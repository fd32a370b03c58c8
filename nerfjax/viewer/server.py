"""Starts and stops the viser server, which carries controls and pictures to the browser."""

import contextlib
import http
import io
import ipaddress
import logging
import re
import socket
from collections.abc import Iterator
from typing import Any
from unittest import mock

from nerfjax import environment
from nerfjax.data.formats.blame import blaming

logger = logging.getLogger(__name__)

LOOPBACK, PORT = "127.0.0.1", 8080
_LOOPBACK_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?")


@contextlib.contextmanager
def serving(host: str = LOOPBACK, port: int = PORT) -> Iterator[Any]:
    """Yields a server on `port`, or on the next that is free. Port 0 is any."""
    viser = environment.import_extra("viser", "viewer")
    with blaming(f"cannot listen on --host={host}"):  # viser would wait for ever.
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    ip = ipaddress.ip_address(address[0])

    # It prints a banner however quiet it is told to be.
    with contextlib.redirect_stdout(io.StringIO()), _refusing_other_pages(ip.is_loopback):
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


def _refusing_other_pages(on_loopback: bool) -> contextlib.AbstractContextManager[Any]:
    """A browser lets any page open a websocket. viser has no setting against that, so its `serve` is wrapped."""
    from websockets.asyncio import server

    def serve(*arguments: Any, process_request: Any, serve: Any = server.serve, **options: Any) -> Any:
        def screen(connection: Any, request: Any) -> Any:
            host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
            # Another site can point its own name at this machine, and then the two agree.
            is_ours = _LOOPBACK_HOST.fullmatch(host) or not on_loopback
            if origin is None or (is_ours and origin.partition("://")[2] == host):
                return process_request(connection, request)
            return connection.respond(http.HTTPStatus.FORBIDDEN, "Only the viewer's own page may connect.\n")

        return serve(*arguments, process_request=screen, **options)

    return mock.patch.object(server, "serve", serve)
