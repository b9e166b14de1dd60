"""Whether a recorded result may be reused. One with facts goes to a slot first, to be checked.

The Commander itself judges a result's age, its run and `DOTS_FRESH`. Only a slot can see files and
variables, so a result that rests on `data.csv` travels with the attempt, and the slot either
confirms it or makes the call. What was reused, and why the rest was not, is noted for the user.
"""

import zlib
from collections.abc import Mapping

from msgspec.structs import replace

from dots._protocol import limits, result_keys
from dots._protocol import messages as m
from dots._protocol.control import FAILED, LIVE, SEEDS
from dots_commander.scheduler import runs
from dots_commander.scheduler.effects import (
    ForgetResult,
    NoteChange,
    NoteComputing,
    RecordResults,
    Reuse,
)
from dots_commander.scheduler.state import Job, State, Thread

_CHANGES = _RECIPES = 8  # Noted for each function of a job.
_HOLDING = 10_000
_NOWHERE = bytes(16)
_ANSWER_BYTES = 4 * limits.MIB


def choose(
    state: State, thread: Thread, call: m.Call, keys: list[tuple[int, bytes]],
    rows: Mapping[bytes, m.Recorded],
) -> None:  # fmt: skip
    """Notes in the call which of these keys, each with its form, has the result to consider."""
    found = [key for form, key in keys if key in rows and _fits(call, form, rows[key])]
    if len(found) > 1:
        found.sort(key=lambda key: not _is_usable(state, thread, rows[key]))
    call.found_key = found[0] if found else _NOWHERE * (call.key in rows)


def _is_usable(state: State, thread: Thread, found: m.Recorded) -> bool:
    is_ours = runs.may_have(state, thread.job, thread.template, found)
    return is_ours and not has_expired(state, thread, found)


def _fits(call: m.Call, form: int, found: m.Recorded) -> bool:
    footprint = found.footprint
    if footprint.drew and call.seeded:
        return bool(form & result_keys.SEEDED)
    # An earlier release recorded one live result for all equal forks.
    return form > result_keys.SEEDED or not (footprint.live and call.place)


def as_seen_by(template: m.Template, found: m.Recorded) -> m.Recorded:
    """Judges a result by the template's `max_age`s, and an old one also by what its code shows."""
    footprint = found.footprint
    if found.is_old and template.doubt and not footprint.live:
        footprint = replace(footprint, live=template.doubt)
    if footprint.ages_below != template.ages_below:
        ends = [footprint.expires_at, *(found.finished_at + x for x in template.ages_below)]
        live = footprint.live or m.CHILD * footprint.is_covered
        footprint = replace(footprint, expires_at=min(ends), live=live)
    others = tuple([as_seen_by(template, each) for each in found.others])
    return replace(found, footprint=footprint, others=others)


def is_ready(state: State, thread: Thread, found: m.Recorded) -> bool:
    """If not, the thread needs a slot, and may take the result there."""
    job = thread.job
    earlier, thread.recorded = found.job != job.info.id, None
    if earlier and job.info.fresh:
        state.effects.writes.append(forgetting(thread))
        return False
    if has_expired(state, thread, found):
        note_change(state, thread, "its age")
        return False
    if not runs.may_have(state, job, thread.template, found):
        runs.refuse_if_ambiguous(state, job, thread.template.function, found)
        note_change(state, thread, LIVE + found.footprint.live)
        return False
    thread.verify = earlier and bool(job.info.verify) and _lot(job, thread.call) < job.info.verify
    thread.verify &= not (found.footprint.live or found.footprint.is_sample or job.info.dry)
    if thread.verify or needs_check(job, thread.template.variables, found.footprint):
        usable = [
            each
            for each in found.others
            if _is_usable(state, thread, each) and each.footprint.drew <= found.footprint.drew
            if each.job == job.info.id or not (job.info.fresh or job.info.verify)
        ]
        thread.recorded = replace(found, others=tuple(usable))
    return thread.recorded is None


def needs_check(job: Job, variables: m.Variables, footprint: m.Footprint) -> bool:
    return bool(footprint.facts or footprint.stamp) or any(
        (variables, x) not in job.holding for x in footprint.imports
    )


def has_expired(state: State, thread: Thread, found: m.Recorded) -> bool:
    return _expires_at(thread.template, found) <= state.wall_time()


def unchecked(
    state: State, chunk: Thread, found: Mapping[bytes, m.Recorded]
) -> dict[bytes, m.Recorded]:
    """Those of the results that the chunk's calls may have as they are, with no check at all."""
    job, info, usable = chunk.job, chunk.job.info, {}
    only_own, footprint, holds = info.fresh or info.verify, None, False
    for key, each in found.items():
        if each.footprint is not footprint:
            footprint = each.footprint
            holds = replace(footprint, live="", is_sample=False, drew=False).is_blank()
            holds = holds and not needs_check(job, chunk.template.variables, footprint)
        if not holds or each.value.blobs or (only_own and each.job != info.id):
            continue
        if not footprint.live or _is_usable(state, chunk, each):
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
    usable, job = unchecked(state, chunk, found), chunk.job
    taken = [each for each in calls if (each.found_key or each.key) in usable]
    earlier: dict[bytes, m.Recorded] = {}
    footprint, room_bytes = None, 0
    for call in taken:
        result = usable[key := call.found_key or call.key]
        if room_bytes < 0 or (result.footprint is not footprint and result.footprint != footprint):
            footprint, room_bytes = result.footprint, _ANSWER_BYTES
            answer = m.Finished([], replace(outcome_of(chunk, result, replayed=True), value=None))
            state.send_committed(chunk.whole.peer, answer)
            note_footprint(state, chunk, footprint) if footprint.live else None
        answer.forks.append(call.number)
        answer.values.append(result.value.data)
        room_bytes -= len(result.value.data)
        if result.job != job.info.id:
            earlier[key] = result
    if earlier:
        _count_earlier(state, chunk, earlier)
    if len(taken) > len(earlier) and not chunk.recovering:
        count_within(state, job, chunk.template.function, len(taken) - len(earlier))
    return taken, [each for each in calls if (each.found_key or each.key) not in usable]


def take(state: State, thread: Thread, found: m.Recorded) -> m.Outcome:
    note_footprint(state, thread, found.footprint)
    thread.footprint = found.footprint
    if found.job != thread.job.info.id:
        thread.work_s = found.seconds
        _count_earlier(state, thread, {thread.call.found_key or thread.call.key: found})
    elif not thread.recovering:
        count_within(state, thread.job, thread.template.function)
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
        note_change(state, thread, done.changed)
    elif thread.verify and not (outcome.ending and outcome.footprint.per_context):
        job.reused.verified += 1
        state.reusing[job] = None
        state.effects.writes.append(forgetting(thread))
        if outcome.ending:
            text = "raised an error, where an earlier run recorded a result"
            state.tell(job, f"{thread.template.function} {text}", m.Stream.WARNING)


def outcome_of(thread: Thread, result: m.Recorded, *, replayed: bool) -> m.Outcome:
    footprint, template = result.footprint, thread.template
    if footprint.ages_below or template.live_for_s() is not None:
        footprint = replace(footprint, expires_at=_expires_at(template, result), ages_below=())
    if footprint.live and template.max_age_s is not None:
        footprint = replace(footprint, live="", is_covered=True)
    slack_s = max(0.0, limits.QUICK_S - result.seconds) if footprint.is_blank() else 0.0
    return m.Outcome(m.Ending.RETURNED, result.value, footprint, "", replayed, slack_s)


def forgetting(thread: Thread) -> ForgetResult:
    template, call = thread.template, thread.call
    return ForgetResult(template.function, template.recipe, call.found_key or call.key)


def recording(thread: Thread, result: m.Recorded) -> RecordResults:
    template, row = thread.template, thread.call.result(result.value, result.seconds)
    if thread.depth == 1 and result.seconds <= limits.QUICK_S:  # No inline fork is likely to ask.
        row.arguments_hash = b""
    parameters, footprint = thread.call.parameters or template.parameters, result.footprint
    if form := result_keys.form_of(template, thread.call, footprint):
        row.key = result_keys.in_form(form, thread.call, thread.job.info)
    if form & result_keys.SEEDED and len(row.checksums) == len(parameters):
        seeds = zlib.crc32(b"".join([x.id for x in template.generators + thread.call.generators]))
        parameters, row.checksums = (*parameters, SEEDS), (*row.checksums, seeds)
    if footprint.ages_below != template.ages_below:
        footprint = replace(footprint, ages_below=template.ages_below)
    results = m.Results(template.function, template.recipe, parameters, footprint, [row], form)
    return RecordResults(result.job, results, result.finished_at)


def record(state: State, job: Job, thread: Thread | None, results: m.Results) -> None:
    """For calls that ran within the thread's attempt: in a chunk, or inline."""
    if not results.rows:
        return
    if thread:
        note_footprint(state, thread, results.footprint)
        if thread.template.ages_below and results.function == thread.template.function:
            footprint = replace(results.footprint, ages_below=thread.template.ages_below)
            results = replace(results, footprint=footprint)
    if not results.footprint.per_context:
        state.effects.writes.append(RecordResults(job.info.id, results, state.wall_time()))


def note_footprint(state: State, thread: Thread, footprint: m.Footprint) -> None:
    """Of results that the job is about to get from the thread."""
    job, template = thread.job, thread.template
    if footprint.imports:
        if len(job.holding) > _HOLDING:
            job.holding.clear()
        job.holding.update((template.variables, each) for each in footprint.imports)
        state.lookups += job.unchecked
        job.unchecked.clear()
    ends_with_run = footprint.live and template.live_for_s() is None
    if ends_with_run and not footprint.per_context and thread.is_recordable():
        runs.note_live(state, job, template.function, footprint.live)


def note_caller(state: State, job: Job, caller: str, callee: str) -> None:
    if (pair := (caller, callee)) not in job.callers:
        job.callers.add(pair)
        if caller != callee:
            state.effects.writes.append(m.NoteCaller(caller, callee))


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


def count_within(state: State, job: Job, function: str, count: int = 1) -> None:
    state.reusing[job] = None
    job.activity.count_reuse(function, count)
    job.reused.within += count


def _count_earlier(state: State, thread: Thread, found: dict[bytes, m.Recorded]) -> None:
    job, template = thread.job, thread.template
    reused, family = (
        [] if job.info.dry else state.effects.reused,
        (job.info.id, template.function, template.recipe),
    )
    if not (reused and reused[-1][:3] == family):
        reused.append(Reuse(*family, []))
    reused[-1].keys.extend(found)
    state.reusing[job] = None
    if thread.inherited_s is None:
        job.activity.saved_s += sum([each.seconds for each in found.values()])
        job.activity.count_reuse(template.function, len(found))
    else:  # The rest of that call was this job's own work.
        job.activity.saved_s += thread.inherited_s
    job.reused.earlier += len(found)


def _expires_at(template: m.Template, result: m.Recorded) -> float:
    below = result.footprint.expires_at
    max_age_s = template.live_for_s() if result.footprint.live else template.max_age_s
    return below if max_age_s is None else min(below, result.finished_at + max_age_s)


def note_change(state: State, thread: Thread, what: str) -> None:
    """Says what has kept the thread's recorded result from being reused."""
    job, function, is_news = thread.job, thread.template.function, thread.why != what
    thread.why = what
    if is_news and job.changes[function] < _CHANGES:
        job.changes[function] += 1
        state.effects.writes.append(NoteChange(job.info.id, function, what))


def note_computing(state: State, thread: Thread) -> None:
    """Call as it starts, so that `history why` has a reason before the first call ends."""
    job, function, recipe = thread.job, thread.template.function, thread.template.recipe
    known = job.computing.get(function) or job.computing.setdefault(function, set())
    if recipe not in known and len(known) < _RECIPES and thread.is_recordable():
        known.add(recipe)
        if not job.info.dry:
            state.effects.writes.append(NoteComputing(job.info.id, function, recipe))


def note_failed(state: State, thread: Thread) -> None:
    job, function = thread.job, thread.template.function
    if thread.is_recordable() and function not in job.failing:
        job.failing.add(function)
        state.effects.writes.append(NoteChange(job.info.id, function, FAILED))


def _lot(job: Job, call: m.Call) -> float:
    """From 0 to below 1, and drawn anew for each job."""
    return (int.from_bytes(call.key[:6]) ^ int.from_bytes(job.info.id[:6])) / 2**48
