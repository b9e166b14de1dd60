"""Picks a table's layout from its header and first rows, or names the doubt.

A wrong guess would give a wrong answer without a sign, so anything that two layouts could explain
is refused, with the option that settles it.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from dots_mining._errors import InputError
from dots_mining._reading.cells import Options
from dots_mining._reading.layouts import IN_CELLS, NO, YES, Plan, presence

Row = Sequence[Any]  # Cleaned cells.

SAMPLE_ROWS = 2000
_TRANSACTION = re.compile(
    r"(transaction|trans|txn|tx|order|invoice|basket|receipt|bill|ticket|cart|session)s?"
    r"(id|no|nr|num|number|key)?|tid"
)
_SURELY_ID = re.compile(r"|.*(id|no|nr|num|number|key)|index|unnamed0")
_ANY_ID = re.compile(r"|id|index|unnamed0|(customer|member|user|row)(id|no|number)?")
_ITEM = re.compile(
    r"(item|product|article|sku|stock|description|goods)s?(name|description|id|code|no|number)?"
)
_NUMBERED = re.compile(r"(item|product|article|column|col|unnamed|v)s?\d+")
_LONG_FLAGS = "--transaction-column and --item-column"


def plan_under(header: Row, rows: Sequence[Row], options: Options) -> Plan | None:
    """The plan if this is clearly a header, or None if nothing says so."""
    words = [_word(name) for name in header]
    ids = _find(header, options.transaction_column)
    items = _find(header, options.item_column)
    if ids == [] or items == []:
        return None
    layout = options.layout
    by_name = any(_is_name(header, each) for each in options[1:3])
    named_ids = [index for index, word in enumerate(words) if _TRANSACTION.fullmatch(word)]
    leading_id = [0] if len(words) > 1 and _ANY_ID.fullmatch(words[0]) else []
    any_ids = (ids or named_ids or leading_id)[:1]
    others = [index for index in range(len(header)) if index not in any_ids]
    transaction = any_ids[0] if any_ids else None

    if not items and layout != "long":
        numbered = _is_numbered([words[index] for index in others])
        if layout != "baskets" and _is_onehot(header, rows, others, layout == "onehot"):
            if not ids:
                named = (each for each in named_ids + leading_id if _has_ids(header, rows, each))
                transaction = next(named, None)
            others = [index for index in range(len(header)) if index != transaction]
            return Plan("onehot", transaction, others)
        if numbered and layout != "onehot":
            return Plan("baskets", transaction, others)
    if layout == "onehot":
        return None
    items = items or [index for index, word in enumerate(words) if _ITEM.fullmatch(word)]
    ids = ids or named_ids or (leading_id if len(header) == 2 and words[0] else [])
    if not by_name and not any(_TRANSACTION.fullmatch(w) or _ITEM.fullmatch(w) for w in words):
        return None
    if layout == "baskets":
        if len(items) == 1 and (by_name or ids or len(header) == 1):
            return Plan("baskets", transaction, items, split=True)
        return Plan("baskets", transaction, others) if by_name else None
    if len(header) == 1 and items:
        return _unless_lists(Plan("baskets", None, items), header, rows)
    if len(header) == 2 and (by_name or layout == "long") and len(ids + items) == 1:
        ids, items = ids or [1 - items[0]], items or [1 - ids[0]]
    if not (by_name or (named_ids and items) or any(words[index] for index in ids if items)):
        return None
    for found, what in ((ids, "transaction"), (items, "item")):
        if len(found) != 1:
            raise InputError(
                f"the {what} column could be any of {_show([header[i] for i in found] or header)}; "
                f"give it as --{what}-column"
            )
    if ids == items:
        raise InputError("the transaction column and the item column are the same")
    plan = Plan("long", ids[0], items)
    return plan if layout else _unless_lists(plan, header, rows)


def plan_without_header(rows: Sequence[Row], options: Options, names: Row = ()) -> Plan | None:
    """None stands for the plain case, in which every cell of a row is in its basket.

    A data frame has `names` in any case, but here they have told nothing.
    """
    start = f"the columns are {_show(names)}" if names else f"the first row is {_show(rows[0])}"
    width = max(map(len, rows), default=0)
    numbers = list(range(1, width + 1))
    ids, items = (_find(names or numbers, each) for each in options[1:3])
    for found, wanted in ((ids, options.transaction_column), (items, options.item_column)):
        if found == []:
            raise InputError(f"there is no column {wanted!r}; {start}")
    transaction = ids[0] if ids else None
    others = [index for index in range(width) if index != transaction]
    if options.layout == "onehot":
        return Plan("onehot", transaction, others)
    if options.layout == "long" or (items and not options.layout):
        if width == 2 and not (ids and items):
            transaction = ids[0] if ids else 1 - items[0] if items else 0
            return Plan("long", transaction, [1 - transaction])
        if not (ids and items) or ids == items:
            raise InputError(f"give {_LONG_FLAGS}; {start}")
        return Plan("long", transaction, items)
    if ids or items:
        return Plan("baskets", transaction, items or others, split=bool(items))
    if not options.layout:
        _check_plain_baskets(rows, start, may_have_header=not names)
    return None


def _check_plain_baskets(rows: Sequence[Row], start: str, *, may_have_header: bool) -> None:
    columns: dict[Any, set[int]] = {}
    for row in rows:
        for index, cell in enumerate(row):
            columns.setdefault(cell, set()).add(index)
    columns.pop(None, None)
    counts = Counter(cell for row in rows for cell in row if cell is not None)
    width = max(map(len, rows), default=0)
    if width < 2:
        if 4 * sum(_is_list(row[0]) for row in rows) > len(rows):
            raise InputError(
                "there is one column, and its cells look like lists; give --layout baskets, with "
                "--item-column 1 to split them"
            )
        return
    baskets = "give --layout baskets if each row is a basket"
    body = [[cell for cell in row if cell is not None] for row in rows[1:] or rows]
    if 2 * sum(len(set(row)) < len(row) and all(map(_is_quantity, row)) for row in body) > len(
        body
    ):
        raise InputError(f"give --layout onehot if the cells are flags or quantities, or {baskets}")
    nearly_full = 10 * sum(len(row) >= width - (width > 2) for row in body) >= 9 * len(body)
    stay_put = 10 * sum(len(each) == 1 for each in columns.values()) >= 9 * len(columns)
    recurring = len(counts) < counts.total()
    many_pairs = width == 2 and len(rows) >= 20
    if nearly_full and len(rows) >= 4 and ((stay_put and recurring) or many_pairs):
        raise _looks_long(start)
    check_not_long_form(rows, start)
    firsts = [row[0] for row in rows]
    runs = [first for first, _ in itertools.groupby(firsts)]
    ids_in_runs = 20 <= len(set(runs)) == len(runs) <= 0.9 * len(rows)
    if ids_in_runs and all(columns.get(first) == {0} for first in runs):
        raise _looks_long(start)
    if len(rows) >= 5 and recurring and all(counts[cell] == 1 for cell in firsts):
        raise InputError(
            f"the first column never repeats; give --transaction-column 1 if it holds ids, or "
            f"{baskets} with no id"
        )
    unseen = len(rows[0]) == width and all(counts[cell] == 1 for cell in rows[0])
    if may_have_header and unseen and len(rows) >= 20 and 4 * len(counts) < counts.total():
        raise InputError(
            f"the first row, {_show(rows[0])}, looks like a header; give {_LONG_FLAGS} if there "
            "is a row for each item, or remove it, or give --layout baskets if it is a basket"
        )


def _has_ids(header: Row, rows: Sequence[Row], index: int) -> bool:
    """In a one-hot table, a column such as "Basket" or "cart" may as well be an item."""
    cells = [row[index] if index < len(row) else None for row in rows if list(row) != list(header)]
    if _SURELY_ID.fullmatch(_word(header[index])) or not all(map(_is_quantity, cells)):
        return True
    absent = sum(not presence(cell) for cell in cells)
    if all(map(_is_flag, cells)) or 2 * absent > len(cells):
        return False
    if len(set(cells)) < len(cells) and (index or absent):
        raise InputError(
            f"the column {header[index]!r} could hold ids or be an item; give it as "
            "--transaction-column, or else rename it"
        )
    return True


def check_not_long_form(rows: Sequence[Row], start: str) -> None:
    """Rows of one width whose first cells come in runs have an id each, and are not baskets."""
    runs = [first for first, _ in itertools.groupby(row[0] for row in rows)]
    widths = set(map(len, rows))
    if len(widths) == 1 < min(widths) and 5 <= len(set(runs)) == len(runs) <= 0.9 * len(rows):
        raise _looks_long(start)


def _looks_long(start: str) -> InputError:
    return InputError(
        f"this looks like a table, since {start}; give {_LONG_FLAGS} (names, or numbers from 1) "
        "if it has a row for each item, or give --layout baskets if each row is a basket"
    )


def _is_quantity(cell: Any) -> bool:
    return presence(cell) is not None


def looks_like_names(first: Row, rows: Sequence[Row], plan: Plan) -> bool:
    """For a table whose columns were given by number: is its first row a header all the same?"""
    if plan.transaction is None or plan.transaction >= len(first):
        return False

    def has_digit(row: Row) -> bool:
        return any(re.search(r"\d", str(cell)) for cell in row[plan.transaction :][:1])

    known = _TRANSACTION.fullmatch(_word(first[plan.transaction]))
    return bool(known or (rows and not has_digit(first) and all(map(has_digit, rows))))


def _is_onehot(header: Row, rows: Sequence[Row], columns: Sequence[int], declared: bool) -> bool:
    names = [header[index] for index in columns]
    if all(map(_is_flag, names)) and not (declared and names == ["0", "1"]):
        return False
    if declared:
        return len(header) > 1 or all(len(row) <= 1 for row in rows)
    rows = [row for row in rows if list(row) != list(header)]
    cells = {cell for row in rows for index, cell in enumerate(row) if index in columns} - {None}
    # Single letters might be items, unless they are the usual pairs.
    letters = {str(cell).lower() for cell in cells} & set("xyntf")
    return (
        bool(cells)
        and all(len(row) <= len(header) for row in rows)
        and (len(header) > 1 or not isinstance(next(iter(cells)), str))
        and all(map(_is_flag, cells))
        and any(letters <= set(pair) for pair in ("x", "yn", "tf"))
    )


def _is_flag(cell: Any) -> bool:
    return (
        cell is None
        or bool(re.fullmatch(r"[01]([.,]0+)?", word := str(cell).lower()))
        or word in YES | NO
    )


def _is_numbered(words: Sequence[str]) -> bool:
    """Such as `Item 1, Item 2`."""
    digits = [re.sub(r"\D", "", word) for word in words]
    in_order = any(digits == [str(first + n) for n in range(len(words))] for first in (0, 1))
    return len(words) > 1 and in_order and all(map(_NUMBERED.fullmatch, words))


def _unless_lists(plan: Plan, header: Row, rows: Sequence[Row]) -> Plan:
    full = [row for row in rows if len(row) > max(plan.transaction or 0, *plan.items)]
    cells = [row[plan.items[0]] for row in full]
    single = plan.transaction is None or len({row[plan.transaction] for row in full}) == len(full)
    name = header[plan.items[0]]
    if single and any(map(_is_list, cells)):
        raise InputError(
            f"each basket has one row, and {name!r} holds commas, semicolons or bars; give "
            "--layout baskets to split at them, or --layout long if each cell is one item"
        )
    if single and plan.transaction is not None and any(" " in str(cell) for cell in cells[4:]):
        raise InputError(
            f"each basket has one row; if {name!r} holds several items, put commas between them, "
            "and if each cell is one item, give --layout long"
        )
    return plan


def _is_list(cell: Any) -> bool:
    return isinstance(cell, str) and any(each in cell for each in IN_CELLS)


def _find(header: Row, wanted: str | int | None) -> list[int] | None:
    """By name, or else by number from 1."""
    if wanted is None:
        return None
    exact = [index for index, name in enumerate(header) if name == wanted]
    alike = [index for index, name in enumerate(header) if _same(name, wanted)]
    numbered = [index for index in range(len(header)) if str(index + 1) == str(wanted)]
    return numbered if isinstance(wanted, str) and numbered else exact or alike or numbered


def _is_name(header: Row, wanted: str | int | None) -> bool:
    return not str(wanted).isdigit() and any(_same(name, wanted) for name in header)


def _same(name: Any, wanted: Any) -> bool:
    return isinstance(wanted, str) and str(name).casefold() == wanted.strip().casefold()


def _word(name: Any) -> str:
    return "" if name is None else re.sub(r"[\W_]", "", str(name).lower()) or "?"


def _show(cells: Row) -> str:
    return ", ".join(repr(cell)[:40] for cell in cells[:12]) + (", ..." if len(cells) > 12 else "")
