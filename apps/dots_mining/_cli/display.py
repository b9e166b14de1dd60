"""What a terminal shows: a progress bar, and a table of the best results."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from dots_mining import _running
from dots_mining._itemsets import Itemsets
from dots_mining._reports import Result
from dots_mining._rules import Rules

SHOWN = 20
_TEXTS = {
    "itemset": "Itemset",
    "antecedents": "If a basket has",
    "consequents": "it also has",
    "basket": "Basket",
    "items": "Items",
    "item": "Add",
}
_FORMS = {"count": ",", "support": ".2%", "confidence": ".1%", "lift": ".2f"}


@contextlib.contextmanager
def progress_bar() -> Iterator[_running.Progress]:
    columns = "Mining", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    screen = Console(stderr=True)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda share: bar.update(task, completed=share)


def show(result: Result, top: int | None) -> None:
    if not len(result):
        return
    order, names = "The first", result._schema().names
    if isinstance(result, Rules | Itemsets):
        batches, order = result._top(top or SHOWN)._batches(), "The top"
    else:
        batches = result._page(SHOWN).batches
    hidden = {"leverage", "conviction", "later_count", "later_support"}
    hidden -= {result._by} if isinstance(result, Rules) else set()
    hidden |= {"consequents", "support"} if "item" in names else set()
    names = [name for name in names if name not in hidden]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for name in names:
        if head := _TEXTS.get(name):
            table.add_column(
                "since it has" if "item" in names[:2] and name == "antecedents" else head,
                overflow="fold",
            )
        else:
            head = "Baskets" if name == "count" else name.replace("_", " ").capitalize()
            table.add_column(head, justify="right", min_width=max(map(len, head.split())))
    for row in (row for batch in batches for row in batch.to_pylist()):
        table.add_row(*(_cell(name, row[name]) for name in names))
    console = Console(highlight=False)
    console.print(table)
    if table.row_count < len(result):
        by = f", by {getattr(result, '_by', 'support')}" * (order == "The top")
        console.print(
            f"{order} {table.row_count} of {len(result):,} {result._kind}{by}. -o FILE writes all."
        )


def _cell(name: str, value: Any) -> Text:
    if name in _TEXTS:
        texts = map(str, value if isinstance(value, list) else [value])
        return Text(", ".join(x if x.isprintable() and "," not in x else repr(x) for x in texts))
    if isinstance(value, bool):
        return Text("yes" if value else "no")
    form = _FORMS.get(name.removeprefix("later_"), ".4g")
    return Text("" if math.isnan(value) else format(value, form))
