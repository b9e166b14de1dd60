"""What a search has found, whichever way it ran, and the public results made of that."""

import functools
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from dots_mining._errors import TooLarge
from dots_mining._itemsets import Chunks, Itemsets
from dots_mining._parts import Mined, Part
from dots_mining._query import Query
from dots_mining._rule_finding import suits_a_table
from dots_mining._summary import Counts, Summary
from dots_mining._task import Prepared, Ranking

# Takes the query and the most itemsets to list, which is None for a count.
Finder = Callable[[Query, int | None], "Found"]


class Found:
    def __init__(
        self, query: Query, limit: float | None, ranking: Ranking, names: tuple[Any, ...]
    ) -> None:
        self._query, self._limit, self._ranking, self._names = query, limit, ranking, names
        self._counts = Counts(query.min_size, query.max_size)
        self._chunks = Chunks()
        self.at_least: int | None = None  # Itemsets, if the search gave up as they are too many.

    def add(self, part: Part, mined: Mined) -> None:
        more = len(self._ranking.required)
        rows, entries = self._counts.add((fixed + more, *rest) for fixed, *rest in mined.tallies)  # type: ignore[misc]
        if self.listing():
            self._chunks.add(part.start, mined.nodes, rows, entries)

    def count(self) -> int:
        return self._counts.itemsets

    def listing(self) -> bool:
        return self._limit is not None and self._counts.itemsets <= self._limit

    def give_up(self) -> None:
        self.at_least = self._counts.itemsets

    def summary(self) -> Summary:
        return self._counts.summary(self._ranking.transactions, len(self._names))

    def itemsets(
        self, find: Finder, whole: Prepared | None = None, limit: int | None = None
    ) -> Itemsets:
        """The arguments are for rules, which need the supports of subsets that the query left out.

        `find` lists those. `whole` has all the baskets, in which a search can count them instead.
        """
        assert self._limit is not None
        query, limit = self._query, limit or int(self._limit)
        if self.at_least is not None:
            raise _too_many(f"more than {_number(self.at_least)}", limit)
        if not self.listing():
            raise _too_many(_number(self._counts.itemsets), limit)
        summary = self.summary()

        complete = query.target == "all" and query.min_size == 1 and not query.require
        labels, names = self._ranking.labels(self._names)
        shape = query.target != "all", query.min_size, query.max_size
        more = None if complete or not summary.itemsets else subsets_of(summary, query, find, limit)
        itemsets = Itemsets(summary, self._chunks, labels, names, shape, more, limit)
        itemsets._items, itemsets._required = self._names, labels[len(self._ranking.items) :]
        itemsets._certain_rules = self._counts.certain_rules()
        if (
            whole
            and query.target == "all"
            and (query.require or not suits_a_table(summary, whole.task))
        ):
            itemsets._source = whole, query
        return itemsets


def subsets_of(summary: Summary, query: Query, find: Finder, limit: int) -> Callable[[], Itemsets]:
    """What lists all the subsets of the query's itemsets, once rules need their supports."""
    largest = max(summary.by_size)
    everything = query._replace(target="all", min_size=1, max_size=largest, require=())
    return functools.partial(_subsets, everything, find, limit)


def _subsets(everything: Query, find: Finder, limit: int) -> Itemsets:
    try:
        return find(everything, limit).itemsets(find)
    except TooLarge as error:
        raise TooLarge(f"rules need the support of every subset, and {error}") from None


def _too_many(size: str, limit: int) -> TooLarge:
    return TooLarge(
        f"there are {size} itemsets, over the limit of {limit:,} to list; raise the threshold, or "
        "give --max-size, --target closed or maximal, --summary (in Python, `count`), or a higher "
        "--max-results"
    )


def _number(count: int) -> str:
    return f"{count:,}" if count < 10**21 else f"{Decimal(count):.3g}"
