"""The state folder: one owner at a time, and the access file that it publishes."""

import os
import socket
from pathlib import Path

import filelock
import msgspec
import zmq

from dots._errors import DotsError
from dots._os import system
from dots._wire.access import FILE_NAME, Access, read_access
from dots_commander.history.database import explain


class FolderBusy(DotsError):
    """Another Commander owns the folder."""


class StateFolder:
    def __init__(self, path: Path, wait_s: float) -> None:
        """Creates the folder if need be, and waits up to `wait_s` to own it."""
        self.path = path
        self.access_file = path / FILE_NAME
        self.blobs = path / "blobs"
        self._lock = system.kernel_lock(path / "lock")
        try:
            if not path.is_dir():
                path.mkdir(0o700, parents=True, exist_ok=True)
            if not os.listdir(path):
                path.chmod(path.stat().st_mode & 0o700)
                (path / ".gitignore").write_text("*\n")
            self.blobs.mkdir(0o700, exist_ok=True)
            self._lock.acquire(timeout=wait_s, poll_interval=0.01)
        except filelock.Timeout:
            raise FolderBusy(
                f"another Commander{self._owner()} is running on {path}; stop it, or choose "
                "another folder with --dir or DOTS_DIR"
            ) from None
        except OSError as error:
            raise explain(error, path) from None
        self.last_access = self._read_access()
        try:
            self.server_secret = self._server_secret()
        except OSError as error:
            self.release()
            raise explain(error, path) from None

    def publish(self, address: str, listen: str | None) -> Access:
        """Writes the access file, with the keys that it had before."""
        if self.last_access:
            public, secret = self.last_access.client_public, self.last_access.client_secret
        else:
            public, secret = (key.decode() for key in zmq.curve_keypair())
        server_public = zmq.curve_public(self.server_secret).decode()
        access = Access(address, socket.gethostname(), server_public, public, secret, listen)
        if access != self.last_access:
            try:
                system.write_private(
                    self.access_file, msgspec.json.format(msgspec.json.encode(access))
                )
            except OSError as error:
                raise explain(error, self.path) from None
        return access

    def release(self) -> None:
        self._lock.release()

    def _read_access(self) -> Access | None:
        try:
            return read_access(self.access_file)
        except DotsError:
            return None

    def _owner(self) -> str:
        access = self._read_access()
        return f" (on {access.host}, at {access.address})" if access else ""

    def _server_secret(self) -> bytes:
        path = self.path / "commander.key"
        if not path.exists() or path.stat().st_size != 40:
            system.write_private(path, zmq.curve_keypair()[1])
        return path.read_bytes()
