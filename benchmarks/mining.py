"""dots-mine on two slots beside pyfim, rusket and mlxtend. Every answer is checked.

Each measurement is a process of its own, which loads the data first and times only the mining.
"""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

CASES = Path(__file__).with_name("mining_cases.py")
DOTS_MINE = Path(sys.executable).with_name("dots-mine")
FOLDER = harness.DATA / "mining"
PYFIM_TO_PARQUET = """
import gc, gzip, sys, fim, pyarrow as pa, pyarrow.parquet as pq
gc.disable()
baskets = [line.split() for line in gzip.open(sys.argv[1], "rt")]
found = fim.fpgrowth(baskets, supp=-4, report="a")
itemsets = pa.array([each[0] for each in found], pa.list_(pa.string()))
pq.write_table(pa.table({"itemset": itemsets, "count": [each[1] for each in found]}), "out.parquet")
"""


def hard_cases(bench: str) -> list[dict]:
    cases = json.loads((FOLDER / "answers.json").read_text())
    return [case for case in cases if case.get("bench") == bench]


def title(case: dict) -> str:
    return f"{case['file'].removesuffix('.dat.gz')} @{case['min_count']}"


def measure(work: str, case: dict, names: list[str], rounds: int) -> dict[str, dict[str, float]]:
    def once(name: str) -> dict[str, float]:
        path = FOLDER / case["file"]
        figures = harness.run_fresh(CASES, work, name, str(path), str(case["min_count"]))
        found = figures.pop("found")
        assert found == case.setdefault("itemsets", found), (name, case["file"])
        return figures

    return harness.medians(names, once, rounds)


def with_means(rows: dict[str, list[float]]) -> list[list[str]]:
    rows = rows | {
        "Geometric mean": list(map(statistics.geometric_mean, zip(*rows.values(), strict=True)))
    }
    return [
        [name, *(f"{each:.3g}" if each < 100 else f"{each:.0f}" for each in row)]
        for name, row in rows.items()
    ]


def counting(rounds: int) -> None:
    names = ["auto", "cluster", "fpgrowth", "prepost", "pyfim-fpgrowth", "pyfim-eclat"]
    rows = {}
    for case in hard_cases("count"):
        times = [each["seconds"] for each in measure("count", case, names, rounds).values()]
        best = min(times[4:])
        ratios = best / times[0], best / times[1], times[4] / times[2], times[4] / times[3]
        rows[title(case)] = [*times, *ratios]
    harness.show(["Counting (s)", *names, *(f"x {name}" for name in names[:4])], with_means(rows))


def other_thresholds(rounds: int) -> None:
    """Half as high again as those that the kernels were tuned on. The peers must agree."""
    names, rows = ["auto", "pyfim-fpgrowth", "pyfim-eclat"], {}
    for tuned in hard_cases("count"):
        step = 2 if "WebView-1" in tuned["file"] else (tuned["min_count"] + 1) // 2
        case = {"file": tuned["file"], "min_count": tuned["min_count"] + step}
        times = [each["seconds"] for each in measure("count", case, names, rounds).values()]
        rows[title(case)] = [*times, min(times[1:]) / times[0]]
    harness.show(["Counting (s)", *names, "x auto"], with_means(rows))


def reading(rounds: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    chance, size = np.random.default_rng(0), 10**7
    receipts = np.cumsum(chance.random(size) < 0.25)
    products = (5000 * chance.random(size) ** 3).astype(int)
    columns = {
        "Datum": np.datetime64("2025-01-01") + receipts // 10_000,
        "Bon": 100_000 + receipts,
        "Artikel": pa.array([f"Ware Nummer {at}" for at in range(5000)]).take(products),
        "Menge": chance.choice([1, 1, 1, 2, 3], size),
        "Preis": products % 97 / 10 + 0.5,
    }
    with tempfile.TemporaryDirectory() as folder:
        csv.write_csv(
            pa.table(columns), path := f"{folder}/a.csv", csv.WriteOptions(quoting_style="none")
        )

        def once(name: str) -> dict[str, float]:
            figures = harness.run_fresh(CASES, "read", name, path, "0")
            assert figures["found"] == (size if name == "pyarrow" else len(np.unique(receipts)))
            return figures

        ours, bare = (
            x["seconds"] for x in harness.medians(["auto", "pyarrow"], once, rounds).values()
        )
    print(f"Ten million rows: {ours:.2f} s, pyarrow {bare:.2f} s, {ours / bare:.2f}x; target 2x")


def recommending(rounds: int) -> None:
    for file, least in ("T10I4D100K.dat.gz", 50), ("connect.dat.gz", 60_000):
        case = {"file": file, "min_count": least}
        seconds = measure("recommend", case, ["auto"], rounds)["auto"]["seconds"]
        print(f"100,000 baskets from 100,000 rules of {title(case)}: {seconds:.2f} s; target 5 s")


def listing(rounds: int) -> None:
    names, rows = ["auto", "cluster", "pyfim-fpgrowth", "rusket"], {}
    for case in hard_cases("list"):
        figures = measure("list", case, names, rounds).values()
        times, sizes = ([each[key] for each in figures] for key in ("seconds", "peak_mb"))
        best, smallest = min(times[2:]), min(sizes[2:])
        rows[title(case)] = [
            *times,
            best / times[0],
            best / times[1],
            sizes[0],
            smallest,
            sizes[0] / smallest,
        ]
    columns = [*names, "x auto", "x cluster", "MB", "peer's MB", "share"]
    harness.show(["Listing (s)", *columns], with_means(rows))


def targets(rounds: int) -> None:
    names = ["auto", "pyfim-fpgrowth", "pyfim-eclat"]
    for target in ("closed", "maximal"):
        rows = {}
        for case in hard_cases("list"):
            figures = measure(target, case | {"itemsets": case[target]}, names, rounds)
            times = [each["seconds"] for each in figures.values()]
            rows[title(case)] = [*times, min(times[1:]) / times[0]]
        harness.show([f"Counting {target} sets (s)", *names, "x auto"], with_means(rows))


def top(rounds: int) -> None:
    case = {"file": "retail.dat.gz", "min_count": 2, "itemsets": 100}
    figures = measure("top", case, ["search", "listing", "any-size"], rounds)
    for name, each in figures.items():
        print(f"Top rules for an item, {name}: {each['seconds']:.2f} s, {each['peak_mb']:.0f} MB")
    print(f"{figures['listing']['seconds'] / figures['search']['seconds']:.0f}x; target 20x")


def slots(rounds: int) -> None:
    runs = [
        (
            *(
                harness.run_fresh(CASES, "count", name, str(FOLDER / "chess.dat.gz"), "190")
                for name in ("one-slot", "auto")
            ),
            harness.two_process_ceiling(),
        )
        for _ in range(rounds)
    ]
    assert all(one["found"] == two["found"] for one, two, _ in runs)
    one_s, two_s = (statistics.median(run[at]["seconds"] for run in runs) for at in (0, 1))
    ceiling = statistics.median(run[2] for run in runs)
    print(f"chess @190: {one_s:.1f} s on one slot and {two_s:.1f} s on two, {one_s / two_s:.2f}x;")
    print(f"that is {one_s / two_s / ceiling:.0%} of the ceiling, {ceiling:.2f}x; target 90%")


def timed(command: list[object], folder: str) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, env=harness.environment(folder), check=True)
    return time.perf_counter() - start


def command(rounds: int) -> None:
    from pyarrow import parquet

    source = FOLDER / "retail.dat.gz"
    commands = {
        "dots": [DOTS_MINE, source, "--min-count", 4, "-o", "out.parquet", "-q"],
        "pyfim": [sys.executable, "-c", PYFIM_TO_PARQUET, source],
    }

    def once(name: str) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            seconds = timed(commands[name], folder)
            assert parquet.read_metadata(f"{folder}/out.parquet").num_rows == 4_106_008
        return {"seconds": seconds}

    ours, theirs = (each["seconds"] for each in harness.medians(commands, once, rounds).values())
    print(
        f"retail @4 to Parquet: {ours:.2f} s, pyfim {theirs:.2f} s, {theirs / ours:.1f}x; target 3x"
    )


def rules(rounds: int) -> None:
    case = {"file": "chess.dat.gz", "min_count": 2557, "itemsets": 552_564}
    figures = measure("rules", case, ["arrow", "pandas", "mlxtend"], rounds)
    arrow, pandas, theirs = (each["seconds"] for each in figures.values())
    print(
        f"Rules: mlxtend {theirs:.2f} s; into Arrow {arrow:.3f} s, {theirs / arrow:.0f}x;", end=" "
    )
    print(f"into pandas {pandas:.3f} s, {theirs / pandas:.0f}x; target 30x")


def scale(_: int) -> None:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (10**6, 10**7):
            timed([DOTS_MINE, "generate", "--transactions", size, "-o", "data.dat"], folder)
            run = functools.partial(harness.run_fresh, CASES, "scale", "auto", f"{folder}/data.dat")
            figures.append(run(str(size // 1000)))
            print(
                f"{size:,} baskets at 0.1%:", {key: round(x, 2) for key, x in figures[-1].items()}
            )
    for key in ("seconds", "wall_s", "total_mb"):
        print(f"{key}: {figures[1][key] / figures[0][key]:.1f}x; target at most 12x")


def main() -> None:
    parts = {
        each.__name__: each
        for each in (
            *(counting, other_thresholds, listing, targets, slots, command),
            *(rules, top, reading, recommending, scale),
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for part in options.parts:
        if part in ("reading", "scale") or FOLDER.is_dir():
            parts[part](options.rounds)
            sys.stdout.flush()
    print(f"Two busy processes do {harness.two_process_ceiling():.2f}x the work of one.")


if __name__ == "__main__":
    main()
