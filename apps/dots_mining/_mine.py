"""`count`, `mine`, `rules` and `sweep`."""

from collections.abc import Sequence
from typing import Any

from dots_mining import _asking
from dots_mining._asking import Threshold
from dots_mining._found import Finder
from dots_mining._itemsets import Itemsets
from dots_mining._measures import Measure, make_rule_query
from dots_mining._options import Options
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
from dots_mining._read import read
from dots_mining._rules import Rules
from dots_mining._summary import Summary

Failures = float | str | Sequence[float | str] | None


def count(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    require: Any = None,
    exclude: Any = None,
    algorithm: Algorithm = "auto",
    device: Device = "cpu",
    fault_tolerance: Mode | None = None,
    ranks: int | None = None,
    inject_failure: Failures = None,
) -> Summary:
    """Count what `mine` would list, exactly, even if it is trillions of itemsets."""
    choice = target, min_size, max_size, algorithm, device, require, exclude
    query = make_query(min_support, min_count, *choice)
    if find := _on_ranks(data, query, fault_tolerance, ranks, inject_failure):
        summary = find(query, None).summary()
    else:
        summary = _asking.count_in(read(data), query)
    _asking.note_if_empty(summary)
    return summary


def mine(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    require: Any = None,
    exclude: Any = None,
    algorithm: Algorithm = "auto",
    device: Device = "cpu",
    fault_tolerance: Mode | None = None,
    ranks: int | None = None,
    inject_failure: Failures = None,
    top: int | None = None,
    max_results: int = MAX_RESULTS,
) -> Itemsets:
    """Find the itemsets that are in at least a share, or a number, of the baskets.

    `data` is whatever `read` takes or returns. `min_support` is like 0.01 or "1%". A closed itemset
    has no superset with the same support, and a maximal one has no frequent superset; the sizes
    then select among those. More than `max_results` itemsets raise TooLarge.

    Each itemset has all the items of `require`, and the data is mined as if it had none of
    `exclude`. `top` keeps that many, by falling support, and needs no threshold.

    A search of more than a second moves to the program's DOTS cluster. If it is killed there, the
    same call carries on where it stopped. With a `device`, it runs on the cluster's cards.

    With `fault_tolerance`, each of `ranks` slots reads only its share of a file, and the others
    carry on if one is lost. What was recovered is logged as a warning. `inject_failure` is a drill,
    which really kills a rank after that share of its baskets.
    """
    top, limit = None if top is None else whole("top", top), whole("max_results", max_results)
    choice = target, min_size, max_size, algorithm, device, require, exclude
    query = make_query(min_support, min_count, *choice, None if fault_tolerance else top)
    if find := _on_ranks(data, query, fault_tolerance, ranks, inject_failure):
        itemsets = find(query, limit).itemsets(find)
        itemsets = itemsets._top(top) if top else itemsets
    else:
        itemsets = _asking.itemsets_in(read(data), query, top, limit)
    _asking.note_if_empty(itemsets)
    return itemsets


def rules(
    data: Any,
    *,
    min_support: float | str | None = None,
    min_count: int | None = None,
    min_size: int = 1,
    max_size: int | None = None,
    require: Any = None,
    exclude: Any = None,
    min_confidence: float | str = 0,
    min_lift: float = 0,
    top: int | None = None,
    by: Measure = "lift",
    antecedents: Any = None,
    consequents: Any = None,
    max_consequents: int | None = None,
    drop_redundant: bool = False,
    significance: float | str | None = None,
    measures: str | Sequence[str] = (),
    max_results: int = MAX_RESULTS,
) -> Rules:
    """As `mine(...).rules(...)`, but for `top` or for given items it lists no itemsets on the way.

    So it also works where those are far too many, and `top` needs no threshold.
    """
    sides = antecedents, consequents, max_consequents
    asked = make_rule_query(
        min_confidence, min_lift, top, by, *sides, drop_redundant, significance, measures
    )
    query = make_query(
        min_support, min_count, "all", min_size, max_size, "auto", "cpu", require, exclude, top
    )
    found = _asking.rules_in(read(data), query, asked, whole("max_results", max_results))
    _asking.note_if_empty(found)
    return found


def sweep(
    data: Any,
    *,
    target: Target = "all",
    min_size: int = 1,
    max_size: int | None = None,
    require: Any = None,
    exclude: Any = None,
) -> list[Threshold]:
    """How many itemsets each of a falling series of thresholds gives, until they are very many."""
    query = make_query(None, 1, target, min_size, max_size, "auto", "cpu", require, exclude)
    return list(_asking.sweep_of(read(data), query))


def _on_ranks(
    data: Any, query: Query, mode: Mode | None, ranks: int | None, failures: Failures
) -> Finder | None:
    if mode is None:
        if ranks is not None or failures is not None:
            raise ValueError("ranks and inject_failure need fault_tolerance, such as 'amft'")
        return None
    if query.device != "cpu":
        raise ValueError("fault_tolerance works on processors, so it takes no device")
    if query.require:
        raise ValueError("fault_tolerance mines all the baskets, so it takes no require")
    from dots_mining._ranks import blocks, gang

    return gang.on_gang(blocks.cut(data, Options())[0], mode, ranks, failures)
