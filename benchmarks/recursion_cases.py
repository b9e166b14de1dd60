"""The programs that benchmarks/recursion.py runs: `recursion_cases.py CASE plain|dots`.

Each is written once, with a fork at every level and no cut-off.
"""

import functools
import hashlib
import json
import random
import sys
import time
from typing import Any

import dots

case, engine = sys.argv[1:]
fork: Any = dots.fork if engine == "dots" else lambda function: function
join: Any = dots.join if engine == "dots" else lambda results: results

N = 11
A, B = ("".join(random.Random(seed).choices("acgt", k=300)) for seed in (1, 2))
WORK = 400  # Steps for each node of the tree.


@fork
def queens(columns: int, left: int, right: int) -> Any:
    """On bit masks, which leaves about as little work in a node as there can be."""
    if columns.bit_count() == N:
        return 1
    free = [1 << n for n in range(N) if not (columns | left | right) >> n & 1]
    return sum(join([queens(columns | x, (left | x) << 1, (right | x) >> 1) for x in free]))


@fork
def textbook(placed: tuple[int, ...]) -> Any:
    """The same search, as it is usually written."""
    if (row := len(placed)) == N:
        return 1
    safe = [
        n for n in range(N) if all(n != x and abs(n - x) != row - r for r, x in enumerate(placed))
    ]
    return sum(join([textbook((*placed, n)) for n in safe]))


@(fork if engine == "dots" else functools.cache)
def distance(i: int, j: int) -> Any:
    if not (i and j):
        return i + j
    up, left, both = join([distance(i - 1, j), distance(i, j - 1), distance(i - 1, j - 1)])
    return min(up + 1, left + 1, both + (A[i - 1] != B[j - 1]))


@fork
def tree(seed: bytes, depth: int) -> Any:
    """A node has 0 to 5 children by its hash, so subtrees differ widely in size."""
    state = int.from_bytes(seed[:4])
    for _ in range(WORK):
        state = (state * 1103515245 + 12345) % 2**31
    children = [hashlib.sha1(seed + bytes([n])).digest() for n in range(state % 6 * (depth < 13))]
    return 1 + sum(join([tree(each, depth + 1) for each in children]))


CALLS = {
    "queens": lambda: queens(0, 0, 0),
    "textbook": lambda: textbook(()),
    "distance": lambda: distance(len(A), len(B)),
    "tree": lambda: tree(hashlib.sha1(b"2").digest(), 0),
}

sys.setrecursionlimit(3000)
if engine == "dots":  # Both slots are now up.
    dots.join([dots.fork(time.sleep, checkpoint=False)(0.02) for _ in range(2)])
start = time.perf_counter()
answer = join(CALLS[case]())
print(json.dumps({"seconds": time.perf_counter() - start, "answer": answer}))
