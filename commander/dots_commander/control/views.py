"""All that the dashboard shows, of a live cluster or of a state folder alone."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import chain, islice

from msgspec import Struct

from dots._protocol.control import JobReport, Status
from dots._protocol.messages import Flow
from dots_commander.control import reports
from dots_commander.control.traces import Totals, Traces
from dots_commander.scheduler import capacity, limiting
from dots_commander.scheduler.activity import (
    TIMELINE_S,
    Account,
    Bar,
    Departure,
    Failure,
    Note,
    Saving,
)
from dots_commander.scheduler.costs import Costs
from dots_commander.scheduler.state import Job, Phase, State, Thread

_JOBS = 20
_TREE_NODES = 80
_TREE_CHILDREN = 8
_TREE_LOOKED_AT = 300  # Of each thread's children.
_CHECKPOINTS = 20


class TreeNode(Struct):
    function: str
    state: str
    where: str = ""
    children: list["TreeNode"] = []
    more: int = 0  # Children that are not shown.


class JobProgress(Struct):
    """Of the map or join that the program is in, or ended in."""

    function: str
    done: int
    total: int
    left_s: float | None


class Detail(Struct):
    job: str
    failures: list[Failure]
    unshown_failures: int
    costs: Costs
    notes: list[Note]
    tree: TreeNode | None = None
    checkpoints: list[Saving] = []
    waits_for: str = ""
    flows: list[Flow] = []


class View(Struct):
    now: float
    status: Status
    totals: Totals
    progress: dict[str, JobProgress]  # By job.
    details: list[Detail]
    submitted: list[str]  # The jobs that have a log.
    lanes: dict[str, list[Bar]] = {}
    departures: list[Departure] = []


def view(
    state: State | None, status: Status, kept: Traces, submitted: Iterable[bytes], wanted: str
) -> View:
    """With the details of the `wanted` job, or of the first if there is no such. "" means all."""
    now = state.wall_time() if state else time.time()
    live = {reports.short_id(x): job for x, job in state.jobs.items()} if state else {}
    accounts = {name: each.account for name, each in kept.records().items()}
    accounts |= {name: job.activity.account for name, job in live.items()}
    progress = {x.id: _progress(x, accounts.get(x.id), now) for x in status.jobs}
    listed = [each.id for each in status.jobs]
    chosen = [wanted] if wanted in listed else listed[: 1 if wanted else _JOBS]
    details = [
        _of_live(state, live[name]) if state and name in live else _detail(name, accounts.get(name))
        for name in chosen
    ]
    found = View(
        now,
        status,
        kept.earlier().plus(status.jobs),
        {name: each for name, each in progress.items() if each},
        details,
        list(map(reports.short_id, submitted)),
    )
    for (worker, number), lane in sorted(state.lanes.items()) if state else ():
        if bars := [bar for bar in lane.bars if bar.end > now - TIMELINE_S]:
            found.lanes[f"{worker} · {number}"] = bars
    found.departures = list(reversed(state.departures)) if state else []
    return found


def _progress(job: JobReport, account: Account | None, now: float) -> JobProgress | None:
    if not (account and (wait := account.wait)) or job.ending == "finished":
        return None
    left_s = None if job.ending else wait.left_s(now)
    return JobProgress(wait.function, wait.steps[-1].done, wait.total, left_s)


def _detail(name: str, account: Account | None) -> Detail:
    account = account or Account()
    return Detail(name, account.failures, account.unshown_failures, account.costs, account.notes)


def _of_live(state: State, job: Job) -> Detail:
    detail = _detail(reports.short_id(job.info.id), reports.account(state, job))
    detail.tree = _tree(job) if job.forks or job.lapsed else None
    detail.checkpoints = list(islice(job.activity.checkpoints.values(), _CHECKPOINTS))
    detail.waits_for, detail.flows = job.activity.waits_for, limiting.flows(state, job)
    return detail


def _tree(job: Job) -> TreeNode:
    """Breadth first, among the threads that have not ended."""
    root = TreeNode(job.info.name or "the program", "program")
    queue: deque[tuple[TreeNode, Thread | Job]] = deque([(root, job)])
    room = _TREE_NODES
    while queue:
        node, owner = queue.popleft()
        claims = islice(chain(owner.forks.values(), owner.lapsed or ()), _TREE_LOOKED_AT)
        placed_first = sorted(claims, key=lambda each: each.thread.slot is None)
        for claim in placed_first[: min(room, _TREE_CHILDREN)]:
            node.children.append(_node(claim.thread))
            queue.append((node.children[-1], claim.thread))
        room -= len(node.children)
        node.more = len(owner.forks) + len(owner.lapsed or ()) - len(node.children)
    return root


def _node(thread: Thread) -> TreeNode:
    slot = thread.slot
    if thread.phase is Phase.DONE:
        return TreeNode(thread.template.function, "finished")
    if (
        thread.phase is not Phase.PLACED
        or slot is None
        or not capacity.started(slot, thread.attempt)
    ):
        return TreeNode(thread.template.function, "waiting")
    is_running = capacity.running(slot) is thread if thread.cores else not thread.forks
    state = "running" if is_running else "joining"
    return TreeNode(thread.template.function, state, f"{slot.worker.info.name} · {slot.number}")
