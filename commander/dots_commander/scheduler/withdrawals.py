"""Cancels forks that have not started, and lets the others finish, as an executor's shutdown does.

Only the Commander knows which those are. A call that is on a slot may be running, so it is left
there. If the slot hands it back unstarted, as it does with the rest of a chunk, it is cancelled.
"""

from dots._protocol.messages import Ending, Finished
from dots_commander.scheduler import chunks, threads
from dots_commander.scheduler.state import Phase, State, Thread


def apply(state: State) -> None:
    for owner, numbers in list(state.withdrawn.items()):
        claims = {number: claim for number in numbers if (claim := owner.forks.get(number))}
        waiting = [number for number, claim in claims.items() if _is_waiting(claim.thread)]
        if waiting and (peer := claims[waiting[0]].peer):
            outcome = threads.error(Ending.CANCELLED, "the call was cancelled before it started")
            state.send_committed(peer, Finished(waiting, outcome))
            chunks.drop(state, owner, waiting)
        if left := claims.keys() - waiting:
            state.withdrawn[owner] = left
        else:
            del state.withdrawn[owner]


def _is_waiting(thread: Thread) -> bool:
    """One that is declared again may be running on a slot that has yet to reconnect."""
    if thread.rerun:
        return False
    is_undecided = thread.phase in (Phase.LOOKUP, Phase.HELD)
    return thread.phase is Phase.READY or (is_undecided and not thread.again)
