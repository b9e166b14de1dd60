"""A query on ranked rows: all that a slot needs to mine any part of the search."""

import os
from typing import Any, NamedTuple

import numpy as np

import dots
from dots_mining import _kernels
from dots_mining._baskets import Baskets
from dots_mining._query import UNLIMITED, Query, codes_of
from dots_mining._ragged import Offsets, Words, running

Index = tuple[Offsets, Words]

NO_RANK = 2**32 - 1
_PACKED_ITEMS = 16  # As in kernels/fpgrowth.hpp.


class Ranking(NamedTuple):
    """The frequent items, by falling support. Those in every basket come last, and have no rank."""

    transactions: int
    least: int
    items: Words
    supports: Words  # Of the ranked ones.
    required: tuple[int, ...] = ()  # In every itemset. Only the baskets that hold them are mined.

    def ranks(self, item_count: int) -> Words:
        ranks = np.full(item_count, NO_RANK, np.uint32)
        ranks[self.items[: len(self.supports)]] = np.arange(len(self.supports))
        return ranks

    def labels(self, names: tuple[Any, ...]) -> tuple[Words, list[Any]]:
        """Each frequent and then each required item's place among their names, and those names."""
        items = np.concatenate([self.items, np.array(self.required, np.uint32)])
        in_order = np.sort(items)
        places = np.searchsorted(in_order, items).astype(np.uint32)
        return places, [names[item] for item in in_order.tolist()]


class Task(NamedTuple):
    algorithm: str
    offsets: Offsets
    items: Words
    weights: Words
    supports: Words
    transactions: int
    universal: int
    least: int
    target: str
    min_size: int
    max_size: int
    device: str

    @property
    def rows(self) -> tuple[Offsets, Words, Words, Words]:
        return self.offsets, self.items, self.weights, self.supports

    def row_index(self) -> Index:
        """For each item its rows, if the algorithm or the target needs that."""
        if self.device == "cpu" and (self.algorithm == "eclat" or self.target != "all"):
            return _kernels.row_index(*self.rows)
        return np.zeros(0, np.int64), np.zeros(0, np.uint32)

    def miner(self, cores: int, index: Index | None = None) -> _kernels.Miner:
        return _kernels.Miner(*self[:-1], cores, *(index or self.row_index()))


class Prepared(NamedTuple):
    task: Task
    ranking: Ranking
    names: tuple[Any, ...]


def own_cores() -> int:
    """How many OS threads this process may keep busy."""
    return min(dots.slot_count(), os.cpu_count() or 1)


def rank(
    supports: np.typing.NDArray[Any], transactions: int, query: Query, names: tuple[Any, ...]
) -> Ranking:
    supports = supports.copy()
    supports[codes_of(query.exclude, names)] = 0
    least = query.least(transactions)
    frequent = np.flatnonzero(supports >= least)
    order = frequent[np.argsort(-supports[frequent].astype(np.int64), kind="stable")]
    universal = int(np.count_nonzero(supports[order] == transactions))
    items = np.roll(order, -universal).astype(np.uint32)
    return Ranking(transactions, least, items, supports[order[universal:]].astype(np.uint32))


def make_task(rows: tuple[Offsets, Words, Words], ranking: Ranking, query: Query) -> Task:
    algorithm = _fastest(ranking, query) if query.algorithm == "auto" else query.algorithm
    return Task(
        algorithm,
        *rows,
        ranking.supports,
        ranking.transactions,
        len(ranking.items) - len(ranking.supports),
        ranking.least,
        query.target,
        query.min_size,
        query.max_size,
        query.device,
    )


def prepare(baskets: Baskets, query: Query) -> Prepared:
    names, required = baskets.items, codes_of(query.require, baskets.items)
    if both := set(required) & set(codes_of(query.exclude, names)):
        raise ValueError(f"{names[min(both)]!r} is both required and excluded")
    offsets, codes = baskets._offsets, baskets._codes
    for code in required:
        holds = np.diff(running(codes == code)[offsets]) > 0
        offsets, codes = running(np.diff(offsets)[holds]), codes[np.repeat(holds, np.diff(offsets))]
    # The kernels see neither the required items, nor the baskets without them.
    least, holding = query.least(len(baskets)), len(offsets) - 1
    smallest, largest = max(0, query.min_size - len(required)), query.max_size - len(required)
    inner = query._replace(
        min_count=least,
        min_support=None,
        min_size=smallest if holding >= least and largest >= 0 else UNLIMITED,
        max_size=max(0, largest),
        exclude=query.exclude + query.require,
    )
    cores = own_cores()
    supports = _kernels.supports(offsets, codes, len(names), cores)
    if largest < 1 and query.target == "all":
        supports[:] = 0
    ranking = rank(supports, holding, inner, names)
    ranks = ranking.ranks(len(names))
    rows = _kernels.ranked_rows(offsets, codes, ranks, len(ranking.supports), cores)
    task = make_task(rows, ranking, inner)
    return Prepared(task, ranking._replace(transactions=len(baskets), required=(*required,)), names)


def _fastest(ranking: Ranking, query: Query) -> str:
    """Bitmaps win, except where FP-growth's whole tree fits in its table of prefixes."""
    packed = query.device == "cpu" and len(ranking.supports) <= _PACKED_ITEMS
    return "fpgrowth" if packed else "eclat"
