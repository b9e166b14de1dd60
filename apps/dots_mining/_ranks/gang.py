"""Ranks as a DOTS gang."""

import logging
from typing import Any, TypeVar

from numpy.typing import NDArray

import dots
from dots_mining._found import Finder, Found
from dots_mining._query import Mode, Query, check_choice, whole
from dots_mining._ranks import former
from dots_mining._ranks.algorithm import Order, Outcome, run_rank
from dots_mining._ranks.blocks import Blocks
from dots_mining._ranks.drills import parse_failures
from dots_mining._ranks.pieces import Pieces
from dots_mining._ranks.sockets import Endpoint
from dots_mining._ranks.team import Shelf, Window

T = TypeVar("T")

_GANGS = 3


def on_gang(source: Blocks, mode: Mode, ranks: int | None, failures: object) -> Finder:
    check_choice("fault_tolerance", mode, Mode)
    size = _all_slots() if ranks is None else whole("ranks", ranks)
    drills = [parse_failures(failures, size)]

    def find(query: Query, limit: int | None) -> Found:
        order = Order(source, query, limit, mode, drills.pop() if drills else ())
        found, report = _run(order, size)
        for line in report:
            logging.getLogger("dots_mining").warning(line)
        return found

    return find


def _all_slots() -> int:
    dots.idle_slots()  # This finds the cluster, or starts one.
    return dots.slot_count()


def _run(order: Order, ranks: int) -> Outcome:
    """If every rank is lost, as with their one worker or the Commander, a new gang starts."""
    notes: list[str] = []
    while True:
        members, outcome = dots.Group(dots.gang(_member, ranks, dots.put(order))), None
        try:
            for member in members:
                try:
                    outcome = dots.join(member) or outcome
                except dots.Crashed as error:
                    last = error
        finally:
            dots.cancel(members)
        if outcome:
            return outcome._replace(report=notes + outcome.report)
        notes.append("Lost every rank, and started again.")
        if len(notes) == _GANGS:
            raise dots.Crashed(f"all {ranks} ranks were lost {_GANGS} times; at the last, {last}")
        order = order._replace(failures=())
        ranks = min(ranks, dots.slot_count())


def _member(member: dots.Member, order: Order) -> Outcome | None:
    endpoint = Endpoint(member)
    try:
        return run_rank(GangTeam(member, endpoint), order, lambda outcome, _: outcome)
    finally:
        endpoint.shut()


class GangTeam:
    def __init__(self, member: dots.Member, endpoint: Endpoint) -> None:
        self.rank, self.size = member.rank, member.size
        self.shelf: Shelf = StoredShelf()
        self._member, self._endpoint = member, endpoint
        endpoint.addresses = member.exchange(endpoint.address)
        endpoint.greet()

    def exchange(self, value: T) -> dict[int, T]:
        return self._member.exchange(value)

    def send(self, rank: int, value: object) -> None:
        self._endpoint.send(rank, value)

    def receive(self, rank: int) -> Any:
        return self._endpoint.receive(rank)

    def window(self, pieces: list[NDArray[Any]]) -> Window | None:
        self._endpoint.memory = Pieces(pieces)
        self.exchange(None)
        return self._endpoint

    def announce_delivery(self) -> None:
        """Returning does it."""

    def await_delivery(self, leader: int) -> bool:
        self.exchange(None)  # The leader gives nothing, so this ends when it does.
        return leader not in self._member.lost()


class StoredShelf:
    """A stored value for each name, which any rank can reach."""

    def save(self, name: str, data: bytes) -> None:
        dots.stored(f"dots-mine {name}").save(data)

    def load(self, name: str) -> bytes | None:
        store = dots.stored(f"dots-mine {name}")
        data: bytes | None = store.read() or former.move(name, store)
        return data

    def delete(self, name: str) -> None:
        dots.stored(f"dots-mine {name}").delete()
