"""What a column holds, told from its cells."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining._reading import kinds
from dots_mining._reading.tables import Column

Codes = NDArray[Any]  # A number from 1 for each distinct value, and 0 for a gap.
_TYPED_CELLS = 300


class Profile:
    def __init__(self, index: int, name: Any, column: Column) -> None:
        self.index, self.name = index, name
        self.codes, self.values = column.merged(lambda x: None if kinds.is_gap(x) else x)
        self.counts = np.bincount(self.codes, minlength=len(self.values))
        self.size = len(self.codes) - int(self.counts[0])  # The cells that are not empty.
        self.filled = self.size / max(1, len(self.codes))
        self.distinct = len(self.values) - 1
        self.is_unique = 1 < self.distinct == self.size

    @functools.cached_property
    def examples(self) -> list[Any]:
        codes = self.codes[self.codes > 0]
        return Column(codes[:: len(codes) // _TYPED_CELLS + 1], self.values).cells()

    @functools.cached_property
    def kind(self) -> kinds.Kind | None:
        return kinds.usual_kind(self.examples)

    @functools.cached_property
    def numbers(self) -> NDArray[np.float64]:
        """Each row's cell as a number, or NaN."""
        return np.array(list(map(kinds.number, self.values)), np.float64).take(self.codes)

    @functools.cached_property
    def marks(self) -> frozenset[str]:
        """The spellings of its cells, if they are few enough for flags."""
        return frozenset(map(kinds.mark_of, self.values[1:7]))

    @functools.cached_property
    def days(self) -> Codes:
        return Column(self.codes, self.values).merged(kinds.day_of).codes

    @property
    def is_flag(self) -> bool:
        return len(self.marks) < 4 and all(map(kinds.is_flag, self.marks))

    @functools.cached_property
    def is_quantity(self) -> bool:
        """Whether it looks like a number of units: few small numbers, or very many ones."""
        if self.kind not in kinds.FIGURES:
            return False
        is_small = self.kind == "number" and np.mean(np.abs(self.numbers) <= 12) > 0.9
        return bool(is_small or np.mean(self.numbers == 1) > 0.2)

    @functools.cached_property
    def is_money(self) -> bool:
        """Whole prices end in a few favourite digits, while ids end in all alike."""
        ends = [kinds.mark_of(value)[-1] for value in self.values[1:_TYPED_CELLS]]
        is_round = len(ends) > 3 and sum(end in "059" for end in ends) > 0.8 * len(ends)
        return self.kind == "amount" or (self.kind == "number" and is_round)

    @property
    def counts_rows(self) -> bool:
        if not (self.is_unique and self.kind == "number" and self.filled == 1):
            return False
        return self.size > 3 and bool((np.diff(self.numbers) == 1).all())

    def found_in(self, others: Sequence["Profile"]) -> float:
        """The share of its cells whose value also stands in one of the others."""
        elsewhere = {x for other in others if other is not self for x in other.spellings}
        shared = [x in elsewhere for x in self.spellings]
        return float(self.counts[1:][np.array(shared, np.bool_)].sum()) / max(1, self.size)

    @functools.cached_property
    def spellings(self) -> list[str]:
        return [str(value).removesuffix(".0") for value in self.values[1:]]


def distinct(codes: Codes) -> int:
    return int(np.count_nonzero(np.bincount(codes)[1:]))


def paired(first: Codes, second: Codes) -> Codes:
    """Codes for the pairs. A gap in the first is a gap."""
    pairs = first.astype(np.int64) * (int(second.max(initial=0)) + 1) + second * (first > 0)
    return np.unique(np.append(pairs, 0), return_inverse=True)[1][:-1]


def _pair_counts(first: Codes, second: Codes) -> tuple[NDArray[Any], NDArray[Any], int]:
    """Each pair's first value and count, and how many rows repeat a value of the first."""
    first, second, span = first[first > 0], second[first > 0], int(second.max(initial=0)) + 1
    pairs, counts = np.unique(first.astype(np.int64) * span + second, return_counts=True)
    return pairs // span, counts, len(first) - distinct(first)


def repeats(first: Codes, second: Codes) -> float:
    """Of the rows that repeat a value of the first, the share that repeat the pair too.

    So it is near 0 for receipts and their products, and high for receipts and their categories.
    """
    _, counts, repeated = _pair_counts(first, second)
    return int(counts.sum() - len(counts)) / max(1, repeated)


def agreement(first: Codes, second: Codes) -> float:
    """How nearly the first settles the second. It is 1 for receipts and their dates."""
    firsts, counts, repeated = _pair_counts(first, second)
    if not repeated:
        return 0
    usual = np.maximum.reduceat(counts, np.flatnonzero(np.diff(firsts, prepend=0)))
    return int(usual.sum() - len(usual)) / repeated


def shuffled(codes: Codes) -> Codes:
    """To see what chance alone would give."""
    return np.random.default_rng(0).permutation(codes)


def runs(codes: Codes) -> Codes:
    """Codes for the stretches of equal values, which gaps do not interrupt."""
    numbers, kept = np.zeros(len(codes), np.int64), codes > 0
    numbers[kept] = np.cumsum(np.diff(codes[kept], prepend=0) != 0)
    return numbers


def comes_in_runs(codes: Codes) -> bool:
    """Whether most of its repeats follow directly on an equal value."""
    size, count = int(np.count_nonzero(codes)), distinct(codes)
    return count > 1 and size - int(runs(codes).max()) > 0.6 * (size - count)
