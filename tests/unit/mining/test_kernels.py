"""Every algorithm against brute force and the known answers. `make test-sanitizers` runs these."""

import functools
import json
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from _dots_apps import head_start
from baskets import ALGORITHMS, brute_force, listed, random_baskets
from dots_mining import _itemsets, _kernels, _parts, count, mine, read
from dots_mining._query import make_query
from dots_mining._ragged import running
from dots_mining._task import prepare
from matrices import matrix
from support import DATA

MINING = DATA / "mining"
ANSWERS = json.loads((MINING / "answers.json").read_text()) if MINING.is_dir() else []
TARGETS = ["all", "closed", "maximal"]
cached_read = functools.lru_cache(1)(read)


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    monkeypatch.setattr(head_start, "ALONE_S", 1e9)


def check(baskets, algorithm, **query):
    expected = brute_force(baskets, **query)
    assert listed(mine(baskets, algorithm=algorithm, **query)) == expected
    summary = count(baskets, algorithm=algorithm, **query)
    assert summary.by_size == Counter(map(len, expected))
    assert (summary.itemsets, summary.support_sum) == (len(expected), sum(expected.values()))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@settings(max_examples=300)
@given(
    baskets=st.lists(st.lists(st.integers(0, 9), max_size=10), max_size=20),
    everywhere=st.lists(st.integers(8, 11), max_size=2),
    min_count=st.integers(1, 5),
    target=st.sampled_from(TARGETS),
    min_size=st.integers(1, 4),
    more=st.none() | st.integers(0, 4),
    first_work=st.sampled_from([0, 50, 1000, 10**9]),
)
def test_small_data_matches_brute_force_wherever_the_search_is_cut(
    monkeypatch, algorithm, baskets, everywhere, min_count, target, min_size, more, first_work
):
    monkeypatch.setattr(_parts, "FIRST_WORK", first_work)
    sizes = {"min_size": min_size, "max_size": None if more is None else min_size + more}
    baskets = [basket + everywhere for basket in baskets]
    check(baskets, algorithm, min_count=min_count, target=target, **sizes)


SHAPES = {
    "dense, with many equal rows": (random_baskets(3000, 11, 8, seed=1), 40),
    "more items than a word has bits": (random_baskets(2500, 90, 5, seed=2, skew=0.8), 3),
    "sparse": (random_baskets(3000, 700, 4, seed=3, skew=0.5), 2),
    "thousands of frequent items": (random_baskets(6000, 6000, 3, seed=4), 1),
    "heavy rows": (random_baskets(40, 25, 5, seed=5) * 70 + random_baskets(600, 25, 4, seed=6), 5),
}


@pytest.mark.sample(2)
@matrix(algorithm=ALGORITHMS, target=TARGETS, shape=SHAPES)
def test_larger_data_matches_brute_force(monkeypatch, algorithm, target, shape):
    monkeypatch.setattr(_parts, "FIRST_WORK", 20_000)
    baskets, min_count = SHAPES[shape]
    check(baskets, algorithm, min_count=min_count, target=target)


@pytest.mark.slow
@matrix(name=_kernels.instruction_sets(), quick=1)
def test_each_instruction_set_counts_alike(name):
    baskets = random_baskets(5000, 80, 30, seed=1) + random_baskets(9, 80, 30, seed=2) * 100
    expected = count(baskets, min_count=200, algorithm="fpgrowth")
    _kernels.use_instruction_set(name)
    try:
        assert count(baskets, min_count=200, algorithm="eclat") == expected
    finally:
        _kernels.use_instruction_set(_kernels.instruction_sets()[-1])


@pytest.mark.full
@pytest.mark.parametrize(
    "case",
    [each for each in ANSWERS if each["tier"] == "easy"],
    ids=lambda case: f"{case['file']}@{case['min_count']}",
)
def test_real_files_get_the_known_answers(case):
    data = cached_read(MINING / case["file"])
    for algorithm in [*ALGORITHMS, "auto"]:
        query = {"min_count": case["min_count"], "algorithm": algorithm}
        summary = count(data, **query)
        assert summary.by_size == {int(size): each for size, each in case["by_size"].items()}
        assert (summary.itemsets, summary.support_sum) == (case["itemsets"], case["support_sum"])
        for target in TARGETS[1:]:
            assert count(data, target=target, **query).itemsets == case[target]
    table = mine(data, min_count=case["min_count"]).to_arrow()
    table.validate(full=True)
    assert (len(table), table["count"].to_numpy().sum()) == (case["itemsets"], case["support_sum"])


def test_the_prepost_papers_example_has_its_n_lists():
    data = read([list(basket) for basket in ("acgf", "eacb", "ecbi", "bfh", "bfecd")])
    task, ranking, _ = prepare(data, make_query(None, 2, "all", 1, None, "prepost"))
    names = [data.items[item] for item in ranking.items]
    starts, codes = _kernels.n_lists(*task.rows)
    lists = [list(map(tuple, each)) for each in np.split(codes.reshape(-1, 3), starts[1:-1])]
    assert dict(zip(names, lists, strict=True)) == {
        "b": [(4, 8, 4)],
        "c": [(1, 2, 1), (5, 6, 3)],
        "e": [(6, 5, 3)],
        "f": [(2, 1, 1), (8, 4, 1), (9, 7, 1)],
        "a": [(3, 0, 1), (7, 3, 1)],
    }
    check(list(data), "prepost", min_count=2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_astronomical_counts_are_exact(algorithm):
    summary = count([range(300), range(300), range(100), [-1]], min_count=2, algorithm=algorithm)
    assert summary.itemsets == 2**300 - 1
    assert summary.support_sum == 2 * (2**300 - 1) + 2**100 - 1


@pytest.mark.slow
@matrix(algorithm=ALGORITHMS, quick=1)
def test_a_deep_search_fits_the_stack(algorithm):
    stairs = [range(size) for size in range(1, 1500)]
    assert count(stairs, min_count=1, target="closed", algorithm=algorithm).itemsets == 1499


def test_small_batches_and_spilled_parts_give_the_same_list(monkeypatch):
    baskets = [*random_baskets(200, 14, 5, seed=1), range(12), range(12)]
    monkeypatch.setattr(_parts, "FIRST_WORK", 1000)
    expected = list(mine(baskets, min_count=2))
    monkeypatch.setattr(_itemsets, "MEMORY_BYTES", 500)
    monkeypatch.setattr(_itemsets, "_STREAM_ROWS", 24)
    assert list(mine(baskets, min_count=2)) == expected


@pytest.mark.parametrize("items", [127, 128, 129, 32768, 32769])
def test_labels_of_every_width_name_their_items(items):
    baskets = [[item, (item + 1) % items] for item in range(items)]
    assert listed(mine(baskets, min_count=1)) == brute_force(baskets, 1)


@given(st.lists(st.lists(st.sets(st.sampled_from([0, 1, 2, 127, 128, 19999])), max_size=9)))
def test_merged_trees_hold_all_their_rows(shares):
    def tree(rows):
        items = np.array([item for row in rows for item in row], np.uint32)
        offsets, ranks = running(np.array([*map(len, rows)], int)), np.arange(20000, dtype="u4")
        return _kernels.pack_tree(*_kernels.ranked_rows(offsets, items, ranks, 20000), 20000)

    trees = list(map(tree, shares))
    offsets, items, weights = _kernels.tree_rows(
        [_kernels.merge_trees(trees[1:], 20000), *trees[:1]], 20000
    )
    rows = [items[offsets[at] : offsets[at + 1]].tolist() for at in range(len(weights))]
    repeated = [row for row, weight in zip(rows, weights, strict=True) for _ in range(weight)]
    assert repeated == sorted(sorted(row) for share in shares for row in share if row)
    assert len(set(map(tuple, rows))) == len(rows)


def test_saved_rows_keep_only_the_ranks_of_frequent_items():
    lengths, items = np.array([3, 0, 1, 2], "u1"), np.array([2, 1, 0, 1, 0, 1], "u2")
    kept = _kernels.frequent_rows(lengths, items, np.array([300, 2**32 - 1, 0], "u4"))
    assert [each.tolist() for each in kept] == [[2, 0, 0, 1], [0, 300, 300]]


@pytest.mark.parametrize("item_count", [12, 300, 9000])
def test_rows_are_ranked_and_merged_alike_on_any_number_of_cores(item_count):
    random = np.random.default_rng(item_count)
    offsets = running(random.integers(12, size=100_000))
    items = (item_count * random.random(offsets[-1]) ** 3).astype(np.uint32)
    ranks = random.permutation(item_count).astype(np.uint32)
    ranks[ranks >= (kept := item_count * 3 // 4)] = 2**32 - 1

    def arrays(cores):
        rows = _kernels.ranked_rows(offsets, items, ranks, kept, cores)
        return _kernels.supports(offsets, items, item_count, cores), *rows

    for cores in (2, 4, 7):
        assert all(map(np.array_equal, arrays(cores), arrays(1)))
