"""`count` and `mine`."""

import contextlib
import math
import time
from decimal import Decimal
from typing import Any, NamedTuple

from dots_mining._baskets import Baskets
from dots_mining._errors import TooLarge
from dots_mining._itemsets import Chunks, Itemsets
from dots_mining._query import MAX_RESULTS, Algorithm, Query, Target, make_query, whole
from dots_mining._reading.sources import read
from dots_mining._search import Progress, Search
from dots_mining._summary import Counts, Summary
from dots_mining._task import Ranking, Task, prepare

_SIZING_S = 2.0  # How long a refused result is counted on, to tell its exact size.


def count(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    algorithm: Algorithm = "auto",
) -> Summary:
    """Count what `mine` would list, exactly, even if it is trillions of itemsets."""
    query = make_query(min_support, min_count, target, min_size, max_size, algorithm)
    return count_prepared(Prepared.of(read(data), query))


def mine(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    algorithm: Algorithm = "auto",
    max_results: int = MAX_RESULTS,
) -> Itemsets:
    """Find the itemsets that are in at least a share, or a number, of the baskets.

    `data` is whatever `read` takes or returns. `min_support` is like 0.01 or "1%". A closed itemset
    has no superset with the same support, and a maximal one has no frequent superset; the sizes
    then select among those. More than `max_results` itemsets raise TooLarge.

    A search of more than a second moves to the program's DOTS cluster. If it is killed there, the
    same call carries on where it stopped.
    """
    query = make_query(min_support, min_count, target, min_size, max_size, algorithm)
    limit = whole("max_results", max_results)
    return list_prepared(Prepared.of(read(data), query), limit)


class Prepared(NamedTuple):
    task: Task
    ranking: Ranking
    names: tuple[Any, ...]

    @staticmethod
    def of(baskets: Baskets, query: Query) -> "Prepared":
        return Prepared(*prepare(baskets, query), baskets.items)


def count_prepared(prepared: Prepared, progress: Progress | None = None) -> Summary:
    task = prepared.task
    counts = Counts(task.min_size, task.max_size)
    with contextlib.closing(Search(task, listing=False, progress=progress).results()) as results:
        for _, mined in results:
            counts.add(mined.tallies)
    return counts.summary(task.transactions, len(prepared.names))


def list_prepared(prepared: Prepared, limit: int, progress: Progress | None = None) -> Itemsets:
    task = prepared.task
    search = Search(task, listing=True, progress=progress)
    counts, chunks, deadline = Counts(task.min_size, task.max_size), Chunks(), math.inf
    with contextlib.closing(search.results()) as results:
        for part, mined in results:
            rows, entries = counts.add(mined.tallies)
            if counts.itemsets <= limit:
                chunks.add(part.start, mined.nodes, rows, entries)
            elif search.listing:
                search.listing, deadline = False, time.monotonic() + _SIZING_S
            elif time.monotonic() > deadline:
                raise _too_many(f"more than {_number(counts.itemsets)}", limit)
    if counts.itemsets > limit:
        raise _too_many(_number(counts.itemsets), limit)

    def subsets() -> Itemsets:
        everything = task._replace(target="all", min_size=1, max_size=max(summary.by_size))
        try:
            return list_prepared(prepared._replace(task=everything), limit)
        except TooLarge as error:
            raise TooLarge(f"rules need the support of every subset, and {error}") from None

    summary = counts.summary(task.transactions, len(prepared.names))
    complete = (task.target == "all" and task.min_size == 1) or not summary.itemsets
    labels, names = prepared.ranking.labels(prepared.names)
    shape = task.target != "all", task.min_size, task.max_size
    return Itemsets(summary, chunks, labels, names, shape, None if complete else subsets, limit)


def _too_many(size: str, limit: int) -> TooLarge:
    return TooLarge(
        f"there are {size} itemsets, over the limit of {limit:,} to list; raise the threshold, or "
        "give --max-size, --target closed or maximal, --summary (in Python, `count`), or a higher "
        "--max-results"
    )


def _number(count: int) -> str:
    return f"{count:,}" if count < 10**21 else f"{Decimal(count):.3g}"
