"""The result of `mine`. It stays in the kernels' compact form until it is asked for."""

import copy
import dataclasses
import itertools
import os
import tempfile
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from dots_mining import _arrow, _kernels
from dots_mining._baskets import Words
from dots_mining._rules import Rules, find_rules
from dots_mining._sets import Sets
from dots_mining._summary import Summary

MEMORY_BYTES = 2**27  # Further nodes wait in a temporary file.
_STREAM_ROWS = 2**18
_TABLE_ROWS = 2**24
_LABELS_PER_ROW = 32  # A batch of longer itemsets has fewer rows.


class Itemset(NamedTuple):
    """`count` baskets hold all these items, and `support` is their share of all the baskets."""

    items: frozenset[Any]
    count: int  # type: ignore[assignment]
    support: float


class Chunk(NamedTuple):
    start: tuple[int, ...]
    rows: int
    entries: int
    nodes: Words | tuple[int, int]  # Or their place and size in the file.


class Chunks:
    """Each part's nodes. They come in any order, and are read in the search's."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._bytes = 0
        self._file: IO[bytes] | None = None

    def add(self, start: tuple[int, ...], nodes: Words, rows: int, entries: int) -> None:
        if not rows:
            return
        self._bytes += nodes.nbytes
        if self._bytes <= MEMORY_BYTES:
            self._chunks.append(Chunk(start, rows, entries, nodes))
            return
        if not self._file:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        self._chunks.append(Chunk(start, rows, entries, (self._file.tell(), nodes.nbytes)))
        self._file.write(nodes.data)
        self._file.flush()

    def __iter__(self) -> Iterator[Chunk]:
        return iter(sorted(self._chunks, key=lambda chunk: chunk.start))

    def __reduce__(self) -> tuple[Any, ...]:
        loaded = [chunk._replace(nodes=self.nodes(chunk)) for chunk in self._chunks]
        return Chunks, (), {"_chunks": loaded}

    def nodes(self, chunk: Chunk) -> Words:
        if isinstance(chunk.nodes, np.ndarray):
            return chunk.nodes
        assert self._file
        place, size_bytes = chunk.nodes
        return np.frombuffer(os.pread(self._file.fileno(), size_bytes, place), np.uint32)


class Itemsets:
    """Frequent itemsets. `len` counts them, and iterating gives an `Itemset` for each.

    Their order depends only on the data, the options and the algorithm.
    """

    __module__ = "dots_mining"

    def __init__(
        self,
        summary: Summary,
        chunks: Chunks,
        labels: Words,
        names: list[Any],
        shape: tuple[bool, int, int],
        subsets: "Callable[[], Itemsets] | None",
        limit: int,
    ) -> None:
        self.summary = summary
        self._chunks = chunks
        self._labels = labels
        self._names = names
        self._shape = shape
        self._subsets = subsets
        self._limit = limit
        self._chosen: Sets | None = None  # For the command's --top.
        self._width = 0 if len(names) <= 2**7 else 1 if len(names) <= 2**15 else 2

    def __len__(self) -> int:
        return self.summary.itemsets

    def __repr__(self) -> str:
        return f"<{len(self):,} itemsets from {self.summary.transactions:,} baskets>"

    def __iter__(self) -> Iterator[Itemset]:
        for sets in self._sets(_STREAM_ROWS // 8):
            shares = sets.counts / self.summary.transactions
            items = sets.frozensets(self._names)
            yield from map(Itemset, items, sets.counts.tolist(), shares.tolist())

    def to_arrow(self) -> pa.Table:
        """The columns `itemset`, a list of dictionary-encoded items, `count` and `support`."""
        size_bytes = sum(16 * each.rows + (each.entries << self._width) for each in self._chunks)
        _arrow.check_memory(size_bytes, f"{len(self):,} itemsets")
        dictionary = _arrow.names(self._names)

        def batches(chunk: Chunk) -> list[pa.RecordBatch]:
            return [self._batch(each, dictionary) for each in self._expand(chunk, _TABLE_ROWS)]

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = itertools.chain.from_iterable(pool.map(batches, self._chunks))
            return pa.Table.from_batches(parts, self._schema())

    def to_pandas(self) -> Any:
        """As mlxtend gives them: the columns `support` and `itemsets`, which are frozensets."""
        import pandas

        size_bytes = sum(200 * each.rows + 60 * each.entries for each in self._chunks)
        _arrow.check_memory(size_bytes, f"{len(self):,} frozensets")
        sets = self._all_sets()
        shares = sets.counts / max(1, self.summary.transactions)
        items = pandas.Series(sets.frozensets(self._names), dtype=object)
        return pandas.DataFrame({"support": shares, "itemsets": items})

    def rules(
        self, min_confidence: float | str, *, min_lift: float = 0, top: int | None = None
    ) -> Rules:
        """Every way to split one of these itemsets in two that meets the thresholds.

        `top` keeps only that many, by falling lift, then confidence, then support.
        """

        def tables() -> tuple[Sets, Sets]:
            own = self._all_sets()
            return own, self._subsets()._all_sets() if self._subsets else own

        transactions = self.summary.transactions
        return find_rules(
            tables, self._names, transactions, min_confidence, min_lift, top, self._limit
        )

    def _top(self, count: int) -> "Itemsets":
        """Those with the most support, in that order. Ties go to the earlier."""
        best = self._no_sets()
        for sets in self._sets(max(count, _STREAM_ROWS)):
            floor = best.counts[-1] if len(best.counts) == count else 0
            both = Sets.joined([best, sets.take(np.flatnonzero(sets.counts > floor))])
            best = both.take(np.argsort(-both.counts, kind="stable")[:count])
        top = copy.copy(self)
        top.summary = dataclasses.replace(self.summary, itemsets=len(best.counts))
        top._chosen = best
        return top

    def _batches(self) -> Iterator[pa.RecordBatch]:
        dictionary = _arrow.names(self._names)
        return (self._batch(sets, dictionary) for sets in self._sets(_STREAM_ROWS))

    def _schema(self) -> pa.Schema:
        return self._batch(self._no_sets(), _arrow.names(self._names)).schema

    def _batch(self, sets: Sets, dictionary: pa.Array) -> pa.RecordBatch:
        columns = [
            _arrow.lists(sets.offsets, sets.labels, dictionary),
            _arrow.numbers(sets.counts),
            _arrow.numbers(sets.counts / max(1, self.summary.transactions)),
        ]
        return pa.RecordBatch.from_arrays(columns, ["itemset", "count", "support"])

    def _sets(self, most_rows: int) -> Iterator[Sets]:
        if self._chosen:
            yield self._chosen
            return
        for chunk in self._chunks:
            yield from self._expand(chunk, most_rows)

    def _no_sets(self) -> Sets:
        label = (np.int8, np.int16, np.int32)[self._width]
        return Sets(np.zeros(1, np.int32), np.zeros(0, label), np.zeros(0, np.int32))

    def _all_sets(self) -> Sets:
        size_bytes = sum(80 * each.rows + 8 * each.entries for each in self._chunks)
        _arrow.check_memory(size_bytes, f"a table of {len(self):,} itemsets")
        return Sets.joined([self._no_sets(), *self._sets(_TABLE_ROWS)])

    def _expand(self, chunk: Chunk, most_rows: int) -> Iterator[Sets]:
        kind = (_kernels.Listing8, _kernels.Listing16, _kernels.Listing32)[self._width]
        listing = kind(self._chunks.nodes(chunk), self._labels, *self._shape)
        rows, entries = chunk.rows, chunk.entries
        most_labels = max(_LABELS_PER_ROW * most_rows, len(self._names))
        while rows:
            sets = Sets(*listing.take(min(rows, most_rows), min(entries, most_labels)))
            assert len(sets.counts), "the kernels listed fewer itemsets than they counted"
            rows, entries = rows - len(sets.counts), entries - len(sets.labels)
            yield sets
