"""Which of a worker's GPU cards a thread gets.

A process cannot change its cards once it has used them, and keeps its memory there until it ends.
So a slot has its *share* for life: one part of a card, or some whole ones. The shares of a card add
up to 1 at most, and those of idle slots count too. A thread goes to an idle slot with a share of
its size if there is one, and finds that slot's models loaded. If not, idle slots are ended to make
room, and a new slot is given the share once they have gone.

A job that never asks for a card is left alone. Its slots have no share, and see all cards.
"""

from collections.abc import Iterable

from dots._protocol.messages import GPU, Share
from dots_commander.scheduler.capacity import ROUNDING
from dots_commander.scheduler.state import Slot, State, Thread, Worker


def amount(worker: Worker, thread: Thread) -> float | None:
    """Returns the size of the thread's share, or None if its slot is to have no share."""
    if wanted := dict(thread.template.resources).get(GPU):
        return wanted
    return 0.0 if thread.job.asks_for_cards and worker.has_cards else None


def suit(slot: Slot, thread: Thread) -> bool:
    """Whether the slot's share is right for the thread, and is not in use."""
    if (share := slot.share) is None:
        return not slot.worker.has_cards or amount(slot.worker, thread) is None
    return share.amount == amount(slot.worker, thread) and not (share.cards and _in_use(slot))


def have_room(worker: Worker, thread: Thread) -> bool:
    """Whether the thread fits beside the running ones. Halves of two cards make no whole one."""
    wanted = amount(worker, thread)
    return not wanted or _choose(worker, wanted, filter(_in_use, worker.slots)) is not None


def make_room(state: State, thread: Thread, taken: list[Slot]) -> bool:
    """Whether the new slots among those `taken` can all have the thread's share.

    If they cannot yet, this ends idle slots of their worker.
    """
    worker, count = taken[0].worker, sum(each.job is None for each in taken)
    if not (count and (wanted := amount(worker, thread))):
        return True
    thread.job.asks_for_cards = True
    idle = [each for each in worker.slots if each.job and not _in_use(each)]
    leaving = [each for each in idle if each.share is None]  # These may hold memory on any card.
    staying = [x for x in worker.slots if x.share and x.share.cards]
    spare = [each for each in staying if each in idle and each not in taken]
    spare.sort(key=lambda each: (not each.retired, each.heard_at))
    while not _all_fit(worker, wanted, count, staying):
        if not spare:
            return False
        leaving.append(spare.pop(0))
        staying.remove(leaving[-1])
    for slot in leaving:
        if not slot.evicted:
            slot.retired = slot.evicted = True
            state.kill(worker, slot.id)
    return not leaving


def new_share(worker: Worker, thread: Thread) -> Share | None:
    """Call after `make_room`."""
    if not (wanted := amount(worker, thread)):
        return None if wanted is None else Share(0.0, ())
    cards = _choose(worker, wanted, worker.slots)
    assert cards is not None
    return Share(wanted, cards)


def are_overfull(worker: Worker) -> bool:
    """Whether the slots' shares add up to more than the worker has of some card."""
    named = [card for each in worker.slots if each.share for card in each.share.cards]
    return bool(named) and (
        max(named) >= worker.info.gpus() or min(_room(worker, worker.slots)) < 0
    )


def _in_use(slot: Slot) -> bool:
    return bool(slot.threads or slot.dying)


def _room(worker: Worker, slots: Iterable[Slot]) -> list[float]:
    room = [1.0 + ROUNDING] * worker.info.gpus()
    for share in filter(None, (each.share for each in slots)):
        for card in share.cards:
            room[card] -= min(share.amount, 1.0)
    return room


def _choose(worker: Worker, wanted: float, slots: Iterable[Slot]) -> tuple[int, ...] | None:
    """Takes the fullest cards that will do, so that whole ones stay free."""
    room, count = _room(worker, slots), max(1, int(wanted))
    cards = sorted((each, card) for card, each in enumerate(room) if each >= min(wanted, 1.0))
    return tuple(card for _, card in cards[:count]) if len(cards) >= count else None


def _all_fit(worker: Worker, wanted: float, count: int, slots: list[Slot]) -> bool:
    places = sum(int(each / min(wanted, 1.0)) for each in _room(worker, slots))
    return places >= count * max(1, int(wanted))
