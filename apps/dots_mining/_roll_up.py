"""Replaces each item by its category, from a mapping or a table."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dots_mining import _ragged
from dots_mining._baskets import Baskets, clean
from dots_mining._errors import Choice, InputError, InputWarning
from dots_mining._options import Name, Options, Precedent, find, show
from dots_mining._query import several
from dots_mining._reading import kinds
from dots_mining._reading.names import plain
from dots_mining._reading.sources import naming, table_of
from dots_mining._reading.tables import Table

Categories = Mapping[Any, tuple[Any, ...]]  # By the `plain` spelling of each item.


def categories_in(source: Any, column: Name | None, baskets: Baskets) -> Categories:
    if isinstance(source, Mapping):
        pairs = [(item, each) for item, own in source.items() for each in several(own)]
    else:
        earlier = baskets._as_precedent()
        with naming(source):
            pairs = _pairs(table_of(source, Options(precedent=earlier)), column, baskets.items)
    found: dict[str, dict[Any, None]] = {}
    for item, category in pairs:
        if not kinds.is_gap(category := clean(category)):
            found.setdefault(plain(str(clean(item))), {})[category] = None
    return {item: tuple(own) for item, own in found.items()}


def _pairs(table: Table, wanted: Name | None, items: Sequence[Any]) -> list[tuple[Any, Any]]:
    """The items are in the column that has most of them. A header names none, so does no harm."""
    columns = [table.column(index).cells() for index in range(table.cells.width)]
    known = {plain(str(item)) for item in items}
    has_item = [[x is not None and plain(str(x)) in known for x in cells] for cells in columns]
    counts = [
        len({x for x, has in zip(*pair, strict=True) if has})
        for pair in zip(columns, has_item, strict=True)
    ]
    if not any(counts):
        raise InputError(f"no column has any of the baskets' items, such as {show(items, 3)}")
    index = counts.index(max(counts))
    first = has_item[index].index(True)
    above = [
        row
        for row in table.cells.lists(table.rows[: min(first, 30)])
        if sum(x is not None for x in row) > 1
    ]
    names = [*(table.header or next(iter(above), ())), *[None] * len(columns)][: len(columns)]
    others = [at for at, cells in enumerate(columns) if at != index and any(cells[first:])]
    worded = [
        at for at in others if kinds.usual_kind(columns[at][first:][:300]) in ("word", "code")
    ]
    others = [find(names, wanted)] if wanted is not None else worded or others
    if len(others) != 1:
        choices = [
            Choice(f"they are like {columns[at][first]!r}", {"roll_up_column": names[at] or at + 1})
            for at in others
        ]
        raise InputError(
            f"{'several columns' if others else 'no column'} could hold the categories", choices
        )
    return list(zip(columns[index], columns[others[0]], strict=True))


def rolled_up(baskets: Baskets, categories: Categories, *, is_later: bool = False) -> Baskets:
    """Items without a category keep their names."""
    own = {item: categories.get(plain(str(item)), ()) for item in baskets.items}
    properties = {
        x
        for name, items in baskets._columns.items()
        for x in items
        if str(x).startswith(f"{name}=")
    }
    lacking = [item for item in own if not own[item] and item not in properties]
    if lacking and not is_later:
        if len(lacking) + len(properties) == len(own):
            raise InputError(f"none of the items has a category, not even {show(lacking, 3)}")
        text = f"{len(lacking):,} items have no category, and keep their names: {show(lacking, 5)}"
        warnings.warn(text, InputWarning, stacklevel=3)
    own = {item: names or (item,) for item, names in own.items()}
    firsts = _ragged.running(np.array([len(names) for names in own.values()], np.int64))
    offsets, codes = _ragged.taken(firsts, baskets._codes)
    found = baskets._renamed(
        offsets[baskets._offsets], codes, [x for names in own.values() for x in names]
    )
    found._columns = {
        column: tuple(dict.fromkeys(x for item in items for x in own[item]))
        for column, items in baskets._columns.items()
    }
    earlier: Precedent = baskets._as_precedent()
    found._precedent = earlier._replace(categories=categories)
    found.layout += ", rolled up"
    return found
