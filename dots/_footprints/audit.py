"""The observer for a worker without the native one. It sees only what Python itself uses."""

import contextlib
import functools
import itertools
import os
import stat
import sys
import threading
import types
from collections import deque
from collections.abc import Callable
from typing import Any

from dots._footprints import events as e
from dots._os.files import slashed, working_folder

_OPS = {
    **dict.fromkeys(["os.listdir", "os.scandir"], e.LIST),
    **dict.fromkeys(["os.remove", "os.rmdir", "os.rename"], e.REMOVE),
    **dict.fromkeys(["open", "os.truncate", "sqlite3.connect"], e.UPDATE),
    "os.mkdir": e.WRITE,
    "ctypes.dlopen": e.READ,
    "socket.connect": e.CONNECT,
    **dict.fromkeys(["subprocess.Popen", "os.system"], e.EXEC),
    "_winapi.CopyFile2": e.READ,
}
# These have no audit event. From Python 3.12, those of `os.path` on Windows do not call `os.stat`.
_PROBES = {os: "stat lstat access", os.path: "exists lexists isfile isdir islink"}


class AuditObserver:
    native = False

    def __init__(self) -> None:
        self._events: deque[e.Event] = deque()
        self._local = threading.local()
        self._folder = b""
        self._commands = itertools.count(1)
        sys.addaudithook(self._hear)
        for module, names in _PROBES.items():
            for name in names.split():
                if isinstance(function := getattr(module, name), types.BuiltinFunctionType):
                    setattr(module, name, probing := self._probing(function))
                    setattr(sys.modules[function.__module__], function.__name__, probing)
                    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                        able.update([probing] * (function in able))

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

    def _probing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def probe(path: Any, *args: Any, **options: Any) -> Any:
            if not vars(self._local).get("muted") and options.get("dir_fd") is None:
                with contextlib.suppress(TypeError, OSError):
                    self._add(e.PROBE, path)
            return function(path, *args, **options)

        return probe

    def _hear(self, name: str, arguments: tuple[Any, ...]) -> None:
        if (op := _OPS.get(name)) is None or vars(self._local).get("muted"):
            return
        if op == e.CONNECT:
            if isinstance(arguments[1], tuple):
                self._events.append(e.Event(op))
            return
        if op == e.EXEC:
            words, folder = (arguments, None) if name == "os.system" else arguments[1:3]
            words = [words] if isinstance(words, str) else words  # As Windows has a command.
            lines = b"\n".join(map(os.fsencode, [os.path.abspath(folder or "."), *words]))
            self._events.append(e.Event(op, lines, number=-next(self._commands)))
            return
        if name == "open":
            op = _op_of(arguments[2])
        with contextlib.suppress(TypeError, OSError):  # A descriptor, or a folder that is gone.
            self._add(op, "." if arguments[0] is None else arguments[0])
            if name in ("os.rename", "_winapi.CopyFile2"):
                self._add(e.MOVE if op == e.REMOVE else e.WRITE, arguments[1])

    def _add(self, op: int, name: Any) -> None:
        given, folder = os.fsencode(name), working_folder()
        path = slashed(os.path.join(folder, given))
        relative = folder == self._folder and not os.path.isabs(given) and path.startswith(folder)
        status = e.status_of(path)
        op = e.PROBE if op in (e.READ, e.WRITE) and status and stat.S_ISDIR(status[0]) else op
        self._events.append(e.Event(op, path, e.RELATIVE * relative, status))


def _op_of(flags: int) -> int:
    if flags & (os.O_TRUNC | os.O_EXCL):
        return e.WRITE
    if flags & os.O_WRONLY:
        return e.APPEND if flags & os.O_APPEND else e.WRITE
    return e.UPDATE if flags & os.O_RDWR else e.READ
