"""The children that a checkpoint holds: those not yet joined, which a resumed parent still owes.

A resumed parent often forks such a child again by itself, and that fork then takes its place.
"""

import contextlib
from typing import Any, NamedTuple

import msgspec

from dots._blobs.pins import Pin
from dots._calls import context
from dots._calls.forking import fork_call, start
from dots._calls.keying import key_call
from dots._calls.options import Options
from dots._calls.session import Caller, Fork, LocalCall, Origin
from dots._protocol.messages import Call, Value
from dots._values.pickling import Pickler, unpack


class Child(NamedTuple):
    """Stored as a plain tuple. The code stands apart, so that a pickle holds it once for all."""

    call: bytes
    code: bytes
    code_blobs: tuple[bytes, ...]
    function: tuple[bytes, tuple[bytes, ...]]  # A `Value`, with the options too.
    error_is_taken: bool  # By a future.


class Owed(NamedTuple):
    child: Child
    call: Call
    local: LocalCall | None
    pins: tuple[Pin, ...]


class _TakenUp(set[Child]):
    """All the children that a parent has found in its checkpoints."""


def gather(parent: Caller, local: LocalCall | None) -> tuple[list[Any], list[Pin]]:
    """The children of the thread, or of one of its local calls, and what keeps their blobs."""
    store = parent.session.store
    parent.promote_all()
    with parent.session.lock:
        live = [(x.call, x.origin, x.observed, x.pins) for x in parent.children if x.in_checkpoints]
        owed = [each for _, each in parent.owed if context.is_within(each.local, local)]
    children, pins = [each.child for each in owed], [x for each in owed for x in each.pins]
    functions: dict[tuple[int, Options], Value] = {}
    blobs: set[bytes] = set()
    for call, origin, observed, _kept in live:
        if call is None or call.gang_rank or not context.is_within(origin.local, local):
            continue
        if (which := (id(origin.function), origin.options)) not in functions:
            functions[which] = Value(b"")
            with contextlib.suppress(Exception):  # The call as it was forked will then do.
                functions[which], its = Pickler(store).pack(
                    (origin.function, tuple(origin.options))
                )
                pins += its
        bare = msgspec.msgpack.encode(msgspec.structs.replace(call, code=Value(b"")))
        function = functions[which].data, functions[which].blobs
        children.append(Child(bare, call.code.data, call.code.blobs, function, observed))
        blobs.update(call.blobs())
    return [tuple(each) for each in children], [*pins, *(store.pin(x)[1] for x in blobs)]


def take_up(parent: Caller, children: list[Any], pins: tuple[Pin, ...]) -> None:
    """A `checkpoint=False` child waits for the parent's end, as two equal ones would both run."""
    taken_up = parent.part(_TakenUp)
    for child in map(Child._make, children):
        call = msgspec.msgpack.decode(child.call, type=Call)
        call.code = Value(child.code, child.code_blobs)
        owed = Owed(child, call, context.local_call.get(), pins)
        if not call.shared:
            if child not in taken_up:  # Each of the main program's keys has them all.
                parent.owed.append((call.key, owed))
        elif call.key not in parent.restored and child not in taken_up:
            thread = _fork(parent, owed)
            parent.restored[thread.key] = thread
    taken_up.update(map(Child._make, children))


def fork_owed(parent: Caller) -> None:
    while parent.owed:
        _fork(parent, parent.owed.pop(0)[1])


def _fork(parent: Caller, owed: Owed) -> Fork:
    """With this run's code and folder, unless the parent had given the child other globals."""
    call, store, thread = owed.call, parent.session.store, None
    function, options = print, Options()
    with contextlib.suppress(Exception):
        function, fields = unpack(Value(*owed.child.function), store, again=True)
        options = Options(*fields)
        known = parent.individuals(even_changed=True)
        args, kwargs = unpack(call.arguments, store, again=True, individuals=known)
        now = key_call(parent, call.function, function, options, args, kwargs).pattern.call.recipe
        if now[:16] != call.recipe[:16] or now[16:32] == call.recipe[16:32]:
            thread = fork_call(parent, function, options, args, kwargs, name=call.function)
    if thread is None:
        origin = Origin(
            function, options, ((), {}), parent.individuals(even_changed=True), owed.local
        )
        thread = start(parent, call, owed.pins, origin)
    thread.observed = owed.child.error_is_taken
    return thread
