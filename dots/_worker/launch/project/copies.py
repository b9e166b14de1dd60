"""A server's copies of the project's files.

A copy is a sparse file that holds what has been read or written so far. It is good while the file
has the status that it was fetched under, and outlasts the launch, so no byte is sent twice. Writes
go into the copy, and `push` sends them on.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
import shutil
import time
from pathlib import Path

import msgspec

from dots._os import system
from dots._protocol.limits import GIB, MIB
from dots._worker.launch.project.pace import Pace
from dots._worker.launch.project.ranges import END, Ranges
from dots._worker.launch.project.status import Ask, Status, status_from
from dots._worker.launch.project.tree import Node

_AHEAD_BYTES = 32 * MIB  # Of a reader that goes straight on.
_KEPT_S = 14 * 86_400
_SPARE_BYTES = 2 * GIB  # With less on the disk, the oldest copies go.


class NoRoom(OSError):
    """On the server, where the plain call would not have needed any."""


class Copy:
    def __init__(self, copies: Copies, status: Status) -> None:
        self.status = status  # On the program's host, as last known.
        self.version = object()  # It is new whenever the contents change from there.
        self.users = 0
        self.writer: Node | None = None  # While it has changes that are not yet sent.
        self._copies, self._ask, self._pace = copies, copies.ask, copies.pace
        self.path = copies.folder / "{:x}-{:x}".format(*status.file())
        self._descriptor, self._size_bytes = -1, status.size_bytes
        self._held, self._changed = Ranges(), Ranges()
        self._fetching: dict[tuple[int, int], asyncio.Task[None]] = {}
        self._asked = Ranges()  # What is held, or on its way.
        self._kept_bytes: int | None = None  # If it was cut, to this size at the least.
        self._only_appends, self._written_ns = True, 0
        self._read_to = self._ahead_bytes = 0
        self._is_noted = False  # A file beside it says what it holds.
        self._pushing = asyncio.Lock()
        with contextlib.suppress(OSError, msgspec.DecodeError):
            fields, held = msgspec.msgpack.decode(self._note().read_bytes())
            self._is_noted = True
            if status_from(fields) == status and self.path.stat().st_size == status.size_bytes:
                self._held, self._asked = Ranges(held), Ranges(held)
                os.utime(self.path)

    def shown(self) -> Status:
        if self.writer is None:
            return self.status
        changed_ns = max(self._written_ns, self.status.changed_ns + 1)
        return self.status._replace(
            size_bytes=self._size_bytes, modified_ns=changed_ns, changed_ns=changed_ns
        )

    def see(self, status: Status) -> None:
        """Takes the file's present status. Unsent changes keep the one that they were made to."""
        if status != self.status and not (self.writer or self._pushing.locked()):
            self._forget(status)

    def follow(self, before: Status | None, after: Status | None) -> None:
        """For a change of this server's that has left the contents alone."""
        if after and before == self.status:
            self.status = after
            self._drop_note()
            self._copies.unnoted.add(self)

    def note_conflict(self) -> None:
        """Call after a write by one who has opened the file before another host changed it."""
        self.status = self.status._replace(modified_ns=-1)

    def open(self) -> None:
        if not self.users:
            if not self.path.exists():
                self._held, self._asked = Ranges(), Ranges()
            self._descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
            if not self._held:
                self._forget(self.status, is_new=False)
            os.ftruncate(self._descriptor, self._size_bytes)
        self.users += 1

    def close(self) -> None:
        self.users -= 1
        if not self.users:
            os.close(self._descriptor)

    async def read(self, node: Node, offset: int, size_bytes: int) -> bytes:
        is_next = abs(offset - self._read_to) <= MIB
        self._ahead_bytes = min(self._ahead_bytes + 2 * size_bytes, _AHEAD_BYTES) if is_next else 0
        self._read_to = end = offset + size_bytes
        await self.fetch(node, offset, end)
        return os.pread(self._descriptor, size_bytes, offset)

    async def fetch(self, node: Node, start: int = 0, end: int = END) -> None:
        piece = self._pace.piece_bytes()
        ahead_to = (end + self._ahead_bytes) // piece * piece + piece
        while self.users:
            for low, high in self._asked.gaps(start, min(ahead_to, self._size_bytes)):
                for at in range(low, high, piece):
                    self._asked.add(*(part := (at, min(at + piece, high))))
                    self._fetching[part] = task = asyncio.create_task(self._fetch(node, part))
                    task.add_done_callback(lambda x: x.cancelled() or x.exception())
            if not self._held.gaps(start, min(end, self._size_bytes)):
                return
            needed = [x for (low, high), x in self._fetching.items() if low < end and high > start]
            await asyncio.gather(*needed)

    def write(self, node: Node, offset: int, data: bytes, *, appends: bool) -> None:
        self._begin_change(node)
        self._only_appends &= appends
        offset = self._size_bytes if appends else offset
        self._store(data, offset)
        self._grow(offset + len(data))
        for each in (self._held, self._asked, self._changed):
            each.add(offset, offset + len(data))

    def truncate(self, node: Node, size_bytes: int) -> None:
        self._begin_change(node)
        os.ftruncate(self._descriptor, size_bytes)
        self._grow(size_bytes)
        self._only_appends, self._size_bytes = False, size_bytes
        kept = self.status.size_bytes if self._kept_bytes is None else self._kept_bytes
        self._kept_bytes = min(kept, size_bytes)
        self._changed.remove(size_bytes, END)

    async def push(self, *, is_durable: bool = False) -> None:
        """Sends its changes. They count as made to the file as it is, even if this fails."""
        async with self._pushing:
            if (node := self.writer) is None or node.is_removed:
                return
            path, before, size_bytes = node.last_path(), self.status, self._size_bytes
            changed, kept_bytes, appends = self._changed, self._kept_bytes, self._only_appends
            self._changed, self._kept_bytes, self._only_appends = Ranges(), None, True
            written_ns, self.users = self._written_ns, self.users + 1
            try:
                sent = [self._ask("begin", path, before, appends, kept_bytes)]
                sent += await self._send(path, changed)
                sent.append(self._ask("end", path, None if appends else size_bytes, is_durable))
                after = status_from((await asyncio.gather(*sent))[-1]) or before
            finally:
                self.writer = self.writer if self._written_ns != written_ns else None
                node.asked_at = float("-inf")
                self.close()
                self._copies.unnoted.discard(self)
                if self.writer is None:
                    self.status = before._replace(changed_ns=-1)  # So that any other is news.
            if appends and (after.size_bytes != size_bytes or after.file() != before.file()):
                return  # Another host has appended too.
            self.status = after
            if after.file() == before.file():
                node.status, node.asked_at = after, time.monotonic()
                self._copies.unnoted.add(self)

    async def note(self) -> None:
        """Makes it last, for the next launch."""
        status, held = self.status, list(self._held)
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            await asyncio.to_thread(os.fdatasync, file.fileno())
            if self.status is status and not self.writer:
                self._note().write_bytes(msgspec.msgpack.encode((status, held)))
                self._is_noted = True

    def delete(self) -> None:
        self._drop_note()
        self.path.unlink(missing_ok=True)

    async def _send(self, path: bytes, changed: Ranges) -> list[asyncio.Task[None]]:
        async def send(offset: int, data: bytes) -> None:
            async with self._pace.moving(len(data)):
                await self._ask("write", path, offset, data)

        tasks = []
        for offset, end in changed:
            while offset < end:
                size_bytes = min(self._pace.piece_bytes(), end - offset)
                data = os.pread(self._descriptor, size_bytes, offset)
                await self._pace.wait_for_room(len(data))
                tasks.append(asyncio.create_task(send(offset, data)))
                await asyncio.sleep(0)  # It leaves before whatever follows.
                offset += size_bytes
        return tasks

    async def _fetch(self, node: Node, part: tuple[int, int]) -> None:
        (start, end), version, is_done = part, self.version, False
        try:
            await self._pace.wait_for_room(end - start)
            async with self._pace.moving(end - start):
                if not self.users:
                    return
                data, fields = await self._ask("read", node.path(), start, end - start)
            if not (status := status_from(fields)) or status.file() != self.status.file():
                raise OSError(errno.ESTALE, "")
            if self.users and version is self.version:
                for low, high in self._held.gaps(start, min(end, self._size_bytes)):
                    self._store(memoryview(data)[low - start : high - start], low)
                self._held.add(start, end)
                self._copies.unnoted.add(self)
                is_done = True
                if status != self.status:  # It is being written, and the next look will show that.
                    node.asked_at = float("-inf")
        finally:
            if self._fetching.get(part) is asyncio.current_task():
                del self._fetching[part]
                for gap in () if is_done else self._held.gaps(start, end):
                    self._asked.remove(*gap)

    def _store(self, data: bytes | memoryview, offset: int) -> None:
        self._copies.make_room(len(data))
        for _ in range(2):
            with contextlib.suppress(OSError):
                if os.pwrite(self._descriptor, data, offset) == len(data):
                    return
            self._copies.prune(wholly=True)
        raise NoRoom(errno.ENOSPC, f"the server has no room for its copy, in {self.path.parent}")

    def _begin_change(self, node: Node) -> None:
        self._drop_note()
        self.writer, self._written_ns = node, max(time.time_ns(), self._written_ns + 1)

    def _grow(self, size_bytes: int) -> None:
        for each in (self._held, self._asked):
            each.add(self._size_bytes, size_bytes)
        self._size_bytes = max(self._size_bytes, size_bytes)

    def _forget(self, status: Status, *, is_new: bool = True) -> None:
        self._drop_note()
        self.status, self._size_bytes = status, status.size_bytes
        self.version = object() if is_new else self.version
        self._held, self._asked, self._fetching = Ranges(), Ranges(), {}
        if self.users or not is_new:
            os.ftruncate(self._descriptor, 0)
            os.ftruncate(self._descriptor, status.size_bytes)

    def _note(self) -> Path:
        return self.path.with_suffix(".held")

    def _drop_note(self) -> None:
        if self._is_noted:
            self._note().unlink(missing_ok=True)
            self._is_noted = False


class Copies:
    def __init__(self, folder: Path, ask: Ask) -> None:
        """Another launch that is using the folder's first part makes this take the next."""
        self.ask, self.pace = ask, Pace()
        self.known: dict[tuple[int, int], Copy] = {}
        self.unnoted: set[Copy] = set()
        self._unchecked_bytes = 0
        for number in range(100):
            self.folder = folder / str(number)
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._lock = open(folder / f"{number}.lock", "wb")  # noqa: SIM115
            if system.try_lock(self._lock):
                break

    def of(self, status: Status) -> Copy:
        if status.file() not in self.known:
            self.known[status.file()] = Copy(self, status)
        return self.known[status.file()]

    def drop(self, status: Status) -> None:
        if (copy := self.known.pop(status.file(), None)) is not None:
            self.unnoted.discard(copy)
            copy.delete()

    async def note_all(self) -> None:
        ready = [x for x in self.unnoted if not (x.users or x.writer)]
        self.unnoted.difference_update(ready)
        for start in range(0, len(ready), 16):
            await asyncio.gather(*(each.note() for each in ready[start : start + 16]))

    def make_room(self, size_bytes: int) -> None:
        self._unchecked_bytes += size_bytes
        if self._unchecked_bytes > _SPARE_BYTES // 4:
            self._unchecked_bytes = 0
            if shutil.disk_usage(self.folder).free < _SPARE_BYTES:
                self.prune()

    def prune(self, *, wholly: bool = False) -> None:
        """Deletes the copies that are long unused, and more if the disk is nearly full."""
        used = {
            "{:x}-{:x}".format(*x) for x, copy in self.known.items() if copy.users or copy.writer
        }
        unused = [x for x in os.scandir(self.folder) if "." not in x.name and x.name not in used]
        for each in sorted(unused, key=lambda each: each.stat().st_mtime):
            is_recent = each.stat().st_mtime > time.time() - _KEPT_S
            if is_recent and not wholly and shutil.disk_usage(self.folder).free > 2 * _SPARE_BYTES:
                return
            for path in (f"{each.path}.held", each.path):
                Path(path).unlink(missing_ok=True)
