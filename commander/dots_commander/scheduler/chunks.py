"""Forks that arrive together are looked up, queued, run and answered together, as a chunk.

A chunk is a `Thread` with `rows`. It waits in the queue as one, however slow its function is, and
each free slot gets a piece of about 8 ms from its front. For a slow or unknown function that piece
is one call, and so an ordinary thread.

Only the usual case stays in a chunk. A call leaves it, and becomes a thread, as soon as anything
is particular about it: its recorded result needs a check, an equal fork wants it, or its slot says
that it is slow, has failed, or has forked. Say the second of [a, b, c] raises. The slot sends
`Split(results=[a], running=b)`. Then a is answered, the attempt goes on as b's thread, and c is
queued again. No call has started twice, and retries and checkpoints know nothing of chunks.

If the slot dies in b, its supervisor names b, which becomes a thread and takes the blame. Then a,
whose result died with the slot, is queued again with c.

A linked chunk, whose calls take each other's results, is looked up by its slot and is never cut.
What its slot leaves undone goes back to the parent, which has the inputs.
"""

from itertools import islice

from msgspec.structs import replace

from dots._protocol import limits
from dots._protocol import messages as m
from dots_commander.scheduler import accounts, capacity, claims, parting, reuse, threads
from dots_commander.scheduler.state import Claim, Job, Phase, Slot, State, Thread

_IMPORTS_S = 1.0  # How long a chunk waits for a slot to check the imports of its recorded results.


def fork(state: State, peer: bytes, owner: Thread | Job, message: m.Fork) -> None:
    rows = {each.number: each for each in message.calls}
    if not owner.forks.keys().isdisjoint(rows):  # The message has come twice.
        rows = {number: each for number, each in rows.items() if number not in owner.forks}
    if not rows:
        return
    job, depth = threads.place_below(state, owner, message)
    together = len(rows) > 1 and message.template.chunkable and depth <= limits.NESTING_DEPTH
    together &= message.template.recordable or not job.info.dry
    first = next(iter(rows.values()))
    if together and job.suspects:  # Only a thread can carry on a suspect's count of crashes.
        name = message.template.function
        suspects = (m.Suspect.of(name, each.arguments_hash) for each in rows.values())
        together = job.suspects.keys().isdisjoint(suspects)
    if not (first.inputs or together) or message.again:
        for call in rows.values():
            threads.fork(state, peer, owner, replace(message, calls=[call]))
        return
    chunk = threads.new(state, owner, message, first)
    _claim_whole(
        state, chunk, Claim(owner, chunk, claims.ROWS, peer, replace(message, calls=[])), rows
    )
    if message.template.recordable and not first.inputs:
        state.lookups.append(chunk)
    else:
        _enqueue(state, chunk)


def looked_up(state: State, chunk: Thread, found: dict[bytes, m.Recorded]) -> None:
    """Answers the calls whose results need no check, and forks the other recorded ones alone."""
    if chunk.phase is not Phase.LOOKUP:
        return
    assert chunk.whole is not None
    hits = [x for x in chunk.rows.values() if (x.found_key or x.key) in found] if found else []
    if hits:
        taken, doubtful = reuse.take_all(state, chunk, hits, found)
        claims.take_out(state, chunk, taken)
        first = m.NOTHING
        if doubtful and not chunk.held_until:
            first = found[doubtful[0].found_key or doubtful[0].key].footprint
        if not first.facts and reuse.needs_check(chunk.job, chunk.template.variables, first):
            # One check of the imports will do for them all.
            chunk.held_until = state.now + _IMPORTS_S
            chunk.job.unchecked.append(chunk)
            _fork_alone(state, chunk, doubtful[:1])
            return
        _fork_alone(state, chunk, doubtful)
    if chunk.rows and chunk.job.info.dry:
        template = chunk.template
        chunk.job.skipped[template.function, template.recipe, ""] += len(chunk.rows)
        threads.hand_back(state, chunk, list(chunk.rows.values()), m.Ending.SKIPPED)
    elif chunk.rows:
        _enqueue(state, chunk)


def _enqueue(state: State, chunk: Thread) -> None:
    """Lists its calls by uid, so that equal forks find them."""
    job, variant = chunk.job, chunk.template.variant
    if job.parted:
        for call in [each for each in chunk.rows.values() if each.key in job.parted]:
            call.name = parting.named(job, chunk.template, call).name
    uids = [(each.name or each.key) + variant for each in chunk.rows.values()]
    listed = dict.fromkeys(uids, chunk)
    known = [each.threads.keys() for each in (job, *state.abandoned)]
    equals: list[m.Call] = []
    if len(listed) < len(uids) or not all(each.isdisjoint(listed) for each in known):
        listed = {}
        for uid, call in zip(uids, chunk.rows.values(), strict=True):
            if uid in listed or any(uid in each for each in known):
                equals.append(call)
            else:
                listed[uid] = chunk
        claims.take_out(state, chunk, equals)
    if chunk.rows:
        job.threads.update(listed)
        state.enqueue(chunk, keep_place=True)
    _fork_each(state, chunk, equals)


def cut(state: State, thread: Thread) -> Thread:
    """Returns what one slot should get of a thread at the front of its queue."""
    if not thread.is_chunk or thread.call.inputs:
        return thread
    count = min(thread.job.estimate(thread.template.function).chunk_calls(), len(thread.rows))
    if count == 1 or thread.template.is_limited():
        piece = threads.out_of_chunk(state, thread, next(iter(thread.rows.values())))
    elif count < len(thread.rows):
        piece = _part_of(state, thread, list(islice(thread.rows.values(), count)))
    else:
        return thread
    state.put_first(piece)
    return piece


def drop(state: State, owner: Thread | Job, numbers: list[int]) -> None:
    """Cancels these forks, whether they are threads or calls of chunks."""
    rows: dict[Thread, list[m.Call]] = {}
    for number in dict.fromkeys(numbers):
        if (claim := owner.forks.get(number)) and claim.fork == claims.ROWS:
            rows.setdefault(claim.thread, []).append(claim.thread.rows[number])
        elif claim:
            claims.drop(state, claim)
    for chunk, calls in rows.items():
        claims.take_out(state, chunk, calls)
        if chunk.slot:
            state.send(chunk.slot.id, m.Cancel(chunk.attempt, [each.number for each in calls]))


def split(state: State, slot: Slot, job: Job, message: m.Split) -> None:
    """Its results are recorded even if the attempt has been given up meanwhile."""
    chunk, results = slot.threads.get(message.attempt), message.results
    reuse.record(state, job, chunk, results)
    if chunk is None or (whole := chunk.whole) is None:
        return
    rows, count, now = chunk.rows, len(results.rows), state.wall_time()
    job.estimate(results.function).add_chunk(count, message.seconds, message.is_complete)
    accounts.count_returned(chunk, count)
    if type(whole.owner) is Thread:
        whole.owner.work_s += message.seconds
    returned = m.Outcome(m.Ending.RETURNED, None, results.footprint)
    span = m.Done(
        message.attempt, returned, message.seconds, started_at=now - message.seconds, ended_at=now
    )
    capacity.unassign(state, chunk, done=span)
    chunk.phase = Phase.READY

    if wanted := {each.number: each.value for each in results.rows if each.number in rows}:
        assert whole.peer is not None
        returned.slack_s = limits.QUICK_S - message.seconds / count
        if results.footprint.live and (age_s := chunk.template.live_for_s()) is not None:
            returned.footprint = replace(results.footprint, expires_at=now + age_s)
        state.send_committed(whole.peer, m.Finished(list(wanted), returned, [*wanted.values()]))
        claims.take_out(state, chunk, [rows[number] for number in wanted])
    if (running := message.running) and running.number in rows:
        thread = threads.out_of_chunk(state, chunk, running)
        capacity.assign(state, thread, slot, message.attempt)
    elif running:  # It was cancelled.
        capacity.stop_attempt(state, slot, message.attempt)
    if found := {each.number: each for each in message.found if each.number in rows}:
        assert whole.peer is not None and whole.message is not None
        claims.take_out(state, chunk, [rows[number] for number in found])
        fork(state, whole.peer, whole.owner, replace(whole.message, calls=[*found.values()]))
    elif rows and chunk.call.inputs and not (count or running):  # Or it might never get on.
        threads.hand_back(state, chunk, [next(iter(rows.values()))], m.Ending.MISSED)
    state.put_first(chunk)
    threads.requeue_rows(state, chunk, lost=False)


def culprit(state: State, chunk: Thread, number: int) -> Thread | None:
    """Makes a thread of the call that its slot has died in, unless that call is linked."""
    slot, call = chunk.slot, chunk.rows.get(number) or next(iter(chunk.rows.values()), None)
    assert slot is not None
    if call is None or (number and call.number != number):
        return None
    chunk.job.estimate(chunk.template.function).add_chunk(0, 0.0, complete=False)
    capacity.unassign(state, chunk)
    chunk.phase, thread = Phase.READY, None
    if call.inputs:
        threads.hand_back(state, chunk, [call], m.Ending.MISSED)
    else:
        thread = threads.out_of_chunk(state, chunk, call)
        capacity.assign(state, thread, slot, chunk.attempt)
    threads.requeue_rows(state, chunk, lost=True)
    return thread


def stuck(state: State, slot: Slot, message: m.Stuck) -> None:
    """Gives other slots the calls behind the slow one. Its own slot will not start them."""
    if not (message.call and (chunk := slot.threads.get(message.attempt)) and chunk.whole):
        return
    chunk.job.estimate(chunk.template.function).add_chunk(0, 0.0, complete=False)
    if message.call not in chunk.rows:  # It was cancelled, and only a kill can stop it.
        threads.requeue(state, chunk, started=True, stop=True)
    elif later := list(chunk.rows.values())[list(chunk.rows).index(message.call) + 1 :]:
        state.put_first(rest := _part_of(state, chunk, later))
        threads.requeue_rows(state, rest, lost=False)


def _part_of(state: State, chunk: Thread, calls: list[m.Call]) -> Thread:
    """Moves some of its calls into a new chunk, which is in no queue yet."""
    whole, variant = chunk.whole, chunk.template.variant
    assert whole is not None
    part = threads.like(chunk, calls[0])
    rows = {each.number: each for each in calls}
    for number in rows:
        del chunk.rows[number]
    _claim_whole(
        state, part, Claim(whole.owner, part, claims.ROWS, whole.peer, whole.message), rows
    )
    chunk.job.threads.update({(each.name or each.key) + variant: part for each in calls})
    return part


def _claim_whole(state: State, chunk: Thread, claim: Claim, rows: dict[int, m.Call]) -> None:
    chunk.rows, chunk.whole = rows, claim
    claims.add(state, claim)


def _fork_alone(state: State, chunk: Thread, calls: list[m.Call]) -> None:
    if calls:
        claims.take_out(state, chunk, calls)
        _fork_each(state, chunk, calls)


def _fork_each(state: State, chunk: Thread, calls: list[m.Call]) -> None:
    whole = chunk.whole
    assert whole and whole.peer is not None and whole.message
    for call in calls:
        threads.fork(state, whole.peer, whole.owner, replace(whole.message, calls=[call]))
