"""Gangs: threads that run at the same time, so that they can talk to each other."""

import ipaddress
import os
import socket
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

import msgspec

from dots._api.forking import Function, plain_parts
from dots._api.joining import cancel
from dots._api.thread import Thread
from dots._calls.forking import fork_call
from dots._errors import DotsError
from dots._program.clusters import current_parent, current_session
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.pickling import pack, unpack
from dots._wire.access import read_access

P = ParamSpec("P")
T = TypeVar("T")


class Member:
    """A thread's place in its gang.

    `rank` is from 0 to `size` - 1. `secret` is 32 random bytes that only this gang has, from which
    its members can make keys for their own connections.
    """

    __module__ = "dots"
    _dots_immutable = True

    def __init__(self, rank: int, size: int, secret: bytes) -> None:
        self.rank = rank
        self.size = size
        self.secret = secret

    def __repr__(self) -> str:
        return f"<dots.Member {self.rank} of {self.size}>"

    def exchange(self, value: T) -> dict[int, T]:
        """Waits until each member has given a value or ended, and returns the values by rank.

        All get the same answer, so they agree on who is left. A value may pickle to 128 KiB.
        """
        parent = current_parent()
        packed = pack(value, parent.session.store).value
        if packed.blobs:
            raise DotsError(
                f"a value to exchange may take {limits.CARRIED_BYTES // limits.KIB} KiB; exchange "
                "addresses, and send large values directly"
            )
        try:
            parent.check()
            reply = parent.session.ask(lambda n: m.Exchange(n, parent.attempt, packed.data))
        finally:
            parent.check()
        values = msgspec.msgpack.decode(reply.data, type=dict[int, bytes])
        return {rank: unpack(m.Value(data), parent.session.store) for rank, data in values.items()}

    def lost(self) -> frozenset[int]:
        """The ranks that have ended without returning, as last heard. It never waits."""
        return current_parent().lost_ranks

    def host(self) -> str:
        """The name or address at which the other members can reach this one's machine."""
        commander = read_access(current_session().access_file).address.rpartition(":")[0]
        family, kind, _, _, address = socket.getaddrinfo(
            commander.strip("[]"),
            1,
            socket.AF_INET6 if commander.startswith("[") else socket.AF_INET,
            socket.SOCK_DGRAM,
        )[0]
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # It picks the interface, and sends nothing.
            own: str = probe.getsockname()[0]
        if ipaddress.ip_address(own).is_loopback:
            return commander
        return f"[{own}]" if family == socket.AF_INET6 else own

    def _dots_key(self) -> tuple[int, int]:
        return self.rank, self.size


def gang(
    function: Callable[Concatenate[Member, P], T] | Function[Concatenate[Member, P], T],
    size: int,
    /,
    *args: P.args,
    **kwargs: P.kwargs,
) -> list[Thread[T]]:
    """Fork `function(member, *args, **kwargs)` as `size` threads that start together.

    Each has a slot to itself, and neighbouring ranks are on different hosts where that can be. A
    member is never recorded or run again: if its slot is lost, joining it raises `dots.Crashed`,
    and the others carry on. If the cluster has too few slots, joining raises `dots.DotsError`.
    """
    if type(size) is not int or not 1 <= size <= limits.GANG_MEMBERS:
        raise ValueError(
            f"a gang's size must be a whole number from 1 to {limits.GANG_MEMBERS:,}, not {size!r}"
        )
    if current_session().serial:
        raise DotsError("a gang's members must run at the same time; unset DOTS_SERIAL")
    plain, options = plain_parts(function, {"checkpoint": False, "retries": 0})
    if not options.cores or options.policy:
        raise ValueError(
            "a gang's members start together, each on a slot of its own, so they cannot be "
            "`async def` or have cores=0, concurrency, rate or options for retries"
        )
    parent, name, secret = current_parent(), os.urandom(16), os.urandom(32)
    members: list[Thread[T]] = []
    try:
        for rank in range(size):
            given = (Member(rank, size, secret), *args)
            gang_rank = m.GangRank(name, rank, size)
            members.append(Thread(fork_call(parent, plain, options, given, kwargs, gang_rank)))
    except BaseException:
        cancel(members)
        raise
    return members
