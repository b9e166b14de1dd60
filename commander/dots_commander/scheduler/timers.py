"""All that happens because time has passed."""

import heapq

from dots._protocol.messages import NO_POLICY, Ending, Kill
from dots_commander.scheduler import (
    capacity,
    claims,
    crowding,
    draining,
    membership,
    stalls,
    threads,
)
from dots_commander.scheduler.state import Phase, Slot, State

SCAN_S = 0.1
_SLOT_AWAY_S = 0.4  # Time for a slot to reconnect, or for its supervisor to say why it died.
_STUCK_PREFETCH_S = 1.0
_SPARE_PROCESS_S = 5.0
_IDLE_LIGHT_S = 120.0


def expire_timeouts(state: State) -> None:
    while state.deadlines and state.deadlines[0][0] <= state.now:
        _, attempt, slot_id = heapq.heappop(state.deadlines)
        slot = state.slots.get(slot_id)
        if slot and (thread := slot.threads.get(attempt)):
            capacity.unassign(state, thread, stop=True)
            template = thread.template
            text = f"{template.function} ran past its timeout of {template.timeout_s:g} s"
            retry_after_s = 0.0 if (template.policy or NO_POLICY).covers(TimeoutError) else None
            threads.fail(state, thread, threads.error(Ending.TIMED_OUT, text), retry_after_s)


def scan(state: State) -> None:
    expired = []
    for claim in state.lapsed:
        assert claim.expires_at is not None
        if claim.expires_at > state.now:
            break
        expired.append(claim)
    claims.drop(state, *expired)

    held, state.held = state.held, []
    for thread in held:
        if thread.phase is Phase.HELD:
            threads.release(state, thread)

    for job in state.jobs.values():
        if job.unchecked and job.unchecked[0].held_until <= state.now:
            state.lookups += job.unchecked
            job.unchecked.clear()

    for slot in list(state.slots.values()):
        if slot.lost_at is not None:
            if state.now - slot.lost_at >= _SLOT_AWAY_S:
                membership.dismiss(state, slot)
        elif slot.retired and not (slot.threads or slot.busy or slot.dying or slot.evicted):
            membership.dismiss(state, slot)
        elif not slot.cores:
            _check_light_slot(state, slot)
        elif slot.dying or slot.unstarted or len(slot.worker.slots) > slot.worker.info.slots:
            _check_slot(state, slot)

    for job in list(state.abandoned):
        assert job.expires_at is not None
        if not job.threads and job.expires_at <= state.now:
            membership.end_job(state, job)

    if len(state.deadlines) > 10_000 and len(state.deadlines) > 4 * _placed(state):
        state.deadlines = [
            (at, attempt, slot)
            for at, attempt, slot in sorted(state.deadlines)
            if slot in state.slots and attempt in state.slots[slot].threads
        ]
    crowding.press(state)
    stalls.explain(state)
    draining.scan(state)


def _placed(state: State) -> int:
    return sum(len(slot.threads) for slot in state.slots.values())


def _check_slot(state: State, slot: Slot) -> None:
    overdue = [attempt for attempt, dying in slot.dying.items() if dying.kill_at <= state.now]
    if overdue:
        # The supervisor spares a slot that is only slow to answer because another thread holds
        # the GIL.
        state.send(slot.worker.info.id, Kill(slot.id, tuple(overdue[:1000])))
    silent_s = state.now - slot.heard_at
    if silent_s >= _STUCK_PREFETCH_S * 2**slot.take_backs:
        # A slot gives back what waits too long, unless a thread holds its GIL. An idle slot starts
        # its first thread without a word. The wait doubles, or on a very slow link each attempt
        # would be taken back before its start was heard of.
        stuck = list(slot.unstarted)[0 if slot.active else 1 :]
        slot.quick = False
        slot.take_backs += bool(stuck)
        for attempt in stuck:
            if thread := slot.threads.get(attempt):
                threads.requeue(state, thread, started=False, stop=True)
    if silent_s >= _SPARE_PROCESS_S and not (slot.threads or slot.busy or slot.dying):
        # One with a card stays until that is needed, as its models take long to load.
        plain = [each for each in slot.worker.slots if not (each.share and each.share.cards)]
        plain = [each for each in plain if each.cores]
        if slot in plain and len(plain) > slot.worker.info.slots:
            membership.dismiss(state, slot)


def _check_light_slot(state: State, slot: Slot) -> None:
    """A call that will not stop must not take others with it, which may have been paid for."""
    if overdue := [attempt for attempt, dying in slot.dying.items() if dying.kill_at <= state.now]:
        slot.retired = True
        if all(each.forks for each in slot.threads.values()):  # Those may be waiting for its place.
            membership.dismiss(state, slot)
        else:  # Its supervisor does so only if the call blocks the event loop.
            state.send(slot.worker.info.id, Kill(slot.id, tuple(overdue[:1000])))
    elif not (slot.threads or slot.dying) and state.now - slot.heard_at > _IDLE_LIGHT_S:
        membership.dismiss(state, slot)
