"""Keeps small threads from starving a large one: after a while, a worker is kept for it."""

from collections.abc import Iterable

from dots._protocol.messages import GPU
from dots_commander.scheduler import capacity, cards, needs
from dots_commander.scheduler.state import Phase, State, Thread, Worker

_PATIENCE_S = 0.25


def note_passed_over(state: State, thread: Thread, worker: Worker) -> None:
    """That worker has a free core, but no room for the thread."""
    if thread not in state.passed_over and needs.could_hold(worker, thread):
        state.passed_over[thread] = state.now, worker


def put_first(state: State, thread: Thread, worker: Worker) -> None:
    """Keeps the worker for the thread at once."""
    state.passed_over.pop(thread, None)
    state.passed_over = {thread: (state.now - 2 * _PATIENCE_S, worker), **state.passed_over}


def choose(state: State) -> tuple[Thread, Worker] | None:
    """The thread that has been passed over for longest, if that is too long."""
    while state.passed_over:
        thread, (since, worker) = next(iter(state.passed_over.items()))
        usable = worker.connected and worker not in state.draining
        if (
            thread.phase is Phase.READY
            and state.is_open(thread)
            and usable
            and needs.could_hold(worker, thread)
        ):
            return (thread, worker) if state.now - since >= _PATIENCE_S else None
        del state.passed_over[thread]
    return None


def bars(state: State, worker: Worker, other: Thread) -> bool:
    """Whether the other would take what the worker is kept for."""
    if state.reserved is None or state.reserved[1] is not worker or state.reserved[0] is other:
        return False
    thread = state.reserved[0]
    short = capacity.lacking(thread.template.resources, worker.free)
    short |= set() if cards.have_room(worker, thread) else {GPU}
    if not short:  # It lacks only cores, which any thread gives up when it ends or joins.
        return True
    # A holder that waits in a join may be waiting for this very thread.
    waits = any(each.forks and each.template.resources for each in _threads_on(worker))
    needed = any(name in short for name, _ in other.template.resources)
    is_clearing = any(slot.dying for slot in worker.slots)
    return needed and (is_clearing or (worker.busy > 0 and not (waits and other.depth > 1)))


def _threads_on(worker: Worker) -> Iterable[Thread]:
    return (thread for slot in worker.slots for thread in slot.threads.values())
