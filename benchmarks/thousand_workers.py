"""1,000 simulated one-slot workers with 1 s threads, on the real Commander.

Only the sockets and the clock are stand-ins. The clock runs for as long as the Commander really
takes to decode, schedule, commit and encode, plus a measured cost for each frame through ZeroMQ.
"""

import heapq
import itertools
import json
import os
import random
import time
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

from dots._protocol import messages as m
from dots_commander.control.queries import Queries
from dots_commander.server import listener, loop

WORKERS, THREADS = 1000, 30_000
LATENCY_S = 0.0005
FRAME_S = 20e-6  # ZeroMQ with CURVE on loopback takes 8 to 15 microseconds for each frame.


class Cluster(listener.Listener):
    def __init__(self, server_secret: bytes) -> None:
        super().__init__(server_secret)
        self.skipped_s = -time.perf_counter()
        self.inbox: list[tuple[float, int, bytes, bytes]] = []
        self.order = itertools.count()
        self.random = random.Random(1)
        self.runs: list[tuple[float, float]] = []
        self.finished = 0
        self.waited_s = 0.0
        clusters.append(self)

    def now(self) -> float:
        return time.perf_counter() + self.skipped_s

    def post(self, at: float, peer: bytes, *batch: m.Message) -> None:
        heapq.heappush(self.inbox, (at, next(self.order), b"p" + peer + bytes(4), m.encode(batch)))

    def wait(self, timeout_s: float) -> None:
        if self.finished == THREADS:
            commander.stopping = True
        skip_s = max(0.0, min(timeout_s, self.inbox[0][0] - self.now() if self.inbox else 1.0))
        self.skipped_s += skip_s
        self.waited_s += skip_s

    def receive(self) -> Iterator[tuple[bytes, Sequence[m.Message]]]:
        for _ in range(2000):
            if not self.inbox or self.inbox[0][0] > self.now():
                return
            _, _, route, frame = heapq.heappop(self.inbox)
            self.skipped_s += FRAME_S
            yield route[1:17], self._check(route, frame)

    def _send(self, route: bytes, frame: bytes) -> bool:
        sent_at = self.now() + FRAME_S
        for message in m.decode(frame, at_commander=False):
            self.finished += isinstance(message, m.Finished)
            if isinstance(message, m.Run):
                attempt, seconds = message.assignment.attempt, self.random.uniform(0.9, 1.1)
                start = sent_at + LATENCY_S
                self.runs.append((start, start + seconds))
                done = m.Done(attempt, m.Outcome(m.Ending.RETURNED, m.Value(b"1")), seconds)
                report = m.Started(attempt), done, m.Active(False)
                self.post(start + seconds + LATENCY_S, route[1:17], *report)
        self.skipped_s += sent_at - self.now()  # The workers' own time is not the Commander's.
        return True


clusters: list[Cluster] = []
loop.Listener = Cluster
loop.time = types.SimpleNamespace(
    time=time.time, monotonic=lambda: clusters[0].now() if clusters else 0.0
)
commander = loop.Server(Path(".dots").absolute(), Queries)
[cluster] = clusters
for _ in range(WORKERS):
    worker = m.WorkerInfo(os.urandom(16), "worker", "3", 1)
    cluster.post(0, worker.id, m.WorkerHello(worker))
    cluster.post(0, os.urandom(16), m.SlotHello(worker))
job = m.JobInfo(os.urandom(16), "job", bytes(16), "3", False, False)
cluster.post(0, job.id, m.ProgramHello(job))
for fork in range(THREADS):
    key, payload = os.urandom(16), m.Value(bytes(500))
    cluster.post(0, job.id, m.Fork(m.MAIN, fork, m.Call(key, key, key, "f", key, payload, payload)))
cluster.skipped_s = -time.perf_counter()
commander.run()
# From the first message until the last thread starts, after which there is no work to give out.
end = cluster.runs[-1][0]
busy = sum(min(stop, end) - start for start, stop in cluster.runs) / (end * WORKERS)
print(
    json.dumps({"busy": busy, "commander_us": (cluster.now() - cluster.waited_s) / THREADS * 1e6})
)
