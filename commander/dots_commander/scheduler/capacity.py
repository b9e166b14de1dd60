"""The books on which thread is on which slot, and on how much of each worker is in use.

They also book each attempt's time. Until its slot reports that, the Commander goes by its turns.
"""

from dots._protocol import limits
from dots._protocol.messages import Cancel, Done, Ending, Resources
from dots_commander.scheduler.activity import Span
from dots_commander.scheduler.gates import Gate
from dots_commander.scheduler.state import Dying, Phase, Slot, State, Thread, Worker

_ENDINGS = [each.name.lower() for each in Ending]
_FEW = 8  # Finding the running one among more parents would make a mass cancel quadratic.
_LONG_TURN_S = 0.02
ROUNDING = 1e-9  # Ten shares of 0.1 must fit in 1.


def fits(needs: Resources, available: dict[str, float]) -> bool:
    return all(available.get(name, 0.0) + ROUNDING >= amount for name, amount in needs)


def lacking(needs: Resources, available: dict[str, float]) -> set[str]:
    return {each[0] for each in needs if not fits((each,), available)}


def started(slot: Slot, attempt: int) -> bool:
    """An idle slot starts its first thread without a word."""
    return attempt not in slot.unstarted or (
        not slot.active and attempt == next(iter(slot.unstarted))
    )


def note_started(state: State, slot: Slot, newest: int) -> None:
    """Attempts up to this one may have run unreported, and so must not be taken back."""
    for attempt in [each for each in slot.unstarted if each <= newest]:
        del slot.unstarted[attempt]
        slot.active = True
    recount(state, slot)


def started_count(slot: Slot) -> int:
    return len(slot.threads) - len(slot.unstarted) + bool(slot.unstarted and not slot.active)


def running(slot: Slot) -> Thread | None:
    """A good guess at the thread that has the slot: the newest that waits for no other."""
    begun = [each for at, each in slot.threads.items() if started(slot, at)] if slot.busy else []
    return max(reversed(begun), key=lambda each: not each.forks, default=None)


def running_s(state: State, slot: Slot, thread: Thread) -> float:
    """Of the present turn of the thread that is `running`."""
    return max(0.0, state.now - max(thread.placed_at, slot.turned_at))


def end_turn(state: State, slot: Slot, ended: Thread | None = None) -> None:
    """Call before another thread may be the running one. A long turn is booked at once.

    A thread that has `ended` is not, since its slot has said how long it ran.
    """
    thread = running(slot) if state.now - slot.turned_at > _LONG_TURN_S else None
    if thread and thread is not ended:
        seconds = running_s(state, slot, thread)
        thread.booked_s += seconds
        _book(state, slot, thread, seconds)
    slot.turned_at = state.now


def _book(state: State, slot: Slot, thread: Thread, seconds: float) -> None:
    thread.spend(seconds)
    if slot.lane and slot.cores and seconds > 0:
        slot.lane.note(thread.template.function, seconds, state.wall_time())


def span(thread: Thread, slot: Slot, start: float, end: float, ending: str) -> Span:
    where = slot.worker.info.name, slot.number
    return Span(thread.attempt, thread.parent, thread.template.function, *where, start, end, ending)


def assign(state: State, thread: Thread, slot: Slot, attempt: int) -> None:
    thread.placed_at = slot.worker.idle_since = state.now
    thread.phase, thread.slot, thread.attempt = Phase.PLACED, slot, attempt
    slot.threads[attempt], slot.kept = thread, thread.cores
    if thread.template.policy or not thread.cores:
        thread.gate = state.gate_of(thread)
        if thread.gate:
            thread.gate.places.add(attempt)
    free = slot.worker.free
    for name, amount in thread.template.resources:
        free[name] = free.get(name, 0.0) - amount


def unassign(state: State, thread: Thread, *, stop: bool = False, done: Done | None = None) -> None:
    """With `stop`, the attempt is cancelled, and keeps all that it holds until it is gone."""
    slot = thread.slot
    assert slot is not None
    if done:
        end_turn(state, slot, ended=thread)
        _book(state, slot, thread, done.seconds - thread.booked_s)
        ending = _ENDINGS[done.outcome.ending]
        thread.job.activity.spans.append(span(thread, slot, done.started_at, done.ended_at, ending))
    elif started(slot, thread.attempt):
        times = thread.placed_at + state.wall_offset, state.wall_time()
        thread.job.activity.spans.append(span(thread, slot, *times, "stopped" if stop else "lost"))
        if not (slot.cores or thread.forks):  # A light thread runs all the time.
            _book(state, slot, thread, state.now - thread.placed_at)
        elif len(slot.threads) - len(slot.unstarted) < _FEW and running(slot) is thread:
            _book(state, slot, thread, running_s(state, slot, thread))
    thread.slot, thread.booked_s = None, 0.0
    del slot.threads[thread.attempt]
    if stop:
        stop_attempt(state, slot, thread.attempt, thread.template.resources, thread.gate)
    elif thread.template.resources or thread.gate:
        _give_back(state, slot, thread.attempt, thread.template.resources, thread.gate)
    if thread.attempt in slot.unstarted:
        del slot.unstarted[thread.attempt]
        recount(state, slot)


def stop_attempt(
    state: State, slot: Slot, attempt: int, resources: Resources = (), gate: Gate | None = None
) -> None:
    if attempt not in slot.dying:
        slot.dying[attempt] = Dying(state.now + limits.CANCEL_S, resources, gate)
        state.send(slot.id, Cancel(attempt))


def attempt_stopped(state: State, slot: Slot, attempt: int) -> None:
    if dying := slot.dying.pop(attempt, None):
        _give_back(state, slot, attempt, dying.resources, dying.gate)


def _give_back(
    state: State, slot: Slot, attempt: int, resources: Resources, gate: Gate | None
) -> None:
    for name, amount in resources:
        slot.worker.free[name] += amount
    if gate:
        gate.leave(state.now, attempt)


def recount(state: State, slot: Slot) -> None:
    busy = slot.kept if slot.active or slot.unstarted else 0
    if change := busy - slot.busy:
        slot.busy = busy
        slot.worker.busy += change
        if slot.job is not None:
            slot.job.busy += change
        refile(state, slot.worker)


def refile(state: State, worker: Worker) -> None:
    """Keeps the worker listed under its load, for as long as it can take a thread."""
    if worker.load is not None:
        peers = state.open_workers[worker.load]
        del peers[worker]
        if not peers:
            del state.open_workers[worker.load]
    worker.load = None
    if worker.connected and worker.busy < worker.info.slots and worker not in state.draining:
        worker.load = worker.busy / worker.info.slots
        state.open_workers.setdefault(worker.load, {})[worker] = None
