"""Makes a standing Commander the leader: at its start, as a standby, and after it was replaced."""

import socket
import time
from collections.abc import Callable
from pathlib import Path

from dots._errors import DotsError
from dots._wire import sockets
from dots._wire.server_socket import CannotListen
from dots_commander.database.connection import Patience
from dots_commander.database.errors import FILE_NAME, URL_FILE, Busy, Unavailable
from dots_commander.server import addresses
from dots_commander.server.folder import add_standby
from dots_commander.server.loop import Server

_RETRY_S = 0.5
_ANNOUNCE_S = 1.0


def standby_address(path: Path, url: str | None, listen: str | None) -> str:
    """It listens only once it leads, but its peers must know the port before."""
    if (path / FILE_NAME).exists() or not (url or (path / URL_FILE).exists()):
        raise DotsError(
            f"a standby needs the leader's state folder, with its history in PostgreSQL, and "
            f"{path} is not one; start the leader with --db, and give the same --dir to both"
        )
    host, _, port = (listen or f"{addresses.LOOPBACK}:0").rpartition(":")
    if not (numeric := sockets.resolve(f"{host}:{port}")):
        raise CannotListen(f"{host}:{port}", "unknown host")
    family = socket.AF_INET6 if numeric[0].startswith("[") else socket.AF_INET
    try:
        where = numeric[0].rpartition(":")[0].strip("[]"), int(port)
        with socket.create_server(where, family=family) as probe:
            return f"{host}:{probe.getsockname()[1]}"
    except OSError as error:
        raise CannotListen(f"{host}:{port}", str(error.strerror).partition(" (")[0]) from None


def stand_by(
    path: Path,
    listen: str,
    start: Callable[[Patience], Server],
    goes_on: Callable[[], bool],
    say: Callable[[str], None],
) -> Server | None:
    """Waits until it leads, or `goes_on` says no. It outlasts PostgreSQL's absence."""
    announce_at, said = 0.0, ""

    def lasts(_waited_s: float) -> bool:
        nonlocal announce_at, said
        if time.monotonic() >= announce_at:
            announce_at = time.monotonic() + _ANNOUNCE_S
            add_standby(path, addresses.public(listen))
        if said != (text := f"Standing by at {addresses.public(listen)}, while another leads."):
            say(said := text)
        return goes_on()

    while goes_on():
        try:
            return start(Patience(lasts, takes_over=True))
        except Busy:
            pass
        except Unavailable as error:
            if said != (text := f"Waiting: {error}"):
                say(said := text)
        time.sleep(_RETRY_S)
    return None
