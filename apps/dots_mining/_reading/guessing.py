"""Picks a table's layout from its header and first rows, or names the doubt.

A wrong guess would give a wrong answer without a sign, so anything that two layouts could explain
is refused, with the option that settles it.
"""

import itertools
import re
from collections.abc import Sequence

from dots_mining._errors import InputError
from dots_mining._reading import doubts, kinds, lists
from dots_mining._reading.cells import Row
from dots_mining._reading.kinds import ITEM, TRANSACTION, cells_of, is_flag, presence, word
from dots_mining._reading.layouts import Plan
from dots_mining._reading.view import View

_SURELY_ID = re.compile(r"|.*(id|no|nr|num|number|key)|index|unnamed0")
_ANY_ID = re.compile(r"|id|index|unnamed0|(customer|member|user|row)(id|no|number)?")
_NUMBERED = re.compile(r"(item|product|article|column|col|unnamed|v|x)s?\d+")


def plan_under(view: View) -> Plan | None:
    """The plan if the view's header clearly is one, or None if nothing says so."""
    header, rows, layout, ids, items, by_name, *_ = view
    words = [word(name) for name in header]
    named_ids = [index for index, each in enumerate(words) if TRANSACTION.fullmatch(each)]
    leading_id = [0] if len(words) > 1 and _ANY_ID.fullmatch(words[0]) else []
    keys = tuple((ids or named_ids or leading_id)[:1])
    others = [index for index in range(len(view.places)) if index not in keys]
    if layout == "categories" or not header:
        return None
    if not items and layout != "long":
        columns = others[: len(header) - len(keys)]
        if layout != "baskets" and _is_onehot(header, rows, columns, layout == "onehot"):
            if not ids:
                keys = tuple(each for each in named_ids + leading_id if _has_ids(view, each))[:1]
            return _onehot(view, keys, len(header))
        if layout != "onehot" and _is_numbered([words[index] for index in columns], rows, others):
            return _baskets(view, keys, others)
    if layout == "onehot":
        return None
    listing = [] if layout == "long" else _list_columns(view)
    if len(listing) == 1 and not lists.is_wrapped(cells_of([header], listing[0])[0]):
        return Plan("baskets", tuple((ids or named_ids)[:1]), listing, split=True)
    items = items or [index for index, each in enumerate(words) if ITEM.fullmatch(each)]
    ids = ids or named_ids or (leading_id if len(header) == 2 and words[0] else [])
    if not by_name and not any(TRANSACTION.fullmatch(w) or ITEM.fullmatch(w) for w in words):
        return None
    if layout != "long" and items == [len(header) - 1] and _runs_on(view, ids):
        return _baskets(view, tuple(ids), range(items[0], len(view.places)))
    if layout == "baskets":
        if len(items) == 1 and (by_name or ids or len(header) == 1):
            return Plan("baskets", keys, items, split=True)
        return Plan("baskets", keys, others) if by_name else None
    if len(header) == 1 and items:
        return _unless_lists(Plan("baskets", (), items), view)
    given = by_name and bool(view.ids or view.items)
    if len(header) == 2 and (given or layout == "long") and len(ids + items) == 1:
        ids, items = ids or [1 - items[0]], items or [1 - ids[0]]
    if not (given or (named_ids and items) or any(words[index] for index in ids if items)):
        return None
    for found, what in ((ids, "transaction"), (items, "item")):
        if len(found) != 1:
            raise InputError(
                f"the {what} column could be any of "
                f"{kinds.show([header[i] for i in found] or header)}; "
                f"give it as --{what}-column"
            )
    if ids == items:
        raise InputError("the transaction column and the item column are the same")
    if not view.items:
        _check_not_line_numbers(view, ids[0], items[0])
    return _unless_lists(Plan("long", tuple(ids), items), view)


def plan_without_header(view: View, *, may_have_header: bool) -> Plan:
    """A data frame has a header in any case, but here it has told nothing."""
    _, _, layout, ids, items, *_ = view
    width, keys = len(view.places), tuple(ids[:1])
    others = [index for index in range(width) if index not in keys]
    if layout == "onehot":
        return _onehot(view, keys, width)
    if layout == "categories":
        return Plan(layout, keys, items or others)
    if layout != "long" and len(listing := _list_columns(view)) == 1:
        return Plan("baskets", keys, listing, split=True)
    if layout == "long" or (items and not layout):
        if width == 2 and not (ids and items):
            ids = ids or [1 - items[0] if items else 0]
            items = [1 - ids[0]]
        if not (ids and items):
            raise InputError(f"give {doubts.LONG_FLAGS}; {doubts.start_of(view)}")
        return _unless_lists(Plan("long", (ids[0],), items), view)
    if items:
        return Plan("baskets", keys, items, split=True)
    if not layout and not ids:
        doubts.check_plain_baskets(view, may_have_header=may_have_header)
    return _baskets(view, keys, others)


def looks_like_names(view: View) -> bool:
    """For a table whose columns were given by number: is its first row a header all the same?"""
    first, *rows = view.rows
    if view.layout == "categories":
        recurring = sum(x in cells_of(rows, at) for at, x in enumerate(first))
        return len(rows) > 3 and 2 * recurring < len(first)
    for index in view.ids[:1] or [0] * (view.layout in ("long", "onehot") or bool(view.items)):
        name, *cells = cells_of(view.rows, index)
        numbered = [bool(re.search(r"\d", str(cell))) for cell in (name, *cells)]
        if TRANSACTION.fullmatch(word(name)) or (cells and not numbered[0] and all(numbered[1:])):
            return True
    return False


def _baskets(view: View, keys: tuple[int, ...], items: Sequence[int]) -> Plan:
    if not view.layout:
        doubts.check_item_columns(view, items)
    return Plan("baskets", keys, items)


def _onehot(view: View, keys: tuple[int, ...], width: int) -> Plan:
    items = [index for index in range(width) if index not in keys]
    for index in items[:1] if len(view.rows) >= 8 and not keys else []:
        cells = cells_of(view.rows, index)
        if len(set(cells)) == len(cells) and any(
            x in (None, 0, "0") for x in cells_of(view.rows, 1)
        ):
            raise InputError(
                f"column {view.name(index)} never repeats, so it is no item; give it as "
                "--transaction-column or --ignore-column"
            )
    return Plan("onehot", keys, items)


def _list_columns(view: View) -> list[int]:
    first = view.rows[0] if view.rows else []
    columns = view.items or [at for at, x in enumerate(first) if x is None or lists.is_wrapped(x)]
    found = [index for index in columns if lists.are_lists(cells_of(view.rows, index))]
    named = [index for index, name in enumerate(view.header) if ITEM.fullmatch(word(name))]
    if view.items or named:
        return [index for index in found if index in (view.items or named)]
    # Beside a column of words that recur, the lists may be tags or places, and not the items.
    others = (
        cells_of(view.rows[1:], at)
        for at in range(len(view.places) * bool(found))
        if at not in [*found, *view.ids]
    )
    has_rival = any(
        2 * len(set(cells)) < len(cells)
        and not any(map(kinds.is_figure, cells))
        and not any(map(kinds.is_date, cells))
        for cells in others
    )
    if has_rival:
        raise InputError(
            f"column {view.name(found[0])} holds lists, but the items could be in another; give "
            "--item-column"
        )
    return found


def _check_not_line_numbers(view: View, key: int, item: int) -> None:
    groups = itertools.groupby(
        zip(cells_of(view.rows, key), cells_of(view.rows, item), strict=True), lambda x: x[0]
    )
    baskets = [[kinds.number(cell) for _, cell in group] for _, group in groups]
    if len(baskets) < 5 or len(view.rows) <= len(baskets) + 3 or not (step := baskets[0][0]):
        return
    if all(x == step * at for basket in baskets for at, x in enumerate(basket, 1)):
        raise InputError(
            f"column {view.name(item)} only numbers each basket's lines; give the one that names "
            "the items as --item-column"
        )


def _runs_on(view: View, ids: list[int]) -> bool:
    """Whether each row is a basket, whose items go on past the end of the header."""
    wider = sum(len(row) > len(view.header) for row in view.rows)
    distinct = all(len(set(cells_of(view.rows, index))) == len(view.rows) for index in ids)
    return len(view.header) == len(ids) + 1 and distinct and 4 * wider > len(view.rows)


def _has_ids(view: View, index: int) -> bool:
    """In a one-hot table, a column such as "Basket" or "cart" may as well be an item."""
    header = view.header
    cells = cells_of([row for row in view.rows if list(row) != list(header)], index)
    if _SURELY_ID.fullmatch(word(header[index])) or None in map(presence, cells):
        return True
    absent = sum(not presence(cell) for cell in cells)
    if all(map(is_flag, cells)) or 2 * absent > len(cells):
        return False
    if len(set(cells)) < len(cells) and (index or absent):
        raise InputError(
            f"the column {header[index]!r} could hold ids or be an item; give it as "
            "--transaction-column, or else rename it"
        )
    return True


def _is_onehot(header: Row, rows: Sequence[Row], columns: Sequence[int], declared: bool) -> bool:
    names = [header[index] for index in columns if index < len(header)]
    if all(map(is_flag, names)) and not (declared and names == ["0", "1"]):
        return False
    if declared:
        return len(header) > 1 or all(len(row) <= 1 for row in rows)
    rows, wanted = [row for row in rows if list(row) != list(header)], set(columns)
    cells = {cell for row in rows for index, cell in enumerate(row) if index in wanted}
    cells = {cell for cell in cells if cell is not None and not kinds.is_missing(cell)}
    # Single letters might be items, unless they are the usual pairs.
    letters = {str(cell).lower() for cell in cells} & set("xyntf")
    return (
        bool(cells)
        and all(len(row) <= len(header) for row in rows)
        and (len(header) > 1 or not isinstance(next(iter(cells)), str))
        and all(map(is_flag, cells))
        and any(letters <= set(pair) for pair in ("x", "yn", "tf"))
    )


def _is_numbered(words: Sequence[str], rows: Sequence[Row], columns: Sequence[int]) -> bool:
    """Such as `Item 1, Item 2`, or `0,1,2` above words."""
    digits = [re.sub(r"\D", "", each) for each in words]
    in_order = any(digits == [str(first + n) for n in range(len(words))] for first in (0, 1))
    if len(words) < 2 or not in_order:
        return False
    if words == digits and rows:
        cells = [x for at in columns for x in cells_of(rows, at) if x is not None]
        return 2 * sum(map(kinds.is_figure, cells)) < len(cells) and not {*words} & {*cells}
    return all(map(_NUMBERED.fullmatch, words))


def _unless_lists(plan: Plan, view: View) -> Plan:
    if view.layout or view.known.keys:
        return plan
    full = [row for row in view.rows if len(row) > max([*plan.keys, *plan.items])]
    cells, name = cells_of(full, plan.items[0]), view.name(plan.items[0])
    single = all(len(set(cells_of(full, index))) == len(full) for index in plan.keys)
    if single and any(map(lists.has_separator, cells)):
        raise InputError(
            f"each basket has one row, and column {name} holds commas, semicolons or bars; give "
            "--layout baskets to split at them, or --layout long if each cell is one item"
        )
    if single and plan.keys and any(" " in str(cell) for cell in cells[4:]):
        raise InputError(
            f"each basket has one row; if column {name} holds several items, put commas between "
            "them, and if each cell is one item, give --layout long"
        )
    return plan
