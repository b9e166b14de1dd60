"""The programs that benchmarks/cluster.py runs: `cluster_cases.py CASE`."""

import bisect
import json
import os
import resource
import sys
import time
from collections import Counter
from typing import Any

import dots

GB = 10**9


def on(worker: int, function: Any) -> Any:
    return dots.fork(function, resources={f"w{worker}": 1})


def noise(size_bytes: int, seed: int) -> Any:
    import numpy

    return numpy.arange(seed, seed + size_bytes // 8)


def plain_copy() -> dict[str, float]:
    """From memory to memory between two processes, in pieces of 1 MiB, with nothing checked."""
    import zmq

    (public, secret), view, step = zmq.curve_keypair(), noise(GB, 0).data.cast("B"), 2**20
    if sends := not os.fork():
        socket = zmq.Context().socket(zmq.PAIR)
        socket.curve_server, socket.curve_secretkey = True, secret
        socket.bind("tcp://127.0.0.1:7419")
    else:
        socket = zmq.Context().socket(zmq.PAIR)
        socket.curve_publickey, socket.curve_secretkey = zmq.curve_keypair()
        socket.curve_serverkey = public
        socket.connect("tcp://127.0.0.1:7419")
    if sends:
        socket.send(b""), socket.recv()
        for at in range(0, GB, step):
            socket.send(view[at : at + step], copy=False)
        socket.recv()
        os._exit(0)
    socket.recv(), socket.send(b"")
    start, copy = time.perf_counter(), memoryview(bytearray(GB))
    for at in range(0, GB, step):
        copy[at : at + step] = socket.recv(copy=False).buffer
    seconds = time.perf_counter() - start
    socket.send(b""), os.wait()
    assert copy[-8:] == view[-8:]
    return {"plain_s": seconds}


def consume(array: Any, *_: object) -> float:
    assert array[-1] - array[0] == len(array) - 1
    return time.time()


def hand_over(size_bytes: int) -> float:
    array, start = noise(size_bytes, 1), time.time()
    return dots.join(on(1, consume)(array)) - start  # type: ignore[no-any-return]


def produce(size_bytes: int) -> tuple[Any, float]:
    return noise(size_bytes, 2), time.time()


def transfer() -> dict[str, float]:
    """From when the value is made until the consumer starts."""
    figures, after = {}, on(1, lambda made: consume(made[0]) - made[1])
    for size_bytes in (800, GB):
        figures["argument_s"] = dots.join(on(0, hand_over)(size_bytes))
        figures["result_s"] = dots.join(after(on(0, produce)(size_bytes)))
    return figures


def spread() -> dict[str, float]:
    import psutil

    commander, size_bytes = psutil.Process(int(sys.argv[2])), GB // 5
    array = dots.put(noise(size_bytes, 3))
    before, start = commander.io_counters().read_chars, time.perf_counter()
    dots.join([on(n, consume)(array, n) for n in range(8)])
    copies = (commander.io_counters().read_chars - before) / size_bytes
    return {"copies": copies, "seconds": time.perf_counter() - start}


def latency() -> dict[str, float]:
    """Without the large result, its slot is as busy: it makes such arrays, and drops them."""
    echo, numbers = dots.fork(lambda n: n), iter(range(10**9))

    def make(size_bytes: int, seconds: float) -> Any:
        end = time.monotonic() + seconds
        while (array := noise(size_bytes, 4)) is not None and time.monotonic() < end:
            pass
        return None if seconds else array

    def worst(seconds: float) -> tuple[float, float]:
        thread, began, most = dots.fork(make)(2**29, seconds), time.perf_counter(), 0.0
        while not thread.done():
            start = time.perf_counter()
            dots.join(echo(next(numbers)))
            most = max(most, time.perf_counter() - start)
        return 1000 * most, time.perf_counter() - began

    worst(0.5)
    beside_ms, seconds = worst(0.0)
    return {"beside_ms": beside_ms, "without_ms": worst(seconds)[0]}


def parents() -> dict[str, float]:
    resource.setrlimit(resource.RLIMIT_AS, (4 * GB, 4 * GB))
    model, count = dots.fork(lambda: time.sleep(5) or 1), 100_000
    item, start = dots.fork(lambda n: n + dots.join(model())), time.perf_counter()
    assert sum(dots.join([item(n) for n in range(count)])) == sum(range(count + 1))
    return {"seconds": time.perf_counter() - start}


@dots.fork
def step(n: int) -> int:
    with open("runs", "a") as file:
        file.write(f"{n} {time.time()}\n")
    time.sleep(0.005)
    return n


def load() -> dict[str, float]:
    """Each round also forks the last one's calls, whose results have been joined."""
    joined_at: dict[int, float] = {}
    rounds = []
    while not os.path.exists("kills"):
        wanted, start = range(max(0, len(joined_at) - 10), len(joined_at) + 10), time.time()
        assert dots.join(list(map(step, wanted))) == list(wanted)
        joined_at |= {n: time.time() for n in wanted[-10:]}
        rounds.append((start, time.time()))
    with open("kills") as kills, open("runs") as log:
        pauses = [rounds[bisect.bisect(rounds, (at, 0.0))][1] - at for at in json.load(kills)]
        runs = [(int(n), float(at)) for n, at in map(str.split, log)]
    return {
        "kills": len(pauses),
        "median_pause_s": sorted(pauses)[len(pauses) // 2],
        "worst_pause_s": max(pauses),
        "threads": len(joined_at),
        "run_twice": sum(count > 1 for count in Counter(n for n, _ in runs).values()),
        "run_after_their_join": sum(at > joined_at[n] for n, at in runs),
    }


print(json.dumps(globals()[sys.argv[1]]()), flush=True)
