"""Items to add to baskets, each with the rule behind it."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from dots_mining import _arrow, _kernels, _ragged, _writers
from dots_mining._baskets import Baskets, clean
from dots_mining._options import Precedent
from dots_mining._query import several
from dots_mining._ragged import Offsets, Words
from dots_mining._reading.kinds import presence
from dots_mining._reading.names import plain
from dots_mining._reports import Page
from dots_mining._sets import Sets

_UNKNOWN = 2**32 - 1


class Recommendation(NamedTuple):
    """An item to add, and the best `Rule` that speaks for it."""

    item: Any
    rule: Any


class _Labels:
    """Finds the rules' items under other spellings too, such as a number given as text."""

    def __init__(self, names: Sequence[Any]) -> None:
        self._exact = {name: label for label, name in enumerate(names)}
        self._alike = {plain(str(name)): label for label, name in enumerate(names)}

    def __call__(self, name: Any, known: Any = ()) -> int:
        if name in self._exact or name in known:
            return self._exact.get(name, _UNKNOWN)
        return self._alike.get(plain(str(name)), _UNKNOWN)


def labels_in(baskets: Baskets, names: Sequence[Any], precedent: Precedent | None) -> Words:
    """Each entry of the baskets as a place among the names, or as none."""
    label, known = _Labels(names), set(precedent.items if precedent else ())
    return np.array([label(name, known) for name in baskets.items], np.uint32)[baskets._codes]


def _items_in(basket: Any) -> Sequence[Any]:
    """Of a list, or of a one-hot row: a mapping, a pandas Series with names, or flags."""
    is_named = hasattr(basket, "to_dict") and basket.index.dtype.kind == "O"
    flags = (
        [presence(clean(x)) for _, x in basket.items()]
        if isinstance(basket, Mapping) or is_named
        else [None]
    )
    if None not in flags:
        return list(itertools.compress(basket.keys(), flags))
    items = several(basket)
    are_flags = all(isinstance(x, bool | np.bool_) for x in items)
    if are_flags or (len(items) > 2 and isinstance(basket, np.ndarray) and {*items} <= {0, 1}):
        return [at for at, flag in enumerate(items) if flag]
    return items


def _alternatives(names: Sequence[Any], precedent: Precedent | None) -> Words:
    """For each item, the first of its kind. A basket that has `age=young` needs no other age."""
    plan, header = (precedent.plan, precedent.header) if precedent else (None, ())
    columns = (
        header[at] if at < len(header) else at + 1 for at in (plan.properties if plan else ())
    )
    prefixes, firsts = [f"{column}=" for column in columns], dict[Any, int]()
    kinds = (next((x for x in prefixes if str(name).startswith(x)), (name,)) for name in names)
    return np.array([firsts.setdefault(kind, at) for at, kind in enumerate(kinds)], np.uint32)


class Recommender:
    def __init__(
        self, lefts: Sets, rights: Sets, names: Sequence[Any], precedent: Precedent | None
    ) -> None:
        """The sides are those of the rules, the best first."""
        sides = *lefts.for_kernels(), *rights.for_kernels()
        self._kernel = _kernels.Recommender(*sides, _alternatives(names, precedent))
        self._names, self._precedent, self._label = names, precedent, _Labels(names)
        self._known = set(precedent.items if precedent else ())
        self._categories = precedent.categories if precedent else {}

    def for_one(self, basket: Any, top: int) -> tuple[list[Any], Words]:
        """The items, and the ranks of their rules."""
        names = (
            x
            for item in map(clean, _items_in(basket))
            for x in self._categories.get(plain(str(item)), [item])
        )
        labels = np.array([self._label(name, self._known) for name in names], np.uint32)
        _, found, rules = self._kernel.recommend(
            np.array([0, len(labels)]), labels, self._most(top)
        )
        return [self._names[label] for label in found.tolist()], rules

    def for_many(self, baskets: Baskets, top: int) -> tuple[Offsets, Words, Words]:
        labels = labels_in(baskets, self._names, self._precedent)
        return self._kernel.recommend(baskets._offsets, labels, self._most(top))

    def _most(self, top: int) -> int:
        return min(top, len(self._names))


class Recommendations:
    """What `Rules.recommend_each` gives. `len` counts the recommended items of all the baskets.

    Iterating gives a list of `Recommendation` for each basket, as `Rules.recommend` would.
    """

    __module__ = "dots_mining"

    _kind = "recommendations"

    def __init__(self, ids: pa.Array, offsets: Offsets, labels: Words, rules: Any) -> None:
        """`rules` are `Rules`, with one for each label."""
        self._ids, self._offsets, self._labels, self._rules = ids, offsets, labels, rules
        self._names: Sequence[Any] = rules._names

    def __len__(self) -> int:
        return len(self._labels)

    def __repr__(self) -> str:
        return f"<{len(self):,} recommendations for {len(self._ids):,} baskets>"

    def __iter__(self) -> Iterator[list[Recommendation]]:
        found = map(Recommendation, map(self._names.__getitem__, self._labels), self._rules)
        return (list(itertools.islice(found, size)) for size in np.diff(self._offsets).tolist())

    def to_arrow(self) -> pa.Table:
        """A row for each recommendation: its `basket`, its `item`, and its rule's columns."""
        return pa.Table.from_batches(self._batches(), self._schema())

    def to_pandas(self) -> Any:
        """The same columns. The rule's sides are frozensets."""
        frame = self._rules.to_pandas()
        frame.insert(0, "item", [self._names[label] for label in self._labels.tolist()])
        frame.insert(0, "basket", self._ids.take(self._baskets()).to_pylist())
        return frame

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write them in the format that the name ends with, as `dots-mine -o` does."""
        _writers.save(self, path)

    def _baskets(self) -> pa.Array:
        return _arrow.numbers(_ragged.owners(self._offsets))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        start, baskets = 0, self._baskets()
        for batch in self._rules._batches():
            yield self._batch(batch, baskets[start : start + len(batch)], start)
            start += len(batch)

    def _schema(self) -> pa.Schema:
        none = self._rules._batch(self._rules._found[:, :0], _arrow.names(self._names))
        return self._batch(none, self._baskets()[:0], 0).schema

    def _batch(self, rules: pa.RecordBatch, baskets: pa.Array, start: int) -> pa.RecordBatch:
        labels = _arrow.numbers(self._labels[start : start + len(rules)].astype(np.int32))
        items = pa.DictionaryArray.from_arrays(labels, rules[0].values.dictionary)
        columns = [self._ids.take(baskets), items, *rules.columns]
        return pa.RecordBatch.from_arrays(columns, ["basket", "item", *rules.schema.names])

    def _page(self, rows: int) -> Page:
        first = (batch[:rows] for batch in itertools.islice(self._batches(), 1))
        return Page(first, None, len(self._ids))
