"""A text file's cells as a table: finds the header, and drops what is not the body."""

from typing import Any

import numpy as np

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import guessing
from dots_mining._reading.cells import Grid, Options, running
from dots_mining._reading.layouts import Plan, Table, to_baskets

ROWS = "a basket to a row"
_MOST_TITLE_ROWS = 10


def read_grid(grid: Grid, options: Options) -> Baskets:
    has_cells = grid.has_cells()
    numbers = np.flatnonzero(has_cells)
    sample = [_row(grid, number) for number in numbers[: guessing.SAMPLE_ROWS]]
    header, plan = _find_header(sample, options)
    if plan is None:
        return grid.only(has_cells).baskets(ROWS)
    widths = np.diff(grid.offsets)
    names = list(range(1, int(widths.max()) + 1)) if header is None else sample[header]
    if header is not None:
        if plan.layout == "onehot":  # Where absence is an empty cell, a full row of them counts.
            written_out = all(len(row) == len(names) and None not in row for row in sample[header:])
            has_cells |= (widths >= len(names)) & (len(names) > 1) & (not written_out)
        has_cells[: numbers[header] + 1] = False
        has_cells &= ~_repeats(grid, numbers[header], len(names))
    if plan.layout != "long" and not plan.split:
        width = len(names) if plan.layout == "onehot" else int(widths.max())
        plan = plan._replace(items=[each for each in range(width) if each != plan.transaction])
    body, row_numbers = grid.only(has_cells), np.flatnonzero(has_cells) + 1
    if plan.layout != "baskets" or plan.split:
        _check_widths(body, len(names), row_numbers)
    return to_baskets(Table([*names, None], body.column, row_numbers), plan)


def is_plain(grid: Grid, options: Options) -> bool:
    """Whether these first rows, none of them empty, are simply a basket each."""
    sample = [_row(grid, number) for number in range(len(grid.offsets) - 1)]
    return _find_header(sample, options)[1] is None


def _find_header(sample: list[list[Any]], options: Options) -> tuple[int | None, Plan | None]:
    """The header is the first row, or follows a few short ones that make up a title."""
    if not sample:
        return None, None
    width = sorted(map(len, sample))[len(sample) // 2]
    for index, row in enumerate(sample[:_MOST_TITLE_ROWS]):
        is_title = sum(cell is not None for cell in row) <= max(1, min(2, width - 2))
        too_short = is_title and len(row) < width and options.layout == "onehot"
        if not too_short and (plan := guessing.plan_under(row, sample[index + 1 :], options)):
            return index, plan
        if not is_title:
            break
    plan = guessing.plan_without_header(sample, options)
    return 0 if plan and guessing.looks_like_names(sample[0], sample[1:], plan) else None, plan


def _row(grid: Grid, index: int) -> list[Any]:
    cells = [
        grid.values[code]
        for code in grid.codes[grid.offsets[index] : grid.offsets[index + 1]].tolist()
    ]
    while cells[-1] is None:
        cells.pop()
    return cells


def _repeats(grid: Grid, header: int, width: int) -> np.typing.NDArray[np.bool_]:
    """The rows that equal the header, as where files were joined."""
    same = np.diff(grid.offsets) >= width
    for index in range(width):
        rows = np.flatnonzero(same)
        same[rows] = (
            grid.codes[grid.offsets[rows] + index] == grid.codes[grid.offsets[header] + index]
        )
    return same


def _check_widths(body: Grid, width: int, row_numbers: np.typing.NDArray[Any]) -> None:
    filled = running(body.filled())
    beyond = (
        filled[body.offsets[1:]] - filled[np.minimum(body.offsets[:-1] + width, body.offsets[1:])]
    )
    if len(wide := np.flatnonzero(beyond)):
        raise InputError(
            f"row {row_numbers[wide[0]]} has more cells than the header's {width}; put quotes "
            "round any name that holds the separator"
        )
