"""One measurement for waiting.py. It prints its figures as JSON."""

import asyncio
import json
import sys
import threading
import time
from collections.abc import Callable

import psutil

import dots

CALLS, AT_ONCE, CALL_S = 20_000, 500, 0.5


async def wait(index: int, seconds: float) -> int:
    await asyncio.sleep(seconds)
    return index


def block(index: int, seconds: float) -> int:
    time.sleep(seconds)
    return index


async def stamp(index: int, seconds: float) -> float:
    began_at = time.monotonic()
    await asyncio.sleep(seconds)
    return began_at


def memory_mb() -> float:
    family = [own := psutil.Process(), *own.children(recursive=True)]
    return sum(each.memory_full_info().pss for each in family) / 1e6


def plain() -> dict[str, float]:
    async def run() -> list[int]:
        places = asyncio.Semaphore(AT_ONCE)

        async def limited(index: int) -> int:
            async with places:
                return await wait(index, CALL_S)

        return await asyncio.gather(*map(limited, range(CALLS)))

    assert asyncio.run(run()) == list(range(CALLS))
    return {}


def forked(function: Callable[..., object]) -> dict[str, float]:
    call = dots.fork(function, cores=0, concurrency=AT_ONCE)
    assert list(call.starmap((n, CALL_S) for n in range(CALLS))) == list(range(CALLS))
    return {}


def in_flight(function: Callable[..., object]) -> dict[str, float]:
    call, found = dots.fork(function, cores=0, concurrency=10_000), []
    threads = [call(n, 15.0) for n in range(10_000)]
    (timer := threading.Timer(10, lambda: found.append(memory_mb()))).start()
    began_at = time.monotonic()
    assert dots.join(threads) == list(range(10_000)) and time.monotonic() < began_at + 25
    timer.join()
    return {"mb": found[0]}


def many(count: int) -> dict[str, float]:
    call, found = dots.fork(wait), {}
    for index, result in enumerate(call.starmap((n, 0) for n in range(count)), 1):
        assert result == index - 1
        if index * 10 in (2 * count, 6 * count, 10 * count):
            found[f"mb at {100 * index // count}%"] = memory_mb()
    return found


def rate(seconds: float) -> dict[str, float]:
    """The harness has given it two workers."""
    per_s, count = 200, 4000
    call = dots.fork(stamp, rate=f"{per_s}/s", concurrency=1000)
    starts = sorted(call.starmap((n, seconds) for n in range(count)))
    tightest_s = min(last - first for first, last in zip(starts, starts[per_s:], strict=False))
    usual_s = (starts[-per_s] - starts[2 * per_s]) / (count / per_s - 3)
    return {"tightest_s": tightest_s, "used": 1 / usual_s}


CASES: dict[str, Callable[[], dict[str, float]]] = {
    "asyncio": plain,
    "async def": lambda: forked(wait),
    "cores=0": lambda: forked(block),
    "async def in flight": lambda: in_flight(wait),
    "cores=0 in flight": lambda: in_flight(block),
    "map": lambda: many(int(sys.argv[2])),
    "rate": lambda: rate(float(sys.argv[2])),
}

if __name__ == "__main__":
    print(json.dumps(CASES[sys.argv[1]]()))
