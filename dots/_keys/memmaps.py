"""Arrays that write through to a file. A thread that got a plain copy would lose its writes."""

import mmap
import os
import socket
import sys
from typing import Any, NamedTuple


class FileWindow(NamedTuple):
    """Where in a file an array lies."""

    file: str
    offset: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def window_of(array: Any) -> FileWindow | None:
    """Finds the array's place in its file. None unless it is a writable memmap, or a view."""
    numpy, base = sys.modules["numpy"], array
    while isinstance(inner := getattr(base, "base", None), numpy.ndarray):
        base = inner
    mapped = isinstance(base, numpy.memmap) and isinstance(base.base, mmap.mmap)
    if not (mapped and base.mode in ("r+", "w+") and array.flags.writeable and array.size):
        return None
    start = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    file = os.fspath(base.filename or "")
    return FileWindow(file, base.offset + start, array.dtype, array.shape, array.strides)


def identity(file: str) -> tuple[str, int] | None:
    """Identifies a file so that two processes agree only if mapping it shares its pages."""
    try:
        return socket.gethostname(), os.stat(file).st_ino
    except OSError:
        return None
