"""Python's own sources: lists, tables of pandas, Polars and Arrow, and dense or sparse matrices."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow, _ragged
from dots_mining._baskets import Baskets, clean
from dots_mining._errors import Choice, InputError
from dots_mining._options import Options
from dots_mining._reading import kinds, names
from dots_mining._reading.profiles import Profile, runs
from dots_mining._reading.tables import ArrowCells, Cells, Column, Grid, Rows, Table, encoded

LISTS = "a list for each basket"


class _Columns(Cells):
    def __init__(self, width: int, height: int, read: Callable[[int, Rows], Column]) -> None:
        self.width, self.height, self._read = width, height, read

    def column(self, index: int, rows: Rows) -> Column:
        return self._read(index, rows)


def _table(cells: Cells, header: Sequence[Any]) -> Table:
    header = [None if str(x).startswith("Unnamed: ") else clean(x) for x in header]
    return Table(cells, range(cells.height), header)


def read_pandas(frame: Any) -> Table:
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index or frame.index.dtype.kind == "O":
        frame = frame.reset_index(index or None, names=index or "Unnamed: 0")

    def column(at: int, rows: Rows) -> Column:
        cells = frame.iloc[:, at].iloc[
            slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        ]
        try:
            codes, values = cells.factorize()
        except TypeError:
            return encoded(cells.tolist())
        found = encoded(values.tolist())
        return Column(np.append(found.codes, 0)[codes], found.values)

    return _table(_Columns(frame.shape[1], len(frame), column), frame.columns)


def read_arrow(table: pa.Table) -> Table:
    return _table(ArrowCells(table), table.column_names)


def read_dense(matrix: NDArray[Any], options: Options) -> Table | Baskets:
    matrix = np.asarray(matrix)
    if matrix.dtype.kind == "O" and all(x in (0, 1) for x in matrix.flat):
        matrix = matrix.astype(np.bool_)
    if options.layout == "onehot" and matrix.dtype.kind not in "biuf" and not options.columns():
        matrix = np.array([*map(kinds.presence, map(clean, matrix.flat))], float).reshape(
            matrix.shape
        )
    elif (
        matrix.dtype.kind not in "biuf"
        or options.layout not in (None, "onehot")
        or options.columns()
    ):
        grid = Grid(row.tolist() for row in matrix)
        return Table(grid, range(grid.height))
    elif options.layout:
        matrix = np.nan_to_num(matrix)
    elif ((matrix != 0) & (matrix != 1)).any():
        raise InputError(
            "the matrix holds more than 0 and 1",
            [
                Choice("those are quantities", {"layout": "onehot"}),
                Choice("they are items", {"layout": "baskets"}),
            ],
        )
    _check_quantities(matrix)
    return read_flags(matrix)


def read_flags(matrix: NDArray[Any]) -> Baskets:
    rows, columns = np.nonzero(matrix)
    offsets = _ragged.running(np.bincount(rows, minlength=len(matrix)))
    return Baskets(offsets, columns, range(matrix.shape[1]), "one-hot")


def read_sparse(matrix: Any) -> Baskets:
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    _check_quantities(rows.data)
    used, codes = np.unique(rows.indices, return_inverse=True)
    return Baskets(rows.indptr, codes, used.tolist(), "one-hot")


def _check_quantities(values: NDArray[Any]) -> None:
    if not (values >= 0).all():
        raise InputError("a one-hot matrix holds only flags, and quantities of 0 or more")


def read_lists(source: Any, options: Options) -> Table | Baskets:
    """Each member is a basket, unless it is a mapping or the options make it a row of a table."""
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"cannot read baskets from a {type(source).__name__}")
    if isinstance(source, list) and source and all(isinstance(each, dict) for each in source):
        source = _unnested(source)
        header = list({name: None for row in source for name in row})
        cells = _Columns(
            len(header),
            len(source),
            lambda at, rows: encoded(source[row].get(header[at]) for row in rows),
        )
        return _table(cells, header)

    def baskets() -> Iterator[Any]:
        for number, basket in enumerate(source.values() if isinstance(source, Mapping) else source):
            if type(basket) is list:
                yield basket
            elif isinstance(basket, str | bytes | Mapping) or not isinstance(basket, Iterable):
                raise InputError(
                    f"basket {number + 1} is {basket!r:.60}; "
                    "write them like [['tea', 'jam'], ['tea']]"
                )
            else:
                yield list(basket)

    try:
        grid = Grid(baskets())
    except TypeError as error:
        if "unhashable" not in str(error):
            raise
        raise InputError(f"an item must be like a string or a number: {error}") from None
    if not options.has_plain_rows():
        return Table(grid, range(grid.height))
    if not (options.layout or options.precedent):
        _check_not_long_form(grid)
    values, notes = names.tidied(grid.offsets, grid.all, options, is_typed=False)
    found = Baskets(grid.offsets, grid.all.codes, values, ", ".join([LISTS, *notes]))
    found._ids = _arrow.names(list(source)) if isinstance(source, Mapping) else None
    return found


def _unnested(rows: list[dict[Any, Any]]) -> list[dict[Any, Any]]:
    """Orders that each hold a list of records become long form, with a row for each record."""
    nested = {
        name
        for row in rows[:100]
        for name, cell in row.items()
        if isinstance(cell, list) and cell and isinstance(cell[0], dict)
    }
    if len(nested) != 1:
        return rows
    name = nested.pop()
    return [
        {"order number": number} | (line if isinstance(line, dict) else {})
        for number, row in enumerate(rows, 1)
        for line in row.get(name) or ()
    ]


def _check_not_long_form(grid: Grid) -> None:
    if not 1 < grid.width < 20 <= grid.height or len(grid.all.codes) < grid.width * grid.height:
        return
    rows = range(min(grid.height, 2000))
    first, *others = (Profile(at, None, grid.column(at, rows)) for at in range(grid.width))
    if 10 <= runs(first.codes).max() == first.distinct < 0.9 * len(rows) and not first.found_in(
        others
    ):
        raise InputError(
            "the lists have one length, and their first items come in runs, like ids",
            [
                Choice("each list is one item of a basket", {"layout": "long"}),
                Choice("each list is a basket", {"layout": "baskets"}),
            ],
        )
