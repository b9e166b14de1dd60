"""The state folder: one owner at a time, and the access file that it publishes."""

import contextlib
import os
import socket
import time
from pathlib import Path

import msgspec
import zmq

from dots._errors import DotsError
from dots._os import system
from dots._os.files import write_private
from dots._wire.access import FILE_NAME, Access, read_access
from dots_commander.database.errors import URL_FILE, Busy, explain

KEY_FILE = "commander.key"
_STANDBYS = 8


class StateFolder:
    def __init__(self, path: Path, wait_s: float, *, on_server: bool = False) -> None:
        """Creates the folder if need be, and waits up to `wait_s` to own it.

        With its history on a server, whoever has the database's lock owns it instead.
        """
        self.path = path
        self.access_file = path / FILE_NAME
        self.blobs = path / "blobs"
        self._lock = contextlib.ExitStack()
        try:
            if not path.is_dir():
                path.mkdir(0o700, parents=True, exist_ok=True)
            if not os.listdir(path):
                system.make_private(path)
                (path / ".gitignore").write_text("*\n")
            self.blobs.mkdir(0o700, exist_ok=True)
            self._acquire(wait_s, on_server)
            self.server_secret = self._server_secret()
        except BaseException as error:
            self.release()
            raise explain(error, path) if isinstance(error, OSError) else error from None

    def is_on_server(self) -> bool:
        return (self.path / URL_FILE).exists()

    def publish(self, address: str, listen: str | None, *, embedded: bool) -> Access:
        """Writes the access file, with the keys that it had before."""
        if last := self.last_access():
            public, secret = last.client_public, last.client_secret
        else:
            public, secret = (key.decode() for key in zmq.curve_keypair())
        server_public = zmq.curve_public(self.server_secret).decode()
        access = Access(address, socket.gethostname(), server_public, public, secret, listen)
        access.embedded = embedded
        if last and last.standbys:  # The last leader may come back as one.
            others = dict.fromkeys([last.address, *last.standbys])
            access.standbys = tuple(each for each in others if each != address)[:_STANDBYS]
        if access != last:
            _write(self.path, access)
        return access

    def last_access(self) -> Access | None:
        try:
            return read_access(self.access_file)
        except DotsError:
            return None

    def release(self) -> None:
        self._lock.close()

    def _acquire(self, wait_s: float, on_server: bool) -> None:
        file = self._lock.enter_context(system.open_private(self.path / "lock", "ab"))
        give_up_at = time.monotonic() + wait_s
        with contextlib.suppress(*[system.NoLocks] * on_server):
            while not (self.is_on_server() or system.try_lock(file)):
                if time.monotonic() > give_up_at:
                    access = self.last_access()
                    owner = f" (on {access.host}, at {access.address})" if access else ""
                    raise Busy(
                        f"another Commander{owner} is running on {self.path}; stop it, or choose "
                        "another folder with --dir or DOTS_DIR"
                    )
                time.sleep(0.01)

    def _server_secret(self) -> bytes:
        path = self.path / KEY_FILE
        with contextlib.suppress(FileNotFoundError, zmq.ZMQError, ValueError):
            if len(secret := path.read_bytes()) == 40 and zmq.curve_public(secret):
                return secret
        write_private(path, secret := zmq.curve_keypair()[1])
        return secret


def add_standby(path: Path, address: str) -> None:
    """If the leader writes the file at the same moment, the next call mends that."""
    with contextlib.suppress(DotsError):
        access = read_access(path / FILE_NAME)
        if address not in (access.address, *access.standbys):
            access.standbys = (address, *access.standbys)[:_STANDBYS]
            _write(path, access)


def _write(path: Path, access: Access) -> None:
    try:
        write_private(path / FILE_NAME, msgspec.json.format(msgspec.json.encode(access)))
    except OSError as error:
        raise explain(error, path) from None
