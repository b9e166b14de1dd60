"""Constraints, the top few, and choosy rules, against trying everything."""

import itertools
import logging
import math
import pickle
import random
from fractions import Fraction

import openpyxl
import pytest
from scipy.stats import fisher_exact

from _dots_apps import head_start
from baskets import ALGORITHMS, brute_force, listed, random_baskets
from dots_mining import TooLarge, _asking, _parts, _rule_finding, count, mine, rules, sweep
from dots_mining._measures import MEASURES
from matrices import matrix


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.setattr(head_start, "ALONE_S", 1e9)


def sample(seed):
    """Small baskets, perhaps with an item that is in all, and with some that go together."""
    chance = random.Random(seed)
    baskets = random_baskets(chance.randint(1, 60), 7, 3, seed, skew=chance.random())
    baskets += [[0, 1, 7]] * chance.choice([1, 25]) + [list(range(7))]
    return chance, [[*each, 8] for each in baskets] if seed % 3 == 0 else baskets


@pytest.mark.slow
@matrix(first=range(0, 600, 150), quick=1)
def test_required_and_excluded_items_and_the_top_itemsets(monkeypatch, first):
    monkeypatch.setattr(_asking, "_SPARE_ITEMSETS", 2)
    for seed in range(first, first + 150):
        chance, baskets = sample(seed)
        items = chance.sample(sorted({x for each in baskets for x in each}), 4)
        require, exclude = items[: chance.randint(0, 3)], items[3 : chance.randint(3, 4)]
        least, smallest = chance.randint(1, 6), chance.randint(1, 3)
        query = {"target": chance.choice(["all", "closed", "maximal"]), "min_size": smallest}
        query["max_size"] = chance.choice([None, smallest, smallest + 1])
        everything = brute_force([set(x) - {*exclude} for x in baskets], least, **query)
        expected = {x: n for x, n in everything.items() if x.issuperset(require)}
        query |= {"min_count": least, "require": require, "exclude": exclude}
        found = mine(baskets, algorithm=chance.choice(ALGORITHMS), **query)
        assert listed(found) == expected, seed
        assert count(baskets, **query) == found.summary
        top = mine(baskets, top=(k := chance.randint(1, 12)), **query)
        assert [x.count for x in top] == sorted(expected.values(), reverse=True)[:k], seed
        assert listed(top).items() <= expected.items() and len(top.to_arrow()) == len(top)
        own = listed(top)
        assert set(top.rules(0.4)) == {x for x in found.rules(0.4) if x[0] | x[1] in own}, seed


def exact(name, n, x, y, c):
    confidence, excess = Fraction(c, x), c * n - x * y
    return {
        "support": Fraction(c, n),
        "confidence": confidence,
        "lift": confidence * n / y,
        "leverage": Fraction(excess, n * n),
        "conviction": (1 - Fraction(y, n)) / (1 - confidence) if c < x else math.inf,
        "zhangs_metric": Fraction(excess, max(c * (n - x), x * (y - c)) or 1),
        "jaccard": Fraction(c, x + y - c),
        "certainty": Fraction(excess, x * (n - y) or 1),
        "kulczynski": (confidence + Fraction(c, y)) / 2,
    }[name]


def parts(items):
    return [frozenset(x) for n in range(1, len(items)) for x in itertools.combinations(items, n)]


def all_rules(baskets, query, asked):
    """Each with the key that ranks it."""
    counts, n, found = brute_force(baskets, 1), len(baskets), {}
    items = sum(len(x) == 1 for x in counts)
    for both, c in counts.items():
        size = len(both)
        if c < query["min_count"] or not query["min_size"] <= size <= query["max_size"]:
            continue
        for left in parts(both) if both.issuperset(query["require"]) else ():
            right, x, y = both - left, counts[left], counts[both - left]
            level = (
                (asked["significance"] or 0)
                / 2 ** (size - 1)
                / math.comb(items, size)
                / (2**size - 2)
            )
            if (
                c / x >= asked["min_confidence"]
                and c * n / (x * y) >= asked["min_lift"]
                and left <= set(asked["antecedents"] or left)
                and right <= set(asked["consequents"] or right)
                and len(right) <= (asked["max_consequents"] or size)
                and not (
                    asked["drop_redundant"]
                    and any(counts[z | right] * x >= c * counts[z] for z in parts(left))
                )
                and not (
                    level
                    and (
                        c * n <= x * y
                        or fisher_exact([[c, x - c], [y - c, n - x - y + c]], "greater")[1] > level
                    )
                )
            ):
                found[left, right] = exact(asked["by"], n, x, y, c), Fraction(c, x), c
    return found


@pytest.mark.slow
@matrix(first=range(0, 800, 100), searching=[True, False], quick=2)
def test_both_ways_to_rules_agree_with_trying_everything(monkeypatch, first, searching):
    for name in ("_SPARSE_TABLE", "_DENSE_TABLE") * searching:
        monkeypatch.setattr(_rule_finding, name, (0, 0))
    seen = 0
    for seed in range(first, first + 100):
        monkeypatch.setattr(_parts, "FIRST_WORK", [0, 300, 5000, 10**9][seed % 4])
        monkeypatch.setattr(_rule_finding, "_PART_SPLITS", 10 + seed)
        chance, baskets = sample(seed)
        present = sorted({x for each in baskets for x in each})

        def some(*others, chance=chance):
            return chance.choice([*others, *others[:1] * len(others)])

        query = {
            "min_count": chance.randint(1, 5),
            "min_size": some(1, 3),
            "max_size": chance.randint(3, 5),
        }
        query["require"] = chance.sample(present, some(0, 1, 2))
        asked = {
            "min_confidence": some(0, 0.5, 1),
            "min_lift": some(0, 1.1),
            "by": chance.choice(MEASURES),
            "antecedents": chance.sample(present, some(0, 1, 4)),
            "consequents": chance.sample(present, some(0, 1, 3)),
            "max_consequents": some(None, 1),
            "drop_redundant": some(False, True),
            "significance": some(None, 0.5),
        }
        expected, top = all_rules(baskets, query, asked), chance.choice([None, 1, 5, 40])
        asked["top"], seen = top, seen + len(expected)
        for found in rules(baskets, **query, **asked), mine(baskets, **query).rules(**asked):
            keys = [expected[rule[:2]] for rule in found]
            assert len({rule[:2] for rule in found}) == len(keys), seed
            assert (keys if top else sorted(keys)[::-1]) == sorted(expected.values())[::-1][:top], (
                seed
            )
            assert found.to_pandas()[asked["by"]].tolist() == pytest.approx(
                [float(x[0]) for x in keys]
            )
    assert seen > 1000


def test_independent_items_give_no_significant_rule_and_a_planted_one_is_kept():
    chance = random.Random(1)
    baskets = [[x for x in range(20) if chance.random() < 0.3] for _ in range(2000)]
    assert (
        len(rules(baskets, min_count=20, significance=0.05))
        == 0
        < len(rules(baskets, min_count=20))
    )
    found = rules(baskets + [[1, 2]] * 200, min_count=20, significance=0.05, max_size=2)
    assert {x.antecedents | x.consequents for x in found} == {frozenset([1, 2])}


def test_a_few_large_baskets_do_not_hold_up_the_significant_rules():
    chance = random.Random(1)
    wholesale = [[x for x in range(60) if chance.random() < 0.6] for _ in range(25)]
    baskets = random_baskets(1500, 900, 6, seed=1) + wholesale
    asked = {"top": 10, "significance": 0.05}
    assert [x.lift for x in rules(baskets, **asked)] == [
        x.lift for x in rules(baskets, max_size=8, **asked)
    ]


HUGE = [*random_baskets(800, 77, 2, seed=1), list(range(60))]  # Over 2^60 itemsets.


def test_the_top_few_need_no_list_of_them_all():
    assert [x.lift for x in rules(HUGE, top=3)] == [801] * 3
    assert [x.consequents for x in rules(HUGE, top=3, consequents=5)] == [{5}] * 3
    assert [x.count for x in mine(HUGE, top=4, min_size=30)] == [1] * 4
    itemsets = pickle.loads(pickle.dumps(mine(HUGE, min_count=1, max_results=2**61)))
    assert list(itemsets.rules(top=3)) == list(rules(HUGE, top=3))
    with pytest.raises(TooLarge, match="rules"):
        itemsets.rules(0.5)


def test_too_many_rules_are_refused_from_a_sample_and_just_few_enough_are_listed():
    baskets = random_baskets(300, 17, 14, 0)
    every = len(mine(baskets, min_count=1, max_size=9).rules(0.9))
    assert (
        len(mine(baskets, min_count=1, max_size=9, max_results=max(every, 10**5)).rules(0.9))
        == every
    )
    with pytest.raises(TooLarge, match="sample"):
        mine(baskets, min_count=1, max_size=9, max_results=10**6).rules(0.1)


def test_a_sweep_counts_until_there_are_too_many():
    *counted, last = sweep(HUGE)
    assert (last.min_count, last.itemsets) == (1, None) and counted[-1].itemsets
    for each in counted:
        assert count(HUGE, min_support=each.min_support) == count(HUGE, min_count=each.min_count)
        assert each.itemsets == count(HUGE, min_count=each.min_count).itemsets


def test_a_threshold_of_one_basket_and_an_empty_result_are_noted(caplog):
    with caplog.at_level(logging.WARNING):
        mine([[1, 2], [2], [3]], min_support="1%").rules(min_lift=9)
        mine([[1, 2], [2], [3]], min_support="90%")
    assert ["comes to one" in x for x in caplog.messages] == [True, False]
    assert "No itemset" in caplog.messages[1]


def test_an_unknown_item_is_named_with_a_likely_one():
    with pytest.raises(ValueError, match="'Whole mlk'; did you mean 'whole milk'"):
        mine([["whole milk", "tea"]], min_count=1, require="Whole mlk")
    assert listed(mine([["7", "8"], ["8"]], min_count=1, require=7, max_size=1)) == {
        frozenset("7"): 1
    }


def test_a_workbook_holds_the_rules_with_items_as_text(tmp_path):
    found = mine([["=1+1", "a\1_x0041_"], ["=1+1"]], min_count=1).rules(1, measures="all")
    found.save(tmp_path / "r.xlsx")
    names, cells = openpyxl.load_workbook(tmp_path / "r.xlsx").active
    assert [x.value for x in names] == list(found.to_pandas().columns)
    assert [x.value for x in cells[:5]] == ["{a_x0001__x005F_x0041_}", "{=1+1}", 1, 0.5, 1]
    assert cells[1].data_type == "s"
