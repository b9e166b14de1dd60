"""Tables from pandas, Polars, Arrow and Parquet, and matrices from NumPy and SciPy."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining._baskets import Baskets, clean
from dots_mining._errors import InputError
from dots_mining._reading import guessing
from dots_mining._reading.cells import Column, Options, encode, running
from dots_mining._reading.layouts import Plan, Table, presence, to_baskets

_LISTS = "a list for each basket"


def read_pandas(frame: Any, options: Options) -> Baskets:
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if index and (options.transaction_column in index or not frame.index.is_unique):
        frame = frame.reset_index(index)
    names, series = list(frame.columns), [frame.iloc[:, at] for at in range(frame.shape[1])]
    containers: Any = list, tuple, set, frozenset, np.ndarray
    firsts = [next(iter(each.dropna()), None) if each.dtype.kind == "O" else 0 for each in series]
    lists = [at for at, first in enumerate(firsts) if isinstance(first, containers)]
    if (at := _list_column(names, lists, options)) is not None:
        cells = series[at]
        if not all(isinstance(cell, containers) or clean(cell) is None for cell in cells):
            raise InputError(f"column {names[at]!r} mixes lists with other values")
        return encode(x if isinstance(x, containers) else () for x in cells).baskets(_LISTS)

    def column(index: int) -> Column:
        codes, values = series[index].factorize()
        return Column(codes + 1, [None, *map(clean, values.tolist())])

    def first_cells(index: int) -> list[Any]:
        return series[index].iloc[: guessing.SAMPLE_ROWS].tolist()  # type: ignore[no-any-return]

    return _read(names, column, first_cells, len(frame), options)


def read_arrow(table: pa.Table, options: Options) -> Baskets:
    names = table.column_names
    lists = [at for at, each in enumerate(table.schema.types) if hasattr(each, "value_field")]
    if (at := _list_column(names, lists, options)) is not None:
        import pyarrow.compute as pc

        sizes = pc.list_value_length(table[at]).fill_null(0).to_numpy()
        codes, values = _encoded(pc.list_flatten(table[at]))
        return Baskets(running(sizes), codes, values, _LISTS)
    return _read(
        names,
        lambda index: _encoded(table[index]),
        lambda index: table[index][: guessing.SAMPLE_ROWS].to_pylist(),
        len(table),
        options,
    )


def read_dense(matrix: NDArray[Any], options: Options) -> Baskets:
    matrix = np.asarray(matrix)
    if options.layout == "long" or any(options[1:3]):
        return _read(
            list(range(1, matrix.shape[1] + 1)),
            lambda index: Column(*encode([matrix[:, index].tolist()])[1:]),
            lambda index: matrix[: guessing.SAMPLE_ROWS, index].tolist(),
            len(matrix),
            options,
        )
    if matrix.dtype.kind not in "biuf" and options.layout != "baskets":
        grid = encode(row.tolist() for row in matrix)
        if options.layout == "onehot" or {*grid.values} <= {None, 0, 1}:
            flags = list(map(presence, grid.values))
            if None in flags:
                raise InputError(f"{grid.values[flags.index(None)]!r} is not like 1, 0 or true")
            matrix = np.array(flags)[grid.codes].reshape(matrix.shape)
    if matrix.dtype.kind not in "biuf" or options.layout == "baskets":
        return encode(row.tolist() for row in matrix).baskets("a basket to a row")
    if not options.layout and ((matrix != 0) & (matrix != 1)).any():
        raise InputError(
            "the matrix holds more than 0 and 1; give layout='onehot' if those are quantities, or "
            "layout='baskets' if they are items"
        )
    _check_quantities(matrix)
    rows, columns = np.nonzero(matrix)
    offsets = running(np.bincount(rows, minlength=len(matrix)))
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
        raise InputError("a one-hot matrix cannot hold negative numbers or NaN")


def _encoded(cells: pa.ChunkedArray) -> Column:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if pa.types.is_null(cells.type) or not len(cells):
        return Column(np.zeros(len(cells), np.int32), [None])
    try:
        encoded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    except pa.ArrowNotImplementedError:
        raise InputError(f"values of the type {cells.type} cannot be items") from None
    return Column(np.from_dlpack(encoded.indices), list(map(clean, encoded.dictionary.to_pylist())))


def _list_column(names: list[Any], lists: list[int], options: Options) -> int | None:
    if options.item_column is not None:
        lists = [at for at in lists if options.item_column in (names[at], at + 1, str(at + 1))]
    if len(lists) > 1:
        raise InputError(f"{[names[at] for at in lists]} all hold lists; give --item-column")
    if lists and options.transaction_column is not None:
        raise InputError(f"each list in {names[lists[0]]!r} is a basket; drop --transaction-column")
    return lists[0] if lists else None


def _read(names: list[Any], column: Any, first_cells: Any, rows: int, options: Options) -> Baskets:
    names = [clean(name) for name in names]
    indices = range(len(names))
    if not rows or not names:
        return Baskets(np.zeros(rows + 1, np.int64), np.zeros(0, np.intp), [], "one-hot")
    sample = list(zip(*(map(clean, first_cells(index)) for index in indices), strict=True))
    flags = all(isinstance(cell, bool) or cell in (0, 1, None) for row in sample for cell in row)
    if flags and options[:3] in ((None, None, None), ("onehot", None, None)):
        plan = Plan("onehot", None, indices)
    else:
        plan = (
            guessing.plan_under(names, sample, options)
            or guessing.plan_without_header(sample, options, names)
            or Plan("baskets", None, indices)
        )
    return to_baskets(Table(names, column, range(1, rows + 1)), plan)
