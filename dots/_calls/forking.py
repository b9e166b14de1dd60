"""Turns a function and its arguments into a call, and forks it."""

import pickle
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import context
from dots._calls.keying import (
    Keyed,
    Stem,
    are_small,
    as_given,
    as_plain,
    encode_small,
    function_name,
    is_positional,
    key_call,
    unpicklable,
)
from dots._calls.options import Options
from dots._calls.session import Caller, Fork, Origin, OsWaiter
from dots._code.package import Code
from dots._errors import DotsError
from dots._frames.waits import AllOf
from dots._keys import seeds
from dots._keys.data import ATOMS, digest, plain
from dots._protocol.messages import Call, GangRank, Value
from dots._values.pickling import Packed, Pickler
from dots._values.puts import Put

_NO_ARGUMENTS = Value(b"")
_PATTERNS = 64
_REUSE_S = 3.0
_OFTEN = 64  # After this many forks, their code no longer rides with each.
_FORK_BYTES = 1024  # What a fork costs in memory, beyond its pickles.
_DISK_PER_MEMORY = 64  # A backlog may take this many times more disk than memory.


class Pattern(Struct):
    """What the forks of one function with one set of options have in common."""

    function: Callable[..., Any]
    options: Options
    code: Code
    stem: Stem
    call: Call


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
    if parent.forks_too_fast() and not gang_rank:  # Half a gang cannot finish.
        _throttle(parent)
    if parent.borrowed:
        session.reclaim_globals(parent)
    usual = not (kwargs or gang_rank or name)
    pattern = session.patterns.get((id(function), id(options), len(args))) if usual else None
    if pattern and are_small(args) and pattern.code.is_current(parent.place):
        return _fork_like(pattern, parent, args)
    name = name or function_name(function, parent)
    stored_bytes, given = session.store.new_bytes, function
    function, args = as_plain(function, args)
    keyed = key_call(parent, name, function, options, args, kwargs)
    address, code = keyed.address, keyed.code
    key, shared = address.scope, options.checkpoint and not keyed.per_context
    if (
        code.reach.global_generator
        and not code.reach.seeds
        and (own := parent.reach())
        and own.seeds
    ):
        session.warn(seeds.lost_seed(parent.address.function, name))
    if shared and address.recipe not in session.described:
        session.describe(address, code.reach.parts, options.version, sparingly=True)
    code.forks += 1
    if code.forks == _OFTEN and session.is_connected():
        session.packer.set_apart(code)
    call = Call(key, key, key, name, code.id, code.packed.value, _NO_ARGUMENTS, shared)
    call.retries, call.timeout_s = options.retries, options.timeout
    call.resources, call.gang_rank, call.random = options.resources, gang_rank, code.reach.random
    call.recipe, call.former, call.lineage = address.recipe, address.former, address.lineage
    call.parameters, call.checksums = keyed.parameters, keyed.checksums
    call.max_age_s, call.ignored = options.max_age, options.ignore_files
    usual &= code.forks >= _OFTEN and function is given and not code.reach.global_generator
    if usual and keyed.arguments is None and is_positional(function, len(args)):
        if len(session.patterns) >= _PATTERNS:
            session.patterns.clear()
        pattern = Pattern(function, options, code, keyed.stem, replace(call))
        session.patterns[id(function), id(options), len(args)] = pattern
    _add_surroundings(call, parent, code, options)
    local = context.local_call.get()
    origin = Origin(function, options, (args, kwargs), code.reach.individuals, local)
    if keyed.arguments is None:
        call.arguments = Value(pickle.dumps((args, kwargs), 5))
        return start(parent, call, code.packed, origin)
    origin.shown = tuple(map(_Outline.of, args)), {k: _Outline.of(v) for k, v in kwargs.items()}
    if keyed.copies_files and shared and (reused := _reuse(parent, call, code.packed, origin)):
        return reused
    puts: dict[int, Put] = {}
    packed = _pack(parent, keyed, args, kwargs, puts)
    call.arguments, disk_bytes = packed.value, session.store.new_bytes - stored_bytes
    return start(parent, call, (code.packed, packed, puts), origin, disk_bytes)


def _fork_like(pattern: Pattern, parent: Caller, args: tuple[Any, ...]) -> Fork:
    """The short way, for a function that is forked often, and with small values alone."""
    call, code = replace(pattern.call), pattern.code
    encoded, call.checksums = encode_small((), args)
    call.key, call.lineage, call.former = pattern.stem.complete(encoded)
    call.scope, call.arguments = call.key, Value(pickle.dumps((args, {}), 5))
    _add_surroundings(call, parent, code, pattern.options)
    local = context.local_call.get()
    origin = Origin(pattern.function, pattern.options, (args, {}), code.reach.individuals, local)
    return start(parent, call, code.packed, origin)


def _add_surroundings(call: Call, parent: Caller, code: Code, options: Options) -> None:
    """Equal calls in other folders or environments are other threads, with their own footprints."""
    call.variables, call.emptied = parent.variables(), parent.emptied()
    call.for_checkpoint = not call.shared and parent.saves_footprint()
    uid = call.key + code.folder + options.encoded
    call.uid = xxh3_128_digest(uid + plain(call.variables) if call.variables else uid)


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


def start(parent: Caller, call: Call, pins: object, origin: Origin, disk_bytes: int = 0) -> Fork:
    weight_bytes = _FORK_BYTES + len(call.code.data) + len(call.arguments.data)
    fork = Fork(parent, call, pins, weight_bytes + disk_bytes // _DISK_PER_MEMORY, origin)
    with parent.session.lock:
        parent.session.client.fork(fork)
    return fork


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


def _pack(
    parent: Caller,
    keyed: Keyed,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    puts: dict[int, Put],
) -> Packed:
    """A large argument is put by itself, so that forks which repeat it share one copy."""
    session, reach = parent.session, keyed.code.reach
    store, shares_files = session.store, reach.shares_files
    try:
        for value, encoded, code, large in keyed.arguments or ():
            if large:
                name = encoded + (keyed.code.id if code else b"") + plain(list(map(id, code)))
                put = session.puts.get(name)
                if put is None:
                    alone = Pickler(store, shares_files=shares_files).pack(value)
                    put = session.puts[name] = Put(alone, encoded, code, store)
                puts[id(value)] = put
        if puts:
            args = tuple(puts.get(id(each), each) for each in args)
            kwargs = {name: puts.get(id(each), each) for name, each in kwargs.items()}
        pickler = Pickler(store, shares_files=shares_files, individuals=lambda: reach.individuals)
        return pickler.pack((args, kwargs))
    except DotsError:
        raise
    except Exception as error:
        raise unpicklable(keyed.address.function, error) from None
