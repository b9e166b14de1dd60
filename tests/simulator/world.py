"""The clock, the network, the disk and the faults, and the promises checked from outside."""

import itertools
from collections import deque
from random import Random

from dots._protocol import messages as m
from dots_commander.scheduler import Scheduler, effects
from dots_commander.scheduler.state import EPOCH_SHIFT
from invariants import check
from simulator.peers import Program, Slot, Supervisor
from simulator.workload import Workload

GRACE_S = 5.0


class Link:
    """One connection: in order, and whole until it breaks."""

    def __init__(self, peer):
        self.peer, self.inward, self.outward = peer, deque(), deque()
        self.greeted = False


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        self.workload = Workload(self.random)
        self.thread_seconds = self.random.choice([0.0001, 0.0001, 1.0])
        self.now, self.epoch, self.faulty = 0.0, 0, True
        self.results, self.checkpoints = {}, {}  # The disk.
        self.attempts = {}
        self.links, self.routes, self.losses = [], {}, []
        self._ids = itertools.count(1)
        self.peers = [
            Supervisor(self, self.random.randint(1, 2)) for _ in range(self.random.randint(1, 2))
        ]
        self.peers += [Program(self) for _ in range(self.random.choice([1, 1, 2]))]
        self.restart()

    def new_id(self):
        return next(self._ids).to_bytes(16)

    def chance(self, probability):
        return self.random.random() < probability

    def restart(self):
        for link in self.links:
            link.peer.link = None
        self.links, self.routes, self.losses = [], {}, []
        self.latest = {}  # (job, uid) to the last attempt that this Commander began.
        self.epoch += 1
        self.scheduler = Scheduler(epoch=self.epoch, now=self.now, grace_s=GRACE_S)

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
        if kind < 0.15:
            self.restart()
        elif kind < 0.35:
            self.disconnect(peer)
        elif kind < 0.5:  # A partition, of a whole host if the peer is on one.
            host = getattr(peer, "supervisor", peer)
            until = self.now + self.random.choice([0.3, 2.0, 3 * GRACE_S])
            for each in (host, *getattr(host, "slots", ())):
                each.away_until = until
                self.disconnect(each)
        elif kind < 0.6:
            batches = peer.link.inward if peer.link else ()
            if batches and all(
                isinstance(each, m.Fork | m.Done | m.Save | m.Drop) for each in batches[-1]
            ):
                batches.append(batches[-1])
        elif isinstance(peer, Slot):
            peer.supervisor.bury(peer, blame=True)
        elif isinstance(peer, Supervisor):
            if not peer.draining:
                self.peers.append(Supervisor(self, peer.info.slots))
            if kind < 0.8:
                peer.draining = True
                peer.send(m.Draining())
            else:
                peer.leave()
        else:
            if self.chance(0.3):  # Ctrl-C.
                peer.send(*peer.drop_forks(peer), m.Bye(0, False))
            self.kill(peer)
            self.peers.append(Program(self))

    def step(self):
        """Moves some peers and messages, then gives the Commander a turn."""
        moved, roll = False, self.random.random
        for peer in list(self.peers):
            if not peer.alive:
                continue
            if peer.link is None and getattr(peer, "away_until", 0) <= self.now and roll() < 0.5:
                peer.link = Link(peer)
                self.links.append(peer.link)
                peer.send(*peer.greeting())
            while peer.link and peer.link.outward and roll() < 0.8:
                peer.receive(peer.link.outward.popleft())
            while peer.alive and peer.can_step():
                moved = True
                if roll() < 0.3:
                    break
                peer.step()
            if isinstance(peer, Program) and peer.done:
                self.peers.remove(peer)
                self.disconnect(peer, flush=True)
        moved |= any(link.inward or link.outward for link in self.links)
        self.now += 0.01 if moved else 0.3 if self.faulty or self.chance(0.8) else 3.0
        self.turn()

    def turn(self):
        scheduler, roll = self.scheduler, self.random.random
        scheduler.advance(self.now)
        for link in self.links:
            peer = link.peer.id
            while link.inward and roll() < 0.8:
                batch = link.inward.popleft()
                present = self.routes.get(peer)
                if not link.greeted and (
                    not present or self.links.index(present) < self.links.index(link)
                ):
                    self.routes[peer] = link
                link.greeted = True
                if self.routes.get(peer) is link:
                    scheduler.receive(peer, batch)
        for link in [link for link in self.losses if not link.inward and roll() < 0.3]:
            if self.routes.get(link.peer.id) is link:
                del self.routes[link.peer.id]
                scheduler.lost(link.peer.id)
                for older in [each for each in self.links if each.peer is link.peer]:
                    if older in self.losses:
                        older.inward.clear()
            self.losses.remove(link), self.links.remove(link)
        scheduler.run_timers()
        results, checkpoints = dict(self.results), dict(self.checkpoints)
        while wanted := scheduler.lookups():
            self.apply(scheduler.take_writes(), results, checkpoints)
            scheduler.found(wanted, results)
        plan = scheduler.plan()
        self.apply(plan.writes, results, checkpoints)
        check(scheduler.state)
        self.post(plan.at_once)
        for peer, request, address, _ in plan.reads:
            plan.after_commit[peer].append(
                m.Reply(request, checkpoint=checkpoints.get(address.scope))
            )
        if self.faulty and plan.writes and (luck := roll()) < 0.03:
            if luck < 0.01:  # The disk is full.
                effects.refuse(plan.after_commit, "full")
                self.post(plan.after_commit)
                return
            if luck < 0.02:  # It dies just after the commit, and not just before.
                self.results, self.checkpoints = results, checkpoints
            self.restart()
            return
        self.results, self.checkpoints = results, checkpoints
        self.post(plan.after_commit)

    def apply(self, writes, results, checkpoints):
        for write in writes:
            match write:
                case effects.RecordResult(job, call, value):
                    assert call.shared and not value.data[1], "a per-context result was recorded"
                    results.setdefault(call.key, effects.Found(value, b"", job))
                case effects.SaveCheckpoint(job, checkpoint):
                    assert not self.stale(checkpoint, checkpoints.get(checkpoint.scope))
                    checkpoints[checkpoint.scope] = checkpoint
                case effects.DeleteCheckpoint(scope):
                    checkpoints.pop(scope, None)

    def stale(self, checkpoint, before):
        """An attempt from before a restart may go on, unless its successor has already saved."""
        attempt = int.from_bytes(checkpoint.value.data[1:])
        latest = self.latest.get(self.attempts[attempt], 0)
        if attempt >> EPOCH_SHIFT == self.epoch:
            return attempt < latest
        return before is not None and int.from_bytes(before.value.data[1:]) == latest

    def post(self, outbox):
        for peer, batch in outbox.items():
            link = self.routes.get(peer)
            for message in batch:
                if type(message) is m.Run:
                    self.began(self.scheduler.state.slots[peer].job.info.id, message.assignment)
            if link and link.peer.link is link:
                link.outward += batch

    def began(self, job, assignment):
        assert assignment.attempt not in self.attempts, "an attempt number was used twice"
        self.attempts[assignment.attempt] = job, assignment.call.uid
        self.latest[job, assignment.call.uid] = assignment.attempt
        found = self.results.get(assignment.call.key)
        assert not (found and found.job == job), "a finished thread ran again"

    def delivered(self, call, outcome):
        assert outcome.marked or call.key in self.results, "a result was given before its commit"
        assert outcome.value.data[0] == self.workload.value(call.arguments.data[0])
        return outcome.value.data[0]


def simulate(seed):
    world = World(seed)
    rate = world.random.choice([0.03, 0.1, 0.3])

    def unfinished():
        return any(isinstance(peer, Program) for peer in world.peers)

    for _ in range(world.random.randint(10, 80)):
        world.step()
        if not unfinished():
            break
        if world.chance(rate):
            world.fault()
    world.faulty = False
    for _ in range(5000):
        world.step()
        state = world.scheduler.state
        idle = not any(peer.attempts for peer in world.peers if isinstance(peer, Slot))
        if not unfinished() and not state.jobs and idle:
            assert not (state.lapsed or state.holders)
            return
    raise AssertionError("a job never ended" if unfinished() else "something was left behind")
