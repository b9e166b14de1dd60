"""Recursions with a fork at every level, on two slots, beside the same code as plain Python."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

SCRIPT = Path(__file__).with_name("recursion_cases.py").absolute()
TITLES = {
    "queens": "11-queens on bit masks",
    "textbook": "11-queens on tuples",
    "distance": "Edit distance, beside functools.cache",
    "tree": "An unbalanced tree",
}


def start(folder: str, case: str, engine: str) -> subprocess.Popen[bytes]:
    command, env = [sys.executable, str(SCRIPT), case, engine], harness.environment(folder)
    return subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def measure(case: str, contender: str, last: dict[str, dict[str, float]]) -> dict[str, float]:
    """`pair` is two plain runs at once. `killed` is both runs together, from start to exit."""
    if contender in ("plain", "dots"):
        last[contender] = harness.run_fresh(SCRIPT, case, contender)
        return last[contender]
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        if contender == "killed":
            first = start(folder, case, "dots")
            time.sleep(last["dots"]["wall_s"] / 2)
            first.kill()
            first.wait()
            runs = [start(folder, case, "dots")]
        else:
            runs = [start(folder, case, "plain") for _ in range(2)]
        results = [json.loads(each.communicate()[0]) for each in runs]
        seconds = sum(each["seconds"] for each in results) / len(results)
        return {**results[0], "seconds": seconds, "wall_s": time.perf_counter() - began}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=TITLES, default=list(TITLES))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rows = []
    for case in options.cases:
        last: dict[str, dict[str, float]] = {}
        found = harness.medians(
            ["plain", "pair", "dots", *["killed"] * (case == "tree")],
            lambda name, case=case, last=last: measure(case, name, last),  # type: ignore[misc]
            options.rounds,
        )
        assert len({each["answer"] for each in found.values()}) == 1
        plain, pair, dots = (found[name]["seconds"] for name in ("plain", "pair", "dots"))
        figures = f"{plain:.3g}", f"{dots:.3g}", f"{plain / dots:.2f}x", f"{2 * plain / pair:.2f}x"
        rows.append([TITLES[case], *figures, f"{pair / 2 / dots:.0%}"])
        if killed := found.get("killed"):
            ratio = killed["wall_s"] / found["dots"]["wall_s"]
            print(f"Killed half-way and run again, the tree takes {ratio:.2f}x as long.")
    columns = ["Work", "Plain (s)", "DOTS (s)", "Speed-up", "Of two plain runs", "Share of that"]
    harness.show(columns, rows)


if __name__ == "__main__":
    main()
