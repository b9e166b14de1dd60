"""Forks a call that has threads among its arguments, as in `total(load(a), load(b))`.

Each thread is replaced by a gap. The other arguments and the globals are taken as they are now, and
the call then waits as a `WaitingFrame`.
"""

import types
from collections.abc import Callable
from operator import is_not
from typing import Any

from msgspec.structs import replace

from dots._calls import context, forking, identifying, joining
from dots._calls.callees import callee_of, function_name
from dots._calls.gaps import Gap, pickle_atoms
from dots._calls.inline import forking as inline
from dots._calls.keyers import unpicklable
from dots._calls.keying import generators_in, naming_code
from dots._calls.options import Options
from dots._calls.session import Caller, CallFrame, Handle
from dots._calls.signatures import as_plain, normalize
from dots._calls.waiting_frames import Waiters, WaitingFrame
from dots._errors import ThreadMisuse
from dots._keys.data import ATOMS, Encoder, States, Unkeyable
from dots._keys.origins import MISSING
from dots._protocol import messages as m
from dots._values.pickling import Packed

_DEEPEST = 100
_ATOMS_AND_GAPS = frozenset({*ATOMS, Gap})
_ATOMS_BYTES = 4096  # Larger ones may need a blob.


def fork_any(
    parent: Caller, function: inline.Forkable, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inline.AnyFrame:
    """Forks the call inline, as a thread, or as one that waits."""
    try:
        return inline.fork(function, args, kwargs) or forking.fork_call(
            parent, function.__wrapped__, function._options, args, kwargs
        )
    except ThreadMisuse as error:
        return fork(parent, function, args, kwargs, error)


def fork(
    parent: Caller,
    function: inline.Forkable,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    misuse: ThreadMisuse | None = None,
) -> inline.AnyFrame:
    """If keying the arguments has raised `misuse`, that stands unless a thread is found in them."""
    if parent.session.serial and not misuse:
        return forking.fork_call(parent, function.__wrapped__, function._options, args, kwargs)
    inputs: dict[CallFrame, Gap] = {}

    def stand_in(child: inline.AnyFrame) -> Any:
        each = inline.as_thread(child)
        each.passed_on += each not in inputs
        succeeded = each.outcome and not each.outcome.ending
        if each.parent is not parent or (succeeded and each.result is not MISSING):
            return inline.join_one(each)
        each.observed = True
        return inputs.get(each) or inputs.setdefault(each, Gap(len(inputs)))

    if not kwargs and all(issubclass(each, Handle) for each in set(map(type, args)) - ATOMS):
        args = tuple([x if type(x) in ATOMS else stand_in(x._fork) for x in args])
    elif (given := substitute(before := (args, kwargs), stand_in)) is before and misuse:
        raise misuse
    else:
        args, kwargs = given
    if not inputs:
        return fork_any(parent, function, args, kwargs)
    forking.get_ready(parent)
    frame = _prepare(parent, function.__wrapped__, function._options, args, kwargs, list(inputs))
    with parent.session.lock:
        parent.session.client.hold(frame)
        parent.adopt(frame)
        if not frame.template.recordable:
            frame.above = parent.present_address()
        frame.wait()
        if not parent.session.client.is_busy(parent) or frame.waiters.are_many_ready():
            parent.session.client.flush()
    return frame


def substitute(value: Any, replacement: Callable[[inline.AnyFrame], Any]) -> Any:
    """Copies only the lists, tuples and dicts that hold a thread."""
    copies: dict[int, Any] = {}

    def visit(value: Any, depth: int) -> Any:
        if isinstance(value, Handle):
            return replacement(value._fork)
        kind = type(value)
        named = issubclass(kind, tuple) and hasattr(kind, "_make")
        if not (kind in (list, tuple, dict) or named) or depth > _DEEPEST:
            return value
        items = value.values() if kind is dict else value
        if id(value) not in copies:
            copies[id(value)] = value
            new = [] if ATOMS.issuperset(map(type, items)) else [visit(x, depth + 1) for x in items]
            if any(map(is_not, new, items)):
                make: Any = kind._make if named else kind
                copies[id(value)] = make(zip(value, new, strict=True) if kind is dict else new)
        return copies[id(value)]

    return visit(value, 0)


def finish_waiting(parent: Caller) -> bool:
    """Waits for such calls, as a checkpoint cannot hold one. False if one has failed unseen."""
    with parent.session.lock:
        frames = [x for x in parent.own_children() if type(x) is WaitingFrame and x.in_checkpoints]
    for each in frames:
        joining.wait_for_all([each], None)
    return not any(x.outcome and x.outcome.ending and not x.observed for x in frames)


def _prepare(
    parent: Caller,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    inputs: list[CallFrame],
) -> WaitingFrame:
    name = None if type(function) is types.FunctionType else function_name(function, parent)
    function, args = as_plain(function, args)
    shape, _, values = normalize(function, args, kwargs)
    encoder = None
    if not _ATOMS_AND_GAPS.issuperset(map(type, values)):
        encoder = Encoder(states=States.OF_ARGUMENTS)
        try:
            encoder.encode(values)
        except Unkeyable as error:
            raise unpicklable(name or function_name(function, parent), error) from None
    roots = _unique(function, *encoder.code) if encoder else (function,)
    callee = stager = callee_of(parent, roots, options, name)
    if named := naming_code(callee, values):
        callee = stager = callee_of(parent, roots := (*roots, *named), options, name)
    template = callee.template_for(parent)
    if encoder and encoder.per_context:
        template = replace(template, recordable=False, for_checkpoint=parent.saves_footprint())
    # A stage needs the definitions of whatever the inputs' functions can return.
    reaches = {id(x): x for each in inputs if (x := each.provenance.reach) is not callee.code.reach}
    if reaches and (
        defined := [x for reach in reaches.values() if reach for x in reach.named_definitions]
    ):
        stager = callee_of(parent, _unique(*roots, *defined), options, name)
    objects = generators_in(function, args, kwargs) if encoder and encoder.generators else {}
    ticket = identifying.issue_for_waiting(
        parent, template.function, values, inputs, callee.code.reach, objects
    )
    is_direct = len(roots) == 1 and not shape and callee.count == len(values)
    if is_direct:
        args, kwargs = values, {}
    data = pickle_atoms(args) if is_direct and encoder is None else b""
    if 0 < len(data) < _ATOMS_BYTES:
        gapped = Packed(m.Value(data))
    else:
        gapped = forking.pack_arguments(parent, stager, args, kwargs)
    weight_bytes = forking.FORK_BYTES + len(gapped.value.data)
    return WaitingFrame(
        parent,
        template,
        None,
        callee.code.packed,
        weight_bytes,
        watchers={},
        provenance=stager.provenance,
        local_call=context.local_call.get(),
        shown=((), {}),
        lineage=ticket.lineage,
        ticket=ticket,
        shares_inputs=any(each.passed_on > 1 for each in inputs),
        alone=bool(ticket.gifts),
        given=template,
        direct=callee if is_direct else None,
        stager=stager,
        gapped=gapped,
        inputs=inputs,
        waiters=parent.part(Waiters),
    )


def _unique(*things: object) -> tuple[Any, ...]:
    return tuple({id(each): each for each in things}.values())
