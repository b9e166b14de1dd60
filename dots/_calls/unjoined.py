"""The children that a checkpoint holds: those not yet joined, which a resumed parent still owes.

A resumed parent often forks such a child again by itself, and that fork then takes its place.
"""

import contextlib
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from dots._blobs.pins import Pin
from dots._calls import context, identifying
from dots._calls.forking import FORK_BYTES, prepare, send
from dots._calls.keying import key_call
from dots._calls.options import Options
from dots._calls.session import Caller, CallFrame, LocalCall, Provenance
from dots._formats import children as old_children
from dots._protocol.messages import Call, Template, Value
from dots._values.pickling import Pickler, unpack


class SavedChild(NamedTuple):
    """Stored as a plain tuple. The code stands apart, so that a pickle holds it once for all."""

    call: bytes  # Its template and call in msgpack, without variables, which may be secrets.
    code: bytes
    code_blobs: tuple[bytes, ...]
    function: tuple[bytes, tuple[bytes, ...]]  # A `Value`, with the options too.
    error_is_taken: bool  # By a future.


class Owed(NamedTuple):
    child: SavedChild
    template: Template
    call: Call
    local: LocalCall | None
    pins: tuple[Pin, ...]


class _TakenUp(set[SavedChild]):
    """All the children that a parent has found in its checkpoints."""


def gather(parent: Caller, local: LocalCall | None) -> tuple[list[Any], list[Pin]]:
    """The children of the thread, or of one of its local calls, and what keeps their blobs."""
    store = parent.session.store
    with parent.session.lock:
        live = [(x, x.call, x.pins) for x in parent.own_children() if x.in_checkpoints]
        owed = [each for _, each in parent.owed if context.is_within(each.local, local)]
    children, pins = [each.child for each in owed], [x for each in owed for x in each.pins]
    functions: dict[tuple[int, Options], Value] = {}
    blobs: set[bytes] = set()
    for frame, call, _kept in live:
        if call is None or call.gang_rank or not context.is_within(frame.local_call, local):
            continue
        template, given = frame.template, frame.provenance
        if (which := (id(given.function), given.options)) not in functions:
            functions[which] = Value(b"")
            with contextlib.suppress(Exception):  # The call as it was forked will then do.
                functions[which], its = Pickler(store).pack((given.function, tuple(given.options)))
                pins += its
        bare = replace(template, code=Value(b""), variables=(), variant=bytes(8))
        saved = msgspec.msgpack.encode((bare, replace(call, number=0)))
        code, function = template.code, (functions[which].data, functions[which].blobs)
        children.append(SavedChild(saved, code.data, code.blobs, function, frame.observed))
        blobs.update(code.blobs + call.blobs)
    return [tuple(each) for each in children], [*pins, *(store.pin(x)[1] for x in blobs)]


def take_up(parent: Caller, children: list[Any], pins: tuple[Pin, ...]) -> None:
    """A `checkpoint=False` child waits for the parent's end, as two equal ones would both run."""
    taken_up = parent.part(_TakenUp)
    for child in map(SavedChild._make, children):
        template, call = old_children.read(child.call) or msgspec.msgpack.decode(
            child.call, type=tuple[Template, Call]
        )
        template.code = Value(child.code, child.code_blobs)
        owed = Owed(child, template, call, context.local_call.get(), pins)
        if not template.recordable:
            if child not in taken_up:  # Each of the main program's keys has them all.
                parent.owed.append((call.key, owed))
        elif call.key + call.place not in parent.restored and child not in taken_up:
            key, frame = _fork(parent, owed)
            parent.restored[key] = frame
    taken_up.update(map(SavedChild._make, children))


def fork_owed(parent: Caller) -> None:
    while parent.owed:
        _fork(parent, parent.owed.pop(0)[1])


def _fork(parent: Caller, owed: Owed) -> tuple[bytes, CallFrame]:
    """Forks it with this run's code and folder, unless the parent had given it other globals."""
    template, call, store, frame = owed.template, owed.call, parent.session.store, None
    function, options, name = print, Options(), template.function
    known, key = parent.identity_objects(even_changed=True), call.key
    with contextlib.suppress(Exception):
        function, fields = unpack(Value(*owed.child.function), store, again=True)
        options = Options(*fields)
        args, kwargs = unpack(call.packed_arguments(), store, again=True, identity_objects=known)
        keyed = key_call(parent, name, function, options, args, kwargs)
        now, before = keyed.callee.template.recipe, template.recipe
        if now[:16] != before[:16] or now[16:32] == before[16:32]:
            with identifying.repeating(parent, template, call):
                frame = prepare(parent, function, options, args, kwargs, name)[1]
            key = frame.call.key if frame.call else keyed.call.key
            if frame.outcome is None:
                send(frame)
    if frame is None:
        variables = parent.variables()
        variant = xxh3_64_digest(template.code_id + msgspec.msgpack.encode(variables))
        template = replace(template, variables=variables, variant=variant)
        frame = CallFrame(parent, template, call, owed.pins, FORK_BYTES, shown=((), {}))
        frame.provenance, frame.local_call = Provenance(function, options, known), owed.local
        frame.lineage = call.lineage  # It has its place.
        send(frame)
    frame.observed = owed.child.error_is_taken
    return key + call.place, frame
