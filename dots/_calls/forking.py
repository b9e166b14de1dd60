"""Turns a function and its arguments into a frame, and sends that frame's call."""

import contextlib
import os
import pickle
import sys
import types
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from dots._calls import context, identifying
from dots._calls.callees import Callee, callee_of, function_name
from dots._calls.identifying import needs_ticket, number
from dots._calls.keyers import SMALL_BYTES, are_small, unpicklable
from dots._calls.keying import KeyedCall, key_call
from dots._calls.options import Options
from dots._calls.session import Caller, CallFrame, OsWaiter
from dots._calls.signatures import as_plain
from dots._errors import DotsError
from dots._frames.waits import AllOf
from dots._keys import plain_data
from dots._keys.data import ATOMS, digest, plain
from dots._protocol import limits
from dots._protocol.messages import Call, GangRank, Template
from dots._values.pickling import Packed, Pickler
from dots._values.puts import Put

FORK_BYTES = 1024  # What a fork costs in memory, beyond its pickles.
_REUSE_S = 3.0
_DISK_PER_MEMORY = 64  # A backlog may take this many times more disk than memory.
_OUTLINED_BYTES = 512


def fork_call(
    parent: Caller,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    gang_rank: GangRank | None = None,
    name: str | None = None,
) -> CallFrame:
    if parent.session.serial:
        name = name or function_name(function, parent)
        return parent.session.call_plainly(parent, name, function, options, args, kwargs)
    if parent.borrowed or parent.backlog_bytes >= limits.BACKLOG_BYTES:
        get_ready(parent, may_wait=not gang_rank)  # Half a gang cannot finish.
    frame = prepare(parent, function, options, args, kwargs, name)[1]
    if gang_rank and frame.call:
        frame.call.gang_rank, frame.template = gang_rank, replace(frame.template, chunkable=False)
    if frame.outcome is None:
        send(frame)
    return frame


def fork_small_calls(
    parent: Caller, function: Callable[..., Any], options: Options, calls: list[tuple[Any, ...]]
) -> list[CallFrame] | None:
    """Forks them all after one check of the globals, if the program's calls are all that simple."""
    if parent.place is not None or parent.session.serial or parent.restored:
        return None
    values = list(chain.from_iterable(calls))
    if type(function) is not types.FunctionType or not ATOMS.issuperset(map(type, values)):
        return None
    get_ready(parent)
    callee = callee_of(parent, (function,), options, None)
    template, count = callee.template_for(parent), callee.count
    usual = {count}.issuperset(map(len, calls))
    if not usual or max(map(sys.getsizeof, values), default=0) * count >= SMALL_BYTES:
        return None
    pins, given, within = callee.code.packed, callee.provenance, context.local_call.get()
    frames = [
        CallFrame(
            parent,
            template,
            x,
            pins,
            FORK_BYTES + len(x.arguments),
            provenance=given,
            local_call=within,
        )
        for x in map(callee.keyer.small_call, calls)
    ]
    identifying.identify_all(parent, callee, frames)
    with parent.session.lock:
        parent.session.client.fork_all(frames)
    return frames


def get_ready(parent: Caller, *, may_wait: bool = True) -> None:
    """Waits until the parent's backlog has room, and its globals are its own."""
    if may_wait and parent.backlog_bytes >= limits.BACKLOG_BYTES:
        _throttle(parent)
    if parent.borrowed:
        parent.session.reclaim_globals(parent)


def prepare(
    parent: Caller,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    name: str | None = None,
) -> tuple[Callee | None, CallFrame]:
    """The frame is yet to be sent, unless it has an outcome. With files, there is no callee."""
    if type(function) is not types.FunctionType:
        name = name or function_name(function, parent)
        function, args = as_plain(function, args)
    elif not kwargs and are_small(args):
        callee = callee_of(parent, (function,), options, name)
        if callee.count == len(args):
            call = callee.keyer.small_call(args)
            frame = frame_of(parent, callee, callee.template_for(parent), call)
            may_need = callee.may_draw or parent.stateful or parent.repeated
            if may_need and needs_ticket(parent, callee.code.reach):
                identifying.identify(frame, callee, {})
            return callee, frame
    stored_bytes = parent.session.store.new_bytes
    keyed = key_call(parent, name, function, options, args, kwargs)
    callee, call, template = keyed.callee, keyed.call, keyed.callee.template_for(parent)
    if keyed.per_context:
        callee.announce_sharing(parent.session)
        template = replace(template, recordable=False, for_checkpoint=parent.saves_footprint())
    if keyed.arguments is None:
        call.arguments = pickle.dumps((args, kwargs), 5)
    frame = frame_of(parent, callee, template, call)
    if keyed.generators or keyed.copies_files or needs_ticket(parent, callee.code.reach):
        identifying.identify(frame, callee, keyed.generators)
    if keyed.arguments is None:
        return callee, frame
    if not callee.has_had_objects:
        callee.has_had_objects, values = True, (each.value for each in keyed.arguments)
        callee.check_steadiness(parent.session, zip(keyed.parameters, values, strict=False))
    frame.shown = tuple(map(_Outline.of, args)), {k: _Outline.of(v) for k, v in kwargs.items()}
    if keyed.copies_files and template.recordable and (reused := _reuse(frame, call)):
        return None, reused
    puts: dict[int, Put] = {}
    packed = _pack(parent, keyed, args, kwargs, puts)
    call.arguments, call.blobs = packed.value.data, packed.value.blobs
    frame.pins = frame.pins, packed, puts
    if template.recordable and (call.blobs or len(call.arguments) > limits.KEPT_ARGUMENT_BYTES):
        call.outline = _outline(parent, keyed)
    disk_bytes = parent.session.store.new_bytes - stored_bytes
    frame.weight_bytes += len(call.arguments) + disk_bytes // _DISK_PER_MEMORY
    return None if keyed.has_files else callee, frame


def frame_of(parent: Caller, callee: Callee, template: Template, call: Call) -> CallFrame:
    weight_bytes = FORK_BYTES + len(template.code.data) + len(call.arguments)
    frame = CallFrame(parent, template, call, callee.code.packed, weight_bytes)
    frame.provenance, frame.local_call = callee.provenance, context.local_call.get()
    return frame


def send(frame: CallFrame) -> None:
    """Makes the frame a child of the call that is running, and submits it."""
    parent = frame.parent
    client = parent.session.client
    with parent.session.lock:
        if not frame.lineage:
            number(frame)
        client.hold(frame)
        if parent.place is not None:
            parent.adopt(frame)
        if not frame.template.recordable:
            parent.name_unrecorded(frame, parent.present_address())
        client.submit(frame)


def pack_arguments(
    parent: Caller, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Packed:
    reach, store = callee.code.reach, parent.session.store
    pickler = Pickler(store, shares_memory=True, identity_objects=lambda: reach.identity_objects)
    with _explaining(callee):
        return pickler.pack((args, kwargs))


def _reuse(frame: CallFrame, call: Call) -> CallFrame | None:
    """Asks for the recorded result first, so that files are copied only for a thread that runs."""
    parent, session = frame.parent, frame.parent.session
    if not session.reuses_first or call.key + call.place in parent.restored:
        return None
    trial, waiter = replace(frame, in_checkpoints=False, ticket=None), OsWaiter(parent)
    trial.template = replace(frame.template, retries=0)
    trial.call = replace(call, name=digest(call.key, call.path()), reuse_only=True)
    send(trial)
    with session.lock:
        AllOf([trial], waiter)
    try:
        session.reuses_first = session.wait(waiter, _REUSE_S)  # If not, the slots are all busy.
    finally:
        with session.lock:
            session.client.cancel([trial])
    if trial.outcome is None or trial.outcome.ending:
        return None
    if ticket := frame.ticket:
        trial.ticket, ticket.end = ticket, trial.outcome.footprint
    return trial


def _throttle(parent: Caller) -> None:
    waiter = OsWaiter(parent)
    with parent.session.lock:
        parent.check()
        if parent.backlog_bytes < limits.BACKLOG_BYTES:
            return
        parent.throttle(waiter)
    parent.session.wait(waiter, None)


class _Outline(str):
    """Stands for an argument in a message, without keeping it alive."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{self}>"

    @classmethod
    def of(cls, value: Any) -> object:
        kind = type(value)
        small = kind in ATOMS and (kind not in (str, bytes) or len(value) < 1000)
        return value if small else cls(kind.__name__)


def _outline(parent: Caller, keyed: KeyedCall) -> bytes:
    """The small arguments, a name for each other one, and what shows the code to be the same."""
    named: dict[str, object] = {}
    for name, (value, encoded, _, _, size_bytes, _) in zip(
        keyed.parameters, keyed.arguments or (), strict=False
    ):
        may_hold_files = keyed.has_files and plain_data.is_fixed((value,)) is None
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif type(value) is Put or size_bytes > _OUTLINED_BYTES or may_hold_files:
            kind = "put value" if type(value) is Put else type(value).__name__
            value = f"<{kind} {encoded.hex()[:8]}>"
        named[name] = value
    with contextlib.suppress(Exception):
        outline = (), named, keyed.callee.template.recipe, keyed.callee.code.reach.roots[1:]
        return Pickler(parent.session.store).pack(outline, 2**62).value.data
    return b""


def _pack(
    parent: Caller,
    keyed: KeyedCall,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    puts: dict[int, Put],
) -> Packed:
    """A large argument is put by itself, so that forks which repeat it share one copy."""
    session, callee = parent.session, keyed.callee
    store = session.store
    for value, encoded, code, large, *_ in keyed.arguments or ():
        if large:
            name = encoded + (callee.code.id if code else b"") + plain(list(map(id, code)))
            put = session.puts.get(name)
            if put is None:
                with _explaining(callee):
                    alone = Pickler(store, shares_memory=True).pack(value)
                put = session.puts[name] = Put(alone, encoded, code, store)
            puts[id(value)] = put
    if puts:
        args = tuple(puts.get(id(each), each) for each in args)
        kwargs = {name: puts.get(id(each), each) for name, each in kwargs.items()}
    return pack_arguments(parent, callee, args, kwargs)


@contextlib.contextmanager
def _explaining(callee: Callee) -> Iterator[None]:
    try:
        yield
    except DotsError:
        raise
    except Exception as error:
        raise unpicklable(callee.template.function, error) from None
