"""Gives each fork what tells it from equal ones: its place among its siblings, and its seeds."""

import contextlib
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls.callees import Callee
from dots._calls.ledgers import Ticket, place_of
from dots._calls.session import Caller, CallFrame
from dots._keys.data import ATOMS, plain
from dots._keys.reach import Reach
from dots._protocol import messages as m
from dots._random import kinds
from dots._random.counts import Counts
from dots._random.gifts import Gift
from dots._random.streams import Batch

batch: ContextVar[Batch | None] = ContextVar("dots_batch", default=None)
_lineage_of = operator.attrgetter("call.lineage")


def identify(frame: CallFrame, callee: Callee, objects: Mapping[str, Any]) -> None:
    """For a fork that needs a ticket. `objects` are the generators in its arguments."""
    parent, call = frame.parent, frame.call
    assert call is not None
    frame.lineage = call.lineage
    if parent.repeated:
        ticket = _with_inputs(*parent.repeated, objects)
    else:
        ticket = frame.ticket = issue(parent, call.lineage, [callee.code.reach], objects)
    if states := ticket.stamp(call):
        frame.template = callee.with_generators(frame.template, states)
    frame.weight_bytes += sum([len(each.state) for each in call.generators])


def needs_ticket(parent: Caller, reach: Reach) -> bool:
    if parent.stateful or reach.generators or parent.repeated:
        return True
    sources = parent.ledger.generators.sources
    return not sources.keys().isdisjoint(reach.hidden_generators) if sources else False


def number(frame: CallFrame) -> None:
    """Gives a place to a fork that has no ticket. Call under the lock."""
    parent, call = frame.parent, frame.call
    assert call is not None
    frame.lineage = lineage = call.lineage
    if parent.place is not None:
        call.above = parent.path()
    if count := parent.ledger.counts.next(lineage):
        call.place = place_of(lineage, count)


def identify_all(parent: Caller, callee: Callee, frames: list[CallFrame]) -> None:
    """For many forks that the program makes at once, with no generators in their arguments."""
    if parent.stateful:
        for frame in frames:
            identify(frame, callee, {})
        return
    first = frames[0]
    with parent.session.lock:
        if needs_ticket(parent, callee.code.reach):
            identify(first, callee, {})
            frames = frames[1:]
        if first.ticket and first.ticket.gifts:
            first.ticket.stamp_further([each.call for each in frames if each.call])
            for frame in frames:
                frame.template = first.template
        if not parent.ledger.counts.add_if_new(list(map(_lineage_of, frames))):
            for frame in frames:
                number(frame)


def issue(
    parent: Caller, lineage: bytes, reaches: Sequence[Reach], objects: Mapping[str, Any]
) -> Ticket:
    generators, unmoved = parent.ledger.generators, {}
    with parent.session.lock:
        sources = {}
        for name, target in objects.items():
            source = generators.source_of(target)
            if source.generator.advances or _spawns(reaches):
                sources[name] = source
            elif not source.is_seeded:
                unmoved[name] = _as_it_is(name, source.generator, is_seeded=False)
        for reach in reaches:
            for name in reach.hidden_generators:
                if hidden := generators.sources.get(name):
                    sources[name] = hidden
            for name, target in reach.generators.items():
                source = generators.source_of(target)
                if source.generator.advances or _spawns(reaches):
                    sources[name] = source
        above, is_kept = parent.path(), parent.stateful
        ticket = parent.ledger.issue(lineage, above, sources, batch.get(), is_kept=is_kept)
    ticket.gifts |= unmoved
    return ticket


def _spawns(reaches: Iterable[Reach]) -> bool:
    return any("spawn" in each.attributes for each in reaches)


def _as_it_is(name: str, generator: kinds.Generator, *, is_seeded: bool) -> Gift:
    state = generator.read()
    return Gift(m.GeneratorState(name, state, xxh3_128_digest(state), is_seeded), b"", Counts())


def issue_for_waiting(
    parent: Caller,
    function: str,
    values: Sequence[object],
    inputs: Sequence[CallFrame],
    reach: Reach,
    objects: Mapping[str, Any],
) -> Ticket:
    """Its inputs' values come in any order, so their lineages stand for them in its own."""
    atoms = [each if type(each) in ATOMS else None for each in values]
    lineage = xxh3_128_digest(plain((function, atoms, [each.lineage for each in inputs])))
    theirs = (each.provenance.reach for each in inputs)
    reaches = [reach, *{id(x): x for x in theirs if x and x is not reach}.values()]
    if objects or any(needs_ticket(parent, each) for each in reaches):
        ticket = issue(parent, lineage, reaches, objects)
    else:
        with parent.session.lock:
            ticket = parent.ledger.issue(lineage, parent.path(), {}, None, is_kept=False)
    ticket.place = ticket.place or lineage
    ticket.inputs = [
        x for each in inputs if (x := each.ticket) and (x.gifts or parent.stateful or x.inputs)
    ]
    return ticket


def stamp_waiting(ticket: Ticket, template: m.Template, call: m.Call) -> m.Template:
    return replace(template, generators=states) if (states := ticket.stamp(call)) else template


@contextlib.contextmanager
def repeating(
    parent: Caller, template: m.Template, call: m.Call, *, shares_inputs: bool = False
) -> Iterator[None]:
    """The fork within the block gets the place and the seeds of that call."""
    pairs = zip(template.generators + call.generators, call.seeds, strict=True)
    gifts = {given.name: Gift(given, seed, Counts()) for given, seed in pairs}
    parent.repeated = Ticket(call.lineage, call.above, call.place, gifts), shares_inputs
    try:
        yield
    finally:
        parent.repeated = None


def _with_inputs(ticket: Ticket, shares_inputs: bool, objects: Mapping[str, Any]) -> Ticket:
    ticket.gifts |= gifts_of_inputs(ticket, objects, shares_inputs=shares_inputs)
    return ticket


def gifts_of_inputs(
    ticket: Ticket, objects: Mapping[str, Any], *, shares_inputs: bool
) -> dict[str, Gift]:
    """For the generators in inputs. Only the first call that takes one gets it unchanged."""
    gifts = {}
    for name, target in objects.items():
        if name not in ticket.gifts and (generator := kinds.generator_for(target)).advances:
            gift = _as_it_is(name, generator, is_seeded=True)
            seed = xxh3_128_digest(gift.given.id + ticket.place) if shares_inputs else b""
            gifts[name] = gift._replace(seed=seed)
    return gifts


@contextlib.contextmanager
def forking_in(its: Batch) -> Iterator[None]:
    token = batch.set(its)
    try:
        yield
    finally:
        batch.reset(token)


def close_batch(parent: Caller, its: Batch) -> None:
    with parent.session.lock:
        parent.ledger.close_batch(its)
