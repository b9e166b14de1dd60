"""Puts a column of numbers into ranges, each of which is an item."""

import bisect
import itertools
import math
import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dots_mining._errors import InputError
from dots_mining._options import Bins
from dots_mining._reading import kinds
from dots_mining._reading.tables import Column, Table

_MOST_BINS = 10_000


def cuts_for(table: Table, index: int, bins: Bins) -> list[float]:
    """Where the bins meet. A number of them hold about as many rows each."""
    if isinstance(bins, Iterable) and not isinstance(bins, str):
        cuts = [float(cut) for cut in bins if not math.isinf(cut)]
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
    texts = " ".join(x for x in column.values if isinstance(x, str))
    grouping = _grouping(texts, table.origin)

    def number(cell: Any) -> float | None:
        return kinds.number(cell.replace(grouping or "\0", "") if isinstance(cell, str) else cell)

    for code, value in enumerate(column.values[1:], 1):
        is_unclear = grouping is None and "," in str(value)
        if number(value) is None or is_unclear:
            cause = "whose comma may be a decimal point" if is_unclear else "and not a number"
            raise InputError(
                f"{table.place(np.argmax(column.codes == code), index)} has {value!r}, {cause}"
            )
    return column.merged(number)


def _grouping(texts: str, origin: str) -> str | None:
    """What stands between the thousands of a column. None if a comma might or might not."""
    if re.search(r"\d\.\d{3}[.,]\d|\d,(\d\d?|\d{4,})\b|\b0,", texts):
        return "."
    if (
        re.search(r"\d,\d{3}[.,]\d|\d\.\d", texts)
        or "commas" in origin
        or not re.search(r"\d,\d", texts)
    ):
        return ","
    return None
