"""The result of `mine`. It stays in the kernels' compact form until it is asked for.

The kernels give nodes. A node is a prefix with its perfect extensions: the items that are in every
basket that has the prefix. It stands for the prefix with each subset of those, all of one support.

    prefix {a}, perfect extensions {b, c}   ->   {a}  {a, b}  {a, c}  {a, b, c}

So results are small in transit and in the history, and are expanded only once, a batch at a time,
straight into Arrow arrays. Each part of the search adds a chunk of nodes. Chunks arrive in any
order and are read in the search's, so the output never depends on timing.
"""

import copy
import functools
import itertools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from dots_mining import _arrow, _kernels, _writers
from dots_mining._measures import Measure, RuleQuery, make_rule_query
from dots_mining._options import Precedent
from dots_mining._query import Query
from dots_mining._ragged import Words
from dots_mining._reports import Page
from dots_mining._rule_finding import split_itemsets, too_many_rules
from dots_mining._rule_search import search_rules
from dots_mining._rules import Rules
from dots_mining._running import Progress
from dots_mining._sets import Sets
from dots_mining._summary import Summary
from dots_mining._task import Prepared

MEMORY_BYTES = 2**27  # Further nodes wait in a temporary file.
_STREAM_ROWS = 2**18
_TABLE_ROWS = 2**24
_LABELS_PER_ROW = 32  # A batch of longer itemsets has fewer rows.
_SLACK_BYTES = 32  # As in kernels/listing.hpp.
_reading = threading.RLock()  # Python 3.14 may leave it held at Ctrl-C.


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
        self._chunks.append(Chunk(start, rows, entries, (self._file.seek(0, 2), nodes.nbytes)))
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
        with _reading:
            self._file.seek(place)
            return np.frombuffer(self._file.read(size_bytes), np.uint32)


class Itemsets:
    """Frequent itemsets. `len` counts them, and iterating gives an `Itemset` for each.

    Their order depends only on the data, the options and the algorithm.
    """

    __module__ = "dots_mining"

    # With defaults, since stored results may lack them.
    _items: Sequence[Any] = ()  # All of the data's.
    _required: Words = np.zeros(0, np.uint32)  # The labels that the nodes leave out.
    _source: tuple[Prepared, Query] | None = None  # If rules are better searched for in that.
    _certain_rules = 0
    _precedent: Precedent | None = None

    _kind = "itemsets"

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
        empty = _arrow.Block(size_bytes + 256 * sum(1 for _ in self._chunks)).empty

        def batches(chunk: Chunk) -> list[pa.RecordBatch]:
            return [
                self._batch(x, dictionary, empty) for x in self._expand(chunk, _TABLE_ROWS, empty)
            ]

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them in the format that the name ends with, as `dots-mine -o` does."""
        _writers.save(self, path)

    def rules(
        self,
        min_confidence: float | str = 0,
        *,
        min_lift: float = 0,
        top: int | None = None,
        by: Measure = "lift",
        antecedents: Any = None,
        consequents: Any = None,
        max_consequents: int | None = None,
        drop_redundant: bool = False,
        significance: float | str | None = None,
        measures: str | Sequence[str] = (),
    ) -> Rules:
        """Every way to split one of these itemsets in two that meets the thresholds.

        `top` keeps only that many, by the falling measure `by`, then confidence, then support. A
        side has only items from `antecedents` or `consequents`, where those are given. A rule is
        redundant if part of its left side is as confident. With `significance`, such as 0.05, that
        is the most chance that any rule is left whose sides are independent. `measures` names more
        columns for tables and files, or is "all".
        """
        sides = antecedents, consequents, max_consequents
        choice = top, by, *sides, drop_redundant, significance, measures
        return self._rules(make_rule_query(min_confidence, min_lift, *choice))

    def _rules(self, asked: RuleQuery, progress: Progress | None = None) -> Rules:
        rules = self._find_rules(asked, progress)
        rules._precedent = self._precedent
        return rules

    def _find_rules(self, asked: RuleQuery, progress: Progress | None) -> Rules:
        splits = sum(n * (2**size - 2) for size, n in self.summary.by_size.items())
        at_least = self._certain_rules if asked.min_confidence or asked.min_lift else splits
        if at_least > self._limit and asked.keeps_certain_rules():
            raise too_many_rules(self._limit, "")
        if self._source and (asked.is_narrow() or len(self._required)):
            return search_rules(*self._source, asked, self._limit, progress)
        own, table = self._all_sets(), self._subsets() if self._subsets else self
        sets = own if table is self else table._all_sets()
        own = own if table is self else own.renamed(self._names, table._names)
        items = self._items or self._names
        return split_itemsets(
            own, sets, table._names, items, self.summary, asked, self._limit, progress
        )

    def _page(self, rows: int) -> Page:
        return Page(self._top(rows)._batches(), "support", self.summary.transactions)

    def _top(self, count: int) -> "Itemsets":
        """Those with the most support, in that order. Ties go to the earlier."""
        return self._only(self._best(count))

    def _best(self, count: int) -> Sets:
        best = self._no_sets()
        for sets in self._sets(max(min(count, _TABLE_ROWS), _STREAM_ROWS)):
            floor = best.counts[-1] if len(best.counts) == count else 0
            both = Sets.joined([best, sets.take(np.flatnonzero(sets.counts > floor))])
            best = both.take(np.argsort(-both.counts, kind="stable")[:count])
        return best

    def _only(self, sets: Sets) -> "Itemsets":
        """Some of these, in another order."""
        only, sizes = copy.copy(self), np.diff(sets.offsets)
        heads = np.stack([np.zeros_like(sizes), sets.counts, sizes], axis=1).ravel()
        nodes = np.insert(sets.labels.astype(np.uint32), np.repeat(sets.offsets[:-1], 3), heads)
        only._chunks, only._labels = Chunks(), np.arange(len(self._names), dtype=np.uint32)
        only._chunks.add((), nodes, len(sizes), len(sets.labels))
        only._shape, only._required = (True, *self._shape[1:]), Itemsets._required
        only._source, only._certain_rules = None, 0
        only._subsets = self._subsets or functools.partial(copy.copy, self)
        by_size = {size: count for size, count in enumerate(np.bincount(sizes).tolist()) if count}
        support_sum = int(sets.counts.sum(dtype=np.int64))
        only.summary = Summary(
            self.summary.transactions, self.summary.items, len(sizes), by_size, support_sum
        )
        return only

    def _batches(self) -> Iterator[pa.RecordBatch]:
        dictionary = _arrow.names(self._names)
        return (self._batch(sets, dictionary) for sets in self._sets(_STREAM_ROWS))

    def _schema(self) -> pa.Schema:
        return self._batch(self._no_sets(), _arrow.names(self._names)).schema

    def _batch(self, sets: Sets, dictionary: pa.Array, empty: Any = np.empty) -> pa.RecordBatch:
        shares = empty(len(sets.counts), np.float64)
        columns = [
            _arrow.lists(sets.offsets, sets.labels, dictionary),
            _arrow.numbers(sets.counts),
            _arrow.numbers(np.divide(sets.counts, max(1, self.summary.transactions), out=shares)),
        ]
        return pa.RecordBatch.from_arrays(columns, ["itemset", "count", "support"])

    def _sets(self, most_rows: int) -> Iterator[Sets]:
        for chunk in self._chunks:
            yield from self._expand(chunk, most_rows)

    def _no_sets(self) -> Sets:
        return Sets.none((np.int8, np.int16, np.int32)[self._width])

    def _all_sets(self) -> Sets:
        size_bytes = sum(80 * each.rows + 8 * each.entries for each in self._chunks)
        _arrow.check_memory(size_bytes, f"a table of {len(self):,} itemsets")
        return Sets.joined([self._no_sets(), *self._sets(_TABLE_ROWS)])

    def _expand(self, chunk: Chunk, most_rows: int, empty: Any = np.empty) -> Iterator[Sets]:
        kind = (_kernels.Listing8, _kernels.Listing16, _kernels.Listing32)[self._width]
        listing = kind(
            self._chunks.nodes(chunk), self._labels, *self._shape, self._required.tolist()
        )
        rows, entries, label = chunk.rows, chunk.entries, self._no_sets().labels.dtype
        most_labels = max(_LABELS_PER_ROW * most_rows, len(self._names))
        while rows:
            counts = empty(min(rows, most_rows), np.int32)
            offsets = empty(len(counts) + 1, np.int32)
            labels = empty(min(entries, most_labels) + (_SLACK_BYTES >> self._width), label)
            filled, used = listing.fill(offsets, labels, counts)
            assert filled, "the kernels listed fewer itemsets than they counted"
            rows, entries = rows - filled, entries - used
            yield Sets(offsets[: filled + 1], labels[:used], counts[:filled])
