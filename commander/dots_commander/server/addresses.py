"""Where a Commander listens, and what it tells its peers of that."""

import socket

from dots._errors import DotsError
from dots._wire import sockets
from dots._wire.access import Access
from dots._wire.server_socket import CannotListen, ServerSocket

LOOPBACK = "127.0.0.1"


def listen(
    server_socket: ServerSocket, chosen: str | None, last: Access | None, *, embedded: bool
) -> tuple[str, str | None]:
    """Binds, and returns the address to publish and the one for the next start to repeat."""
    remembered = last.listen if last else None
    if embedded or not (wanted := chosen or remembered):
        try:
            port = server_socket.listen(
                f"{LOOPBACK}:{last.address.rpartition(':')[2] if last else 0}"
            )
        except CannotListen:
            port = server_socket.listen(f"{LOOPBACK}:0")
        return f"{LOOPBACK}:{port}", remembered if embedded else f"{LOOPBACK}:{port}"
    host, _, wanted_port = wanted.rpartition(":")
    try:
        port = server_socket.listen(f"{_widened(host)}:{wanted_port}")
    except CannotListen as error:
        if chosen or not last or last.host == socket.gethostname():
            raise
        raise DotsError(f"{error}. The folder was last used on {last.host}") from None
    return public(f"{host}:{port}"), f"{host}:{port}"


def public(address: str) -> str:
    host, _, port = address.rpartition(":")
    return f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "[::]") else address


def _widened(host: str) -> str:
    """All addresses means those of IPv6 too, if this host's name has no others."""
    own = sockets.resolve(f"{socket.gethostname()}:0") if host == "0.0.0.0" else []
    return "[::]" if own and own[0].startswith("[") else host
