"""Answers a query on baskets in the cheapest way, for the command and for Python alike.

Required items narrow the baskets before the search begins. For the top itemsets, short searches
find a threshold that gives just enough. The top rules, or those of given items, come from a search
over the rows (`_rule_search`), whose memory grows only with the rules that are kept. On dense rows
that search skips little, so the itemsets are listed and split instead if they are few enough.
"""

import itertools
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dots_mining._baskets import Baskets
from dots_mining._errors import TooLarge
from dots_mining._found import Found, subsets_of
from dots_mining._itemsets import Itemsets
from dots_mining._measures import RuleQuery
from dots_mining._query import Query
from dots_mining._rule_finding import suits_a_table, table_limits
from dots_mining._rule_search import search_rules
from dots_mining._rules import Rules
from dots_mining._running import Progress
from dots_mining._search import on_threads, probe
from dots_mining._sets import Sets
from dots_mining._summary import Summary
from dots_mining._task import Prepared, prepare

SWEPT_ITEMSETS = 10**7
_SPARE_ITEMSETS = 100_000  # Beyond the top ones, as it is quicker to list those than to try again.
_notes = logging.getLogger("dots_mining")


class Threshold(NamedTuple):
    """`itemsets` is None if there are more than ten million."""

    min_support: float
    min_count: int
    itemsets: int | None


def count_in(baskets: Baskets, query: Query, progress: Progress | None = None) -> Summary:
    _note_threshold(baskets, query)
    find = on_threads(prepare(baskets, query), progress)
    del baskets
    return find(query, None).summary()


def itemsets_in(
    baskets: Baskets, query: Query, top: int | None, limit: int, progress: Progress | None = None
) -> Itemsets:
    _note_threshold(baskets, query)
    precedent = baskets._as_precedent()
    if top and query.target != "maximal" and query.device == "cpu":
        itemsets = _most_frequent(baskets, query, top, limit, progress)
    else:
        own, whole = _prepared(baskets, query)
        del baskets
        itemsets = on_threads(own, progress)(query, limit).itemsets(on_threads(whole), whole)
        itemsets = itemsets._top(top) if top else itemsets
    itemsets._precedent = precedent
    return itemsets


def rules_in(
    baskets: Baskets, query: Query, asked: RuleQuery, limit: int, progress: Progress | None = None
) -> Rules:
    if query.target != "all" or query.device != "cpu" or not (asked.is_narrow() or query.require):
        return itemsets_in(baskets, query, None, limit, progress)._rules(asked, progress)
    _note_threshold(baskets, query)
    everything = query._replace(require=(), min_size=1)
    whole, rules = prepare(baskets, everything), None
    if not query.require:
        most = min(limit, table_limits(whole.task)[0])
        found, is_all = probe(whole, everything, most, progress, listing=False)
        if is_all and suits_a_table(found.summary(), whole.task):
            itemsets = on_threads(whole, progress)(query, limit).itemsets(on_threads(whole))
            rules = itemsets._rules(asked, progress)
    rules = search_rules(whole, query, asked, limit, progress) if rules is None else rules
    rules._precedent = baskets._as_precedent()
    return rules


def sweep_of(
    baskets: Baskets, query: Query, progress: Progress | None = None
) -> Iterator[Threshold]:
    shares = (step / 10**power for power in itertools.count(1) for step in (5, 2, 1))
    before = 0
    for share in itertools.chain([0.9, 0.8, 0.7, 0.6], shares):
        asked = query._replace(min_support=share, min_count=None)
        if (least := asked.least(len(baskets))) != before:
            found, is_all = probe(
                prepare(baskets, asked), asked, SWEPT_ITEMSETS, progress, listing=False
            )
            yield Threshold(share, before := least, found.count() if is_all else None)
            if least == 1 or not is_all:
                return


def note_if_empty(result: Itemsets | Rules | Summary) -> None:
    if not (result.itemsets if isinstance(result, Summary) else len(result)):
        kind = "rule" if isinstance(result, Rules) else "itemset"
        _notes.warning(
            f"No {kind} meets the thresholds. --sweep shows how many itemsets each gives."
        )


def _note_threshold(baskets: Baskets, query: Query) -> None:
    if query.min_support and len(baskets) > 1 and query.least(len(baskets)) == 1:
        _notes.warning(
            f"{100 * query.min_support:g}% of {len(baskets):,} baskets comes to one, so every "
            "subset of every basket is frequent."
        )


def _prepared(baskets: Baskets, query: Query) -> tuple[Prepared, Prepared]:
    """For the query, and for the same without its required items."""
    own = prepare(baskets, query)
    return own, prepare(baskets, query._replace(require=())) if query.require else own


def _most_frequent(
    baskets: Baskets, query: Query, top: int, limit: int, progress: Progress | None
) -> Itemsets:
    """Looks for a threshold that gives enough itemsets, but not very many more."""
    top = min(top, limit + 1)

    def at(least: int) -> tuple[Itemsets, bool]:
        asked = query._replace(min_count=least, min_support=None)
        found, is_all = probe(
            prepare(baskets, asked), asked, top + _SPARE_ITEMSETS, progress, listing=True
        )
        return found.itemsets(find, limit=limit), is_all

    def find(asked: Query, most: int | None) -> Found:
        return on_threads(prepare(baskets, asked))(asked, most)

    floor = query.least(len(baskets))
    low, high, few, many = floor - 1, max(floor, len(baskets)) + 1, None, None
    while high - low > 1:  # Too many are at `low` or above, and too few at `high`.
        itemsets, is_all = at(
            least := (low + high) // 2 if many is not None else max(floor, high // 2)
        )
        if not is_all:
            low, many = least, itemsets
        elif len(itemsets) < top and least > floor:
            high, few = least, itemsets
        else:
            return _within(itemsets._top(top), limit)
    assert many is not None
    # All of those above `low`, and then the first that have just that count.
    parts = [many._no_sets()] + (
        [] if few is None else [few._best(top).renamed(few._names, many._names)]
    )
    for sets in many._sets(_SPARE_ITEMSETS):
        parts.append(sets.take(np.flatnonzero(sets.counts == low)))
        if sum(len(each.counts) for each in parts) >= top:
            break
    best = many._only(Sets.joined(parts).take(np.arange(top)))
    lowest = query._replace(min_count=low, min_support=None)
    best._subsets = subsets_of(best.summary, lowest, find, limit)
    return _within(best, limit)


def _within(itemsets: Itemsets, limit: int) -> Itemsets:
    if len(itemsets) > limit:
        raise TooLarge(f"--top is over the limit of {limit:,} to list; give a higher --max-results")
    return itemsets
