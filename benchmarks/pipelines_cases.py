"""One engine doing one case of benchmarks/pipelines.py: `pipelines_cases.py ENGINE CASE`."""

import json
import resource
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

import runtime_cases

NODES = 10_000
WIDTH = 100


def node(number: int, *inputs: int) -> int:
    return runtime_cases.noop(number + sum(inputs)) % 1009


def step(number: int, left: int, middle: int, right: int) -> int:
    return node(number, left, middle, right)


def chain(call: Callable[..., Any]) -> Any:
    last = 0
    for number in range(NODES):
        last = call(number, last, 0, 0)
    return last


def tree(call: Callable[..., Any]) -> Any:
    waiting = [call(number, 0, 0, 0) for number in range(NODES // 2)]
    for number in range(0, NODES - 2, 2):
        waiting.append(call(-number, waiting[number], waiting[number + 1], 0))
    return waiting[-1]


def stencil(call: Callable[..., Any]) -> Any:
    row: list[Any] = [0] * WIDTH
    for start in range(0, NODES, WIDTH):
        row = [call(start + n, row[n - 1], row[n], row[(n + 1) % WIDTH]) for n in range(WIDTH)]
    return call(-1, row[0], row[WIDTH // 3], row[2 * WIDTH // 3])


def graphs(name: str) -> dict[str, float]:
    figures = {}
    with getattr(runtime_cases, f"with_{name}")() as engine:
        call, compute = engine.prepare(step), lambda last: engine.gather([last])[0]
        assert engine.gather([call(-n, 1, 1, 1) for n in range(4)]) == [3, 2, 1, 0]
        if name == "dask":
            from dask import delayed

            call, compute = delayed(step), lambda last: last.compute()
        for shape in (chain, tree, stencil):
            work = lambda shape=shape: compute(shape(call))  # noqa: E731
            figures[shape.__name__] = runtime_cases.timed(work, shape(step))
    return figures


def commander_bytes() -> int:
    family = psutil.Process().children(recursive=True)
    return next(x for x in family if "dots_commander.embedded" in x.cmdline()).memory_info().rss  # type: ignore[no-any-return]


def scale() -> dict[str, float]:
    import dots

    @dots.fork
    def grow(array: Any) -> Any:
        import numpy

        return numpy.ones(25_000_000) if array is None else array + 1

    array: Any = None
    for _ in range(10):
        array = grow(array)
    assert dots.join(dots.fork(lambda array: float(array[-1]))(array)) == 10
    figures = {"program_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}

    call, gate, count = dots.fork(step), dots.fork(time.sleep)(1000), 100_000
    before = commander_bytes(), psutil.Process().memory_info().rss, threading.active_count()
    waiting = [call(number, gate, 0, 0) for number in range(count)]
    figures["commander_bytes"] = max(0, commander_bytes() - before[0]) / count
    figures["program_bytes"] = (psutil.Process().memory_info().rss - before[1]) / count
    figures["os_threads"] = threading.active_count() - before[2]
    dots.cancel(waiting)

    noop, items = dots.fork(runtime_cases.noop), range(count)
    assert sum(noop.map(items)) == sum(items)
    figures["history_s"] = runtime_cases.timed(lambda: len(dots.history(noop)), count)
    figures["replay_s"] = runtime_cases.timed(lambda: sum(dots.join(map(noop, items))), sum(items))
    figures["map_replay_s"] = runtime_cases.timed(lambda: sum(noop.map(items)), sum(items))
    return figures


def placement_us(*, distinct: bool) -> float:
    """The scheduler alone, with 5,000 threads waiting."""
    from dots._protocol import messages as m
    from dots_commander.scheduler import Scheduler

    scheduler, job, slot = Scheduler(epoch=1, now=0, grace_s=20), b"j" * 16, b"s" * 16
    worker = m.WorkerInfo(b"w" * 16, "worker", "3", 1, ((m.MEMORY, 2.0**40),))
    scheduler.receive(job, [m.ProgramHello(m.JobInfo(job, "app", job, "3", False, False))])
    scheduler.receive(worker.id, [m.WorkerHello(worker)])
    scheduler.receive(slot, [m.SlotHello(worker)])
    for number in range(5000):
        key, nothing = number.to_bytes(16), m.Value(b"")
        memory = ((m.MEMORY, 2.0**20 * (1 + distinct * (number * 7919 % 5000))),)
        template = m.Template("f", b"", key, nothing, recordable=False, resources=memory)
        scheduler.receive(job, [m.Fork(m.MAIN, template, [m.Call(number, key, b"")])])
    start, outcome = time.thread_time(), m.Outcome(m.Ending.RETURNED, nothing)
    for _ in range(1000):
        [run] = [each for each in scheduler.plan().at_once[slot] if isinstance(each, m.Run)]
        scheduler.receive(slot, [m.Done(run.assignment.attempt, outcome, 1.0)])
    return 1000 * (time.thread_time() - start)


if __name__ == "__main__":
    name, case = sys.argv[1:]
    if case == "placement":
        print(
            json.dumps(
                {"equal": placement_us(distinct=False), "distinct": placement_us(distinct=True)}
            )
        )
    else:
        print(json.dumps(graphs(name) if case == "graphs" else scale()))
