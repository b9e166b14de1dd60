"""Which project something belongs to, where no code says what it is: a `version=`, a state's key.

A project is a folder. It is named relative to the folder that holds the state folder, if it lies
below that, so that the two can move together.
"""

import os
import sys

from dots._keys import origins
from dots._os.files import is_of_windows
from dots._protocol.messages import JobInfo
from dots._values.failures import printable


def name(folder: str, anchor: str) -> str:
    """Either may be a path of another system than this."""
    is_foreign = folder.startswith("/") if os.name == "nt" else is_of_windows(folder)
    folder = _with_slashes(printable(folder if is_foreign else os.path.realpath(folder)))
    start = _with_slashes(anchor).rstrip("/") + "/"
    below = anchor and f"{folder}/".startswith(start)
    return (folder[len(start) :] or ".") if below else folder


def _with_slashes(path: str) -> str:
    return path.replace("\\", "/") if is_of_windows(path) else path


def of_module(module: str, job: JobInfo) -> str:
    """Empty for a library, whose name is enough."""
    origin = origins.origin(module)
    if origin is origins.CodeOrigin.SCRIPT:
        return job.project
    spec = sys.modules[module].__spec__ if origin is origins.CodeOrigin.USER else None
    root = spec and origins.root_of(spec)
    return name(root, job.anchor) if root else ""
