"""Association rules, kept as row numbers in the table of frequent itemsets."""

import copy
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow
from dots_mining._measures import USUAL, RuleQuery, measure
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

    # With defaults, since stored results may lack them.
    _by = "lift"
    _more: tuple[str, ...] = ()

    def __init__(
        self, found: Found, table: Sets, names: Sequence[Any], transactions: int, asked: RuleQuery
    ) -> None:
        self._by, self._more = asked.by, asked.more_measures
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
        columns = [*self._frozensets(self._found), *self._measures(self._found, USUAL + self._more)]
        return pandas.DataFrame(
            dict(zip(Rule._fields + self._more, columns, strict=True)), copy=False
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them in the format that the name ends with, as `dots-mine -o` does."""
        from dots_mining._writers import save

        save(self, path)

    def _top(self, count: int) -> "Rules":
        found = self._found
        if len(self) > count:  # Sorting is slow, so first drop what is surely too low.
            _, values = self._measures(found, [self._by])
            found = found[:, values >= np.partition(values, -count)[-count]]
        keys = self._measures(found, ["confidence", self._by])
        return self._with(found[:, np.lexsort([-each for each in keys])[:count]])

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
        measures = map(_arrow.numbers, self._measures(found, USUAL + self._more))
        return pa.RecordBatch.from_arrays([*sides, *measures], [*Rule._fields, *self._more])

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
