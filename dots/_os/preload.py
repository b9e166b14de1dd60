"""Gets observer.c into a worker. That is possible only as its process starts."""

import os
import sys
from pathlib import Path

from dots._os import system

_NAME = f"_observer.cpython-{sys.version_info[0]}{sys.version_info[1]}-*.so"


def environment() -> dict[str, str]:
    """This process's, with the library added if it was built."""
    variables = dict(os.environ)
    library = next(Path(__file__).parent.glob(_NAME), None)
    if system.LINUX and library and library.name not in variables.get("LD_PRELOAD", ""):
        spaced = " " in str(library)  # A space ends an entry of the one list, but not of the other.
        entries = {"LD_LIBRARY_PATH": library.parent} if spaced else {}
        for name, entry in (entries | {"LD_PRELOAD": library.name if spaced else library}).items():
            variables[name] = ":".join(filter(None, [variables.get(name), str(entry)]))
    return variables


def restart_if_needed() -> None:
    """Runs this process's command line again in its place."""
    if (variables := environment()) != os.environ and sys.argv[0] not in ("", "-"):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)
