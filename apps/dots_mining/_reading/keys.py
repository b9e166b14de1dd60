"""Gives each row of a table its basket, and finds the rows in the body that belong to none."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dots_mining import _arrow
from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, Plan, find
from dots_mining._reading import kinds, long_form, weighing
from dots_mining._reading.profiles import Profile, paired
from dots_mining._reading.tables import Column, Table, as_array


def baskets_of_rows(table: Table, plan: Plan, options: Options) -> tuple[NDArray[Any], Plan]:
    """Each row's basket, or 0 if it has no id. Ids may start again far beyond the sample."""
    if not plan.keys:
        return np.arange(1, len(table) + 1), plan
    codes = table.cells.ids(plan.keys[0], table.rows)
    if len(plan.keys) == 1 and len(table) > weighing.SAMPLE_ROWS and _may_start_again(codes):
        taken = {*plan.items, *(find(table.names, name) for name in options.ignore_column)}
        first, *others = (
            Profile(at, None, table.column(at))
            for at in (*plan.keys, *sorted({*range(table.cells.width)} - {*plan.keys, *taken}))
        )
        if not options.transaction_column or long_form.starts_again(first):
            key = long_form.completed(long_form.Key(plan.keys, (), codes), first, others)
            plan = plan._replace(keys=key.columns, days=key.days)
    if plan.layout == "long" and not codes.all() and _stand_on_first_rows(table, plan, codes):
        return np.cumsum(codes > 0), plan
    for index in plan.keys[1:]:
        by_day = index in plan.days
        more = table.column(index).merged(kinds.day_of).codes if by_day else None
        codes = paired(codes, table.cells.ids(index, table.rows) if more is None else more)
    return codes, plan


def _may_start_again(codes: NDArray[Any]) -> bool:
    """Whether ids that come in runs also come back."""
    changes = int(np.count_nonzero(codes[1:] != codes[:-1]))
    return int(codes.max()) <= changes < 0.9 * len(codes) and not np.all(
        np.diff(codes[codes > 0]) >= 0
    )


def _stand_on_first_rows(table: Table, plan: Plan, ids: NDArray[Any]) -> bool:
    """Whether the rows without an id go on with the basket above, and are not labels of sums."""
    items, filled = table.column(plan.items[0]), ids > 0
    has_item = items.where(lambda x: x is not None)
    own, rest = items.codes[filled & has_item], items.codes[~filled & has_item]
    is_like = len(rest) > 0.1 * len(ids) and (not len(own) or np.isin(rest, own).mean() > 0.3)
    return bool(is_like and filled[0] and np.diff(ids[filled]).all())


def sales_only(
    table: Table, plan: Plan, baskets: NDArray[Any], rows: NDArray[Any] | None, entries: Column
) -> NDArray[np.bool_] | None:
    """Which rows are no subtotals or notes, or None if all. `rows` has each entry's row.

    Such a row has a label or nothing for an id, and no item that a row with an id has.
    """
    index = plan.keys[0] if plan.keys else plan.label
    if index is None:
        return None
    has_id = baskets > 0 if plan.keys else table.cells.ids(index, table.rows) > 0
    is_named = np.array([x is not None for x in entries.values], np.bool_)
    suspects = np.arange(len(table))
    if plan.layout == "long":  # It may have millions of rows, so look only at those with figures.
        is_figure = np.array(
            [x is not None and kinds.kind_of(x) in kinds.FIGURES for x in entries.values]
        )
        is_rare = 2 * is_figure.sum() < is_named.sum() or len(table) <= weighing.SAMPLE_ROWS
        suspects = (
            np.flatnonzero(is_figure[entries.codes])
            if is_rare and is_figure.any()
            else suspects[:0]
        )
    if kinds.usual_kind(table.only(slice(300)).column(index).cells()) in ("number", "code", "date"):
        ids = table.only(suspects).column(index).merged(lambda x: x)
        has_id[suspects[ids.where(lambda x: x is not None and kinds.kind_of(x) == "word")]] = False
    if has_id.all():
        return None
    rows = np.arange(len(table)) if rows is None else rows
    is_sold = np.zeros(len(entries.values), np.bool_)
    is_sold[entries.codes[has_id[rows]]] = True
    kept = has_id.copy()
    if plan.layout == "onehot":
        return ~table.column(index).where(lambda x: kinds.TOTAL.search(str(x))) | has_id
    kept[rows[(is_sold & is_named)[entries.codes]]] = True
    lacking = (baskets[rows] == 0) & is_named[entries.codes]
    counts = np.bincount(entries.codes[lacking], minlength=len(is_sold))
    for code in np.flatnonzero(counts).tolist():
        name = entries.values[code]
        is_label = (
            counts[code] > 2 or kinds.TOTAL.search(str(name)) or kinds.number(name) is not None
        )
        if is_sold[code] or not is_label:
            place = table.place(rows[np.argmax(lacking & (entries.codes == code))], index)
            choices = [Choice(f"{name!r} is no item", {"not_item": [name]})] * (not is_sold[code])
            raise InputError(
                f"{place} has no id for {name!r}; fill it in, or remove the row", choices
            )
    return kept


def ids_of(table: Table, plan: Plan, firsts: NDArray[Any]) -> pa.Array:
    """What the user calls each basket, given its first row: its keys, or that row's number."""
    import pyarrow.compute as pc

    rows = (
        firsts + table.rows.start if isinstance(table.rows, range) else as_array(table.rows)[firsts]
    )
    columns = plan.keys or (() if plan.label is None else (plan.label,))
    if not columns:
        return _arrow.numbers(rows + 1)
    texts = [table.cells.texts(index, rows) for index in columns]
    return pc.binary_join_element_wise(*texts, _arrow.strings([" "])[0]) if texts[1:] else texts[0]
