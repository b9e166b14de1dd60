"""A set of bytes of a file."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

END = 2**63


class Ranges:
    def __init__(self, ranges: Iterable[tuple[int, int]] = ()) -> None:
        self._edges = [edge for each in ranges for edge in each]  # Start, end, start, end...

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def add(self, start: int, end: int) -> None:
        self._set(start, end, is_in=True)

    def remove(self, start: int, end: int) -> None:
        self._set(start, end, is_in=False)

    def gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        """Returns the parts of that range which are not in the set."""
        if start >= end:
            return []
        first, last = bisect_right(self._edges, start), bisect_left(self._edges, end)
        edges = [start] * (first % 2 == 0) + self._edges[first:last] + [end] * (last % 2 == 0)
        return list(zip(edges[::2], edges[1::2], strict=True))

    def _set(self, start: int, end: int, *, is_in: bool) -> None:
        if start < end:
            first, last = bisect_left(self._edges, start), bisect_right(self._edges, end)
            new = [start] * (first % 2 != is_in) + [end] * (last % 2 != is_in)
            self._edges[first:last] = new
