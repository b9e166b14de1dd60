"""Jobs and workers as people see them. The work is bounded, however many threads there are."""

from collections.abc import Callable, Iterable
from itertools import islice

from msgspec.structs import replace

from dots._protocol.control import JobEnding, JobReport, JobState, Status, WorkerReport
from dots._protocol.messages import MEMORY
from dots_commander.scheduler import capacity, placement
from dots_commander.scheduler.activity import Account
from dots_commander.scheduler.costs import Costs
from dots_commander.scheduler.state import Job, State, Worker
from dots_commander.server.submitted import Submitted

_LOOKED_AT = 1000  # Slots.


def short_id(job_id: bytes) -> str:
    return job_id.hex()[:8]


def status(state: State, address: str) -> Status:
    """With the live jobs, the newest first."""
    fronts = (placement.front(queue) for job in state.hungry for queue in job.queues.values())
    waiting = any(each and state.is_open(each) for each in fronts)
    return Status(
        address,
        sorted((of_worker(state, x) for x in state.workers.values()), key=lambda x: x.name),
        list(map(of_job, reversed(state.jobs.values()))),
        waiting or bool(state.waiting_gangs),
        state.embedded,
    )


def of_worker(state: State, worker: Worker) -> WorkerReport:
    info = worker.info
    resources = dict(info.resources)
    memory_bytes = int(resources.pop(MEMORY, 0))
    report = WorkerReport(info.name, "ready", info.slots, worker.busy, resources, memory_bytes)
    if not worker.connected or worker in state.draining:
        report.state = "draining" if worker.connected else "lost"
    return report


def of_job(job: Job) -> JobReport:
    running = sum(capacity.started_count(slot) for slot in job.slots)
    live: JobState = "running" if job.expires_at is None else "abandoned"
    ending, ended_at = job.ending or (live, None)
    activity = job.activity
    return JobReport(
        short_id(job.info.id),
        job.info.name,
        ending,
        activity.started_at,
        ended_at,
        running,
        len(job.threads) - running,
        activity.finished,
        activity.failed,
        activity.reused,
        activity.saved_s,
        ending=_ending(ending, activity.ending),
    )


def _ending(state: JobState, noted: JobEnding) -> JobEnding:
    if state in ("finished", "cancelled", "failed"):
        return state
    return noted or ("unfinished" if state == "unfinished" else "")


def account(state: State, job: Job) -> Account:
    """With the time of the threads that are running now."""
    kept = job.activity.account
    running = [(x, its) for x in islice(job.slots, _LOOKED_AT) if (its := capacity.running(x))]
    times = [(x, capacity.running_s(state, slot, x)) for slot, x in running]
    for thread, seconds in times:
        kept.costs.spend(thread.template.function, thread.branch, 0, seconds)
    (costs := Costs()).add(kept.costs)
    for thread, seconds in times:
        kept.costs.spend(thread.template.function, thread.branch, 0, -seconds)
    return replace(kept, costs=costs)


def of_submitted(job: Submitted, known: JobReport | None, *, running: bool) -> JobReport:
    """`known` is what the scheduler or a trace has of its latest run."""
    state = job.ending or ("running" if running else "queued")
    report = known or JobReport(short_id(job.submission.id), job.submission.name, state, 0.0)
    times = {"started_at": job.submitted_at, "ended_at": job.ended_at}
    ending = _ending(state, "")
    return replace(report, state=state, ending=ending, exit_status=job.exit_status, **times)


def with_submitted(
    reports: list[JobReport],
    submitted: Iterable[Submitted],
    is_running: Callable[[Submitted], bool],
) -> list[JobReport]:
    found = {each.id: each for each in reversed(reports)}
    for job in submitted:
        own_id = short_id(job.submission.id)
        found[own_id] = of_submitted(job, found.get(own_id), running=is_running(job))
    return sorted(
        found.values(), key=lambda x: (x.ended_at is not None, -(x.ended_at or x.started_at))
    )
