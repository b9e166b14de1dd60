"""Which project something belongs to, where no code says what it is: a `version=`, a state's key.

A project is a folder. It is named relative to the folder that holds the state folder, if it lies
below that, so that the two can move together.
"""

import os
import sys

from dots._keys import origins
from dots._protocol.messages import JobInfo
from dots._values.failures import printable


def name(folder: str, anchor: str) -> str:
    folder = printable(os.path.realpath(folder))
    below = anchor and (folder + os.sep).startswith(anchor.rstrip(os.sep) + os.sep)
    return os.path.relpath(folder, anchor) if below else folder


def of_module(module: str, job: JobInfo) -> str:
    """Empty for a library, whose name is enough."""
    origin = origins.origin(module)
    if origin is origins.Origin.SCRIPT:
        return job.project
    root = origins.root_of(sys.modules[module].__spec__) if origin is origins.Origin.USER else None  # type: ignore[arg-type]
    return name(root, job.anchor) if root else ""
