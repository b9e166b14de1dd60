"""Lists of different lengths in two flat arrays: all their members, and where each list starts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Offsets = NDArray[np.int64]  # One more than there are lists.
Words = NDArray[np.uint32]


def running(sizes: NDArray[Any]) -> Offsets:
    """The offsets of lists of these sizes."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def taken(offsets: NDArray[Any], rows: NDArray[Any]) -> tuple[Offsets, NDArray[np.int64]]:
    """The offsets of just these lists, and the places of their members among all."""
    starts = offsets[rows]
    sizes = offsets[1:][rows] - starts
    own = running(sizes)
    places = np.repeat(starts - own[:-1], sizes)
    places += np.arange(len(places))
    return own, places


def owners(offsets: NDArray[Any]) -> NDArray[np.int64]:
    """The number of each member's list."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def sums(offsets: NDArray[Any], values: NDArray[Any]) -> NDArray[np.int64]:
    """The sum of each list, from a whole number or a truth value for each member."""
    return np.diff(running(values).take(offsets))
