"""The observer for a worker without the native one. It sees only what Python itself opens."""

import contextlib
import itertools
import os
import sys
import threading
from collections import deque
from typing import Any

from dots._footprints import events as e

_OPS = {
    **dict.fromkeys(["os.listdir", "os.scandir"], e.LIST),
    **dict.fromkeys(["os.remove", "os.rmdir", "os.rename"], e.REMOVE),
    **dict.fromkeys(["open", "os.truncate", "sqlite3.connect"], e.UPDATE),
    "os.mkdir": e.WRITE,
    "ctypes.dlopen": e.READ,
    "socket.connect": e.CONNECT,
    **dict.fromkeys(["subprocess.Popen", "os.system"], e.EXEC),
}


class AuditObserver:
    native = False

    def __init__(self) -> None:
        self._events: deque[e.Event] = deque()
        self._local = threading.local()
        self._folder = b""
        self._commands = itertools.count(1)
        sys.addaudithook(self._hear)

    def has_events(self) -> bool:
        return bool(self._events)

    def take(self) -> list[e.Event]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def note(self, op: int, name: bytes) -> None:
        if not vars(self._local).get("muted"):
            self._events.append(e.Event(op, name))

    def mute(self, muted: bool) -> bool:
        before, self._local.muted = vars(self._local).get("muted", False), muted
        return bool(before)

    def set_folder(self, folder: bytes) -> None:
        self._folder = folder

    def see_libraries(self) -> None:
        """It has heard of each."""

    def _hear(self, name: str, arguments: tuple[Any, ...]) -> None:
        if (op := _OPS.get(name)) is None or vars(self._local).get("muted"):
            return
        if op == e.CONNECT:
            if isinstance(arguments[1], tuple):
                self._events.append(e.Event(op))
            return
        if op == e.EXEC:
            words, folder = (arguments, None) if name == "os.system" else arguments[1:3]
            lines = b"\n".join(map(os.fsencode, [os.path.abspath(folder or "."), *words]))
            self._events.append(e.Event(op, lines, number=-next(self._commands)))
            return
        if name == "open":
            op = _op_of(arguments[2])
        with contextlib.suppress(TypeError, OSError):  # A descriptor, or a folder that is gone.
            self._add(op, "." if arguments[0] is None else arguments[0])
            if name == "os.rename":
                self._add(e.MOVE, arguments[1])

    def _add(self, op: int, name: Any) -> None:
        path, folder = os.fsencode(name), os.getcwdb()
        flags = e.RELATIVE * (folder == self._folder and not os.path.isabs(path))
        status = e.status_of(path)
        op = e.PROBE if op in (e.READ, e.WRITE) and os.path.isdir(path) else op
        self._events.append(e.Event(op, os.path.join(folder, path), flags, status))


def _op_of(flags: int) -> int:
    if flags & (os.O_TRUNC | os.O_EXCL):
        return e.WRITE
    if flags & os.O_WRONLY:
        return e.APPEND if flags & os.O_APPEND else e.WRITE
    return e.UPDATE if flags & os.O_RDWR else e.READ
