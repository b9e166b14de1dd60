"""Rows of cells with each distinct value kept once, and the options that say how to read them."""

import array
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dots_mining._baskets import Baskets, Offsets, check_size, clean

Layout = Literal["baskets", "long", "onehot", "categories"]
Name = str | int  # Of a column, or its number from 1.
Row = Sequence[Any]  # Cleaned cells.

SAMPLE_ROWS = 2000
LISTS = "a list for each basket"

_BLOCK_ROWS = 500  # Fewer new lists than make the garbage collector run.


class Options(NamedTuple):
    layout: Layout | None = None
    transaction_columns: tuple[Name, ...] = ()
    item_column: Name | None = None
    quantity_column: Name | None = None
    ignore_columns: tuple[Name, ...] = ()
    header: bool | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: Name | None = None

    def columns(self) -> list[Name]:
        single = [each for each in (self.item_column, self.quantity_column) if each is not None]
        return [*self.transaction_columns, *single, *self.ignore_columns]

    def has_plain_rows(self) -> bool:
        """Whether nothing says that a row is more than a basket."""
        return self.layout in (None, "baskets") and not self.columns() and not self.header


class Column(NamedTuple):
    codes: NDArray[Any]  # For each row, an index into `values`.
    values: Sequence[Any]  # Cleaned, so None is an empty cell.


class Grid(NamedTuple):
    offsets: Offsets
    codes: NDArray[np.int32]
    values: list[Any]  # Cleaned. The first is None.

    def baskets(self, layout: str) -> Baskets:
        return Baskets(self.offsets, self.codes, self.values, layout)

    def filled(self) -> NDArray[np.bool_]:
        """Which cells are not empty."""
        return np.array([value is not None for value in self.values])[self.codes]

    def has_cells(self) -> NDArray[np.bool_]:
        """Which rows are not empty."""
        return np.diff(running(self.filled())[self.offsets]) > 0

    def only(self, rows: NDArray[np.bool_]) -> "Grid":
        if rows.all():
            return self
        widths = np.diff(self.offsets)
        return Grid(running(widths[rows]), self.codes[np.repeat(rows, widths)], self.values)

    def row(self, index: int) -> list[Any]:
        """Of one that has cells, without the empty ones at its end."""
        codes = self.codes[self.offsets[index] : self.offsets[index + 1]]
        cells = [self.values[code] for code in codes.tolist()]
        while cells[-1] is None:
            cells.pop()
        return cells

    def column(self, index: int) -> Column:
        places = self.offsets[:-1] + index
        present = places < self.offsets[1:]
        codes = np.zeros(len(places), np.int32)
        codes[present] = self.codes[places[present]]
        return Column(codes, self.values)


def running(sizes: NDArray[Any]) -> Offsets:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def encode(rows: Iterable[Sequence[Any]]) -> Grid:
    """No Python code runs for a cell, so this takes some tens of nanoseconds for each."""
    numbers: defaultdict[Any, int] = defaultdict(itertools.count(1).__next__, {None: 0})
    widths, codes, remaining = array.array("q"), array.array("i"), iter(rows)
    while block := list(itertools.islice(remaining, _BLOCK_ROWS)):
        widths.fromlist(list(map(len, block)))
        codes.fromlist(list(map(numbers.__getitem__, itertools.chain.from_iterable(block))))
        check_size(len(widths), len(codes))
    offsets = running(np.frombuffer(widths, np.int64))
    return Grid(offsets, np.frombuffer(codes, np.int32), list(map(clean, numbers)))
