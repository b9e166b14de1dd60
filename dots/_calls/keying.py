"""The key of a call: its function's recipe, and its arguments."""

import inspect
import sys
import types
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from dots._calls import projects
from dots._calls.options import Options
from dots._calls.session import Caller
from dots._code.package import Code
from dots._footprints.former import may_start_programs
from dots._keys import sketches, views
from dots._keys.data import ATOMS, Encoder, Unkeyable, digest, digests, plain
from dots._protocol import limits
from dots._protocol.messages import Address, Call, Former, Value
from dots._values import pickling
from dots._values.puts import Put

_SMALL_BYTES = 4096
_PATTERNS = 256
_NO_SHAPE = plain(((), None))[:-1]  # What comes before the values, if the shape is empty.
_NOTHING = Value(b"")
_NAMED = 16  # Arguments, for `history why`.
_GENERATORS = 1024  # Remembered, to tell when two forks get one.
_NOT_PLAIN = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.FORWARDREF


class Argument(NamedTuple):
    value: object
    encoded: bytes
    code: list[Any]
    large: bool
    size_bytes: int = 0


class Stem(Struct, gc=False):
    """All that goes into a key but the encoded arguments."""

    name: bytes
    recipe: bytes  # As format 2 had it.
    more: bytes
    sure: bool

    def complete(self, encoded: bytes) -> tuple[bytes, bytes, Former]:
        """The key, the lineage, and what format 2 had for the key."""
        former, lineage = digest(self.recipe, encoded), xxh3_128_digest(self.name + encoded)
        return digest(former, self.more), lineage, Former(former, former, self.sure)


class Pattern(Struct, eq=False):
    """What the forks of one function with one set of options have in common."""

    function: Callable[..., Any]
    options: Options
    code: Code
    stem: Stem
    call: Call  # Without a key or arguments.
    count: int  # Of the arguments, if that many in order are all that it takes. If not, -1.
    site: Any = None  # See sites.py.
    silent: bool | None = None  # See graphs.py.

    def key_plain(self, values: tuple[Any, ...]) -> "Keyed":
        """For `count` plain values."""
        if are_small(values):
            return self.key_small(values)
        arguments = _encode(self.call.function, values, Encoder())
        encoded, checksums = _encode_others((), arguments, {})
        keys, parameters = self.stem.complete(encoded), self.call.parameters
        return Keyed(self, *keys, _sketch(self, values), parameters, checksums)

    def key_small(self, values: tuple[Any, ...]) -> "Keyed":
        encoded = _NO_SHAPE + (dumped := plain(values))
        checksums = tuple(map(zlib.crc32, map(plain, values[:_NAMED])))
        key, lineage, former = self.stem.complete(encoded)
        sketch = xxh3_128_digest(dumped)
        return Keyed(self, key, lineage, former, sketch, self.call.parameters, checksums)

    def keys_of_small(self, calls: list[tuple[Any, ...]]) -> tuple[list[bytes], list[bytes]]:
        """The keys of many calls, and what format 2 had for them."""
        start, more = self.stem.recipe + _NO_SHAPE, self.stem.more
        formers = digests([start + each for each in map(plain, calls)])
        return digests([each + more for each in formers]), formers


class Keyed(Struct):
    pattern: Pattern
    key: bytes
    lineage: bytes
    former: Former
    sketch: bytes  # Empty unless the arguments are plain.
    parameters: tuple[str, ...]
    checksums: tuple[int, ...]
    arguments: list[Argument] | None = None  # None if plain pickle will do for them.
    per_context: bool = False
    files: tuple[str, ...] = ()  # See `Call.files`.
    has_files: bool = False
    copies_files: bool = False  # Packing the arguments would.

    def address(self) -> Address:
        call = self.pattern.call
        return Address(self.key, call.function, self.lineage, call.recipe, self.former)


def pattern_of(
    parent: Caller, roots: tuple[Any, ...], options: Options, name: str | None, owner: object = None
) -> Pattern:
    """`roots` are a plain function and the code in its arguments. It may apply an `owner`."""
    session, which = parent.session, (id(parent.place), options, name, *map(id, roots))
    pattern: Pattern | None = session.patterns.get(which)
    if pattern and pattern.code.is_current(parent.place):
        return pattern
    function = roots[0]
    name = name or function_name(function, parent)
    code = session.packer.code(roots, parent.place, shares_files=not options.checkpoint)
    reach = code.reach
    recipe, sure = reach.recipe, reach.sure
    if options.version is not None:
        module = getattr(function if owner is None else owner, "__module__", None)
        project = projects.of_module(module or "__main__", session.job)
        more = digest(plain(project), reach.more_data)
        recipe = digest(plain((name, options.version))) + reach.data + more
        sure &= not project or session.job.at_home
    more = recipe[32:] + (plain(options.ignore_files) if options.ignore_files else b"")
    shared = options.checkpoint and not reach.per_context
    call = Call(code.id, code.id, code.id, name, code.id, _NOTHING, _NOTHING, shared)
    call.retries, call.timeout_s = options.retries, options.timeout
    call.resources, call.cores = options.needs(), options.cores
    call.random, call.recipe = reach.random, recipe
    call.max_age_s, call.ignored = options.max_age, options.ignore_files
    call.ignored_variables = options.ignore_env
    call.starts_programs = may_start_programs(reach.libraries, reach.attributes)
    count = _count_of(function)
    call.parameters = function.__code__.co_varnames[: max(0, min(count, _NAMED))]
    if len(session.patterns) >= _PATTERNS:
        session.patterns.clear()
    stem = Stem(plain(name), recipe[:32], more, sure)
    pattern = session.patterns[which] = Pattern(function, options, code, stem, call, count)
    return pattern


def key_call(
    parent: Caller,
    name: str | None,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Keyed:
    """For a plain function."""
    if not kwargs and len(args) == _count_of(function) and are_small(args):
        return pattern_of(parent, (function,), options, name).key_small(args)
    shape, names, values = normalize(function, args, kwargs)
    owner, names = args[0] if function is _apply else None, names[:_NAMED]
    if are_small(values):
        pattern = pattern_of(parent, (function,), options, name, owner)
        keys = pattern.stem.complete(plain((shape, values)))
        checksums = tuple(map(zlib.crc32, map(plain, values[:_NAMED])))
        return Keyed(pattern, *keys, _sketch(pattern, values), names, checksums)
    encoder = Encoder(shares_files=not options.checkpoint)
    arguments = _encode(name or function_name(function, parent), values, encoder)
    found = {id(function): function} | {id(c): c for each in arguments for c in each.code}
    encoded, checksums = _encode_others(shape, arguments, {x: n for n, x in enumerate(found)})
    pattern = pattern_of(parent, tuple(found.values()), options, name, owner)
    stem, reach = replace(pattern.stem), pattern.code.reach
    if encoder.files:
        stem.more += plain([name for name, _ in encoder.files])
        stem.sure &= not reach.reads_names
    sketch = b"" if any(each.large for each in arguments) else _sketch(pattern, values)
    for identities in (_references(encoder, pattern.code), views.layout(encoder.arrays)):
        if identities:
            stem.more, stem.sure = stem.more + plain(identities), False
            arguments = [each._replace(large=False) for each in arguments]
    keyed = Keyed(pattern, *stem.complete(encoded), sketch, names, checksums, arguments)
    keyed.per_context, keyed.has_files = encoder.per_context, bool(encoder.files)
    if encoder.files:
        keyed.copies_files = any(copies for _, copies in encoder.files)
        keyed.files = tuple(
            each._dots_name() if hasattr(type(each), "_dots_name") else ""
            for each in values[:_NAMED]
        )
    generators = encoder.generators + encoder.inner_generators * reach.draws
    if generators := generators + encoder.seed_sequences * ("spawn" in reach.attributes):
        _warn_of_one_generator(parent, pattern.call.function, generators, keyed.lineage)
    return keyed


def are_small(values: tuple[Any, ...]) -> bool:
    return ATOMS.issuperset(map(type, values)) and sum(map(sys.getsizeof, values)) < _SMALL_BYTES


def _sketch(pattern: Pattern, values: tuple[Any, ...]) -> bytes:
    found = len(values) == pattern.count and sketches.sketch(values)
    return found.name if found else b""


def _encode_others(
    shape: tuple[str, ...], arguments: list[Argument], numbers: dict[int, int]
) -> tuple[bytes, tuple[int, ...]]:
    """`numbers` are those of the code in them, by its id."""
    numbered = [(each.encoded, [numbers[id(c)] for c in each.code]) for each in arguments]
    return plain((shape, numbered)), tuple(zlib.crc32(each.encoded) for each in arguments[:_NAMED])


def _count_of(function: Callable[..., Any]) -> int:
    code = function.__code__
    return -1 if code.co_kwonlyargcount or code.co_flags & _NOT_PLAIN else code.co_argcount


def as_plain(
    function: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """A bound method, a partial or a callable object holds data, so it becomes an argument."""
    if type(function) is types.FunctionType:
        return function, args
    if type(function) is types.MethodType and type(function.__func__) is types.FunctionType:
        return function.__func__, (function.__self__, *args)
    return _apply, (function, *args)


def as_given(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    return args[1:] if function is _apply else args


def _apply(function: Callable[..., Any], /, *args: object, **kwargs: object) -> object:
    return function(*args, **kwargs)


def function_name(function: Callable[..., Any], parent: Caller) -> str:
    module = getattr(function, "__module__", None) or type(function).__module__
    if module == "__main__":
        module = parent.session.job.name or module
    return f"{module}.{getattr(function, '__qualname__', type(function).__qualname__)}"[:1000]


def unpicklable(name: str, error: Exception) -> Exception:
    advice = "pass plain data, and create such objects inside the thread"
    return pickling.unpicklable(f"an argument of {name}", error, advice)


def normalize(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[Any, ...]]:
    """Gives `f(1)` and `f(n=1)` one form: a shape, and values with their names.

    The shape is empty if each parameter has a value.
    """
    count = _count_of(function)
    if len(args) == count and not kwargs:
        return (), function.__code__.co_varnames[:count], args
    if len(args) < count and (in_order := _in_order(function, count, args, kwargs)):
        return (), function.__code__.co_varnames[:count], in_order
    # A decorator may treat keywords differently from the function under it.
    signature = inspect.signature(function, follow_wrapped=False, **_UNEVALUATED)
    try:
        given = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise TypeError(f"{function.__qualname__}(): {error}") from None
    shape: list[str] = []
    values: list[tuple[str, Any]] = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            shape.append(f"*{len(given.get(name, ()))}")
            values += [(f"{name}[{n}]", each) for n, each in enumerate(given.get(name, ()))]
        elif parameter.kind is parameter.VAR_KEYWORD:
            shape += [f"={keyword}" for keyword in given.get(name, ())]
            values += [(ascii(k)[1:-1][:100], each) for k, each in given.get(name, {}).items()]
        elif name in given or type(parameter.default) in ATOMS:
            values.append((name, given.get(name, parameter.default)))
        else:
            shape.append(f"-{name}")
    return tuple(shape), tuple(name for name, _ in values), tuple(each for _, each in values)


def _in_order(
    function: Callable[..., Any], count: int, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """Empty unless each parameter gets one value, and the defaults among those are atoms."""
    code, defaults, used = function.__code__, function.__defaults__ or (), 0
    for index in range(len(args), count):
        if (name := code.co_varnames[index]) in kwargs and index >= code.co_posonlyargcount:
            args, used = (*args, kwargs[name]), used + 1
        elif count - index <= len(defaults) and type(defaults[index - count]) in ATOMS:
            args = *args, defaults[index - count]
        else:
            return ()
    return args if used == len(kwargs) and "__signature__" not in vars(function) else ()


def _encode(name: str, values: Sequence[object], encoder: Encoder) -> list[Argument]:
    arguments = []
    for value in values:
        if type(value) is Put:
            arguments.append(Argument(value, value.encoded, value.code, large=False))
            encoder.files += value._dots_files()
            continue
        before = encoder.size_bytes
        try:
            encoded = encoder.encode(value)
        except Unkeyable as error:
            raise unpicklable(name, error) from None
        size_bytes = encoder.size_bytes - before
        large = size_bytes >= limits.INLINE_BYTES
        arguments.append(Argument(value, encoded, encoder.code, large, size_bytes))
    # Arguments that share an object must be pickled together, so that they still share it.
    return [each._replace(large=False) for each in arguments] if encoder.shared else arguments


def _references(encoder: Encoder, code: Code) -> list[tuple[int, object]]:
    """Which objects in the arguments are the very ones that the globals hold."""
    known = code.reach.references if encoder.individuals else {}
    return [(n, known[id(x)]) for n, x in enumerate(encoder.individuals) if id(x) in known]


class _Generators(dict[int, tuple[Any, bytes, bytes]]):
    """Those that a parent has given to forks, by id, each with its state and the call."""


def _warn_of_one_generator(parent: Caller, name: str, generators: list[Any], call: bytes) -> None:
    """A plain call would have moved it on, so that the next one drew other numbers."""
    given = parent.part(_Generators)
    for generator in generators:
        state = Encoder().encode(generator)
        _, before, to_call = given.pop(id(generator), (None, None, None))
        given[id(generator)] = generator, state, call
        if before == state and to_call != call:
            text = (
                f"forks of {name} get copies of one {type(generator).__name__} in one state, and "
                "would draw the same numbers; give each its own seed, or a generator from `spawn`"
            )
            parent.session.warn(text)
    while len(given) > _GENERATORS:
        del given[next(iter(given))]
