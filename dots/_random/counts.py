"""Numbers a parent's equal forks, in eight bytes for each fork that has no equal.

The names that have come are in a table. From time to time they are moved into buckets of bytes.
"""

from collections import defaultdict, deque
from operator import contains, itemgetter
from typing import Any

_RECENT = 2**17
_bucket_of, _kept_of = itemgetter(slice(2)), itemgetter(slice(8, 16))


class Counts:
    """How often each name has come. Names are hashes of 16 bytes."""

    __slots__ = ("_buckets", "_recent", "_repeats")

    def __init__(self) -> None:
        self._recent: dict[bytes, None] = {}  # Unlike a set, the garbage collector skips it.
        self._buckets: defaultdict[bytes, bytearray] = defaultdict(bytearray)
        self._repeats: dict[bytes, int] = {}

    def next(self, name: bytes) -> int:
        """Returns how often it has come before."""
        recent, buckets = self._recent, self._buckets
        if name in recent or (buckets and name[8:] in buckets[name[:2]]):
            number = self._repeats[name] = self._repeats.get(name, 0) + 1
            return number
        recent[name] = None
        if len(recent) >= _RECENT:
            self._spill()
        return 0

    def add_if_new(self, names: list[bytes]) -> bool:
        """Counts them all, much more quickly, unless one has come before or comes twice."""
        unique = dict.fromkeys(names)
        if len(unique) < len(names) or not self._recent.keys().isdisjoint(unique):
            return False
        buckets = map(self._buckets.__getitem__, map(_bucket_of, names))
        if self._buckets and any(map(contains, buckets, map(_kept_of, names))):
            return False
        self._recent |= unique
        if len(self._recent) >= _RECENT:
            self._spill()
        return True

    def _spill(self) -> None:
        buckets = map(self._buckets.__getitem__, map(_bucket_of, self._recent))
        deque(map(bytearray.extend, buckets, map(_kept_of, self._recent)), 0)
        self._recent.clear()

    def saved(self) -> tuple[Any, ...]:
        buckets = {which: bytes(each) for which, each in self._buckets.items()}
        return b"".join(self._recent), buckets, self._repeats.copy()

    def restore(self, saved: tuple[Any, ...]) -> None:
        """A number that it has given out since is never given again."""
        recent, buckets, repeats = saved
        self._recent.update((recent[at : at + 16], None) for at in range(0, len(recent), 16))
        for which, each in buckets.items():
            self._buckets[which] += each
        for name, count in repeats.items():
            self._repeats[name] = max(count, self._repeats.get(name, 0))
