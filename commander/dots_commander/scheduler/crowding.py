"""Bounds the parents that are blocked on one slot, each of which holds an OS thread."""

from dots._protocol import limits
from dots_commander.scheduler.state import Phase, Slot, State, Thread


def has_room(slot: Slot, thread: Thread) -> bool:
    """What the deepest parent waits for can always start."""
    if len(slot.threads) < limits.BLOCKED_PARENTS or thread.rerun or thread.pressing:
        return True
    return thread.depth > next(reversed(slot.threads.values())).depth


def press(state: State) -> None:
    """That may need what a shallower parent holds, whose own children must then go first."""
    crowded, state.crowded = state.crowded, False
    if not (
        crowded and any(x and queue for job in state.hungry for x, queue in job.queues.items())
    ):
        return
    placed = (thread for slot in state.slots.values() for thread in slot.threads.values())
    stack = [each for each in placed if each.template.resources or each.call.gang_rank]
    seen, pressed = set(stack), 0
    while stack and pressed < limits.BLOCKED_PARENTS:
        thread = stack.pop()
        if thread.phase is Phase.READY and not thread.pressing:
            thread.pressing, pressed = True, pressed + 1
            state.enqueue(thread)
        below = [claim.thread for claim in thread.forks.values() if claim.thread not in seen]
        seen.update(below)
        stack += below
