"""Several arrays, addressed as one run of bytes, so that a window needs no copy of them."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from numpy.typing import NDArray


class Pieces:
    """Bytes past the end are neither read nor written."""

    def __init__(self, arrays: Iterable[NDArray[Any]] = ()) -> None:
        self._pieces = [array.view("u1").data for array in arrays]
        self._starts = [0, *itertools.accumulate(map(len, self._pieces))]

    def read(self, offset: int, size_bytes: int) -> bytes:
        return b"".join(self._spans(offset, size_bytes))

    def write(self, offset: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        for span in self._spans(offset, len(rest)):
            span[:], rest = rest[: len(span)], rest[len(span) :]

    def _spans(self, offset: int, size_bytes: int) -> Iterator[memoryview]:
        for at in range(bisect.bisect_right(self._starts, offset) - 1, len(self._pieces)):
            if (start := self._starts[at]) >= offset + size_bytes:
                return
            yield self._pieces[at][max(0, offset - start) : offset + size_bytes - start]
