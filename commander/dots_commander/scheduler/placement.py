"""Which thread runs where.

A free slot goes to the job that has the fewest, on the least loaded worker. A slot process serves
one job for life, so a worker grows extra processes when jobs take turns on it; no more than its
slots are given work at once. Calls measured to be short are also sent ahead to busy slots.

A gang goes first, and the slots that it could use are kept free until there are enough. That stops
while another gang runs, since its members may hold slots while they wait for those very threads.
"""

import heapq
import itertools
from collections.abc import Iterator

from dots._protocol.messages import Assignment, Resize, Run, Serve
from dots_commander.scheduler import capacity, gangs
from dots_commander.scheduler.state import Gang, Job, Phase, Queue, Slot, State, Thread, Worker

_SHORT_S = 0.002
_PREFETCH_S = 0.008  # The work that may wait at a slot; enough to cover one commit.
_PREFETCH_THREADS = 128
# A parent that loses its slot to a stuck or crashing child reruns and forks that child again. The
# second time, it gets a process that such children never enter, so that it can finish.
_SHELTER_AFTER = 2


def dispatch(state: State) -> None:
    for job in list(state.hungry):
        if not any(front(queue) for queue in job.queues.values()):
            job.queues.clear()
            del state.hungry[job]
    kept = _place_gangs(state) if state.waiting_gangs else {}
    jobs = list(state.hungry)
    while jobs and state.open_workers:
        job = min(jobs, key=_rank) if len(jobs) > 1 else jobs[0]
        if not _place_one(state, job, kept):
            jobs.remove(job)
    for job in () if kept else state.hungry:
        _prefetch(state, job)


def room_for(state: State, gang: Gang, *, now: bool = False) -> dict[Worker, int]:
    """How many members each worker could run, with nothing else or with what it has now."""
    needs, room = next(iter(gang.members.values())).call.resources, {}
    for worker in state.workers.values():
        if worker.connected and worker not in state.draining and serves(worker, gang.job):
            count = worker.info.slots - worker.busy * now
            available = worker.free if now else dict(worker.info.resources)
            while count > 0 and not capacity.fits(
                tuple((n, count * x) for n, x in needs), available
            ):
                count -= 1
            if count > 0:
                room[worker] = count
    return room


def _place_gangs(state: State) -> dict[Worker, int]:
    """Returns the workers to keep free for the first gang that must wait."""
    kept: dict[Worker, int] = {}
    for gang in list(state.waiting_gangs):
        room = room_for(state, gang)
        if sum(room.values()) >= len(gang.members) and not _place_gang(state, gang):
            kept = kept or room
    return {} if state.running_gangs else kept


def _place_gang(state: State, gang: Gang) -> bool:
    room, job = room_for(state, gang, now=True), gang.job
    if sum(room.values()) < len(gang.members):
        return False
    by_host: dict[str, list[list[Worker]]] = {}
    for worker, count in room.items():
        by_host.setdefault(worker.info.name.rpartition("-")[0], []).append([worker] * count)
    chosen = _in_turn([_in_turn(workers) for workers in by_host.values()])[: len(gang.members)]
    idle = {worker: _idle_slots(worker, job) for worker in chosen}
    if short := [worker for worker, slots in idle.items() if len(slots) < chosen.count(worker)]:
        for worker in short:
            _grow(state, worker)
        return False
    for rank, worker in zip(sorted(gang.members), chosen, strict=True):
        slot = idle[worker].pop()
        _serve(state, slot, job)
        _assign(state, gang.members[rank], slot)
        slot.quick = False
    gangs.started(state, gang)
    return True


def _in_turn(lists: list[list[Worker]]) -> list[Worker]:
    return [worker for turn in itertools.zip_longest(*lists) for worker in turn if worker]


def _idle_slots(worker: Worker, job: Job) -> list[Slot]:
    """Without any thread, since losing a member must not take its parent too."""
    return [
        slot
        for slot in worker.slots
        if not (slot.busy or slot.threads or slot.dying)
        and slot.lost_at is None
        and slot.job in (job, None)
    ]


def _rank(job: Job) -> tuple[bool, int, int]:
    return job.expires_at is not None, job.busy, job.turn


def front(queue: Queue) -> Thread | None:
    while queue:
        thread = queue[0][2]
        if thread.phase is Phase.READY:
            return thread
        heapq.heappop(queue)
    return None


def serves(worker: Worker, job: Job) -> bool:
    return worker.info.python == job.info.python and worker.info.only_job in (None, job.info.id)


def _best_queue(job: Job, worker: Worker) -> Queue | None:
    """The queue whose front thread the worker should run next for this job."""
    if not serves(worker, job):
        return None
    best = None
    for needs, queue in job.queues.items():
        fitting = front(queue) and (not needs or capacity.fits(needs, worker.free))
        if fitting and (best is None or queue[0] < best[0]):
            best = queue
    return best


def _open_workers(state: State) -> Iterator[Worker]:
    for load in sorted(state.open_workers):
        yield from state.open_workers[load]


def _place_one(state: State, job: Job, kept: dict[Worker, int]) -> bool:
    if not any(job.queues.values()):
        return False
    for worker in _open_workers(state):
        if worker in kept or (queue := _best_queue(job, worker)) is None:
            continue
        shelter = queue[0][2].displacements >= _SHELTER_AFTER
        if (slot := _idle_slot(worker, job, shelter)) is None:
            _grow(state, worker)
            continue
        _serve(state, slot, job)
        slot.shelter = shelter
        job.turn = state.last_attempt
        _assign(state, heapq.heappop(queue)[2], slot)
        return True
    return False


def _serve(state: State, slot: Slot, job: Job) -> None:
    if slot.job is None:
        slot.job, job.slots[slot] = job, None
        state.send(slot.id, Serve(job.info))


def _grow(state: State, worker: Worker) -> None:
    if len(worker.slots) >= worker.processes:
        resize(state, worker, len(worker.slots) + worker.info.slots - worker.busy)


def resize(state: State, worker: Worker, processes: int) -> None:
    worker.processes = max(processes, worker.info.slots)
    state.send(worker.info.id, Resize(worker.processes))


def _idle_slot(worker: Worker, job: Job, shelter: bool) -> Slot | None:
    """Prefers a slot where no blocked parent would have to resume beside the new thread."""
    best, best_cost = None, 0.0
    for slot in worker.slots:
        if slot.busy or slot.lost_at is not None or slot.job not in (job, None):
            continue
        if slot.threads and slot.shelter != shelter:
            continue
        cost = len(slot.threads) if slot.job else 0.5
        if best is None or cost < best_cost:
            best, best_cost = slot, cost
    return best


def _assign(state: State, thread: Thread, slot: Slot) -> None:
    state.last_attempt += 1
    capacity.assign(state, thread, slot, state.last_attempt)
    if not slot.unstarted:
        slot.heard_at = state.now
    slot.unstarted[thread.attempt] = None
    slot.quick = _seconds(thread) < _SHORT_S
    capacity.recount(state, slot)
    given = Assignment(thread.attempt, thread.depth, thread.call, thread.recorded, thread.verify)
    given.inline, given.losses = not thread.disturbed, thread.job.losses + (state.epoch() << 32)
    state.send(slot.id, Run(given))


def _seconds(thread: Thread) -> float:
    return thread.job.seconds.get(thread.call.function, _SHORT_S)


def _prefetch(state: State, job: Job) -> None:
    queue = job.queues.get(())
    if not queue or not (first := front(queue)) or _seconds(first) >= _SHORT_S:
        return
    room = min(_PREFETCH_THREADS, int(_PREFETCH_S / max(_seconds(first), 1e-6)))
    rivals = [other for other in state.hungry if _rank(other)[:2] < _rank(job)[:2]]
    slots = [
        slot
        for slot in job.slots
        if slot.busy
        and slot.quick
        and len(slot.unstarted) <= room // 2
        and not (slot.shelter or slot.dying or slot.lost_at is not None)
        and slot.worker.connected
        and slot.worker not in state.draining
        and slot.worker.busy <= slot.worker.info.slots
        and not any(_best_queue(rival, slot.worker) for rival in rivals)
    ]
    while slots:
        for slot in slots:
            thread = front(queue)
            if not thread or thread.displacements >= _SHELTER_AFTER or _seconds(thread) >= _SHORT_S:
                return
            heapq.heappop(queue)
            _assign(state, thread, slot)
        slots = [slot for slot in slots if len(slot.unstarted) < room]
