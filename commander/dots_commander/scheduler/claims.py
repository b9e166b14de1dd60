"""Who wants each thread. A thread that nobody wants is cancelled, and so on down its children."""

from collections.abc import Iterable

from dots._protocol.messages import Call
from dots_commander.scheduler import capacity, gangs, retries
from dots_commander.scheduler.state import Claim, Job, Phase, State, Thread

# In place of a fork's number: a follower's claim on its twin, and a parent's on its whole chunk.
FOLLOWS, ROWS = -1, -2


def add(state: State, claim: Claim) -> None:
    thread = claim.thread
    if state.lapsed and thread.owners and not thread.wanted():
        for old in list(thread.owners):
            unlink(state, old)
    thread.owners[claim] = None
    if claim.fork == ROWS:
        claim.owner.forks.update(dict.fromkeys(thread.rows, claim))
    else:
        claim.owner.forks[claim.fork] = claim


def unlink(state: State, claim: Claim) -> None:
    del claim.thread.owners[claim]
    if claim.fork == ROWS:
        _detach(claim, list(claim.thread.rows.values()))
    elif claim.expires_at is None:
        del claim.owner.forks[claim.fork]
    else:
        assert claim.owner.lapsed is not None
        del claim.owner.lapsed[claim], state.lapsed[claim]


def take_out(state: State, chunk: Thread, calls: Iterable[Call]) -> None:
    """Takes calls out of a chunk, and drops the chunk if that empties it."""
    assert chunk.whole is not None
    _detach(chunk.whole, calls)
    if not chunk.rows:
        drop(state, chunk.whole)


def _detach(claim: Claim, calls: Iterable[Call]) -> None:
    chunk, forks = claim.thread, claim.owner.forks
    rows, threads, variant = chunk.rows, chunk.job.threads, chunk.template.variant
    is_listed = chunk.phase is not Phase.LOOKUP
    for call in calls:
        del rows[call.number], forks[call.number]
        if is_listed:
            del threads[(call.name or call.key) + variant]


def drop(state: State, *claims: Claim) -> None:
    """Ends the claims, and cancels each thread that is left with none."""
    stack = list(claims)
    while stack:
        claim = stack.pop()
        thread = claim.thread
        if claim not in thread.owners:
            continue
        unlink(state, claim)
        if not thread.owners:
            if thread.slot is not None:
                capacity.unassign(state, thread, stop=True)
            gangs.leave(state, thread, returned=False)
            stack += [*thread.forks.values(), *(thread.lapsed or ())]
            _release_scopes(state, thread)
            remove(state, thread)


def lapse(state: State, owner: Thread | Job) -> None:
    """The owner's process is lost. Its chunks are too brief to be worth keeping for its return."""
    drop(state, *{each: None for each in owner.forks.values() if each.fork == ROWS})
    for claim in owner.forks.values():
        keep_for_grace(state, claim)
    owner.forks.clear()


def keep_for_grace(state: State, claim: Claim) -> None:
    claim.peer, claim.expires_at = None, state.now + state.grace_s
    if claim.owner.lapsed is None:
        claim.owner.lapsed = {}
    claim.owner.lapsed[claim] = claim.thread.owners[claim] = state.lapsed[claim] = None


def let_go(state: State, owner: Thread | Job) -> None:
    """The owner has ended: its children go with it, and its checkpoints are free."""
    if owner.forks or owner.lapsed:
        drop(state, *owner.forks.values(), *(owner.lapsed or ()))
    _release_scopes(state, owner)


def remove(state: State, thread: Thread) -> None:
    for claim in list(thread.owners):
        unlink(state, claim)
    if thread.phase is Phase.RESTING:
        retries.end_rest(thread)
    thread.phase = Phase.GONE
    if not thread.is_chunk:
        del thread.job.threads[thread.uid]
    else:
        thread.rows.clear()  # It is empty, but would keep its size until the cycle is collected.


def _release_scopes(state: State, owner: Thread | Job) -> None:
    for scope in owner.scopes or ():
        (owner.job if isinstance(owner, Thread) else owner).activity.checkpoints.pop(scope, None)
        if state.holders.get(scope) is owner:
            del state.holders[scope]
    owner.scopes = None
