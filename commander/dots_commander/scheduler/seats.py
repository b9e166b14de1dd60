"""The books on which thread is on which slot, and on how much of each worker is in use."""

from dots._wire import limits
from dots._wire.messages import Cancel, Resources
from dots_commander.scheduler.state import Dying, Phase, Slot, State, Thread, Worker

_ROUNDING = 1e-9  # Ten shares of 0.1 must fit in 1.


def fits(needs: Resources, available: dict[str, float]) -> bool:
    return all(available.get(name, 0.0) + _ROUNDING >= amount for name, amount in needs)


def seat(thread: Thread, slot: Slot, attempt: int) -> None:
    thread.phase, thread.slot, thread.attempt = Phase.PLACED, slot, attempt
    slot.threads[attempt] = thread
    free = slot.worker.free
    for name, amount in thread.call.resources:
        free[name] = free.get(name, 0.0) - amount


def unseat(state: State, thread: Thread, *, stop: bool = False) -> None:
    """With `stop`, the attempt is cancelled, and keeps its resources until it is gone."""
    slot = thread.slot
    assert slot is not None
    thread.slot = None
    del slot.threads[thread.attempt]
    if stop:
        stop_attempt(state, slot, thread.attempt, thread.call.resources)
    elif thread.call.resources:
        _give_back(slot.worker, thread.call.resources)
    if thread.attempt in slot.unstarted:
        del slot.unstarted[thread.attempt]
        recount(state, slot)


def stop_attempt(state: State, slot: Slot, attempt: int, resources: Resources = ()) -> None:
    if attempt not in slot.dying:
        slot.dying[attempt] = Dying(state.now + limits.CANCEL_S, resources)
        state.send(slot.id, Cancel(attempt))


def attempt_stopped(slot: Slot, attempt: int) -> None:
    if dying := slot.dying.pop(attempt, None):
        _give_back(slot.worker, dying.resources)


def _give_back(worker: Worker, resources: Resources) -> None:
    for name, amount in resources:
        worker.free[name] += amount


def recount(state: State, slot: Slot) -> None:
    busy = slot.active or bool(slot.unstarted)
    if busy != slot.busy:
        slot.busy = busy
        change = 1 if busy else -1
        slot.worker.busy += change
        if slot.job is not None:
            slot.job.busy += change
        refile(state, slot.worker)


def refile(state: State, worker: Worker) -> None:
    """Keeps the worker listed under its load, for as long as it can take a thread."""
    if worker.load is not None:
        peers = state.open_workers[worker.load]
        del peers[worker]
        if not peers:
            del state.open_workers[worker.load]
    worker.load = None
    if worker.connected and worker.busy < worker.info.slots:
        worker.load = worker.busy / worker.info.slots
        state.open_workers.setdefault(worker.load, {})[worker] = None
