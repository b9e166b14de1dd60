"""Programs and slots that drive the real frames one small step at a time, and their supervisors."""

from dots._frames.client import Client
from dots._frames.turns import Turns
from dots._protocol import messages as m
from simulation.threads import Attempt, Thread


class Peer:
    def __init__(self, world):
        self.world = world
        self.id = world.new_id()
        self.link = None
        self.alive = True
        self.away_until = 0.0
        self.frozen = 0.0, 0.0  # From and until.

    def send(self, batch):
        if self.link:
            self.link.inward.append(tuple(batch))

    def tick(self):
        pass


class Program(Peer):
    def __init__(self, world):
        super().__init__(world)
        self.info = m.JobInfo(self.id, "app", bytes(16), "3", False, False)
        self.client, self.done = Client(self.send), False
        self.main = Thread(self, m.MAIN, m.Address(bytes(16), "app"))
        self._steps = self.main.join(world.workload.roots, race=False)

    def greeting(self):
        return [m.ProgramHello(self.info), *self.client.declarations()]

    def receive(self, message):
        self.client.receive(message)

    def block(self, waiter):
        yield

    def tick(self):
        self.client.flush()

    def can_step(self):
        return not self.main.asleep

    def step(self):
        if next(self._steps, self) is self:
            self.say_goodbye(clean=True)
            self.done, self.alive = True, False

    def interrupt(self):
        self.client.cancel(list(self.main.children))
        self.say_goodbye(clean=False)

    def say_goodbye(self, *, clean):
        self.world.ended_jobs.add(self.id)
        self.send([m.Bye(0, clean)])


class Supervisor(Peer):
    def __init__(self, world, slots):
        super().__init__(world)
        self.info = m.WorkerInfo(self.id, "worker", "3", slots, (("gpu", 1.0),))
        self.processes, self.slots, self.unreported = slots, [], []
        self.draining = False

    def greeting(self):
        running = tuple(
            (s.id, s.running[-1].call.uid(s.running[-1].template) if s.running else None)
            for s in self.slots
        )
        unreported, self.unreported = self.unreported, []
        return [
            m.WorkerHello(self.info, self.processes, running),
            *unreported,
            *[m.Draining()] * self.draining,
        ]

    def leave(self):
        for each in (self, *self.slots):
            self.world.kill(each)

    def receive(self, message):
        if isinstance(message, m.Resize):
            self.processes = message.processes
        elif isinstance(message, m.Dismissed):
            assert self.draining
            self.leave()
        elif isinstance(message, m.Kill):
            for slot in [slot for slot in self.slots if slot.id == message.slot]:
                running = {each.attempt for each in slot.running}
                if not message.if_running or running & set(message.if_running):
                    self.bury(slot, blame=False)

    def bury(self, slot, blame):
        self.slots.remove(slot)
        self.world.is_calm = False  # Even without faults, a cancel may have to be forced.
        self.world.kill(slot)
        blamed = slot.running[-1].attempt if blame and slot.running else 0
        report = m.SlotExited(slot.id, blamed, "", call=slot.running_call())
        self.send([report]) if self.link else self.unreported.append(report)

    def can_step(self):
        return len(self.slots) < self.processes

    def step(self):
        self.slots.append(Slot(self.world, self))
        self.world.peers.append(self.slots[-1])


class Slot(Peer):
    """It is also the `Process` of its turns, and checks what they ask of it."""

    def __init__(self, world, supervisor):
        super().__init__(world)
        self.supervisor = supervisor
        self.turns = Turns(supervisor.info, self.send)
        self.turns.process, self.turns.overlap, self.client = self, self, self.turns.client
        self.running, self.live, self._bound = [], [], None
        self._clashes = world.chance(0.3)  # Some of its threads need different globals.

    def greeting(self):
        return self.turns.greeting(self.world.now)

    def receive(self, message):
        if type(message) is m.Dismissed and self in self.supervisor.slots:
            return self.supervisor.bury(self, blame=True)
        if type(message) is m.Serve:
            assert self.turns.job in (None, message.job), "a slot serves two jobs"
        self.turns.receive(message, self.world.now)
        self._advance()

    def tick(self):
        if self.turns.next_check_s() < 1:
            self._advance()

    def block(self, waiter):
        if waiter.parent.template.cores:
            self.turns.block(waiter, self.world.now)
            self._advance()
            yield
        else:
            waiters = self.turns.wait_beside(waiter)
            yield
            waiters.remove(waiter)

    def can_step(self):
        return any(not (each.asleep or each.stubborn) for each in self.live)

    def step(self):
        attempt = self.world.random.choice([x for x in self.live if not (x.asleep or x.stubborn)])
        assert attempt in self.running or not attempt.template.cores, "a thread ran out of turn"
        if self.world.faulty and self.world.chance(0.002):  # Another has changed its globals.
            self.turns.give_back([attempt], self.world.now)
        try:
            next(attempt.steps)
        except StopIteration as end:
            self.live.remove(attempt)
            if attempt.cancelled and self.world.faulty and self.world.chance(0.2):
                self.turns.retire()
            stateful = bool(attempt.node and attempt.node.steps)
            self.turns.end(attempt, end.value, self.world.now, stateful=stateful, span=(0, 0))
            assert not attempt.children, "a child outlived its parent"
        self._advance()

    def _advance(self):
        if attempt := self.turns.advance(self.world.now):
            assert self.running == [attempt], "a thread started beside another"
            self._bound = attempt
            self.arrive(attempt)

    def arrive(self, attempt):
        self.live.append(attempt)
        if attempt.template.timeout_s or attempt.template.policy:
            self.client.send([m.Timing(attempt.attempt)])

    def running_call(self):
        """The number of the call that its chunk is at, or 0."""
        chunk = self.running[0].chunk if self.running else None
        return chunk.running.number if chunk and chunk.is_open and chunk.running else 0

    def admit(self, assignment, chunk):
        assert self.turns.job is not None
        return Attempt(self, assignment, chunk)

    def close_chunk(self, attempt, running):
        if running:
            attempt.become(running)
        return m.NOTHING if attempt.template.recordable else m.PER_CONTEXT

    def pause(self, attempt):
        pass

    def resume(self, attempt, beside, *, strict, displaced):
        assert displaced or self._bound is attempt, "a thread resumed on another's globals"
        assert not any(self.conflict(attempt, each, strict=strict) for each in beside)
        self._bound = attempt

    def conflict(self, attempt, running, *, strict):
        return "a global" if self._clashes and (attempt.n + running.n) % 2 else None

    def interrupt(self, attempt, waiters):
        attempt.stubborn |= not waiters and self.world.chance(0.3)

    def show(self, running):
        self.running = list(running)
