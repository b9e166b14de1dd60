"""Numbers a parent's equal forks, in eight bytes for each fork that has no equal."""

from typing import Any

_RECENT = 2**16
_BUCKET_BYTES = 2


class Counts:
    """How often each name has come. Names are hashes of 16 bytes."""

    __slots__ = ("_buckets", "_counts", "_spill_at")

    def __init__(self) -> None:
        self._counts: dict[bytes, int] = {}
        self._buckets: dict[bytes, bytearray] = {}  # Older names that have come once.
        self._spill_at = _RECENT

    def next(self, name: bytes) -> int:
        """Returns how often it has come before."""
        counts = self._counts
        if (number := counts.get(name)) is None:
            if len(counts) >= self._spill_at:
                self._spill()
            buckets = self._buckets
            number = int(name[8:] in buckets.get(name[:_BUCKET_BYTES], b"")) if buckets else 0
        counts[name] = number + 1
        return number

    def _spill(self) -> None:
        buckets, counts = self._buckets, self._counts
        repeated = {name: count for name, count in counts.items() if count > 1}
        for name in counts.keys() - repeated.keys() if repeated else counts:
            if (bucket := buckets.get(which := name[:_BUCKET_BYTES])) is None:
                buckets[which] = bytearray(name[8:])
            else:
                bucket.extend(name[8:])
        counts.clear()
        counts.update(repeated)
        self._spill_at = _RECENT + 2 * len(repeated)

    def saved(self) -> tuple[Any, ...]:
        return self._counts.copy(), {which: bytes(each) for which, each in self._buckets.items()}

    def restore(self, saved: tuple[Any, ...]) -> None:
        """A number that it has given out since is never given again."""
        counts, buckets = saved
        for name, count in counts.items():
            self._counts[name] = max(count, self._counts.get(name, 0))
        for which, each in buckets.items():
            self._buckets.setdefault(which, bytearray()).extend(each)
