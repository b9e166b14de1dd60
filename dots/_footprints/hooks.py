"""What an observed process changes in Python itself, to tell who uses a variable or a file."""

import functools
import importlib._bootstrap
import importlib.util
import linecache
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.machinery import ModuleSpec, SourceFileLoader
from typing import Any

from dots._footprints import events as e
from dots._footprints.events import Event, Observer, muted
from dots._footprints.harmless import OWN_VARIABLES, is_users_file
from dots._footprints.stand_ins import after_import
from dots._os.files import slashed

on_ask: list[Callable[[bytes], None]] = []  # These may refuse the user's code a variable.

_bootstrap = vars(importlib._bootstrap)
# These read a variable for their caller.
_MESSENGERS = frozenset(
    {"os", "posixpath", "ntpath", "collections.abc", "copy", "string", __name__}
)
# The audit events that announce a change, with the operation for each of their first arguments.
_CHANGES = {
    "open": (e.WRITE,),
    "os.truncate": (e.WRITE,),
    "os.mkdir": (e.WRITE,),
    "os.rename": (e.REMOVE, e.WRITE),
    **dict.fromkeys(["os.remove", "os.rmdir", "shutil.rmtree"], (e.REMOVE,)),
}


def _quiet(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with muted():
            return function(*args, **kwargs)

    return call


def hide_code(observer: Observer, kept: Callable[[str], None]) -> None:
    """Keeps the search for modules, and a traceback's reading of source, out of footprints.

    Neither counts. A module that is loaded by its path does, and so does a file of data that
    `linecache` has `kept`.
    """
    read, get_code = linecache.updatecache, SourceFileLoader.get_code

    def read_lines(file: Any, *args: Any, **kwargs: Any) -> Any:
        if not (str(file).endswith(".py") or str(file).startswith("<")):
            kept(file)
        with muted():
            return read(file, *args, **kwargs)

    def read_code(self: SourceFileLoader, name: str) -> Any:
        if sys._getframe(2).f_globals is not _bootstrap:
            observer.note(e.READ, os.fsencode(self.path))
        with muted():
            return get_code(self, name)

    _bootstrap["_find_spec"] = _quiet(_bootstrap["_find_spec"])
    vars(importlib.util)["_find_spec"] = _bootstrap["_find_spec"]
    SourceFileLoader.get_code = read_code  # type: ignore[method-assign, assignment]
    vars(linecache).update(updatecache=read_lines, checkcache=_quiet(linecache.checkcache))

    def hide_listing(metadata: Any) -> None:
        metadata.FastPath.search = _quiet(metadata.FastPath.search)

    after_import("importlib.metadata", hide_listing)  # Importing it here would take 15 ms.


def watch_imports(
    importing: Callable[[str], AbstractContextManager[object]], found: Callable[[ModuleSpec], None]
) -> None:
    """Runs each first import, and each that goes by a computed name, within `importing`."""
    find_and_load, load = _bootstrap["_find_and_load"], _bootstrap["_load_unlocked"]

    def by_name(name: str, *args: Any) -> Any:
        with importing(name):
            return find_and_load(name, *args)

    def by_spec(spec: ModuleSpec) -> Any:
        found(spec)
        if spec.name != "sysconfig":
            return load(spec)
        with muted():  # Where Python is installed would tie each result to one host.
            (module := load(spec)).get_config_vars()
        return module

    for name, hook in ("_find_and_load", by_name), ("_load_unlocked", by_spec):
        # Tracebacks and warnings leave out the frames of this file.
        hook.__code__ = hook.__code__.replace(co_filename=load.__code__.co_filename)
        _bootstrap[name] = hook


def watch_versions(found: Callable[[str], None]) -> None:
    """Tells `found` the folder of each package that is asked about by name."""

    def patch(metadata: Any) -> None:
        find = metadata.Distribution.from_name.__func__

        @functools.wraps(find)
        def from_name(cls: Any, name: str) -> Any:
            package = find(cls, name)
            found(os.path.basename(str(getattr(package, "_path", ""))))
            return package

        metadata.Distribution.from_name = classmethod(from_name)

    after_import("importlib.metadata", patch)


def hide_logs(found: Callable[[bytes], None]) -> None:
    """Keeps the files of `logging` handlers out of footprints, as they may be rotated."""
    handler: Any = logging.FileHandler
    start = _quiet(handler.__init__)

    @functools.wraps(start)
    def init(self: logging.FileHandler, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        found(slashed(os.fsencode(self.baseFilename)))

    handler.__init__, handler.handle = init, _quiet(handler.handle)


def watch_variables(observer: Observer) -> None:
    def note(name: bytes) -> None:
        frame, removes = sys._getframe(2), False
        while frame.f_globals.get("__name__") in _MESSENGERS and frame.f_back:
            if name and frame.f_code.co_name == "__iter__":  # Of the items or values.
                return
            removes |= frame.f_code.co_name == "pop"
            frame = frame.f_back
        if is_users_file(frame.f_code.co_filename):
            observer.note(e.ASK, name)
            for each in on_ask if name and not removes else ():
                each(name)
        elif (top := str(frame.f_globals.get("__name__")).partition(".")[0]) != "dots":
            name = name or OWN_VARIABLES.get(top, b"")
            observer.note(e.VARIABLE, b"%s=%s" % (top.encode(errors="replace"), name))

    class Watched(os._Environ[Any]):
        def __getitem__(self, key: Any) -> Any:
            if name := self.encodekey(key):
                note(os.fsencode(name))
            return super().__getitem__(key)

        def __iter__(self) -> Any:
            note(b"")
            return super().__iter__()

    for each in (os.environ, vars(os).get("environb", os.environ)):
        each.__class__ = Watched


def watch_changes(is_wanted: Callable[[], object], changes: Callable[[Event | None], None]) -> None:
    """Tells of each change that Python is about to make, and with None of a subprocess's end."""

    def hear(name: str, arguments: tuple[Any, ...]) -> None:
        if (ops := _CHANGES.get(name)) is None or not is_wanted():
            return
        if name == "open" and not arguments[2] & (os.O_WRONLY | os.O_TRUNC):
            return
        if name not in ("open", "os.truncate") and arguments[-1] not in (-1, None):
            return  # It is relative to a descriptor.
        with muted() as manner:
            for op, given in zip(() if manner & e.MUTED else ops, arguments, strict=False):
                if isinstance(given, str | bytes | os.PathLike):
                    path = slashed(os.path.abspath(os.fsencode(given)))
                    changes(Event(op, path, 0, e.status_of(path)))

    wait = subprocess.Popen.wait

    @functools.wraps(wait)
    def wait_and_tell(*args: Any, **kwargs: Any) -> Any:
        status = wait(*args, **kwargs)
        with muted() as manner:
            if is_wanted() and not manner & e.MUTED:
                changes(None)
        return status

    sys.addaudithook(hear)
    subprocess.Popen.wait = wait_and_tell  # type: ignore[method-assign]
