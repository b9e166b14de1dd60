"""What a parent keeps to tell its equal forks apart, and to hand its generators on.

Each fork gets a *place* among its siblings: its lineage, with the number of equal ones before it.
That is all that most forks get. One that receives generators also gets a *ticket*, which its join
hands in so that they move on; see _random/gifts.py.

A checkpoint holds the numbers, and the tickets of the forks that were not yet joined. A resumed
parent that forks one of those again gives it its old ticket, so it is the same call as before.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple
from xxhash import xxh3_128_digest

from dots._protocol import messages as m
from dots._protocol import result_keys
from dots._random import process
from dots._random.counts import Counts
from dots._random.gifts import Gift, derived_seed, give, take_back
from dots._random.streams import Batch, Generators, Source, is_in_arguments


class Ticket(Struct, eq=False):
    lineage: bytes
    above: bytes
    place: bytes
    gifts: dict[str, Gift] = {}  # By the generator's name.
    holds: list[tuple[Source, m.GeneratorState]] = []
    batch: Batch | None = None
    inputs: list[Ticket] = []  # Of a waiting call, whose join is theirs too.
    end: m.Footprint = m.NOTHING
    is_joined: bool = False
    is_taken: bool = False  # By a join of its own, and not as an input.

    def stamp(self, call: m.Call) -> tuple[m.GeneratorState, ...]:
        """Writes it into the call. Returns the states that belong in the call's template."""
        call.above, call.place = self.above, self.place
        if not self.gifts:
            return ()
        gifts = sorted(self.gifts.values(), key=lambda each: is_in_arguments(each.given.name))
        states = [each.given for each in gifts]
        call.generators = tuple([each for each in states if is_in_arguments(each.name)])
        call.seeds = tuple([each.seed for each in gifts])
        call.seeded = b"".join([x.seed or x.given.id for x in gifts if x.given.is_seeded])
        if keyed := _keyed_states(states):
            call.key, call.former = result_keys.extended(call.key, keyed), None
        return tuple(states[: len(states) - len(call.generators)])

    def stamp_further(self, calls: list[m.Call]) -> None:
        """Gives derived seeds to calls that follow this one at once, and have no generators in
        their arguments. They hold nothing, so they need no tickets."""
        columns = [
            [derived_seed(given, each.lineage, counts) for each in calls]
            for given, _, counts in self.gifts.values()
        ]
        states = [each.given for each in self.gifts.values()]
        are_seeded, keyed = [each.is_seeded for each in states], _keyed_states(states)
        for call, seeds in zip(calls, zip(*columns, strict=True), strict=True):
            call.seeds, call.seeded = seeds, b"".join(itertools.compress(seeds, are_seeded))
            if keyed:
                call.key, call.former = result_keys.extended(call.key, keyed), None


def _keyed_states(states: list[m.GeneratorState]) -> bytes:
    """Code can read an object's state without moving it, so a seeded one counts in the key."""
    objects = [each for each in states if each.is_seeded and each.name not in process.MODULES]
    return b"".join([xxh3_128_digest(each.state) for each in objects])


def place_of(lineage: bytes, number: int) -> bytes:
    return xxh3_128_digest(lineage + number.to_bytes(8))


class Ledger:
    """Use it under the session's lock."""

    def __init__(self, generators: Generators) -> None:
        self.generators, self.counts = generators, Counts()
        self.has_personal = False  # Some child has drawn, or is live.
        self.has_repeated = self.was_told = False  # That it has drawn a child's numbers.
        self.unjoined: dict[Ticket, None] = {}  # Only if the parent has a checkpoint.
        self._resumed: dict[bytes, deque[Ticket]] = {}  # By lineage.

    def issue(
        self,
        lineage: bytes,
        above: bytes,
        sources: Mapping[str, Source],
        batch: Batch | None,
        *,
        is_kept: bool,
    ) -> Ticket:
        """`is_kept` says that checkpoints are to hold the ticket until it is handed in."""
        if self._resumed and (tickets := self._resumed.get(lineage)):
            ticket = self._take_up(tickets.popleft(), sources, batch)
        else:
            number = self.counts.next(lineage)
            ticket = Ticket(lineage, above, place_of(lineage, number) if number else b"")
            for name, source in sources.items():
                # With no holder, a lazy map has nothing to hand back after a resume.
                may_hold = batch is None or not batch.lazy or is_in_arguments(name)
                holder = ticket if may_hold else None
                gift = ticket.gifts[name] = give(
                    self.generators, source, name, lineage, batch, holder
                )
                if not gift.seed:
                    ticket.holds.append((source, gift.given))
        ticket.batch = batch
        if is_kept:
            self.unjoined[ticket] = None
        return ticket

    def _take_up(
        self, ticket: Ticket, sources: Mapping[str, Source], batch: Batch | None
    ) -> Ticket:
        for name, (given, seed, counts) in ticket.gifts.items():
            if source := sources.get(name):
                if batch:
                    source.pinned[batch] = given, counts, source.seedings
                if not seed:
                    source.holder = ticket
                    ticket.holds.append((source, given))
        return ticket

    def finished(self, ticket: Ticket, footprint: m.Footprint) -> None:
        ticket.end = footprint
        if not (ticket.gifts or footprint.is_personal() or ticket.inputs):
            self.unjoined.pop(ticket, None)

    def hand_in(self, ticket: Ticket, *, is_cancelled: bool = False) -> None:
        """A cancelled fork moves nothing, whether or not it had finished."""
        order, stack, ticket.is_taken = [], [ticket], True
        while stack:
            if not (each := stack.pop()).is_joined:
                each.is_joined = True
                order.append(each)
                stack += each.inputs
                each.inputs = []
        for each in reversed(order):
            self.unjoined.pop(each, None)
            each.end = m.NOTHING if is_cancelled else each.end
            if each.holds and not (each.batch and each.batch.lazy and each.batch.is_open):
                self._release(each)

    def _release(self, ticket: Ticket) -> None:
        holds, ticket.holds = ticket.holds, []
        for source, given in holds:
            self.has_repeated |= take_back(self.generators, source, ticket, given, ticket.end)

    def close_batch(self, batch: Batch) -> None:
        batch.is_open = False
        for source in list(self.generators.sources.values()):
            holder = source.holder
            if source.pinned.pop(batch, None) and isinstance(holder, Ticket) and holder.is_joined:
                self._release(holder)

    def close(self) -> None:
        """The parent is ending, and all its children have."""
        for source in list(self.generators.sources.values()):
            if isinstance(source.holder, Ticket):
                self._release(source.holder)

    def saved(self, generators: Mapping[str, Any]) -> dict[str, Any]:
        """Returns plain data. `generators` are further objects to hold, by name."""
        tickets = [*(x for each in self._resumed.values() for x in each), *self.unjoined]
        counts = {id(x.counts): x.counts for each in tickets for x in each.gifts.values()}
        found = {
            "generators": self.generators.saved(generators),
            "numbers": self.counts.saved() if tickets or self.has_personal else None,
            "counts": {which: each.saved() for which, each in counts.items()},
            "tickets": [
                (x.lineage, x.place, [(astuple(a), b, id(c)) for a, b, c in x.gifts.values()])
                for x in tickets
            ],
        }
        return {name: each for name, each in found.items() if each}

    def restore(
        self, saved: Mapping[str, Any], above: bytes, generators: Mapping[str, Any]
    ) -> None:
        self.generators.restore(saved.get("generators", {}), generators)
        if "numbers" in saved:
            self.counts.restore(saved["numbers"])
            self.has_personal = True
        counts = {which: Counts() for which in saved.get("counts", ())}
        for which, each in counts.items():
            each.restore(saved["counts"][which])
        # Each of the main program's keys has them all.
        known = {
            (x.lineage, x.place) for its in (self.unjoined, *self._resumed.values()) for x in its
        }
        for lineage, place, gifts in saved.get("tickets", ()):
            if (lineage, place) not in known:
                given = {a[0]: Gift(m.GeneratorState(*a), b, counts[c]) for a, b, c in gifts}
                self._resumed.setdefault(lineage, deque()).append(
                    Ticket(lineage, above, place, given)
                )
