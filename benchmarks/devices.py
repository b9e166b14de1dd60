"""The three algorithms on whatever device is present, beside the processor's. Answers are checked.

Times cover ranking the rows, copying them and counting every itemset. They leave out reading the
file and compiling the kernels. No run uses the cluster, so none of them is checkpointed.

The one-thread runs are long, so each is made once, in a process of its own, on up to half of the
cores while the device is timed with the other half. Runs on all the cores come last.
"""

import argparse
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dots
import dots_mining
import harness
from _dots_apps import head_start
from dots_mining import Baskets, Summary
from dots_mining._device.device import Device
from dots_mining._device.miner import DeviceMiner
from dots_mining._device.opening import open_device
from dots_mining._found import Found
from dots_mining._parts import FIRST_WORK, Part, mine_here
from dots_mining._query import make_query
from dots_mining._task import prepare

ALGORITHMS = "prepost", "fpgrowth", "eclat"
FOLDER = harness.DATA / "mining"
# Transactions, items, the mean length, and the threshold.
SMALL = [(20_000, 1000, 10, 20), (2000, 60, 25, 100)]
LARGE = [(1_000_000, 1000, 40, 1000), (200_000, 120, 45, 2000), (10_000_000, 1000, 20, 2000)]
LONG_S = 2  # A run that takes longer is not repeated.


class Case(NamedTuple):
    path: Path
    least: int


class Timed(NamedTuple):
    seconds: float
    answer: list[int] | None  # None if the run was stopped.


def generate(folder: Path, transactions: int, items: int, length: int, least: int) -> Case:
    path = folder / f"T{length}N{items}D{transactions}.dat"
    if not path.exists():
        model = f"--transactions {transactions} --items {items} --length {length}".split()
        command = Path(sys.executable).with_name("dots-mine"), "generate", *model
        subprocess.run([*command, "-o", path], check=True)
    return Case(path, least)


def find_cases(large: bool, folder: Path) -> list[Case]:
    answers = json.loads((FOLDER / "answers.json").read_text()) if FOLDER.is_dir() else []
    kind = "count" if large else "list"
    real = [Case(FOLDER / x["file"], x["min_count"]) for x in answers if x.get("bench") == kind]
    with ThreadPoolExecutor() as pool:
        return [*real, *pool.map(lambda model: generate(folder, *model), LARGE if large else SMALL)]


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


def timed(run: Callable[[], Summary], rounds: int) -> Timed:
    times, answers = [], []
    while len(times) < rounds and max(times, default=0) < LONG_S:
        start = time.perf_counter()
        answers.append(summary := run())
        times.append(time.perf_counter() - start)
        assert summary == answers[0]
    return Timed(statistics.median(times), [summary.itemsets, summary.support_sum])


def one_thread(path: str, least: str, algorithm: str, limit_s: str) -> None:
    """The whole work of a process that `in_a_process` starts."""
    data, head_start.ALONE_S = dots_mining.read(path), math.inf
    signal.alarm(int(limit_s))
    print(json.dumps(timed(partial(on_processor, 1, data, int(least), algorithm), 1)))


def in_a_process(case: Case, algorithm: str, limit_s: int) -> Timed:
    program = "import sys, devices; devices.one_thread(*sys.argv[1:])"
    given = map(str, (case.path.absolute(), case.least, algorithm, limit_s))
    command = sys.executable, "-c", program, *given
    done = subprocess.run(command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=False)
    if done.returncode == -signal.SIGALRM:
        return Timed(limit_s, None)
    done.check_returncode()
    return Timed(*json.loads(done.stdout))


def find_device(kind: str | None) -> Device:
    errors = []
    for each in [kind] if kind else ["cuda", "opencl"]:
        try:
            return open_device(each, 0)
        except dots.DotsError as error:
            errors.append(str(error))
    sys.exit("\n".join(errors))


def measure(
    device: Device, cases: list[Case], rounds: int, limit_s: int
) -> dict[Case, list[Timed]]:
    """Each case's three runs on the device, its two on one thread, and its one on all cores."""
    runs: dict[Case, list[Timed]] = {case: [] for case in cases}

    def note(case: Case, name: str, run: Timed) -> None:
        runs[case].append(run)
        print(f"{case.path.name}, {name}: {run.seconds:.3g} s", file=sys.stderr)

    cores = dots.slot_count()
    os.environ["DOTS_SLOTS"] = str(half := max(1, cores // 2))
    with ThreadPoolExecutor(half) as pool:
        alone = {
            (case, name): pool.submit(in_a_process, case, name, limit_s)
            for case in reversed(cases)
            for name in ALGORITHMS[:2]
        }
        baskets = {case: dots_mining.read(case.path) for case in cases}
        for case, data in baskets.items():
            for name in ALGORITHMS:
                note(case, name, timed(partial(on_device, device, data, case.least, name), rounds))
        for (case, name), future in alone.items():
            note(case, f"{name} on 1 thread", future.result())
    for case, data in baskets.items():
        run = timed(partial(on_processor, cores, data, case.least, "auto"), rounds)
        note(case, f"auto on {cores} cores", run)
        assert all(each.answer in (None, run.answer) for each in runs[case]), case
    return runs


def figure(value: float, at_least: bool) -> str:
    return f"{'>' * at_least}{value:.3g}"


def show(runs: dict[Case, list[Timed]], cores: int) -> None:
    rows, gains, bounds = [], [], []
    for case, results in runs.items():
        times = [each.seconds for each in results]
        stopped = [each.answer is None for each in results]
        gains.append([times[3] / times[0], times[4] / times[1], times[5] / times[2]])
        bounds.append(stopped[3:])
        figures = map(figure, times + gains[-1], stopped + bounds[-1])
        rows.append([f"{case.path.name.partition('.')[0]} @{case.least}", *figures])
    means = map(statistics.geometric_mean, zip(*gains, strict=True))
    bounded = map(any, zip(*bounds, strict=True))
    rows.append(["Geometric mean", *[""] * 6, *map(figure, means, bounded)])
    rows.append(["Target, on an H100 and 16 cores", *[""] * 6, "30", "30", "3"])
    processor = "prepost, 1 thread", "fpgrowth, 1 thread", f"auto, {cores} cores"
    harness.show(["Seconds", *ALGORITHMS, *processor, "x prepost", "x fpgrowth", "x auto"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "opencl"])
    parser.add_argument("--size", choices=["small", "large"], help="large by default on a card")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limit", type=int, default=900, help="seconds for a one-thread run")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the generated inputs")
    options = parser.parse_args()
    device, cores, head_start.ALONE_S = find_device(options.device), dots.slot_count(), math.inf
    print(device.name, "" if device.is_card else "is a processor, so these are not GPU times")
    for name in ALGORITHMS:
        on_device(device, dots_mining.read([range(n, n + 9) for n in range(40)]), 2, name)
    large = options.size == "large" if options.size else device.is_card
    with tempfile.TemporaryDirectory() as folder:
        cases = find_cases(large, options.keep or Path(folder))
        show(measure(device, cases, options.rounds, options.limit), cores)


if __name__ == "__main__":
    main()
