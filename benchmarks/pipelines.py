"""Graphs of threads beside Ray and Dask, what waiting costs, placement, and `dots.history`."""

import argparse
from pathlib import Path

import harness

PEERS = ["ray", "dask"]
CASES = {"graphs": ["dots", *PEERS], "scale": ["dots"], "placement": ["dots"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    harness.isolate()
    script = Path(__file__).with_name("pipelines_cases.py")
    for case in options.cases:
        found = harness.medians(
            [each for each in CASES[case] if each in ("dots", *options.peers)],
            lambda engine, case=case: harness.run_fresh(script, engine, case),  # type: ignore[misc]
            options.rounds,
        )
        names = [each for each in found["dots"] if each != "wall_s"]
        rows = [[name, *(f"{each[name]:.3g}" for each in found.values())] for name in names]
        harness.show([case, *found], rows)


if __name__ == "__main__":
    main()
