"""Turns a table into baskets, once its layout is known."""

import ast
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._reading.cells import Column, Layout, running

YES = frozenset("true yes y t x wahr vrai verdadero ja oui".split())
NO = frozenset("false no n f ? - falsch faux falso nein non".split())
IN_CELLS = ",;|"  # What may stand between the items of one cell.


class Plan(NamedTuple):
    layout: Layout
    transaction: int | None  # The column of ids. Rows that share one are one basket.
    items: Sequence[int]
    split: bool = False  # An item cell holds several.


class Table(NamedTuple):
    names: Sequence[Any]
    column: Callable[[int], Column]
    row_numbers: Sequence[int] | NDArray[Any]  # As the user would count them.


def to_baskets(table: Table, plan: Plan) -> Baskets:
    rows, codes = [np.zeros(0, np.intp)], [np.zeros(0, np.uint32)]
    values: list[Any] = []
    first_codes: dict[int, int] = {}  # A text file's columns all share one list of values.
    columns = []  # Kept alive, since those lists are told apart by their ids.
    for index in plan.items:
        column = table.column(index)
        if plan.layout == "onehot":
            rows.append(np.flatnonzero(_present(table, index, column)))
            codes.append(np.full(len(rows[-1]), len(values), np.uint32))
            values.append(table.names[index])
            continue
        if id(column.values) not in first_codes:
            first_codes[id(column.values)] = len(values)
            columns.append(column.values)
            values += column.values
        rows.append(np.arange(len(column.codes)))
        codes.append(column.codes.astype(np.uint32) + first_codes[id(column.values)])
    owners, count = np.concatenate(rows), len(table.row_numbers)
    entries = np.concatenate(codes)
    if plan.split:
        owners, entries, values = _split(owners, entries, values)
    if plan.transaction is not None:
        baskets, count = _baskets_of_rows(table, plan.transaction)
        owners = baskets[owners]
    offsets = running(np.bincount(owners, minlength=count))
    order = np.argsort(owners, kind="stable")
    return Baskets(offsets, entries[order], values, _describe(table.names, plan))


def presence(value: Any) -> bool | None:
    """What a one-hot cell says. A quantity above 0 is presence. None if it is no such cell."""
    if value is None:
        return False
    if isinstance(value, str) and value.lower() in YES | NO:
        return value.lower() in YES
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
        return number > 0 if number >= 0 else None
    return None


def _present(table: Table, index: int, column: Column) -> NDArray[np.bool_]:
    name, flags = table.names[index], np.zeros(len(column.values), np.bool_)
    for code in np.flatnonzero(np.bincount(column.codes)).tolist():
        value = column.values[code]
        flag = True if value is not None and value == name == str(name) else presence(value)
        if flag is None or (flag and name is None):
            row = table.row_numbers[int(np.argmax(column.codes == code))]
            cause = "the column has no name" if flag else "a one-hot cell is like 1, 0 or true"
            raise InputError(
                f"row {row} has {value!r} in column {name or index + 1!r}, but {cause}; if that "
                "column holds ids, give it as --transaction-column"
            )
        flags[code] = flag
    return np.take(flags, column.codes)


def _baskets_of_rows(table: Table, index: int) -> tuple[NDArray[np.intp], int]:
    column, numbers = table.column(index), {None: -1}
    by_code = np.zeros(len(column.values), np.intp)
    for code in np.flatnonzero(np.bincount(column.codes)).tolist():
        by_code[code] = numbers.setdefault(column.values[code], len(numbers) - 1)
    baskets = by_code[column.codes]
    if len(missing := np.flatnonzero(baskets < 0)):
        raise InputError(
            f"row {table.row_numbers[missing[0]]} has no transaction id in column "
            f"{table.names[index]!r}; fill it in, or remove the row"
        )
    return baskets, len(numbers) - 1


def _split(
    owners: NDArray[Any], codes: NDArray[Any], values: list[Any]
) -> tuple[NDArray[Any], NDArray[Any], list[Any]]:
    texts = [values[code] for code in np.unique(codes).tolist() if isinstance(values[code], str)]
    between = max(IN_CELLS, key=lambda each: sum(each in text for text in texts))
    pieces = [_pieces(value, between) if isinstance(value, str) else [value] for value in values]
    firsts = running(np.array([len(each) for each in pieces], np.int64))
    sizes = np.diff(firsts)[codes]
    starts = running(sizes)
    entries = np.arange(starts[-1]) + np.repeat(firsts[codes] - starts[:-1], sizes)
    return np.repeat(owners, sizes), entries, [piece for each in pieces for piece in each]


def _pieces(cell: str, between: str) -> list[Any]:
    """pandas saves a list as Python writes it, and R in braces."""
    if cell[0] + cell[-1] not in ("[]", "{}"):
        return cell.split(between)
    if cell[1] in "'\"":
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return list(map(str, ast.literal_eval(cell)))
    return cell[1:-1].split(between)


def _describe(names: Sequence[Any], plan: Plan) -> str:
    text = {"baskets": "a basket to a row", "long": "long form", "onehot": "one-hot"}[plan.layout]
    if plan.transaction is not None:
        text += f", ids in {names[plan.transaction] or plan.transaction + 1!r}"
    if plan.layout != "onehot" and len(plan.items) == 1:
        text += f", items in {names[plan.items[0]]!r}"
    return text
