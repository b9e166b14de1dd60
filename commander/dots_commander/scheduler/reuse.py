"""Whether a recorded result may be reused. One with facts goes to a slot first, to be checked."""

from collections.abc import Mapping

from msgspec.structs import replace

from dots._protocol import limits
from dots._protocol.messages import (
    NOTHING,
    Call,
    Calls,
    Done,
    Ending,
    Footprint,
    Keep,
    LookUp,
    Outcome,
    Recorded,
    Stream,
)
from dots_commander.scheduler.effects import ForgetResult, NoteChange, RecordKept, RecordResult
from dots_commander.scheduler.state import Job, State, Thread

_CHANGES = 8  # Noted for each function of a job.
_ANSWER_BYTES = 4 * limits.MIB


def is_ready(state: State, thread: Thread, found: Recorded) -> bool:
    """If not, the thread needs a slot, and may take the result there."""
    job = thread.job
    earlier, thread.recorded = found.job != job.info.id, None
    if earlier and job.info.fresh:
        state.effects.writes.append(ForgetResult(thread.call.key))
        return False
    if has_expired(state, thread, found):
        thread.expired = True
        _note_change(state, thread, "its age")
        return False
    thread.verify = earlier and bool(job.info.verify) and _lot(job, thread.call) < job.info.verify
    if thread.verify or found.footprint.facts:
        thread.recorded = found
    return thread.recorded is None


def has_expired(state: State, thread: Thread, found: Recorded) -> bool:
    return _expires_at(thread.call, found) <= state.wall_time()


def take(state: State, thread: Thread, found: Recorded) -> Outcome:
    job = thread.job
    if found.job != job.info.id:
        thread.work_s = found.seconds
        _count_earlier(state, job, thread.call.function, thread.call.key, found)
    elif not thread.quiet:
        count_within(state, job, thread.call)
    return outcome_of(thread, found, replayed=True)


def confirm(state: State, thread: Thread, found: Recorded, footprint: Footprint) -> Outcome:
    """A slot has found that its facts hold, and may have newer stamps for them."""
    renewed = footprint != found.footprint and not thread.call.reuse_only  # That has no arguments.
    found = replace(found, footprint=footprint)
    if renewed or not found.committed:  # The commit that it was waiting for may have failed.
        again = replace(found, job=thread.job.info.id)
        state.effects.writes.append(RecordResult(thread.call, again, computed=False))
    return take(state, thread, found)


def ran_again(state: State, thread: Thread, done: Done) -> None:
    job, call, outcome = thread.job, thread.call, done.outcome
    if done.changed:
        _note_change(state, thread, done.changed)
    elif thread.verify and not (outcome.ending and outcome.footprint.marked):
        job.reused.verified += 1
        state.reusing[job] = None
        state.effects.writes.append(ForgetResult(call.key))
        if outcome.ending:
            text = f"{call.function} raised an error, where an earlier run recorded a result"
            state.tell(job, text, Stream.WARNING)


def outcome_of(thread: Thread, result: Recorded, *, replayed: bool) -> Outcome:
    footprint = result.footprint
    if thread.call.max_age_s is not None:
        footprint = replace(footprint, expires_at=_expires_at(thread.call, result))
    slack_s = max(0.0, limits.QUICK_S - result.seconds) if footprint == NOTHING else 0.0
    return Outcome(Ending.RETURNED, result.value, footprint, "", replayed, slack_s)


def keep(state: State, thread: Thread, message: Keep) -> None:
    job, function, count = thread.job, message.calls.function, len(message.results)
    job.activity.finished += count
    job.activity.account.costs.of(function).calls += count
    if thread.branch and function == thread.call.function:
        thread.branch.calls += count
    if message.results:
        state.effects.writes.append(RecordKept(job.info.id, message, state.wall_time()))
    if message.shared:
        count_within(state, job, message.calls, message.shared)


def answer(
    state: State, job: Job, question: LookUp, rows: Mapping[bytes, Recorded]
) -> list[bytes | bool | None]:
    answers: list[bytes | bool | None] = []
    room_bytes, live = _ANSWER_BYTES, {each.key for each in _live(state, question.calls)}
    for key in question.keys:
        if (found := rows.get(key)) is None:
            answers.append(False if key in live else None)
            continue
        earlier, room_bytes = found.job != job.info.id, room_bytes - len(found.value.data)
        simple = found.footprint == NOTHING and not found.value.blobs and room_bytes > 0
        if not simple or (earlier and job.info.fresh):
            answers.append(False)
            continue
        answers.append(found.value.data)
        if question.counts and earlier:
            _count_earlier(state, job, question.calls.function, key, found)
        elif question.counts:
            count_within(state, job, question.calls)
    return answers


def sketches_of_threads(state: State, job: Job, calls: Calls) -> list[bytes]:
    """Of such calls that are threads now, or have to be."""
    running = [each.sketch for each in _live(state, calls) if len(each.sketch) == 16]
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


def _live(state: State, calls: Calls) -> list[Call]:
    threads = (each for job in state.jobs.values() for each in job.threads.values())
    return [each.call for each in threads if each.call.recipe == calls.recipe]


def _count_earlier(state: State, job: Job, function: str, key: bytes, found: Recorded) -> None:
    state.effects.reused.append((key, job.info.id))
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
