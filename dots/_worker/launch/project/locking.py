"""Takes a thread's locks on the program's host, so that they exclude other hosts too.

What was written under a lock is sent before it is let go, and all is looked at afresh once one is
taken. SQLite in WAL mode also shares memory, through its `-shm` file, which cannot work between
hosts. So a server takes all of that file for itself, and locks its parts locally.
"""

import asyncio
import errno
import os
import struct
from collections.abc import Awaitable, Callable

from dots._os.file_locks import EXCLUSIVE, NONE, FileLocks
from dots._worker.launch.project.copies import Copy
from dots._worker.launch.project.fuse import Request
from dots._worker.launch.project.slots import Slot, Slots
from dots._worker.launch.project.status import Ask
from dots._worker.launch.project.tree import Node

_IS_FLOCK = 1
_TO_THE_END = 2**63 - 1
_LONGEST_PAUSE_S = 0.2


class Locking:
    def __init__(self, ask: Ask, slots: Slots, file_of: Callable[[int], tuple[Node, Copy]]) -> None:
        self._ask, self._slots, self._file_of = ask, slots, file_of
        self._here = FileLocks()
        self._owners: set[bytes] = set()
        self._taken: dict[Copy, Awaitable[bool]] = {}

    async def get(self, request: Request) -> bytes:
        node, copy, owner, kind, span = await self._read(request)
        if copy in self._taken:
            kind, start, length = self._here.get(owner, str(copy.path), kind, span or [0, 0])
        else:
            kind, start, length = await self._ask("get_lock", owner, node.last_path(), kind, span)
        return struct.pack("=QQII", start, start + length - 1 if length else _TO_THE_END, kind, 0)

    async def set(self, request: Request) -> None:
        node, copy, owner, kind, span = await self._read(request)
        slot = self._slots.of(request.caller)
        if copy in self._taken:
            is_set = self._here.set(owner, str(copy.path), kind, span)
        else:
            await self._slots.send_writes(slot)
            is_set = await self._ask("set_lock", owner, node.last_path(), kind, span)
            slot.note_news() if kind != NONE else None
        if not is_set:
            raise OSError(errno.EAGAIN, "")

    async def wait(self, request: Request) -> None:
        pause_s = 0.002
        while True:
            try:
                return await self.set(request)
            except BlockingIOError:
                if request.is_interrupted:
                    raise OSError(errno.EINTR, "") from None
                await asyncio.sleep(pause_s := min(2 * pause_s, _LONGEST_PAUSE_S))

    async def let_go(self, copy: Copy, number: int, slot: Slot) -> None:
        """Call as that owner closes the file."""
        if (owner := _owner(copy, number)) in self._owners:
            self._owners.remove(owner)
            self._here.release(owner)
            await self._slots.send_writes(slot)
            await self._ask("release_locks", owner)

    def note_closed(self, copy: Copy) -> None:
        if not copy.users and copy in self._taken:
            del self._taken[copy]
            self._ask("release_locks", _owner(copy, 0))

    async def _read(self, request: Request) -> tuple[Node, Copy, bytes, int, list[int] | None]:
        handle, number, start, end, kind, _, flags = request.fields("QQQQIII")
        node, copy = self._file_of(handle)
        if node.name.endswith(b"-shm"):
            await self._take(node, copy, request.caller)
        self._owners.add(owner := _owner(copy, number))
        span = [start, 0 if end >= _TO_THE_END else end - start + 1]
        return node, copy, owner, kind, None if flags & _IS_FLOCK else span

    async def _take(self, node: Node, copy: Copy, caller: int) -> None:
        path = node.last_path()
        if copy not in self._taken:
            self._taken[copy] = self._ask("set_lock", _owner(copy, 0), path, EXCLUSIVE, [0, 0])
        if not await self._taken[copy]:
            self._taken.pop(copy, None)
            self._ask("release_locks", _owner(copy, 0))
            self._slots.of(caller).note_failure(
                path,
                f"{os.fsdecode(path[:-4])} is open on another host, and SQLite's WAL mode cannot "
                "be shared between hosts; close it there first, or use journal_mode=DELETE",
            )
            raise OSError(errno.ENOLCK, "")


def _owner(copy: Copy, number: int) -> bytes:
    return struct.pack("=QQ", id(copy), number)
