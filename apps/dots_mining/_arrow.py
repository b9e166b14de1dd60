"""Arrow arrays over NumPy's memory. `pyarrow.array` would also do, but it imports pandas."""

import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining._errors import TooLarge


def numbers(values: NDArray[Any]) -> pa.Array:
    if values.dtype == np.bool_:
        return numbers(values.view(np.uint8)).cast(pa.bool_())
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values.ravel())])


def values(array: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """The reverse, for numbers with no null among them."""
    return np.from_dlpack(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)


def strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(texts), buffers).cast(pa.string())


def names(items: Sequence[Any]) -> pa.Array:
    """Whole numbers stay numbers. A column has one type, so all other items become text."""
    if items and all(type(item) is int and abs(item) < 2**63 for item in items):
        return numbers(np.array(items, np.int64))
    return strings([str(item) for item in items])


def lists(offsets: NDArray[Any], labels: NDArray[Any], dictionary: pa.Array) -> pa.Array:
    items = pa.DictionaryArray.from_arrays(numbers(labels), dictionary, safe=False)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32, copy=False))]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


class Block:
    """Memory for many arrays, on any thread.

    NumPy asks for huge pages only for a large array, and the system supplies those far faster.
    """

    def __init__(self, size_bytes: int) -> None:
        self._rest, self._lock = np.empty(size_bytes, np.uint8), threading.Lock()

    def empty(self, count: int, kind: Any) -> NDArray[Any]:
        size_bytes = count * np.dtype(kind).itemsize
        with self._lock:
            if size_bytes > len(self._rest):
                return np.empty(count, kind)
            own, self._rest = self._rest[:size_bytes], self._rest[-(-size_bytes // 32) * 32 :]
        return np.frombuffer(own, kind)


def check_memory(size_bytes: int, what: str) -> None:
    if sys.platform == "win32":
        import psutil

        memory_bytes = psutil.virtual_memory().total
    else:
        memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size_bytes > memory_bytes:
        raise TooLarge(
            f"{what} would take about {size_bytes / 1e9:,.0f} GB, and this machine has "
            f"{memory_bytes / 1e9:,.0f}; iterate over them, use `dots-mine -o`, or mine fewer"
        )
