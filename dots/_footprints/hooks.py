"""What a slot changes in Python itself, to see variables and subprocesses, and not see imports."""

import functools
import importlib._bootstrap
import importlib.metadata
import linecache
import os
import subprocess
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from typing import Any

from dots._footprints import native
from dots._footprints.events import muted
from dots._footprints.hosts import is_users_file
from dots._os import processes

_FROM_FILES = SourceFileLoader, ExtensionFileLoader
# These read a variable for their caller.
_MESSENGERS = frozenset(
    {"os", "posixpath", "ntpath", "collections.abc", "copy", "string", __name__}
)


def watch_imports(found: Callable[[str], None]) -> None:
    """Finding a module lists the project's folder, and a traceback reads its source.

    Neither counts. `found` gets the file of each module that is not among those shipped.
    """

    find, read = vars(importlib._bootstrap)["_find_spec"], linecache.updatecache

    def find_spec(*args: Any) -> Any:
        with muted():
            spec = find(*args)
        if spec and isinstance(spec.loader, _FROM_FILES):
            found(spec.origin)
        return spec

    def read_lines(file: Any, *args: Any, **kwargs: Any) -> Any:
        if not (str(file).endswith(".py") or str(file).startswith("<")):
            found(file)  # It is data, and stays in that cache.
        with muted():
            return read(file, *args, **kwargs)

    def quiet(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with muted():
                return function(*args, **kwargs)

        return call

    vars(importlib._bootstrap)["_find_spec"] = find_spec
    vars(linecache).update(updatecache=read_lines, checkcache=quiet(linecache.checkcache))
    listing = vars(importlib.metadata)["FastPath"]
    listing.search = quiet(listing.search)


def watch_variables(read: Callable[[bytes, bool], None]) -> None:
    """`read` gets the name, which is empty for all, and whether the user's code asks."""

    def note(name: bytes) -> None:
        frame = sys._getframe(2)
        while frame.f_globals.get("__name__") in _MESSENGERS and frame.f_back:
            if name and frame.f_code.co_name == "__iter__":  # Of the items or values.
                return
            frame = frame.f_back
        read(name, is_users_file(frame.f_code.co_filename))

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


def follow_subprocesses() -> None:
    """Has one that is given an environment of its own observed too."""
    needed = {x: os.environ[x] for x in ("LD_PRELOAD", native.VARIABLE) if x in os.environ}
    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def init(self: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
        if (given := kwargs.get("env")) is not None and native.VARIABLE in needed:
            names = set(map(os.fsdecode, given))
            preloaded = needed["LD_PRELOAD"]
            if "LD_PRELOAD" not in names and all("/" in each for each in preloaded.split(":")):
                kwargs["env"] = {**needed, **given}
        start(self, *args, **kwargs)
        processes.table.note_start(self.pid)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]
