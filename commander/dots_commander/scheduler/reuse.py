"""Whether a recorded result may be reused. One with facts goes to a slot first, to be checked."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from dots._protocol import limits
from dots._protocol import messages as m
from dots._protocol.control import UNSEEN
from dots_commander.scheduler.effects import (
    ForgetResult,
    NoteChange,
    RecordResults,
    Reuse,
)
from dots_commander.scheduler.state import Job, State, Thread

_CHANGES = 8  # Noted for each function of a job.
_HOLDING = 10_000
_ANSWER_BYTES = 4 * limits.MIB


def is_ready(state: State, thread: Thread, found: m.Recorded) -> bool:
    """If not, the thread needs a slot, and may take the result there."""
    job = thread.job
    earlier, thread.recorded = found.job != job.info.id, None
    if earlier and job.info.fresh:
        state.effects.writes.append(forgetting(thread))
        return False
    if has_expired(state, thread, found):
        _note_change(state, thread, "its age")
        return False
    if not _is_for_this_run(thread, found):
        if earlier:
            _note_change(state, thread, UNSEEN + found.footprint.live)
        return False
    thread.verify = earlier and bool(job.info.verify) and _lot(job, thread.call) < job.info.verify
    if thread.verify or needs_check(job, thread.template.variables, found.footprint):
        usable = [
            each
            for each in found.others
            if _is_for_this_run(thread, each) and not has_expired(state, thread, each)
            if each.job == job.info.id or not (job.info.fresh or job.info.verify)
        ]
        thread.recorded = replace(found, others=tuple(usable))
    return thread.recorded is None


def needs_check(job: Job, variables: m.Variables, footprint: m.Footprint) -> bool:
    return bool(footprint.facts) or any(
        (variables, x) not in job.holding for x in footprint.imports
    )


def has_expired(state: State, thread: Thread, found: m.Recorded) -> bool:
    return _expires_at(thread.template, found) <= state.wall_time()


def _is_for_this_run(thread: Thread, found: m.Recorded) -> bool:
    """A live result stands in for the one call that made it. An equal fork is another call."""
    job = thread.job
    if not found.footprint.live or thread.template.max_age_s is not None:
        return True
    resumes = found.job == job.info.id or found.job in (job.run or ())
    return resumes and (thread.recovering or thread.call.key not in job.live_keys)


def unchecked(chunk: Thread, found: Mapping[bytes, m.Recorded]) -> dict[bytes, m.Recorded]:
    """Those of the results that the chunk's calls may have as they are, with no check at all."""
    job, info, usable = chunk.job, chunk.job.info, {}
    only_own, footprint, holds = info.fresh or info.verify, None, False
    for key, each in found.items():
        if each.footprint is not footprint:
            footprint = each.footprint
            holds = footprint.is_blank()
            holds = holds and not needs_check(job, chunk.template.variables, footprint)
        if holds and not each.value.blobs and not (only_own and each.job != info.id):
            usable[key] = each
    return usable


def pickles(found: Mapping[bytes, m.Recorded], first: bytes) -> dict[bytes, bytes]:
    """As many of the results as go into one answer."""
    room_bytes, chosen = _ANSWER_BYTES, {}
    for key in [first] * (first in found) + list(found):
        chosen[key] = found[key].value.data
        if (room_bytes := room_bytes - len(chosen[key])) < 0:
            break
    return chosen


def take_all(
    state: State, chunk: Thread, calls: list[m.Call], found: Mapping[bytes, m.Recorded]
) -> tuple[list[m.Call], list[m.Call]]:
    """Answers the recorded calls of a chunk that need no check. Returns those, and the others."""
    assert chunk.whole is not None and chunk.whole.peer is not None
    usable, job = unchecked(chunk, found), chunk.job
    taken = [each for each in calls if each.key in usable]
    earlier: dict[bytes, m.Recorded] = {}
    footprint, room_bytes = None, 0
    for call in taken:
        result = usable[call.key]
        if room_bytes < 0 or (result.footprint is not footprint and result.footprint != footprint):
            footprint, room_bytes = result.footprint, _ANSWER_BYTES
            answer = m.Finished([], replace(outcome_of(chunk, result, replayed=True), value=None))
            state.send_committed(chunk.whole.peer, answer)
        answer.forks.append(call.number)
        answer.values.append(result.value.data)
        room_bytes -= len(result.value.data)
        if result.job != job.info.id:
            earlier[call.key] = result
    if earlier:
        _count_earlier(state, chunk, earlier)
    if len(taken) > len(earlier) and not chunk.recovering:
        count_within(state, job, chunk.template, len(taken) - len(earlier))
    return taken, [each for each in calls if each.key not in usable]


def take(state: State, thread: Thread, found: m.Recorded) -> m.Outcome:
    note_footprint(state, thread, found.footprint, [thread.call.key])
    if found.job != thread.job.info.id:
        thread.work_s = found.seconds
        _count_earlier(state, thread, {thread.call.key: found})
    elif not thread.recovering:
        count_within(state, thread.job, thread.template)
    return outcome_of(thread, found, replayed=True)


def confirm(state: State, thread: Thread, offered: m.Recorded, done: m.Done) -> m.Outcome:
    """A slot has found that the facts of one of these hold, and may have newer stamps for them."""
    found, footprint = (
        (offered, *offered.others)[min(done.reused, len(offered.others))],
        done.outcome.footprint,
    )
    renewed = footprint != found.footprint or found is not offered
    found = replace(found, footprint=footprint)
    # The commit that it was waiting for may have failed.
    if (renewed and not thread.call.reuse_only) or not found.committed:
        again = recording(thread, replace(found, job=thread.job.info.id))
        state.effects.writes.append(again._replace(computed=False))
    return take(state, thread, found)


def ran_again(state: State, thread: Thread, done: m.Done) -> None:
    job, outcome = thread.job, done.outcome
    if done.changed:
        _note_change(state, thread, done.changed)
    elif thread.verify and not (outcome.ending and outcome.footprint.per_context):
        job.reused.verified += 1
        state.reusing[job] = None
        state.effects.writes.append(forgetting(thread))
        if outcome.ending:
            text = "raised an error, where an earlier run recorded a result"
            state.tell(job, f"{thread.template.function} {text}", m.Stream.WARNING)


def outcome_of(thread: Thread, result: m.Recorded, *, replayed: bool) -> m.Outcome:
    footprint = result.footprint
    if thread.template.max_age_s is not None:
        footprint = replace(footprint, expires_at=_expires_at(thread.template, result), live="")
    slack_s = max(0.0, limits.QUICK_S - result.seconds) if footprint.is_blank() else 0.0
    return m.Outcome(m.Ending.RETURNED, result.value, footprint, "", replayed, slack_s)


def forgetting(thread: Thread) -> ForgetResult:
    return ForgetResult(thread.template.function, thread.template.recipe, thread.call.key)


def recording(thread: Thread, result: m.Recorded) -> RecordResults:
    template, row = thread.template, thread.call.result(result.value, result.seconds)
    if thread.depth == 1 and result.seconds <= limits.QUICK_S:  # No inline fork is likely to ask.
        row.arguments_hash = b""
    parameters = thread.call.parameters or template.parameters
    results = m.Results(template.function, template.recipe, parameters, result.footprint, [row])
    return RecordResults(result.job, results, result.finished_at)


def record(state: State, job: Job, thread: Thread | None, results: m.Results) -> None:
    """For calls that ran within the thread's attempt: in a chunk, or inline."""
    if not (count := len(results.rows)):
        return
    job.activity.finished += count
    job.activity.account.costs.of(results.function).calls += count
    if thread:
        keys = (each.key for each in results.rows)
        note_footprint(state, thread, results.footprint, keys, results.function)
        if thread.branch and results.function == thread.template.function:
            thread.branch.calls += count
    if not results.footprint.per_context:
        state.effects.writes.append(RecordResults(job.info.id, results, state.wall_time()))


def keep(state: State, thread: Thread, message: m.Keep) -> None:
    record(state, thread.job, thread, message.results)
    if message.shared:
        named = replace(thread.template, function=message.results.function, random=message.random)
        count_within(state, thread.job, named, message.shared)


def note_footprint(
    state: State, thread: Thread, footprint: m.Footprint, keys: Iterable[bytes], function: str = ""
) -> None:
    """Of results that the job is about to get: the thread's own, or those of `function`."""
    job, template = thread.job, thread.template
    if footprint.imports:
        if len(job.holding) > _HOLDING:
            job.holding.clear()
        job.holding.update((template.variables, each) for each in footprint.imports)
        state.lookups += job.unchecked
        job.unchecked.clear()
    if not footprint.live or footprint.per_context:
        return
    if function or (template.max_age_s is None and thread.is_recordable()):
        job.live_keys.update(keys)
        if footprint.live not in job.unseen and len(job.unseen) < _CHANGES:
            job.unseen.add(footprint.live)
            state.tell(
                job,
                f"{function or template.function} will run again once this run has ended, as DOTS "
                f"cannot see {footprint.live}; max_age= keeps its results",
            )


def note_caller(state: State, job: Job, caller: str, callee: str) -> None:
    if caller != callee and (pair := (caller, callee)) not in job.callers:
        job.callers.add(pair)
        state.effects.writes.append(m.NoteCaller(caller, callee))


def with_subprocesses(found: m.Recorded) -> m.Recorded:
    """The result of a call that may have started some."""
    live = "what subprocesses read for an earlier version of it"
    found = replace(found, others=tuple(map(with_subprocesses, found.others)))
    return replace(found, footprint=replace(found.footprint, live=live)) if found.is_old else found


def appending(state: State, peer: bytes, job: Job, message: m.Appending) -> None:
    path = message.path
    least = job.shortest_bytes[path] = min(message.size_bytes, job.shortest_bytes.get(path, 2**62))
    if message.is_short:
        job.shortened.add(path)
    if message.request:
        ours = (
            path not in job.shortened if message.end_bytes is None else least >= message.end_bytes
        )
        state.send(peer, m.Reply(message.request, yes=ours))


def hashes_of_threads(state: State, job: Job, recipe: bytes) -> list[bytes]:
    """The arguments' hashes of the calls with this recipe that are threads now, or have to be."""
    threads = dict.fromkeys(each for its in state.jobs.values() for each in its.threads.values())
    calls = [x for each in threads if each.template.recipe == recipe for x in each.calls()]
    hashes = [x.arguments_hash for x in job.suspects] + [x.arguments_hash for x in calls]
    return [each for each in hashes if len(each) == 16]


def count_within(state: State, job: Job, template: m.Template, count: int = 1) -> None:
    state.reusing[job] = None
    job.activity.count_reuse(template.function, count)
    job.reused.within += count
    if template.random:
        text = (
            f"{template.function} uses random numbers, and equal forks of it share one result; "
            "give each fork its own seed as an argument, or use checkpoint=False"
        )
        state.tell(job, text, m.Stream.WARNING)


def _count_earlier(state: State, thread: Thread, found: dict[bytes, m.Recorded]) -> None:
    job, template = thread.job, thread.template
    reused, family = state.effects.reused, (job.info.id, template.function, template.recipe)
    if not (reused and reused[-1][:3] == family):
        reused.append(Reuse(*family, []))
    reused[-1].keys.extend(found)
    state.reusing[job] = None
    job.activity.saved_s += sum([each.seconds for each in found.values()])
    job.activity.count_reuse(template.function, len(found))
    job.reused.earlier += len(found)
    job.reused.networked += sum([each.footprint.network for each in found.values()])


def _expires_at(template: m.Template, result: m.Recorded) -> float:
    below, max_age_s = result.footprint.expires_at, template.max_age_s
    return below if max_age_s is None else min(below, result.finished_at + max_age_s)


def _note_change(state: State, thread: Thread, what: str) -> None:
    job, function = thread.job, thread.template.function
    if job.changes[function] < _CHANGES:
        job.changes[function] += 1
        state.effects.writes.append(NoteChange(job.info.id, function, what))


def _lot(job: Job, call: m.Call) -> float:
    """From 0 to below 1, and drawn anew for each job."""
    return (int.from_bytes(call.key[:6]) ^ int.from_bytes(job.info.id[:6])) / 2**48
