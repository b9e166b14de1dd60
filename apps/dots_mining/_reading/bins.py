"""Puts a column of numbers into ranges, each of which is an item."""

import bisect
import itertools
import math
import numbers
from collections.abc import Iterable, Sequence

import numpy as np

from dots_mining._errors import InputError
from dots_mining._options import Bins
from dots_mining._reading import kinds
from dots_mining._reading.tables import Column, Table

_MOST_BINS = 10_000


def cuts_for(table: Table, index: int, bins: Bins) -> list[float]:
    """Where the bins meet. A number of them hold about as many rows each."""
    if isinstance(bins, Iterable) and not isinstance(bins, str):
        cuts = [float(cut) for cut in bins]
        if cuts and all(a < b for a, b in itertools.pairwise([-math.inf, *cuts, math.inf])):
            return cuts
    elif isinstance(bins, numbers.Integral) and 2 <= int(bins) <= _MOST_BINS:
        codes, values = _numbers(table, index)
        found = np.array(values, np.float64)[codes[codes > 0]]
        shares = np.arange(1, int(bins)) / int(bins)
        cuts = np.quantile(found, shares, method="higher").tolist() if len(found) else []
        return sorted(
            {cut for cut in cuts if cut > found.min()} or {*np.unique(found)[1:2].tolist()}
        )
    raise ValueError(f"bins are a number from 2 to {_MOST_BINS:,}, or rising cuts, not {bins!r}")


def binned(table: Table, index: int, cuts: Sequence[float]) -> Column:
    """A range includes its lower end, as in `[18..30)`."""
    ends = ["-inf", *(f"{cut:.15g}" for cut in cuts), "inf"]
    labels = [f"[{low}..{high})" for low, high in itertools.pairwise(ends)]
    return _numbers(table, index).merged(
        lambda x: x if x is None else labels[bisect.bisect(cuts, x)]
    )


def _numbers(table: Table, index: int) -> Column:
    column = table.column(index).merged(lambda x: None if kinds.is_gap(x) or x == "?" else x)
    for code, value in enumerate(column.values[1:], 1):
        if kinds.number(value) is None:
            place = table.place(np.argmax(column.codes == code), index)
            raise InputError(f"{place} has {value!r}, and only numbers go into bins")
    return column.merged(kinds.number)
