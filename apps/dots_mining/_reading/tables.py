"""A table of cells from any source, read a column at a time with each distinct value kept once."""

import array
import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow, _ragged
from dots_mining._baskets import check_size, clean
from dots_mining._errors import InputError
from dots_mining._reading import kinds

Rows = range | NDArray[Any]
_BLOCK_ROWS = 500  # Fewer new lists than make the garbage collector run.


class Column(NamedTuple):
    codes: NDArray[Any]  # For each row, an index into `values`.
    values: Sequence[Any]  # Cleaned, so None is an empty cell.

    def cells(self) -> list[Any]:
        return [self.values[code] for code in self.codes.tolist()]

    def merged(self, name_of: Any) -> "Column":
        """With just the values that occur, each under its `name_of`. Code 0 is for None."""
        if len(self.values) > len(self.codes):
            used, codes = np.unique(self.codes, return_inverse=True)
            return Column(codes, [self.values[code] for code in used.tolist()]).merged(name_of)
        numbers, by_code = {None: 0}, np.zeros(len(self.values), np.int32)
        for code in np.flatnonzero(np.bincount(self.codes)).tolist():
            by_code[code] = numbers.setdefault(name_of(self.values[code]), len(numbers))
        return Column(by_code[self.codes], list(numbers))

    def where(self, test: Any) -> NDArray[np.bool_]:
        """Which rows have a value that passes."""
        passes: NDArray[np.bool_] = np.array([bool(test(value)) for value in self.values], np.bool_)
        return (
            np.full(len(self.codes), passes[0])
            if len({*passes.tolist()}) == 1
            else passes[self.codes]
        )


def as_array(rows: Rows) -> NDArray[Any]:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


class Cells:
    """A source's cells. Each kind of source gives `column`, and may do the rest more quickly."""

    width: int
    height: int

    def column(self, index: int, rows: Rows) -> Column:
        raise NotImplementedError

    def lists(self, rows: Rows) -> list[list[Any]]:
        columns = [self.column(index, rows).cells() for index in range(self.width)]
        return list(map(list, zip(*columns, strict=True)))

    def entries(self, columns: Sequence[int], rows: Rows) -> tuple[_ragged.Offsets, Column]:
        """The cells of these columns, row by row."""
        found = [self.column(index, rows) for index in columns]
        firsts = np.cumsum([0, *(len(each.values) for each in found)])
        codes = [each.codes + first for each, first in zip(found, firsts, strict=False)]
        joined = Column(np.stack(codes, 1).ravel(), [x for each in found for x in each.values])
        return np.arange(len(rows) + 1) * len(columns), joined

    def members(self, index: int, rows: Rows) -> tuple[_ragged.Offsets, Column] | None:
        """The members of a column of real lists, if the source keeps them flat."""
        return None

    def ids(self, index: int, rows: Rows) -> NDArray[Any]:
        """A number from 1 for each distinct cell, or 0 for a gap."""
        return self.column(index, rows).merged(lambda x: None if kinds.is_gap(x) else x).codes

    def texts(self, index: int, rows: Rows) -> pa.Array:
        column = self.column(index, rows).merged(lambda x: x)
        texts = _arrow.strings(["" if x is None else str(x) for x in column.values])
        return texts.take(_arrow.numbers(column.codes))


class Grid(Cells):
    """Rows of any lengths. No Python code runs for a cell, so each takes tens of nanoseconds."""

    def __init__(self, rows: Iterable[Sequence[Any]]) -> None:
        numbers: defaultdict[Any, int] = defaultdict(itertools.count(1).__next__, {None: 0})
        widths, codes, remaining = array.array("q"), array.array("i"), iter(rows)
        while block := list(itertools.islice(remaining, _BLOCK_ROWS)):
            widths.fromlist(list(map(len, block)))
            codes.fromlist(list(map(numbers.__getitem__, itertools.chain.from_iterable(block))))
            check_size(len(widths), len(codes))
        self.offsets = _ragged.running(np.frombuffer(widths, np.int64))
        self.all = Column(np.frombuffer(codes, np.int32), list(map(clean, numbers)))
        self.width, self.height = max(widths, default=0), len(widths)

    def column(self, index: int, rows: Rows) -> Column:
        rows = as_array(rows)
        places = self.offsets[rows] + index
        present = places < self.offsets[rows + 1]
        codes = np.zeros(len(places), np.int32)
        codes[present] = self.all.codes[places[present]]
        return self.all._replace(codes=codes)

    def lists(self, rows: Rows) -> list[list[Any]]:
        offsets, places = _ragged.taken(self.offsets, as_array(rows))
        cells = self.all._replace(codes=self.all.codes[places]).cells()
        return [cells[start:end] for start, end in itertools.pairwise(offsets.tolist())]

    def entries(self, columns: Sequence[int], rows: Rows) -> tuple[_ragged.Offsets, Column]:
        offsets, places = _ragged.taken(self.offsets, as_array(rows))
        if len(columns) < self.width:
            wanted = np.isin(places - self.offsets[rows][_ragged.owners(offsets)], columns)
            offsets, places = _ragged.running(wanted)[offsets], places[wanted]
        return offsets, self.all._replace(codes=self.all.codes[places])


class ArrowCells(Cells):
    """An Arrow table. Its ids, which may be millions, never become Python objects."""

    def __init__(self, table: pa.Table) -> None:
        self._table, (self.height, self.width) = table, table.shape
        # The items are asked for several times in a row.
        self._last: tuple[Any, Column] = None, Column(np.zeros(0), [])

    def _cells(self, index: int, rows: Rows) -> pa.ChunkedArray:
        if isinstance(rows, range) and rows.step == 1:
            return self._table[index][rows.start : rows.stop]
        rows = as_array(rows)  # Taking joins all the chunks, so leave out those that it can.
        start, end = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
        return self._table[index][start:end].take(_arrow.numbers(rows - start))

    def column(self, index: int, rows: Rows) -> Column:
        if (index, known := rows if isinstance(rows, range) else None) != self._last[0]:
            cells = self._cells(index, rows)
            found = encoded(cells.to_pylist()) if pa.types.is_nested(cells.type) else _coded(cells)
            if known is None:
                return found
            self._last = (index, known), found
        return self._last[1]

    def members(self, index: int, rows: Rows) -> tuple[_ragged.Offsets, Column] | None:
        import pyarrow.compute as pc

        if not hasattr((cells := self._cells(index, rows)).type, "value_field"):
            return None
        sizes = pc.list_value_length(cells).fill_null(0).to_numpy()
        return _ragged.running(sizes), _coded(pc.list_flatten(cells))

    def ids(self, index: int, rows: Rows) -> NDArray[Any]:
        import pyarrow.compute as pc

        cells = self._cells(index, rows)
        if (
            not (pa.types.is_string(cells.type) or pa.types.is_integer(cells.type))
            or cells.null_count
        ):
            return super().ids(index, rows)
        starts = np.ones(len(cells), np.bool_)
        starts[1:] = _arrow.values(pc.not_equal(cells[1:], cells[:-1]).cast(pa.uint8()))
        heads, runs = cells.filter(_arrow.numbers(starts)), np.cumsum(starts, dtype=np.int32)
        with contextlib.suppress(pa.ArrowInvalid):  # They may not be numbers.
            if (np.diff(_arrow.values(heads.cast(pa.int64()))) > 0).all():
                return runs  # No two have the same id.
        heads = pc.utf8_trim_whitespace(heads.cast(pa.string()))
        gaps = pc.is_in(heads, _arrow.strings(["", *kinds.MISSING])).cast(pa.uint8())
        if not _arrow.values(gaps).any() and pc.all(pc.less(heads[:-1], heads[1:])).as_py():
            return runs
        codes = _arrow.values(heads.dictionary_encode().combine_chunks().indices)
        return np.append(0, (codes + 1) * (1 - _arrow.values(gaps)))[runs]

    def texts(self, index: int, rows: Rows) -> pa.Array:
        if pa.types.is_string(kind := self._table[index].type) or pa.types.is_integer(kind):
            return self._cells(index, rows).cast(pa.string()).combine_chunks().fill_null("")
        return super().texts(index, rows)


def _coded(cells: pa.ChunkedArray) -> Column:
    if pa.types.is_null(cells.type) or not len(cells):
        return Column(np.zeros(len(cells), np.int32), [None])
    if pa.types.is_dictionary(cells.type) and cells.null_count:
        cells = cells.cast(cells.type.value_type)
    try:
        coded = cells.dictionary_encode(null_encoding="encode").combine_chunks()
    except pa.ArrowNotImplementedError:
        raise InputError(f"values of the type {cells.type} cannot be items") from None
    return Column(_arrow.values(coded.indices), list(map(clean, coded.dictionary.to_pylist())))


class Record(str):
    """The text of a mapping in a cell, which can be no item."""


def encoded(cells: Iterable[Any]) -> Column:
    """From Python values. A collection becomes a tuple."""

    def frozen(cell: Any) -> Any:
        if isinstance(cell, str | bytes) or not isinstance(cell, Iterable):
            return cell
        return Record(cell) if isinstance(cell, dict) else tuple(map(frozen, cell))

    return Grid([list(map(frozen, cells))]).all


@dataclasses.dataclass(frozen=True)
class Table:
    """Some of a source's rows, under its header if it has one."""

    cells: Cells
    rows: Rows
    header: Sequence[Any] = ()
    notes: tuple[str, ...] = ()  # What was left out.
    origin: str = ""  # Its sheet, separator or encoding, in words.
    is_declared: bool = False  # The file itself says that each column is a property.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def names(self) -> list[Any]:
        return [*self.header, *[None] * (self.cells.width - len(self.header))]

    def column(self, index: int) -> Column:
        return self.cells.column(index, self.rows)

    def only(self, rows: slice | NDArray[Any], *notes: str) -> "Table":
        if not isinstance(rows, slice) and rows.dtype == np.bool_ and rows.all():
            return self
        kept = self.rows[rows] if isinstance(rows, slice) else as_array(self.rows)[rows]
        return dataclasses.replace(self, rows=kept, notes=(*self.notes, *notes))

    def option(self, index: int) -> str | int:
        """How an option names this column."""
        name = self.header[index] if index < len(self.header) else None
        is_plain = isinstance(name, str) and not name.isdigit() and self.header.count(name) == 1
        return str(name) if is_plain else index + 1

    def title(self, index: int) -> str:
        return f"column {self.option(index)!r}"

    def place(self, row: Any, index: int) -> str:
        """Where a cell is, as the user would count."""
        return f"row {self.rows[int(row)] + 1}, {self.title(index)},"
