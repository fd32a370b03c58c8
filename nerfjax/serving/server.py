"""Puts a `Service` on a port, under both of NuRec's names and with gRPC's health check."""

import concurrent.futures
import contextlib
import ipaddress
import logging
import socket
from collections.abc import Callable, Iterator
from typing import Any

from google.protobuf.message import DecodeError

from nerfjax.data.formats.blame import blaming
from nerfjax.runtime.errors import InputError
from nerfjax.serving.protocol import METHODS, SERVICES, Refusal, grpc, messages
from nerfjax.serving.service import Reply, Service, status_of

logger = logging.getLogger(__name__)

LOOPBACK, PORT = "127.0.0.1", 8080
MAX_CALLS = 64
"""At once. gRPC answers RESOURCE_EXHAUSTED to more, and to a request of more bytes."""
MAX_REQUEST_BYTES = 4 * 2**20

_GRACE_SECONDS = 5


@contextlib.contextmanager
def serving(service: Service, host: str = LOOPBACK, port: int = PORT) -> Iterator[str]:
    """Yields the address. Port 0 is any that is free. On leaving, it waits for the calls that are under way."""
    with blaming(f"cannot listen on --host={host} --port={port}"):  # gRPC does not say why.
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    ip = ipaddress.ip_address(address[0])
    name = f"[{ip}]" if ip.version == 6 else str(ip)

    calls = {method: _handler(getattr(service, method), *kinds) for method, kinds in METHODS.items()}
    health = {"Check": _handler(_check_health, messages.HealthCheckRequest, messages.HealthCheckResponse)}
    services = dict.fromkeys(SERVICES, calls) | {"grpc.health.v1.Health": health}
    with concurrent.futures.ThreadPoolExecutor(MAX_CALLS, "call") as threads:
        server = grpc.server(
            threads,
            [grpc.method_handlers_generic_handler(*x) for x in services.items()],
            # By default a second server would share the port, and get some of this one's clients.
            options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)],
            maximum_concurrent_rpcs=MAX_CALLS,
        )
        port = server.add_insecure_port(f"{name}:{port}")
        server.start()
        try:
            if not ip.is_loopback:
                logger.warning("Anyone who can reach this port can see and edit the scenes, and nothing is encrypted.")
            yield f"{name}:{port}"
        finally:
            server.stop(_GRACE_SECONDS).wait()


def _handler(method: Callable[[Any], Reply], request: Any, reply: Any) -> Any:
    def handle(received: bytes, context: Any) -> bytes:
        try:
            return reply(**method(_parsed(request, received))).SerializeToString()
        except Exception as error:
            status, cause = status_of(error)
        return context.abort(grpc.StatusCode[status], cause)

    return grpc.unary_unary_rpc_method_handler(handle)


def _parsed(kind: Any, received: bytes) -> Any:
    try:
        return kind.FromString(received)
    except DecodeError:
        raise InputError(f"the request is not a valid {kind.DESCRIPTOR.name}") from None


def _check_health(request: Any) -> Reply:
    if request.service not in ("", *SERVICES):
        raise Refusal("NOT_FOUND", f"there is no service {request.service!r}")
    return {"status": "SERVING"}
