"""The clock, the network and the faults, and the promises checked from outside."""

import itertools
import tempfile
from collections import defaultdict, deque
from pathlib import Path
from random import Random
from unittest import mock

from dots._blobs.folder import blob_id
from dots._protocol import limits
from dots._protocol import messages as m
from dots_commander.blobs.disk_jobs import DiskJobs
from dots_commander.blobs.service import BlobService
from dots_commander.scheduler import Scheduler, effects
from dots_commander.scheduler.state import EPOCH_SHIFT
from dots_commander.server.core import Core
from invariants import check
from simulation.disk import Disk
from simulation.peers import Program, Slot, Supervisor
from simulation.workload import Workload

GRACE_S = 5.0


class Link:
    """One connection: in order, and whole until it breaks."""

    def __init__(self, peer):
        self.peer, self.inward, self.outward = peer, deque(), deque()
        self.greeted = False
        self.rate = 0.8  # The chance that its next batch moves in a step.


class World:
    def __init__(self, seed, folder):
        self.random = Random(seed)
        self.workload = Workload(self.random)
        self.step_s = self.random.choice([0.0001, 0.0001, 0.01])  # Quick threads are prefetched.
        self.is_calm = self.chance(0.15)  # Nothing fails in it, so no call may start twice.
        self.now, self.faulty, self.started = 0.0, not self.is_calm, set()
        self.lost_blobs, self.ended_jobs = set(), set()
        self.disk_jobs = []  # The disk's work, also of Commanders that have been replaced.
        self.disk = Disk(folder, self.check_write)
        self.attempts, self.members, self.exchanges = {}, {}, {}
        self.linked = set()  # Attempts.
        # Keys that two threads may have at once: forks that have parted, linked calls, and calls of
        # a chunk that was given up but still brings its results.
        self.twice = set()
        self.rated = defaultdict(list)  # When calls with a rate were sent, by function.
        self.links = []
        self._ids = itertools.count(1)
        widest = 1 + any(each.wide for each in self.workload.nodes)
        sizes = [self.random.randint(least, 2) for least in (widest, 1)]
        self.peers = [Supervisor(self, each) for each in sizes[: self.random.randint(1, 2)]]
        self.peers += [Program(self) for _ in range(self.random.choice([1, 1, 2]))]
        self.restart()

    def new_id(self):
        return next(self._ids).to_bytes(16)

    def chance(self, probability):
        return self.random.random() < probability

    def restart(self, *, wakes=False):
        """If it `wakes`, the last Commander was only frozen, and carries on with its disk jobs."""
        self.disk_jobs = self.disk_jobs if wakes else []
        for link in self.links:
            link.peer.link = None
        self.links, self.routes, self.losses = [], {}, []
        self.latest = {}  # (job, uid) to the last attempt that this Commander began.
        self.ping_at = self.now
        self.history = history = self.disk.open()
        self.scheduler = Scheduler(epoch=history.epoch, now=self.now, grace_s=GRACE_S)
        disk_jobs = DiskJobs(self.disk_jobs.append, wake=lambda: None)
        self.blobs = BlobService(history, self.scheduler, disk_jobs, self.post)
        self.core = Core(self.scheduler, history, self.blobs, self.post)

    def disconnect(self, peer, flush=False):
        if link := peer.link:
            peer.link = None
            while link.inward and not flush and self.chance(0.5):
                link.inward.pop()
            link.outward.clear()
            self.losses.append(link)

    def kill(self, peer):
        peer.alive = False
        self.peers.remove(peer)
        self.disconnect(peer)

    def fault(self):
        peer, kind = self.random.choice(self.peers), self.random.random()
        host = getattr(peer, "supervisor", peer)
        in_chunks = [x for x in self.peers if isinstance(x, Slot) and x.running_call()]
        if in_chunks and self.chance(0.7):
            peer, kind = in_chunks[0], self.random.choice([kind, 0.9])
            host = peer.supervisor
        if isinstance(peer, Slot) and (number := peer.running_call()) and self.chance(0.5):
            peer.running[0].is_late, peer.frozen = True, (self.now, self.now + 2)  # By the GIL.
            host.send([m.Stuck(peer.id, peer.running[0].attempt, number)])
        elif kind < 0.15:
            self.restart(wakes=self.chance(0.3))
        elif kind < 0.28:
            self.disconnect(peer)
        elif kind < 0.32:
            self.lose_blob()
        elif kind < 0.36:
            if peer.link:
                peer.link.rate = 0.05
        elif kind < 0.42:
            away_s = self.random.choice([2.0, 12 * GRACE_S])
            for each in (host, *getattr(host, "slots", ())):
                each.frozen = self.now, self.now + away_s
        elif kind < 0.52:  # A partition, of a whole host if the peer is on one.
            away_s = self.random.choice([0.3, 2.0, 3 * GRACE_S])
            for each in (host, *getattr(host, "slots", ())):
                each.away_until = self.now + away_s
                self.disconnect(each)
        elif kind < 0.6:
            batches = peer.link.inward if peer.link else ()
            if batches and all(
                isinstance(each, m.Fork | m.Done | m.Save | m.Drop | m.Split)
                for each in batches[-1]
            ):
                batches.append(batches[-1])
        elif isinstance(peer, Slot):
            peer.supervisor.bury(peer, blame=True)
        elif isinstance(peer, Supervisor):
            if not peer.draining:
                self.peers.append(Supervisor(self, peer.info.slots))
            if kind < 0.8:
                peer.draining = True
                peer.send([m.Draining()])
            else:
                peer.leave()
        else:
            if self.chance(0.3):
                peer.interrupt()
            self.kill(peer)
            self.peers.append(Program(self))

    def lose_blob(self):
        if blobs := sorted(self.disk.blobs):
            self.lost_blobs.add(blob := self.random.choice(blobs))
            self.disk.blobs.file(blob).unlink()

    def step(self):
        """Moves some peers and messages, then gives the Commander a turn."""
        moved, roll = False, self.random.random
        for peer in list(self.peers):
            if not peer.alive:
                continue
            if self.now < peer.frozen[1]:
                if self.now > peer.frozen[0] + limits.SILENCE_S:
                    self.disconnect(peer)
                continue
            if peer.link is None and peer.away_until <= self.now:
                moved = True
                if roll() < 0.5:
                    peer.link = Link(peer)
                    self.links.append(peer.link)
                    peer.send(peer.greeting())
            while peer.link and peer.link.outward and roll() < peer.link.rate:
                peer.receive(peer.link.outward.popleft())
            if peer.alive:
                peer.tick()
            while peer.alive and peer.can_step():
                moved = True
                if roll() < 0.2:
                    break
                peer.step()
            if isinstance(peer, Program) and peer.done:
                self.peers.remove(peer)
                self.disconnect(peer, flush=True)
        while self.disk_jobs and roll() < 0.7:
            self.disk_jobs.pop(self.random.randrange(len(self.disk_jobs)))()
            moved = True
        awake = [each for each in self.links if self.now >= each.peer.frozen[1]]
        moved |= any((x.inward or x.outward) and (x.rate > 0.5 or roll() < 0.9) for x in awake)
        self.now += self.step_s if moved else 0.3 if self.faulty or self.chance(0.8) else 3.0
        self.turn()

    def turn(self):
        self.scheduler.advance(self.now)
        self.take_events()
        self.scheduler.run_timers()
        self.begun = {}  # In this turn, whose saves came before.
        self.core.decide(before_writing=lambda: None)
        for peer, batch in self.core._uncommitted.items():  # Some work waits for the commit.
            self.note_runs(peer, batch)
        self.latest |= self.begun
        check(self.scheduler.state)
        luck = self.random.random() if self.faulty and self.history.uncommitted else 1
        if luck < 0.02:  # Its starts are not recorded.
            self.rated.clear()
        if luck < 0.01:
            return self.restart()
        self.disk.fill(luck < 0.02)
        outbox = self.core.commit()
        self.disk.fill(False)
        if 0.02 <= luck < 0.03:  # It dies just after the commit, and not just before.
            return self.restart()
        for peer, batch in outbox.items():
            self.deliver(peer, batch)
        if self.now >= self.ping_at:
            self.ping_at = self.now + 0.5
            self.blobs.sweep()
            for peer, link in self.routes.items():
                # Or they alone would fill a slow link, since the clock jumps.
                if not any(type(each) is m.Ping for each in link.outward):
                    self.post(peer, [self.core.ping()])

    def take_events(self):
        roll = self.random.random
        for link in self.links:
            peer = link.peer.id
            while link.inward and roll() < link.rate:
                batch = link.inward.popleft()
                present = self.routes.get(peer)
                if not link.greeted and (
                    not present or self.links.index(present) < self.links.index(link)
                ):
                    self.routes[peer] = link
                link.greeted = True
                if self.routes.get(peer) is link:
                    self.note_late_results(peer, batch)
                    self.core.receive(peer, batch)
        for link in [link for link in self.losses if not link.inward and roll() < 0.3]:
            if self.routes.get(link.peer.id) is link:
                del self.routes[link.peer.id]
                self.core.lost(link.peer.id)
                for older in [each for each in self.links if each.peer is link.peer]:
                    if older in self.losses:
                        older.inward.clear()
            self.losses.remove(link), self.links.remove(link)

    def note_late_results(self, peer, batch):
        for each in batch:
            if type(each) is m.Split and (not self.is_calm or each.attempt in self.linked):
                self.twice.update(row.key for row in each.results.rows)
                self.twice.update([each.running.key] if each.running else [])

    def note_runs(self, peer, batch):
        for message in batch:
            if type(message) is m.Run:
                self.began(self.scheduler.state.slots[peer].job.info.id, message.assignment)

    def post(self, peer, batch):
        self.note_runs(peer, batch)
        self.deliver(peer, batch)

    def deliver(self, peer, batch):
        link = self.routes.get(peer)
        if link and link.peer.link is link:
            link.outward += batch

    def check_write(self, write, checkpoints):
        match write:
            case effects.RecordResults(_, given):
                assert not any(x.value[1] for x in given.rows), "a per-context result was recorded"
            case effects.SaveCheckpoint(_, checkpoint):
                assert not self.stale(checkpoint, checkpoints.get(checkpoint.scope))

    def stale(self, checkpoint, before):
        """An attempt from before a restart may go on, unless its successor has already saved."""
        attempt = int.from_bytes(checkpoint.value.data[1:])
        if attempt in self.linked:
            return False
        job, uids = self.attempts[attempt]
        latest = self.latest.get(
            (job, checkpoint.scope + bytes(8)) if uids[1:] else (job, *uids), 0
        )
        if attempt >> EPOCH_SHIFT == self.history.epoch:
            return attempt < latest
        return before is not None and int.from_bytes(before.value.data[1:]) == latest

    def began(self, job, assignment):
        assert assignment.attempt not in self.attempts, "an attempt number was used twice"
        self.attempts[assignment.attempt] = (
            job,
            [x.uid(assignment.template) for x in assignment.calls],
        )
        if (policy := assignment.template.policy) and not assignment.only_checks():
            (sent := self.rated[assignment.template.function]).append(self.now)
            recent = [at for at in sent if at > self.now - policy.period_s + 1e-9]
            assert len(recent) <= policy.starts, "a rate was passed"
        self.linked.update([assignment.attempt] * bool(assignment.calls[0].inputs))
        for call in assignment.calls:
            self.begun[job, call.uid(assignment.template)] = assignment.attempt
            self.twice.update([call.key] * bool(call.name and assignment.template.recordable))
            finished = self.disk.results.get(call.key) == job
            if finished and not (node := self.workload.nodes[n := call.key[0]]).reads:
                lost = node.large and blob_id(bytes([self.workload.value(n), 0])) in self.lost_blobs
                assert lost or call.key in self.twice, "a finished thread ran again"

    def starts(self, call):
        assert not (self.is_calm and call.arguments in self.started), "a call started twice"
        self.started.add(call.arguments)

    def delivered(self, frame, n):
        outcome = frame.outcome
        kept = outcome.footprint.per_context or bytes([n]) * 16 in self.disk.results
        assert kept, "a result came before its commit"
        assert outcome.value.data[0] == self.workload.value(n)


def simulate(seed):
    sizes = mock.patch.multiple(limits, FIRST_CHUNK_CALLS=(1, 3, 8)[seed % 3], CHUNK_S=10.0)
    with sizes, tempfile.TemporaryDirectory(prefix="dots-simulator-") as folder:
        world = World(seed, Path(folder))
        try:
            _run(world)
        finally:
            world.disk.close()


def _run(world):
    rate = world.random.choice([0.03, 0.1, 0.3])

    def unfinished():
        return any(isinstance(peer, Program) for peer in world.peers)

    for _ in range(world.random.randint(10, 100)):
        world.step()
        if not unfinished():
            break
        in_chunk = any(isinstance(x, Slot) and x.running_call() for x in world.peers)
        if world.faulty and world.chance(0.5 if in_chunk else rate):
            world.fault()
    world.faulty = False
    for _ in range(20_000):
        world.step()
        state = world.scheduler.state
        idle = not any(peer.live for peer in world.peers if isinstance(peer, Slot))
        if not unfinished() and not state.jobs and idle:
            assert not (state.lapsed or state.holders)
            return
    raise AssertionError("a job never ended" if unfinished() else "something was left behind")
