"""What happens at gates, which gates.py explains: starts, joins, and telling people of waits."""

import math

from dots._protocol import limits
from dots._protocol import messages as m
from dots_commander.scheduler.effects import NoteStart
from dots_commander.scheduler.gates import Gate
from dots_commander.scheduler.state import Job, Phase, Slot, State, Thread

_WARMING_S = 1.0
_LONG_S = 10.0  # The user is told of a longer wait.


def note_start(state: State, gate: Gate, attempt: int) -> None:
    gate.started += 1
    if log := gate.log:
        log.add(state.now, attempt, gate.policy.starts)
        state.effects.writes.append(NoteStart(log.name, state.wall_time(), log.period_s))
        state.effects.has_starts = True


def note_begun(state: State, slot: Slot, gate: Gate, attempt: int) -> None:
    if slot.warm_at is None:
        slot.warm_at = state.now + _WARMING_S
    gate.note_begun(state.now, attempt, is_cold=state.now < slot.warm_at)


def note_join(state: State, slot: Slot, message: m.Joining | m.Rejoin) -> None:
    thread = slot.threads.get(message.attempt)
    if thread is None or (gate := thread.gate) is None:
        if isinstance(message, m.Rejoin):
            state.send(slot.id, m.Reply(message.request))
    elif isinstance(message, m.Rejoin):
        gate.returning.setdefault(thread.attempt, []).append((slot.id, message.request))
    else:
        gate.joining.add(thread.attempt)
        for peer, request in gate.returning.pop(thread.attempt, ()):
            state.send(peer, m.Reply(request))


def hand_back_places(state: State, job: Job) -> None:
    """Call before placing, since an attempt that has begun goes before a new one."""
    for gate in job.gates.values():
        if gate.joining and not gate.lends:
            gate.lends = _is_own_ancestor(job, gate.function)
        for peer, request in gate.take_returns() if gate.returning else ():
            state.send(peer, m.Reply(request))


def _is_own_ancestor(job: Job, function: str) -> bool:
    below: set[str] = set()
    level = {function}
    while level := {callee for caller, callee in job.callers if caller in level} - below:
        below |= level
    return function in below


def report(state: State, job: Job) -> None:
    """Notes what holds each function back, for the progress bar and the dashboard.

    Call after placing. Before it, a call whose place has just come free seems to lack a process.
    """
    waiting: dict[Gate | None, Thread] = {}
    for queue in job.queues.values():
        if queue and (thread := queue[0][2]).phase is Phase.READY:
            waiting[thread.gate] = thread
    for gate in filter(lambda each: each.function, job.gates.values()):
        held_by = _cause(state, gate, waiting.get(gate))
        if held_by != gate.held_by:
            gate.held_by, gate.held_since = held_by, state.now
        _tell(state, job, gate)
    send_flows(state, job)


def send_flows(state: State, job: Job) -> None:
    if (now := flows(state, job)) != job.activity.flows and job.expires_at is None:
        job.activity.flows = now
        state.send(job.info.id, m.Flows(now))


def flows(state: State, job: Job) -> list[m.Flow]:
    return [each.flow(state.now) for each in job.gates.values() if each.function]


def _cause(state: State, gate: Gate, waiting: Thread | None) -> str:
    if waiting is None:
        return "the wait to retry" if gate.resting and not gate.places else ""
    if gate.opens_at(state.now) > state.now:
        return gate.limit_in_words()
    return "free processes" if gate.is_light else "free cores"


def _tell(state: State, job: Job, gate: Gate) -> None:
    if not gate.held_by or gate.held_by != gate.limit_in_words():
        return
    if _LONG_S < gate.opens_at(state.now) - state.now < math.inf:
        state.tell(job, f"{gate.function} has used up its {gate.held_by}, and waits")
    elif not (gate.has_place() or gate.policy.concurrency) and state.now - gate.held_since > 5:
        text = f"{gate.function} keeps to {limits.CONCURRENCY} calls at once; set concurrency="
        state.tell(job, f"{text} for more, or for fewer")


def forget_logs(state: State) -> None:
    """Call when a job has ended."""
    used = {gate.log for job in state.gated for gate in job.gates.values()}
    for name, log in list(state.start_logs.items()):
        if log not in used and log.is_empty(state.now):
            del state.start_logs[name]
