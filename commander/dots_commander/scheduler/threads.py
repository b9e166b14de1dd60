"""A thread's life: forked, looked up, shared, finished, rerun or cancelled."""

import zlib

from dots._protocol import limits
from dots._protocol.messages import (
    PER_CONTEXT,
    Acked,
    Done,
    Ending,
    Fault,
    Finished,
    Fork,
    Kind,
    Outcome,
    Recorded,
    Suspect,
)
from dots_commander.scheduler import capacity, gangs, reuse
from dots_commander.scheduler.effects import (
    DeleteCheckpoint,
    ForgetFunction,
    NoteCaller,
)
from dots_commander.scheduler.state import Claim, Job, Phase, Slot, State, Thread

_SHOWN_CHARACTERS = 8000
_FOLLOWS = -1  # The fork number of a follower's claim on its twin.


def error(ending: Ending, text: str) -> Outcome:
    return Outcome(ending, footprint=PER_CONTEXT, text=text)


def fork(state: State, peer: bytes, owner: Thread | Job, message: Fork) -> None:
    if message.fork in owner.forks:
        return
    call = message.call
    if isinstance(owner, Job):
        job, depth, quiet = owner, 1, message.again
    else:
        job, depth, quiet = owner.job, owner.depth + 1, message.again or owner.rerun
        depth += message.levels
        if (pair := NoteCaller(owner.call.function, call.function)) not in job.callers:
            job.callers.add(pair)
            state.effects.writes.append(pair)
    thread = job.threads.get(call.uid)
    if thread is not None and thread.phase is Phase.DONE:
        assert thread.outcome is not None
        missed = quiet and any(claim.owner is owner for claim in thread.owners)
        if message.again or (missed and thread.told != message.parent):  # If not, it is a retry.
            thread.told = message.parent
            state.send_committed(peer, Finished(message.fork, thread.outcome))
            return
        _remove(state, thread)
        thread = None

    if thread is None:
        if depth > limits.NESTING_DEPTH:
            text = f"{call.function} is nested more than {limits.NESTING_DEPTH} threads deep"
            state.send_committed(peer, Finished(message.fork, error(Ending.RECURSED, text)))
            return
        thread = job.threads[call.uid] = Thread(job, call, depth, again=message.again, quiet=quiet)
        thread.parent = message.parent
        above = None if isinstance(owner, Job) else owner.branch
        thread.branch = job.activity.account.costs.branch(above, call.function, depth)
        if job.suspects:
            thread.crashes = job.suspects[Suspect(call.sketch, zlib.crc32(call.function.encode()))]
        if not _begin(state, thread):
            _remove(state, thread)
            state.send_committed(peer, Finished(message.fork, _lost(thread, "with a connection")))
            return
    elif thread.depth < depth and not _deepen(state, thread, depth, owner):
        text = f"{call.function} would wait on itself: it is forked, with equal arguments, below "
        text += "a call that has not finished"
        state.send_committed(peer, Finished(message.fork, error(Ending.RECURSED, text)))
        return
    elif not quiet and thread.wanted():
        reuse.count_within(state, job, call)
    _claim(state, Claim(owner, thread, message.fork, peer))


def _lost(thread: Thread, cause: str) -> Outcome:
    assert thread.call.gang_rank is not None
    rank = thread.call.gang_rank.rank
    text = f"member {rank} of the gang of {thread.call.function} was lost {cause}"
    return error(Ending.CRASHED, text)


def _begin(state: State, thread: Thread) -> bool:
    job, function = thread.job, thread.call.function
    if job.info.fresh and function not in job.forgotten:
        job.forgotten.add(function)
        state.effects.writes.append(ForgetFunction(job.info, function))
    if thread.call.gang_rank:
        return gangs.enlist(state, thread)
    if thread.call.shared and not thread.call.kind:
        state.lookups.append(thread)
    else:
        release(state, thread)
    return True


def _deepen(state: State, thread: Thread, depth: int, owner: Thread | Job) -> bool:
    """Moves a thread, and all it waits for, below a new owner. False if it waits for the owner."""
    depths: dict[Thread, int] = {}
    stack = [(thread, depth)]
    while stack:
        lower, depth = stack.pop()
        if lower is owner:
            return False
        if depths.get(lower, lower.depth) < depth:
            depths[lower] = depth
            stack += [(claim.thread, depth + 1) for claim in lower.forks.values()]
    for lower, depth in depths.items():
        lower.depth = depth
        if lower.phase is Phase.READY:
            state.enqueue(lower)
    return True


def looked_up(state: State, thread: Thread, found: Recorded | None) -> None:
    if thread.phase is Phase.LOOKUP:
        if found and reuse.is_ready(state, thread, found):
            finish(state, thread, reuse.take(state, thread, found))
        elif thread.call.reuse_only and (thread.verify or not thread.recorded):
            finish(state, thread, Outcome(Ending.MISSED))
        else:
            release(state, thread)
    elif found and thread.phase in (Phase.PLACED, Phase.READY):
        # A slot has brought back an attempt from before a restart, which another has overtaken.
        doubtful = reuse.needs_check(thread.job, thread.call.variables, found.footprint)
        holds = not (doubtful or found.footprint.live or reuse.has_expired(state, thread, found))
        info = thread.job.info
        if holds and (found.job == info.id or not (info.fresh or info.verify)):
            if thread.slot is not None:
                capacity.unassign(state, thread, stop=True)
            finish(state, thread, reuse.outcome_of(thread, found, replayed=False))


def release(state: State, thread: Thread) -> None:
    """Lets a thread with no recorded result run, unless it may be running already."""
    uid = thread.call.uid
    recovering = thread.again and state.now < state.recovering_until
    if (
        recovering
        or state.now < thread.held_until
        or (state.awaited and any(uid == running for _, running in state.awaited.values()))
    ):
        thread.phase = Phase.HELD
        state.held.append(thread)
    elif state.abandoned and (twin := _twin(state, thread)):
        thread.phase = Phase.FOLLOWING
        twin.job.heir = thread.job.info.id
        _claim(state, Claim(thread, twin, _FOLLOWS, None))
    else:
        state.enqueue(thread)


def _twin(state: State, thread: Thread) -> Thread | None:
    call = thread.call
    if call.kind or not call.shared or thread.job.info.fresh or thread.job in state.abandoned:
        return None
    for job in state.abandoned:
        twin = job.threads.get(thread.call.uid)
        # A program's own worker ends with it.
        if twin and twin.slot and twin.slot.worker.info.only_job is None:
            return twin if _deepen(state, twin, thread.depth + 1, thread) else None
    return None


def done(state: State, slot: Slot, message: Done) -> None:
    state.send_committed(slot.id, Acked(message.attempt))
    thread = slot.threads.get(message.attempt)
    if thread is None:
        capacity.attempt_stopped(slot, message.attempt)
        return
    capacity.unassign(state, thread, done=message)
    thread.work_s += message.seconds
    job, call, outcome = thread.job, thread.call, message.outcome
    # One slow call stops prefetching at once; it takes many quick ones to start it again.
    typical_s = job.seconds.get(call.function, message.seconds)
    if call.kind is not Kind.GRAPH:
        job.seconds[call.function] = 0.8 * typical_s + 0.2 * message.seconds
    for each in message.kept:
        reuse.keep(state, thread, each)
    for fault in message.faults:
        job.activity.account.fail(call.function, "raised", state.wall_time(), fault)
    ran = not (call.kind or outcome.replayed or call.reuse_only)
    cost = job.activity.account.costs.spend(call.function, thread.branch, ran, message.seconds)
    cost.peak_bytes = max(cost.peak_bytes, message.peak_bytes)
    if thread.recorded and outcome.replayed:
        finish(state, thread, reuse.confirm(state, thread, thread.recorded, outcome.footprint))
        return
    if thread.recorded:
        reuse.ran_again(state, thread, message)
    if outcome.ending is not Ending.RETURNED or outcome.value is None:
        fail(state, thread, outcome)
        return
    job.activity.finished += not call.kind
    if outcome.footprint.imports or outcome.footprint.live:
        reuse.note_footprint(state, thread, outcome.footprint)
    writes = state.effects.writes
    result = Recorded(
        outcome.value, outcome.footprint, job.info.id, thread.work_s, state.wall_time()
    )
    if call.shared and not call.kind and not outcome.footprint.marked:
        hinted = thread.depth > 1 or thread.work_s > limits.QUICK_S
        replaces = bool(thread.recorded) or thread.expired
        writes.append(reuse.recording(call, result, hinted)._replace(replaces=replaces))
    if call.max_age_s is not None:
        outcome = reuse.outcome_of(thread, result, replayed=False)
    if message.stateful and state.holders.get(call.scope, thread) is thread:
        writes.append(DeleteCheckpoint(call.scope))
        state.saved.discard(call.scope)
    finish(state, thread, outcome)


def fail(state: State, thread: Thread, outcome: Outcome) -> None:
    """Ends an attempt that raised or timed out, and retries if the call allows."""
    if thread.failures >= thread.call.retries or outcome.ending in (
        Ending.REFUSED,
        Ending.STRANDED,
    ):
        finish(state, thread, outcome)
        return
    _note_failure(state, thread, outcome)
    thread.failures += 1
    thread.rerun = True
    let_go(state, thread)
    state.enqueue(thread)


def finish(state: State, thread: Thread, outcome: Outcome) -> None:
    """Gives the outcome of a thread that is on no slot to all its owners."""
    let_go(state, thread)
    if outcome.ending and not (thread.call.reuse_only or thread.call.kind):
        thread.job.activity.failed += 1
        _note_failure(state, thread, outcome)
    elif thread.owners and type(first := next(iter(thread.owners)).owner) is Thread:
        first.work_s += thread.work_s
    if thread.call.gang_rank:
        gangs.leave(state, thread, returned=outcome.ending is Ending.RETURNED)
    for claim in list(thread.owners):
        if claim.expires_at is None:
            del thread.owners[claim], claim.owner.forks[claim.fork]
            if claim.peer is not None:
                state.send_committed(claim.peer, Finished(claim.fork, outcome))
            else:
                _stop_following(state, claim)
    recorded = outcome.ending is Ending.RETURNED and thread.call.shared
    recorded &= not (outcome.footprint.marked or thread.call.kind)
    if thread.owners and not recorded:
        thread.phase, thread.outcome = Phase.DONE, outcome
    else:
        _remove(state, thread)


def _note_failure(state: State, thread: Thread, outcome: Outcome) -> None:
    """An exception has come with its `Done`."""
    if outcome.ending is not Ending.RAISED:
        ending, text = (
            outcome.ending.name.lower().replace("_", " "),
            outcome.text[:_SHOWN_CHARACTERS],
        )
        fault = Fault(text.partition("\n")[0][:600], "", "", text)
        thread.job.activity.account.fail(thread.call.function, ending, state.wall_time(), fault)


def _stop_following(state: State, claim: Claim) -> None:
    """A follower takes only what its twin recorded, which is valid in any job."""
    assert isinstance(claim.owner, Thread)
    claim.owner.phase = Phase.LOOKUP
    state.lookups.append(claim.owner)


def requeue(state: State, thread: Thread, *, started: bool, stop: bool = False) -> None:
    """Takes a thread off its slot, to run again. What it forked carries on meanwhile."""
    slot = thread.slot
    capacity.unassign(state, thread, stop=stop)
    if thread.call.gang_rank and slot:
        cause = f"on worker {slot.worker.info.name} {slot.fate}"
        finish(state, thread, _lost(thread, cause))
        return
    thread.rerun |= started
    thread.disturbed |= started
    thread.job.losses += started
    lapse(state, thread)
    state.enqueue(thread, keep_place=not started)
    for claim in [claim for claim in thread.owners if claim.fork == _FOLLOWS]:
        _stop_following(state, claim)
        drop(state, claim)


def _claim(state: State, claim: Claim) -> None:
    thread = claim.thread
    if state.lapsed and thread.owners and not thread.wanted():
        for old in list(thread.owners):
            _unlink(state, old)
    thread.owners[claim] = None
    claim.owner.forks[claim.fork] = claim


def lapse(state: State, owner: Thread | Job) -> None:
    """The owner's process is lost."""
    for claim in owner.forks.values():
        keep_for_grace(state, claim)
    owner.forks.clear()


def keep_for_grace(state: State, claim: Claim) -> None:
    claim.peer, claim.expires_at = None, state.now + state.grace_s
    if claim.owner.lapsed is None:
        claim.owner.lapsed = {}
    claim.owner.lapsed[claim] = claim.thread.owners[claim] = state.lapsed[claim] = None


def _unlink(state: State, claim: Claim) -> None:
    del claim.thread.owners[claim]
    if claim.expires_at is None:
        del claim.owner.forks[claim.fork]
    else:
        assert claim.owner.lapsed is not None
        del claim.owner.lapsed[claim], state.lapsed[claim]


def drop(state: State, *claims: Claim) -> None:
    """Ends the claims, and cancels each thread that is left with none, and so on down."""
    stack = list(claims)
    while stack:
        claim = stack.pop()
        thread = claim.thread
        if claim not in thread.owners:
            continue
        _unlink(state, claim)
        if not thread.owners:
            if thread.slot is not None:
                capacity.unassign(state, thread, stop=True)
            gangs.leave(state, thread, returned=False)
            stack += [*thread.forks.values(), *(thread.lapsed or ())]
            _release_scopes(state, thread)
            _remove(state, thread)


def let_go(state: State, owner: Thread | Job) -> None:
    """The owner has ended: its children go with it, and its checkpoints are free."""
    if owner.forks or owner.lapsed:
        drop(state, *owner.forks.values(), *(owner.lapsed or ()))
    _release_scopes(state, owner)


def _release_scopes(state: State, owner: Thread | Job) -> None:
    for scope in owner.scopes or ():
        (owner.job if isinstance(owner, Thread) else owner).activity.checkpoints.pop(scope, None)
        if state.holders.get(scope) is owner:
            del state.holders[scope]
    owner.scopes = None


def _remove(state: State, thread: Thread) -> None:
    for claim in list(thread.owners):
        _unlink(state, claim)
    thread.phase = Phase.GONE
    del thread.job.threads[thread.call.uid]
