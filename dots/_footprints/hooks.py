"""What a slot changes in Python itself, to see variables and subprocesses, and not see imports."""

import functools
import importlib._bootstrap
import importlib.metadata
import linecache
import os
import subprocess
import sys
from collections.abc import Callable
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from typing import Any

from dots._footprints import native
from dots._footprints.events import muted
from dots._footprints.hosts import belongs_to_host

_FROM_FILES = SourceFileLoader, ExtensionFileLoader
# These read a variable for their caller.
_MESSENGERS = frozenset({"os", "posixpath", "collections.abc", "copy", "string", __name__})


def watch_imports(found: Callable[[str], None]) -> None:
    """Finding a module lists the project's folder, and a traceback reads its source.

    Neither counts. `found` gets the file of each module that is not among those shipped.
    """

    def quiet(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with muted():
                result = function(*args, **kwargs)
            if isinstance(result, ModuleSpec) and isinstance(result.loader, _FROM_FILES):
                found(str(result.origin))
            return result

        return call

    for owner, name in [
        (importlib._bootstrap, "_find_spec"),
        (vars(importlib.metadata)["FastPath"], "search"),
        (linecache, "updatecache"),
        (linecache, "checkcache"),
    ]:
        setattr(owner, name, quiet(getattr(owner, name)))


def watch_variables(read: Callable[[bytes, bool], None]) -> None:
    """`read` gets the name, which is empty for all, and whether the user's code asks."""

    def note(name: bytes) -> None:
        frame = sys._getframe(2)
        while frame.f_globals.get("__name__") in _MESSENGERS and frame.f_back:
            if name and frame.f_code.co_name == "__iter__":  # Of the items or values.
                return
            frame = frame.f_back
        read(name, _is_users(frame.f_code.co_filename))

    class Watched(os._Environ[Any]):
        def __getitem__(self, key: Any) -> Any:
            if name := self.encodekey(key):
                note(name)
            return super().__getitem__(key)

        def __iter__(self) -> Any:
            note(b"")
            return super().__iter__()

    for each in (os.environ, vars(os).get("environb", os.environ)):
        each.__class__ = Watched


@functools.lru_cache(1024)
def _is_users(file: str) -> bool:
    own = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)))
    prefixes = tuple(os.fsencode(each) + b"/" for each in own)
    return not (file.startswith("<frozen") or belongs_to_host(os.fsencode(file), prefixes))


def watch_subprocesses(started: Callable[[subprocess.Popen[Any]], None]) -> None:
    """One with an environment of its own is observed too."""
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
        started(self)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]
