"""What a thread needs of a worker: cores, memory and named resources."""

from msgspec.structs import replace

from dots._protocol import sizes
from dots._protocol.messages import MEMORY, PER_CONTEXT, Ending, Outcome, Resources
from dots_commander.scheduler import capacity, cards
from dots_commander.scheduler.state import Slot, State, Thread, Worker

_MORE_CORES = 4  # Times as many are kept for it, after each shortage.


def could_hold(worker: Worker, thread: Thread) -> bool:
    """If it ran nothing else."""
    resources = thread.template.resources
    offered = not resources or capacity.fits(resources, dict(worker.info.resources))
    return offered and thread.cores <= worker.info.slots


def fits(worker: Worker, thread: Thread) -> bool:
    resources, has_cores = (
        thread.template.resources,
        worker.busy + thread.cores <= worker.info.slots,
    )
    if not (has_cores and resources):
        return has_cores
    return capacity.fits(resources, worker.free) and cards.have_room(worker, thread)


def in_words(cores: int, resources: Resources) -> str:
    named = {name: amount for name, amount in resources if name != MEMORY}
    parts = [f"{cores} cores"] * (cores > 1)
    parts += [f"{sizes.shown(x)} of memory" for name, x in resources if name == MEMORY]
    return " and ".join(parts + [str(named)] * bool(named))


def offer_in_words(worker: Worker) -> str:
    one = "1 core and " * (worker.info.slots == 1)
    return one + (in_words(worker.info.slots, worker.info.resources) or "nothing more")


def ran_short(state: State, thread: Thread, slot: Slot, peak_bytes: int) -> Outcome | None:
    """Gives it more room for its next attempt. Returns its outcome if there is no more."""
    worker, template, is_member = slot.worker, thread.template, thread.call.gang_rank
    offered = dict(worker.info.resources).get(MEMORY, 0.0)
    where = f"{template.function} ran out of memory at {sizes.shown(peak_bytes)}"
    others = [x for x in state.workers.values() if x.connected and x.info.only_job is None]
    larger = any(dict(x.info.resources).get(MEMORY, 0.0) >= 1.25 * offered > 0 for x in others)
    if not is_member and 0 < thread.cores < worker.info.slots:
        thread.cores = min(_MORE_CORES * thread.cores, worker.info.slots)
        text = f"{template.function} ran out of memory, and starts again with fewer neighbours; "
        state.tell(thread.job, text + "give it memory= to avoid that")
        return None
    if not is_member and larger:
        resources = dict(template.resources)
        worker.free[MEMORY] -= 1.25 * offered - resources.get(MEMORY, 0.0)  # It gives that back.
        more = tuple(sorted((resources | {MEMORY: 1.25 * offered}).items()))
        thread.template, thread.cores = replace(template, resources=more), template.cores
        return None
    wanted = sizes.shown(1.5 * max(peak_bytes, offered)).replace(" ", "")
    text = (
        f"{where} on worker {worker.info.name}, which has {sizes.shown(offered)}; make it use "
        f'less, or add a larger worker and set its need, as in memory="{wanted}"'
    )
    return Outcome(Ending.CRASHED, footprint=PER_CONTEXT, text=text)
