"""What the workload's threads do, on the real frames. At a `yield`, an OS thread may pause."""

import msgspec
from msgspec.structs import replace

from dots._blobs.folder import blob_id
from dots._errors import Stop
from dots._frames.client import PendingRequest, Topic
from dots._frames.frames import Frame, Parent, Waiter
from dots._frames.waits import AllOf, AnyOf
from dots._protocol import messages as m
from simulation.workload import MEMBER, call, template


class Failed(Exception):
    pass


class Linked(Frame, kw_only=True):
    keyed: m.Call

    def take_back(self, *, alone):
        self.call = self.keyed
        self.parent.client.submit(self)


class Thread(Parent):
    def __init__(self, peer, attempt, address):
        super().__init__(attempt, address)
        self.peer, self.world, self.client = peer, peer.world, peer.client
        self.asleep = self.stubborn = False
        self.pins = []

    def wake(self):
        assert self.asleep, "a thread was woken twice"
        self.asleep = False

    def ask(self, make):
        self.check()
        number, self.asleep = self.client.new_number(), True
        self.client.ask(request := PendingRequest(number, make(number), self.wake))
        yield
        self.check()
        if request.reply.error:
            self.per_context = True
            raise Failed
        return request.reply

    def wait(self, arm):
        """Returns what `arm` gives for the waiter."""
        self.check()
        self.asleep, waiter = True, Waiter(self, self.wake)
        if (found := arm(waiter)) or waiter.opened:
            self.asleep = False
            return found
        is_limited = self.attempt and self.template.is_limited()
        if is_limited:
            self.peer.turns.begin_join(self, self.world.now)
        self.client.flush()
        yield from self.peer.block(waiter)
        if is_limited:
            self.asleep, waiter = True, Waiter(self, self.wake)
            self.peer.turns.end_join(self, waiter, self.world.now)
            if not waiter.opened:
                yield from self.peer.block(waiter)
        self.check()

    def fork(self, template, call, *, soon=False):
        self.client.hold(frame := Frame(self, template, call, None, 1))
        if not template.recordable:
            self.name_unrecorded(frame, self.address)
        self.client.submit(frame, soon=soon)
        return frame

    def fork_node(self, n, *, soon=False):
        return self.fork(self.world.workload.template(n), call(n, self.world.new_id()), soon=soon)

    def link(self, nodes):
        """Returns the frames of those nodes that can go in one linked chunk, by their places."""
        workload, frames = self.world.workload, {}
        for place, n in enumerate(nodes):
            if (its := workload.template(n)).chunkable and its.recordable and not its.is_limited():
                keyed = call(n, self.world.new_id())
                self.client.hold(frame := Linked(self, its, None, keyed=keyed))
                linked = replace(keyed, number=frame.number, key=self.world.new_id(), inputs=(b"",))
                frames[place], frame.call = frame, linked
        if calls := [each.call for each in frames.values()]:
            self.client.send([m.Fork(self.attempt, frame.template, calls)])
        return frames

    def join(self, nodes, *, race, links=False):
        """It forks again what a fault has ended, as a careful program would."""
        group, values, linked = AnyOf(), [], self.link(nodes) if links else {}
        for place, n in enumerate(nodes):
            group.add(linked.get(place) or self.fork_node(n, soon=self.world.chance(0.8)), n)
            if self.world.chance(0.3):
                yield
        if not race:
            frames = list(group.members)
            yield from self.wait(lambda waiter: AllOf(frames, waiter) and None)
            ends = [each.outcome and each.outcome.ending for each in frames]
            assert None not in ends or any(ends), "a join ended early"
        while group.members and not (race and values):
            if taken := (yield from self.wait(group.take)):
                frame, n = taken
                self.observe(frame)
                if frame.outcome.ending:
                    assert frame.outcome.ending in (
                        m.Ending.CRASHED,
                        m.Ending.REFUSED,
                        m.Ending.STRANDED,
                    )
                    group.add(self.fork_node(n), n)
                else:
                    values.append((yield from self.read(frame, n)))
        if race and self.world.chance(0.5):
            self.client.cancel(list(group.members)[::2])
            yield
        return values

    def read(self, frame, n):
        value = frame.outcome.value
        self.world.delivered(frame, n)
        assert self.per_context or not value.data[1], (
            "a per-context result left its parent unmarked"
        )
        for blob in value.blobs:
            yield
            world, job = self.world, self.peer.turns.job.id if self.attempt else self.peer.id
            excused = blob in world.lost_blobs or job in world.ended_jobs
            assert excused or world.disk.blobs.has(blob), "a blob was swept"
        return value.data[0]


class Attempt(Thread):
    def __init__(self, peer, assignment, chunk):
        self.template, self.chunk, self.is_late = assignment.template, chunk, False
        super().__init__(peer, assignment.attempt, assignment.calls[0].address(self.template))
        self.become(assignment.calls[0])
        self.recorded, self.steps = assignment.recorded, self._run()
        self.only_checks = assignment.only_checks()

    def become(self, call):
        self.call, self.n, self.address = call, call.arguments[0], call.address(self.template)
        self.node = None if self.n == MEMBER else self.world.workload.nodes[self.n]

    def _run_chunk(self, chunk):
        """Returns whether a call is left to end as a thread."""
        while not self.is_late and (call := chunk.take()):
            n = call.arguments[0]
            if call.inputs:
                call = replace(call, key=bytes([n]) * 16, inputs=())
                if call.key in self.world.disk.results or self.world.chance(0.1):
                    chunk.found.append(call)
                    continue
            chunk.running = call
            self.world.starts(call)
            yield
            if not (chunk.is_open and self.world.workload.nodes[n].only_computes()):
                self.peer.turns.split(self, self.world.now)
                return True
            value = m.Value(bytes([self.world.workload.value(n), not self.template.recordable]))
            chunk.results.append(call.result(value, 0.0))
            chunk.running = None
            yield
        return False

    def _run(self):
        if self.chunk and not (yield from self._run_chunk(self.chunk)):
            return m.Outcome(m.Ending.MISSED)
        if (recorded := self.recorded) and self.world.chance(0.7):  # Its facts hold.
            return m.Outcome(m.Ending.RETURNED, recorded.value, recorded.footprint, replayed=True)
        if self.only_checks:
            return m.Outcome(m.Ending.MISSED)
        if self.world.faulty and self.world.chance(0.03):  # Its arguments' holder is lost.
            return m.Outcome(m.Ending.STRANDED, footprint=m.PER_CONTEXT)
        if not self.chunk:
            self.world.starts(self.call)
        try:
            self.check()
            value = yield from (self._compute() if self.node else self._exchange())
        except Stop:
            return m.Outcome(m.Ending.CANCELLED)
        except Failed:
            flaky = self.node and self.node.flaky
            return m.Outcome(
                m.Ending.RAISED if flaky else m.Ending.REFUSED, footprint=m.PER_CONTEXT
            )
        facts = b"facts" * bool(self.node and self.node.reads)
        footprint = m.Footprint(self.per_context or not self.template.recordable, facts)
        return m.Outcome(m.Ending.RETURNED, value, footprint)

    def _compute(self):
        node, world = self.node, self.world
        if node.talks:
            yield from self._talk()
        if node.steps:
            yield from self._count()
        if node.gang:
            yield from self._fork_gang()
        values = yield from self.join(node.children, race=node.races, links=node.links)
        if node.flaky and world.faulty and world.chance(0.4):
            self.stubborn = world.chance(0.2)  # It hangs until its time-out.
            yield
            raise Failed
        per_context = self.per_context or not node.shared
        data = bytes([world.workload.combine(self.n, values), per_context])
        return m.Value(data, (yield from self._upload(data)) if node.large else ())

    def _count(self):
        saved = (yield from self.ask(lambda n: m.Load(n, self.attempt, self.address))).checkpoint
        self.per_context |= bool(saved and saved.footprint.per_context)
        for step in range(saved.value.data[0] if saved else 0, self.node.steps):
            value = m.Value(bytes([step + 1]) + self.attempt.to_bytes(8))
            saving = (m.Checkpoint(self.address.scope, "", value, m.Footprint(self.per_context)),)
            yield from self.ask(lambda n, saving=saving: m.Save(n, self.attempt, saving))

    def _upload(self, data):
        blob = blob_id(data)
        stored = (yield from self.ask(lambda n: m.PinBlob(n, blob))).yes
        self.pins.append(self.client.pins.add(blob))
        while not stored or (yield from self.ask(lambda n: m.KeepBlobs(n, (blob,)))).data:
            stored = (yield from self.ask(lambda n: m.Upload(n, blob, 0, data))).yes
        return (blob,)

    def _talk(self):
        for name in (m.IDLE_TOPIC, "news"):
            if name not in self.client.topics:
                self.client.topics[name] = Topic()
                yield from self.ask(lambda n, name=name: m.Listen(n, name))
        job = self.peer.turns.job.id
        self.client.send([m.Broadcast("news", self.attempt, job)])
        yield
        assert all(each.data == job for each in self.client.topics["news"].since(0))

    def _fork_gang(self):
        gang = self.world.new_id()
        members = [
            call(MEMBER, self.world.new_id(), gang_rank=m.GangRank(gang, rank, 2))
            for rank in range(2)
        ]
        for frame in [self.fork(template(recordable=False), each) for each in members]:
            yield from self.wait(lambda waiter, frame=frame: AllOf([frame], waiter) and None)
            self.observe(frame)

    def _exchange(self):
        place = self.call.gang_rank
        assert self.world.members.setdefault((place.gang, place.rank), self) is self, "it ran twice"
        for number in range(2):
            reply = yield from self.ask(lambda n: m.Exchange(n, self.attempt, bytes([place.rank])))
            values = msgspec.msgpack.decode(reply.data)
            assert self.world.exchanges.setdefault((place.gang, number), values) == values
            assert place.rank in values and self.lost_ranks.isdisjoint([place.rank])
        return m.Value(b"\0\1")
