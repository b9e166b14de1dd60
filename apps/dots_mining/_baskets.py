"""Baskets as flat arrays: what every reader makes, and every miner takes."""

import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining._errors import InputError

Offsets = NDArray[np.int64]
Words = NDArray[np.uint32]

MAX_TRANSACTIONS = 2**31 - 1
MAX_ENTRIES = 4 * 10**9


class Baskets:
    """Transactions, ready to be mined at any threshold. `dots_mining.read` makes them.

    `len` counts them, and iterating gives each as a tuple. `items` has every item that occurs, with
    numbers first, and `layout` says how the source was read.
    """

    __module__ = "dots_mining"

    def __init__(
        self, offsets: NDArray[Any], codes: NDArray[Any], values: Sequence[Any], layout: str
    ) -> None:
        check_size(len(offsets) - 1, len(codes))
        occurs = np.zeros(len(values), np.bool_)
        occurs[codes] = True
        names = [clean(value) if used else None for value, used in zip(values, occurs, strict=True)]
        self.items: tuple[Any, ...] = tuple(sorted(set(names) - {None}, key=name_order))
        self.layout = layout
        numbers = {name: number for number, name in enumerate(self.items)}
        empty = len(numbers)
        codes = np.array([numbers.get(name, empty) for name in names], np.uint32)[codes]
        if len(gaps := np.flatnonzero(codes == empty)):
            offsets, codes = offsets - np.searchsorted(gaps, offsets), np.delete(codes, gaps)
        # A basket may repeat an item here. The kernels count it once.
        self._offsets: Offsets = np.ascontiguousarray(offsets, np.int64)
        self._codes: Words = codes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for start, end in zip(self._offsets, self._offsets[1:], strict=False):
            yield tuple(self.items[code] for code in sorted(set(self._codes[start:end].tolist())))

    def __repr__(self) -> str:
        return f"<{len(self):,} baskets of {len(self.items):,} items, read as {self.layout}>"


def check_size(transactions: int, entries: int) -> None:
    if transactions > MAX_TRANSACTIONS or entries > MAX_ENTRIES:
        raise InputError(
            f"the limits are {MAX_TRANSACTIONS:,} baskets and {MAX_ENTRIES:,} items in them all"
        )


def clean(value: Any) -> Hashable:
    """The item that a cell names, or None for an empty cell."""
    if isinstance(value, str):
        return str(value.strip()) or None
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return None if isinstance(value, float) and math.isnan(value) else value


def name_order(name: Any) -> tuple[int, Any, str]:
    """Numbers by value, also when written as text. Then other text, then anything else."""
    if isinstance(name, str):
        is_number = name.isascii() and name.isdigit() and len(name) < 20
        return (0, int(name), name) if is_number else (1, 0, name)
    return (0, name, "") if isinstance(name, int | float) else (2, 0, repr(name))
