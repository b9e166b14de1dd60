"""The observer for a process without the native one.

It sees what Python itself uses, and that a subprocess starts or a shared library is loaded, but not
what those go on to read.
"""

import contextlib
import functools
import glob
import importlib
import os
import re
import socket
import stat
import sys
import threading
import types
import urllib.parse
from collections import deque
from collections.abc import Callable
from typing import Any

from dots._footprints import events as e
from dots._footprints import harmless
from dots._os.files import slashed, working_folder

_OPS = {
    **dict.fromkeys(["os.listdir", "os.scandir"], e.LIST),
    **dict.fromkeys(["os.remove", "os.rmdir", "os.rename"], e.REMOVE),
    **dict.fromkeys(["open", "os.truncate", "sqlite3.connect"], e.UPDATE),
    "os.mkdir": e.WRITE,
    "ctypes.dlopen": e.UNSEEN,
    **dict.fromkeys(["socket.connect", "socket.sendto"], e.CONNECT),
    **dict.fromkeys(["subprocess.Popen", "os.system"], e.COMMAND),
    **dict.fromkeys(["os.fork", "os.forkpty", "os.posix_spawn", "os.spawn"], e.UNSEEN),
    **dict.fromkeys(["os.startfile", "_winapi.CreateProcess"], e.UNSEEN),
    "_winapi.CopyFile2": e.READ,
}
# These have no audit event. From Python 3.12, those of `os.path` on Windows do not call `os.stat`.
_UNAUDITED = {os: "stat lstat access readlink open", os.path: "exists lexists isfile isdir islink"}
_QUESTIONS = {
    **dict.fromkeys(["exists", "lexists", "isfile"], e.TYPE_ONLY),
    "islink": e.LINK_ONLY,
    "isdir": e.FOLDER_ONLY,
    "access": e.RIGHTS_ONLY,
}
_LISTERS = ("glob", "os", "pathlib", "shutil", "tempfile")  # These ask an entry only for its type.
_SUBPROCESS = b"what its subprocesses read"
_FOLDER_ARGUMENTS = {"os.remove": 1, "os.rmdir": 1, "os.mkdir": 2, "os.rename": 2}
_FOLDERS = 10_000
_DEVICES = (b"//./", b"//?/pipe/") * (os.name == "nt")  # A look at a pipe would use it up.


class AuditObserver:
    native = False

    def __init__(self) -> None:
        self._events: deque[e.Event] = deque()
        self._local = threading.local()
        self._folder = b""
        self._folders: dict[int, bytes] = {}  # As they were named, by inode.
        self.has_events: Callable[[], bool] = functools.partial(bool, self._events)
        self.set_manner: Callable[[int, int], int] = self._set_manner
        self.see_libraries: Callable[[], object] = bool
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
        if native := sys.modules.get("_posixsubprocess"):  # Pools of processes call it directly.
            vars(native)["fork_exec"] = functools.partial(self._fork_exec, native.fork_exec)
        self._watch_servers()
        with contextlib.suppress(ImportError):
            self._watch_databases()

    def take(self) -> list[e.Event]:
        return [self._events.popleft() for _ in range(len(self._events))]

    def note(self, op: int, name: bytes) -> None:
        if (manner := self._manner()) & e.MUTED:
            return
        if op < e.TARGET:
            self._add(op, name)
        else:
            self._events.append(e.Event(op, name, manner))

    def set_folder(self, folder: bytes) -> None:
        self._folder = folder

    def follow_subprocesses(self, wanted: bool) -> None:
        """Does nothing, since this observer cannot see into a subprocess."""

    def _manner(self) -> int:
        return vars(self._local).get("manner", 0)  # type: ignore[no-any-return]

    def _set_manner(self, kept: int, added: int) -> int:
        self._local.manner = (before := self._manner()) & kept | added
        return before

    def _watch_databases(self) -> None:
        """Installs an authorizer, which SQLite asks before it opens the file of an ATTACH."""
        modules = [importlib.import_module(x) for x in ("_sqlite3", "sqlite3.dbapi2", "sqlite3")]
        connect, attach = modules[0].connect, modules[0].SQLITE_ATTACH

        def authorize(action: int, file: str | None, *_: object) -> int:
            if action == attach and file is None:
                self.note(e.UNSEEN, b"which database SQLite attaches")
            elif action == attach and file:
                self._hear("sqlite3.connect", (file,))
            return 0

        @functools.wraps(connect)
        def connect_and_watch(*args: Any, **options: Any) -> Any:
            (connection := connect(*args, **options)).set_authorizer(authorize)
            return connection

        for module in modules:
            vars(module)["connect"] = connect_and_watch

    def _fork_exec(self, start: Callable[..., int], *args: Any) -> int:
        self.note(e.UNSEEN, _SUBPROCESS)
        return start(*args)

    def _watching(self, function: Callable[..., Any]) -> Callable[..., Any]:
        op = {"readlink": e.RESOLVE, "open": None}.get(function.__name__, e.PROBE)
        question = _QUESTIONS.get(function.__name__.removeprefix("_path_"), 0)

        @functools.wraps(function)
        def watched(path: Any, *args: Any, **options: Any) -> Any:
            within = options.get("dir_fd")
            if self._manner() & e.MUTED or (op is None and within is None):
                return function(path, *args, **options)
            with contextlib.suppress(TypeError, OSError, LookupError), e.manner(question):
                self._add(op or _op_of(args[0] if args else options["flags"]), path, within)
            with e.manner(e.MUTED * (op is None)):  # The audit event of `open` lacks the folder.
                return function(path, *args, **options)

        return watched

    def _hear(self, name: str, arguments: tuple[Any, ...]) -> None:
        if (op := _OPS.get(name)) is None or self._manner() & e.MUTED:
            return
        if op == e.CONNECT:
            with contextlib.suppress(TypeError, ValueError):
                address = arguments[1]
                self._hear_of_server(arguments[0].fileno(), address, name == "socket.connect")
        elif name == "ctypes.dlopen":
            if not harmless.reads_nothing(top := _caller(beyond="ctypes")):
                with e.manner(e.STAYS):
                    self.note(op, b"what %s reads" % top.encode(errors="replace"))
        elif op == e.UNSEEN:
            self.note(op, _SUBPROCESS)
        elif op == e.COMMAND:
            words, folder = (arguments, None) if name == "os.system" else arguments[1:3]
            words = [words] if isinstance(words, str) else words  # As Windows has a command.
            self.note(op, b"\n".join(map(os.fsencode, [os.path.abspath(folder or "."), *words])))
            self.note(e.INHERIT, b"")
        else:
            self._hear_of_path(name, op, arguments)

    def _hear_of_server(self, descriptor: int, address: Any, is_kept: bool) -> None:
        if not isinstance(address, tuple):
            return self._add(e.SOCKET, address)
        is_here = str(address[0]).startswith("127.") or address[0] in ("::1", "localhost")
        port, number = b"%d" % address[1] if is_here else b"", descriptor if is_kept else -1
        status = e.status_of(descriptor) if os.name == "posix" else None
        self._events.append(e.Event(e.CONNECT, port, self._manner(), status, number))

    def _watch_servers(self) -> None:
        """`listen` has no audit event."""
        listen = socket.socket.listen

        @functools.wraps(listen)
        def listen_and_note(server: socket.socket, *backlog: int) -> None:
            listen(server, *backlog)
            if isinstance(address := server.getsockname(), tuple):
                self.note(e.LISTEN, b"%d" % address[1])

        socket.socket.listen = listen_and_note  # type: ignore[method-assign, assignment]

    def _hear_of_path(self, name: str, op: int, arguments: tuple[Any, ...]) -> None:
        path, *rest = arguments
        if name == "open":
            op = _op_of(rest[1])
        elif op == e.LIST and type(path) is int:
            path = self._path_of(path)
        elif name == "sqlite3.connect" and (uri := re.match("file:(//[^/]*)?([^?#]*)", str(path))):
            path = urllib.parse.unquote(uri[2])
        within = arguments[_FOLDER_ARGUMENTS[name] :] if name in _FOLDER_ARGUMENTS else ()
        with contextlib.suppress(TypeError, OSError):  # A descriptor, or a folder that is gone.
            with e.manner(e.TYPE_ONLY * (name == "os.mkdir"), e.QUESTIONS):
                self._add(op, path := "." if path is None else path, *within[:1])
            if name in ("os.rename", "_winapi.CopyFile2"):
                self._add(e.MOVE if op == e.REMOVE else e.WRITE, rest[0], *within[1:])
            if name == "sqlite3.connect":
                self._add(op, os.fsencode(path) + b"-wal")
            if name == "os.scandir" and _caller() not in _LISTERS:  # An entry's `stat` is silent.
                with e.muted():
                    entries = os.listdir(folder := os.fsencode(path))
                for entry in entries:
                    self._add(e.PROBE, os.path.join(folder, entry))

    def _path_of(self, descriptor: int) -> bytes:
        """Returns an open folder's path. If that is unknown, so is what the thread has read."""
        if (status := e.status_of(descriptor)) and status[1] in self._folders:
            return self._folders[status[1]]
        self.note(e.UNSEEN, b"a folder that is known only by its descriptor")
        return b"."

    def _add(self, op: int, name: Any, within: int | None = None) -> None:
        given, folder = os.fsencode(name), working_folder()
        if within is not None and within >= 0:
            given = os.path.join(self._path_of(within), given)
        if (path := slashed(os.path.join(folder, given))).startswith(_DEVICES):
            return
        relative = folder == self._folder and not os.path.isabs(given) and path.startswith(folder)
        flags = self._manner() | e.RELATIVE * relative
        if (status := e.status_of(path)) and stat.S_ISDIR(status[0]):
            op = e.RESOLVE if op in (e.READ, e.WRITE) and not flags & e.TYPE_ONLY else op
            if len(self._folders) >= _FOLDERS:
                del self._folders[next(iter(self._folders))]
            self._folders[status[1]] = given if relative else path
        self._events.append(e.Event(op, path, flags, status))


def _caller(beyond: str = "") -> str:
    """Names the top-level module of the code that has made the call which is being heard."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, beyond):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _op_of(flags: int) -> int:
    if flags & (os.O_TRUNC | os.O_EXCL):
        return e.WRITE
    if flags & os.O_WRONLY:
        return e.APPEND if flags & os.O_APPEND else e.WRITE
    return e.UPDATE if flags & os.O_RDWR else e.READ
