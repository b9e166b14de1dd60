"""Association rules, kept as row numbers in the table of frequent itemsets."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow, _kernels
from dots_mining._errors import TooLarge
from dots_mining._query import share, whole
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


class Rules:
    """Association rules. `len` counts them, and iterating gives a `Rule` for each."""

    __module__ = "dots_mining"

    def __init__(self, found: Found, table: Sets, names: Sequence[Any], transactions: int) -> None:
        self._found = found
        self._table = table
        self._names = names
        self._transactions = transactions

    def __len__(self) -> int:
        return int(self._found.shape[1])

    def __repr__(self) -> str:
        return f"<{len(self):,} rules from {self._transactions:,} baskets>"

    def __iter__(self) -> Iterator[Rule]:
        for found in self._slices():
            measures = [each.tolist() for each in self._measures(found)]
            yield from map(Rule, *self._frozensets(found), *measures)

    def to_arrow(self) -> pa.Table:
        """A column for each field of `Rule`. The sides are lists of dictionary-encoded items."""
        _arrow.check_memory(80 * len(self), f"{len(self):,} rules")
        return pa.Table.from_batches(self._batches(), self._schema())

    def to_pandas(self) -> Any:
        """A column for each field of `Rule`. The sides are frozensets, as in mlxtend."""
        import pandas

        _arrow.check_memory(150 * len(self), f"{len(self):,} rules")
        columns = [*self._frozensets(self._found), *self._measures(self._found)]
        return pandas.DataFrame(dict(zip(Rule._fields, columns, strict=True)), copy=False)

    def _top(self, count: int) -> "Rules":
        if len(self) > count:  # Sorting is slow, so first drop what has too little lift.
            lifts = self._measures(self._found)[3]
            return self._with(self._found[:, lifts >= np.partition(lifts, -count)[-count]])._sorted(
                count
            )
        return self._sorted(count)

    def _sorted(self, count: int) -> "Rules":
        _, support, confidence, lift, *_ = self._measures(self._found)
        return self._with(self._found[:, np.lexsort((-support, -confidence, -lift))[:count]])

    def _with(self, found: Found) -> "Rules":
        return Rules(found, self._table, self._names, self._transactions)

    def _slices(self) -> Iterator[Found]:
        return (self._found[:, at : at + _BATCH_RULES] for at in range(0, len(self), _BATCH_RULES))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        dictionary = _arrow.names(self._names)
        return (self._batch(found, dictionary) for found in self._slices())

    def _schema(self) -> pa.Schema:
        return self._batch(self._found[:, :0], _arrow.names(self._names)).schema

    def _batch(self, found: Found, dictionary: pa.Array) -> pa.RecordBatch:
        sides = [_arrow.lists(*self._table.take(rows)[:2], dictionary) for rows in found[:2]]
        measures = map(_arrow.numbers, self._measures(found))
        return pa.RecordBatch.from_arrays([*sides, *measures], list(Rule._fields))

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

    def _measures(self, found: Found) -> list[NDArray[Any]]:
        left, right, both = (self._table.counts[rows].astype(np.int64) for rows in found)
        total = max(1, self._transactions)
        misses = (left - both) * total
        conviction = np.full(len(both), math.inf)
        np.divide((total - right) * left, misses, out=conviction, where=misses > 0)
        together, by_chance = both * total, left * right
        leverage = (together - by_chance) / total**2
        return [both, both / total, both / left, together / by_chance, leverage, conviction]


def find_rules(
    tables: Callable[[], tuple[Sets, Sets]],
    names: Sequence[Any],
    transactions: int,
    min_confidence: float | str,
    min_lift: float,
    top: int | None,
    limit: int,
) -> Rules:
    """`tables` gives the itemsets to split, and a table that has all their subsets."""
    confidence = share("min_confidence", min_confidence, zero=True)
    if isinstance(min_lift, bool) or not (
        isinstance(min_lift, numbers.Real) and float(min_lift) >= 0
    ):
        raise ValueError(f"min_lift must be a number, 0 or more, not {min_lift!r}")
    top = None if top is None else whole("top", top)
    own, table = tables()
    counts = table.counts.view(np.uint32)
    kernel = _kernels.Rules(*table.for_kernels(), counts, transactions, confidence, float(min_lift))
    rules = Rules(np.zeros((3, 0), np.uint32), table, names, transactions)
    arrays, row, batches, total = own.for_kernels(), 0, [rules._found], 0
    while row < len(own.counts):
        antecedents, consequents, unions, row = kernel.find(
            *arrays, row, max(_BATCH_RULES, min(top or 0, limit))
        )
        batches.append(np.stack([antecedents, consequents, unions]))
        if top:
            batches = [rules._with(np.hstack(batches))._top(top)._found]
        total = min(total + len(unions), top or math.inf)
        if total > limit:
            raise TooLarge(
                f"there are more than {limit:,} rules, in the first {row:,} of "
                f"{len(own.counts):,} itemsets; raise a threshold, or give --top, --max-size or a "
                "higher --max-results"
            )
    return rules._with(np.hstack(batches))
