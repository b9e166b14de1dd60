"""Finds what stands round a table's body: a title, a header, and totals or notes below.

Such a row is known by not fitting the others. It has words where its column has figures or dates,
or fewer cells than the rest, or only words that no other row has. That last sign is weak, since a
rare item gives it too. So it is weighed against how often the body has a word just once.
"""

import dataclasses
import math
import re
from collections import Counter
from typing import Any

import numpy as np

from dots_mining import _ragged
from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, show
from dots_mining._reading import kinds
from dots_mining._reading.tables import Grid, Table

Row = dict[int, Any]  # The cells that are not empty, by column.

_MOST_ROWS = 30  # In a margin.
_SAMPLE_ROWS, _SAMPLE_CELLS = 600, 200_000
_DOUBTFUL, _SURE = 0.05, 1e-3  # Chances that a row of the body would look so new.
_RULER = re.compile(r"[-=+_*]{3,}")


class _Body:
    """What the rows of a sample are like."""

    def __init__(self, rows: list[Row], sure: set[Any]) -> None:
        self._rows, self._sure = rows, sure
        self._counts = Counter(cell for row in rows for cell in row.values())
        inner = rows[min(_MOST_ROWS, (len(rows) + 1) // 3) :] or rows
        self._columns: dict[int, list[Any]] = {}
        for row in inner:
            for index, cell in row.items():
                self._columns.setdefault(index, []).append(cell)
        self._kinds = {at: kinds.usual_kind(cells) for at, cells in self._columns.items()}
        self._flags = {
            at
            for at, cells in self._columns.items()
            if sum(kinds.presence(x) is not None for x in cells) > 0.9 * len(cells)
            and sum(map(kinds.is_flag, cells)) > 0.3 * sum(not kinds.is_gap(x) for x in cells)
        }
        sizes = sorted(map(len, inner))
        self.least_size, self.size = sizes[len(sizes) // 3], sizes[len(sizes) // 2]
        self.has_words = "word" in self._kinds.values()
        # Rows of nothing but numbers, with no gaps or flags, are baskets and have no sums.
        self._has_gaps = any(max(row) >= len(row) for row in rows)
        has_flags = 2 * len(self._flags) > len(self._columns)
        self._are_counts = self.has_words or self._has_gaps or has_flags

    def forget(self, rows: list[Row]) -> None:
        """A label of totals may stand in the header too."""
        self._counts.subtract(cell for row in rows for cell in row.values())

    def new(self, row: Row) -> list[Any]:
        """Its cells that no other row has. Copies of a header, in joined files, are no others."""
        copies = self._rows.count(row) if len(row) > 1 and self.odd(row) else 1
        own = Counter(row.values())
        return [x for x in own if self._counts[x] <= copies * own[x] and x not in self._sure]

    def is_new(self, row: Row) -> bool:
        """Whether it has words, and no other row has any of them."""
        words = {x for x in row.values() if kinds.kind_of(x) in ("word", "code")}
        return bool(words) and words <= {*self.new(row)}

    def odd(self, row: Row) -> list[int]:
        """The columns of figures, dates or flags in which it has something else."""
        return [
            at
            for at, cell in row.items()
            if not kinds.is_gap(cell) or at in self._flags
            if (at in self._flags and not kinds.is_flag(cell) and cell not in self._columns[at])
            or (self._kinds.get(at) in (*kinds.FIGURES, "date") and kinds.kind_of(cell) == "word")
            or (self._kinds.get(at) == "code" and not re.search(r"\d", str(cell)))
        ]

    def fits(self, row: Row) -> int:
        """How many figures and dates it has where the body has them too."""
        return sum(
            kinds.kind_of(cell) in (*kinds.FIGURES, "date")
            and self._kinds.get(at) in (*kinds.FIGURES, "date")
            and (kinds.is_flag(cell) if at in self._flags else True)
            for at, cell in row.items()
        )

    def chance(self, row: Row) -> float:
        """That a row of the body would be all new, by Good and Turing's estimate."""
        if len(self.new(row)) < len(row) or not self.is_new(row):
            return 1
        columns = ([x for x in self._columns.get(at, ()) if x != cell] for at, cell in row.items())
        return math.prod(
            (sum(self._counts[x] == 1 for x in cells) + 1) / (len(cells) + 1) for cells in columns
        )

    def is_header(self, row: Row) -> bool:
        names, odd = list(row.values()), self.odd(row)
        if (
            len(self._rows) < 8
            and all(kinds.kind_of(x) == "number" for x in names)
            and not self.has_words
        ):
            return False
        if len(row) > 1 and len(self._columns) > 1 and self._only_ticked_with(row):
            return True
        digits = [re.sub(r"\D", "", str(name)) for name in names]
        stems = {re.sub(r"\d", "", str(name)) for name in names}
        counted = [str(at + (digits[0] == "1")) for at in range(len(names))]
        if len(names) > 1 and digits == counted and len(stems) == 1:  # `0,1,2` or `V1,V2,V3`.
            is_widest = max(row) >= max(self._columns)
            others = {
                re.sub(r"\d", "", str(x))
                for each in self._rows
                if each != row
                for x in each.values()
            }
            return (
                bool(others) and not stems & others
                if stems != {""}
                else is_widest and self.has_words
            )
        if self.fits(row) >= max(1, len(odd)) or 4 * len(self.new(row)) < 3 * len({*names}):
            return len(row) > 2 and len(odd) > 0.5 * len(row) and len({*names}) == len(names)
        if all(kinds.hints(kinds.ITEM, x) or kinds.hints(kinds.TRANSACTION, x) for x in names):
            return True
        if 0 not in row and self._kinds.get(0) == "number" and len(row) == max(row) == 1:
            return self.is_new(row)  # R leaves the row numbers without a name.
        if len(row) < max(2, 0.6 * self.size):
            return len(self._columns) == 1 and bool(odd)
        least = (
            _DOUBTFUL if self.least_size == len(self._columns) and not "".join(digits) else _SURE
        )
        is_named = any(kinds.hints(kinds.ITEM, x) for x in names) and self.is_new(row)
        return bool(odd) or is_named or (len(row) >= self.size and self.chance(row) < least)

    def _only_ticked_with(self, row: Row) -> bool:
        """A one-hot table may mark an item with the column's own name, and leave gaps."""
        is_full = len(row) >= len(self._columns) and 1 < self.size < len(row) and self.has_words
        if not (is_full and self._has_gaps):
            return False
        return all({*cells} == {row.get(at)} for at, cells in self._columns.items())

    def is_note(self, row: Row) -> bool:
        """Whether it is a label, a remark or sums, and surely no part of the body."""
        first, *rest = map(str, row.values())
        sums = [self._is_sum(at, x) for at, x in row.items() if kinds.kind_of(x) in kinds.FIGURES]
        if len(sums) > 1 and sum(sums) > 0.6 * len(sums) and len(self._rows) > 5:
            is_bare = len(sums) == len(row) and self._are_counts
            return self.is_new(row) or (is_bare and self._may_add_up(row))
        if not self.is_new(row):
            return not self.fits(row) and first.endswith(":") and first not in self._sure
        is_total = any(kinds.TOTAL.search(str(x)) for x in row.values())
        is_short = len(row) < self.least_size
        if is_total or any(sums) or (self.odd(row) and is_short):
            has_words = sum(kinds.kind_of(x) == "word" for x in row.values()) > 1
            return (
                bool(self.odd(row)) or is_short or (not has_words and self.fits(row) <= sum(sums))
            )
        is_remark = re.search(r"^# |:( |$)|^\(\d+ .*\)$|\d[-./]\d\d?[-./]\d", first)
        counts = re.findall(r"\b\d+\b", " ".join([first, *rest]))
        return (
            bool(is_remark or (counts and self._is_count(counts)))
            and len(row) < 3
            and not self.fits(row)
        )

    def _is_sum(self, index: int, cell: Any) -> bool:
        """Only a sample is at hand, perhaps with subtotals, so a sum is told by its size."""
        others = [kinds.number(x) or 0 for x in self._columns.get(index, ()) if x is not cell]
        total = kinds.number(cell) or 0
        return len(others) > 3 and total >= 0.45 * sum(others) and total > 1.5 * max(others) > 0

    def _may_add_up(self, row: Row) -> bool:
        """Among a few rows, one may be large by chance. But then all are at hand to be added."""
        if len(self._rows) > _MOST_ROWS:
            return True
        others = [each for each in self._rows if each != row]
        sums = ((sum(kinds.number(x.get(at)) or 0 for x in others), row[at]) for at in row)
        return sum(math.isclose(a, kinds.number(b) or 0) for a, b in sums) > 0.6 * len(row)

    def _is_count(self, numbers: list[str]) -> bool:
        has_digits = sum(n for x, n in self._counts.items() if re.search(r"\d", str(x)))
        return has_digits < 0.02 * self._counts.total() and max(map(len, numbers)) > 1


def without_margins(table: Table, options: Options) -> Table:
    """A file's body, under its header. A data frame has its header, and can only lose a footer."""
    is_file = not table.header
    with_cells = table.only(_has_cells(table, options)) if is_file else table
    if not len(with_cells):
        return with_cells
    count = min(_SAMPLE_ROWS, _MOST_ROWS + _SAMPLE_CELLS // table.cells.width)
    ends = (
        with_cells.only(slice(count)),
        with_cells.only(slice(max(count, len(with_cells) - count), None)),
    )
    numbers = [int(number) for end in ends for number in end.rows]
    rows = [
        {
            at: cell
            for at, cell in enumerate(row)
            if cell is not None and cell not in options.not_item
        }
        for end in ends
        for row in table.cells.lists(end.rows)
    ]
    numbers, rows = [n for n, row in zip(numbers, rows, strict=True) if row], [*filter(None, rows)]
    if not rows:
        return with_cells
    body = _Body(rows, options.sure_items())
    # An empty row sets a margin apart, unless there are such all through the body.
    breaks = [at for at in range(1, len(rows)) if numbers[at] - numbers[at - 1] > 1 and at != count]
    if any(_MOST_ROWS < at < len(rows) - _MOST_ROWS for at in breaks) or len(breaks) > 3:
        breaks = []
    header, first = _find_top(rows, body, breaks, options) if is_file else (None, 0)
    last = len(rows)
    body.forget(rows[:first])
    while last > max(first + 2, len(rows) - _MOST_ROWS):
        below = rows[max((at for at in breaks if first + 3 < at < last), default=last - 1) : last]
        is_apart = last - len(below) in breaks and all(
            body.is_new(row) and len(row) <= max(2, body.least_size - 1) for row in below
        )
        if not (is_apart or body.is_note(rows[last - 1])):
            break
        last -= len(below) if is_apart else 1
    notes = ["its title"] * (first > (header is not None)) + ["its footer"] * (last < len(rows))
    start = numbers[first] if header is None else numbers[first - 1] + 1
    end = numbers[last - 1] + 1 if last < len(rows) else table.cells.height
    if header is not None:
        names = _over_row_names(rows[header], rows[first:last])
        table = dataclasses.replace(table, header=names)
    return table.only(slice(start if is_file else 0, end), *notes)


def _has_cells(table: Table, options: Options) -> Any:
    if not isinstance(grid := table.cells, Grid):
        return slice(None)
    grid.all = grid.all._replace(
        values=[None if isinstance(x, str) and _RULER.fullmatch(x) else x for x in grid.all.values]
    )
    filled = grid.all.where(lambda x: x is not None and x not in options.not_item)
    return np.asarray(_ragged.sums(grid.offsets, filled) > 0)


def _find_top(
    rows: list[Row], body: _Body, breaks: list[int], options: Options
) -> tuple[int | None, int]:
    """The header's place among the rows, and that of the body's first row."""
    wanted = {x.strip().casefold() for x in options.columns() if isinstance(x, str)}
    wanted = {x for x in wanted if not x.isdigit()}
    earlier = options.precedent.header if options.precedent else ()
    wanted = wanted or {str(x).casefold() for x in earlier if x}
    header, foreign = None, 0
    for at, row in enumerate(rows[: _MOST_ROWS * (options.header is not False)]):
        if wanted and wanted <= {str(cell).casefold() for cell in row.values()}:
            header = at
            break
        if (
            at == foreign
            and body.is_header(row)
            and (header is None or len(row) + bool(body.odd(row)) > len(rows[header]))
        ):
            header, foreign = at, at + 1
        elif at == foreign and header is None:
            foreign += len(row) < body.least_size or body.is_new(row) or body.is_note(row)
    if header is not None:
        first = header + 1  # Units, or the name of pandas's index, may have a row of their own.
        while first < len(rows) - 1 and body.odd(row := rows[first]) and body.is_new(row):
            if body.fits(row):
                break
            first += 1
        return header, first
    worded = next((at for at in range(foreign) if not body.is_new(rows[at])), foreign)
    first = max((at for at in breaks if at <= worded and len(rows) > at + 3), default=0)
    while first < min(foreign, len(rows) - 3) and body.is_note(rows[first]):
        first += 1
    if options.header:
        first = next((at for at in range(first, foreign) if len(rows[at]) >= body.size), first)
        return first, first + 1
    if options.header is None and body.chance(rows[first]) < _DOUBTFUL:
        raise InputError(
            f"only the first row has {show([*rows[first].values()], 4)}",
            [
                Choice("it is a header or a title", {"header": True}),
                Choice("it is data like the other rows", {"header": False}),
            ],
        )
    return None, first


def _over_row_names(header: Row, rows: list[Row]) -> list[Any]:
    """R's `write.table` numbers the rows, and gives that column no cell in the header."""
    names = [header.get(at) for at in range(max(header) + 1)]
    numbered = all(
        max(row) == len(names) and row.get(0) == str(at) for at, row in enumerate(rows[:99], 1)
    )
    return [None, *names] if len(rows) > 3 and len(names) > 1 and numbered else names
