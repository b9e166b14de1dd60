"""Turns a table into baskets, once its layout is known."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading import kinds, lists, plausible
from dots_mining._reading.cells import SAMPLE_ROWS, Column, Layout, running

_WORDS = {
    "baskets": "a basket to a row",
    "long": "long form",
    "onehot": "one-hot",
    "categories": "categories",
}


class Plan(NamedTuple):
    layout: Layout
    keys: tuple[int, ...]  # The columns of ids. Rows that agree in all of them are one basket.
    items: Sequence[int]
    split: bool = False  # An item cell holds several.
    quantity: int | None = None
    notes: tuple[str, ...] = ()  # What was found to be no item, and is left out.


class Table(NamedTuple):
    names: Sequence[Any]
    column: Callable[[int], Column]
    row_numbers: Sequence[int] | NDArray[Any]  # As the user would count them.

    def name(self, index: int) -> Any:
        return self.names[index] if index < len(self.names) else None

    def label(self, index: int) -> str:
        return repr(index + 1 if (name := self.name(index)) is None else name)

    def first_row(self, column: Column, code: int) -> Any:
        return self.row_numbers[int(np.argmax(column.codes == code))]


def to_baskets(table: Table, plan: Plan) -> Baskets:
    owners, entries, values = _entries(table, plan)
    if plan.layout == "baskets" and (padding := _padding(table, plan)):
        values = [None if kinds.is_missing(x) and x in padding else x for x in values]
        plan = plan._replace(notes=(*plan.notes, f"{' and '.join(sorted(padding))} as padding"))
    if plan.layout == "baskets" and len(plan.items) > 1:
        values = _without_points(values)
    if plan.layout == "onehot":
        _check_for_sums(table, plan)
    if plan.split:
        owners, entries, values = _split(owners, entries, values)
    baskets = _baskets_of_rows(table, plan.keys)
    count = int(baskets.max(initial=-1)) + 1
    if plan.quantity is None:
        owners = baskets[owners]
        _check_for_returns(table, plan)
        _check_ids(
            table, plan, baskets, np.array([x is not None for x in values], np.bool_)[entries]
        )
    else:
        quantities = _quantities(table, plan.quantity)[owners]
        owners, entries, count = _sold(baskets[owners], entries, values, quantities)
    offsets = running(np.bincount(owners, minlength=count))
    order = np.argsort(owners, kind="stable")
    return Baskets(offsets, entries[order], values, _describe(table, plan))


def padding_of(rows: Sequence[Sequence[Any]]) -> set[str]:
    """Words for a missing value that only ever fill rows up to one width."""
    if len(rows) < 4 or any(not row or len(row) != len(rows[0]) or row[-1] is None for row in rows):
        return set()
    words = {row[-1] for row in rows if len(row) > 1 and kinds.is_missing(row[-1])}
    return {x for x in words if all(set(row[row.index(x) :]) == {x} for row in rows if x in row)}


def _padding(table: Table, plan: Plan) -> set[str]:
    columns = [table.column(index) for index in plan.items]
    cells = [[each.values[code] for code in each.codes[:SAMPLE_ROWS].tolist()] for each in columns]
    return padding_of(list(zip(*cells, strict=True)))


def _without_points(values: list[Any]) -> list[Any]:
    """pandas writes whole numbers as `7.0` in a column that has an empty cell."""
    pointed = {
        x: x[:-2] for x in values if isinstance(x, str) and x[-2:] == ".0" and x[:-2].isdigit()
    }
    return [pointed.get(x, x) for x in values] if {*pointed.values()} & {*values} else values


def _entries(table: Table, plan: Plan) -> tuple[NDArray[Any], NDArray[Any], list[Any]]:
    """For each item of each row, that row and the item's place among the values."""
    rows, codes = [np.zeros(0, np.intp)], [np.zeros(0, np.uint32)]
    values: list[Any] = []
    first_codes: dict[int, int] = {}  # A text file's columns all share one list of values.
    columns = []  # Kept alive, since those lists are told apart by their ids.
    for index in plan.items:
        column = table.column(index)
        if plan.layout == "onehot":
            rows.append(np.flatnonzero(_present(table, index, column)))
            codes.append(np.full(len(rows[-1]), len(values), np.uint32))
            values.append(table.name(index))
            continue
        if plan.layout == "categories":
            column = _named(table, index, column)
        if id(column.values) not in first_codes:
            first_codes[id(column.values)] = len(values)
            columns.append(column.values)
            values += column.values
        rows.append(np.arange(len(column.codes)))
        codes.append(column.codes.astype(np.uint32) + first_codes[id(column.values)])
    return np.concatenate(rows), np.concatenate(codes), values


def _used(column: Column) -> list[int]:
    return np.flatnonzero(np.bincount(column.codes)).tolist()


def _named(table: Table, index: int, column: Column) -> Column:
    """As `column=value`. A column that is only ever ticked, as in Weka's files, gives its name."""
    name = index + 1 if table.name(index) is None else table.name(index)
    used, codes = np.unique(column.codes, return_inverse=True)
    values = [column.values[code] for code in used.tolist()]
    if set(values) - {None} == {"t"} and None in values:
        return Column(codes, [x and str(name) for x in values])
    whole = [int(x) if isinstance(x, float) and x.is_integer() else x for x in values]
    return Column(codes, [None if x is None else f"{name}={x}" for x in whole])


def _present(table: Table, index: int, column: Column) -> NDArray[np.bool_]:
    name, flags = table.name(index), np.zeros(len(column.values), np.bool_)
    for code in _used(column):
        value = column.values[code]
        flag = True if value is not None and value == name == str(name) else kinds.presence(value)
        if flag is None or (flag and name is None):
            cause = "the column has no name" if flag else "a one-hot cell is like 1, 0 or true"
            raise InputError(
                f"row {table.first_row(column, code)} has {value!r} in column "
                f"{table.label(index)}, "
                f"but {cause}; if that column is no item, give it as --transaction-column or "
                "--ignore-column"
            )
        flags[code] = flag
    return np.take(flags, column.codes)


def _baskets_of_rows(table: Table, keys: Sequence[int]) -> NDArray[np.intp]:
    baskets = np.arange(len(table.row_numbers))
    for index in keys:
        column, numbers = table.column(index), {None: -1}
        by_code = np.zeros(len(column.values), np.intp)
        for code in _used(column):
            value = None if kinds.is_missing(column.values[code]) else column.values[code]
            by_code[code] = numbers.setdefault(value, len(numbers) - 1)
        ids = by_code[column.codes]
        if len(missing := np.flatnonzero(ids < 0)):
            raise InputError(
                f"row {table.row_numbers[missing[0]]} has no transaction id in column "
                f"{table.label(index)}; fill it in, or remove the row"
            )
        if index != keys[0]:
            ids = np.unique(baskets * len(numbers) + ids, return_inverse=True)[1]
        baskets = ids
    return baskets


def _quantities(table: Table, index: int) -> NDArray[np.float64]:
    column = table.column(index)
    by_code = np.zeros(len(column.values))
    for code in _used(column):
        if (quantity := kinds.number(value := column.values[code])) is None:
            raise InputError(
                f"row {table.first_row(column, code)} has "
                f"{'nothing' if value is None else repr(value)} "
                f"in column {table.label(index)}, where a quantity should be"
            )
        by_code[code] = quantity
    for code in _used(column) if by_code.min(initial=0) < 0 else ():
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", str(value := column.values[code])):
            raise InputError(
                f"row {table.first_row(column, code)} has the quantity {value!r}, whose comma "
                "could be a decimal point or not; write it without"
            )
    return np.take(by_code, column.codes)


def _sold(
    owners: NDArray[Any], entries: NDArray[Any], values: list[Any], quantities: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any], int]:
    """The items of which a basket has more than it returns. One that has none is no basket."""
    firsts: dict[Any, int] = {}
    same = np.array([firsts.setdefault(x, at) for at, x in enumerate(values)], np.int64)
    pairs, places = np.unique(owners * len(values) + same[entries], return_inverse=True)
    owners, entries = np.divmod(pairs[np.bincount(places, quantities) > 1e-9], max(1, len(values)))
    kept, owners = np.unique(owners, return_inverse=True)
    return owners, entries, len(kept)


def _check_for_sums(table: Table, plan: Plan) -> None:
    most = 0.0
    for index in plan.items if len(table.row_numbers) > 4 else ():
        codes, values = table.column(index)
        uses = np.bincount(codes[:-1])
        total = sum(uses[x] * (kinds.number(values[x]) or 0) for x in np.flatnonzero(uses).tolist())
        if abs(total - (kinds.number(values[codes[-1]]) or 0)) > 1e-6:
            return
        most = max(most, total)
    if most > 1:
        plausible.warn(
            f"row {table.row_numbers[-1]} holds the sums of those above, and counts as a basket; "
            "remove it if it is none"
        )


def _check_for_returns(table: Table, plan: Plan) -> None:
    for index, name in enumerate(table.names if plan.layout == "long" else ()):
        if kinds.QUANTITY.fullmatch(kinds.word(name)) and index not in plan.items:
            column = table.column(index)
            if any((kinds.number(column.values[code]) or 0) < 0 for code in _used(column)):
                plausible.warn(
                    f"column {name!r} has negative numbers, and those rows count as sales; give "
                    f"--quantity-column {name!r} if they are returns"
                )


def _check_ids(table: Table, plan: Plan, baskets: NDArray[Any], filled: NDArray[np.bool_]) -> None:
    if plan.layout != "long" or not len(baskets):
        return
    label = table.label(plan.keys[0])
    if len(empty := np.flatnonzero(np.bincount(baskets, filled)[baskets] == 0)):
        plausible.warn(
            f"row {table.row_numbers[empty[0]]} counts as a basket with no items; remove it if it "
            "is a footer"
        )
    starts = np.diff(baskets, prepend=-1) != 0
    is_receipt = len(plan.keys) == 1 and kinds.TRANSACTION.fullmatch(
        kinds.word(table.name(plan.keys[0]))
    )
    if is_receipt and max(10, 1.2 * (baskets.max() + 1)) < starts.sum() < 0.8 * len(baskets):
        for index in set(range(len(table.names))) - {*plan.keys, *plan.items}:
            codes = table.column(index).codes.astype(np.int64)
            changes = np.diff(codes, prepend=codes[0]) != 0
            if changes.any() and not (changes & ~starts).any() and 2 * changes.sum() < starts.sum():
                plausible.warn(
                    f"the ids in {label} start again with each {table.label(index)}, and equal "
                    "ones are one basket; give --transaction-column for both if they are not"
                )
                return


def _split(
    owners: NDArray[Any], codes: NDArray[Any], values: list[Any]
) -> tuple[NDArray[Any], NDArray[Any], list[Any]]:
    used, codes = np.unique(codes, return_inverse=True)
    pieces = lists.split_all([values[code] for code in used.tolist()])
    firsts = running(np.array([len(each) for each in pieces], np.int64))
    sizes = np.diff(firsts)[codes]
    starts = running(sizes)
    entries = np.arange(starts[-1]) + np.repeat(firsts[codes] - starts[:-1], sizes)
    return np.repeat(owners, sizes), entries, [piece for each in pieces for piece in each]


def _describe(table: Table, plan: Plan) -> str:
    text = _WORDS[plan.layout]
    if plan.keys:
        text += f", ids in {' and '.join(map(table.label, plan.keys))}"
    if plan.layout != "onehot" and len(plan.items) == 1:
        text += f", items in {table.label(plan.items[0])}"
    if plan.quantity is not None:
        text += f", quantities in {table.label(plan.quantity)}"
    return text + "".join(f", without {note}" for note in plan.notes)
