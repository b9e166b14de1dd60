"""Gathers the readings that a table and the options allow, and takes the one that clearly wins.

Each reading is scored on a sample of the rows. If the best is not well ahead of the next, the error
offers each rival with just the options that set it apart.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dots_mining._errors import Choice, InputError
from dots_mining._options import Options, Plan, Reading, find, show
from dots_mining._reading import kinds, lists, long_form, row_forms
from dots_mining._reading.names import plain
from dots_mining._reading.profiles import Profile, comes_in_runs, runs
from dots_mining._reading.tables import Grid, Table

SAMPLE_ROWS = 20_000
_MORE_ROWS = 400_000  # For shuffled rows, where a small sample has few of any one basket.
_PROFILED = 64  # Further columns of ragged rows can only hold items.
_CLEARLY = 1.5
_LEAST = 0.02
_MOST_OFFERS = 4


def choose(table: Table, options: Options) -> Plan:
    readings = weigh(table, options, SAMPLE_ROWS)
    if len(table) > SAMPLE_ROWS and not (readings and _is_settled(readings[0], table)):
        readings = weigh(table, options, _MORE_ROWS)
    is_close = len(readings) > 1 and readings[1].score * _CLEARLY > readings[0].score
    if not readings or (is_close and readings[0].score < 0.08 and not options.layout):
        start = show(table.header or table.cells.lists(table.rows[:1])[0])
        raise InputError(
            f"no column looks like {'flags' if options.layout == 'onehot' else 'items in baskets'} "
            f"among {start}; name the columns with --transaction-column and --item-column, or "
            "give --layout"
        )
    rivals = [each.plan for each in readings if each.score * _CLEARLY**2 > readings[0].score]
    if not (options.item_column or options.precedent):
        _check_for_items(rivals if is_close else rivals[:1], table)
    if is_close:
        offers = [_offer(plan, rivals, table, options) for plan in rivals[:_MOST_OFFERS]]
        raise InputError("it can be read in more than one way", offers)
    return readings[0].plan


def _check_for_items(plans: Sequence[Plan], table: Table) -> None:
    """Refuses an export without products, whose best readings take figures for the items."""
    sample, found = table.only(slice(SAMPLE_ROWS)), {}
    for plan in plans:
        if plan.layout != "long":
            return
        index = plan.items[0]
        column = Profile(index, table.names[index], sample.column(index))
        if column.kind not in kinds.FIGURES:
            return
        keys = (Profile(at, None, sample.column(at)) for at in plan.keys)
        if not (measure := long_form.measure_in(column, long_form.given_key([*keys], []).codes)):
            return
        found[index] = measure
    raise InputError(
        "no column looks like products: "
        + " and ".join(f"{table.title(at)} looks like {x}" for at, x in found.items())
        + "; export the products too, or name their column with --item-column",
        [
            Choice(f"the items are in {table.title(at)}", {"item_column": [table.option(at)]})
            for at in found
        ],
    )


def _is_settled(best: Reading, table: Table) -> bool:
    """Whether more rows would tell no more, as they do where a basket's rows lie far apart."""
    if best.plan.layout != "long":
        return best.plan.layout == "baskets" or best.score >= 1
    ids = table.cells.ids(best.plan.keys[0], table.rows[:SAMPLE_ROWS])
    return bool(runs(ids).max() < 0.9 * len(ids))


def weigh(table: Table, options: Options, most_rows: int) -> list[Reading]:
    """The best comes first."""
    width = _profiled_width(table)
    sample = table.only(slice(min(most_rows, max(200, 25 * most_rows // width))))
    if isinstance(grid := sample.cells, Grid):
        sample = sample.only(np.diff(grid.offsets)[sample.rows] > 0)
    names = table.names
    given = [find(names, name) for name in options.columns()]
    if len({*given}) < len(given):
        raise InputError("one column is given for two purposes")

    def profile(index: int) -> Profile:
        codes, values = column = sample.column(index)
        if options.not_item or options.is_item:
            codes, values = column.merged(lambda x: _disguised(x, options))
        if (
            names[index] is not None
            and len(set(names)) > 1
            and names[index] in values[: _PROFILED * 4096]
        ):
            column = column._replace(codes=codes, values=values).merged(lambda x: x)
            if len(column.values) > 3:  # The header again, where files were joined.
                codes, values = column.merged(lambda x: None if x == names[index] else x)
        return Profile(index, names[index], column._replace(codes=codes, values=values))

    binned = [find(names, name) for name in options.bins]
    keys = [profile(find(names, name)) for name in options.transaction_column]
    items = [profile(at) for x in options.item_column if (at := find(names, x)) not in binned]
    free = [profile(index) for index in range(width) if index not in given]
    both = sorted([*free, *items], key=lambda each: each.index)
    found: list[Reading] = []
    by_rows: list[Reading] = []
    if options.layout in (None, "baskets"):
        by_rows += row_forms.across(both, sample, options)
    is_plain = not (given or table.header) and any(x.score == row_forms.CERTAIN for x in by_rows)
    if options.layout in (None, "long") and not is_plain:
        beside = sorted([*free, *map(profile, binned)], key=lambda each: each.index)
        found += (
            x for x in long_form.readings(beside, keys, items) if x.plan.items[0] not in binned
        )
    if options.layout in (None, "baskets") and not is_plain:
        by_rows += row_forms.in_one_cell(items or free, free)
    if options.layout in (None, "onehot") and not is_plain:
        by_rows += row_forms.flags(both, sample, options)
    if options.layout in (None, "categories") and not is_plain:
        by_rows += row_forms.properties(items or free, sample, options)
    # Cells that are lists are not names, and sure items leave little room for properties.
    listed = {x.plan.items for x in by_rows if x.plan.between and x.score > 1}
    found = [x._replace(score=x.score * (0.2 if x.plan.items in listed else 1)) for x in found]
    if found and not (given or options.layout):
        best, columns = max(found, key=lambda each: each.score), {x.index: x for x in free}
        if long_form.may_be_chance(columns[best.plan.keys[0]], columns[best.plan.items[0]]):
            by_rows = [
                x._replace(score=max(x.score, best.score))
                if x.plan.layout == "baskets" and len(x.plan.items) == width
                else x
                for x in by_rows
            ]
    is_long = any(x.score >= 1 for x in found) or any(
        x.score >= 0.5 for x in by_rows if x.plan.layout == "baskets"
    )
    for score, plan in by_rows:
        plan = _with_keys(_with_items(plan, items), keys, free)
        if plan.layout == "baskets" and not plan.between:
            plan = plan._replace(items=(*plan.items, *range(width, table.cells.width)))
        if options.layout == "baskets":  # A column of lists is asked for by its name.
            score += 0.1 * (bool(plan.between) == bool(items))
        found.append(Reading(score * (0.4 if is_long and plan.layout == "categories" else 1), plan))
    if known := {plain(str(x)) for x in options.precedent.items} if options.precedent else None:
        found = [Reading(x.score * _known_share(x.plan, both, known), x.plan) for x in found]
    least = 0 if options.layout or given or known else _LEAST
    return sorted(
        (
            Reading(max(score, 1e-9), plan._replace(properties=(*plan.properties, *binned)))
            for score, plan in found
            if score > least or (options.layout and not plan.between)
        ),
        key=lambda each: -each.score,
    )


def _known_share(plan: Plan, columns: Sequence[Profile], known: set[str]) -> float:
    """A few later baskets have little shape, but their items were seen before."""
    own = [each for each in columns if each.index in (plan.items or plan.properties)]
    if plan.layout == "categories":
        found = [f"{each.name}={value}" for each in own for value in each.examples]
    elif plan.layout == "onehot":
        found = [each.name for each in own]
    else:
        found = [
            x
            for each in own
            for cell in each.examples
            for x in lists.split(cell, plan.between or "\0")
        ]
    return 0.1 + 30 * (sum(plain(str(x)) in known for x in found) / max(1, len(found))) ** 2


def _disguised(cell: Any, options: Options) -> Any:
    """So that a profile takes a text for a gap, or for none, as the options say."""
    if cell in options.not_item:
        return None
    return f"{cell} " if cell in options.is_item and kinds.is_gap(cell) else cell


def _profiled_width(table: Table) -> int:
    if not isinstance(grid := table.cells, Grid):
        return grid.width
    usual = int(np.median(np.diff(grid.offsets)[table.rows[:SAMPLE_ROWS]]))
    return min(grid.width, max(_PROFILED, len(table.header), min(usual, 2000)))


def _with_items(plan: Plan, items: Sequence[Profile]) -> Plan:
    """Given columns narrow the plan's own. Those that are not among them become properties."""
    given = tuple(each.index for each in items)
    if not given or plan.layout == "categories":
        return plan._replace(properties=given or plan.properties)
    own = tuple(index for index in plan.items if index in given) or plan.items
    return plan._replace(items=own, properties=tuple(x for x in given if x not in own))


def _with_keys(plan: Plan, keys: Sequence[Profile], free: Sequence[Profile]) -> Plan:
    """Finds the ids of rows that are baskets, or that together make one."""
    spare = [each for each in free if each.index not in (*plan.items, *plan.properties)]
    if keys:
        key = long_form.given_key(keys, spare)
        return plan._replace(keys=key.columns, days=key.days)
    chosen = [each for each in free if each.index in plan.items]
    # Dummies of long form have one flag in each row.
    is_dummies = plan.layout == "onehot" and bool(
        np.all(sum(np.array([*map(kinds.presence, x.values)], bool)[x.codes] for x in chosen) == 1)
    )
    ids = [x for x in spare if x.kind in ("number", "code") and x.filled > 0.5 and not x.is_flag]
    ids.sort(key=lambda each: (not kinds.hints(kinds.TRANSACTION, each.name), each.name is None))
    for column in ids:
        is_named = kinds.hints(kinds.TRANSACTION, column.name)
        is_together = comes_in_runs(column.codes) and runs(column.codes).max() == column.distinct
        if is_together and (is_named or is_dummies) and plan.layout != "categories":
            return plan._replace(keys=(column.index,))
        if column.is_unique or is_named:
            return plan._replace(label=column.index)
    return plan


def _offer(plan: Plan, rivals: Sequence[Plan], table: Table, options: Options) -> Choice:
    """Says what sets this reading apart from its rivals, and sets just that."""

    def differs(part: Any) -> bool:
        return any(part(each) != part(plan) for each in rivals)

    def example(index: int) -> str:
        cells = table.only(slice(200)).column(index).cells()
        return f"{table.title(index)} ({show([*dict.fromkeys(filter(None, cells))][:3])})"

    parts: list[str] = []
    given: dict[str, Any] = {}
    if differs(lambda x: (x.layout, bool(x.between))):
        given["layout"] = plan.layout
        parts.append(_LAYOUTS[plan.layout])
    if plan.layout == "long" and differs(lambda x: x.keys) and not options.transaction_column:
        given["transaction_column"] = list(map(table.option, plan.keys))
        parts.append(f"a basket is told by {' and '.join(map(example, plan.keys))}")
    if (plan.layout == "long" or plan.between) and differs(lambda x: x.items):
        given["item_column"] = [table.option(plan.items[0])] * (not options.item_column)
        parts.append(f"the items are in {example(plan.items[0])}")
    if plan.yes and differs(lambda x: x.yes):
        given["yes"] = plan.yes
        parts.append(f"{plan.yes!r} means yes")
    return Choice(", and ".join(parts), {x: y for x, y in given.items() if y})


_LAYOUTS = {
    "baskets": "each row lists a basket's items",
    "long": "each row is one item of a basket",
    "onehot": "each column is an item",
    "categories": "each column is a property, with items like colour=red",
}
