"""Who is in a gang, and the exchanges among its members.

The Commander alone says who has left, so all members see the same survivors. Nothing here is
declared again after a restart: a member whose connection is lost is lost with it.
"""

import msgspec

from dots._protocol import limits
from dots._protocol.messages import Exchange, Lost, Reply
from dots_commander.scheduler.state import Gang, Phase, State, Thread


def enlist(state: State, thread: Thread) -> bool:
    """False for a member that is declared again, since it may have run already."""
    place = thread.call.gang_rank
    assert place is not None
    gang = thread.job.gangs.setdefault(place.gang, Gang(thread.job, place.gang, place.size))
    if place.rank not in gang.arrived:
        gang.arrived.add(place.rank)
        if thread.again:
            gang.lost.append(place.rank)
        else:
            thread.phase, gang.members[place.rank] = Phase.GATHERING, thread
        if len(gang.arrived) == gang.size:
            gang.since = state.now
            state.waiting_gangs[gang] = None
            _forget_if_empty(state, gang)
    return thread.phase is Phase.GATHERING


def started(state: State, gang: Gang) -> None:
    del state.waiting_gangs[gang]
    state.running_gangs[gang] = None
    _announce(state, gang, gang.lost)


def leave(state: State, thread: Thread, *, returned: bool) -> None:
    place = thread.call.gang_rank
    gang = thread.job.gangs.get(place.gang) if place else None
    if place is None or gang is None or gang.members.get(place.rank) is not thread:
        return
    del gang.members[place.rank]
    if offer := gang.offers.pop(place.rank, None):
        state.send_committed(offer[0], Reply(offer[1].request, "this member was cancelled"))
    if not returned:
        gang.lost.append(place.rank)
        _announce(state, gang, [place.rank])
    _complete(state, gang)
    _forget_if_empty(state, gang)


def exchange(state: State, peer: bytes, thread: Thread, message: Exchange) -> None:
    place = thread.call.gang_rank
    if place is None or place.rank in thread.job.gangs[place.gang].offers:
        text = "only a gang's member can exchange, and from one OS thread at a time"
        state.send_committed(peer, Reply(message.request, text))
        return
    gang = thread.job.gangs[place.gang]
    gang.offers[place.rank] = peer, message
    _complete(state, gang)


def _complete(state: State, gang: Gang) -> None:
    if not gang.offers or len(gang.offers) < len(gang.members):
        return
    offers, gang.offers = gang.offers, {}
    values = msgspec.msgpack.encode({rank: offers[rank][1].data for rank in sorted(offers)})
    error = ""
    if len(values) > limits.EXCHANGE_BYTES:
        values, error = (
            b"",
            f"an exchange may take {limits.EXCHANGE_BYTES // limits.MIB} MiB in all",
        )
    for peer, message in offers.values():
        state.send_committed(peer, Reply(message.request, error, data=values))


def _announce(state: State, gang: Gang, ranks: list[int]) -> None:
    for member in gang.members.values():
        if member.slot is not None and ranks:
            state.send_committed(member.slot.id, Lost(member.attempt, tuple(ranks)))


def _forget_if_empty(state: State, gang: Gang) -> None:
    if not gang.members and len(gang.arrived) == gang.size:
        del gang.job.gangs[gang.id]
        state.waiting_gangs.pop(gang, None)
        state.running_gangs.pop(gang, None)
