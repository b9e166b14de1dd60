"""A table's first rows, without the columns whose role is already known.

Those are the ones that the options set aside, and those that only number or sum up their rows.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from dots_mining._errors import InputError
from dots_mining._reading import kinds
from dots_mining._reading.cells import Layout, Name, Options, Row
from dots_mining._reading.layouts import Plan

_LEADING = 3  # The columns that are looked at for numbers and sizes, beside the last.


class View(NamedTuple):
    header: Row  # Empty if there is none.
    rows: Sequence[Row]
    layout: Layout | None
    ids: list[int]  # The columns that an option names as such.
    items: list[int]
    by_name: bool  # Whether an option gave one of the header's names.
    places: list[int]  # Of each column in the whole table.
    known: Plan  # The other columns' roles.

    def whole(self, plan: Plan) -> Plan:
        return self.known._replace(
            layout=plan.layout,
            keys=(*(self.places[each] for each in plan.keys), *self.known.keys),
            items=[self.places[each] for each in plan.items],
            split=plan.split,
        )

    def name(self, index: int) -> str:
        """As an option would give it."""
        named = index < len(self.header) and isinstance(self.header[index], str)
        return repr(self.header[index]) if named else str(self.places[index] + 1)


class NoSuchColumn(InputError):
    pass


def view_of(header: Row, rows: Sequence[Row], options: Options) -> View:
    width = max(map(len, [header, *rows]))

    def find(wanted: Name | None) -> list[int]:
        if wanted is not None and not (found := find_column(header, width, wanted)):
            start = f"the columns are {kinds.show(header)}" if header else ""
            start = start or f"the first row is {kinds.show(rows[0] if rows else [])}"
            raise NoSuchColumn(f"there is no column {wanted!r}; {start}")
        return [] if wanted is None else found

    ids, *more_keys = [*map(find, options.transaction_columns)] or [[]]
    items, quantity = find(options.item_column), find(options.quantity_column)
    keys = tuple(each for found in more_keys for each in found)
    aside = {each for name in options.ignore_columns for each in find(name)}
    if len({*ids, *items}) < len(ids + items):
        raise InputError("the transaction column and the item column are the same")
    if len({*ids, *items, *quantity, *keys, *aside}) < len(
        [*ids, *items, *quantity, *keys, *aside]
    ):
        raise InputError("one column is given for two purposes")
    aside |= {*keys, *quantity}
    notes = []
    is_pair = width - len(aside) == 2 and (options.layout == "long" or bool(items))
    for index in dict.fromkeys([*range(min(_LEADING, width)), width - 1] if width > 1 else []):
        if is_pair or index in {*ids, *items, *aside} or width - len(aside) < 2:
            continue
        if role := _role(index, header, rows, aside):
            aside.add(index)
            notes.append(f"{role} in column {index + 1}")
    places = [index for index in range(width) if index not in aside]
    if aside:
        header, *rows = (
            [x for at, x in enumerate(row) if at not in aside] for row in (header, *rows)
        )
    by_name = any(isinstance(x, str) and not x.isdigit() for x in options.columns())
    known = Plan("baskets", keys, (), False, next(iter(quantity), None), tuple(notes))
    ids, items = ([places.index(each) for each in found] for found in (ids, items))
    return View(header, rows, options.layout, ids, items, by_name, places, known)


def find_column(header: Row, width: int, wanted: Name) -> list[int]:
    """By name, or else by number from 1."""
    exact = [index for index, name in enumerate(header) if name == wanted]
    alike = [index for index, name in enumerate(header) if _same(name, wanted)]
    numbered = [index for index in range(width) if str(index + 1) == str(wanted)]
    return numbered if isinstance(wanted, str) and numbered else exact or alike or numbered


def _same(name: Any, wanted: Name) -> bool:
    return isinstance(wanted, str) and str(name).casefold() == wanted.strip().casefold()


def _role(index: int, header: Row, rows: Sequence[Row], aside: set[int]) -> str | None:
    name = kinds.word(header[index]) if index < len(header) else None
    if not header and rows and kinds.number(kinds.cells_of(rows[:1], index)[0]) is None:
        rows = rows[1:]  # It may yet turn out to be a header.
    if len(rows) < 2 or kinds.number(kinds.cells_of(rows[:1], index)[0]) is None:
        return None
    values = [kinds.number(cell) for cell in kinds.cells_of(rows, index)]
    if None in values or kinds.TRANSACTION.fullmatch(name or ""):
        return None
    numbers = [value or 0.0 for value in values]
    others = [[x for at, x in enumerate(row) if at != index and at not in aside] for row in rows]
    if name in ("", "unnamed0") and index < 2 and len(set(numbers)) == len(numbers):
        return "row numbers"
    if (name == "all" or kinds.TOTAL.fullmatch(name or "")) and max(numbers) > 1:
        sums = ([kinds.number(cell) or 0 for cell in row] for row in others)
        if all(
            min(abs(x - sum(row)), abs(x - sum(row[1:]))) < 1e-6
            for x, row in zip(numbers, sums, strict=True)
        ):
            return "totals"
    has_words = not all(
        cell is None or kinds.is_figure(cell) for row in others[:20] for cell in row
    )
    if len(rows) < (5 if has_words else 10) or len(set(numbers)) < 2:
        return None
    if all(value == numbers[0] + at for at, value in enumerate(numbers)):
        return "row numbers"
    filled = [sum(x is not None and not kinds.is_missing(x) for x in row) for row in others]
    before = sum(at not in aside for at in range(index)) if index < _LEADING else 0
    for ids in {0, before, int(index >= _LEADING)}:
        if all(value + ids == count for value, count in zip(numbers, filled, strict=True)):
            return "sizes"
    is_onehot = header and len(others[0]) > 2 and max(numbers) > 1
    for weigh, ids in (
        itertools.product((kinds.presence, kinds.number), (0, 1)) if is_onehot else ()
    ):
        sizes = (sum(weigh(cell) or 0 for cell in row[ids:]) for row in others)
        if all(map(operator.eq, numbers, sizes)):
            return "sizes"
    return None
