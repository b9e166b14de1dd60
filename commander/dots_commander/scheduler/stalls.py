"""Nothing waits silently: says why threads cannot start, and fails those that never will."""

import heapq
from itertools import islice

from dots._protocol.messages import MEMORY, Ending
from dots_commander.scheduler import capacity, needs, placement, reservations, threads
from dots_commander.scheduler.state import Gang, Job, Phase, Queue, State, Thread, Worker

_PATIENCE_S = 2.0
_OWN_WORKER_PATIENCE_S = 15.0


def explain(state: State) -> None:
    for job in state.jobs.values():
        job.activity.waits_for = ""
    for gang in list(state.waiting_gangs):
        if state.now - gang.since >= _PATIENCE_S and gang.members:
            _explain_gang(state, gang)
    for job in state.jobs.values():
        before, job.stalled_since = job.stalled_since, {}
        if job.expires_at is not None:
            continue
        if job in state.hungry:
            _tell_of_other_pythons(state, job)
        for size_class, queue in list(job.queues.items()):
            if size_class:
                _set_aside_oversized(state, job, queue)
            thread = placement.front(queue)
            if thread and (_no_worker_fits(state, thread) or _deadlocked(state, thread)):
                since = job.stalled_since[size_class] = before.get(size_class, state.now)
                if state.now - since >= _PATIENCE_S:
                    _report(state, thread, queue, state.now - since)


def _tell_of_other_pythons(state: State, job: Job) -> None:
    shared = [x for x in state.workers.values() if x.connected and x.info.only_job is None]
    other = next((each for each in shared if each.info.python != job.info.python), None)
    if other and _workers_of(state, job):
        state.tell(job, f"a worker is passed over: {_other_python(other, job)}")


def _other_python(worker: Worker, job: Job) -> str:
    return (
        f"worker {worker.info.name} runs Python {worker.info.python} but this job runs "
        f"{job.info.python}; start the worker from the job's environment"
    )


def _say(state: State, job: Job, text: str) -> None:
    job.activity.waits_for = text
    state.tell(job, text)


def _set_aside_oversized(state: State, job: Job, queue: Queue) -> None:
    """So that they do not hold up smaller ones. On an embedded cluster they fail."""
    workers = _workers_of(state, job)
    complete = not job.info.own_worker or any(each.info.only_job for each in workers)
    if not (workers and complete and state.now >= _recovered_at(state)):
        return
    while (thread := placement.front(queue)) and _no_worker_fits(state, thread):
        if state.embedded:
            text = _refusal(thread, max(workers, key=lambda each: each.info.slots))
            threads.finish(state, thread, threads.error(Ending.REFUSED, text))
        elif thread.oversized:
            return
        else:
            thread.oversized = True
            state.enqueue(thread)


def _recovered_at(state: State) -> float:
    """By then the workers of the last Commander are back."""
    again = any(each.again for job in state.hungry for each in islice(job.threads.values(), 1))
    return state.recovering_until if again else 0.0


def _refusal(thread: Thread, worker: Worker) -> str:
    template = thread.template
    named = {name.lower().removesuffix("s") for name, _ in template.resources if name != MEMORY}
    advice = "ask for less, or run `dots-commander start` and join a worker that has it"
    if named & {"cpu", "core", "mem", "memory"}:
        advice = 'write such needs as options, as in cores=2, memory="8GB"'
    return (
        f"{template.function} needs {needs.in_words(thread.cores, template.resources)}, and worker "
        f"{worker.info.name} has {needs.offer_in_words(worker)}; {advice}"
    )


def _explain_gang(state: State, gang: Gang) -> None:
    job, template = gang.job, next(iter(gang.members.values())).template
    room = sum(placement.room_for(state, gang).values())
    own = any(
        each.connected and each.info.only_job == job.info.id for each in state.workers.values()
    )
    if room >= len(gang.members):
        _say(
            state,
            job,
            f"the gang of {template.function} is waiting for {gang.size} slots to be free",
        )
    elif own or not job.info.own_worker or state.now - gang.since >= _OWN_WORKER_PATIENCE_S:
        each = (
            f" with {words}"
            if (words := needs.in_words(template.cores, template.resources))
            else ""
        )
        text = (
            f"a gang of {gang.size} needs that many slots{each}, and the cluster has {room} for "
            f"{template.function}; ask for fewer members, or add slots with `dots-worker join`"
        )
        for member in list(gang.members.values()):
            threads.finish(state, member, threads.error(Ending.REFUSED, text))


def _workers_of(state: State, job: Job) -> list[Worker]:
    workers = [x for x in state.workers.values() if x.connected and x not in state.draining]
    return [each for each in workers if each.serves(job)]


def _no_worker_fits(state: State, thread: Thread) -> bool:
    return not any(needs.could_hold(each, thread) for each in _workers_of(state, thread.job))


def _deadlocked(state: State, thread: Thread) -> bool:
    """Whether the resources are all held by threads that are blocked, with nothing left to run."""
    if not thread.template.resources or thread.job.busy:
        return False
    for worker in state.workers.values():
        if not (worker.serves(thread.job) and needs.could_hold(worker, thread)):
            continue
        if capacity.fits(thread.template.resources, worker.free):
            return False
        for slot in worker.slots:
            holds = any(each.template.resources for each in slot.threads.values())
            if slot.dying or (holds and slot.job is not None and not _motionless(state, slot.job)):
                return False
    return True


def _motionless(state: State, job: Job) -> bool:
    return (
        job.expires_at is None
        and not job.busy
        and not placement.front(job.queues.get((), []))
        and not any(gang.job is job and not _needs_resources(gang) for gang in state.waiting_gangs)
        and not any(map(_will_move, job.threads.values()))
    )


def _needs_resources(gang: Gang) -> bool:
    return any(each.template.resources for each in gang.members.values())


def _will_move(thread: Thread) -> bool:
    """Though it keeps no core busy."""
    if thread.phase is Phase.PLACED:
        return not (thread.cores or thread.forks)
    if thread.phase is Phase.READY:
        return thread.gate is not None and not thread.template.resources
    return thread.phase in (Phase.HELD, Phase.FOLLOWING, Phase.RESTING)


def _make_room(state: State, thread: Thread) -> bool:
    """Stops blocked parents that hold what the thread needs, other than those that wait for it."""
    above = [thread]
    for each in above:
        above += {x.owner for x in each.owners if type(x.owner) is Thread}.difference(above)
    for worker in _workers_of(state, thread.job):
        free, leaving = dict(worker.free), []
        placed = (x for slot in worker.slots for x in slot.threads.values() if x not in above)
        for each in sorted(placed, key=lambda each: -each.attempt):
            lacking = capacity.lacking(thread.template.resources, free)
            is_parent = each.forks and not each.call.gang_rank
            if is_parent and not lacking.isdisjoint(dict(each.template.resources)):
                leaving.append(each)
                free |= {name: free[name] + amount for name, amount in each.template.resources}
        if (
            leaving
            and needs.could_hold(worker, thread)
            and capacity.fits(thread.template.resources, free)
        ):
            for each in leaving:
                state.tell(
                    each.job,
                    f"threads of {each.template.function} hold, while they join, what their own "
                    "forks need, so some start again later; give it concurrency= to avoid that",
                )
                threads.requeue(state, each, started=True, stop=True)
            reservations.put_first(state, thread, worker)
            thread.job.stalled_since.clear()
            return True
    return False


def _report(state: State, thread: Thread, queue: Queue, waited_s: float) -> None:
    job, template = thread.job, thread.template
    if not _no_worker_fits(state, thread):
        waiting = [each for _, _, each in queue if each.phase is Phase.READY]
        # Failing a thread that the main program forked would free nothing.
        nested = [each for each in waiting if any(c.owner is not job for c in each.owners)]
        if smaller := next((each for each in waiting if not _deadlocked(state, each)), None):
            heapq.heappush(queue, (queue[0][0] - 1, smaller.arrival, smaller))
        elif nested and not _make_room(state, thread := max(nested, key=lambda each: each.depth)):
            text = (
                f"{thread.template.function} can never start: it needs "
                f"{needs.in_words(1, thread.template.resources)}, which threads that are blocked "
                "in a join hold. A join keeps its memory and resources, so ask for them only in "
                "threads that do not wait for others that need them"
            )
            threads.finish(state, thread, threads.error(Ending.REFUSED, text))
            job.stalled_since.clear()
        return
    offered = [
        worker
        for worker in state.workers.values()
        if worker.connected and worker.info.only_job in (None, job.info.id)
        if worker not in state.draining
    ]
    if job.info.own_worker and not any(worker.info.only_job for worker in offered):
        if waited_s >= _OWN_WORKER_PATIENCE_S:
            _say(state, job, "waiting for this program's own worker to start")
    elif offered and not any(worker.serves(job) for worker in offered):
        text = job.unsuited.get(offered[0].info.id) or _other_python(offered[0], job)
        while waiting_thread := placement.front(queue):
            threads.finish(state, waiting_thread, threads.error(Ending.REFUSED, text))
    else:
        words = needs.in_words(thread.cores, template.resources)
        what = f"has {words}" if words else "has joined"
        flags = [f"--resource {name}={x:g}" for name, x in template.resources if name != MEMORY]
        flags += [f"--slots {thread.cores}"] * (thread.cores > 1)
        command = " ".join(["dots-worker join", *flags])
        _say(state, job, f"{template.function} is waiting, as no worker {what}; run `{command}`")
