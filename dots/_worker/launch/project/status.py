"""What the program's host and a server both know of a path."""

import asyncio
from collections.abc import Callable
from typing import Any, NamedTuple

# Calls a method of `Served` on the program's host. Calls are made in order, awaited or not. One
# waits out a lost link, and may raise OSError.
Ask = Callable[..., asyncio.Future[Any]]


class Status(NamedTuple):
    """While it is equal, so are a file's contents."""

    mode: int
    device: int
    inode: int
    size_bytes: int
    modified_ns: int
    changed_ns: int
    links: int

    def file(self) -> tuple[int, int]:
        """Tells it from other files, whatever its name."""
        return self.device, self.inode


def status_from(fields: list[int] | None) -> Status | None:
    return Status(*fields) if fields else None
