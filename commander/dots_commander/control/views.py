"""The scheduler's state as people see it. The work is bounded, however many threads there are."""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from dots._protocol.control import JobReport, JobState, Status, WorkerReport
from dots._protocol.messages import MEMORY
from dots_commander.scheduler import capacity, placement
from dots_commander.scheduler.activity import Bar, Failure, Saving
from dots_commander.scheduler.state import Job, Phase, State, Thread, Worker
from dots_commander.server.submitted import Submitted

_JOBS = 20
_TREE_NODES = 80
_TREE_CHILDREN = 8
_CHECKPOINTS = 20
_TIMELINE_S = 120.0


class Node(Struct):
    function: str
    state: str
    where: str = ""
    children: list["Node"] = []
    more: int = 0  # Children that are not shown.


class Detail(Struct):
    job: str
    tree: Node | None
    failures: list[Failure]
    checkpoints: list[Saving]


class View(Struct):
    """All that the dashboard shows."""

    now: float
    status: Status
    lanes: dict[str, list[Bar]]
    details: list[Detail]


def short_id(job_id: bytes) -> str:
    return job_id.hex()[:8]


def jobs_of(state: State) -> list[Job]:
    """The newest first, and live ones before those that have ended."""
    return [*reversed(state.jobs.values()), *reversed(state.ended)]


def status(state: State, address: str) -> Status:
    waiting = any(placement.front(queue) for job in state.hungry for queue in job.queues.values())
    return Status(
        address,
        sorted((worker_report(state, x) for x in state.workers.values()), key=lambda x: x.name),
        list(map(job_report, jobs_of(state))),
        waiting or bool(state.waiting_gangs),
    )


def worker_report(state: State, worker: Worker) -> WorkerReport:
    info = worker.info
    resources = dict(info.resources)
    memory_bytes = int(resources.pop(MEMORY, 0))
    report = WorkerReport(info.name, "ready", info.slots, worker.busy, resources, memory_bytes)
    if not worker.connected or worker in state.draining:
        report.state = "draining" if worker.connected else "lost"
    return report


def job_report(job: Job) -> JobReport:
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
    )


def submitted_report(job: Submitted, known: JobReport | None, *, running: bool) -> JobReport:
    """`known` is what the scheduler or a trace has of its latest run."""
    state = job.ending or ("running" if running else "queued")
    report = known or JobReport(short_id(job.submission.id), job.submission.name, state, 0.0)
    times = {"started_at": job.submitted_at, "ended_at": job.ended_at}
    return replace(report, state=state, exit_status=job.exit_status, **times)


def with_submitted(
    reports: list[JobReport],
    submitted: Iterable[Submitted],
    is_running: Callable[[Submitted], bool],
) -> list[JobReport]:
    found = {each.id: each for each in reversed(reports)}
    for job in submitted:
        own_id = short_id(job.submission.id)
        found[own_id] = submitted_report(job, found.get(own_id), running=is_running(job))
    return sorted(
        found.values(), key=lambda x: (x.ended_at is not None, -(x.ended_at or x.started_at))
    )


def view(state: State, address: str) -> View:
    now = state.wall_time()
    lanes = {
        f"{worker} · {number}": [bar for bar in lane.bars if bar.end > now - _TIMELINE_S]
        for (worker, number), lane in sorted(state.lanes.items())
    }
    details = [
        Detail(
            short_id(job.info.id),
            _tree(job) if job.forks else None,
            list(reversed(job.activity.failures)),
            list(islice(job.activity.checkpoints.values(), _CHECKPOINTS)),
        )
        for job in jobs_of(state)[:_JOBS]
    ]
    return View(now, status(state, address), {k: v for k, v in lanes.items() if v}, details)


def _tree(job: Job) -> Node:
    """Breadth first, among the threads that have not ended."""
    root = Node(job.info.name or "the program", "program")
    queue: deque[tuple[Node, Thread | Job]] = deque([(root, job)])
    room = _TREE_NODES
    while queue:
        node, owner = queue.popleft()
        claims: Iterable[Thread] = (claim.thread for claim in owner.forks.values())
        for thread in islice(claims, min(room, _TREE_CHILDREN)):
            node.children.append(_node(thread))
            queue.append((node.children[-1], thread))
        room -= len(node.children)
        node.more = len(owner.forks) - len(node.children)
    return root


def _node(thread: Thread) -> Node:
    slot = thread.slot
    if (
        thread.phase is not Phase.PLACED
        or slot is None
        or not capacity.started(slot, thread.attempt)
    ):
        return Node(thread.call.function, "waiting")
    state = "running" if capacity.running(slot) is thread else "joining"
    return Node(thread.call.function, state, f"{slot.worker.info.name} · {slot.number}")
