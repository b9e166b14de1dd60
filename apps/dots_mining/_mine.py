"""`count` and `mine`."""

from collections.abc import Sequence
from typing import Any

from dots_mining._found import Finder
from dots_mining._itemsets import Itemsets
from dots_mining._query import (
    MAX_RESULTS,
    Algorithm,
    Device,
    Mode,
    Query,
    Target,
    make_query,
    whole,
)
from dots_mining._reading.cells import Options
from dots_mining._reading.sources import read
from dots_mining._search import on_threads
from dots_mining._summary import Summary
from dots_mining._task import prepare

Failures = float | str | Sequence[float | str] | None


def count(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    algorithm: Algorithm = "auto",
    device: Device = "cpu",
    fault_tolerance: Mode | None = None,
    ranks: int | None = None,
    inject_failure: Failures = None,
) -> Summary:
    """Count what `mine` would list, exactly, even if it is trillions of itemsets."""
    query = make_query(min_support, min_count, target, min_size, max_size, algorithm, device)
    return _finder(data, query, fault_tolerance, ranks, inject_failure)(query, None).summary()


def mine(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    algorithm: Algorithm = "auto",
    device: Device = "cpu",
    fault_tolerance: Mode | None = None,
    ranks: int | None = None,
    inject_failure: Failures = None,
    max_results: int = MAX_RESULTS,
) -> Itemsets:
    """Find the itemsets that are in at least a share, or a number, of the baskets.

    `data` is whatever `read` takes or returns. `min_support` is like 0.01 or "1%". A closed itemset
    has no superset with the same support, and a maximal one has no frequent superset; the sizes
    then select among those. More than `max_results` itemsets raise TooLarge.

    A search of more than a second moves to the program's DOTS cluster. If it is killed there, the
    same call carries on where it stopped. With a `device`, it runs on the cluster's cards.

    With `fault_tolerance`, each of `ranks` slots reads only its share of a file, and the others
    carry on if one is lost. What was recovered is logged as a warning. `inject_failure` is a drill,
    which really kills a rank after that share of its baskets.
    """
    query = make_query(min_support, min_count, target, min_size, max_size, algorithm, device)
    limit = whole("max_results", max_results)
    find = _finder(data, query, fault_tolerance, ranks, inject_failure)
    return find(query, limit).itemsets(find)


def _finder(
    data: Any, query: Query, mode: Mode | None, ranks: int | None, failures: Failures
) -> Finder:
    if mode is None:
        if ranks is not None or failures is not None:
            raise ValueError("ranks and inject_failure need fault_tolerance, such as 'amft'")
        baskets = read(data)
        return on_threads(*prepare(baskets, query), baskets.items)
    if query.device != "cpu":
        raise ValueError("fault_tolerance works on processors, so it takes no device")
    from dots_mining._ranks import blocks, gang

    return gang.on_gang(blocks.cut(data, Options())[0], mode, ranks, failures)
