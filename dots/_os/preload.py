"""Gets the native observer into a worker as its process starts, and keeps it from subprocesses."""

import os
import platform
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from dots._os import system

linux_release = platform.release


def library() -> Path | None:
    """Returns the observer's file, if it was built and can be used on this system."""
    path = Path(__file__).with_name(f"_observer{EXTENSION_SUFFIXES[0]}")
    return path if system.LINUX and path.exists() else None


def _entries() -> dict[str, str]:
    if (path := library()) is None:
        return {}
    if " " in str(path):  # A space ends an entry of the one list, but not of the other.
        return {"LD_LIBRARY_PATH": str(path.parent), "LD_PRELOAD": path.name}
    return {"LD_PRELOAD": str(path)}


def environment() -> dict[str, str]:
    """Returns this process's environment, with the library added."""
    variables = dict(os.environ)
    for name, entry in _entries().items():
        if not variables.get(name, "").endswith(entry):
            variables[name] = f"{variables[name]}:{entry}" if name in variables else entry
    return variables


def restart_if_needed() -> None:
    """Runs this process's command line again in its place."""
    if (variables := environment()) != os.environ and sys.argv[0] not in ("", "-"):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


def hide() -> None:
    """Puts the variables back as they were. A program on another libc could not load it."""
    for name, entry in _entries().items():
        if os.environ.get(name) == entry:
            del os.environ[name]
        elif name in os.environ:
            os.environ[name] = os.environ[name].removesuffix(f":{entry}")
