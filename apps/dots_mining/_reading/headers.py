"""Finds the header among a file's first rows, and the plan that goes with it."""

import contextlib
from typing import Any

from dots_mining._reading import guessing
from dots_mining._reading.cells import Options
from dots_mining._reading.layouts import Plan
from dots_mining._reading.view import NoSuchColumn, View, view_of

MOST_TITLE_ROWS = 10

Rows = list[list[Any]]


def find_header(sample: Rows, options: Options) -> tuple[int | None, list[Any], View, Plan]:
    """The header is the first row, or follows a few short ones that make up a title."""
    widths = sorted(map(len, sample)) or [0]
    width, first = widths[len(widths) // 2], 0
    for index, row in enumerate(sample[: MOST_TITLE_ROWS * (options.header is not False)]):
        is_title = sum(cell is not None for cell in row) <= max(1, min(2, width - 2))
        if not (is_title and len(row) < width and options.layout == "onehot"):
            names = _over_row_names(row, sample[index + 1 :])
            with contextlib.suppress(NoSuchColumn):
                view = view_of(names, sample[index + 1 :], options)
                if plan := guessing.plan_under(view):
                    return index, names, view, view.whole(plan)
                if view.by_name or (row[0] is None and view.known.notes):
                    return _under(index, sample, options)
        if not is_title:
            first = index if widths[len(widths) // 10] == widths[-1] else 0
            break
    if not sample:
        return None, [], view_of([], [], Options()), Plan("baskets", (), [])
    if options.header:
        return _under(first, sample, options)
    view = view_of([], sample, options)
    if options.header is None and guessing.looks_like_names(view._replace(rows=view.rows[first:])):
        return _under(first, sample, options)
    plan = guessing.plan_without_header(view, may_have_header=options.header is None)
    return None, [], view, view.whole(plan)


def _under(index: int, sample: Rows, options: Options) -> tuple[int, list[Any], View, Plan]:
    names = _over_row_names(sample[index], sample[index + 1 :])
    view = view_of(names, sample[index + 1 :], options)
    return index, names, view, view.whole(guessing.plan_without_header(view, may_have_header=False))


def _over_row_names(header: list[Any], rows: Rows) -> list[Any]:
    """R's `write.table` numbers the rows, and gives that column no cell in the header."""
    numbered = all(
        len(row) == len(header) + 1 and row[0] == str(at) for at, row in enumerate(rows, 1)
    )
    return [None, *header] if len(rows) > 3 and len(header) > 1 and numbered else header
