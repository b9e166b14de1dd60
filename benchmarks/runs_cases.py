"""The programs that runs.py times. Each prints its figures as JSON."""

import dataclasses
import json
import math
import random
import sys
import time
import timeit

import numpy

import dots

CALLS = 100_000
generator = numpy.random.default_rng(1)


@dataclasses.dataclass
class Point:
    x: int


def through_map(name: str) -> dict[str, float]:
    functions = {
        "no-op": lambda n: math.floor(Point(n).x),
        "random": lambda n: random.random(),
        "numpy.random": lambda n: numpy.random.rand(),
        "generator": lambda n: generator.random(),
        "unseeded": lambda n: random.random(),
    }
    if name in ("random", "numpy.random"):
        sys.modules[name].seed(1)
    sample = dots.fork(functions[name])
    dots.join(sample(-1))
    start = time.perf_counter()
    results = list(sample.map(range(CALLS)))
    seconds = time.perf_counter() - start
    assert len(set(results)) == CALLS
    return {"call_us": 1e6 * seconds / CALLS}


def time_draws() -> dict[str, float]:
    draws = {"random": random.random, "numpy.random": numpy.random.rand}
    draws["generator"] = generator.random
    return {name: 1e4 * min(timeit.repeat(x, number=10**5, repeat=20)) for name, x in draws.items()}


def draws() -> dict[str, float]:
    random.seed(1), numpy.random.seed(1)
    plain = {f"plain {name}": each for name, each in time_draws().items()}
    return plain | dots.join(dots.fork(time_draws)())


@dots.fork
def hits(count: int) -> int:
    return sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(count))


@dots.fork
def estimate(parts: int, count: int) -> float:
    return 4 * sum(dots.join([hits(count) for _ in range(parts)])) / (parts * count)


def job() -> dict[str, float]:
    estimates = dots.join([estimate(30, 500_000) for _ in range(20)])
    assert len(set(estimates)) > 15 and abs(sum(estimates) / 20 - math.pi) < 0.001
    return {}


if __name__ == "__main__":
    figures = {"map": through_map, "draws": draws, "job": job}[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(figures)) if figures else None
