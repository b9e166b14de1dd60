"""Tells sales from returns in long form."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, Plan, find
from dots_mining._reading import kinds, long_form, weighing
from dots_mining._reading.profiles import Profile, distinct, paired
from dots_mining._reading.tables import Table


def find_quantity(table: Table, plan: Plan, options: Options) -> int | None:
    """The column that shows some rows to be no sales, if there is one."""
    if options.quantity_column is not None:
        return find(table.names, options.quantity_column)
    if plan.layout != "long":
        return None
    sample, taken = (
        table.only(slice(weighing.SAMPLE_ROWS)),
        {*plan.items, *plan.keys, *plan.properties},
    )
    taken |= {find(table.names, name) for name in options.ignore_column}
    key, item, *others = (
        Profile(at, None, sample.column(at))
        for at in (plan.keys[0], *plan.items, *sorted({*range(table.cells.width)} - taken))
    )
    figures = [x for x in others if x.kind in kinds.FIGURES and np.mean(x.numbers > 0) > 0.45]
    if item.distinct > 3 and len(sample) > 0.97 * key.distinct * item.distinct > 20:
        # Every basket lists every item, as in a one-hot table that was melted.
        melted = [x for x in others if all(kinds.presence(y) is not None for y in x.values)]
        return next((x.index for x in melted if not all(map(kinds.presence, x.values[1:]))), None)
    units = [
        x
        for x in figures
        if (x.is_quantity or kinds.hints(kinds.QUANTITY, table.names[x.index]))
        and not long_form.numbers_lines(key.codes, x)
    ]
    for column in units:
        _, values = whole = table.column(column.index)
        if (
            any((kinds.number(x) or 0) < 0 for x in values)
            and whole.where(lambda x: (kinds.number(x) or 0) < 0).any()
        ):
            return column.index
    for column in figures:
        if not (negative := column.numbers < 0).any():
            continue
        sizes = np.unique(np.abs(column.numbers), return_inverse=True)[1]
        pairs = paired(item.codes, sizes)
        if np.isin(pairs[negative], pairs[~negative]).mean() > 0.5 and distinct(pairs) > 1:
            return column.index  # An item is refunded at its price.
        if not units:
            name = table.option(column.index)
            raise InputError(
                f"{table.place(np.argmax(negative), column.index)} has a negative number",
                [
                    Choice("such rows are returns", {"quantity_column": name}),
                    Choice("they are sales too", {"ignore_column": [name]}),
                ],
            )
    return None


def quantities(table: Table, index: int, *, is_given: bool) -> NDArray[np.float64]:
    """In a column that we chose ourselves, what is not a number counts as one unit."""
    codes, values = table.column(index).merged(lambda x: x)
    numbers = [kinds.presence(x) if kinds.number(x) is None else kinds.number(x) for x in values]
    is_price = (
        not is_given and not kinds.hints(kinds.QUANTITY, table.names[index]) and 1 not in numbers
    )
    has_returns = any(number and number < 0 for number in numbers)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        value, is_number = (
            values[code],
            not kinds.is_gap(values[code]) and numbers[code] is not None,
        )
        is_unclear = has_returns and re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", str(value))
        if is_given and (is_unclear or not is_number):
            cause = "whose comma may be a decimal point" if is_number else "and not a quantity"
            place = table.place(np.argmax(codes == code), index)
            raise InputError(f"{place} has {'nothing' if value is None else repr(value)}, {cause}")
        if (not is_number and has_returns) or (is_price and not numbers[code]):
            numbers[code] = 1e-6 if is_price else 1  # A gift is in the basket too.
    return np.nan_to_num(np.array(numbers, np.float64)).take(codes)


def sold(
    baskets: NDArray[Any], items: NDArray[Any], amounts: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Which rows are of an item that its basket has more of than it returns."""
    kept = amounts > 0
    mixed = np.zeros(int(baskets.max(initial=0)) + 1, np.bool_)
    mixed[baskets[amounts < 0]] = True
    rows = np.flatnonzero(mixed[baskets])
    pairs = paired(baskets[rows] + 1, items[rows])
    kept[rows] &= (np.bincount(pairs, amounts[rows]) > 1e-9)[pairs]
    return kept
