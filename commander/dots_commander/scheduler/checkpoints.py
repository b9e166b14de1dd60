"""Explicit checkpoints. A call's has one holder, and only the holder's saves count."""

from dots._protocol.messages import Address, Discard, Load, Reply, Save
from dots_commander.scheduler import claims, draining
from dots_commander.scheduler.activity import Saving
from dots_commander.scheduler.effects import DeleteCheckpoint, ReadCheckpoint, SaveCheckpoint
from dots_commander.scheduler.state import EPOCH_SHIFT, Job, State, Thread


def load(state: State, peer: bytes, owner: Thread | Job, message: Load) -> None:
    if message.held:
        _hold(state, owner, message.address.scope)
    read = ReadCheckpoint(peer, message.request, message.address, _job(owner).info)
    state.effects.reads.append(read)


def save(state: State, peer: bytes, owner: Thread | Job, message: Save) -> None:
    job = _job(owner)
    others = [x for x in message.checkpoints if message.held and not _hold(state, owner, x.scope)]
    if not message.held:
        state.effects.writes += [SaveCheckpoint(job.info.id, each) for each in message.checkpoints]
    elif others:
        text = (
            f"an equal call of {others[0].function} is running elsewhere and holds its explicit "
            "checkpoint; this one's are not saved until that one ends"
        )
        state.tell(job, text)
    else:
        state.effects.writes += [SaveCheckpoint(job.info.id, each) for each in message.checkpoints]
        if isinstance(owner, Thread) and owner.attempt >> EPOCH_SHIFT == state.epoch():
            state.saved.add(owner.call.scope())
        for each in message.checkpoints:
            job.activity.checkpoints[each.scope] = Saving(each.function, state.wall_time())
        if isinstance(owner, Thread):
            draining.checkpointed(state, owner)
    state.send_committed(peer, Reply(message.request, yes=not others))


def resumed(state: State, job: Job, address: Address) -> None:
    if address.scope in state.holders:
        saving = Saving(address.function, state.wall_time(), resumed=True)
        job.activity.checkpoints.setdefault(address.scope, saving)


def discard(state: State, peer: bytes, owner: Thread | Job, message: Discard) -> None:
    for scope in message.scopes:
        if not message.held:
            state.effects.writes.append(DeleteCheckpoint(scope))
        elif _hold(state, owner, scope):
            state.effects.writes.append(DeleteCheckpoint(scope))
            del state.holders[scope]
            _job(owner).activity.checkpoints.pop(scope, None)
            assert owner.scopes is not None
            owner.scopes.remove(scope)
    state.send_committed(peer, Reply(message.request))


def _job(owner: Thread | Job) -> Job:
    return owner if isinstance(owner, Job) else owner.job


def _hold(state: State, owner: Thread | Job, scope: bytes) -> bool:
    """Makes `owner` the holder, unless somebody still waits for the present one."""
    holder = state.holders.get(scope, owner)
    if holder is not owner:
        orphan = isinstance(holder, Thread) and not holder.wanted()
        if not orphan and _job(holder) not in state.abandoned:
            return False
        if isinstance(holder, Thread) and orphan and not holder.template.recordable:
            claims.drop(state, *holder.owners)  # Nobody can use its result now.
    state.holders[scope] = owner
    if owner.scopes is None:
        owner.scopes = set()
    owner.scopes.add(scope)
    return True
