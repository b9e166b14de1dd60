"""Values that lie in a mapped file or in shared memory, whose writes a plain copy would lose.

Such a value counts and travels as its place, which the receiver maps again. Others can change what
is there at any time, so a call that has one is per-context.
"""

import contextlib
import ctypes
import mmap
import os
import socket
import sys
import weakref
from typing import Any, NamedTuple

from dots._errors import DotsError
from dots._os import mappings

_CData: Any = ctypes.Array.__base__
_known: weakref.WeakKeyDictionary[Any, mappings.Mapping | None] = weakref.WeakKeyDictionary()


class FileWindow(NamedTuple):
    """Where in a file an array lies."""

    file: str
    offset: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class MaybeShared:
    """The base of an array over another library's memory, if that may be a shared mapping."""


class SharedBytes:
    """A range of a file. It arrives as a writable `memoryview` of that."""

    _dots_shared = True

    def __init__(self, file: str, offset: int, size_bytes: int) -> None:
        self._place = file, offset, size_bytes

    def _dots_key(self) -> tuple[object, ...]:
        return self._place

    def _dots_reduce(self, pickler: Any) -> tuple[Any, ...]:
        file, offset, size_bytes = self._place
        if pickler.shares_memory:
            return _shared_bytes, (*self._place, identity(file))
        return bytearray, (bytes(_shared_bytes(file, offset, size_bytes, identity(file))),)


def window_of(array: Any) -> FileWindow | None:
    """Finds the array's place in its file. None unless writes to it would reach one."""
    numpy, base = sys.modules["numpy"], array
    while isinstance(inner := getattr(base, "base", None), numpy.ndarray):
        base = inner
    if base.base is None or not (array.flags.writeable and array.size):
        return None
    address = array.__array_interface__["data"][0]
    if isinstance(base, numpy.memmap) and isinstance(base.base, mmap.mmap):
        if base.mode not in ("r+", "w+"):
            return None
        if base.filename and os.path.exists(base.filename):
            start = base.offset + address - base.__array_interface__["data"][0]
            file = os.fspath(base.filename)
            return FileWindow(file, start, array.dtype, array.shape, array.strides)
    if (mapping := _mapping_behind(base.base, address)) is None:
        return None
    start = address - mapping.origin
    return FileWindow(mapping.file, start, array.dtype, array.shape, array.strides)


def place_of(owner: object, address: int, size_bytes: int) -> SharedBytes | None:
    mapping = _mapping_behind(owner, address) if size_bytes else None
    return mapping and SharedBytes(mapping.file, address - mapping.origin, size_bytes)


def place_of_view(view: memoryview) -> SharedBytes | None:
    if view.readonly or not (view.nbytes and view.c_contiguous):
        return None
    return place_of(view, ctypes.addressof(ctypes.c_char.from_buffer(view)), view.nbytes)


def _mapping_behind(owner: Any, address: int) -> mappings.Mapping | None:
    while isinstance(owner, memoryview | _CData):
        owner = owner.obj if type(owner) is memoryview else _buffer_of(owner)
    if isinstance(owner, mmap.mmap):
        if "ACCESS_COPY" in (shown := repr(owner)) or "ACCESS_READ" in shown:
            return None
    elif not isinstance(owner, MaybeShared):
        return None
    if owner not in _known:
        _known[owner] = mappings.shared_mapping(address)
    found, is_unknown = _known[owner], sys.platform != "linux" and isinstance(owner, mmap.mmap)
    if is_unknown or (found and not found.file):
        raise DotsError(
            "a value lies in shared memory that no other process can open, so a thread's writes "
            "to it would be lost; use a numpy.memmap of a file, or pass a copy"
        )
    return found


def _buffer_of(data: Any) -> object:
    """Returns what C data is a part of, or was made from."""
    if data._b_base_ is not None:
        return data._b_base_
    kept = data._objects.values() if type(data._objects) is dict else [data._objects]
    return next((each for each in kept if type(each) is memoryview), None)


def identity(file: str) -> tuple[str, int] | None:
    """Identifies a file so that two processes agree only if mapping it shares its pages."""
    with contextlib.suppress(OSError):
        return socket.gethostname(), os.stat(file).st_ino
    return None


def check_is_here(file: str, expected: object) -> None:
    if expected is None or identity(file) != expected:
        what = "shared memory" if file.startswith("/proc/") else f"the writable memmap {file!r}"
        raise DotsError(
            f"{what} is not on this worker's host, so writes to it would be lost; return the "
            "values instead, or pass a copy or a map with mode='r'"
        )


def _shared_bytes(file: str, offset: int, size_bytes: int, expected: object) -> memoryview:
    check_is_here(file, expected)
    with open(file, "r+b") as stream:
        before = offset % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(stream.fileno(), before + size_bytes, offset=offset - before)
    return memoryview(mapping)[before:]
