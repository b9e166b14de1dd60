"""Which slot a light thread goes to.

Light threads take no core, and overlap in slots of their own, which come on top of a worker's usual
ones. So they never wait for a thread that computes, and never share its GIL.

The threads of one slot are a *company*. Coroutines are one if they are of one function, since the
slot can swap their globals between steps. OS threads run at once, and so must have the same code
and globals. A thread that cannot overlap with any other is a company by itself.
"""

from dots._protocol import limits
from dots_commander.scheduler import capacity
from dots_commander.scheduler.state import Slot, State, Thread, Worker

_THREADS = 64  # With so many in each of its slots, a company gets one more.
_WORKERS = 4  # It spreads over so many at once, so that the loss of one does not take every call.
ALONE_AFTER = 2  # Losses of its slot. The next one can then be blamed on it, or will not come.


def company_of(thread: Thread) -> object:
    template = thread.template
    if thread.displacements >= ALONE_AFTER or template.function in thread.job.alone:
        return thread.uid
    return template.function if template.is_coroutine else template.code_id, template.variant


def choose(state: State, thread: Thread) -> tuple[Slot | None, Worker | None]:
    """Returns a slot if there is one, and a worker that should start a further process."""
    company = company_of(thread)
    usable = [x for x in thread.job.slots if not x.cores and _takes(state, x, thread)]
    ours = [each for each in usable if each.company == company]
    best = min(ours, key=lambda each: (len(each.threads), each.turned_at), default=None)
    is_full = best is None or len(best.threads) >= _THREADS
    if not is_full and len(ours) >= min(_WORKERS, len(state.workers)):
        return best, None
    counts = dict.fromkeys(state.workers.values(), 0)
    for each in ours:
        counts[each.worker] += 1
    for worker in sorted(counts, key=lambda each: counts[each] / each.info.slots):
        if counts[worker] >= (worker.info.slots if is_full else 1):
            break
        if not _has_room(state, worker, thread):
            continue
        for each in usable:
            if each.worker is worker and not (each.threads or each.dying or each in ours):
                return each, None
        if _count(worker, thread) < limits.LIGHT_SLOTS:
            fresh = next((x for x in worker.slots if x.job is None and x.lost_at is None), None)
            return (fresh, None) if fresh else (best, worker)
    return best, None


def _takes(state: State, slot: Slot, thread: Thread) -> bool:
    return not slot.retired and slot.lost_at is None and _has_room(state, slot.worker, thread)


def _has_room(state: State, worker: Worker, thread: Thread) -> bool:
    resources = thread.template.resources
    usable = worker.connected and worker not in state.draining and worker.serves(thread.job)
    return usable and (not resources or capacity.fits(resources, worker.free))


def _count(worker: Worker, thread: Thread) -> int:
    """Counts the job's light slots, but for those with parents that may wait for the thread."""
    its = [each for each in worker.slots if each.job is thread.job and not each.cores]
    return sum(all(x.depth >= thread.depth for x in each.threads.values()) for each in its)
