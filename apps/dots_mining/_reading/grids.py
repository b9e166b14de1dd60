"""A file's cells as a table: drops what is not the body."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import headers, kinds, plausible
from dots_mining._reading.cells import SAMPLE_ROWS, Grid, Options, running
from dots_mining._reading.layouts import Plan, Table, padding_of, to_baskets

ROWS = "a basket to a row"


def read_grid(grid: Grid, options: Options) -> Baskets:
    has_cells, notes = grid.has_cells(), []
    empty = ~has_cells
    numbers = np.flatnonzero(has_cells)
    total = int(numbers[-1]) if ends_with_total(grid, numbers) else None
    if total is not None:
        has_cells[total], numbers = False, numbers[:-1]
        notes.append("its row of totals")
    if options.header is not False and (titles := _titles(grid, numbers)):
        has_cells[numbers[:titles]], numbers = False, numbers[titles:]
        notes.append("its title")
    sample = [grid.row(number) for number in numbers[:SAMPLE_ROWS]]
    header, names, view, plan = headers.find_header(sample, options)
    widths = np.diff(grid.offsets)
    if notes and header is None:
        plausible.warn(f"it is read without {' and '.join(notes)}; if that is a basket, move it")
    if total is not None and _is_sale(grid.row(total), plan):
        has_cells[total], notes = True, notes[1:]
    if _is_plain(header, plan, sample):
        return grid.only(has_cells).baskets(", without ".join([ROWS, *notes]))
    if header is not None:
        if plan.layout == "onehot":  # Where absence is an empty cell, a full row of them counts.
            written_out = all(len(row) == len(names) and None not in row for row in sample[header:])
            full = (widths >= len(names)) & (len(names) > 1) & (not written_out)
            has_cells |= full & empty
        has_cells[: numbers[header] + 1] = False
        has_cells &= ~_repeats(grid, numbers[header], len(names))
        if plan.keys and len(totals := _subtotals(grid, has_cells, plan)):
            has_cells[totals], notes = False, [*notes, "its subtotals"]
    body, row_numbers = grid.only(has_cells), np.flatnonzero(has_cells) + 1
    seen = max(map(len, [names, *sample]))
    if (plan.layout == "baskets" and not plan.split) or (header is None and not view.items):
        later = range(seen, int(widths.max(initial=0)))  # Than any of the sample's.
        plan = plan._replace(items=[*plan.items, *(later if plan.layout != "long" else ())])
    elif header is not None:
        _check_widths(body, len(names), row_numbers)
    names = names or list(range(1, int(widths.max(initial=0)) + 1))
    return to_baskets(
        Table(names, body.column, row_numbers), plan._replace(notes=(*plan.notes, *notes))
    )


def is_plain(grid: Grid, options: Options) -> bool:
    """Whether these first rows are simply a basket each."""
    numbers = np.flatnonzero(grid.has_cells())
    sample = [grid.row(number) for number in numbers.tolist()]
    if _titles(grid, numbers) or ends_with_total(grid, numbers):
        return False
    header, _, _, plan = headers.find_header(sample, options)
    return _is_plain(header, plan, sample)


def ends_with_total(grid: Grid, numbers: NDArray[Any]) -> bool:
    return len(numbers) > 2 and kinds.is_total(last := grid.row(numbers[-1])) and len(last) > 1


def _is_plain(header: int | None, plan: Plan, sample: headers.Rows) -> bool:
    everything = Plan("baskets", (), list(range(max(map(len, sample), default=0))))
    return header is None and plan == everything and not padding_of(sample)


def _titles(grid: Grid, numbers: NDArray[Any]) -> int:
    """How many rows of a cell or two, which never recur, stand above the only empty rows."""
    numbers = numbers[:SAMPLE_ROWS]
    gaps = np.flatnonzero(np.diff(numbers) > 1) + 1
    if not len(gaps) or gaps[-1] > headers.MOST_TITLE_ROWS or len(numbers) - gaps[-1] < 4:
        return 0
    rows = [[cell for cell in grid.row(number) if cell is not None] for number in numbers]
    counts, titles = Counter(cell for row in rows for cell in row), rows[: gaps[-1]]
    worded = all(len(row) == 1 or str(row[0]).endswith(":") for row in titles)
    return len(titles) * (
        worded
        and all(
            counts[row[0]] == 1 and not kinds.ITEM.fullmatch(kinds.word(row[0])) for row in titles
        )
    )


def _is_sale(row: list[Any], plan: Plan) -> bool:
    """Whether it has an id and an item, whatever their names."""
    key, item = (kinds.cells_of([row], at)[0] for at in [*plan.keys, -1][:1] + [*plan.items, 0][:1])
    return plan.layout == "long" and None not in (key, item) and not _is_label(key)


def _is_label(cell: Any) -> bool:
    return kinds.is_footer(cell) or (isinstance(cell, str) and kinds.is_total([cell]))


def _subtotals(grid: Grid, among: NDArray[np.bool_], plan: Plan) -> list[int]:
    """The rows that have such a label in place of an id, or before figures and with no id."""
    ids = grid.column(plan.keys[0]).codes
    used = np.flatnonzero(np.bincount(ids[among])).tolist()
    labels = [
        x for x in used if not (grid.values[x] or "0").isdigit() and _is_label(grid.values[x])
    ]
    blank = [x for x in used if grid.values[x] is None]
    rows = np.flatnonzero(np.isin(ids, labels + blank) & among).tolist()
    return [row for row in rows if ids[row] in labels or _sums(grid, row)]


def _sums(grid: Grid, row: int) -> bool:
    cells = [grid.values[x] for x in grid.codes[grid.offsets[row] : grid.offsets[row + 1]].tolist()]
    return kinds.is_total(cells)


def _repeats(grid: Grid, header: int, width: int) -> NDArray[np.bool_]:
    """The rows that equal the header, as where files were joined."""
    same = np.diff(grid.offsets) >= width
    for index in range(width):
        rows = np.flatnonzero(same)
        same[rows] = (
            grid.codes[grid.offsets[rows] + index] == grid.codes[grid.offsets[header] + index]
        )
    return same


def _check_widths(body: Grid, width: int, row_numbers: NDArray[Any]) -> None:
    filled = running(body.filled())
    beyond = (
        filled[body.offsets[1:]] - filled[np.minimum(body.offsets[:-1] + width, body.offsets[1:])]
    )
    if len(wide := np.flatnonzero(beyond)):
        raise InputError(
            f"row {row_numbers[wide[0]]} has more cells than the header's {width}; put quotes "
            "round any name that holds the separator"
        )
