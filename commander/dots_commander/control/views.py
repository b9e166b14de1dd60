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
from dots_commander.scheduler import capacity, claims, limiting
from dots_commander.scheduler.activity import Account, Departure, Failure, Note, Saving
from dots_commander.scheduler.costs import Costs
from dots_commander.scheduler.state import Job, Phase, State, Thread
from dots_commander.scheduler.timeline import TIMELINE_S, Bar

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
    kind: str


class Detail(Struct):
    job: str
    failures: list[Failure]
    unshown_failures: int
    costs: Costs
    notes: list[Note]
    cured: int
    taken_over: int
    reasons: int = 0  # This grows when `history why` has more to say.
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
    unshown_slots: int = 0  # Of the timeline.
    stranded: list[str] = []  # The jobs that wait for a Commander.


def view(
    state: State | None, status: Status, kept: Traces, submitted: Iterable[bytes], wanted: str
) -> View:
    """With the details of the `wanted` job, or of the first if there is no such. "" means all."""
    now = state.wall_time() if state else time.time()
    live = {reports.short_id(x): job for x, job in state.jobs.items()} if state else {}
    records = kept.records()
    accounts = {name: each.account for name, each in records.items()}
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
    found.stranded = [name for name, x in records.items() if name not in live and x.is_waiting()]
    if state:
        found.lanes, found.departures = _lanes(state), list(reversed(state.departures))
        found.unshown_slots = len(state.slots) - sum(
            x.slot in state.slots for x in state.lanes.values()
        )
    else:
        found.stranded += [each.id for each in status.jobs if each.state == "queued"]
    return found


def _lanes(state: State) -> dict[str, list[Bar]]:
    """With the turns that are under way."""
    found, now = {}, state.wall_time()
    for (worker, number), lane in sorted(state.lanes.items()):
        bars = [bar for bar in lane.bars if bar.end > now - TIMELINE_S]
        if (slot := state.slots.get(lane.slot)) and (thread := capacity.running(slot)):
            seconds = capacity.running_s(state, slot, thread)
            bars.append(Bar(now - seconds, now, {thread.template.function: seconds}))
        if bars:
            found[f"{worker} · {number}"] = bars
    return found


def _progress(job: JobReport, account: Account | None, now: float) -> JobProgress | None:
    if not (account and (wait := account.wait)) or job.ending == "finished":
        return None
    left_s = None if job.ending else wait.left_s(now)
    return JobProgress(wait.function, wait.steps[-1].done, wait.total, left_s, wait.kind)


def _detail(name: str, account: Account | None) -> Detail:
    account = account or Account()
    rest = account.costs, account.notes, account.cured, account.taken_over
    return Detail(name, account.failures, account.unshown_failures, *rest)


def _of_live(state: State, job: Job) -> Detail:
    detail = _detail(reports.short_id(job.info.id), reports.account(state, job))
    detail.reasons = job.changes.total() + sum(map(len, job.computing.values()))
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
        its = islice(chain(owner.forks.values(), owner.lapsed or ()), _TREE_LOOKED_AT)
        children = dict.fromkeys(_or_twin(each.thread) for each in its)
        for child in sorted(children, key=lambda x: x.slot is None)[: min(room, _TREE_CHILDREN)]:
            node.children.append(_node(child))
            queue.append((node.children[-1], child))
        room -= len(node.children)
        node.more = len(owner.forks) + len(owner.lapsed or ()) - len(node.children)
    return root


def _or_twin(thread: Thread) -> Thread:
    claim = thread.forks.get(claims.FOLLOWS)
    return claim.thread if claim else thread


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
