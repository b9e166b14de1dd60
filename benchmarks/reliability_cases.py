"""The programs that benchmarks/reliability.py runs: `reliability_cases.py CASE [SIZE]`."""

import json
import os
import sys
import time

import psutil

import dots


def work(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))


@dots.fork
def leaf(index: int) -> int:
    s = dots.state({"step": 0})
    while s["step"] < 20:
        work(0.05)
        s["step"] += 1
        dots.checkpoint(every=0.2)
    return index


@dots.fork
def tree(first: int, count: int) -> int:
    if count == 1:
        return dots.join(leaf(first))
    half = count // 2
    return sum(dots.join([tree(first, half), tree(first + half, count - half)]))


@dots.fork
def saver(seconds: int) -> float:
    """The share of its time that a thread spends saving 1 MB each second."""
    s = dots.state(bytearray(10**6))
    start, saving_s = time.perf_counter(), 0.0
    for second in range(seconds):
        work(1.0)
        s[second] = 1
        before = time.perf_counter()
        assert dots.checkpoint()
        saving_s += time.perf_counter() - before
    return saving_s / (time.perf_counter() - start)


@dots.fork
def noop(index: int) -> int:
    return index


@dots.fork
def stuck() -> None:
    print(os.getpid(), flush=True)
    sum(range(10**13))  # Holds the GIL.


def stream(count: int) -> dict[str, float]:
    dots.join(noop(-1))
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    start, peak_bytes = time.perf_counter(), 0
    for index, result in enumerate(noop.map(range(count))):
        assert result == index
        if index % 20_000 == 19_999:
            peak_bytes = max(peak_bytes, sum(each.memory_full_info().pss for each in family))
    return {"thread_us": (time.perf_counter() - start) / count * 1e6, "mb": peak_bytes / 2**20}


case, size = sys.argv[1], int(sys.argv[2])
if case == "job":
    assert dots.join(tree(0, size)) == sum(range(size))
    print("{}")
elif case == "stuck":
    dots.join(stuck())
elif case == "checkpoint":
    print(json.dumps({"share": max(dots.join([saver(size), saver(size + 1)]))}))
else:
    print(json.dumps(stream(size)))
