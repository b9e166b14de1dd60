"""Finds the file behind a piece of shared memory, so that another process can map it too."""

import contextlib
import os
from typing import NamedTuple

_DELETED = " (deleted)"


class Mapping(NamedTuple):
    file: str  # Empty if no other process can open it.
    origin: int  # The address that the file's first byte would have.


def shared_mapping(address: int) -> Mapping | None:
    """Returns the writable, shared mapping around the address. Only Linux can tell."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in (each for each in maps if b" rw-s " in each):
            span, _, offset, _, inode, *name = line.rstrip(b"\n").split(maxsplit=5)
            start, end = (int(each, 16) for each in span.split(b"-"))
            if start <= address < end:
                path = os.fsdecode(b"".join(name))
                file = _open_as(path, int(inode)) if path.endswith(_DELETED) else path
                return Mapping(file, start - int(offset, 16))
    return None


def _open_as(path: str, inode: int) -> str:
    """A deleted file can still be opened through a descriptor that this process has of it."""
    folder = f"/proc/{os.getpid()}/fd"
    for link in (f"{folder}/{each}" for each in os.listdir(folder)):
        with contextlib.suppress(OSError):
            if os.readlink(link) == path and os.stat(link).st_ino == inode:
                return link
    return ""
