"""A query on ranked rows: all that a slot needs to mine any part of the search."""

from typing import Any, NamedTuple

import numpy as np

from dots_mining import _kernels
from dots_mining._baskets import Baskets, Offsets, Words
from dots_mining._query import Query

NO_RANK = 2**32 - 1
_PACKED_ITEMS = 16  # As in kernels/fpgrowth.hpp.


class Ranking(NamedTuple):
    """The frequent items, by falling support. Those in every basket come last, and have no rank."""

    transactions: int
    least: int
    items: Words
    supports: Words  # Of the ranked ones.

    def ranks(self, item_count: int) -> Words:
        ranks = np.full(item_count, NO_RANK, np.uint32)
        ranks[self.items[: len(self.supports)]] = np.arange(len(self.supports))
        return ranks

    def labels(self, names: tuple[Any, ...]) -> tuple[Words, list[Any]]:
        """Each frequent item's place among their names, and those names."""
        in_order = np.sort(self.items)
        places = np.searchsorted(in_order, self.items).astype(np.uint32)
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

    def miner(self, cores: int) -> _kernels.Miner:
        return _kernels.Miner(*self[:-1], cores)


def rank(supports: np.typing.NDArray[Any], transactions: int, query: Query) -> Ranking:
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


def prepare(baskets: Baskets, query: Query) -> tuple[Task, Ranking]:
    arrays, item_count = (baskets._offsets, baskets._codes), len(baskets.items)
    ranking = rank(_kernels.supports(*arrays, item_count), len(baskets), query)
    rows = _kernels.ranked_rows(*arrays, ranking.ranks(item_count), len(ranking.supports))
    return make_task(rows, ranking, query), ranking


def _fastest(ranking: Ranking, query: Query) -> str:
    """Bitmaps win, except where FP-growth's whole tree fits in its table of prefixes."""
    packed = query.device == "cpu" and len(ranking.supports) <= _PACKED_ITEMS
    return "fpgrowth" if packed else "eclat"
