"""Refuses to take each cell of a row for an item, where the first rows speak against that."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from dots_mining._errors import InputError
from dots_mining._reading import kinds, lists
from dots_mining._reading.cells import Row
from dots_mining._reading.kinds import cells_of
from dots_mining._reading.layouts import padding_of
from dots_mining._reading.view import View

LONG_FLAGS = "--transaction-column and --item-column"
_BASKETS = "give --layout baskets if each row is a basket"


def start_of(view: View) -> str:
    if view.header:
        return f"the columns are {kinds.show(view.header)}"
    return f"the first row is {kinds.show(view.rows[0] if view.rows else [])}"


def check_plain_baskets(view: View, *, may_have_header: bool) -> None:
    width, padding = len(view.places), padding_of(view.rows[1:]) if len(view.places) > 2 else set()
    rows = [[x for x in row if x not in padding] if padding else row for row in view.rows]
    rows = [row for row in rows if row]
    columns: dict[Any, set[int]] = {}
    for row in rows:
        for index, cell in enumerate(row):
            columns.setdefault(cell, set()).add(index)
    columns.pop(None, None)
    counts = Counter(cell for row in rows for cell in row if cell is not None)
    if width < 2:
        if 4 * sum(lists.has_separator(row[0]) for row in rows) > len(rows):
            raise InputError(
                "there is one column, and its cells look like lists; give --layout baskets, with "
                f"--item-column {view.name(0)} to split them"
            )
        return
    body = [[cell for cell in row if cell is not None] for row in rows[1:] or rows]
    repeating = [row for row in body if len(set(row)) < len(row)]
    gapped = [row for row in rows[1:] if None in row[: sum(cell is not None for cell in row)]]
    scattered = len(body) >= 8 and 3 * len(gapped) > len(body)
    quantities = [
        row for row in (body if scattered else repeating) if None not in map(kinds.presence, row)
    ]
    if 2 * len(quantities) > len(body):
        raise InputError(
            "give --layout onehot if the cells are flags or quantities, --layout categories if "
            f"they are codes, or {_BASKETS}"
        )
    nearly_full = 10 * sum(len(row) >= width - (width > 2) for row in body) >= 9 * len(body)
    stay_put = 10 * sum(len(each) == 1 for each in columns.values()) >= 9 * len(columns)
    recurring = len(counts) < counts.total()
    named = any(isinstance(name, str) for name in view.header)
    like_properties = len(rows) >= 20 and (named or width == 2 or 4 * len(repeating) > len(body))
    if nearly_full and len(rows) >= 4 and ((stay_put and recurring) or like_properties):
        raise _looks_like_a_table(start_of(view))
    if scattered and (named or stay_put or 4 * len(repeating) > len(body)):
        raise _looks_like_a_table(start_of(view))
    check_not_long_form(rows, start_of(view))
    firsts = cells_of(rows, 0)
    if len(runs := kinds.runs(firsts)) >= 20 and all(columns.get(first) == {0} for first in runs):
        raise _looks_like_a_table(start_of(view))
    if len(rows) >= 5 and recurring and all(counts[cell] == 1 for cell in firsts[1:]):
        raise InputError(
            f"the first column never repeats; give --transaction-column {view.name(0)} if it holds "
            f"ids, or {_BASKETS} with no id"
        )
    if may_have_header and len(rows) >= 20 and len(rows[0]) == width:
        unseen = all(counts[cell] <= 1 for cell in rows[0]) and 4 * len(counts) < counts.total()
        if unseen or (width > 2 and list(rows[0]) == list(map(str, range(width)))):
            raise InputError(
                f"the first row, {kinds.show(rows[0])}, looks like a header; give --header if it "
                "is "
                "one, or --no-header if it is a basket"
            )


def check_item_columns(view: View, indices: Sequence[int]) -> None:
    """Items are of one kind, so a column of dates or figures among words has some other role."""
    rows = view.rows if view.header else view.rows[1:]
    if len(rows) < 4 or len(indices) < 2:
        return
    odd, has_words = {}, False
    is_even = all(len(row) == len(rows[0]) and row[-1] is not None for row in rows if row)
    for index in indices:
        filled = [x for x in cells_of(rows, index) if x is not None and not kinds.is_missing(x)]
        values = set(filled)
        dates = bool(values) and all(map(kinds.is_date, values))
        figures = sum(map(kinds.is_figure, values))
        has_words |= not dates and 2 * figures < len(values)
        if 10 * len(filled) >= 9 * len(rows) and (dates or figures == len(values) > 1):
            elsewhere = {x for row in rows for at, x in enumerate(row) if at != index}
            if 5 * len(values & elsewhere) > len(values) and not is_even:
                continue  # Codes, some of which look like figures.
            odd[index] = "dates" if dates else "numbers"
    for index, kind in odd.items():
        if has_words or kind == "dates":
            raise InputError(
                f"column {view.name(index)} holds {kind}, unlike the items; give --ignore-column "
                f"{view.name(index)} if each row is a basket, or {LONG_FLAGS} if a basket has "
                "several rows, or --layout baskets if those are items too"
            )


def check_not_long_form(rows: Sequence[Row], start: str) -> None:
    """Rows of one width, with a column that comes in runs, have an id each and are not baskets."""
    widths = set(map(len, rows))
    for index in range(min(4, *widths) if len(widths) == 1 < min(widths) else 0):
        if len(kinds.runs(cells_of(rows, index))) >= 5:
            raise _looks_like_a_table(start)


def _looks_like_a_table(start: str) -> InputError:
    return InputError(
        f"this looks like a table, since {start}; give {LONG_FLAGS} (names, or numbers from 1) if "
        "it "
        "has a row for each item, --layout categories if each column is a property, --layout "
        f"onehot if the cells are quantities, or {_BASKETS}"
    )
