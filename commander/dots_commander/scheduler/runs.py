"""Which job may have a live result. A run is the jobs of one command, up to one that succeeds.

A live result is for the resumes of its own run, or else for as long as `max_age` says. Two starts
are ambiguous if the result came from the network or the date. Reusing it could be stale, and
calling again could cost money, so the job is stopped before it does either.
"""

from dots._protocol import messages as m
from dots_commander.scheduler.effects import BackdateJob
from dots_commander.scheduler.state import Job, State

_STALE_S = 12 * 3600
_TOLD = 16  # Of a job's live functions.


def may_have(state: State, job: Job, template: m.Template, found: m.Recorded) -> bool:
    if not found.footprint.live or found.job == job.info.id or template.live_for_s() is not None:
        return True
    if job.run is None or found.job not in job.run.jobs or is_running(state, found.job):
        return False
    # A parent runs again, so that the children which made the calls are asked about.
    return not (_is_stale(job) and found.footprint.live in (m.NETWORK, m.DATE, m.CHILD))


def is_running(state: State, job_id: bytes) -> bool:
    return job_id in state.jobs and state.jobs[job_id] not in state.abandoned


def refuse_if_ambiguous(state: State, job: Job, function: str, found: m.Recorded) -> None:
    """For a live result that the job may not have."""
    run, live = job.run, found.footprint.live
    if run is None or live not in (m.NETWORK, m.DATE) or is_running(state, found.job):
        return
    if found.job in run.jobs:
        hours = (state.wall_time() - run.seen_at) / 3600
        whose = f"a run that stopped {hours:.0f} hours ago"
        state.effects.writes.append(BackdateJob(job.info, run.seen_at))
    elif found.job in run.failed and not job.info.is_submitted:
        whose = "the last run, which ended although a call over the network had failed"
    else:
        return
    job.refusal = job.refusal or (
        f"{function} has results from {live} of {whose}. They may be stale, and calling again may "
        "cost money, so choose with max_age= on it: a long one, such as math.inf, keeps them, and "
        "a short one makes the calls again"
    )
    state.reusing[job] = None


def note_live(state: State, job: Job, function: str, live: str) -> None:
    """For results that will end with the run. The user hears of those that are the cause."""
    is_ours = function.startswith(("dots_sat.", "dots_mining."))
    if live != m.CHILD and not (function in job.live or is_ours) and len(job.live) < _TOLD:
        job.live.add(function)
        job.reused.live[function] = live
        state.reusing[job] = None


def _is_stale(job: Job) -> bool:
    assert job.run is not None
    return not job.info.is_submitted and job.activity.started_at - job.run.seen_at > _STALE_S
