"""Whether a recorded result may be reused. One with facts goes to a slot first, to be checked."""

from collections.abc import Mapping

from msgspec.structs import replace

from dots._protocol import limits
from dots._protocol.control import UNSEEN
from dots._protocol.messages import (
    NOTHING,
    Appending,
    Call,
    Calls,
    Done,
    Ending,
    Footprint,
    Keep,
    LookUp,
    Outcome,
    Recorded,
    Reply,
    Result,
    Results,
    Stream,
    Variables,
)
from dots_commander.scheduler.effects import ForgetResult, NoteChange, RecordResults, Reuse
from dots_commander.scheduler.state import Job, State, Thread

_CHANGES = 8  # Noted for each function of a job.
_HOLDING = 10_000
_ANSWER_BYTES = 4 * limits.MIB


def is_ready(state: State, thread: Thread, found: Recorded) -> bool:
    """If not, the thread needs a slot, and may take the result there."""
    job = thread.job
    earlier, thread.recorded = found.job != job.info.id, None
    if earlier and job.info.fresh:
        state.effects.writes.append(forgetting(thread.call))
        return False
    if has_expired(state, thread, found):
        thread.expired = True
        _note_change(state, thread, "its age")
        return False
    if not _is_for_this_run(thread, found):
        thread.expired = True
        if earlier:
            _note_change(state, thread, UNSEEN + found.footprint.live)
        return False
    thread.verify = earlier and bool(job.info.verify) and _lot(job, thread.call) < job.info.verify
    if thread.verify or needs_check(job, thread.call.variables, found.footprint):
        thread.recorded = found
    return thread.recorded is None


def forgetting(call: Call) -> ForgetResult:
    return ForgetResult(call.function, call.recipe, call.key)


def recording(call: Call, result: Recorded, hinted: bool) -> RecordResults:
    value, hint = result.value, call.sketch if hinted else b""
    row = Result(call.key, value.data, call.kept_arguments(), result.seconds, 0, hint, value.blobs)
    row.checksums, row.files = call.checksums, call.files
    results = Results(call.function, call.recipe, call.parameters, result.footprint, [row])
    return RecordResults(result.job, results, result.finished_at)


def with_subprocesses(found: Recorded) -> Recorded:
    """The result of a call that may have started some."""
    live = "what subprocesses read for an earlier version of it"
    return replace(found, footprint=replace(found.footprint, live=live)) if found.is_old else found


def needs_check(job: Job, variables: Variables, footprint: Footprint) -> bool:
    return bool(footprint.facts) or any(
        (variables, x) not in job.holding for x in footprint.imports
    )


def _is_for_this_run(thread: Thread, found: Recorded) -> bool:
    """A live result stands in for the one call that made it. An equal fork is another call."""
    job, call = thread.job, thread.call
    if not found.footprint.live or call.max_age_s is not None:
        return True
    resumes = found.job == job.info.id or found.job in (job.run or ())
    return resumes and (thread.quiet or call.key not in job.live_keys)


def note_footprint(state: State, thread: Thread, footprint: Footprint) -> None:
    """Of a result that the job is about to get."""
    job, call = thread.job, thread.call
    if footprint.imports:
        if len(job.holding) > _HOLDING:
            job.holding.clear()
        job.holding.update((call.variables, each) for each in footprint.imports)
    if footprint.live and call.max_age_s is None and call.shared and not call.kind:
        job.live_keys.add(call.key)
        if footprint.live not in job.unseen and len(job.unseen) < _CHANGES:
            job.unseen.add(footprint.live)
            state.tell(
                job,
                f"{call.function} will run again once this run has ended, as DOTS cannot see "
                f"{footprint.live}; max_age= keeps its results",
            )


def appending(state: State, peer: bytes, job: Job, message: Appending) -> None:
    path = message.path
    least = job.shortest_bytes[path] = min(message.size_bytes, job.shortest_bytes.get(path, 2**62))
    if message.is_short:
        job.shortened.add(path)
    if message.request:
        ours = (
            path not in job.shortened if message.end_bytes is None else least >= message.end_bytes
        )
        state.send(peer, Reply(message.request, yes=ours))


def has_expired(state: State, thread: Thread, found: Recorded) -> bool:
    return _expires_at(thread.call, found) <= state.wall_time()


def take(state: State, thread: Thread, found: Recorded) -> Outcome:
    job = thread.job
    note_footprint(state, thread, found.footprint)
    if found.job != job.info.id:
        thread.work_s = found.seconds
        _count_earlier(state, job, thread.call.calls(), thread.call.key, found)
    elif not thread.quiet:
        count_within(state, job, thread.call)
    return outcome_of(thread, found, replayed=True)


def confirm(state: State, thread: Thread, found: Recorded, footprint: Footprint) -> Outcome:
    """A slot has found that its facts hold, and may have newer stamps for them."""
    renewed = footprint != found.footprint and not thread.call.reuse_only  # That has no arguments.
    found = replace(found, footprint=footprint)
    if renewed or not found.committed:  # The commit that it was waiting for may have failed.
        again = replace(found, job=thread.job.info.id)
        state.effects.writes.append(recording(thread.call, again, True)._replace(computed=False))
    return take(state, thread, found)


def ran_again(state: State, thread: Thread, done: Done) -> None:
    job, call, outcome = thread.job, thread.call, done.outcome
    if done.changed:
        _note_change(state, thread, done.changed)
    elif thread.verify and not (outcome.ending and outcome.footprint.marked):
        job.reused.verified += 1
        state.reusing[job] = None
        state.effects.writes.append(forgetting(call))
        if outcome.ending:
            text = f"{call.function} raised an error, where an earlier run recorded a result"
            state.tell(job, text, Stream.WARNING)


def outcome_of(thread: Thread, result: Recorded, *, replayed: bool) -> Outcome:
    footprint = result.footprint
    if thread.call.max_age_s is not None:
        footprint = replace(footprint, expires_at=_expires_at(thread.call, result), live="")
    slack_s = max(0.0, limits.QUICK_S - result.seconds) if footprint.is_blank() else 0.0
    return Outcome(Ending.RETURNED, result.value, footprint, "", replayed, slack_s)


def keep(state: State, thread: Thread, message: Keep) -> None:
    job, function, count = thread.job, message.calls.function, len(message.results)
    job.activity.finished += count
    job.activity.account.costs.of(function).calls += count
    if thread.branch and function == thread.call.function:
        thread.branch.calls += count
    if message.results:
        job.holding.update((thread.call.variables, each) for each in message.imports)
        rows = [
            Result(x.key, x.value.data, x.arguments, x.seconds, 0, x.sketch, x.value.blobs)
            for x in message.results
        ]
        calls, footprint = message.calls, Footprint(imports=message.imports)
        results = Results(function, calls.recipe, calls.parameters, footprint, rows)
        state.effects.writes.append(RecordResults(job.info.id, results, state.wall_time()))
    if message.shared:
        count_within(state, job, message.calls, message.shared)


def answer(
    state: State, job: Job, question: LookUp, rows: Mapping[bytes, Recorded]
) -> tuple[list[bytes | bool | None], tuple[bytes, ...]]:
    """Also returns what those results' modules have read."""
    answers: list[bytes | bool | None] = []
    imports: set[bytes] = set()
    room_bytes, running = _ANSWER_BYTES, {each.key for each in _running(state, question.calls)}
    for key in question.keys:
        if (found := rows.get(key)) is None:
            answers.append(False if key in running else None)
            continue
        earlier, room_bytes = found.job != job.info.id, room_bytes - len(found.value.data)
        simple = not found.value.blobs and room_bytes > 0
        if (footprint := found.footprint) != NOTHING:
            simple &= footprint.is_blank() and not needs_check(job, question.variables, footprint)
            imports.update(footprint.imports * simple)
        if not simple or (earlier and job.info.fresh):
            answers.append(False)
            continue
        answers.append(found.value.data)
        if question.counts and earlier:
            _count_earlier(state, job, question.calls, key, found)
        elif question.counts:
            count_within(state, job, question.calls)
    return answers, tuple(imports)


def sketches_of_threads(state: State, job: Job, calls: Calls) -> list[bytes]:
    """Of such calls that are threads now, or have to be."""
    running = [each.sketch for each in _running(state, calls) if len(each.sketch) == 16]
    return [each.sketch for each in job.suspects] + running


def count_within(state: State, job: Job, call: Call | Calls, count: int = 1) -> None:
    state.reusing[job] = None
    job.activity.count_reuse(call.function, count)
    job.reused.within += count
    if call.random:
        text = (
            f"{call.function} uses random numbers, and equal forks of it share one result; "
            "give each fork its own seed as an argument, or use checkpoint=False"
        )
        state.tell(job, text, Stream.WARNING)


def _running(state: State, calls: Calls) -> list[Call]:
    threads = (each for job in state.jobs.values() for each in job.threads.values())
    return [each.call for each in threads if each.call.recipe == calls.recipe]


def _count_earlier(state: State, job: Job, calls: Calls, key: bytes, found: Recorded) -> None:
    function = calls.function
    state.effects.reused.append(Reuse(job.info.id, function, calls.recipe, [key]))
    state.reusing[job] = None
    job.activity.saved_s += found.seconds
    job.activity.count_reuse(function, 1)
    job.reused.earlier += 1
    job.reused.networked += found.footprint.network


def _expires_at(call: Call, result: Recorded) -> float:
    below = result.footprint.expires_at
    return below if call.max_age_s is None else min(below, result.finished_at + call.max_age_s)


def _note_change(state: State, thread: Thread, what: str) -> None:
    job, function = thread.job, thread.call.function
    if job.changes[function] < _CHANGES:
        job.changes[function] += 1
        state.effects.writes.append(NoteChange(job.info.id, function, what))


def _lot(job: Job, call: Call) -> float:
    """From 0 to below 1, and drawn anew for each job."""
    return (int.from_bytes(call.key[:6]) ^ int.from_bytes(job.info.id[:6])) / 2**48
