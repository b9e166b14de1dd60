"""Reads a table: finds its body and its plan, and then gathers the baskets from all its rows.

The plan comes from a sample, and says which columns are keys, items and properties. Every layout is
then brought to one form: entries, each an item with its row, and for each row its basket.

    order  product  units
    7      tea          1        entries  tea jam jam tea
    7      jam          1   ->   baskets  1   1   1   2     ->   {tea}  {tea}
    7      jam         -1        kept     yes no  no  yes
    8      tea          2

Subtotals and returns are left out by that mask of rows. Python code runs once for each distinct
value and never for each cell, since a table may have millions of rows. A result that is
implausible, such as baskets that never have two items, is refused.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dots_mining import _ragged
from dots_mining._baskets import Baskets, clean
from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, Plan, Precedent, find, show
from dots_mining._reading import bins, keys, kinds, lists, margins, names, returns, weighing
from dots_mining._reading.tables import Column, Grid, Record, Table

ROWS = "a basket to a row"
_LAYOUTS = {"baskets": ROWS, "long": "long form", "onehot": "one-hot", "categories": "categories"}
_ENOUGH = 20  # Baskets, to tell that a result is implausible.


def read_table(table: Table, options: Options) -> Baskets:
    return read_body(margins.without_margins(table, options), options)


def read_body(body: Table, options: Options) -> Baskets:
    table = body
    if not len(table) or not table.cells.width:
        return Baskets(np.zeros(len(table) + 1, np.int64), np.zeros(0, np.intp), [], ROWS)
    plan = _planned(table, options)
    _check_widths(table, plan)
    table = _without_other_rows(table, plan)
    baskets, plan = keys.baskets_of_rows(table, plan, options)
    rows, entries, notes = _entries(table, plan, options)
    is_kept = keys.sales_only(table, plan, baskets, rows, entries)
    notes += ["without its subtotals"] * (is_kept is not None and not is_kept.all())
    if plan.layout == "long" or (plan.layout == "baskets" and not plan.between):
        has_item = entries.where(lambda x: x is not None)
        has_item = has_item if rows is None else np.bincount(rows[has_item], None, len(table)) > 0
        is_kept = has_item if is_kept is None else is_kept & has_item
    plan = plan._replace(quantity=returns.find_quantity(table, plan, options))
    if plan.quantity is not None:
        sales = table.only(is_kept) if is_kept is not None else table
        amounts = np.zeros(len(table))
        amounts[... if is_kept is None else is_kept] = returns.quantities(
            sales, plan.quantity, is_given=options.quantity_column is not None
        )
        items = entries.merged(lambda x: x).codes if rows is None else np.zeros(len(table), int)
        is_kept = returns.sold(baskets, items, amounts)
    columns = {}
    for index in plan.items if len(plan.items) == 1 and plan.layout != "onehot" else ():
        columns[str(table.option(index))] = {*entries.values}
    for index in plan.properties:
        more = _property(table, index, plan, options)
        columns[str(table.option(index))] = {*more.values}
        rows = np.concatenate(
            [np.arange(len(table)) if rows is None else rows, np.arange(len(table))]
        )
        codes = np.concatenate([entries.codes, more.codes + len(entries.values)])
        entries = Column(codes, [*entries.values, *more.values])
    found = _gathered(table, plan, baskets, is_kept, rows, entries, options)
    if sums := _line_of_sums(found, table, plan, options):
        return read_body(body, options._replace(not_item=(*options.not_item, sums)))
    found.layout = ", ".join([_described(table, plan), *notes]) + table.origin
    found._columns = {x: tuple(y for y in found.items if y in own) for x, own in columns.items()}
    found._precedent = Precedent(options._replace(precedent=None), table.header, plan)
    return found


def _planned(table: Table, options: Options) -> Plan:
    _, header, earlier, known, _ = options.precedent or Precedent(options)
    if earlier and (plan := _carried_over(earlier, header, table)):
        if header or _has_items(table, plan, known):
            return plan
    elif earlier and earlier.properties and earlier.layout != "categories" and table.header:
        names = [header[index] if header else index + 1 for index in earlier.properties]
        raise InputError(f"the rules have items from {show(names)}, so it needs the same columns")
    binned = {find(table.names, name): asked for name, asked in options.bins.items()}
    cuts = {index: bins.cuts_for(table, index, asked) for index, asked in binned.items()}
    return weighing.choose(table, options)._replace(cuts=cuts)


def _carried_over(plan: Plan, header: Sequence[Any], table: Table) -> Plan | None:
    """The plan for a table that has all its columns, in whatever order."""
    if list(header) == list(table.header):
        return plan
    folded = [str(name).casefold() for name in table.header]
    names = (str(name).casefold() for name in header)
    places = {at: folded.index(name) for at, name in enumerate(names) if folded.count(name) == 1}
    if not places.keys() >= {*plan.items, *plan.keys, *plan.properties}:
        return None
    moved: dict[str, Any] = {
        field: tuple(places[index] for index in getattr(plan, field))
        for field in ("items", "keys", "days", "properties")
    }
    cuts = {places[index]: own for index, own in plan.cuts.items()}
    return plan._replace(
        label=places.get(-1 if plan.label is None else plan.label), cuts=cuts, **moved
    )


def _has_items(table: Table, plan: Plan, known: Any) -> bool:
    """Whether a table without a header has its items where the plan has them, and no ids there."""
    if (
        plan.layout == "baskets"
        or max([*plan.items, *plan.keys, *plan.properties]) >= table.cells.width
    ):
        return False
    first = table.only(slice(100))
    return not any({*known} & {*first.column(index).cells()} for index in plan.keys)


def _check_widths(table: Table, plan: Plan) -> None:
    runs_on = plan.layout == "baskets" and not plan.between
    if isinstance(table.cells, Grid) and 0 < len(table.header) < table.cells.width and not runs_on:
        beyond = range(len(table.header), table.cells.width)
        offsets, cells = table.cells.entries(beyond, table.rows)
        wide = _ragged.sums(offsets, cells.where(lambda x: x is not None)) > 0
        if 0 < wide.mean() < 0.9:
            raise InputError(
                f"row {table.rows[int(np.argmax(wide))] + 1} has more cells than the header's "
                f"{len(table.header)}; put quotes round any name that holds the separator"
            )


def _without_other_rows(table: Table, plan: Plan) -> Table:
    """Drops empty lines, comments, and the header where it comes again in joined files."""
    index = (*plan.items, *plan.properties)[0]
    if isinstance(grid := table.cells, Grid):
        filled = _ragged.sums(grid.offsets, grid.all.where(lambda x: x is not None)) > 0
        if plan.layout == "onehot" and table.column(index).where(lambda x: x is None).mean() > 0.1:
            filled |= np.diff(grid.offsets) >= max(2, len(table.header))  # A basket with no items.
        table = table.only(filled[table.rows])
        firsts = table.column(0)
        is_comment = firsts.where(lambda x: isinstance(x, str) and x.startswith("# "))
        table = table.only(~is_comment | (is_comment.mean() > 0.2), "its comments")
    if not table.header or table.names[index] is None:
        return table
    column, header = table.column(index), list(table.header)
    if header[index] not in column.values or len(column.merged(lambda x: x).values) < 3:
        return table
    kept, again = (
        np.ones(len(table), np.bool_),
        np.flatnonzero(column.where(lambda x: x == header[index])),
    )
    kept[again] = [
        row[: len(header)] != header for row in table.cells.lists(table.only(again).rows)
    ]
    return table.only(kept)


def _entries(
    table: Table, plan: Plan, options: Options
) -> tuple[NDArray[Any] | None, Column, list[str]]:
    """Each item of each row with that row, which is None where each row has one. Then notes."""
    offsets, is_ragged = None, False
    if plan.layout == "long":
        entries = _unmixed(table, plan.items[0])
    elif plan.layout != "baskets":
        found = [np.flatnonzero(_present(table, index, plan)) for index in plan.items]
        codes = np.repeat(np.arange(len(found)), list(map(len, found)))
        own = [at + 1 if table.names[at] is None else table.names[at] for at in plan.items]
        labels = [None if x in options.not_item else x for x in own]
        return np.concatenate([codes[:0], *found]), Column(codes, labels), []
    elif plan.between:
        offsets, entries = _split(table, plan.items[0], plan.between)
        names.check_nan(offsets, entries, options)
    else:
        offsets, entries = table.cells.entries(plan.items, table.rows)
        is_ragged = len(table) < 2 or np.ptp(np.diff(offsets)) > 0
        entries = _without_last_figures(offsets, entries)
    is_padded = offsets is not None and (is_ragged or any(x in entries.values for x in ("0", 0)))
    values, notes = names.tidied(offsets if is_padded else None, entries, options)
    return (
        None if offsets is None else _ragged.owners(offsets),
        Column(entries.codes, values),
        notes,
    )


def _unmixed(table: Table, index: int) -> Column:
    """Refuses a data frame's column that has both lists and single values."""
    column = table.column(index)
    if any(isinstance(x, tuple) and x and isinstance(x[0], Record) for x in column.values):
        raise InputError(f"{table.title(index)} has lists of records; give each record a row")
    if {isinstance(x, tuple) for x in column.values if x is not None} == {True, False}:
        filled = column.where(lambda x: x is not None)
        is_list = column.where(lambda x: isinstance(x, tuple))
        if len(odd := np.flatnonzero(filled & (is_list != is_list[np.argmax(filled)]))):
            cell = column.values[column.codes[odd[0]]]
            raise InputError(
                f"{table.place(odd[0], index)} has {cell!r:.60}, unlike the rows above"
            )
    return column


def _without_last_figures(offsets: _ragged.Offsets, entries: Column) -> Column:
    """A row of words may end with its size or its price, in whichever column comes next."""
    first = entries.codes[: offsets[min(len(offsets) - 1, 200)]]
    cells = Column(first, entries.values).cells()
    figures = [x is not None and kinds.kind_of(x) in kinds.FIGURES for x in cells]
    if len(offsets) < 9 or not 0 < 2 * sum(figures) <= sum(x is not None for x in cells):
        return entries
    is_figure = entries.where(lambda x: x is not None and kinds.kind_of(x) in kinds.FIGURES)
    filled = np.flatnonzero(entries.where(lambda x: x is not None))
    lasts = filled[np.searchsorted(filled, offsets[1:]) - 1]
    if is_figure[lasts].mean() < 0.97 or is_figure.sum() > 1.2 * len(lasts):
        return entries
    codes = entries.codes.copy()
    codes[lasts[is_figure[lasts]]] = len(entries.values)
    return Column(codes, [*entries.values, None])


def _split(table: Table, index: int, between: str) -> tuple[_ragged.Offsets, Column]:
    if members := table.cells.members(index, table.rows):
        return members
    codes, values = _unmixed(table, index).merged(lambda x: x)
    grid = Grid(lists.split(value, between) for value in values)
    offsets, places = _ragged.taken(grid.offsets, codes)
    pieces = [None, *map(clean, lists.without_units(grid.all.values[1:]))]
    return offsets, Column(grid.all.codes[places], pieces)


def _present(table: Table, index: int, plan: Plan) -> NDArray[np.bool_]:
    codes, values = table.column(index).merged(lambda x: x)
    if plan.yes:
        return Column(codes, values).where(lambda x: x is not None and kinds.mark_of(x) == plan.yes)
    name = table.names[index]
    flags = [(x is not None and x == name == str(name)) or kinds.presence(x) for x in values]
    if None in flags:
        code = flags.index(None)
        raise InputError(
            f"{table.place(np.argmax(codes == code), index)} has {values[code]!r}, and a one-hot "
            "cell is like 1, 0 or true; mend that cell",
            [Choice("the column is no item", {"ignore_column": [table.option(index)]})],
        )
    return np.array(flags, np.bool_).take(codes)


def _property(table: Table, index: int, plan: Plan, options: Options) -> Column:
    """As `column=value`. A column that is only ever ticked, as in Weka's files, gives its name."""
    name = index + 1 if table.names[index] is None else table.names[index]

    def level(cell: Any) -> Any:
        is_gap = kinds.is_gap(cell) and cell != "None" and cell not in options.is_item
        is_whole = isinstance(cell, float) and cell.is_integer()
        return None if is_gap or cell in options.not_item else int(cell) if is_whole else cell

    column = bins.binned(table, index, plan.cuts[index]) if index in plan.cuts else None
    codes, values = column or table.column(index).merged(level)
    if values == [None, "t"] and not codes.all():
        return Column(codes, [None, str(name)])
    renamed = names.twins(values, dict(zip(values, np.bincount(codes).tolist(), strict=True)))
    return Column(codes, [None if x is None else f"{name}={renamed.get(x, x)}" for x in values])


def _gathered(
    table: Table,
    plan: Plan,
    baskets: NDArray[Any],
    is_kept: NDArray[np.bool_] | None,
    rows: NDArray[Any] | None,
    entries: Column,
    options: Options,
) -> Baskets:
    """The baskets of the rows that are kept, in the order in which they first appear."""
    codes, kept = entries.codes, None
    if is_kept is not None and not is_kept.all():
        kept, codes = np.flatnonzero(is_kept), codes[is_kept if rows is None else is_kept[rows]]
        rows = None if rows is None else (np.cumsum(is_kept) - 1)[rows[is_kept[rows]]]
        baskets = baskets[kept]
    if rows is None and len(baskets) and (baskets[1:] >= baskets[:-1]).all():
        offsets = np.flatnonzero(np.concatenate([[True], baskets[1:] != baskets[:-1], [True]]))
        firsts = offsets[:-1]
    else:
        firsts = np.full(int(baskets.max(initial=0)) + 1, len(baskets))
        firsts[baskets[::-1]] = np.arange(len(baskets))[::-1]
        ranks = np.argsort(np.argsort(firsts, kind="stable"))
        firsts = np.sort(firsts[firsts < len(baskets)])
        owners = ranks[baskets if rows is None else baskets[rows]]
        offsets = _ragged.running(np.bincount(owners, minlength=len(firsts)))
        codes = codes[np.argsort(owners, kind="stable")]
    found = Baskets(offsets, codes, entries.values, "")
    found._ids = keys.ids_of(table, plan, firsts if kept is None else kept[firsts])
    _check_plausible(found, table, plan, options)
    return found


def _check_plausible(found: Baskets, table: Table, plan: Plan, options: Options) -> None:
    sizes, anyway = np.diff(found._offsets), [Choice("that is so", {"layout": plan.layout})]
    is_free = not (options.layout or options.precedent)
    if is_free and len(found) >= _ENOUGH and sizes.max() < 2 and plan.layout != "onehot":
        raise InputError(f"as {_described(table, plan)}, no basket has two items", anyway)
    if is_free and len(found) == 1 and sizes[0] >= max(_ENOUGH, 2 * len(found.items)):
        raise InputError(f"as {_described(table, plan)}, there is only one basket", anyway)


def _line_of_sums(found: Baskets, table: Table, plan: Plan, options: Options) -> Any:
    """The label of the row that ends every basket of long form, if there is one."""
    if len(found) < _ENOUGH or plan.layout != "long" or plan.properties:
        return None
    lasts = found._codes[found._offsets[1:] - 1]
    usual = int(np.bincount(lasts[:1000]).argmax())
    name = found.items[usual]
    if name in options.sure_items() or (ending := np.count_nonzero(lasts == usual)) < 0.98 * len(
        lasts
    ):
        return None
    if ending < np.count_nonzero(found._codes == usual):
        return None
    if not kinds.TOTAL.search(str(name)):
        raise InputError(
            f"{name!r} in {table.title(plan.items[0])} ends every basket, as a line of sums would",
            [
                Choice("it is one", {"not_item": [name]}),
                Choice("it is an item", {"is_item": [name]}),
            ],
        )
    return name


def _described(table: Table, plan: Plan) -> str:
    def listed(columns: Any) -> str:
        return " and ".join(repr(table.option(index)) for index in columns)

    parts = [_LAYOUTS[plan.layout]] + [f"ids in {listed(plan.keys)}"] * bool(plan.keys)
    if plan.layout == "long" or plan.between:
        parts.append(f"items in {listed([*plan.items, *plan.properties])}")
    elif spare := sorted({*range(table.cells.width)} - {*plan.items, *plan.keys, *plan.properties}):
        parts.append(f"without column {listed(spare[:6])}" + " and more" * (len(spare) > 6))
    if plan.quantity is not None:
        parts.append(f"returns by {listed([plan.quantity])}")
    return ", ".join([*parts, *(f"without {note}" for note in table.notes)])
