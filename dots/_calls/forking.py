"""Turns a function and its arguments into a call, and forks it."""

import contextlib
import os
import pickle
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import context
from dots._calls.keying import (
    Keyed,
    Pattern,
    as_given,
    as_plain,
    function_name,
    key_call,
    unpicklable,
)
from dots._calls.options import Options
from dots._calls.session import Caller, Fork, LocalCall, Origin, OsWaiter, Session
from dots._errors import DotsError
from dots._frames.waits import AllOf
from dots._keys import seeds, sketches
from dots._keys.data import ATOMS, digest, plain
from dots._os.variables import Changes
from dots._protocol.messages import Call, GangRank, Value
from dots._values.pickling import Packed, Pickler
from dots._values.puts import Put

_REUSE_S = 3.0
_OFTEN = 64  # After this many forks, their code no longer rides with each.
_FORK_BYTES = 1024  # What a fork costs in memory, beyond its pickles.
_DISK_PER_MEMORY = 64  # A backlog may take this many times more disk than memory.
_OUTLINED_BYTES = 512
_SLOW_CHECK_S = 0.005
_SLOW_CHECKS = 16


# The variables and the local call. Equal calls in other environments are other threads, with their
# own footprints.
Surroundings = tuple[Changes, LocalCall | None]


def fork_call(
    parent: Caller,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    gang_rank: GangRank | None = None,
    name: str | None = None,
) -> Fork:
    session = parent.session
    if session.serial:
        name = name or function_name(function, parent)
        return session.call_plainly(parent, name, function, options, args, kwargs)
    get_ready(parent, may_wait=not gang_rank)  # Half a gang cannot finish.
    fork = prepare(parent, function, options, args, kwargs, name)[1]
    if fork.call and fork.outcome is None:
        fork.call.gang_rank = gang_rank
        send(fork)
    return fork


def get_ready(parent: Caller, *, may_wait: bool = True) -> None:
    if may_wait and parent.forks_too_fast():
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
) -> tuple[Keyed, Fork]:
    """The fork is yet to be sent, unless it has an outcome."""
    session = parent.session
    if type(function) is not types.FunctionType:
        name = name or function_name(function, parent)
        function, args = as_plain(function, args)
    stored_bytes = session.store.new_bytes
    keyed = key_call(parent, name, function, options, args, kwargs)
    announce(parent, keyed.pattern)
    surroundings = parent.variables(), context.local_call.get()
    fork = draft(parent, keyed, surroundings, args, kwargs)
    if keyed.arguments is None:
        return keyed, fork
    call, origin = fork.call, fork.origin
    assert call is not None
    origin.shown = tuple(map(_Outline.of, args)), {k: _Outline.of(v) for k, v in kwargs.items()}
    if keyed.copies_files and call.shared and (reused := _reuse(parent, call, fork.pins, origin)):
        return keyed, reused
    puts: dict[int, Put] = {}
    packed = _pack(parent, keyed, args, kwargs, puts)
    call.arguments, fork.pins = packed.value, (fork.pins, packed, puts)
    if call.shared and not call.kept_arguments():
        call.outline = _outline(parent, keyed)
    disk_bytes = session.store.new_bytes - stored_bytes
    fork.weight_bytes += len(call.arguments.data) + disk_bytes // _DISK_PER_MEMORY
    return keyed, fork


def announce(parent: Caller, pattern: Pattern) -> None:
    """Does what is due when a function is forked. It may wait for the Commander."""
    session, code, call = parent.session, pattern.code, pattern.call
    reach = code.reach
    if reach.global_generator and not reach.seeds and (own := parent.reach()) and own.seeds:
        session.warn(seeds.lost_seed(parent.address.function, call.function))
    if call.shared and call.recipe not in session.described:
        session.describe(call.address(), reach.parts, pattern.options.version, sparingly=True)
    code.forks += 1
    if code.forks == _OFTEN and session.is_connected():
        session.packer.set_apart(code)
    elif code.forks == _SLOW_CHECKS and reach.watch.contents:
        _warn_of_large_globals(session, pattern)


def draft(
    parent: Caller,
    keyed: Keyed,
    surroundings: Surroundings,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Fork:
    """It waits for nothing. Only arguments that plain pickle will do for are packed."""
    pattern = keyed.pattern
    call, code, options = replace(pattern.call), pattern.code, pattern.options
    call.key = call.scope = keyed.key
    call.lineage, call.former, call.code = keyed.lineage, keyed.former, code.packed.value
    call.parameters, call.checksums, call.files = keyed.parameters, keyed.checksums, keyed.files
    call.sketch = keyed.sketch or keyed.key
    if keyed.arguments is None:
        call.arguments = Value(pickle.dumps((args, kwargs), 5))
    call.variables, local = surroundings
    if keyed.per_context or not call.shared:
        call.shared, call.for_checkpoint = False, parent.saves_footprint()
    uid = call.key + code.folder + options.encoded
    call.uid = xxh3_128_digest(uid + plain(call.variables) if call.variables else uid)
    reach = code.reach
    origin = Origin(pattern.function, options, (args, kwargs), reach.individuals, local, reach)
    return Fork(parent, call, code.packed, _weight_bytes(call), origin)


def draft_plain(
    parent: Caller, pattern: Pattern, surroundings: Surroundings, values: tuple[Any, ...]
) -> Fork:
    return draft(parent, pattern.key_plain(values), surroundings, values, {})


def send(fork: Fork) -> None:
    session = fork.parent.session
    with session.lock:
        session.client.fork(fork)


def start(parent: Caller, call: Call, pins: object, origin: Origin) -> Fork:
    send(fork := Fork(parent, call, pins, _weight_bytes(call), origin))
    return fork


def _weight_bytes(call: Call) -> int:
    return _FORK_BYTES + len(call.code.data) + len(call.arguments.data)


def _warn_of_large_globals(session: Session, pattern: Pattern) -> None:
    reach, costs = pattern.code.reach, []
    for contents in reach.watch.contents:
        started_at = time.thread_time()
        contents.unchanged()
        costs.append((time.thread_time() - started_at, contents.value))
    if (seconds := sum(cost for cost, _ in costs)) > _SLOW_CHECK_S:
        largest = max(costs, key=lambda pair: pair[0])[1]
        names = [each.name for each in reach.bindings.values() if each.value is largest]
        what = f"`{names[0]}`" if names and isinstance(names[0], str) else "its data"
        session.notify(
            f"each fork of {pattern.call.function} spends {1000 * seconds:.0f} ms to see whether "
            f"{what} has changed; pass that as an argument, through dots.put"
        )


def _reuse(parent: Caller, call: Call, pins: object, origin: Origin) -> Fork | None:
    """Asks for the recorded result first, so that files are copied only for a thread that runs."""
    session = parent.session
    if not session.reuses_first or call.key in parent.restored:
        return None
    trial = replace(call, uid=digest(call.uid), retries=0, reuse_only=True)
    fork, waiter = start(parent, trial, pins, origin), OsWaiter(parent)
    with session.lock:
        fork.in_checkpoints = False
        AllOf([fork], waiter)
    try:
        session.reuses_first = session.wait(waiter, _REUSE_S)  # If not, the slots are all busy.
    finally:
        with session.lock:
            session.client.cancel([fork])
    return fork if fork.outcome and not fork.outcome.ending else None


def _throttle(parent: Caller) -> None:
    waiter = OsWaiter(parent)
    with parent.session.lock:
        parent.check()
        if not parent.forks_too_fast():
            return
        parent.throttle(waiter)
    parent.session.wait(waiter, None)


def given_arguments(origin: Origin) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """For messages."""
    args, kwargs = origin.shown
    return as_given(origin.function, args), kwargs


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


def _outline(parent: Caller, keyed: Keyed) -> bytes:
    """The small arguments, a name for each other one, and what shows the code to be the same."""
    named: dict[str, object] = {}
    for name, (value, encoded, _, _, size_bytes) in zip(
        keyed.parameters, keyed.arguments or (), strict=False
    ):
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif type(value) is Put or size_bytes > _OUTLINED_BYTES or not _is_light(value, keyed):
            kind = "put value" if type(value) is Put else type(value).__name__
            value = f"<{kind} {encoded.hex()[:8]}>"
        named[name] = value
    roots = keyed.pattern.code.reach.roots[1:]
    with contextlib.suppress(Exception):
        outline = (), named, keyed.pattern.call.recipe, roots
        return Pickler(parent.session.store).pack(outline, 2**62).value.data
    return b""


def _is_light(value: object, keyed: Keyed) -> bool:
    """Whether it surely holds no file to copy."""
    return not keyed.has_files or sketches.is_fixed((value,)) is not None


def _pack(
    parent: Caller,
    keyed: Keyed,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    puts: dict[int, Put],
) -> Packed:
    """A large argument is put by itself, so that forks which repeat it share one copy."""
    session, reach = parent.session, keyed.pattern.code.reach
    store, shares_files = session.store, reach.shares_files
    for value, encoded, code, large, _ in keyed.arguments or ():
        if large:
            name = encoded + (keyed.pattern.code.id if code else b"") + plain(list(map(id, code)))
            put = session.puts.get(name)
            if put is None:
                with _explaining(keyed.pattern):
                    alone = Pickler(store, shares_files=shares_files).pack(value)
                put = session.puts[name] = Put(alone, encoded, code, store)
            puts[id(value)] = put
    if puts:
        args = tuple(puts.get(id(each), each) for each in args)
        kwargs = {name: puts.get(id(each), each) for name, each in kwargs.items()}
    return pack_arguments(parent, keyed.pattern, args, kwargs)


def pack_arguments(
    parent: Caller, pattern: Pattern, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Packed:
    reach, store = pattern.code.reach, parent.session.store
    pickler = Pickler(store, shares_files=reach.shares_files, individuals=lambda: reach.individuals)
    with _explaining(pattern):
        return pickler.pack((args, kwargs))


@contextlib.contextmanager
def _explaining(pattern: Pattern) -> Iterator[None]:
    try:
        yield
    except DotsError:
        raise
    except Exception as error:
        raise unpicklable(pattern.call.function, error) from None
