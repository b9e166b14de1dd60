"""`read`, and reading later baskets as earlier ones were."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from dots_mining._baskets import Baskets
from dots_mining._errors import InputError
from dots_mining._options import Bins, Layout, Name, Options, Precedent, show
from dots_mining._query import several
from dots_mining._reading.names import plain
from dots_mining._reading.sources import naming, read_with
from dots_mining._roll_up import categories_in, rolled_up


def read(
    source: Any,
    *,
    layout: Layout | None = None,
    transaction_column: Name | Sequence[Name] | None = None,
    item_column: Name | Sequence[Name] | None = None,
    quantity_column: Name | None = None,
    ignore_column: Name | Sequence[Name] | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    sheet: Name | Sequence[Name] | None = None,
    yes: Any = None,
    is_item: Any = None,
    not_item: Any = None,
    bins: Mapping[Name, Bins] | None = None,
    roll_up: Any = None,
    roll_up_column: Name | None = None,
) -> Baskets:
    """Read baskets once, to mine them at any threshold.

    The source is a path, a binary file, an iterable of baskets, a pandas, Polars or Arrow table, or
    a dense or sparse matrix. The layout is found from the data. If that is in doubt, an InputError
    gives the call for each reading. A column is given by name, or by number from 1.

    Several item columns, in a list, give items like `Period=morning` beside the products. `bins`
    does so for numbers, as in `{"age": 3}` for bins of equal frequency, or `{"age": [18, 65]}`.
    `roll_up` replaces each item by its category, from a mapping, a table or a file.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    given.pop("source", None)
    lists = ("transaction_column", "item_column", "ignore_column", "sheet", "is_item", "not_item")
    own: dict[str, Any] = {name: several(x) if name in lists else x for name, x in given.items()}
    try:
        baskets = read_with(source, Options(**{x: own[x] for x in Options._fields if x in own}))
        if roll_up is None and roll_up_column is not None:
            raise ValueError("roll_up_column needs roll_up")
        if roll_up is not None:
            baskets = rolled_up(baskets, categories_in(roll_up, roll_up_column, baskets))
    except InputError as error:
        error.given = given | {"source": source if isinstance(source, str | os.PathLike) else None}
        raise
    return baskets


def read_like(source: Any, precedent: Precedent | None) -> Baskets:
    """Under the same header, each column has its earlier role. Any other source is read afresh."""
    if isinstance(source, Baskets) or precedent is None:
        baskets = read(source)
    else:
        earlier = precedent.options
        texts = {"yes": earlier.yes, "is_item": earlier.is_item, "not_item": earlier.not_item}
        baskets = read_with(source, Options(precedent=precedent)._replace(**texts))  # type: ignore[arg-type]
        known = {plain(str(x)) for x in (*precedent.items, *precedent.categories)}
        is_file = isinstance(source, str | os.PathLike)
        if (
            is_file
            and baskets.items
            and not any(plain(str(item)) in known for item in baskets.items)
        ):
            with naming(source):
                raise InputError(
                    f"it has none of the rules' items, but {show(baskets.items, 3)}, read as "
                    f"{baskets.layout}; give it the columns of the baskets that were mined"
                )
    is_rolled_up = baskets._precedent and baskets._precedent.categories
    if precedent and precedent.categories and not is_rolled_up and baskets.items:
        return rolled_up(baskets, precedent.categories, is_later=True)
    return baskets
