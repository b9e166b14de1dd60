"""Takes the kernel's requests for a FUSE mount, as its linux/fuse.h lays them out.

libfuse would have to be on the server, and would call from OS threads. Here each request is a task.
The kernel is told to keep no name or status, as only tree.py knows when one may be out of date.
"""

import asyncio
import contextlib
import enum
import errno
import os
import struct
import traceback
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from dots._worker.launch.project.status import Status

WRITE_BYTES = 2**20
UNCACHED, KEEP_CACHE = 1, 2  # Of an open file.
_REQUEST, _REPLY = struct.Struct("=IIQQIIII"), struct.Struct("=IiQ")
_VERSION = 7, 28
# Reads side by side, truncation at the open, large writes, dropping pages of a file that has
# changed, lookups side by side, and large requests.
_FEATURES = 1 | 2**3 | 2**5 | 2**12 | 2**18 | 2**22
_LOCKS = 2 | 2**10  # Of both kinds.


class Op(enum.IntEnum):
    LOOKUP, FORGET, GETATTR, SETATTR, READLINK, SYMLINK = 1, 2, 3, 4, 5, 6
    MKDIR, UNLINK, RMDIR, RENAME, LINK, OPEN, READ, WRITE, STATFS = range(9, 18)
    RELEASE, FSYNC, FLUSH, INIT, OPENDIR, READDIR, RELEASEDIR = 18, 20, 25, 26, 27, 28, 29
    GETLK, SETLK, SETLKW = 31, 32, 33
    ACCESS, CREATE, INTERRUPT, BATCH_FORGET, RENAME2 = 34, 35, 36, 42, 45


@dataclass(slots=True)
class Request:
    node: int
    caller: int  # The id of an OS thread, or 0 for the kernel itself.
    body: bytes
    is_interrupted: bool = False  # By a signal. Only a wait for a lock is cut short by that.

    def fields(self, layout: str) -> tuple[int, ...]:
        return struct.unpack_from("=" + layout, self.body)

    def names(self, offset: int = 0) -> list[bytes]:
        return self.body[offset:].split(b"\0")[:-1]


Handler = Callable[[Request], Awaitable[bytes | None]]


class Kernel:
    def __init__(self, descriptor: int, handlers: dict[int, Handler]) -> None:
        self._descriptor, self._handlers = descriptor, {Op.INIT: self._agree, **handlers}
        self._buffer = bytearray(WRITE_BYTES + 2**12)
        self._unanswered: dict[int, Request] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        os.set_blocking(descriptor, False)
        asyncio.get_running_loop().add_reader(descriptor, self._receive)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        for each in self._tasks:
            each.cancel()

    def _receive(self) -> None:
        try:
            size_bytes = os.readv(self._descriptor, [self._buffer])
        except OSError as error:  # The others say that a request was taken back.
            return self.close() if error.errno == errno.ENODEV else None
        _, op, number, node, _, _, caller, _ = _REQUEST.unpack_from(self._buffer)
        request = Request(node, caller, bytes(memoryview(self._buffer)[_REQUEST.size : size_bytes]))
        if op != Op.INTERRUPT:
            self._unanswered[number] = request
            self._tasks.add(task := asyncio.create_task(self._answer(op, number, request)))
            task.add_done_callback(self._tasks.discard)
        elif earlier := self._unanswered.get(request.fields("Q")[0]):
            earlier.is_interrupted = True

    async def _answer(self, op: int, number: int, request: Request) -> None:
        failure, reply = 0, b""
        try:
            if op not in self._handlers:
                raise OSError(errno.ENOSYS, "")
            reply = await self._handlers[op](request) or b""
        except OSError as error:
            failure = error.errno or errno.EIO
        except asyncio.CancelledError:
            failure = errno.ENOTCONN
        except Exception:
            failure = errno.EIO
            traceback.print_exc()
        del self._unanswered[number]
        if op not in (Op.FORGET, Op.BATCH_FORGET):
            header = _REPLY.pack(_REPLY.size + len(reply), -failure, number)
            with contextlib.suppress(OSError):  # Its caller may have been killed.
                os.writev(self._descriptor, [header, reply])

    async def _agree(self, request: Request) -> bytes:
        _, _, read_ahead, offered = request.fields("IIII")
        features = offered & (_FEATURES | _LOCKS * (Op.SETLK in self._handlers))
        limits = 64, 48, WRITE_BYTES, 1, WRITE_BYTES // os.sysconf("SC_PAGE_SIZE")
        return struct.pack("=IIIIHHIIH34x", *_VERSION, read_ahead, features, *limits)


def attributes(status: Status) -> bytes:
    return struct.pack("=16x") + _attributes(status)


def entry(node: int, status: Status) -> bytes:
    return struct.pack("=Q32x", node) + _attributes(status)


def opened(handle: int, flags: int = 0) -> bytes:
    return struct.pack("=QI4x", handle, flags)


def listed(position: int, name: bytes, kind: int) -> bytes:
    """For a folder's entry, whose inode is not known."""
    padding = b"\0" * (-len(name) % 8)
    return struct.pack("=QQII", 2**32 - 1, position + 1, len(name), kind >> 12) + name + padding


def space(total_bytes: int, free_bytes: int) -> bytes:
    blocks = total_bytes // 4096, free_bytes // 4096, free_bytes // 4096
    return struct.pack("=5QIII28x", *blocks, 0, 0, 4096, 255, 4096)


def _attributes(status: Status) -> bytes:
    times = [divmod(each, 10**9) for each in (*[status.modified_ns] * 2, status.changed_ns)]
    return struct.pack(
        "=3Q3q3I6I4x",
        *(status.inode, status.size_bytes, -(-status.size_bytes // 512)),
        *(seconds for seconds, _ in times),
        *(nanoseconds for _, nanoseconds in times),
        *(status.mode, status.links, os.getuid(), os.getgid(), 0, WRITE_BYTES // 8),
    )
