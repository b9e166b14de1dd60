"""What it costs to know which files each result rests on."""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import dots
import harness


def read(index: int) -> int:
    with open(f"data/{index}.txt") as file:
        return len(file.read())


watched, unwatched = dots.fork(read), dots.fork(read, ignore_files="*")


@dots.fork
def total(count: int, watching: bool) -> int:
    return sum((watched if watching else unwatched).map(range(count)))


def run(count: int, watching: bool) -> None:
    """One program. Its time leaves out the cluster's start."""
    with dots.local():
        dots.join(dots.fork(abs, checkpoint=False)(0))
        start = time.perf_counter()
        answer = dots.join(total(count, watching))
        seconds = time.perf_counter() - start
    start = time.perf_counter()
    assert answer == sum(map(read, range(count)))
    print(json.dumps({"s": seconds, "plain_s": time.perf_counter() - start}))


def series(count: int, watching: bool) -> None:
    """A first run, a rerun, and a rerun after one edit."""

    def once() -> dict[str, float]:
        command = [sys.executable, __file__, "--run", str(count), str(int(watching))]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)  # type: ignore[no-any-return]

    Path("data").mkdir()
    for index in range(count):
        Path(f"data/{index}.txt").write_text(str(index))
    figures = {"first_s": once()["s"]}
    figures["peak_mb"] = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    if watching:
        again = once()
        Path("data/7.txt").write_text("edited")
        figures |= {"again_s": again["s"], "plain_s": again["plain_s"], "edited_s": once()["s"]}
        command = [Path(sys.executable).with_name("dots-commander"), "jobs", "--json"]
        jobs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        figures["ran"] = max(jobs, key=lambda job: job["started_at"])["finished"] - 1
    print(json.dumps(figures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    for name in ("--run", "--series"):
        parser.add_argument(name, nargs=2, type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if given := options.run or options.series:
        return (run if options.run else series)(given[0], bool(given[1]))
    cases = ["10000 1", "10000 0", "100000 1"]
    small, ignoring, large = harness.medians(
        cases,
        lambda case: harness.run_fresh(Path(__file__), "--series", *case.split()),
        options.rounds,
    ).values()
    rows = [
        ("10,000 reads, against ignore_files (s)", small["first_s"], ignoring["first_s"], "1.5x"),
        ("Their rerun, against plain reads (s)", small["again_s"], small["plain_s"], "+1 s"),
        ("After one edit, against the first (s)", small["edited_s"], small["first_s"], ""),
        ("  threads that ran", small["ran"], 2, "1x"),
        ("100,000 against 10,000 (s)", large["first_s"], small["first_s"], "12x"),
        ("  their rerun (s)", large["again_s"], small["again_s"], "12x"),
        ("  the largest process (MB)", large["peak_mb"], small["peak_mb"], "12x"),
    ]
    harness.show(
        ["Work", "This", "That", "Ratio", "Target"],
        [[name, f"{a:.3g}", f"{b:.3g}", f"{a / b:.2f}x", target] for name, a, b, target in rows],
    )


if __name__ == "__main__":
    main()
