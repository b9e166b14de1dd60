"""Recommendations, the baskets behind a rule, further items, and rules on later baskets."""

import csv
import json
import pickle
import random
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

from baskets import random_baskets
from dots_mining import InputError, InputWarning, _reports, mine, read, rules


def ranking(rule, by):
    return getattr(rule, by), rule.confidence, rule.count


@pytest.mark.parametrize("seed", range(12))
def test_each_item_is_recommended_by_its_best_rule(seed):
    chance = random.Random(seed)
    items, by = chance.choice([8, 30, 120]), chance.choice(["confidence", "lift", "support"])
    found = mine(random_baskets(300, items, 4, seed, skew=0.8), min_count=2, max_size=4).rules(0.2)
    every, later, top = (
        list(found),
        random_baskets(30, items + 3, 5, seed + 99),
        chance.choice([1, 3, 999]),
    )
    for basket, given in zip(later, found.recommend_each(later, top, by=by), strict=True):
        best = {}
        for rule in (x for x in every if x.antecedents <= {*basket}):
            for item in rule.consequents - {*basket}:
                best[item] = max(best.get(item, ()), ranking(rule, by))
        assert [ranking(x.rule, by) for x in given] == sorted(best.values(), reverse=True)[:top]
        assert all(best[x] == ranking(rule, by) and x in rule.consequents for x, rule in given)
        assert all(rule.antecedents <= {*basket} for _, rule in given)
        assert found.recommend(basket, top, by=by) == given
    assert pickle.loads(pickle.dumps(found)).recommend(later[0], top, by=by) == found.recommend(
        later[0], top, by=by
    )


@pytest.mark.parametrize("top", [None, 40])
def test_rules_are_counted_again_in_later_baskets(monkeypatch, top):
    monkeypatch.setattr("dots_mining._rule_finding._SPARSE_TABLE", (0, 0))
    baskets = random_baskets(400, 30, 4, seed=1, skew=1)
    earlier, later = read(baskets).split("25%")
    assert [*earlier, *later] == list(read(baskets)) and len(later) == 100
    checked = rules(earlier, min_count=3, min_confidence=0.4, top=top).check(later)
    frame = checked.to_pandas()
    for rule in frame.itertuples():
        left, right = (sum(x <= {*y} for y in later) for x in (rule.antecedents, rule.consequents))
        both = sum(rule.antecedents | rule.consequents <= {*y} for y in later)
        assert (rule.later_count, rule.later_support) == (both, both / 100)
        assert rule.later_confidence == both / left if left else np.isnan(rule.later_confidence)
        is_alike = both and (100 * both > left * right) == (rule.lift > 1)
        assert rule.holds == bool(is_alike and both / left >= 0.4)
    assert 0 < len(checked.holding()) == frame.holds.sum() < len(frame)


SALES = """Bon;Ware;Zeit;Alter
=7;Tee;früh;20
=7;Milch;früh;20
B8;Tee;spät;40
B9;Brot;früh;70
B9;Milch;früh;70
B9;Tee;früh;70
"""
COLUMNS = {"transaction_column": "Bon", "item_column": ["Zeit", "Ware"]}


@pytest.fixture
def sales(tmp_path):
    (tmp_path / "sales.csv").write_text(SALES, "utf-8")
    return tmp_path / "sales.csv"


def test_the_baskets_behind_a_rule_keep_their_ids(sales):
    baskets = read(sales)
    (rule,) = rules(baskets, min_count=2, min_confidence=1)
    assert baskets.containing(rule).to_arrow().to_pylist() == [
        {"basket": "=7", "items": ["Milch", "Tee"]},
        {"basket": "B9", "items": ["Brot", "Milch", "Tee"]},
    ]
    assert read([[1], [2, 1], [2]]).containing(2).to_pandas().basket.tolist() == [2, 3]


def test_further_columns_and_bins_give_items_and_sides(sales):
    baskets = read(sales, bins={"Alter": [30, 65]}, **COLUMNS)
    assert list(baskets)[1] == ("Alter=[30..65)", "Tee", "Zeit=spät")
    assert baskets.items_of("zeit") == baskets.items_of(3) == ("Zeit=früh", "Zeit=spät")
    sides = {"antecedents": baskets.items_of("Ware"), "consequents": baskets.items_of("Zeit")}
    found = rules(baskets, min_count=2, min_confidence=1, **sides)
    assert {x[:2] for x in found} == {
        (frozenset(x), frozenset(["Zeit=früh"])) for x in (["Milch"], ["Milch", "Tee"])
    }


def test_bins_hold_equally_many_and_later_baskets_get_the_same_ones():
    frame = pd.DataFrame({"size": np.arange(90) / 2, "kind": [*"ab"] * 15 + [*"c"] * 60})
    baskets = read(frame, bins={"size": 3})
    assert [len(baskets.containing(x)) for x in baskets.items_of("size")] == [30, 30, 30]
    found = rules(baskets, min_count=30, min_confidence=1, consequents="kind=c")
    assert found.check(frame[-20:]).to_pandas().later_count.tolist() in ([0, 20], [20, 0])
    with pytest.raises(InputError, match="row 1, column 'kind', has 'a'"):
        read(frame, bins={"kind": 2})


def test_items_roll_up_to_categories_also_in_new_baskets(sales):
    groups = sales.with_name("groups.csv")
    groups.write_text(
        "Preis,Name,Gruppe\n1.5,tee,Getränk\n0.9,Milch,Getränk\n2.1,Brot,Essen\n3.0,Reis,Essen\n",
        "utf-8",
    )
    baskets = read(sales, roll_up=groups)
    assert list(baskets) == [("Getränk",), ("Getränk",), ("Essen", "Getränk")]
    found = rules(baskets, min_count=1, min_confidence=1)
    assert [x.item for x in found.recommend("Reis")] == ["Getränk"]
    assert [len(x) for x in found.recommend_each([["Reis"], ["Tee"]])] == [1, 0]
    with pytest.warns(InputWarning, match="'Brot', 'Milch'"):
        assert read(sales, roll_up={"Tee": ["heiß", "Getränk"]}).items == (
            "Brot",
            "Getränk",
            "Milch",
            "heiß",
        )
    table = pd.DataFrame({"a": ["Tee", "Milch", "Brot"], "b": [*"xxy"], "c": [*"uvv"]})
    with pytest.raises(InputError, match="roll_up_column='c'"):
        read(sales, roll_up=table)
    assert read(sales, roll_up=table, roll_up_column="c").items == ("u", "v")


def test_a_few_new_baskets_are_read_as_the_mined_ones_and_ids_stay_text(sales, tmp_path):
    found = rules(read(sales), min_count=2, min_confidence=1)
    new = tmp_path / "new.csv"
    new.write_text("Bon,Ware,Zeit,Alter\n=1+1,MILCH,früh,3\n", "utf-8")
    given = found.recommend_each(new)
    for name in "out.csv", "out.jsonl", "out.xlsx", "out.parquet", "out.html":
        given.save(tmp_path / name)
    with (tmp_path / "out.csv").open() as file:
        assert [*csv.reader(file)][1][:4] == ["'=1+1", "{Tee}", "{Milch}", "{Tee}"]
    assert json.loads((tmp_path / "out.jsonl").read_text())["item"] == "Tee"
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert (
        pd.read_parquet(tmp_path / "out.parquet").basket.tolist()
        == given.to_pandas().basket.tolist()
    )
    new.write_text("Milch\nBrot,Milch\n")
    assert [len(x) for x in found.recommend_each(new)] == [1, 1]
    new.write_text("milk\nbread,milk\n")
    with pytest.raises(InputError, match="none of the rules' items"):
        found.recommend_each(new)


def test_a_page_has_the_best_rules_by_each_measure_and_for_each_item(tmp_path, monkeypatch):
    monkeypatch.setattr(_reports, "PAGE_ROWS", 120)
    found = mine(random_baskets(400, 14, 5, seed=2, skew=1), min_count=2).rules(0.1)
    found.save(tmp_path / "a.html")
    page = json.loads(re.search(r'json">(.*)</script', (tmp_path / "a.html").read_text())[1])
    kept, every = pd.DataFrame(page["rows"], columns=page["columns"]), found.to_pandas()
    assert len(kept) == 120 < len(every) == page["total"]
    for name in "count", "lift", "confidence", "leverage":
        assert kept[name].nlargest(10).tolist() == every[name].nlargest(10).tolist()
    assert {int(x) for side in kept.consequents for x in side} == set().union(*every.consequents)


def test_later_columns_are_matched_by_name_and_a_missing_one_is_named(sales):
    found = rules(read(sales, bins={"Alter": [30]}, **COLUMNS), min_count=1, min_confidence=1)
    frame = pd.read_csv(sales, sep=";")
    checked = found.check(frame[["Alter", "Ware", "Zeit", "Bon"]].assign(note="x")).to_pandas()
    assert checked.later_count.equals(checked["count"])
    with pytest.raises(InputError, match="needs the same columns"):
        found.check(frame[["Bon", "Ware"]])
    assert not any("Zeit" in x.item for x in found.recommend(["Milch", "Zeit=spät"], 9))


def test_one_basket_may_be_a_one_hot_row_and_failed_rules_recommend_nothing():
    frame = pd.DataFrame([[1, 1, 0], [1, 1, 0], [1, 0, 1], [0, 0, 1]], columns=[*"abc"])
    found = rules(frame, min_count=1, min_confidence=0.6)
    expected = found.recommend(["a", "c"])
    assert expected == found.recommend(frame.iloc[2]) == found.recommend({"a": 1, "b": 0, "c": 2})
    assert expected and not found.check([["a"], ["b"]]).recommend(["a"])
    by_number = rules(frame.to_numpy(bool), min_count=1, min_confidence=0.6)
    assert [x.item for x in by_number.recommend(frame.to_numpy()[2])] == [1]


@pytest.mark.parametrize("text", ["Brot,Milch\nTee\n", "cart,item\nA,Milch\nB,Tee\n", SALES[:20]])
def test_known_items_settle_how_a_few_baskets_are_read(sales, text):
    found = rules(sales, min_count=2, min_confidence=0.6)
    sales.write_text(text)
    assert [x.item for each in found.recommend_each(sales) for x in each] == ["Tee", "Milch"] * (
        "Tee" in text
    )


@pytest.mark.parametrize(
    ("text", "high"),
    [('a,n\nx,"1,500"\ny,900\n', 1), ("a;n\nx;1.500,5\ny;9,5\n", 1), ("a;n\nx;1,500\ny;0,5\n", 0)],
)
def test_a_column_has_one_way_to_write_thousands(sales, text, high):
    sales.write_text(text)
    baskets = read(sales, layout="categories", header=True, bins={"n": [1000, np.inf]})
    assert sum("n=[1000..inf)" in x for x in baskets) == high
    sales.write_text("a;n\nx;1,500\ny;900\n")
    with pytest.raises(InputError, match="may be a decimal point"):
        read(sales, layout="categories", header=True, bins={"n": 2})
