"""Turns a function and its arguments into a keyed call, and forks it."""

import inspect
import pickle
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dots._code.package import Code
from dots._errors import DotsError
from dots._keys import stamps
from dots._keys.data import ATOMS, Encoder, Unkeyable, digest, plain
from dots._threads.options import Options
from dots._threads.parent import Parent
from dots._threads.thread import Thread
from dots._values.handles import Put
from dots._values.pickling import Packed, Pickler, pack
from dots._wire import limits
from dots._wire.messages import Call, Seat, Value

_SMALL_BYTES = 4096
_FORK_BYTES = 1024  # What a fork costs in memory, beyond its pickles.
_DISK_PER_MEMORY = 64  # A backlog may take this many times more disk than memory.
_NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.FORWARDREF


class _Argument(NamedTuple):
    value: object
    encoded: bytes
    code: list[Any]
    large: bool


class Keyed(NamedTuple):
    key: bytes
    recipe: bytes
    name: str
    code: Code
    arguments: list[_Argument] | None  # None if they are all small atoms.


def key_call(
    parent: Parent,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Keyed:
    name = function_name(function, parent)
    function, args = as_plain(function, args)
    shape, values = _normalize(function, args, kwargs)
    roots: tuple[Any, ...] = (function,)
    arguments = None
    if ATOMS.issuperset(map(type, values)) and sum(map(sys.getsizeof, values)) < _SMALL_BYTES:
        encoded = plain((shape, values))
    else:
        arguments = _encode(function, values)
        found = {id(function): function} | {id(c): c for each in arguments for c in each.code}
        roots, numbers = tuple(found.values()), {key: n for n, key in enumerate(found)}
        numbered = [(each.encoded, [numbers[id(c)] for c in each.code]) for each in arguments]
        encoded = plain((shape, numbered))
    code = parent.session.packer.code(roots, parent.place)
    # A version stands for the code, so it needs the script's name to tell two `run`s apart.
    version = options.version
    code_part = code.reach.code if version is None else digest(plain((name, version)))
    recipe = code_part + code.reach.data
    return Keyed(digest(recipe, encoded), recipe, name, code, arguments)


def fork_call(
    parent: Parent,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    seat: Seat | None = None,
) -> Thread[Any]:
    session = parent.session
    if parent.backlog_bytes >= limits.BACKLOG_BYTES and not seat:  # Half a gang cannot finish.
        session.throttle(parent)
    if parent.borrowed:
        session.reclaim_globals(parent)
    stored_bytes = session.store.new_bytes
    keyed = key_call(parent, function, options, args, kwargs)
    key, code = keyed.key, keyed.code
    _, args = as_plain(function, args)
    puts: dict[int, Put] = {}
    if keyed.arguments is None:
        packed = Packed(Value(pickle.dumps((args, kwargs), 5)))
    else:
        packed = _pack(parent, keyed, args, kwargs, puts)
    call = Call(
        digest(key, options.encoded) if options.encoded else key,
        key,
        key,
        keyed.name,
        code.id,
        code.packed.value,
        packed.value,
        options.checkpoint,
        options.retries,
        options.timeout,
        options.resources,
        code.reach.random,
        stamps.stamp((*args, *kwargs.values(), *code.files)) if options.checkpoint else b"",
        seat,
        keyed.recipe,
    )
    weight_bytes = _FORK_BYTES + len(call.code.data) + len(call.arguments.data)
    weight_bytes += (session.store.new_bytes - stored_bytes) // _DISK_PER_MEMORY
    thread: Thread[Any] = Thread(parent, call, (code.packed, packed, puts), weight_bytes)
    with session.lock:
        parent.check()
        if not options.checkpoint:
            call.uid, call.scope, occurrence = parent.name_unshared(key)
            thread._occurrence = key, occurrence
        if seat:  # A parent that reruns must not find the members of its earlier gang.
            call.uid = digest(call.uid, seat.gang)
        session.fork(thread)
    return thread


def as_plain(
    function: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A bound method, a partial or a callable object holds data, so it becomes an argument."""
    if type(function) is types.FunctionType:
        return function, args
    if type(function) is types.MethodType and type(function.__func__) is types.FunctionType:
        return function.__func__, (function.__self__, *args)
    return _apply, (function, *args)


def _apply(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    return function(*args, **kwargs)


def function_name(function: Callable[..., Any], parent: Parent) -> str:
    module = getattr(function, "__module__", None) or type(function).__module__
    if module == "__main__":
        module = parent.session.job.name or module
    return f"{module}.{getattr(function, '__qualname__', type(function).__qualname__)}"[:1000]


def _normalize(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """Gives `f(1)` and `f(n=1)` one form. The shape is empty if each parameter has a value."""
    code = function.__code__
    simple = not (kwargs or code.co_kwonlyargcount or code.co_flags & _NOT_PLAIN)
    if simple and len(args) == code.co_argcount:
        return (), args
    # A decorator may treat keywords differently from the function under it.
    signature = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{function.__qualname__}(): {error}") from None
    shape: list[str] = []
    values: list[Any] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            shape.append(f"*{len(given.get(name, ()))}")
            values += given.get(name, ())
        elif parameter.kind is parameter.VAR_KEYWORD:
            shape += [f"={keyword}" for keyword in given.get(name, ())]
            values += given.get(name, {}).values()
        elif name in given or type(parameter.default) in ATOMS:
            values.append(given.get(name, parameter.default))
        else:
            shape.append(f"-{name}")
    return tuple(shape), tuple(values)


def _encode(function: Callable[..., Any], values: Sequence[object]) -> list[_Argument]:
    encoder, arguments = Encoder(), []
    for value in values:
        if type(value) is Put:
            arguments.append(_Argument(value, value.encoded, value.code, large=False))
            continue
        before = encoder.size_bytes
        try:
            encoded = encoder.encode(value)
        except Unkeyable as error:
            raise _unpicklable(getattr(function, "__qualname__", "the call"), error) from None
        large = encoder.size_bytes - before >= limits.INLINE_BYTES
        arguments.append(_Argument(value, encoded, encoder.code, large))
    # Arguments that share an object must be pickled together, so that they still share it.
    return [each._replace(large=False) for each in arguments] if encoder.shared else arguments


def _pack(
    parent: Parent,
    keyed: Keyed,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    puts: dict[int, Put],
) -> Packed:
    """A large argument is put by itself, so that forks which repeat it share one copy."""
    session = parent.session
    try:
        for value, encoded, code, large in keyed.arguments or ():
            if large:
                name = encoded + (keyed.code.id if code else b"") + plain(list(map(id, code)))
                put = session.puts.get(name)
                if put is None:
                    put = Put(pack(value, session.store), encoded, code, session.store)
                    session.puts[name] = put
                puts[id(value)] = put
        if puts:
            args = tuple(puts.get(id(each), each) for each in args)
            kwargs = {name: puts.get(id(each), each) for name, each in kwargs.items()}
        return Pickler(session.store).pack((args, kwargs))
    except DotsError:
        raise
    except Exception as error:
        raise _unpicklable(keyed.name, error) from None


def _unpicklable(name: str, error: Exception) -> TypeError:
    return TypeError(
        f"cannot pickle an argument of {name}: {error}; pass plain data, and create such objects "
        "inside the thread"
    )
