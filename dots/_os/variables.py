"""What this process has done to the environment that it was started with."""

import contextlib
import os
import zlib
from collections.abc import Mapping

from dots._os import system

Environment = Mapping[bytes, bytes]
Changes = tuple[tuple[bytes, bytes | None], ...]  # None deletes the variable.


def _inherited() -> dict[bytes, bytes]:
    """Reads the starting environment, since a script may set variables before it imports DOTS."""
    if system.LINUX:
        with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
            entries = [each.partition(b"=") for each in reversed(file.read().split(b"\0"))]
            return {name: value for name, equals, value in entries if equals and name}
    return dict(system.environment)


INHERITED = _inherited()


class Edits:
    """Changed variables. One that is put back still counts, as a worker may have its old value."""

    def __init__(self, start: Environment, changes: Changes = ()) -> None:
        self._last, self._changes = start, changes

    def changes(self) -> Changes:
        if self._last != system.environment:
            last, now = self._last, dict(system.environment)
            names = {name for name, _ in last.items() ^ now.items()}.union(dict(self._changes))
            own = [name for name in sorted(names) if not name.startswith(b"DOTS_")]
            self._last, self._changes = now, tuple((name, now.get(name)) for name in own)
        return self._changes


def changed(environment: Environment, changes: Changes) -> dict[bytes, bytes]:
    merged = {**environment, **dict(changes)}
    return {name: value for name, value in merged.items() if value is not None}


def checksum(value: bytes | None) -> int:
    return -1 if value is None else zlib.crc32(value)


def shown(name: bytes) -> str:
    return os.fsdecode(name).encode(errors="replace").decode()


of_program = Edits(INHERITED)
