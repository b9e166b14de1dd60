"""Exact counts from the kernels' tallies, without listing any itemset."""

import functools
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from dots_mining._errors import TooLarge
from dots_mining._parts import Tally

MAX_SIZE = 10_000  # One itemset of this size has subsets that take 3,011 digits to count.


@dataclass(frozen=True)
class Summary:
    """`items` counts the data's distinct items. `support_sum` adds up the itemsets' baskets."""

    __module__ = "dots_mining"

    transactions: int
    items: int
    itemsets: int
    by_size: dict[int, int]
    support_sum: int


class Counts:
    def __init__(self, min_size: int, max_size: int) -> None:
        self._sizes = min_size, max_size
        self._groups: Counter[tuple[int, int]] = Counter()
        self.itemsets = self._support_sum = 0

    def add(self, tallies: Iterable[Tally]) -> tuple[int, int]:
        """Returns how many itemsets these are, and how many items they hold in all."""
        itemsets = entries = 0
        for fixed, optional, groups, support in tallies:
            subsets, items = _totals(fixed, optional, *self._sizes)
            self._groups[fixed, optional] += groups
            self._support_sum += support * subsets
            itemsets += groups * subsets
            entries += groups * items
        self.itemsets += itemsets
        return itemsets, entries

    def certain_rules(self) -> int:
        """At least so many have a confidence of 1: those with only optional items on the right."""
        return sum(
            groups * subsets * max(0, 2 ** (size - fixed) - 1 - (not fixed))
            for (fixed, optional), groups in self._groups.items()
            for size, subsets in _by_size(fixed, min(optional, 64), *self._sizes)
        )

    def summary(self, transactions: int, items: int) -> Summary:
        by_size: Counter[int] = Counter()
        for shape, groups in self._groups.items():
            for size, subsets in _by_size(*shape, *self._sizes):
                by_size[size] += groups * subsets
        ordered = dict(sorted(by_size.items()))
        return Summary(transactions, items, self.itemsets, ordered, self._support_sum)


@functools.lru_cache(maxsize=4096)
def _totals(fixed: int, optional: int, min_size: int, max_size: int) -> tuple[int, int]:
    sizes = _by_size(fixed, optional, min_size, max_size)
    return sum(count for _, count in sizes), sum(size * count for size, count in sizes)


def _by_size(fixed: int, optional: int, min_size: int, max_size: int) -> list[tuple[int, int]]:
    most = min(optional, max_size - fixed)
    if most > MAX_SIZE:
        raise TooLarge(
            f"one frequent itemset has {fixed + optional:,} items, and its subsets are counted "
            f"only up to {MAX_SIZE:,}; raise the threshold, or give --max-size or --target closed"
        )
    sizes, ways = [], 1
    for taken in range(most + 1):
        if fixed + taken >= min_size:
            sizes.append((fixed + taken, ways))
        ways = ways * (optional - taken) // (taken + 1)
    return sizes
