"""Gives the plain calls of `DOTS_SERIAL=1` the random numbers that their threads would have.

A call's seeds depend on its arguments' encoding and on the generators that its code reaches, so it
is keyed as a fork is, but nothing is packed. One that cannot be keyed is simply called.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from dots._calls import identifying, joining
from dots._calls.gaps import Gap
from dots._calls.inline import forking as inline
from dots._calls.keyers import are_small
from dots._calls.keying import generators_in, key_call
from dots._calls.ledgers import Ticket
from dots._calls.session import Caller, CallFrame, Session
from dots._calls.signatures import as_plain, normalize
from dots._calls.waiting import substitute
from dots._code.package import PackedCode, Packer, Place, is_at
from dots._errors import DotsError
from dots._keys.reach import Reach
from dots._protocol import messages as m
from dots._random import kinds, process, streams
from dots._values.pickling import Packed


class _Walker(Packer):
    """Nothing has to travel, so nothing is packed or warned of."""

    def _pack(self, reach: Reach, place: Place) -> PackedCode:
        reach.doubts.clear()
        return PackedCode(bytes(16), reach, place, Packed(m.Value(b"")), b"", is_at(place))


class Given:
    """The arguments and the generators of one call."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.ticket: Ticket | None = None
        self.objects: dict[str, Any] = {}
        self._before: list[tuple[kinds.Generator, bytes]] = []
        self._parents = streams.active()

    def hand_to(self, child: Caller) -> None:
        """The objects are the parent's own, so their states are put back afterwards."""
        generators, gifts = child.ledger.generators, self.ticket.gifts if self.ticket else {}
        generators.activate()
        with process.quiet():
            self._before = [(x, x.read()) for x in map(kinds.generator_for, self.objects.values())]
        states, seeds = [x.given for x in gifts.values()], [x.seed for x in gifts.values()]
        generators.receive(states, seeds, self.objects)

    def take_from(self, child: Caller) -> None:
        generators = child.ledger.generators
        child.ledger.close()
        generators.look()
        end = m.Footprint(
            is_sample=generators.is_sample, drew=generators.drew, left=generators.left()
        )
        if self.ticket:
            self.ticket.end = end
        with process.quiet():
            for generator, state in self._before:
                generator.write(state)
        generators.end()
        self._parents.drew |= end.drew
        self._parents.activate()


class Seeding:
    def __init__(self, session: Session) -> None:
        session.packer = _Walker(session.store)
        self._reaches: dict[Callable[..., Any], Reach] = {}

    def prepare(
        self, fork: CallFrame, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Given:
        """A thread among the arguments is an input unless it has been joined, as it would be."""
        inputs: dict[CallFrame, Gap] = {}

        def as_gap(child: inline.AnyFrame) -> Any:
            ticket = (each := inline.as_thread(child)).ticket
            if ticket is None or ticket.is_taken or each.parent is not fork.parent:
                return inline.join_one(each)
            each.passed_on += each not in inputs
            return inputs.setdefault(each, Gap(len(inputs)))

        gapped = substitute((args, kwargs), as_gap)
        given = Given(
            *substitute((args, kwargs), lambda x: joining.result(inline.as_thread(x), joins=False))
        )
        with contextlib.suppress(TypeError, DotsError):
            self._identify(fork, name, given, gapped, list(inputs))
        return given

    def _identify(
        self, fork: CallFrame, name: str, given: Given, gapped: Any, inputs: list[CallFrame]
    ) -> None:
        parent, options = fork.parent, fork.provenance.options
        function, args = as_plain(fork.provenance.function, gapped[0])
        known = self._reaches.get(function) if are_small((*args, *gapped[1].values())) else None
        if known and not identifying.needs_ticket(parent, known):
            # A walk at each call would slow code that changes its globals.
            callee = parent.session.callees.get((id(None), options, name, function))
            if callee and not gapped[1] and callee.count == len(args):
                fork.lineage, fork.provenance.reach = callee.keyer.small_call(args).lineage, known
                fork.ticket = Ticket(fork.lineage, b"", b"")
                return
        keyed = key_call(parent, name, function, options, args, gapped[1])
        reach = fork.provenance.reach = keyed.callee.code.reach
        if len(reach.roots) == 1:
            self._reaches[function] = reach
        given.objects = {**reach.generators, **keyed.generators}
        if inputs:
            values = normalize(function, args, gapped[1])[2]
            ticket = identifying.issue_for_waiting(
                parent, name, values, inputs, reach, keyed.generators
            )
            whole = as_plain(fork.provenance.function, given.args)[1]
            given.objects |= generators_in(function, whole, given.kwargs)
            shares = any(each.passed_on > 1 for each in inputs)
            ticket.gifts |= identifying.gifts_of_inputs(ticket, given.objects, shares_inputs=shares)
        else:
            ticket = identifying.issue(parent, keyed.call.lineage, [reach], keyed.generators)
        fork.ticket = given.ticket = ticket
        fork.lineage = ticket.lineage
