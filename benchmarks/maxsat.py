"""dots-sat on two slots beside python-sat's RC2, on generated MaxSAT formulas.

dots-sat is timed as a whole process, and RC2 from its first clause, in the settings with which it
entered the MaxSAT Evaluation. The first four families were tuned on, and the others were not.
"""

import argparse
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from pysat.formula import WCNF

import harness
from sat_formulas import colouring, random_sat

PEER = """
import json, sys, time
from pysat.examples.rc2 import RC2, RC2Stratified
from pysat.formula import WCNF
formula, start = WCNF(sys.argv[1]), time.perf_counter()
kind = RC2Stratified if len(set(formula.wght)) > 1 else RC2
with kind(formula, sys.argv[2], adapt=True, exhaust=True, minz=True) as rc2:
    rc2.compute()
    print(json.dumps([rc2.cost, time.perf_counter() - start]))
"""


def weighted(hard: list[list[int]], soft: list[list[int]], heaviest: int, seed: int) -> WCNF:
    formula, chance = WCNF(), random.Random(seed)
    formula.extend(hard)
    formula.extend(soft, [chance.randint(1, heaviest) for _ in soft])
    return formula


def edges(nodes: int, count: int, seed: int) -> list[tuple[int, int]]:
    return random.Random(seed).sample([*itertools.combinations(range(1, nodes + 1), 2)], count)


def set_cover(sets: int, seed: int) -> WCNF:
    chance = random.Random(seed)
    hard = [chance.sample(range(1, sets + 1), 4) for _ in range(2 * sets)]
    return weighted(hard, [[-each] for each in range(1, sets + 1)], 20, seed)


def vertex_cover(nodes: int, seed: int) -> WCNF:
    hard = [[*each] for each in edges(nodes, 4 * nodes, seed)]
    return weighted(hard, [[-each] for each in range(1, nodes + 1)], 1, seed)


def fewest_true(variables: int, seed: int) -> WCNF:
    soft = [[x * random.Random(seed * x).choice((1, -1))] for x in range(1, variables + 1)]
    return weighted(random_sat(variables, int(3.6 * variables)), soft, 1, seed)


def max_cut(nodes: int, seed: int) -> WCNF:
    soft = [[s * a, s * b] for a, b in edges(nodes, 3 * nodes, seed) for s in (1, -1)]
    return weighted([], soft, 1, seed)


def preferred_colours(nodes: int, seed: int) -> WCNF:
    hard = colouring(nodes, 2 * nodes, 4)
    soft = [[-each] for each in range(1, max(map(max, hard)) + 1)]
    return weighted(hard, soft, 9, seed)


def dominating_set(nodes: int, seed: int) -> WCNF:
    hard = [[node] for node in range(1, nodes + 1)]
    for a, b in edges(nodes, 3 * nodes, seed):
        hard[a - 1].append(b), hard[b - 1].append(a)
    return weighted(hard, [[-each] for each in range(1, nodes + 1)], 1, seed)


FAMILIES: dict[Callable[[int, int], WCNF], int] = {
    set_cover: 100,
    vertex_cover: 150,
    fewest_true: 153,
    max_cut: 64,
    preferred_colours: 100,
    dominating_set: 176,
}


def compare(formula: WCNF, limit_s: float) -> list[float]:
    """Our seconds, and RC2's on Glucose and on CaDiCaL. A time-out counts as the limit."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        formula.to_file(path := f"{folder}/f.wcnf")
        command = [Path(sys.executable).with_name("dots-sat"), path, f"--timeout={limit_s}"]
        start, env = time.perf_counter(), harness.environment(folder)
        done = subprocess.run([*command, "--slots=2"], cwd=folder, env=env, capture_output=True)
        times = [min(limit_s, time.perf_counter() - start)]
        ours = int(re.findall(rb"(?m)^o (\d+)", done.stdout)[-1])
        for solver in "g3", "cadical195":
            try:
                peer = [sys.executable, "-c", PEER, path, solver]
                cost, took_s = json.loads(subprocess.check_output(peer, timeout=limit_s))
                assert ours == cost if done.returncode == 30 else ours >= cost
            except subprocess.TimeoutExpired:
                took_s = limit_s
            times.append(took_s)
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=60.0, help="seconds for each run")
    options, rows = parser.parse_args(), {}
    for family, size in FAMILIES.items():
        runs = [compare(family(size, seed), options.limit) for seed in range(1, options.seeds + 1)]
        ours, *theirs = map(statistics.geometric_mean, zip(*runs, strict=True))
        rows[f"{family.__name__} {size}"] = row = [ours, *theirs, min(theirs) / ours]
        print(family.__name__, *(f"{each:.2f}" for each in row), file=sys.stderr, flush=True)
    rows["Geometric mean"] = [*map(statistics.geometric_mean, zip(*rows.values(), strict=True))]
    harness.show(
        ["Family", "dots-sat (s)", "RC2, Glucose", "RC2, CaDiCaL", "x the faster; target 1.5"],
        ([name, *(f"{each:.2f}" for each in row)] for name, row in rows.items()),
    )


if __name__ == "__main__":
    main()
