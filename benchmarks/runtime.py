"""The runtime beside Ray, Dask and ProcessPoolExecutor, each with two workers."""

import argparse
from collections import defaultdict
from pathlib import Path

import harness

ENGINES = ["dots", "ray", "dask", "pool"]
CASES = {
    "start": ENGINES,
    "small": ENGINES,
    "nested": ["dots", "ray", "dask"],
    "map": ["dots", "pool"],
    "cpu": ["dots", "pool"],
    "array": ["dots", "ray"],
}
# Each row: its title, its figure, and the peers whose best figure the target is against.
ROWS = [
    ("10,000 no-ops (s)", "noops_s", ["ray"], 30.0),
    ("10,000 no-ops (s)", "noops_s", ["pool"], 4.0),
    ("The same, replayed (s)", "replay_s", ["fresh"], 2.0),
    ("A million through map (us each)", "map_us", ["pool"], 1 / 12),
    ("  memory afterwards (MB)", "map_mb", [], 0.0),
    ("Nested fib(15) (s)", "fib_s", ["ray"], 500.0),
    ("Nested fib(15) (s)", "fib_s", ["dask"], 100.0),
    ("  processes afterwards", "processes", [], 0.0),
    ("Nested fib(25) (us a fork)", "fork_us", ["pool"], 20.0),
    ("  of CPU", "fork_cpu_us", [], 0.0),
    ("  of CPU, if the code is not simple", "ordinary_cpu_us", [], 0.0),
    ("Round trip (ms)", "round_trip_ms", ["ray"], 1 / 0.3),
    ("Start, one result, exit (s)", "start_s", ["dask"], 1 / 0.3),
    ("Start, one result, exit (s)", "start_s", ["pool"], 1 / 5),
    ("200 x 50 ms (s)", "even_s", ["pool"], 1 / 1.05),
    ("Skewed mix (s)", "skewed_s", ["pool"], 1 / 1.05),
    ("Idle memory (MB)", "idle_mb", ["dask"], 1.0),
    ("256 MB array to 20 threads (s)", "array_s", ["ray"], 3.0),
    ("  put first (s)", "put_s", ["ray"], 0.0),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    harness.isolate()
    script = Path(__file__).with_name("runtime_cases.py")
    figures: dict[str, dict[str, float]] = defaultdict(dict)
    for case in options.cases:
        results = harness.medians(
            [engine for engine in CASES[case] if engine in options.engines],
            lambda engine, case=case: harness.run_fresh(script, engine, case),  # type: ignore[misc]
            options.rounds,
        )
        for engine, result in results.items():
            result[f"{case}_s" if case == "start" else "unused"] = result.pop("wall_s")
            for key, figure in result.items():
                figures[key][engine] = figure
    if "dots" in figures["noops_s"]:
        figures["replay_s"]["fresh"] = figures["noops_s"]["dots"]
    if figures["fork_us"] and "pool" in figures["submit_us"]:  # Beside its single submissions.
        figures["fork_us"]["pool"] = figures["submit_us"]["pool"]

    rows = []
    for title, key, peers, target in ROWS:
        if row := figures[key]:
            best = min((row[peer] for peer in peers if peer in row), default=None)
            ratio = best / row["dots"] if best and "dots" in row else None
            verdict = f"{ratio:.2f}x {'/'.join(peers)}, target {target:.2f}x" if ratio else ""
            cells = [f"{row[engine]:.3g}" if engine in row else "" for engine in ENGINES]
            rows.append([title, *cells, verdict, "SHORT" if ratio and ratio < target else ""])
    harness.show(["Work", *ENGINES, "How much better", ""], rows)
    print(f"Two busy processes do {harness.two_process_ceiling():.2f}x the work of one.")


if __name__ == "__main__":
    main()
