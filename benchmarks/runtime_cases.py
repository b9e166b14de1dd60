"""One engine doing one case of benchmarks/runtime.py: `runtime_cases.py ENGINE CASE`."""

import contextlib
import dataclasses
import json
import operator
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple


class Engine(NamedTuple):
    prepare: Callable[[Any], Any]  # Turns a function into one that submits.
    gather: Callable[[list[Any]], list[Any]]
    fib: Callable[[int, int], Any] | None
    put: Callable[[Any], Any] | None = None
    map: Callable[[Any, range], Iterator[Any]] | None = None


@dataclasses.dataclass
class Item:
    index: int


OFFSETS = {"usual": 0}
RECURSIONS: dict[str, Any] = {}


def noop(index: int) -> int:
    """It is ordinary code, with a library, a class and a global that could change."""
    return Item(operator.index(index)).index + OFFSETS["usual"]


def burn(index: int, seconds: float) -> int:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(1000))
    return index


def total(index: int, array: Any) -> float:
    return float(array[:: 2**16].sum())


@contextlib.contextmanager
def with_dots() -> Iterator[Engine]:
    import dots

    @dots.fork
    def fib(n: int, path: int) -> int:  # The path makes every call distinct.
        return n if n < 2 else sum(dots.join([fib(n - 1, 2 * path), fib(n - 2, 2 * path + 1)]))

    @dots.fork
    def ordinary_fib(n: int, path: int) -> int:
        if n < 2:
            return noop(n)
        return sum(dots.join([ordinary_fib(n - 1, 2 * path), ordinary_fib(n - 2, 2 * path + 1)]))

    RECURSIONS["ordinary"] = ordinary_fib
    yield Engine(dots.fork, dots.join, fib, dots.put, lambda f, items: dots.fork(f).map(items))


@contextlib.contextmanager
def with_ray() -> Iterator[Engine]:
    import ray

    ray.init(
        address="local",
        num_cpus=2,
        num_gpus=0,
        resources={"TPU": 0},
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
    )

    @ray.remote
    def fib(n: int, path: int) -> int:
        if n < 2:
            return n
        return sum(ray.get([fib.remote(n - 1, 2 * path), fib.remote(n - 2, 2 * path + 1)]))

    yield Engine(lambda function: ray.remote(function).remote, ray.get, fib.remote, ray.put)
    ray.shutdown()


def dask_fib(n: int, path: int) -> Any:
    """The whole graph, made beforehand. That is far quicker than tasks that submit tasks."""
    from dask import delayed

    if n < 2:
        return delayed(noop)(n)
    return delayed(operator.add)(dask_fib(n - 1, 2 * path), dask_fib(n - 2, 2 * path + 1))


@contextlib.contextmanager
def with_dask() -> Iterator[Engine]:
    from distributed import Client, LocalCluster

    addresses = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **addresses)
    with cluster, Client(cluster) as client:
        yield Engine(
            lambda function: lambda *args: client.submit(function, *args),
            client.gather,
            lambda n, path: client.compute(dask_fib(n, path)),
        )


@contextlib.contextmanager
def with_pool() -> Iterator[Engine]:
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2) as pool:
        yield Engine(
            lambda function: lambda *args: pool.submit(function, *args),
            lambda futures: [future.result() for future in futures],
            None,
            map=lambda function, items: pool.map(function, items, chunksize=2000),
        )


def timed(work: Callable[[], Any], answer: object) -> float:
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    assert result == answer
    return seconds


def family() -> list[Any]:
    import psutil

    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_s() -> float:
    return sum(sum(each.cpu_times()[:2]) for each in family())


def measure(engine: Engine, name: str, case: str) -> dict[str, float]:
    submit, gather = engine.prepare(noop), engine.gather
    assert gather([submit(-1)]) == [-1]
    if case == "start":
        return {}
    spin = engine.prepare(burn)
    gather([spin(-index, 0.3) for index in range(4)])  # Both workers are now up.
    figures = {}
    if case == "small":
        figures["idle_mb"] = sum(each.memory_full_info().pss for each in family()) / 2**20
        many = list(range(10_000))
        figures["noops_s"] = timed(lambda: gather([submit(index) for index in many]), many)
        figures["submit_us"] = 100 * figures["noops_s"]
        if name == "dots":
            figures["replay_s"] = timed(lambda: gather([submit(index) for index in many]), many)
        few = list(range(10_000, 10_500))
        serial_s = timed(lambda: [gather([submit(index)])[0] for index in few], few)
        figures["round_trip_ms"] = 1000 * serial_s / len(few)
    elif case == "nested" and (fib := engine.fib):
        figures["fib_s"] = timed(lambda: gather([fib(15, 1)]), [610])
        figures["processes"] = len(family())
        if name == "dots":
            before_s, forks = cpu_s(), 242_785
            wall_s = timed(lambda: gather([fib(25, 2**20)]), [75_025])
            figures["fork_cpu_us"] = 1e6 * (cpu_s() - before_s) / forks
            figures["fork_us"] = 1e6 * wall_s / forks
            before_s, forks = cpu_s(), 57_313
            timed(lambda: gather([RECURSIONS["ordinary"](22, 1)]), [17_711])
            figures["ordinary_cpu_us"] = 1e6 * (cpu_s() - before_s) / forks
    elif case == "map" and (apply := engine.map):
        million = range(10**6)
        figures["map_us"] = timed(lambda: sum(apply(noop, million)), sum(million))
        figures["map_mb"] = sum(each.memory_full_info().pss for each in family()) / 2**20
    elif case == "cpu":
        even = [0.05] * 200
        skewed = [1.0 if index % 70 == 35 else 0.02 for index in range(200)]
        for key, work in (("even_s", even), ("skewed_s", skewed)):
            figures[key] = timed(
                lambda work=work: gather([spin(*each) for each in enumerate(work)]),  # type: ignore[misc]
                list(range(200)),
            )
    elif case == "array":
        import numpy

        array, add = numpy.ones(2**25), engine.prepare(total)
        gather([add(index, numpy.ones(1)) for index in range(20)])
        figures["array_s"] = timed(lambda: gather([add(i, array) for i in range(20)]), [512] * 20)

        def put_first() -> list[float]:
            assert engine.put
            handle = engine.put(other)
            return gather([add(index, handle) for index in range(20)])

        other = 2 * array
        figures["put_s"] = timed(put_first, [1024] * 20)
    return figures


if __name__ == "__main__":
    name, case = sys.argv[1:]
    with globals()[f"with_{name}"]() as engine:
        figures = measure(engine, name, case)
    print(json.dumps(figures))
