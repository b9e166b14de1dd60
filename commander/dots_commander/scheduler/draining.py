"""A worker that is to leave gets no new threads, and those that it has move without losing work.

A running thread moves at its next explicit checkpoint. A blocked parent moves if its slot says that
it is cheap to replay. The others finish where they are, and then the worker is dismissed.
"""

from dots._protocol.messages import Dismissed, Draining
from dots_commander.scheduler import capacity, needs, threads
from dots_commander.scheduler.state import State, Thread, Worker


def drain(state: State, worker: Worker) -> None:
    if worker not in state.draining:
        state.draining[worker] = None
        capacity.refile(state, worker)
        for peer in (worker.info.id, *(slot.id for slot in worker.slots)):
            state.send(peer, Draining())


def checkpointed(state: State, thread: Thread) -> None:
    if thread.slot and thread.slot.worker in state.draining and not thread.call.gang_rank:
        threads.requeue(state, thread, started=True, stop=True)


def move_parents(state: State) -> None:
    """Only to free slots, since a parent that waits long for one would lose its children."""
    free = {
        worker: worker.info.slots - worker.busy
        for workers in state.open_workers.values()
        for worker in workers
    }
    for slot in [slot for worker in state.draining for slot in worker.slots if not slot.busy]:
        for thread in filter(None, map(slot.threads.get, slot.movable)):
            for worker, count in free.items():
                fits = count >= thread.cores and needs.fits(worker, thread)
                if fits and worker.serves(thread.job):
                    free[worker] -= thread.cores
                    threads.requeue(state, thread, started=True, stop=True)
                    break


def scan(state: State) -> None:
    for worker in state.workers.values():
        if worker.info.idle_s is None and worker not in state.draining:
            continue
        # After a restart, a slot that is at work may be back later than its supervisor.
        works = any(slot.threads or slot.dying for slot in worker.slots) or any(
            its is worker for its, _ in state.awaited.values()
        )
        if works or state.waiting_gangs:
            worker.idle_since = state.now
        if worker in state.draining:
            worker.dismissed = not works
            if not works:
                state.send_committed(worker.info.id, Dismissed())
        elif worker.info.idle_s is not None and state.now - worker.idle_since > worker.info.idle_s:
            drain(state, worker)
