"""Programs, supervisors and slots that keep the protocol, and take one small step at a time."""

import itertools

from dots._protocol import messages as m


class Peer:
    def __init__(self, world):
        self.world = world
        self.id = world.new_id()
        self.link = None
        self.alive = True
        self.numbers = itertools.count(1)
        self.forks = {}  # Number to (parent, its index there, call).

    def send(self, *batch):
        if self.link:
            self.link.inward.append(batch)

    def fork_all(self, parent, nodes):
        parent.results = [None] * len(nodes)
        for index, n in enumerate(nodes):
            call, number = self.world.workload.call(n, parent.scope, index), next(self.numbers)
            self.forks[number] = parent, index, call
            self.send(m.Fork(parent.attempt, number, call))

    def forks_again(self):
        return [m.Fork(p.attempt, n, call, again=True) for n, (p, _, call) in self.forks.items()]

    def finished(self, message):
        if message.fork not in self.forks:
            return
        (parent, index, call), outcome = self.forks.pop(message.fork), message.outcome
        parent.marked |= outcome.marked
        if outcome.ending is m.Ending.RETURNED:
            parent.results[index] = self.world.delivered(call, outcome)
        else:
            assert outcome.ending in (m.Ending.CRASHED, m.Ending.REFUSED), outcome
            number = next(self.numbers)  # It tries again, as a careful program would.
            self.forks[number] = parent, index, call
            self.send(m.Fork(parent.attempt, number, call))

    def drop_forks(self, parent):
        numbers = [n for n, (owner, _, _) in self.forks.items() if owner is parent]
        for number in numbers:
            del self.forks[number]
        return [m.Drop(parent.attempt, number) for number in numbers]


class Program(Peer):
    attempt, scope, marked, results, done = m.MAIN, bytes(16), False, None, False

    def __init__(self, world):
        super().__init__(world)
        self.info = m.JobInfo(self.id, "app", bytes(16), "3", False, False)

    def greeting(self):
        return [m.ProgramHello(self.info), *self.forks_again()]

    def receive(self, message):
        if isinstance(message, m.Finished):
            self.finished(message)

    def can_step(self):
        return self.results is None or None not in self.results

    def step(self):
        if self.results is None:
            self.fork_all(self, self.world.workload.roots)
        else:
            self.send(m.Bye(0, True))
            self.done, self.alive = True, False


class Supervisor(Peer):
    def __init__(self, world, slots):
        super().__init__(world)
        self.info = m.WorkerInfo(self.id, "worker", "3", slots, (("gpu", 1.0),))
        self.processes, self.slots, self.unreported = slots, [], []
        self.draining = False

    def greeting(self):
        running = tuple((s.id, s.running[-1].call.uid if s.running else None) for s in self.slots)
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
        self.world.kill(slot)
        report = m.SlotExited(
            slot.id, slot.running[-1].attempt if blame and slot.running else 0, ""
        )
        self.send(report) if self.link else self.unreported.append(report)

    def can_step(self):
        return len(self.slots) < self.processes

    def step(self):
        self.slots.append(Slot(self.world, self))
        self.world.peers.append(self.slots[-1])


class Attempt:
    def __init__(self, assignment, workload):
        self.assignment, self.attempt, self.call = assignment, assignment.attempt, assignment.call
        self.scope, self.n = self.call.scope, self.call.arguments.data[0]
        self.node = workload.nodes[self.n]
        self.started = self.blocked = self.cancelled = self.stubborn = False
        self.marked = not self.node.shared
        self.results = self.request = self.done = None
        self.steps = None if self.node.steps else 0

    def satisfied(self):
        known = [result is not None for result in self.results]
        return self.cancelled or all(known) or (self.node.races and any(known))


class Slot(Peer):
    def __init__(self, world, supervisor):
        super().__init__(world)
        self.supervisor = supervisor
        self.job, self.attempts, self.running, self.active = None, {}, [], False

    def queue(self):
        return [each for each in self.attempts.values() if not each.started]

    def greeting(self):
        self.attempts = {n: each for n, each in self.attempts.items() if each.started}
        attempts, self.active = self.attempts.values(), bool(self.running)
        return [
            m.SlotHello(self.supervisor.info, self.job),
            m.Active(self.active),
            *(m.Resume(each.assignment, each.cancelled) for each in attempts),
            *(m.Timing(each.attempt) for each in attempts),
            *self.forks_again(),
            *(each.request for each in attempts if each.request),
            *(each.done for each in attempts if each.done),
        ]

    def receive(self, message):
        match message:
            case m.Serve(job):
                assert self.job in (None, job), "a slot serves two jobs"
                self.job = job
            case m.Run(assignment):
                assert self.job is not None
                self.attempts[assignment.attempt] = Attempt(assignment, self.world.workload)
            case m.Acked(attempt):
                self.attempts.pop(attempt, None)
            case m.Cancel(number):
                attempt = self.attempts.get(number)
                if attempt and attempt.started and not attempt.done:
                    attempt.cancelled = True
                    attempt.stubborn |= attempt in self.running and self.world.chance(0.3)
                else:
                    self.attempts.pop(number, None)
                    self.send(m.Stopped(number))
            case m.Dismissed() if self in self.supervisor.slots:
                self.supervisor.bury(self, blame=True)
            case m.Finished():
                self.finished(message)
            case m.Reply(request=number, error=error, checkpoint=checkpoint):
                for each in self.attempts.values():
                    if each.request and each.request.request == number:
                        if isinstance(each.request, m.Load) and not error:
                            each.steps = checkpoint.value.data[0] if checkpoint else 0
                            each.marked |= bool(checkpoint and checkpoint.marked)
                        each.request = None

    def choices(self):
        attempts = self.attempts.values()
        movable = [each for each in self.running if not (each.request or each.stubborn)]
        return movable + [
            each
            for each in attempts
            if (each.blocked and each.satisfied()) or (not each.started and not self.running)
        ]

    def can_step(self):
        return bool(self.attempts and self.choices())

    def step(self):
        attempt = self.world.random.choice(self.choices())
        if not attempt.started:
            attempt.started = self.active = True
            self.running.append(attempt)
            self.send(m.Started(attempt.attempt), m.Timing(attempt.attempt))
        elif attempt.blocked:
            attempt.blocked = False
            self.running.append(attempt)
        else:
            self.work(attempt)
        if self.queue() and self.running and self.world.chance(0.1):
            returned = tuple(each.attempt for each in self.queue())
            self.attempts = {n: each for n, each in self.attempts.items() if each.started}
            self.send(m.Returned(returned))
        if self.active != bool(self.running):
            self.active = bool(self.running)
            self.send(m.Active(self.active))

    def work(self, attempt):
        node, number = attempt.node, next(self.numbers)
        if attempt.cancelled:
            self.drop_forks(attempt), self.running.remove(attempt)
            del self.attempts[attempt.attempt]
            self.send(m.Stopped(attempt.attempt))
        elif attempt.steps is None:
            attempt.request = m.Load(number, attempt.attempt, m.Address(attempt.scope, ""))
            self.send(attempt.request)
        elif attempt.steps < node.steps:
            attempt.steps += 1
            data = bytes([attempt.steps]) + attempt.attempt.to_bytes(8)
            checkpoint = m.Checkpoint(attempt.scope, "", m.Value(data), attempt.marked)
            attempt.request = m.Save(number, attempt.attempt, (checkpoint,))
            self.send(attempt.request)
        elif attempt.results is None:
            self.fork_all(attempt, node.children)
        elif node.flaky and self.world.faulty and self.world.chance(0.4):
            attempt.stubborn = self.world.chance(0.2)  # It hangs until its time-out.
            if not attempt.stubborn:
                self.end(attempt, m.Outcome(m.Ending.RAISED, marked=attempt.marked))
        elif not attempt.satisfied():
            attempt.blocked = True
            self.running.remove(attempt)
            if self.supervisor.draining:
                self.send(m.Movable(tuple(n for n, each in self.attempts.items() if each.blocked)))
        else:
            results = [] if node.races else attempt.results
            value = m.Value(bytes([self.world.workload.value(attempt.n, results), attempt.marked]))
            self.end(attempt, m.Outcome(m.Ending.RETURNED, value, attempt.marked))

    def end(self, attempt, outcome):
        self.running.remove(attempt)
        seconds = self.world.thread_seconds
        attempt.done = m.Done(attempt.attempt, outcome, seconds, bool(attempt.node.steps))
        self.send(*self.drop_forks(attempt), attempt.done)
