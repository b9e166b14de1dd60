"""The observer for a worker without the native one. It sees only what Python itself uses."""

import contextlib
import functools
import glob
import itertools
import os
import re
import stat
import sys
import threading
import types
import urllib.parse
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
_UNAUDITED = {os: "stat lstat access readlink open", os.path: "exists lexists isfile isdir islink"}
_FOLDER_ARGUMENTS = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 2, "os.rename": 2}
_FOLDERS = 10_000
_DEVICES = (b"//./", b"//?/pipe/") * (os.name == "nt")  # A look at a pipe would use it up.


class AuditObserver:
    native = False

    def __init__(self, asks_sizes: Callable[[], bool]) -> None:
        """`asks_sizes` says whether running code may look at the sizes or times of files."""
        self._events: deque[e.Event] = deque()
        self._local = threading.local()
        self._folder, self._asks_sizes = b"", asks_sizes
        self._folders: dict[int, bytes] = {}  # As they were named, by inode.
        self._commands = itertools.count(1)
        sys.addaudithook(self._hear)
        watched: dict[Any, Any] = {}
        for module, names in _UNAUDITED.items():
            for name in names.split():
                if isinstance(function := getattr(module, name), types.BuiltinFunctionType):
                    setattr(module, name, watched.setdefault(function, self._watching(function)))
                    setattr(sys.modules[function.__module__], function.__name__, watched[function])
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            able.update([watched[each] for each in able if each in watched])
        globber = getattr(glob, "_StringGlobber", object)  # From Python 3.13, it keeps its own.
        for name, member in list(vars(globber).items()):
            if type(member) is staticmethod and member.__func__ in watched:
                setattr(globber, name, staticmethod(watched[member.__func__]))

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

    def _watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        op = {"readlink": e.RESOLVE, "open": None}.get(function.__name__, e.PROBE)

        @functools.wraps(function)
        def watched(path: Any, *args: Any, **options: Any) -> Any:
            within = options.get("dir_fd")
            if vars(self._local).get("muted") or (op is None and within is None):
                return function(path, *args, **options)
            with contextlib.suppress(TypeError, OSError, LookupError):
                self._add(op or _op_of(args[0] if args else options["flags"]), path, within)
            with e.muted(op is None):  # The audit event of `open` would lack the folder.
                return function(path, *args, **options)

        return watched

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
        path, *rest = arguments
        if name == "open":
            op = _op_of(rest[1])
        elif op == e.LIST and type(path) is int:
            path = self._path_of(path)
        elif name == "sqlite3.connect" and (uri := re.match("file:(//[^/]*)?([^?#]*)", str(path))):
            path = urllib.parse.unquote(uri[2])
        within = arguments[_FOLDER_ARGUMENTS[name] :] if name in _FOLDER_ARGUMENTS else ()
        with contextlib.suppress(TypeError, OSError):  # A descriptor, or a folder that is gone.
            self._add(op, path := "." if path is None else path, *within[:1])
            if name in ("os.rename", "_winapi.CopyFile2"):
                self._add(e.MOVE if op == e.REMOVE else e.WRITE, rest[0], *within[1:])
            if name == "os.scandir" and self._asks_sizes():  # An entry's `stat` cannot be heard.
                with e.muted():
                    entries = os.listdir(folder := os.fsencode(path))
                for entry in entries:
                    self._add(e.PROBE, os.path.join(folder, entry))

    def _path_of(self, descriptor: int) -> bytes:
        """Of a folder. If that is unknown, so is what the thread has read."""
        if (status := e.status_of(descriptor)) and status[1] in self._folders:
            return self._folders[status[1]]
        self._events.append(e.Event(e.LOST))
        return b"."

    def _add(self, op: int, name: Any, within: int | None = None) -> None:
        given, folder = os.fsencode(name), working_folder()
        if within is not None and within >= 0:
            given = os.path.join(self._path_of(within), given)
        if (path := slashed(os.path.join(folder, given))).startswith(_DEVICES):
            return
        relative = folder == self._folder and not os.path.isabs(given) and path.startswith(folder)
        if (status := e.status_of(path)) and stat.S_ISDIR(status[0]):
            op = e.PROBE if op in (e.READ, e.WRITE) else op
            if len(self._folders) >= _FOLDERS:
                del self._folders[next(iter(self._folders))]
            self._folders[status[1]] = given if relative else path
        self._events.append(e.Event(op, path, e.RELATIVE * relative, status))


def _op_of(flags: int) -> int:
    if flags & (os.O_TRUNC | os.O_EXCL):
        return e.WRITE
    if flags & os.O_WRONLY:
        return e.APPEND if flags & os.O_APPEND else e.WRITE
    return e.UPDATE if flags & os.O_RDWR else e.READ
