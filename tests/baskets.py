"""Generated baskets, and a miner that tries everything and shares no code with the real ones."""

import itertools
import random
from collections import Counter

ALGORITHMS = ["eclat", "fpgrowth", "prepost"]


def random_baskets(count, items, length, seed, skew=0.0):
    generator = random.Random(seed)
    weights = [(1 + item) ** -skew for item in range(items)]
    return [
        sorted(set(generator.choices(range(items), weights, k=generator.randint(0, 2 * length))))
        for _ in range(count)
    ]


def brute_force(baskets, min_count, target="all", min_size=1, max_size=None):
    counts = Counter(
        frozenset(subset)
        for basket in map(set, baskets)
        for size in range(1, len(basket) + 1)
        for subset in itertools.combinations(basket, size)
    )
    frequent = {itemset: count for itemset, count in counts.items() if count >= min_count}
    absorbed = {
        itemset - {item}
        for itemset, count in frequent.items()
        for item in itemset
        if target == "maximal" or (target == "closed" and counts[itemset - {item}] == count)
    }
    return {
        itemset: count
        for itemset, count in frequent.items()
        if itemset not in absorbed and min_size <= len(itemset) <= (max_size or len(itemset))
    }


def listed(itemsets):
    found = {each.items: each.count for each in itemsets}
    assert len(found) == len(itemsets) == sum(1 for _ in itemsets)
    return found


def fimi(baskets):
    return "".join(" ".join(map(str, basket)) + "\n" for basket in baskets if basket)
