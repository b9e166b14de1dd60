"""A thread's life: forked, looked up, shared, finished, or run again.

Equal forks share a thread only as they would share a result in the history. The first to fork it
gets whatever it ends with. A later one gets a result that rests on nothing but its key. For any
other outcome, that fork starts afresh: it is then looked up, so that a slot checks the files.
Those that draw or are live do not wait for the end; see parting.py.
"""

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._protocol import limits, result_keys
from dots._protocol.messages import (
    NETWORK,
    PER_CONTEXT,
    Acked,
    Call,
    Done,
    Ending,
    Fault,
    Finished,
    Footprint,
    Fork,
    Outcome,
    Recorded,
    Suspect,
    Tally,
)
from dots_commander.scheduler import (
    accounts,
    capacity,
    claims,
    gangs,
    needs,
    parting,
    retries,
    reuse,
)
from dots_commander.scheduler.effects import DeleteCheckpoint, ForgetFunction
from dots_commander.scheduler.state import Claim, Job, Phase, Slot, State, Thread, Worker


def error(ending: Ending, text: str) -> Outcome:
    return Outcome(ending, footprint=PER_CONTEXT, text=text)


def place_below(state: State, owner: Thread | Job, message: Fork) -> tuple[Job, int]:
    """Returns the job and the depth of the owner's forks, and does what is due at a first fork."""
    function = message.template.function
    if isinstance(owner, Job):
        job, depth = owner, 1
    else:
        job, depth = owner.job, owner.depth + 1 + message.levels
        reuse.note_caller(state, job, owner.template.function, function)
    job.has_returned |= message.again
    if job.info.fresh and function not in job.forgotten:
        job.forgotten.add(function)
        state.effects.writes.append(ForgetFunction(job.info, function))
    return job, depth


def new(state: State, owner: Thread | Job, message: Fork, call: Call) -> Thread:
    job, depth = place_below(state, owner, message)
    thread = Thread(job, message.template, call, depth, again=message.again, parent=message.parent)
    thread.recovering, above = _is_recovery(owner, message), None
    if isinstance(owner, Thread):
        thread.payer, above = owner.payer, owner.branch
    costs = thread.payer.activity.account.costs
    thread.branch = costs.branch(above, message.template.function, depth)
    return thread


def like(chunk: Thread, call: Call) -> Thread:
    """A new thread for calls that the chunk has had looked up."""
    thread = Thread(
        chunk.job, chunk.template, call, chunk.depth, Phase.READY, recovering=chunk.recovering
    )
    thread.parent, thread.branch, thread.pressing = chunk.parent, chunk.branch, chunk.pressing
    thread.payer = chunk.payer
    return thread


def out_of_chunk(state: State, chunk: Thread, call: Call) -> Thread:
    """Makes a thread of one call of a chunk. It is in no queue yet."""
    whole, threads = chunk.whole, chunk.job.threads
    assert whole is not None and whole.peer is not None
    claims.take_out(state, chunk, [chunk.rows[call.number]])
    if call.uid(chunk.template) in threads:  # A linked call has turned out to equal another.
        call = _apart(call, whole.peer)
    thread = like(chunk, call)
    threads[thread.uid] = thread
    claims.add(state, Claim(whole.owner, thread, call.number, whole.peer))
    return thread


def fork(state: State, peer: bytes, owner: Thread | Job, message: Fork) -> None:
    """For a message with one call."""
    [call], template, recovering = message.calls, message.template, _is_recovery(owner, message)

    def refuse(outcome: Outcome) -> None:
        state.send_committed(peer, Finished([call.number], outcome))

    job, depth = place_below(state, owner, message)
    call = parting.named(job, template, call)
    thread = job.threads.get(uid := call.uid(template))
    if thread is not None and thread.phase is Phase.DONE:
        assert thread.outcome is not None
        missed = recovering and any(claim.owner is owner for claim in thread.owners)
        missed = message.again or (missed and thread.told != message.parent)  # Or it is a retry.
        if missed and parting.may_share(thread, template, call, thread.footprint):
            thread.told = message.parent
            state.send_committed(peer, Finished([call.number], thread.outcome))
            return
        claims.remove(state, thread)
        thread = None
    elif thread is not None and thread.is_chunk and thread.slot is None:
        thread = out_of_chunk(state, thread, thread.row_named(uid))
        state.enqueue(thread)

    if thread is None:
        if depth > limits.NESTING_DEPTH:
            text = f"{template.function} is nested more than {limits.NESTING_DEPTH} threads deep"
            return refuse(error(Ending.RECURSED, text))
        thread = job.threads[uid] = new(state, owner, message, call)
        if job.suspects:
            thread.crashes = job.suspects[Suspect.of(template.function, call.arguments_hash)]
        if not _begin(state, thread):
            claims.remove(state, thread)
            return refuse(_lost(thread, "with a connection"))
        return claims.add(state, Claim(owner, thread, call.number, peer))
    if thread.depth < depth and not _deepen(state, thread, depth, owner):
        text = f"{template.function} would wait on itself: it is forked, with equal arguments, "
        return refuse(error(Ending.RECURSED, text + "below a call that has not finished"))
    claim = Claim(owner, thread, call.number, peer, takes_over=not thread.wanted())
    returns = claim.takes_over and recovering and parting.is_same_call(thread, template, call)
    if thread.is_chunk or not returns:
        claim.message, claim.came_at = message, state.last_attempt
    return claims.add(state, claim)


def part(state: State, thread: Thread, footprint: Footprint) -> None:
    """Forks afresh those who could not have a result with the thread's footprint so far."""
    thread.footprint = footprint
    leaving = [each for each in thread.owners if parting.must_leave(each)]
    if leaving or thread.call.name:
        parting.remember(thread)
    _fork_again(state, leaving)


def _fork_again(state: State, leaving: list[Claim]) -> None:
    claims.drop(state, *leaving)
    for claim in leaving:
        assert claim.peer is not None and claim.message is not None
        fork(state, claim.peer, claim.owner, claim.message)


def _is_recovery(owner: Thread | Job, message: Fork) -> bool:
    return message.again or (isinstance(owner, Thread) and owner.rerun)


def _apart(call: Call, peer: bytes) -> Call:
    """The same call, under a uid that no other fork has."""
    return replace(call, name=xxh3_128_digest(call.key + peer + call.number.to_bytes(8)))


def _lost(thread: Thread, cause: str) -> Outcome:
    assert thread.call.gang_rank is not None
    rank = thread.call.gang_rank.rank
    text = f"member {rank} of the gang of {thread.template.function} was lost {cause}"
    return error(Ending.CRASHED, text)


def _begin(state: State, thread: Thread) -> bool:
    if thread.call.gang_rank and not thread.job.info.dry:
        return gangs.enlist(state, thread)
    if thread.is_recordable():
        state.lookups.append(thread)
    elif thread.job.info.dry:
        state.lookups.append(thread)  # So that it is answered once it has its claim.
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
    found = found if thread.is_recordable() else None
    if thread.phase is Phase.LOOKUP:
        if found and reuse.is_ready(state, thread, found):
            finish(state, thread, reuse.take(state, thread, found))
        elif thread.call.reuse_only and (thread.verify or not thread.recorded):
            finish(state, thread, Outcome(Ending.MISSED))
        elif thread.job.info.dry and not (thread.recorded or thread.template.is_stage):
            finish(state, thread, Outcome(Ending.SKIPPED))
        else:
            release(state, thread)
    elif found and thread.phase in (Phase.PLACED, Phase.READY):
        # A slot has brought back an attempt from before a restart, which another has overtaken.
        doubtful = reuse.needs_check(thread.job, thread.template.variables, found.footprint)
        info = thread.job.info
        doubtful |= bool(found.footprint.live) and found.job != info.id
        holds = not (doubtful or reuse.has_expired(state, thread, found))
        if holds and (found.job == info.id or not (info.fresh or info.verify)):
            if thread.slot is not None:
                capacity.unassign(state, thread, stop=True)
            thread.footprint = found.footprint
            finish(state, thread, reuse.outcome_of(thread, found, replayed=False))


def release(state: State, thread: Thread) -> None:
    """Lets a thread with no recorded result run, unless it may be running already."""
    recovering = thread.again and state.now < state.recovering_until
    if (
        recovering
        or state.now < thread.held_until
        or (state.awaited and any(thread.uid == its for _, its in state.awaited.values()))
    ):
        thread.phase = Phase.HELD
        state.held.append(thread)
    elif thread.again and not thread.call.name and thread.call.key in thread.job.parted:
        parting.make_first_a_sharer(thread)  # A slot may have brought it back under its own name.
        leaving = [each for each in thread.owners if each.peer is not None]
        claims.drop(state, *thread.owners)
        _fork_again(state, leaving)
    elif thread.phase is Phase.HELD and thread.again and thread.is_recordable():
        thread.phase = Phase.LOOKUP  # A slot that has returned may have brought it in a chunk.
        state.lookups.append(thread)
    elif state.abandoned and (twin := _twin(state, thread)):
        thread.phase = Phase.FOLLOWING
        twin.job.heir = thread.job.info.id
        accounts.take_over(state, thread, twin)
        claims.add(state, Claim(thread, twin, claims.FOLLOWS, None))
    else:
        state.enqueue(thread)


def _twin(state: State, thread: Thread) -> Thread | None:
    if thread.is_chunk or not thread.is_recordable():
        return None
    if thread.job.info.fresh or thread.job in state.abandoned:
        return None
    for job in state.abandoned:
        twin = job.threads.get(thread.uid)
        # A program's own worker ends with it.
        if twin and twin.slot and twin.slot.worker.info.only_job is None and not twin.is_chunk:
            return twin if _deepen(state, twin, thread.depth + 1, thread) else None
    return None


def done(state: State, slot: Slot, message: Done) -> None:
    state.send_committed(slot.id, Acked(message.attempt))
    thread = slot.threads.get(message.attempt)
    if thread is None:
        capacity.attempt_stopped(state, slot, message.attempt)
        return
    if thread.is_chunk:  # A slot splits a chunk before it ends it.
        requeue(state, thread, started=True)
        return
    capacity.unassign(state, thread, done=message)
    thread.work_s += message.seconds
    job, template, outcome = thread.job, thread.template, message.outcome
    if outcome.ending is Ending.MISSED and not thread.call.reuse_only:
        reuse.ran_again(state, thread, message)  # It only checked, and now needs its place.
        thread.recorded = None
        state.enqueue(thread, keep_place=True)
        return
    if message.is_unsuited and _pass_over(state, thread, slot.worker, outcome.text):
        return
    if thread.gate:
        thread.gate.note_duration(state.now - thread.placed_at)
    if message.has_secret and not outcome.ending:
        thread.call = replace(thread.call, arguments=b"", outline=b"")
    job.estimate(template.function).add_thread(message)
    for each in message.tallies:
        tally(state, thread, each)
    if message.peak_bytes:
        cost = thread.payer.activity.account.costs.of(template.function)
        cost.peak_bytes = max(cost.peak_bytes, message.peak_bytes)
    if thread.recorded and outcome.replayed:
        outcome = reuse.confirm(state, thread, thread.recorded, message)
        finish(state, thread, outcome, checked=True)
        return
    thread.footprint = outcome.footprint
    if thread.recorded:
        reuse.ran_again(state, thread, message)
    if outcome.ending is not Ending.RETURNED or outcome.value is None:
        fail(state, thread, outcome, message.retry_after_s, message.fault)
        return
    if not template.is_stage:
        accounts.count_returned(thread)
    reuse.note_footprint(state, thread, outcome.footprint)
    result = Recorded(
        outcome.value, outcome.footprint, job.info.id, thread.work_s, state.wall_time()
    )
    if thread.is_recordable() and not outcome.footprint.per_context:
        state.effects.writes.append(reuse.recording(thread, result))
    if template.live_for_s() is not None:
        outcome = reuse.outcome_of(thread, result, replayed=False)
    if message.stateful:
        usual = thread.call.address(template)
        for scope in usual.scope, result_keys.personal_address(usual, thread.call).scope:
            if state.holders.get(scope, thread) is thread:
                state.effects.writes.append(DeleteCheckpoint(scope))
                state.saved.discard(scope)
    finish(state, thread, outcome)


def tally(state: State, thread: Thread, message: Tally) -> None:
    accounts.count_inline(state, thread, message)
    if message.shared:
        reuse.count_within(state, thread.job, message.function, message.shared)


def _pass_over(state: State, thread: Thread, worker: Worker, cause: str) -> bool:
    """Keeps the job off a worker that has refused the thread, if it has another to try."""
    job = thread.job
    others = (
        x for x in state.workers.values() if x.connected and x is not worker and x.serves(job)
    )
    if thread.call.gang_rank or not any(needs.could_hold(each, thread) for each in others):
        return False
    if worker.info.id not in job.unsuited:
        job.unsuited[worker.info.id] = cause
        state.tell(job, f"a worker is passed over: {cause}")
    state.enqueue(thread, keep_place=True)
    return True


def fail(
    state: State,
    thread: Thread,
    outcome: Outcome,
    retry_after_s: float | None,
    fault: Fault | None = None,
) -> None:
    """Ends an attempt that raised or timed out, and retries if the call and the error allow."""
    hopeless = outcome.ending in (Ending.REFUSED, Ending.STRANDED, Ending.SKIPPED)
    if hopeless or retry_after_s is None or thread.failures >= thread.template.retries:
        finish(state, thread, outcome, fault=fault)
        return
    accounts.note_failure(state, thread, outcome, fault)
    thread.failures += 1
    thread.rerun = True
    claims.let_go(state, thread)
    retries.schedule(state, thread, retry_after_s)


def finish(
    state: State,
    thread: Thread,
    outcome: Outcome,
    *,
    checked: bool = False,
    fault: Fault | None = None,
) -> None:
    """Ends a thread that is on no slot. If `checked`, its last attempt only checked the facts."""
    claims.let_go(state, thread)
    if outcome.ending and not (thread.call.reuse_only or thread.template.is_stage):
        if outcome.ending is Ending.SKIPPED:
            _note_skipped(thread)
        elif outcome.ending is not Ending.STRANDED:
            accounts.note_failure(state, thread, outcome, fault)
            accounts.count_failed(thread)
            reuse.note_failed(state, thread)
        thread.job.had_failure |= thread.footprint.live == NETWORK
    elif thread.owners and type(first := next(iter(thread.owners)).owner) is Thread:
        first.work_s += thread.work_s
    if thread.call.gang_rank:
        gangs.leave(state, thread, returned=outcome.ending is Ending.RETURNED)
    footprint, parted = outcome.footprint, []
    reusable = not (outcome.ending or footprint.per_context)
    reusable &= footprint.expires_at > state.wall_time()
    for claim in [each for each in thread.owners if each.expires_at is None]:
        if must_leave := parting.must_leave(claim):
            parting.remember(thread)
        claims.unlink(state, claim)
        holds = not footprint.facts or (checked and claim.came_at < thread.attempt)
        if claim.peer is None:
            _stop_following(state, claim)
        elif claim.message and outcome.ending is Ending.SKIPPED:
            state.send_committed(claim.peer, Finished([claim.fork], outcome))
        elif must_leave or (claim.message and not (holds if reusable else claim.takes_over)):
            parted.append(claim)
        else:
            state.send_committed(claim.peer, Finished([claim.fork], outcome))
            if claim.message and not (claim.takes_over or _is_recovery(claim.owner, claim.message)):
                reuse.count_within(state, thread.job, thread.template.function)
    if thread.owners and (outcome.ending or footprint.per_context or not thread.is_recordable()):
        thread.phase, thread.outcome = Phase.DONE, outcome
    else:
        claims.remove(state, thread)
    for claim in parted:
        _fork_afresh(state, claim, apart=not reusable)


def _fork_afresh(state: State, claim: Claim, *, apart: bool) -> None:
    """For a fork that cannot have the outcome of the thread that it shared."""
    message, peer = claim.message, claim.peer
    assert message is not None and peer is not None
    calls = [_apart(message.calls[0], peer)] if apart else message.calls
    fork(state, peer, claim.owner, replace(message, calls=calls, again=False))


def _note_skipped(thread: Thread) -> None:
    """Equal forks are counted each, as nobody can tell whether they would have shared a result."""
    template = thread.template
    why = thread.why if template.recordable else "checkpoint=False"
    thread.job.skipped[template.function, template.recipe, why] += len(thread.owners)


def _stop_following(state: State, claim: Claim) -> None:
    """A follower takes only what its twin recorded, which is valid in any job."""
    assert isinstance(claim.owner, Thread)
    claim.owner.phase = Phase.LOOKUP
    state.lookups.append(claim.owner)


def requeue(state: State, thread: Thread, *, started: bool, stop: bool = False) -> None:
    """Takes a thread off its slot, to run again. What it forked carries on meanwhile."""
    slot = thread.slot
    capacity.unassign(state, thread, stop=stop)
    thread.job.losses += started
    if thread.is_chunk:
        thread.phase = Phase.READY
        requeue_rows(state, thread, lost=started)
        return
    if thread.call.gang_rank and slot:
        cause = f"on worker {slot.worker.info.name} {slot.fate}"
        finish(state, thread, _lost(thread, cause))
        return
    thread.rerun |= started
    thread.disturbed |= started
    claims.lapse(state, thread)
    state.enqueue(thread, keep_place=not started)
    for claim in [claim for claim in thread.owners if claim.fork == claims.FOLLOWS]:
        _stop_following(state, claim)
        claims.drop(state, claim)


def requeue_rows(state: State, chunk: Thread, *, lost: bool) -> None:
    """For what is left of a chunk that is on no slot. A `lost` one's results may yet come."""
    sharers = [each for each in chunk.owners if each is not chunk.whole]
    live = [each for each in sharers if each.expires_at is None]
    claims.drop(state, *sharers)
    if chunk.rows and chunk.call.inputs:
        hand_back(state, chunk, list(chunk.rows.values()), Ending.POSTPONED)
    elif chunk.rows and lost and chunk.is_recordable():
        for call in chunk.rows.values():
            del chunk.job.threads[call.uid(chunk.template)]
        chunk.phase = Phase.LOOKUP
        state.lookups.append(chunk)
    elif chunk.rows:
        state.enqueue(chunk, keep_place=True)
    for claim in live:
        _fork_afresh(state, claim, apart=False)


def hand_back(state: State, chunk: Thread, calls: list[Call], ending: Ending) -> None:
    """Tells the parent of linked calls that have not run."""
    assert chunk.whole is not None and chunk.whole.peer is not None
    state.send_committed(chunk.whole.peer, Finished([x.number for x in calls], Outcome(ending)))
    claims.take_out(state, chunk, calls)
