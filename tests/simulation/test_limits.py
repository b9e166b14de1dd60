"""Rates, concurrency and back-off on a simulated clock, as the slots' calls would see them."""

import heapq
import itertools
from collections import defaultdict
from random import Random

import pytest

from dots._blobs.folder import BlobFolder
from dots._calls.options import Options
from dots._protocol import messages as m
from dots_commander.blobs.disk_jobs import DiskJobs
from dots_commander.blobs.service import BlobService
from dots_commander.history import History
from dots_commander.scheduler import Scheduler
from dots_commander.server.core import Core
from invariants import check

RETURNED = m.Outcome(m.Ending.RETURNED, m.Value(b"."))


class Cluster:
    """Two workers, whose slots begin each call after a random delay, and a Commander."""

    def __init__(self, folder, call_s=0.01, failures=lambda _: (), **options):
        self.folder, self.call_s, self.failures = folder, call_s, failures
        self.random, self.now, self._ids = Random(0), 100.0, itertools.count(1)
        self.spans, self.history = defaultdict(list), None  # By the call's number.
        its = Options().changed({"cores": 0, **options})
        self.template = m.Template("f", b"", bytes(16), m.Value(b""), retries=its.retries)
        self.template.cores, self.template.policy = its.cores, m.Policy(*its.policy)
        (folder / "blobs").mkdir()

    def start(self, numbers):
        """Whatever was running is killed first."""
        if self.history:
            self.history.close()
        self.history = History(self.folder, BlobFolder(self.folder / "blobs"))
        self.scheduler = Scheduler(epoch=self.history.epoch, now=self.now, grace_s=1)
        blobs = BlobService(self.history, self.scheduler, DiskJobs(bool, bool), self._hear)
        self.core = Core(self.scheduler, self.history, blobs, self._hear)
        self._events, self.unfinished, self.flows, self.workers = [], set(numbers), [], set()
        for name in "ab":
            worker = m.WorkerInfo(self._new_id(), name, "3", 1)
            self.core.receive(worker.id, [m.WorkerHello(worker, 1)])
            self.core.receive(self._new_id(), [m.SlotHello(worker)])
        job = m.JobInfo(self._new_id(), "app", bytes(16), "3", False, False)
        calls = [m.Call(n, n.to_bytes(16), b"") for n in numbers]
        self.core.receive(job.id, [m.ProgramHello(job), m.Fork(0, self.template, calls)])

    def run(self, for_s=1e7):
        until = self.now + for_s
        while self.unfinished and self.now < until:
            self.scheduler.advance(self.now)
            while self._events and self._events[0][0] <= self.now:
                self.core.receive(*heapq.heappop(self._events)[2:])
            self.scheduler.run_timers()
            self.core.decide(before_writing=bool)
            for peer, batch in self.core.commit().items():
                self._hear(peer, batch)
            if self.random.random() < 0.02:
                check(self.scheduler.state)
            due = [self.scheduler.due_at(), *(each[0] for each in self._events[:1])]
            self.now = min(due) + 0.0005
        return self

    def starts(self):
        return sorted(start for spans in self.spans.values() for start, _ in spans)

    def most_at_once(self):
        edges = [x for its in self.spans.values() for a, b in its for x in ((a, 1), (b, -1))]
        return max(itertools.accumulate(change for _, change in sorted(edges)))

    def _new_id(self):
        return next(self._ids).to_bytes(16)

    def _hear(self, peer, batch):
        for message in batch:
            if type(message) is m.Run:
                self._make_call(peer, message.assignment)
            elif type(message) is m.Finished:
                self.unfinished.difference_update(message.forks)
            elif type(message) is m.Flows:
                self.flows += message.flows

    def _make_call(self, slot, given):
        self.workers.add(self.scheduler.state.slots[slot].worker.info.name)
        spans = self.spans[number := given.calls[0].number]
        start, done = self.now + self.random.uniform(0, 0.008), m.Done(given.attempt, RETURNED)
        for asked_s in list(self.failures(number))[len(spans) :][:1]:
            done.outcome, done.retry_after_s = m.Outcome(m.Ending.RAISED), asked_s
        spans.append((start, end := start + self.call_s))
        begun, ended = [m.Started(given.attempt)], [m.Active(False)]
        begun, ended = (begun, ended) if given.template.cores else ([], [])
        for at, batch in (start, [*begun, m.Timing(given.attempt)]), (end, [done, *ended]):
            heapq.heappush(self._events, (at, next(self._ids), slot, batch))


def tightest_s(starts, count):
    return min(last - first for first, last in zip(starts, starts[count:], strict=False))


@pytest.mark.parametrize(
    ("rate", "count", "period_s", "call_s", "cores"),
    [
        ("20/s", 20, 1, 0.005, 0),
        ("20/s", 20, 1, 3, 0),
        ("7/min", 7, 60, 2, 1),
        ("2.5/s", 1, 0.4, 1, 0),
    ],
)
def test_a_rate_is_never_passed_and_nearly_all_used(tmp_path, rate, count, period_s, call_s, cores):
    cluster = Cluster(tmp_path, call_s, rate=rate, cores=cores)
    cluster.start(range(1, 12 * count + 1))
    starts = cluster.run().starts()
    assert tightest_s(starts, count) >= period_s and cluster.workers == {"a", "b"}
    assert 8 * period_s / (starts[-1] - starts[-1 - 8 * count]) > 0.95
    assert f"rate={rate}" in {each.held_by for each in cluster.flows}


def test_retries_count_towards_a_rate_and_restarts_allow_no_burst(tmp_path):
    cluster = Cluster(tmp_path, failures=lambda n: [0.0] * (n % 3), rate="10/5s", retries=2)
    numbers = range(1, 41)
    for for_s in (0.3, 2, 6, 0.01, 4, 1e6):
        cluster.start(numbers)
        cluster.run(for_s)
    assert not cluster.unfinished and tightest_s(cluster.starts(), 10) >= 5


@pytest.mark.parametrize(("options", "most"), [({"concurrency": 7}, 7), ({}, 100)])
def test_concurrency_holds_over_all_workers(tmp_path, options, most):
    cluster = Cluster(tmp_path, 1, **options)
    cluster.start(range(1, 3 * most + 1))
    assert cluster.run().most_at_once() == most and cluster.now < 103.2
    assert any(x.in_flight == most and "concurrency" in x.held_by for x in cluster.flows)


def test_a_place_that_has_just_come_free_is_not_shown_as_a_lack_of_processes(tmp_path):
    cluster = Cluster(tmp_path, 0.001, concurrency=7)
    cluster.start(range(1, 5001))
    assert {each.held_by for each in cluster.run().flows[3:]} - {""} == {"concurrency=7"}


@pytest.mark.parametrize("cores", [0, 1])
def test_waits_to_retry_double_with_jitter_and_hold_nothing(tmp_path, cores):
    options = {"retries": 3, "retry_delay": 2, "concurrency": 2, "cores": cores}
    cluster = Cluster(tmp_path, failures=lambda _: [0.0] * 3, **options)
    cluster.start(range(1, 21))
    assert cluster.run().now < 100 + 1.25 * 14 + 1
    for failures, wait_s in enumerate((2, 4, 8)):
        waits = [x[failures + 1][0] - x[failures][1] for x in cluster.spans.values()]
        assert wait_s <= min(waits) < max(waits) - wait_s / 20 and max(waits) < 1.25 * wait_s + 0.1
    assert cluster.flows[-1].retries == 60


def test_an_error_decides_whether_and_how_soon_it_is_retried(tmp_path):
    asked = {1: [30.0], 2: [0.1], 3: [None]}
    cluster = Cluster(tmp_path, failures=asked.get, retries=1, retry_delay=1)
    cluster.start(asked)
    waits = {n: x[1][0] - x[0][1] for n, x in cluster.run().spans.items() if x[1:]}
    assert waits.keys() == {1, 2} and 30 <= waits[1] < 31 and 1 <= waits[2] < 1.3
