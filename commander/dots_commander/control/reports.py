"""Jobs and workers as people see them. The work is bounded, however many threads there are."""

from collections.abc import Callable, Iterable
from itertools import islice

from msgspec.structs import replace

from dots._protocol.control import JobEnding, JobReport, JobState, Status, WorkerReport
from dots._protocol.messages import MEMORY
from dots_commander.scheduler import capacity, claims, placement
from dots_commander.scheduler.activity import Account
from dots_commander.scheduler.costs import Costs
from dots_commander.scheduler.state import Job, Slot, State, Worker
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
        [of_job(state, each) for each in reversed(state.jobs.values())],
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


def of_job(state: State, job: Job) -> JobReport:
    running = sum(capacity.started_count(slot) for slot in job.slots)
    waiting = len(job.threads) - running
    for slot in _inherited_slots(state, job):
        for thread in (each for each in slot.threads.values() if each.payer is job):
            running += capacity.started(slot, thread.attempt)
            waiting -= any(claim.fork == claims.FOLLOWS for claim in thread.owners)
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
        max(0, waiting),
        activity.finished,
        activity.failed,
        activity.reused,
        activity.saved_s,
        ending=_ending(ending, activity.ending),
    )


def _inherited_slots(state: State, job: Job) -> list[Slot]:
    """Returns the slots of the killed jobs from which this one has taken threads over."""
    slots = (slot for each in state.abandoned if each.heir == job.info.id for slot in each.slots)
    return list(islice(slots, _LOOKED_AT))


def _ending(state: JobState, noted: JobEnding) -> JobEnding:
    if state in ("finished", "cancelled", "failed"):
        return state
    return noted or ("unfinished" if state == "unfinished" else "")


def account(state: State, job: Job) -> Account:
    """With the time of the threads that are running now."""
    slots = [*islice(job.slots, _LOOKED_AT), *_inherited_slots(state, job)]
    running = [(x, its) for x in slots if (its := capacity.running(x)) and its.payer is job]
    times = [(x, capacity.running_s(state, slot, x)) for slot, x in running]
    for thread, seconds in times:
        thread.spend(seconds)
    (costs := Costs()).add(job.activity.account.costs)
    for thread, seconds in times:
        thread.spend(-seconds)
    return replace(job.activity.account, costs=costs)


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
