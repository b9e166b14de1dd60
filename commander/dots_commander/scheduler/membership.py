"""Programs, workers and slots arriving, returning and leaving.

A peer that has lost its connection returns with a hello, and then declares all that it still runs.
So an arrival may be a return: each attempt that it brings is taken up again, unless a later one has
replaced it. A lost program's threads run on for a grace period, in which a rerun can follow them.
"""

from dots._protocol import limits
from dots._protocol.control import JobState
from dots._protocol.messages import (
    Aborted,
    Assignment,
    Bye,
    Dismissed,
    Draining,
    Ending,
    Fault,
    JobInfo,
    Kill,
    Outcome,
    Reply,
    SlotExited,
    SlotHello,
    WorkerHello,
    WorkerInfo,
)
from dots_commander.scheduler import (
    accounts,
    capacity,
    cards,
    chunks,
    claims,
    light,
    limiting,
    needs,
    output,
    parting,
    placement,
    runs,
    threads,
)
from dots_commander.scheduler.activity import Activity, Departure
from dots_commander.scheduler.effects import BeginJob, EndRun, FinishJob
from dots_commander.scheduler.state import (
    EPOCH_SHIFT,
    Claim,
    Job,
    Phase,
    Slot,
    State,
    Thread,
    Worker,
)
from dots_commander.scheduler.timeline import LANES, Lane

_CANCELLED = "the job was cancelled by `dots-commander cancel`, or on the dashboard"
_RETURN_S = 2.0  # For a slot to follow its worker back, unless a thread keeps it too busy.


def program_arrived(state: State, info: JobInfo) -> None:
    job = _job(state, info)
    job.info = info
    claims.lapse(state, job)  # It declares its forks again.
    output.shown(state, job, job.unshown_bytes)
    job.expires_at, job.activity.ending = None, ""
    for killed in [each for each in state.abandoned if each.info.command == info.command]:
        job.parted |= killed.parted  # So that its forks find the threads that they can follow.
    state.abandoned.pop(job, None)
    state.effects.writes.append(BeginJob(info))


def _job(state: State, info: JobInfo) -> Job:
    """A job that only a slot has spoken of counts as abandoned until its program returns."""
    if info.id not in state.jobs:
        state.jobs[info.id] = Job(info, Activity(state.wall_time()))
        state.jobs[info.id].asks_for_cards = info.asks_for_cards
        state.just_begun.append(state.jobs[info.id])
        _abandon(state, state.jobs[info.id])
    return state.jobs[info.id]


def _abandon(state: State, job: Job) -> None:
    job.expires_at = state.now + state.grace_s
    state.abandoned[job] = None


def program_lost(state: State, job: Job) -> None:
    _abandon(state, job)
    job.activity.ending = "killed"
    output.shown(state, job, job.unshown_bytes)
    unstarted = [c for c in job.forks.values() if c.thread.slot is None and not c.thread.rerun]
    claims.drop(state, *unstarted)
    claims.lapse(state, job)


def program_left(state: State, job: Job, message: Bye) -> None:
    if message.clean:
        state.effects.writes.append(FinishJob(job.info))
    if message.ends_run:
        running = frozenset(x for x in state.jobs if x != job.info.id and runs.is_running(state, x))
        state.effects.writes.append(EndRun(job.info, job.had_failure, running))
    if (fault := message.fault) and fault.error == "KeyboardInterrupt":
        job.activity.ending = "interrupted"
    elif fault:
        job.activity.ending = "failed"
        job.activity.end_with(state.wall_time(), fault)
    end_job(state, job, "finished" if message.clean else "unfinished")
    state.send_committed(job.info.id, Reply(message.request))


def cancel_job(state: State, job: Job) -> None:
    state.send_committed(job.info.id, Aborted(_CANCELLED))
    end_job(state, job, "cancelled")


def refuse_job(state: State, job: Job) -> None:
    """Its run stays open."""
    state.send_committed(job.info.id, Aborted(job.refusal, is_refusal=True))
    job.activity.fail(
        "the program", "refused", state.wall_time(), Fault(job.refusal, "", "", job.refusal)
    )
    job.activity.ending = "failed"
    end_job(state, job)


def end_job(state: State, job: Job, ending: JobState = "unfinished") -> None:
    job.ending = ending, state.wall_time()
    if not job.info.dry:
        state.just_ended.append(job)
    output.shown(state, job, job.unshown_bytes)
    claims.let_go(state, job)
    for slot in list(job.slots):
        dismiss(state, slot)
    for thread in list(job.threads.values()):  # Those that only a rerun had followed.
        claims.drop(state, *thread.owners)
    del state.jobs[job.info.id]
    state.abandoned.pop(job, None)
    state.hungry.pop(job, None)
    state.watching.pop(job, None)
    if job in state.gated:
        del state.gated[job]
        limiting.forget_logs(state)
    job.queues.clear()
    job.unchecked.clear()
    job.recent.clear()


def _worker(state: State, info: WorkerInfo) -> Worker:
    if info.id not in state.workers:
        state.workers[info.id] = Worker(
            info, dict(info.resources), info.slots, state.now, has_cards=bool(info.gpus())
        )
    return state.workers[info.id]


def worker_arrived(state: State, message: WorkerHello) -> None:
    worker = _worker(state, message.worker)
    worker.connected, living = True, dict(message.slots)
    for missed in [each for each in worker.slots if each.lost_at is not None and each.id in living]:
        remove_slot(state, missed)  # It is on its way back too, and must not be killed as late.
    for note in [each for each in state.departures if each.worker == worker.info.name]:
        state.departures.remove(note)
    placement.resize(state, worker, message.processes)
    capacity.refile(state, worker)
    _stop_awaiting(state, worker)
    for job in list(state.hungry):
        for size_class in [each for each in job.queues if each[1:2] == (True,)]:
            for _, _, thread in job.queues.pop(size_class):
                if thread.phase is Phase.READY and thread.oversized:
                    thread.oversized = False
                    state.enqueue(thread)
    doomed = state.doomed.pop(worker.info.id, set())
    for slot, uid in message.slots:
        if slot in doomed:  # The order was lost with the last connection.
            state.kill(worker, slot)
        elif slot not in state.slots:
            if uid is not None:
                state.awaited[slot] = (worker, uid)
            _hold_for_return(state, slot, uid)


def _hold_for_return(state: State, slot_id: bytes, running: bytes | None) -> None:
    """Keeps a slot's threads, which it may have finished, from a slot that is back sooner."""
    for job in list(state.hungry):
        uids = job.left_on.pop(slot_id, []) + ([running] if running else [])
        for thread in filter(None, map(job.threads.get, uids)):
            if thread.phase is Phase.READY and thread.rerun and not thread.is_chunk:
                thread.held_until = state.now + _RETURN_S
                threads.release(state, thread)


def worker_lost(state: State, worker: Worker) -> None:
    """Its slots have connections of their own, and finish what they run if those last."""
    worker.connected = False
    if worker.info.only_job is None:
        state.departures.append(Departure(worker.info.name, state.wall_time(), worker.dismissed))
    capacity.refile(state, worker)
    _stop_awaiting(state, worker)
    _forget_if_empty(state, worker)


def _stop_awaiting(state: State, worker: Worker) -> None:
    for slot in [slot for slot, (its, _) in state.awaited.items() if its is worker]:
        del state.awaited[slot]


def _forget_if_empty(state: State, worker: Worker) -> None:
    if not worker.connected and not worker.slots:
        del state.workers[worker.info.id]
        state.draining.pop(worker, None)
        if not state.doomed.get(worker.info.id, True):
            del state.doomed[worker.info.id]


def slot_arrived(state: State, slot_id: bytes, message: SlotHello) -> None:
    state.awaited.pop(slot_id, None)
    if slot_id in state.slots:
        remove_slot(state, state.slots[slot_id])  # It takes back what it still runs.
    worker = _worker(state, message.worker)
    number = min(set(range(len(worker.slots) + 1)) - {each.number for each in worker.slots})
    slot = state.slots[slot_id] = Slot(slot_id, worker, state.now, number)
    slot.lane = _lane(state, slot)
    if worker in state.draining:
        state.send_committed(slot_id, Draining())
    worker.slots[slot] = None
    if message.job is not None:
        slot.job, slot.cores = _job(state, message.job), message.cores
        slot.job.slots[slot], slot.share = None, message.share
        slot.job.left_on.pop(slot_id, None)
        slot.job.asks_for_cards |= message.share is not None
        if slot.share and cards.are_overfull(worker):  # Another has had its share meanwhile.
            dismiss(state, slot)


def _lane(state: State, slot: Slot) -> Lane | None:
    """If the timeline is full, a lane whose slot has gone makes room."""
    name, lanes = (slot.worker.info.name, slot.number), state.lanes
    if name not in lanes and len(lanes) >= LANES:
        if not (unused := [its for its, each in lanes.items() if each.slot not in state.slots]):
            return None
        del lanes[unused[0]]
    lanes.setdefault(name, Lane(slot.id)).slot = slot.id
    return lanes[name]


def resume(state: State, slot: Slot, assignment: Assignment) -> None:
    """Takes up an attempt that outlived a connection, unless a later one has replaced it."""
    attempt, template, job = assignment.attempt, assignment.template, slot.job
    if job is None or attempt in slot.threads or attempt in slot.dying:
        return
    call = assignment.calls[0]
    if call.gang_rank or assignment.is_chunk():  # Its gang has gone on without it.
        capacity.stop_attempt(state, slot, attempt)
        return
    thread = job.threads.get(call.uid(template))
    # In this epoch, a thread that is unknown has ended and one with another attempt has moved on.
    this_epoch = attempt >> EPOCH_SHIFT >= state.epoch()
    if not this_epoch and call.scope() in state.saved:
        capacity.stop_attempt(state, slot, attempt)
        return
    if thread is None and not this_epoch:
        thread = job.threads[call.uid(template)] = Thread(job, template, call, assignment.depth)
        claims.keep_for_grace(state, Claim(job, thread, 0, None))
        if thread.is_recordable():
            state.lookups.append(thread)
    elif (
        thread is None
        or thread.is_chunk
        or thread.phase in (Phase.DONE, Phase.FOLLOWING, Phase.RESTING)
        or attempt < thread.attempt
        or (this_epoch and attempt != thread.attempt)
        or (attempt == thread.attempt and (thread.slot is not None or thread.failures))
    ):
        capacity.stop_attempt(state, slot, attempt)
        return
    elif thread.slot is not None:
        threads.requeue(state, thread, started=True, stop=True)
        if thread.phase is Phase.GONE:
            capacity.stop_attempt(state, slot, attempt)
            return
    if not parting.is_same_call(thread, template, call):  # An equal fork was declared first.
        parting.make_first_a_sharer(thread)
        thread.template, thread.call = template, call
    thread.recorded, thread.verify = assignment.recorded, assignment.verify
    if not slot.cores:
        slot.company = light.company_of(thread)
    capacity.assign(state, thread, slot, attempt)
    capacity.recount(state, slot)


def slot_exited(state: State, worker: Worker, message: SlotExited) -> None:
    if doomed := state.doomed.get(worker.info.id):
        doomed.discard(message.slot)
    state.awaited.pop(message.slot, None)
    if (slot := state.slots.get(message.slot)) is None:
        return
    if slot.job is not None:
        for each in message.output:
            output.pass_on(state, slot.job, each)
    culprit, slot.fate = slot.threads.get(message.blamed), message.cause
    if culprit is not None and culprit.is_chunk:
        culprit = chunks.culprit(state, culprit, message.call)
    if ((message.blamed or slot.dying) and not message.peak_bytes) or not slot.cores:
        for attempt, thread in slot.threads.items():
            thread.displacements += thread is not culprit and attempt not in slot.unstarted
    if culprit is not None and (outcome := _blame(state, culprit, slot, message)):
        # The outcome is kept for a parent on this same slot, so its claim must lapse first.
        for thread in list(slot.threads.values()):
            claims.lapse(state, thread)
        capacity.unassign(state, culprit)
        threads.finish(state, culprit, outcome)
    remove_slot(state, slot)


def _blame(state: State, thread: Thread, slot: Slot, message: SlotExited) -> Outcome | None:
    """Returns its outcome, unless it is to run again."""
    if message.frame:  # Slots now fork that call as a thread; see `reuse.hashes_of_threads`.
        thread.job.suspects[message.frame] += not message.peak_bytes
        return None
    if not slot.cores and len(slot.threads) > 1:  # Another may as well have been the cause.
        thread.displacements = light.ALONE_AFTER
        return None
    if message.peak_bytes:
        return needs.ran_short(state, thread, slot, message.peak_bytes)
    thread.crashes += 1
    text = (
        f"{thread.template.function} killed its slot {thread.crashes} times, last on worker "
        f"{slot.worker.info.name} {message.cause}"
    )
    if thread.crashes >= limits.CRASHES:
        return threads.error(Ending.CRASHED, text)
    text = f"{thread.template.function} killed its slot on worker {slot.worker.info.name}"
    outcome = threads.error(Ending.CRASHED, f"{text} {message.cause}")
    accounts.note_failure(state, thread, outcome, None)
    return None


def dismiss(state: State, slot: Slot) -> None:
    """Ends a slot process, and lets its worker shrink back to its usual size."""
    worker = slot.worker
    if worker.processes > worker.info.slots:
        placement.resize(state, worker, worker.processes - 1)
    if slot.lost_at is None:
        state.kill(worker, slot.id)
    elif worker.connected:  # Only once. A host that is being cut off may bring its work back.
        state.send(worker.info.id, Kill(slot.id))
    if not worker.connected:
        state.send(slot.id, Dismissed())
    remove_slot(state, slot)


def remove_slot(state: State, slot: Slot) -> None:
    if slot.job is not None and slot.threads and slot.lost_at is not None:
        slot.job.left_on[slot.id] = [each.uid for each in slot.threads.values()]
    while slot.threads:
        attempt, thread = next(iter(slot.threads.items()))
        threads.requeue(state, thread, started=attempt not in slot.unstarted)
    for attempt in list(slot.dying):
        capacity.attempt_stopped(state, slot, attempt)
    slot.active = False
    capacity.recount(state, slot)
    del state.slots[slot.id], slot.worker.slots[slot]
    if slot.job is not None:
        del slot.job.slots[slot]
        for listeners in slot.job.listeners.values():
            listeners.pop(slot.id, None)
    _forget_if_empty(state, slot.worker)
