"""Thresholds, refusals, tables and rules, from Python."""

import math

import numpy as np
import pandas as pd
import pytest
from mlxtend.frequent_patterns import association_rules, fpgrowth
from mlxtend.preprocessing import TransactionEncoder

from baskets import brute_force, listed, random_baskets
from dots_mining import Summary, TooLarge, count, mine

BASKETS = [[f"i{item}" for item in each] for each in random_baskets(300, 12, 4, seed=1, skew=1)]
BASKETS += [["tea", "jam", "i0"]] * 20
MEASURES = ["support", "confidence", "lift", "leverage", "conviction"]


def by_sides(frame):
    rows = frame[MEASURES].to_numpy().tolist()
    return dict(zip(zip(frame.antecedents, frame.consequents, strict=True), rows, strict=True))


def mlxtend_itemsets(min_support):
    encoder = TransactionEncoder().fit(BASKETS)
    frame = pd.DataFrame(encoder.transform(BASKETS), columns=encoder.columns_)
    return fpgrowth(frame, min_support, use_colnames=True)


@pytest.mark.parametrize("share", [0.28, "0.28", "28%", " 28 % ", np.float32(0.28), "7/25"])
def test_seven_of_twenty_five_meet_the_threshold(share):
    baskets = [["seven"]] * 7 + [["six"]] * 6 + [[]] * 12
    assert listed(mine(baskets, min_support=share)) == {frozenset(["seven"]): 7}


@pytest.mark.parametrize(
    "query",
    [
        {},
        {"min_support": 0.1, "min_count": 2},
        *({"min_support": each} for each in (0, -0.1, 1.01, 5, "101%", "x", math.nan, True)),
        *({"min_count": each} for each in (0, -1, 0.5, "3", True)),
        {"min_count": 1, "min_size": 3, "max_size": 2},
        {"min_count": 1, "max_size": 0},
        {"min_count": 1, "target": "largest"},
        {"min_count": 1, "algorithm": "apriori"},
    ],
)
def test_a_bad_query_is_refused(query):
    with pytest.raises(ValueError, match=r"min_|max_size|target|algorithm"):
        count(BASKETS, **query)


@pytest.mark.parametrize("baskets", [[], [[], []], [["rare"], []]])
def test_nothing_frequent_gives_empty_results(baskets):
    items = sum(map(len, baskets))
    assert count(baskets, min_support=0.9) == Summary(len(baskets), items, 0, {}, 0)
    itemsets = mine(baskets, min_support=0.9)
    for result in (itemsets, itemsets.rules(0.5), itemsets.rules(0.5, top=1)):
        assert len(result) == len(result.to_arrow()) == len(result.to_pandas()) == 0
        assert list(result) == []


def test_tables_hold_what_iteration_gives():
    itemsets = mine(BASKETS, min_count=5)
    rows = itemsets.to_arrow().to_pylist()
    assert [(set(x["itemset"]), x["count"], x["support"]) for x in rows] == list(itemsets)
    assert listed(itemsets) == brute_force(BASKETS, 5)
    rules = itemsets.rules(0.5)
    sides = [
        [set(x) if isinstance(x, list) else x for x in row.values()]
        for row in rules.to_arrow().to_pylist()
    ]
    assert sides == rules.to_pandas().to_numpy().tolist() == list(map(list, rules))


@pytest.mark.parametrize(("confidence", "lift"), [(0, 0), (0.4321, 0), (0.3001, 1.1), (1, 0)])
def test_itemsets_and_rules_agree_with_mlxtend(confidence, lift):
    ours, theirs = mine(BASKETS, min_support=0.02), mlxtend_itemsets(0.02)
    frame = ours.to_pandas()
    assert frame.set_index("itemsets").support.to_dict() == pytest.approx(
        theirs.set_index("itemsets").support.to_dict()
    )
    expected = association_rules(frame, len(BASKETS), min_threshold=confidence)
    expected = by_sides(expected[expected.lift >= lift])
    found = by_sides(ours.rules(confidence, min_lift=lift).to_pandas())
    assert found.keys() == expected.keys() and found
    for sides, measures in found.items():
        assert measures == pytest.approx(expected[sides])


@pytest.mark.parametrize("query", [{"target": "closed"}, {"target": "maximal"}, {"min_size": 3}])
def test_a_selection_gives_the_rules_that_split_its_own_itemsets(query):
    chosen = mine(BASKETS, min_count=8, **query)
    everything, own = mine(BASKETS, min_count=8).rules(0.3), listed(chosen)
    expected = {rule for rule in everything if rule.antecedents | rule.consequents in own}
    assert set(chosen.rules(0.3)) == expected and expected


def test_the_top_rules_have_the_most_lift(monkeypatch):
    monkeypatch.setattr("dots_mining._rule_finding._BATCH_RULES", 50)
    itemsets = mine(BASKETS, min_count=4)
    ranked = sorted(itemsets.rules(0.2), key=lambda x: (-x.lift, -x.confidence, -x.support))
    assert list(itemsets.rules(0.2, top=25)) == ranked[:25]


def test_too_large_a_result_is_refused_with_its_size():
    with pytest.raises(TooLarge, match=r"1,099,511,627,775 itemsets.*--target closed"):
        mine([range(40)], min_count=1)
    with pytest.raises(TooLarge, match="more than 1,100 rules"):
        mine([range(10)], min_count=1, max_results=1100).rules(0.5)
    with pytest.raises(TooLarge, match="every subset"):
        mine([range(40)], min_count=1, target="closed").rules(0.5)
