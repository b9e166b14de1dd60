"""Which thread runs where.

A free slot goes to the job that has the fewest, on the worker that has the thread's large inputs,
or else the least loaded. A slot process serves one job, number of cores and share of cards for
life, so a worker grows extra processes when those take turns on it. No more cores than its slots
are given work at once. Calls measured to be short are also sent ahead to busy slots.

A gang goes first, and the slots that it could use are kept free until there are enough. That stops
while another gang runs, since its members may hold slots while they wait for those very threads.
"""

import heapq
import itertools
import math
from collections.abc import Iterator

from dots._protocol import limits
from dots._protocol.messages import Assignment, Resize, Run, Serve
from dots_commander.scheduler import (
    capacity,
    cards,
    chunks,
    crowding,
    gangs,
    light,
    limiting,
    locality,
    needs,
    reservations,
    reuse,
)
from dots_commander.scheduler.speeds import SHORT_S
from dots_commander.scheduler.state import Gang, Job, Phase, Queue, Slot, State, Thread, Worker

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
    _reserve(state, kept)
    for job in state.gated:
        _place_light(state, job)
    jobs = list(state.hungry)
    while jobs and state.open_workers:
        job = min(jobs, key=_rank) if len(jobs) > 1 else jobs[0]
        if not _place_one(state, job, kept):
            jobs.remove(job)
    for job in () if kept else state.hungry:
        _prefetch(state, job)


def room_for(state: State, gang: Gang, *, now: bool = False) -> dict[Worker, int]:
    """How many members each worker could run, with nothing else or with what it has now."""
    template, room = next(iter(gang.members.values())).template, {}
    for worker in state.workers.values():
        if worker.connected and worker not in state.draining and worker.serves(gang.job):
            count = (worker.info.slots - worker.busy * now) // template.cores
            available = worker.free if now else dict(worker.info.resources)
            while count > 0 and not capacity.fits(
                tuple((n, count * x) for n, x in template.resources), available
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
    room = room_for(state, gang, now=True)
    if sum(room.values()) < len(gang.members):
        return False
    by_host: dict[str, list[list[Worker]]] = {}
    for worker, count in room.items():
        by_host.setdefault(worker.info.name.rpartition("-")[0], []).append([worker] * count)
    chosen = _in_turn([_in_turn(workers) for workers in by_host.values()])[: len(gang.members)]
    member = next(iter(gang.members.values()))
    idle = {worker: _idle_slots(worker, member) for worker in chosen}
    if short := [worker for worker, slots in idle.items() if len(slots) < chosen.count(worker)]:
        for worker in short:
            _grow(state, worker)
        return False
    idle = {worker: slots[-chosen.count(worker) :] for worker, slots in idle.items()}
    if not all(cards.make_room(state, member, slots) for slots in idle.values()):
        return False
    for rank, worker in zip(sorted(gang.members), chosen, strict=True):
        slot = idle[worker].pop()
        _serve(state, slot, member)
        _assign(state, gang.members[rank], slot)
        slot.quick = False
    gangs.started(state, gang)
    return True


def _in_turn(lists: list[list[Worker]]) -> list[Worker]:
    return [worker for turn in itertools.zip_longest(*lists) for worker in turn if worker]


def _idle_slots(worker: Worker, thread: Thread) -> list[Slot]:
    """Without any thread, since losing a member must not take its parent too."""
    return [
        slot
        for slot in sorted(worker.slots, key=lambda each: each.share is not None)
        if not (slot.busy or slot.threads or slot.dying)
        and slot.lost_at is None
        and _suits(slot, thread)
    ]


def _suits(slot: Slot, thread: Thread) -> bool:
    ours = slot.job is thread.job and slot.cores == thread.template.cores
    return (slot.job is None or (ours and cards.suit(slot, thread))) and not slot.retired


def _rank(job: Job) -> tuple[bool, int, int]:
    return job.expires_at is not None, job.busy, job.turn


def front(queue: Queue) -> Thread | None:
    while queue:
        thread = queue[0][2]
        if thread.phase is Phase.READY and queue[0][1] == thread.arrival:
            return thread
        heapq.heappop(queue)
    return None


def _best_queue(state: State, job: Job, worker: Worker) -> Queue | None:
    """The queue whose front thread the worker should run next for this job."""
    if not worker.serves(job):
        return None
    best = None
    for queue in job.queues.values():
        if not ((thread := front(queue)) and thread.cores and state.is_open(thread)):
            continue
        if not needs.fits(worker, thread):
            reservations.note_passed_over(state, thread, worker)
        elif (best is None or queue[0] < best[0]) and not reservations.bars(state, worker, thread):
            best = queue
    return best


def _reserve(state: State, kept: dict[Worker, int]) -> None:
    """A thread that has waited long goes first, once there is room for it."""
    while found := reservations.choose(state):
        state.reserved, thread = found, found[0]
        open_workers = [x for x in _open_workers(state) if x not in kept and x.serves(thread.job)]
        if not any(
            needs.fits(each, thread) and _place(state, thread, each, anyway=True)
            for each in open_workers
        ):
            return
    state.reserved = None


def _open_workers(state: State) -> Iterator[Worker]:
    for load in sorted(state.open_workers):
        yield from state.open_workers[load]


def _place_one(state: State, job: Job, kept: dict[Worker, int]) -> bool:
    if not any(job.queues.values()):
        return False
    for worker in _open_workers(state):
        queue = None if worker in kept else _best_queue(state, job, worker)
        if queue and (
            (state.copies and _place_near(state, queue[0][2], worker, kept))
            or _place(state, queue[0][2], worker)
        ):
            return True
    return False


def _place_near(state: State, thread: Thread, usual: Worker, kept: dict[Worker, int]) -> bool:
    """On a worker that has more of its inputs than the usual one, or else it may wait for such."""
    holders = locality.holders(state, thread)
    usual_bytes = next((size_bytes for size_bytes, each in holders if each is usual), 0)
    better = [
        (size_bytes - usual_bytes, each)
        for size_bytes, each in holders
        if size_bytes > usual_bytes and each.serves(thread.job) and needs.could_hold(each, thread)
    ]
    for _, each in better:
        is_open = each.load is not None and each not in kept and needs.fits(each, thread)
        if is_open and not reservations.bars(state, each, thread) and _place(state, thread, each):
            return True
    return bool(better) and locality.hold_back(state, thread, better[0][0])


def _place(state: State, thread: Thread, worker: Worker, *, anyway: bool = False) -> bool:
    shelter = thread.displacements >= _SHELTER_AFTER
    if not (idle := _idle_slots_for(worker, thread, shelter)):
        _grow(state, worker)
        return False
    if not (idle := [each for each in idle if anyway or crowding.has_room(each, thread)]):
        state.crowded = True
        return False
    # Best is one where no blocked parent would have to resume beside the new thread.
    slot = min(idle, key=lambda each: len(each.threads) if each.job else 0.5)
    if slot.job is None and not cards.make_room(state, thread, [slot]):
        return False
    _serve(state, slot, thread)
    slot.shelter = shelter
    thread.job.turn = state.last_attempt
    _assign(state, thread, slot)
    state.passed_over.pop(thread, None)
    return True


def _place_light(state: State, job: Job) -> None:
    for queue in [queue for its, queue in job.queues.items() if its and not its[0]]:
        while (thread := front(queue)) and state.is_open(thread):
            slot, growing = light.choose(state, thread)
            if growing and len(growing.slots) >= growing.processes:
                resize(state, growing, len(growing.slots) + 1)
            if slot is None:
                break
            _serve(state, slot, thread)
            if slot.company != (company := light.company_of(thread)):
                slot.company, slot.warm_at = company, None
            _assign(state, thread, slot)
            slot.turned_at = state.now


def _serve(state: State, slot: Slot, thread: Thread) -> None:
    if slot.job is None:
        slot.job, slot.cores, thread.job.slots[slot] = thread.job, thread.template.cores, None
        thread.job.longest_delay_s = max(thread.job.longest_delay_s, slot.worker.info.delay_s)
        slot.share = cards.new_share(slot.worker, thread)
        state.send(slot.id, Serve(thread.job.info, slot.cores, slot.share))


def _grow(state: State, worker: Worker) -> None:
    if len(worker.slots) >= worker.processes:
        resize(state, worker, len(worker.slots) + worker.info.slots - worker.busy)


def resize(state: State, worker: Worker, processes: int) -> None:
    worker.processes = max(processes, worker.info.slots)
    state.send(worker.info.id, Resize(worker.processes))


def _idle_slots_for(worker: Worker, thread: Thread, shelter: bool) -> list[Slot]:
    return [
        slot
        for slot in worker.slots
        if not slot.busy and slot.lost_at is None and _suits(slot, thread)
        if slot.shelter == shelter or not slot.threads
    ]


def _assign(state: State, thread: Thread, slot: Slot, *, ahead: bool = False) -> None:
    thread = chunks.cut(state, thread)
    state.last_attempt += 1
    capacity.assign(state, thread, slot, state.last_attempt)
    if thread.gate:
        limiting.note_start(state, thread.gate, thread.attempt)
    if not slot.unstarted:
        slot.heard_at = state.now
    if thread.cores:  # A light one starts as it arrives.
        slot.unstarted[thread.attempt] = None
        slot.quick = _is_short(thread, slot.worker.info.delay_s)
        capacity.recount(state, slot)
    if not (thread.recorded or thread.call.inputs):
        reuse.note_computing(state, thread)
    given = Assignment(thread.attempt, thread.depth, thread.template, thread.calls())
    given.recorded, given.verify = thread.recorded, thread.verify
    given.inline, given.losses = not thread.disturbed, thread.job.losses + (state.epoch() << 32)
    given.ahead = ahead
    state.send(slot.id, Run(given))


def _is_short(thread: Thread, delay_s: float) -> bool:
    """Whether to send it ahead, to a slot that is that far away."""
    seconds = thread.job.estimate(thread.template.function).seconds
    return seconds is not None and seconds < max(SHORT_S, limits.AHEAD_TRIPS * delay_s)


def _room_ahead(thread: Thread, delay_s: float) -> int:
    """How many such threads, or pieces of such a chunk, may wait at one slot."""
    estimate = thread.job.estimate(thread.template.function)
    calls = (
        len(thread.rows) if thread.call.inputs else min(len(thread.rows), estimate.chunk_calls())
    )
    seconds = max(estimate.each_s(), 1e-6) * max(calls, 1)
    trips = math.ceil(2 * delay_s / seconds)
    return min(_PREFETCH_THREADS, max(2, int(_PREFETCH_S / seconds)) + trips)


def _could_use(worker: Worker, thread: Thread) -> bool:
    """Once its cores are free."""
    has_room = capacity.fits(thread.template.resources, worker.free)
    return has_room and thread.cores <= worker.info.slots and worker.serves(thread.job)


def _prefetch(state: State, job: Job) -> None:
    queue = job.queues.get(())
    if not (queue and (first := front(queue)) and _is_short(first, job.longest_delay_s)):
        return
    near_room = _room_ahead(first, 0.0)

    def room_at(slot: Slot) -> int:
        delay_s = slot.worker.info.delay_s
        return _room_ahead(first, delay_s) if delay_s else near_room

    rivals = [
        thread
        for other in state.hungry
        for size_class, its in other.queues.items()
        if (size_class or _rank(other)[:2] < _rank(job)[:2]) and (thread := front(its))
        if thread.cores and state.is_open(thread)
    ]
    slots = [
        slot
        for slot in job.slots
        if slot.busy
        and slot.quick
        and len(slot.unstarted) <= room_at(slot) // 2
        and slot.worker.serves(job)
        and len(slot.threads) - len(slot.unstarted) < limits.BLOCKED_PARENTS
        and not (slot.shelter or slot.dying or slot.retired or slot.lost_at is not None)
        and slot.worker.connected
        and slot.worker not in state.draining
        and slot.worker.busy <= slot.worker.info.slots
        and slot.kept == 1 == slot.cores
        and cards.suit(slot, first)
        and not any(_could_use(slot.worker, each) for each in rivals)
    ]
    while slots:
        with_room = []
        for slot in slots:
            thread = front(queue)
            if not thread or thread.displacements >= _SHELTER_AFTER:
                return
            if _is_short(thread, delay_s := slot.worker.info.delay_s):
                room = _room_ahead(thread, delay_s)
                _assign(state, thread, slot, ahead=True)
                with_room += [slot] * (len(slot.unstarted) < room)
        slots = with_room
