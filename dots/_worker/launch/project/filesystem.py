"""What a server does for each call on the mounted project.

Changes of names go straight to the program's host. Writes go into a copy, and are sent when the
file is closed or synced, when its slot is about to tell anyone anything, and otherwise every two
seconds.
"""

import asyncio
import contextlib
import errno
import itertools
import os
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from dots._worker.launch.project import fuse
from dots._worker.launch.project.copies import Copies, Copy, NoRoom
from dots._worker.launch.project.fuse import Handler, Op, Request
from dots._worker.launch.project.locking import Locking
from dots._worker.launch.project.slots import Slot, Slots
from dots._worker.launch.project.status import Ask, Status, status_from
from dots._worker.launch.project.tree import Node, Tree

_SETS_MODE, _SETS_SIZE, _SETS_TIME, _TO_NOW = 1, 8, 32, 256
_NO_REPLACING = 1
_TIDY_S = 2.0


@dataclass
class _Open:
    node: Node
    copy: Copy
    flags: int
    slot: Slot
    version: object  # Of the copy, as it was opened. None once it has taken turns by a lock.


class Filesystem:
    def __init__(self, ask: Ask, copies: Copies) -> None:
        self.slots = Slots(ask, self._push)
        self._ask, self._tree, self.copies = ask, Tree(ask), copies
        self._locking = Locking(ask, self.slots, self._locked_file)
        self._handles = itertools.count(1)
        self._files: dict[int, _Open] = {}
        self._listings: dict[int, list[tuple[bytes, int]]] = {}
        self._writers: dict[Copy, set[Slot]] = {}  # Whose changes each has yet to send.

    def handlers(self, *, with_locks: bool) -> dict[int, Handler]:
        """Without locks, the kernel keeps those within this server."""
        named = {each: getattr(self, f"_{each.name.lower()}", None) for each in Op}
        if with_locks:
            locking = self._locking
            named |= {Op.GETLK: locking.get, Op.SETLK: locking.set, Op.SETLKW: locking.wait}
        return {op: handler for op, handler in named.items() if handler}

    async def keep_tidy(self) -> None:
        for turn in itertools.count():
            await asyncio.sleep(_TIDY_S)
            for each in list(self._writers):
                with contextlib.suppress(OSError):
                    await self._push(each)
            await self.copies.note_all()
            if turn % 30 == 29:
                self._tree.sweep()
            if turn == 30:
                self.copies.prune()

    # Names.

    async def _lookup(self, request: Request) -> bytes:
        since = self.slots.of(request.caller).since()
        return self._entry(await self._tree.look_up(self._node(request), request.names()[0], since))

    async def _forget(self, request: Request) -> None:
        self._tree.forget(request.node, *request.fields("Q"))

    async def _batch_forget(self, request: Request) -> None:
        for number, lookups in struct.iter_unpack("=QQ", request.body[8:]):
            self._tree.forget(number, lookups)

    async def _getattr(self, request: Request) -> bytes:
        return fuse.attributes(self._shown(await self._fresh(request)))

    async def _access(self, request: Request) -> None:
        _require(self._shown(await self._fresh(request)), *request.fields("I"))

    async def _setattr(self, request: Request) -> bytes:
        sets, size_bytes, seconds, nanoseconds, mode = request.fields("I12xQ16xq12xI4xI")
        node, slot = await self._fresh(request), self.slots.of(request.caller)
        status = self._shown(node)
        if sets & _SETS_SIZE:
            (copy := self._copy(node)).open()
            self._note_writer(copy, slot)
            copy.truncate(node, size_bytes)
            try:
                if copy.users == 1:
                    await self._push(copy)
            finally:
                copy.close()
            return fuse.attributes(self._shown(node))
        if node.is_named() and not stat.S_ISLNK(status.mode):
            if sets & _SETS_MODE:
                await self._change(node, "set_mode", mode)
            if sets & _SETS_TIME:
                await self._change(
                    node, "set_times", None if sets & _TO_NOW else seconds * 10**9 + nanoseconds
                )
        return fuse.attributes(self._shown(node))

    async def _readlink(self, request: Request) -> bytes:
        return bytes(await self._ask("read_link", self._node(request).path()))

    async def _symlink(self, request: Request) -> bytes:
        name, target = request.names()
        return self._entry(await self._make(request, name, "make_link", target))

    async def _mkdir(self, request: Request) -> bytes:
        [name], [mode] = request.names(8), request.fields("I")
        return self._entry(await self._make(request, name, "make_folder", mode))

    async def _link(self, request: Request) -> bytes:
        old, parent = self._tree.nodes[request.fields("Q")[0]], self._node(request)
        await self._change(old, "link", parent.path_of(name := request.names(8)[0]))
        return self._entry(self._tree.put(parent, name, old.status))

    async def _unlink(self, request: Request) -> None:
        parent, [name] = self._node(request), request.names()
        gone = await self._let_go(parent, name)
        await self._ask("remove", parent.path_of(name))
        self.slots.of(request.caller).failures.pop(parent.path_of(name), None)
        self._note_removed(parent, name)
        self._tree.put(parent, name, None)
        self.copies.drop(gone) if gone else None

    async def _rmdir(self, request: Request) -> None:
        parent, [name] = self._node(request), request.names()
        await self._ask("remove_folder", parent.path_of(name))
        self._tree.put(parent, name, None)

    async def _rename(self, request: Request) -> None:
        await self._move(request, request.names(8), may_replace=True)

    async def _rename2(self, request: Request) -> None:
        if (flags := request.fields("QI")[1]) & ~_NO_REPLACING:
            raise OSError(errno.EINVAL, "")
        await self._move(request, request.names(16), may_replace=not flags)

    async def _statfs(self, _: Request) -> bytes:
        return fuse.space(*await self._ask("space"))

    async def _opendir(self, request: Request) -> bytes:
        await self._tree.list(node := self._node(request), self.slots.of(request.caller).since())
        own = [(b".", stat.S_IFDIR), (b"..", stat.S_IFDIR)]
        self._listings[handle := next(self._handles)] = own + node.entries
        return fuse.opened(handle)

    async def _readdir(self, request: Request) -> bytes:
        handle, start, size_bytes = request.fields("QQI")
        found, listing = bytearray(), self._listings[handle]
        for position in range(start, len(listing)):
            if len(found) + len(entry := fuse.listed(position, *listing[position])) > size_bytes:
                break
            found += entry
        return bytes(found)

    async def _releasedir(self, request: Request) -> None:
        del self._listings[request.fields("Q")[0]]

    # Contents.

    async def _create(self, request: Request) -> bytes:
        (flags, mode), [name] = request.fields("II"), request.names(16)
        node = await self._make(request, name, "create", mode, bool(flags & os.O_EXCL))
        flags &= ~0 if self._shown(node).size_bytes else ~os.O_TRUNC
        return self._entry(node) + self._begin_use(node, flags, request)

    async def _open(self, request: Request) -> bytes:
        [flags], node = request.fields("I"), await self._fresh(request)
        _require(self._shown(node), os.W_OK if flags & os.O_ACCMODE else os.R_OK)
        return self._begin_use(node, flags, request)

    async def _read(self, request: Request) -> bytes:
        handle, offset, size_bytes = request.fields("QQI")
        file = self._files[handle]
        with _telling_of_no_room(file):
            return await file.copy.read(file.node, offset, size_bytes)

    async def _write(self, request: Request) -> bytes:
        handle, offset, size_bytes = request.fields("QQI")
        file = self._files[handle]
        self._note_writer(file.copy, file.slot)
        appends = bool(file.flags & os.O_APPEND)
        with _telling_of_no_room(file):
            file.copy.write(file.node, offset, request.body[40:], appends=appends)
        if not appends and file.version not in (None, file.copy.version):
            file.copy.note_conflict()
        return struct.pack("=I4x", size_bytes)

    async def _flush(self, request: Request) -> None:
        handle, owner = request.fields("Q8xQ")
        file = self._files[handle]
        try:
            if file.flags & (os.O_ACCMODE | os.O_TRUNC):
                await self._push(file.copy)
        finally:
            await self._locking.let_go(file.copy, owner, file.slot)

    async def _fsync(self, request: Request) -> None:
        await self._push(self._files[request.fields("Q")[0]].copy, is_durable=True)

    async def _release(self, request: Request) -> None:
        handle, owner = request.fields("Q8xQ")
        file = self._files.pop(handle)
        try:
            if file.flags & os.O_ACCMODE:  # It may have been written through a map.
                await self._push(file.copy)
        finally:
            await self._locking.let_go(file.copy, owner, file.slot)
            file.copy.close()
            self._locking.note_closed(file.copy)

    # What those share.

    def _node(self, request: Request) -> Node:
        return self._tree.nodes[request.node]

    async def _fresh(self, request: Request) -> Node:
        await self._tree.refresh(node := self._node(request), self.slots.of(request.caller).since())
        return node

    def _shown(self, node: Node) -> Status:
        if node.status is None:
            raise OSError(errno.ENOENT, "")
        if (copy := self._known_copy(node)) is None:
            return node.status
        return copy.shown() if copy.writer else node.status

    def _known_copy(self, node: Node) -> Copy | None:
        """A file that has lost its name may have lost its inode to another."""
        if not node.is_named():
            return next((x.copy for x in self._files.values() if x.node is node), None)
        if (copy := node.status and self.copies.known.get(node.status.file())) and node.status:
            copy.see(node.status)
        return copy

    def _copy(self, node: Node) -> Copy:
        if (copy := self._known_copy(node)) is None:
            node.path()  # If that fails, the kernel looks the name up again.
            copy = self.copies.of(self._shown(node))
        return copy

    def _entry(self, node: Node) -> bytes:
        status = self._shown(node)
        self._tree.hand_out(node)
        return fuse.entry(node.number, status)

    def _begin_use(self, node: Node, flags: int, request: Request) -> bytes:
        (copy := self._copy(node)).open()
        slot = self.slots.of(request.caller)
        self._files[handle := next(self._handles)] = _Open(node, copy, flags, slot, copy.version)
        if flags & os.O_TRUNC:
            self._note_writer(copy, slot)
            copy.truncate(node, 0)
        is_cached, node.cached = node.cached is copy.version, copy.version
        # The kernel's cache would split a row at the end of a page.
        only_appends = flags & os.O_APPEND and flags & os.O_ACCMODE == os.O_WRONLY
        return fuse.opened(handle, fuse.UNCACHED if only_appends else fuse.KEEP_CACHE * is_cached)

    def _locked_file(self, handle: int) -> tuple[Node, Copy]:
        (file := self._files[handle]).version = None
        return file.node, file.copy

    def _note_writer(self, copy: Copy, slot: Slot) -> None:
        self._writers.setdefault(copy, set()).add(slot)
        slot.note_unsent(copy)

    async def _push(self, copy: Copy, *, is_durable: bool = False) -> None:
        """Its writers hear of a failure, as many libraries ignore one at a close."""
        slots, node = self._writers.pop(copy, set()), copy.writer
        try:
            await copy.push(is_durable=is_durable)
        except OSError as error:
            for each in slots:
                path = node.last_path() if node else b"a file"
                each.note_failure(path, f"{os.fsdecode(path)} was not written: {error.strerror}")
            raise
        finally:
            for each in slots - self._writers.get(copy, set()):
                each.note_sent(copy)

    async def _make(self, request: Request, name: bytes, method: str, *arguments: object) -> Node:
        parent = self._node(request)
        status = status_from(await self._ask(method, parent.path_of(name), *arguments))
        return self._tree.put(parent, name, status)

    async def _change(self, node: Node, method: str, *arguments: object) -> None:
        """For a change that leaves the contents alone."""
        if copy := self._known_copy(node):
            await self._push(copy)
        before, after = map(status_from, await self._ask(method, node.path(), *arguments))
        node.status = after or node.status
        if copy:
            copy.follow(before, after)

    async def _move(self, request: Request, names: list[bytes], *, may_replace: bool) -> None:
        old, new = (
            (self._node(request), names[0]),
            (self._tree.nodes[request.fields("Q")[0]], names[1]),
        )
        node = await self._tree.look_up(*old, since=float("-inf"))
        gone = await self._let_go(*new)
        await self._change(node, "rename", new[0].path_of(new[1]), may_replace)
        self._note_removed(*new)
        self._tree.move(old, new)
        if gone and node.status and gone.file() != node.status.file():
            self.copies.drop(gone)

    @staticmethod
    def _note_removed(parent: Node, name: bytes) -> None:
        if node := parent.children.get(name):
            node.is_removed = True

    async def _let_go(self, parent: Node, name: bytes) -> Status | None:
        """Call before a name is taken away. Whoever has the file open must still have all of it."""
        node = parent.children.get(name)
        if not (node and node.status and (copy := self._known_copy(node))):
            return None
        if copy.users:
            await copy.fetch(node)
        return node.status if node.status.links < 2 else None


@contextlib.contextmanager
def _telling_of_no_room(file: _Open) -> Iterator[None]:
    try:
        yield
    except NoRoom as error:
        path = file.node.last_path()
        file.slot.note_failure(path, f"cannot use {os.fsdecode(path)}, as {error.strerror}")
        raise


def _require(status: Status, rights: int) -> None:
    if rights & ~(status.mode >> 6):
        raise OSError(errno.EACCES, "")
