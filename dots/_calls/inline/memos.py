"""A slot's results of inline frames, within a bound. They keep a dynamic program linear."""

import contextlib
import sys
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from dots._protocol import limits
from dots._protocol.messages import Value

_MEMOS = 256
_ENTRY_BYTES = 130  # What a result costs in a memo, beyond its own size.
_SAMPLES = 64
_PATIENCE = 4096  # Calls without a hit, after which only the results that took long are kept.
_PATIENCE_PER_HIT = 16
_EVICTED = 2**14


class Memo:
    """For one function with one recipe. Its tables go by the hash of the arguments."""

    def __init__(self) -> None:
        self.results: dict[bytes, Any] = {}  # An atom, or else a `Value`. The oldest comes first.
        # Calls that are forked as threads: recorded ones, running ones, and suspects of a crash.
        self.threaded: set[bytes] = set()
        self.losses = -1  # The job's, when that was last asked.
        self.patience = _PATIENCE
        self._counted = self._computed = self._recomputed = 0
        self._evicted: set[bytes] = set()  # One in `_one_in` of them.
        self._one_in = 1

    def is_useful(self, *, hits: int) -> bool:
        self.patience = max(0, min(self.patience + _PATIENCE_PER_HIT * hits, 16 * _PATIENCE))
        return self.patience > 0

    def thrashes(self) -> bool:
        """Whether most of its work has gone into results that it once had."""
        return 3 * self._recomputed > 2 * self._computed + _PATIENCE

    def count_new(self) -> tuple[int, int]:
        """How many results have come since the last call, and about what each takes."""
        results = self.results
        if (new := len(results) - self._counted) <= 0:
            return 0, 0
        newest = _listed(lambda: islice(reversed(results), new))
        some = map(results.get, newest[:: -(-new // _SAMPLES)])
        sizes = [len(x.data) + 100 if type(x) is Value else sys.getsizeof(x) for x in some]
        if self._evicted:
            self._recomputed += self._one_in * len(self._evicted.intersection(newest))
        self._counted += new
        self._computed += new
        return new, _ENTRY_BYTES + sum(sizes) // len(sizes)

    def evict(self, count: int) -> None:
        hashes = _listed(lambda: islice(self.results, count))
        for arguments_hash in hashes:
            self.results.pop(arguments_hash, None)
        self._counted -= count
        self._evicted.update(filter(self._sampled_below().__ge__, hashes))
        while len(self._evicted) > _EVICTED:
            self._one_in *= 2
            self._evicted = set(filter(self._sampled_below().__ge__, self._evicted))

    def _sampled_below(self) -> bytes:
        return ((2**128 - 1) // self._one_in).to_bytes(16)


def _listed(hashes: Callable[[], Iterable[bytes]]) -> list[bytes]:
    """Frames add to a memo without a lock, and may do so between the two steps of this."""
    while True:
        with contextlib.suppress(RuntimeError):
            return list(hashes())


class Memos:
    def __init__(self) -> None:
        self._memos: dict[tuple[str, bytes], Memo] = {}
        self._spans: deque[tuple[Memo, int, int]] = deque()  # How many results, of what size.
        self._size_bytes = 0

    def of(self, function: str, recipe: bytes) -> Memo:
        if len(self._memos) >= _MEMOS:
            self._memos.clear()
        return self._memos.setdefault((function, recipe), Memo())

    def count(self, memo: Memo) -> None:
        count, each_bytes = memo.count_new()
        if count:
            self._spans.append((memo, count, each_bytes))
            self._size_bytes += count * each_bytes

    def trim(self) -> None:
        while (excess_bytes := self._size_bytes - limits.MEMO_BYTES) > 0:
            memo, count, each_bytes = self._spans.popleft()
            evicted = min(count, excess_bytes // each_bytes + 1)
            if evicted < count:
                self._spans.appendleft((memo, count - evicted, each_bytes))
            memo.evict(evicted)
            self._size_bytes -= evicted * each_bytes
