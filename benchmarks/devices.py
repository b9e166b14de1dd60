"""The three algorithms on whatever device is present, beside the processor's. Answers are checked.

Times cover building the tree, copying it and counting every itemset. They leave out reading the
file and compiling the kernels. All runs are in this process, so none of them is checkpointed.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import dots
import dots_mining
import harness
from _dots_apps import head_start
from dots_mining import Baskets, Summary
from dots_mining._device.device import Device, open_device
from dots_mining._device.miner import DeviceMiner
from dots_mining._found import Found
from dots_mining._parts import FIRST_WORK, Part, mine_here
from dots_mining._query import make_query
from dots_mining._task import prepare

ALGORITHMS = "prepost", "fpgrowth", "eclat"
FOLDER = harness.DATA / "mining"
# Transactions, items, the mean length, and the threshold.
SMALL = [(20_000, 1000, 10, 20), (2000, 60, 25, 100)]
LARGE = [(1_000_000, 1000, 40, 1000), (200_000, 120, 45, 2000), (10_000_000, 1000, 20, 2000)]


def cases(large: bool) -> Iterator[tuple[str, Baskets, int]]:
    answers = json.loads((FOLDER / "answers.json").read_text()) if FOLDER.is_dir() else []
    for case in answers:
        if case.get("bench") == ("count" if large else "list"):
            name = case["file"].removesuffix(".dat.gz")
            yield name, dots_mining.read(FOLDER / case["file"]), case["min_count"]
    for transactions, items, length, least in LARGE if large else SMALL:
        with tempfile.TemporaryDirectory() as folder:
            model = f"--transactions {transactions} --items {items} --length {length}".split()
            command = Path(sys.executable).with_name("dots-mine"), "generate", *model
            subprocess.run([*command, "-o", f"{folder}/a.dat"], check=True)
            yield f"T{length}N{items}D{transactions}", dots_mining.read(f"{folder}/a.dat"), least


def on_device(device: Device, data: Baskets, least: int, algorithm: str) -> Summary:
    query = make_query(None, least, "all", 1, None, algorithm)
    task, ranking, _ = prepare(data, query)
    miner, found, parts = (
        DeviceMiner(task, device),
        Found(query, None, ranking, data.items),
        [Part()],
    )
    for part in parts:
        found.add(part, mined := mine_here(miner, part, FIRST_WORK, listing=False))
        parts += mined.rest
    return found.summary()


def on_processor(cores: int, data: Baskets, least: int, algorithm: str) -> Summary:
    os.environ["DOTS_SLOTS"] = str(cores)
    return dots_mining.count(data, min_count=least, algorithm=algorithm)


def find_device(kind: str | None) -> Device:
    errors = []
    for each in [kind] if kind else ["cuda", "opencl"]:
        try:
            return open_device(each, 0)
        except dots.DotsError as error:
            errors.append(str(error))
    sys.exit("\n".join(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "opencl"])
    parser.add_argument("--size", choices=["small", "large"], help="large by default on a card")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device, cores, head_start.ALONE_S = find_device(options.device), dots.slot_count(), math.inf
    print(device.name, "" if device.is_card else "is a processor, so these are not GPU times")
    runs: dict[str, tuple[Callable[..., Summary], object, str]] = {
        **{name: (on_device, device, name) for name in ALGORITHMS},
        **{f"{name}, 1 thread": (on_processor, 1, name) for name in ALGORITHMS[:2]},
        f"auto, {cores} cores": (on_processor, cores, "auto"),
    }
    for name in ALGORITHMS:
        on_device(device, dots_mining.read([range(n, n + 9) for n in range(40)]), 2, name)
    rows, gains = [], []
    for title, data, least in cases(options.size == "large" if options.size else device.is_card):
        expected = on_processor(cores, data, least, "auto")

        def once(name: str, data=data, least=least, expected=expected) -> dict[str, float]:
            function, where, algorithm = runs[name]
            start = time.perf_counter()
            assert function(where, data, least, algorithm) == expected, name
            return {"seconds": time.perf_counter() - start}

        times = [each["seconds"] for each in harness.medians(runs, once, options.rounds).values()]
        gains.append([times[3] / times[0], times[4] / times[1], times[5] / min(times[:3])])
        rows.append([f"{title} @{least}", *(f"{each:.3g}" for each in times + gains[-1])])
    means = [f"{statistics.geometric_mean(each):.3g}" for each in zip(*gains, strict=True)]
    rows.append(["Geometric mean", *[""] * 6, *means])
    rows.append(["Target, on an H100 and 16 cores", *[""] * 6, "30", "30", "3"])
    harness.show(["Seconds", *runs, "x prepost", "x fpgrowth", "x best"], rows)


if __name__ == "__main__":
    main()
