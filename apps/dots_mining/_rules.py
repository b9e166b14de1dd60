"""Association rules, kept as row numbers in the table of frequent itemsets."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow, _kernels, _ragged, _writers
from dots_mining._measures import USUAL, Measure, RuleQuery, measure
from dots_mining._options import Precedent
from dots_mining._query import check_choice, whole
from dots_mining._read import read_like
from dots_mining._recommendations import Recommendation, Recommendations, Recommender, labels_in
from dots_mining._reports import Page
from dots_mining._sets import Sets

_BATCH_RULES = 2**18

Found = NDArray[np.uint32]  # Three rows: each rule's antecedent, its consequent, and their union.


class Rule(NamedTuple):
    """Baskets with the antecedents tend to hold the consequents. The measures are mlxtend's."""

    antecedents: frozenset[Any]
    consequents: frozenset[Any]
    count: int  # type: ignore[assignment]
    support: float
    confidence: float
    lift: float
    leverage: float
    conviction: float


def best_of(found: Found, counts: NDArray[Any], every: int, by: str, count: int) -> Found:
    """The best rules, by the falling measure, then confidence, then count. Ties stay in order."""

    def keys(names: Sequence[str]) -> list[NDArray[Any]]:
        own = counts[found[:3]].astype(np.float64)
        return [own[2], *(measure(name, max(1, every), *own) for name in names)]

    if found.shape[1] > count:  # Sorting is slow, so first drop what is surely too low.
        values = keys([by])[1]
        found = found[:, values >= np.partition(values, -count)[-count]]
    return found[:, np.lexsort([-each for each in keys(["confidence", by])])[:count]]


class Rules:
    """Association rules. `len` counts them, and iterating gives a `Rule` for each."""

    __module__ = "dots_mining"

    # With defaults, since stored results may lack them.
    _by = "lift"
    _more: tuple[str, ...] = ()
    _least = 0.0, 0.0  # The confidence and the lift that were asked for.
    _precedent: Precedent | None = None
    _later: tuple[NDArray[Any], int] | None = None  # Each table row's count in so many baskets.
    _recommender: tuple[str, "Rules", Recommender] | None = None

    _kind = "rules"

    def __init__(
        self, found: Found, table: Sets, names: Sequence[Any], transactions: int, asked: RuleQuery
    ) -> None:
        self._by, self._more = asked.by, asked.more_measures
        self._least = asked.min_confidence, asked.min_lift
        self._found = found
        self._table = table
        self._names = names
        self._transactions = transactions

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_recommender"}

    def __len__(self) -> int:
        return int(self._found.shape[1])

    def __repr__(self) -> str:
        return f"<{len(self):,} rules from {self._transactions:,} baskets>"

    def __iter__(self) -> Iterator[Rule]:
        for found in self._slices():
            measures = [each.tolist() for each in self._measures(found, USUAL)]
            yield from map(Rule, *self._frozensets(found), *measures)

    def to_arrow(self) -> pa.Table:
        """A column for each field of `Rule` and each further measure. The sides are lists."""
        _arrow.check_memory(80 * len(self), f"{len(self):,} rules")
        return pa.Table.from_batches(self._batches(), self._schema())

    def to_pandas(self) -> Any:
        """The same columns. The sides are frozensets, as in mlxtend."""
        import pandas

        _arrow.check_memory(150 * len(self), f"{len(self):,} rules")
        sides = dict(zip(Rule._fields, self._frozensets(self._found), strict=False))
        return pandas.DataFrame(sides | self._figures(self._found), copy=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them in the format that the name ends with, as `dots-mine -o` does."""
        _writers.save(self, path)

    def recommend(
        self, basket: Any, top: int = 5, *, by: Measure = "confidence"
    ) -> list[Recommendation]:
        """The best items to add to a basket, each with the rule behind it.

        A rule applies if the basket has all its antecedents. An item that the basket lacks is
        ranked by the best such rule that has it among its consequents: by the measure `by`, then
        confidence, then support. Items that no rule knows are passed over, and so are rules
        that failed a `check`. The basket may also be a one-hot row.
        """
        ranked, recommender = self._recommending(by)
        items, rows = recommender.for_one(basket, whole("top", top))
        return list(map(Recommendation, items, ranked._with(ranked._found[:, rows])))

    def recommend_each(
        self, data: Any, top: int = 5, *, by: Measure = "confidence"
    ) -> Recommendations:
        """The same for many baskets. A source is read as the rules' own was, if it is like it."""
        ranked, recommender = self._recommending(by)
        baskets = read_like(data, self._precedent)
        offsets, labels, rows = recommender.for_many(baskets, whole("top", top))
        behind = ranked._with(ranked._found[:, rows])
        return Recommendations(baskets._all_ids(), offsets, labels, behind)

    def check(self, data: Any) -> "Rules":
        """These rules, with further columns that say how each fares in other baskets.

        They are `later_count`, `later_support`, `later_confidence`, `later_lift` and `holds`. A
        rule holds if it meets the least confidence and lift there too, and its lift stays on the
        same side of 1. A source is read as the rules' own was, if it is like it.
        """
        baskets, table, found = read_like(data, self._precedent), self._table, self._found
        sides = np.unique(found[:2])
        unions, firsts = np.unique(found[2], return_index=True)
        halves = table.take(found[:2, firsts].T.ravel())
        both = Sets(halves.offsets[::2], halves.labels, halves.counts[::2])
        sets = Sets.joined([table.take(sides), both]).for_kernels()
        counts = np.zeros(len(table.counts), np.uint32)
        counts[np.concatenate([sides, unions])] = _kernels.count_sets(
            *sets,
            baskets._offsets,
            labels_in(baskets, self._names, self._precedent),
            len(self._names),
        )
        checked = self._with(found)
        checked._later = counts, len(baskets)
        return checked

    def holding(self) -> "Rules":
        """Just those that hold, of rules that come from `check`."""
        if self._later is None:
            raise ValueError("call check(later_baskets) first")
        return self._with(self._found[:, self._figures(self._found)["holds"]])

    def _recommending(self, by: Measure) -> tuple["Rules", Recommender]:
        check_choice("by", by, Measure)
        if not self._recommender or self._recommender[0] != by:
            found, counts = (self.holding() if self._later else self)._found, self._table.counts
            found = found[:, np.argsort(np.diff(self._table.offsets)[found[0]], kind="stable")]
            ranked = self._with(best_of(found, counts, self._transactions, by, len(self)))
            lefts, rights = map(self._table.take, ranked._found[:2])
            self._recommender = by, ranked, Recommender(lefts, rights, self._names, self._precedent)
        return self._recommender[1:]

    def _page(self, rows: int) -> Page:
        """Whatever a reader sorts by or searches for, the page has the best rules for that."""
        found, counts, every = self._found, self._table.counts, self._transactions
        if len(self) > rows:
            numbered = np.vstack([found, np.arange(len(self), dtype=np.uint32)])
            orders = [best_of(numbered, counts, every, x, rows)[3] for x in {self._by, *USUAL}]
            by_count = np.argsort(-counts[found[2]], kind="stable")
            for side in found[:2, by_count]:  # For each item, its rule of most support.
                sets, firsts = np.unique(side, return_index=True)
                own = self._table.take(sets[order := np.argsort(firsts)])
                places = np.unique(own.labels, return_index=True)[1]
                orders.append(
                    by_count[np.unique(firsts[order][_ragged.owners(own.offsets)[places]])]
                )
            ranks = np.full(len(self), rows)
            for order in orders:
                ranks[order] = np.minimum(ranks[order], np.arange(len(order)))
            found = found[:, np.argsort(ranks, kind="stable")[:rows]]
        return Page(self._with(found)._top(rows)._batches(), self._by, every)

    def _top(self, count: int) -> "Rules":
        counts = self._table.counts
        return self._with(best_of(self._found, counts, self._transactions, self._by, count))

    def _with(self, found: Found) -> "Rules":
        other = copy.copy(self)
        other._found = found
        return other

    def _slices(self) -> Iterator[Found]:
        return (self._found[:, at : at + _BATCH_RULES] for at in range(0, len(self), _BATCH_RULES))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        dictionary = _arrow.names(self._names)
        return (self._batch(found, dictionary) for found in self._slices())

    def _schema(self) -> pa.Schema:
        return self._batch(self._found[:, :0], _arrow.names(self._names)).schema

    def _batch(self, found: Found, dictionary: pa.Array) -> pa.RecordBatch:
        sides = [_arrow.lists(*self._table.take(rows)[:2], dictionary) for rows in found[:2]]
        figures = self._figures(found)
        columns = [*sides, *map(_arrow.numbers, figures.values())]
        return pa.RecordBatch.from_arrays(columns, [*Rule._fields[:2], *figures])

    def _figures(self, found: Found) -> dict[str, NDArray[Any]]:
        """The columns that follow the two sides."""
        names = USUAL + self._more
        figures = dict(zip(("count", *names), self._measures(found, names), strict=True))
        if self._later:
            counts, every = self._later
            later = counts[found].astype(np.float64)
            figures["later_count"] = later[2].astype(np.int64)
            with np.errstate(invalid="ignore"):  # A side may never occur there.
                figures |= {f"later_{x}": measure(x, every, *later) for x in USUAL[:3]}
            lift, (least_confidence, least_lift) = figures["later_lift"], self._least
            is_alike = np.where(figures["lift"] > 1, lift > 1, lift <= 1) & (later[2] > 0)
            meets = (figures["later_confidence"] >= least_confidence) & (lift >= least_lift)
            figures["holds"] = is_alike & meets
        return figures

    def _frozensets(self, found: Found) -> list[NDArray[Any]]:
        """Each is made once, however many rules it is in."""
        used = np.zeros(len(self._table.counts), np.bool_)
        used[found[:2]] = True
        rows, made = np.flatnonzero(used), np.empty(len(used), object)
        for at in range(0, len(rows), _BATCH_RULES):
            some = rows[at : at + _BATCH_RULES]
            made[some] = np.fromiter(
                self._table.take(some).frozensets(self._names), object, len(some)
            )
        return [made[found[0]], made[found[1]]]

    def _measures(self, found: Found, names: Sequence[str]) -> list[NDArray[Any]]:
        """The count comes first."""
        counts = [self._table.counts[rows].astype(np.float64) for rows in found]
        every = max(1, self._transactions)
        return [counts[2].astype(np.int64), *(measure(name, every, *counts) for name in names)]
