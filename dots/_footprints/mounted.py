"""A slot's side of a project that `launch ssh` has mounted from the program's host.

The slot tells the mount when news comes, as files may have changed before that. It has its own
writes sent before anyone hears from it. And it has facts checked where the files are.
"""

import mmap
import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from dots._errors import DotsError
from dots._footprints import events as e
from dots._footprints.events import Event, muted
from dots._os import files
from dots._protocol import limits

VARIABLE = "DOTS_PROJECT"
HEARD_AT, UNSETTLED = range(2)  # In the bytes that are shared with the mount.


class Mount(msgspec.Struct):
    there: str  # The project's path on the program's host, with `/`.
    here: str
    socket: str
    home: str  # On the program's host.


class Project:
    def __init__(self, mount: Mount) -> None:
        self.there, self.here = mount.there, mount.here
        above = os.path.dirname(self.there).rstrip("/")
        # Where a thread may mean the user's own files, and where only the program's host has any.
        self._near = tuple(os.fsencode(f"{each}/") for each in (above, mount.home) if each)
        is_servers = above in ("", "/tmp", os.path.expanduser("~"))
        self._foreign = () if is_servers else self._near[:1]
        self._address, self._pid = mount.socket, os.getpid()
        (path := Path(f"{mount.socket}.{self._pid}")).write_bytes(bytes(16))
        with open(path, "r+b") as file:
            self._page = memoryview(mmap.mmap(file.fileno(), 0)).cast("d")
        self._lifeline = socket.socket(socket.AF_UNIX)
        self._exchange(self._lifeline, "join", str(path))

    def note_news(self) -> None:
        self._page[HEARD_AT] = time.monotonic()

    def send_writes(self) -> None:
        """Waits until the program's host has what this slot has written to files still open."""
        if self._page[UNSETTLED] and os.getpid() == self._pid:
            self._ask("settle", False)

    def require_written(self) -> None:
        """The same, but it raises if any write has failed since it was last called."""
        if self._page[UNSETTLED] and (failures := self._ask("settle", True)):
            raise DotsError("; ".join(dict.fromkeys(failures)))

    def path_here(self, path: str) -> str | None:
        """For a path on the program's host. None if it is outside the project."""
        path = path.replace("\\", "/") if files.is_of_windows(path) else path
        inner = f"{path}/".removeprefix(f"{self.there}/")
        return f"{self.here}/{inner}".rstrip("/") if len(inner) <= len(path) else None

    def has(self, path: bytes) -> bool:
        return (os.path.normpath(path) + b"/").startswith(os.fsencode(self.here) + b"/")

    def may_stray(self, event: Event) -> bool:
        """Whether it may be meant for a file of the program's host that is not there to be seen."""
        path = os.path.normpath(event.path)
        if event.op >= e.TARGET or not path.startswith(self._near) or self.has(path):
            return False
        if (path + b"/").startswith(os.fsencode(self.there) + b"/"):
            return True
        is_changed = event.op in e.CHANGES and path.startswith(self._foreign)
        is_settings = b"/." in path or event.flags & e.IMPORTING  # Those are the server's own.
        return not is_settings and (is_changed or not event.status)

    def cause_among(self, events: Sequence[Event]) -> str:
        """Says what was wrong with those that may have strayed, if anything."""
        own = os.fsencode(self.there) + b"/"
        paths = {os.path.normpath(x.path): x.op in e.CHANGES for x in events}
        if path := next((each for each in paths if (each + b"/").startswith(own)), b""):
            return (
                f"uses {os.fsdecode(path)}, but its server has the project at {self.here}, as it "
                "forbids user namespaces; name the project's files by relative paths"
            )
        changed = [x for x, changes in paths.items() if changes and x.startswith(self._foreign)]
        if path := changed[0] if changed else self._ask("first_outside", list(paths)):
            return (
                f"uses {os.fsdecode(path)}, which is outside the project and not on its server; "
                "launch with a --project that holds it, or link to it from the project to read it"
            )
        return ""

    def check(self, encoded: bytes, folder: bytes, *, resuming: bool) -> tuple[str, bytes]:
        """Returns what has changed, and the facts again if any stamp was renewed."""
        changed, renewed = self._ask("check", encoded, self._inner(folder), resuming)
        return changed, renewed

    def contents(
        self, path: bytes, status: e.Status, most_bytes: float
    ) -> tuple[bytes, int] | None:
        """Has a file hashed where it is, as a thread may have read little of it.

        Returns its state and stamp, or None if it is small, is elsewhere, or differs there.
        """
        if status[2] <= limits.MIB or not self.has(path):
            return None
        found = self._ask("contents", self._inner(path), status, most_bytes)
        return (found[0], found[1]) if found else None

    def _inner(self, path: bytes) -> bytes:
        return os.path.normpath(path)[len(os.fsencode(self.here)) + 1 :]

    def _ask(self, *question: object) -> Any:
        """Each has its own connection, as a cancel may leave its answer unread."""
        with muted(), socket.socket(socket.AF_UNIX) as connection:
            return self._exchange(connection, *question)

    def _exchange(self, connection: socket.socket, *question: object) -> Any:
        data = msgspec.msgpack.encode((self._pid, *question))
        connection.settimeout(None)  # A thread may have set a default.
        connection.connect(self._address)
        connection.sendall(len(data).to_bytes(4) + data)
        return msgspec.msgpack.decode(b"".join(iter(lambda: connection.recv(2**20), b"")))


project: Project | None = None


def attach() -> None:
    """Call as a slot starts."""
    global project
    if text := os.environ.pop(VARIABLE, ""):
        project = Project(msgspec.json.decode(text, type=Mount))
