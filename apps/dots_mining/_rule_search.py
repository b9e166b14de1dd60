"""Searches the baskets for a chosen few rules, where the itemsets are too many to list.

kernels/rule_search.hpp has the method. For the best rules it goes through the sizes in turn, and
each part is told the worst rule that is kept so far, as the bar to beat.
"""

import heapq
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dots_mining import _kernels, _parts, _ragged
from dots_mining._measures import MEASURES, RuleQuery, measure
from dots_mining._query import UNLIMITED, Query, codes_of
from dots_mining._rule_finding import allowed, too_many_rules
from dots_mining._rules import Rules
from dots_mining._running import Arguments, Progress, run_parts
from dots_mining._sets import Sets
from dots_mining._task import Index, Prepared

Path = tuple[int, ...]  # The branch that is taken at each depth.

_TESTED_SIZE = 1000  # A larger rule has the level of this size, which none can meet.
_LEFT_AFTER_A_SIZE = 0.6  # For the progress bar, since nobody knows how many sizes there will be.


class _Searching(NamedTuple):
    rows: tuple[Any, Any, Any, Any]
    rows_of_items: Index
    query: tuple[tuple[str, Any], ...]
    first_work: int
    device: str = "cpu"

    def worker(self, cores: int) -> Callable[..., Any]:
        own = threading.local()

        def search(size: int, start: Path, end: Path, generation: int, bar: Any) -> Any:
            if not hasattr(own, "kernel"):
                own.kernel = _kernels.RuleSearch(
                    *self.rows, *self.rows_of_items, **dict(self.query)
                )
            return own.kernel.search(
                size, start, end, _parts.budget(self.first_work, generation), bar
            )

        return search


def search_rules(
    whole: Prepared, query: Query, asked: RuleQuery, limit: int, progress: Progress | None = None
) -> Rules:
    """`whole` is for the query without its required items."""
    task, ranking, items = whole
    labels, names = ranking.labels(items)
    ranked = [items[code] for code in ranking.items.tolist()]
    required = np.flatnonzero(np.isin(ranking.items, wanted := codes_of(query.require, items)))
    largest = min(query.max_size, int(np.diff(task.offsets).max(initial=0)) + task.universal)
    top = min(asked.top or 0, limit + 1)
    settings = {
        "transactions": task.transactions,
        "least": task.least if len(required) == len(wanted) else UNLIMITED,
        "min_confidence": asked.min_confidence,
        "min_lift": asked.min_lift,
        "by": MEASURES.index(asked.by),
        "top": top,
        "min_size": query.min_size,
        "max_right": asked.max_consequents,
        "drop_redundant": asked.drop_redundant,
        "log_levels": asked.log_levels(len(items), min(largest, _TESTED_SIZE)),
        "required": required.tolist(),
        "may_be_left": allowed(asked.antecedents, ranked, items).tolist(),
        "may_be_right": allowed(asked.consequents, ranked, items).tolist(),
    }
    rows = _with_universal_items(whole)
    work = _Searching(rows, _kernels.row_index(*rows), (*settings.items(),), _parts.FIRST_WORK)
    smallest = max(2, query.min_size, len(required))
    sizes = range(smallest if top else max(smallest, largest), largest + 1)
    found = _Sizes(sizes, top, asked, task.transactions).search(work, limit, progress)
    own = labels[found.labels].astype(np.int32)
    table = found._replace(labels=own[np.lexsort((own, _ragged.owners(found.offsets)))])
    rules = np.arange(len(table.counts), dtype=np.uint32).reshape(-1, 3).T
    return Rules(rules, table, names, task.transactions, asked)


class _Sizes:
    """The rules so far, as three itemsets for each: its sides, and one with the count of both."""

    def __init__(self, sizes: range, top: int, asked: RuleQuery, transactions: int) -> None:
        self._sizes, self._top, self._by, self._every = iter(sizes), top, asked.by, transactions
        self._found: list[tuple[Path, Sets]] = [((), Sets.none())]
        self._bar: list[float] = []
        self._waiting: list[tuple[Path, Path, int]] = []
        self._shares: dict[Path, float] = {}  # Of the parts of this size that have not ended.
        self._size, self._has_larger, self._left = 0, True, 1.0

    def search(self, work: _Searching, limit: int, progress: Progress | None) -> Sets:
        count = 0
        for (_, start, end, generation, _), result in run_parts(work, self._take, in_turn=True):
            offsets, ranks, counts, has_larger, cuts = result
            self._has_larger |= has_larger
            self._add(start, Sets(offsets, ranks, counts.view(np.int32)))
            count = min(count + len(counts) // 3, self._top or limit + 1)
            if count > limit:
                raise too_many_rules(limit, "")
            share = self._shares.pop(start) / (1 + 4 * len(cuts))
            self._left -= share
            for first, last in zip(map(tuple, cuts), [*map(tuple, cuts[1:]), end], strict=False):
                heapq.heappush(self._waiting, (first, last, generation + 1))
                self._shares[first] = 4 * share
            if progress:
                progress(1 - self._left)
        return Sets.joined([sets for _, sets in sorted(self._found, key=lambda each: each[0])])

    def _take(self) -> Arguments | None:
        if not self._shares and self._has_larger and (size := next(self._sizes, 0)):
            self._size, self._has_larger, self._waiting = size, False, [((), (), 0)]
            self._shares[()] = self._left * (1 - _LEFT_AFTER_A_SIZE * bool(self._top))
        return (self._size, *heapq.heappop(self._waiting), self._bar) if self._waiting else None

    def _add(self, start: Path, sets: Sets) -> None:
        if not self._top:
            self._found.append((start, sets))
        elif len(sets.counts):
            sets = Sets.joined([self._found[0][1], sets])
            counts = sets.counts.reshape(-1, 3).T.astype(np.float64)
            keys = [measure(x, self._every, *counts) for x in (self._by, "confidence")] + [
                counts[2]
            ]
            best: NDArray[Any] = np.lexsort([-key for key in reversed(keys)])[: self._top]
            self._found = [((), sets.take((3 * best[:, None] + np.arange(3)).ravel()))]
            self._bar = [float(key[best[-1]]) for key in keys] * (len(best) == self._top)


def _with_universal_items(whole: Prepared) -> tuple[Any, Any, Any, Any]:
    """A task's rows leave out the items that are in every basket."""
    task = whole.task
    if not task.universal:
        return task.rows
    rest, ranks = task.transactions - int(task.weights.sum()), np.arange(task.universal)
    weights = np.append(task.weights, [rest] * bool(rest)).astype(np.uint32)
    offsets = np.append(task.offsets, [task.offsets[-1]] * bool(rest)).astype(np.int64)
    added = np.tile(len(task.supports) + ranks, len(weights))
    items = np.insert(task.items, np.repeat(offsets[1:], len(ranks)), added)
    supports = np.append(task.supports, [task.transactions] * len(ranks)).astype(np.uint32)
    return offsets + len(ranks) * np.arange(len(offsets)), items, weights, supports
