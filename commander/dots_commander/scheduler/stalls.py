"""Nothing waits silently: says why threads cannot start, and fails those that never will."""

from dots._protocol.messages import Ending, Resources
from dots_commander.scheduler import capacity, placement, threads
from dots_commander.scheduler.state import Gang, Job, Phase, State, Thread

_PATIENCE_S = 2.0
_OWN_WORKER_PATIENCE_S = 15.0


def explain(state: State) -> None:
    for gang in list(state.waiting_gangs):
        if state.now - gang.since >= _PATIENCE_S and gang.members:
            _explain_gang(state, gang)
    for job in state.jobs.values():
        before, job.stalled_since = job.stalled_since, {}
        if job.expires_at is not None:
            continue
        for needs, queue in list(job.queues.items()):
            thread = placement.front(queue)
            if thread and (_no_worker_fits(state, job, needs) or _deadlocked(state, job, needs)):
                since = job.stalled_since[needs] = before.get(needs, state.now)
                if state.now - since >= _PATIENCE_S:
                    _report(state, thread, state.now - since)


def _explain_gang(state: State, gang: Gang) -> None:
    job, call = gang.job, next(iter(gang.members.values())).call
    room = sum(placement.room_for(state, gang).values())
    own = any(
        each.connected and each.info.only_job == job.info.id for each in state.workers.values()
    )
    if room >= len(gang.members):
        state.tell(job, f"the gang of {call.function} is waiting for {gang.size} slots to be free")
    elif own or not job.info.own_worker or state.now - gang.since >= _OWN_WORKER_PATIENCE_S:
        each = f" with {dict(call.resources)}" if call.resources else ""
        text = (
            f"a gang of {gang.size} needs that many slots{each}, and the cluster has {room} for "
            f"{call.function}; ask for fewer members, or add slots with `dots-worker join`"
        )
        for member in list(gang.members.values()):
            threads.finish(state, member, threads.error(Ending.REFUSED, text))


def _no_worker_fits(state: State, job: Job, needs: Resources) -> bool:
    return not any(
        worker.connected
        and worker not in state.draining
        and placement.serves(worker, job)
        and capacity.fits(needs, dict(worker.info.resources))
        for worker in state.workers.values()
    )


def _deadlocked(state: State, job: Job, needs: Resources) -> bool:
    """Whether the resources are all held by threads that are blocked, with nothing left to run."""
    if not needs or job.busy:
        return False
    for worker in state.workers.values():
        if not placement.serves(worker, job) or not capacity.fits(
            needs, dict(worker.info.resources)
        ):
            continue
        if capacity.fits(needs, worker.free):
            return False
        for slot in worker.slots:
            holds = any(thread.call.resources for thread in slot.threads.values())
            if slot.dying or (holds and slot.job is not None and not _motionless(state, slot.job)):
                return False
    return True


def _motionless(state: State, job: Job) -> bool:
    return (
        job.expires_at is None
        and not job.busy
        and not placement.front(job.queues.get((), []))
        and not any(each.phase in (Phase.HELD, Phase.FOLLOWING) for each in job.threads.values())
    )


def _report(state: State, thread: Thread, waited_s: float) -> None:
    job, call = thread.job, thread.call
    needs = " ".join(f"--resource {name}={amount:g}" for name, amount in call.resources)
    if not _no_worker_fits(state, job, call.resources):
        # Failing a thread that the main program forked would free nothing.
        waiting = [each for _, _, each in job.queues[call.resources] if each.phase is Phase.READY]
        nested = [each for each in waiting if any(c.owner is not job for c in each.owners)]
        if nested:
            thread = max(nested, key=lambda each: each.depth)
            text = (
                f"{thread.call.function} can never start: it needs {dict(call.resources)}, which "
                "threads that are blocked in a join hold. A join keeps its resources, so ask for "
                "them only in threads that do not wait for others that need them"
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
            state.tell(job, "waiting for this program's own worker to start")
    elif offered and not any(placement.serves(worker, job) for worker in offered):
        info = offered[0].info
        text = (
            f"worker {info.name} runs Python {info.python} but this job runs {job.info.python}; "
            "start the worker from the job's environment"
        )
        while waiting_thread := placement.front(job.queues[call.resources]):
            threads.finish(state, waiting_thread, threads.error(Ending.REFUSED, text))
    else:
        what = f"has {dict(call.resources)}" if needs else "has joined"
        command = f"dots-worker join {needs}".strip()
        state.tell(job, f"{call.function} is waiting, as no worker {what}; run `{command}`")
