"""Tables from pandas, Polars, Arrow and Parquet, and matrices from NumPy and SciPy."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining._baskets import Baskets, clean
from dots_mining._errors import InputError
from dots_mining._reading import guessing, kinds
from dots_mining._reading.cells import LISTS, SAMPLE_ROWS, Column, Options, encode, running
from dots_mining._reading.layouts import Plan, Table, padding_of, to_baskets
from dots_mining._reading.view import find_column, view_of


def read_pandas(frame: Any, options: Options) -> Baskets:
    from pandas.api.types import is_list_like

    if len(frame) > 2 and kinds.is_total([frame.index[-1], *map(clean, frame.iloc[-1])]):
        frame = frame.iloc[:-1]
    index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    grouped = len(index) > 1 and frame.shape[1] == 1 and frame.dtypes.iloc[0].kind in "iuf"
    if index and (set(options.columns()) & set(index) or not frame.index.is_unique or grouped):
        frame = frame.reset_index(index)
    names, series = list(frame.columns), [frame.iloc[:, at] for at in range(frame.shape[1])]
    firsts = [next(iter(each.dropna()), None) if each.dtype.kind == "O" else 0 for each in series]
    if (at := _list_column(names, list(map(is_list_like, firsts)), options)) is not None:
        return _read_list_cells(names[at], series[at], is_list_like)

    def column(index: int) -> Column:
        try:
            codes, values = series[index].factorize()
        except TypeError:
            return _column_of(names[index], series[index].tolist())
        return Column(codes + 1, [None, *map(clean, values.tolist())])

    def first_cells(index: int) -> list[Any]:
        return series[index].iloc[:SAMPLE_ROWS].tolist()  # type: ignore[no-any-return]

    return _read(names, column, len(frame), options, first_cells)


def read_arrow(table: pa.Table, options: Options) -> Baskets:
    names, are_lists = table.column_names, [hasattr(x, "value_field") for x in table.schema.types]
    if (at := _list_column(names, are_lists, options)) is not None:
        import pyarrow.compute as pc

        sizes = pc.list_value_length(table[at]).fill_null(0).to_numpy()
        codes, values = _encoded(pc.list_flatten(table[at]))
        return Baskets(running(sizes), codes, values, LISTS)

    def first_cells(index: int) -> list[Any]:
        return table[index][:SAMPLE_ROWS].to_pylist()  # type: ignore[no-any-return]

    return _read(names, lambda index: _encoded(table[index]), len(table), options, first_cells)


def read_columns(names: list[Any], columns: Sequence[Sequence[Any]], options: Options) -> Baskets:
    """From plain Python values."""
    are_lists = [any(isinstance(x, list) for x in each[:SAMPLE_ROWS]) for each in columns]
    if (at := _list_column(names, are_lists, options)) is not None:
        return _read_list_cells(names[at], columns[at], lambda cell: isinstance(cell, list))
    return _read(
        names,
        lambda index: _column_of(names[index], columns[index]),
        max(map(len, columns), default=0),
        options,
        lambda index: columns[index][:SAMPLE_ROWS],
    )


def read_dense(matrix: NDArray[Any], options: Options) -> Baskets:
    matrix = np.asarray(matrix)
    if options.layout in ("long", "categories") or options.columns():
        return read_columns(list(range(1, matrix.shape[1] + 1)), matrix.T.tolist(), options)
    if matrix.dtype.kind not in "biuf" and options.layout != "baskets":
        grid = encode(row.tolist() for row in matrix)
        if options.layout == "onehot" or {*grid.values} <= {None, 0, 1}:
            flags = list(map(kinds.presence, grid.values))
            if None in flags:
                raise InputError(f"{grid.values[flags.index(None)]!r} is not like 1, 0 or true")
            matrix = np.array(flags)[grid.codes].reshape(matrix.shape)
    if matrix.dtype.kind not in "biuf" or options.layout == "baskets":
        grid, padding = (
            encode(row.tolist() for row in matrix),
            padding_of(matrix[:SAMPLE_ROWS].tolist()),
        )
        values = [None if value in padding else value for value in grid.values]
        return grid._replace(values=values).baskets("a basket to a row")
    if not options.layout and ((matrix != 0) & (matrix != 1)).any():
        raise InputError(
            "the matrix holds more than 0 and 1; give layout='onehot' if those are quantities, or "
            "layout='baskets' if they are items"
        )
    present = np.nan_to_num(matrix) if matrix.dtype.kind == "f" and options.layout else matrix
    _check_quantities(present)
    rows, columns = np.nonzero(present)
    offsets = running(np.bincount(rows, minlength=len(matrix)))
    return Baskets(offsets, columns, range(matrix.shape[1]), "one-hot")


def read_lists(source: Any, options: Options) -> Baskets:
    if not isinstance(source, Iterable) or isinstance(source, bytes):
        raise InputError(f"cannot read baskets from a {type(source).__name__}")
    if not options.has_plain_rows():
        raise InputError("each list is a basket; for another layout, give a data frame or a matrix")

    def baskets() -> Iterator[Any]:
        for number, basket in enumerate(
            source.values() if isinstance(source, Mapping) else source, 1
        ):
            if type(basket) is list:
                yield basket
            elif isinstance(basket, str | bytes | Mapping) or not isinstance(basket, Iterable):
                raise InputError(
                    f"basket {number} is {basket!r:.60}; write them like [['tea', 'jam'], ['tea']]"
                )
            else:
                yield list(basket)

    try:
        return encode(baskets()).baskets(LISTS)
    except TypeError as error:
        if "unhashable" not in str(error):
            raise
        raise InputError(f"an item must be like a string or a number: {error}") from None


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


def _column_of(name: Any, cells: Sequence[Any]) -> Column:
    try:
        return Column(*encode([cells])[1:])
    except TypeError:
        row, cell = next((n, x) for n, x in enumerate(cells, 1) if not _can_be_item(x))
        raise InputError(
            f"row {row} has {cell!r:.60} in column {name!r}, and that is no item"
        ) from None


def _can_be_item(cell: Any) -> bool:
    try:
        hash(cell)
    except TypeError:
        return False
    return True


def _read_list_cells(name: Any, cells: Any, is_list: Callable[[Any], bool]) -> Baskets:
    rows = []
    for row, cell in enumerate(cells, 1):
        rows.append(list(cell) if is_list(cell) else [])
        is_good = all(map(_can_be_item, rows[-1])) if is_list(cell) else clean(cell) is None
        if not is_good or isinstance(cell, dict):
            raise InputError(f"row {row} has {cell!r:.60} in column {name!r}, not a list of items")
    return encode(rows).baskets(LISTS)


def _list_column(names: list[Any], are_lists: list[bool], options: Options) -> int | None:
    def among(wanted: Sequence[Any]) -> set[int]:
        return {at for each in wanted for at in find_column(names, len(names), each)}

    allowed = (
        set(range(len(names))) if options.item_column is None else among([options.item_column])
    )
    lists = [at for at in sorted(allowed - among(options.ignore_columns)) if are_lists[at]]
    named = {at for at in allowed if kinds.ITEM.fullmatch(kinds.word(names[at]))}
    if any(kinds.TRANSACTION.fullmatch(kinds.word(name)) for name in names) and named - among(
        options.ignore_columns
    ):
        lists = [at for at in lists if at in named]  # Any others are tags, say, in long form.
    if len(lists) > 1:
        raise InputError(f"{[names[at] for at in lists]} all hold lists; give --item-column")
    if lists and (options.transaction_columns or options.quantity_column is not None):
        raise InputError(
            f"each list in {names[lists[0]]!r} is a basket; drop --transaction-column and "
            "--quantity-column"
        )
    return lists[0] if lists else None


def _read(
    names: list[Any],
    column: Callable[[int], Column],
    rows: int,
    options: Options,
    first_cells: Callable[[int], Sequence[Any]],
) -> Baskets:
    names = [clean(name) for name in names]
    if not rows or not names:
        return Baskets(np.zeros(rows + 1, np.int64), np.zeros(0, np.intp), [], "one-hot")
    # A cell that cannot be an item is refused only if its column is read.
    cells = (
        [clean(x) if _can_be_item(x) else repr(x) for x in first_cells(at)]
        for at in range(len(names))
    )
    sample = list(zip(*cells, strict=True))
    notes: tuple[str, ...] = ()
    if (
        2 < rows <= SAMPLE_ROWS
        and kinds.is_total(sample[-1])
        and any(map(kinds.is_figure, sample[-1]))
    ):
        label = next(at for at, cell in enumerate(sample[-1]) if cell is not None)
        if not kinds.ITEM.fullmatch(kinds.word(names[label])) or None in sample[-1]:
            sample, rows, notes = sample[:-1], rows - 1, ("its row of totals",)
    view = view_of(names, sample, options)
    flags = all(isinstance(cell, bool) or cell in (0, 1, None) for row in view.rows for cell in row)
    if flags and options.layout in (None, "onehot") and not view.ids + view.items:
        plan = Plan("onehot", (), range(len(view.places)))
    else:
        plan = guessing.plan_under(view) or guessing.plan_without_header(
            view, may_have_header=False
        )

    def body(index: int) -> Column:
        codes, values = column(index)
        return Column(codes[:rows], values)

    plan = view.whole(plan)
    return to_baskets(
        Table(names, body, range(1, rows + 1)), plan._replace(notes=plan.notes + notes)
    )
