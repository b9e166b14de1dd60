"""What a terminal shows: a progress bar, and a table of the best results."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from dots_mining import _found
from dots_mining._baskets import name_order
from dots_mining._itemsets import Itemsets
from dots_mining._measures import USUAL
from dots_mining._rules import Rules

SHOWN = 20


@contextlib.contextmanager
def progress_bar() -> Iterator[_found.Progress]:
    columns = "Mining", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    screen = Console(stderr=True)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda share: bar.update(task, completed=share)


def show(result: Itemsets | Rules, top: int | None) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    if isinstance(result, Rules):
        best = result._top(top or SHOWN)
        more = [x for x in dict.fromkeys([result._by, *result._more]) if x not in USUAL[:3]]
        heads = ["Baskets", "Support", "Confidence", "Lift", *map(str.capitalize, more)]
        _columns(table, ["If a basket has", "it also has"], heads)
        for rule, *values in zip(best, *best._measures(best._found, more)[1:], strict=True):
            sides = _items(rule.antecedents), _items(rule.consequents)
            shares = f"{rule.support:.2%}", f"{rule.confidence:.1%}"
            table.add_row(
                *sides,
                f"{rule.count:,}",
                *shares,
                f"{rule.lift:.2f}",
                *(f"{x:.4g}" for x in values),
            )
        kind = f"rules, by {result._by}"
    else:
        _columns(table, ["Itemset"], ["Baskets", "Support"])
        for itemset in result._top(top or SHOWN):
            table.add_row(_items(itemset.items), f"{itemset.count:,}", f"{itemset.support:.2%}")
        kind = "itemsets, by support"
    console = Console(highlight=False)
    if not len(result):
        return
    console.print(table)
    if table.row_count < len(result):
        console.print(f"The top {table.row_count} of {len(result):,} {kind}. -o FILE writes all.")


def _columns(table: Table, texts: list[str], numbers: list[str]) -> None:
    for name in texts:
        table.add_column(name, overflow="fold")
    for name in numbers:
        table.add_column(name, justify="right", no_wrap=True)


def _items(items: Iterable[Any]) -> Text:
    names = (str(item) for item in sorted(items, key=name_order))
    return Text(", ".join(x if x.isprintable() and "," not in x else repr(x) for x in names))
