"""The key of a call: its function's recipe, and its arguments."""

import inspect
import sys
import types
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from xxhash import xxh3_128_digest

from dots._calls import projects
from dots._calls.options import Options
from dots._calls.session import Caller
from dots._code.package import Code
from dots._keys import views
from dots._keys.data import ATOMS, Encoder, Unkeyable, digest, plain
from dots._protocol import limits
from dots._protocol.messages import Address, Former
from dots._values.puts import Put

_SMALL_BYTES = 4096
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


class Keyed(Struct):
    address: Address  # Its scope is the key.
    stem: Stem
    code: Code
    arguments: list[Argument] | None  # None if they are all small atoms.
    parameters: tuple[str, ...]
    checksums: tuple[int, ...]
    per_context: bool
    copies_files: bool  # Packing the arguments would.


def key_call(
    parent: Caller,
    name: str,
    function: Callable[..., Any],
    options: Options,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Keyed:
    """For a plain function."""
    shape, names, values = _normalize(function, args, kwargs)
    roots: tuple[Any, ...] = (function,)
    arguments = encoder = None
    shares_files = not options.checkpoint
    if are_small(values):
        encoded, checksums = encode_small(shape, values)
    else:
        encoder = Encoder(shares_files=shares_files)
        arguments = _encode(name, values, encoder)
        found = {id(function): function} | {id(c): c for each in arguments for c in each.code}
        roots, numbers = tuple(found.values()), {key: n for n, key in enumerate(found)}
        numbered = [(each.encoded, [numbers[id(c)] for c in each.code]) for each in arguments]
        encoded = plain((shape, numbered))
        checksums = tuple(zlib.crc32(each.encoded) for each in arguments[:_NAMED])
    code = parent.session.packer.code(roots, parent.place, shares_files=shares_files)
    reach = code.reach
    recipe, sure, per_context = reach.recipe, reach.sure, reach.per_context
    if options.version is not None:
        job = parent.session.job
        owner = args[0] if function is _apply else function
        project = projects.of_module(getattr(owner, "__module__", None) or "__main__", job)
        more = digest(plain(project), reach.more_data)
        recipe = digest(plain((name, options.version))) + reach.data + more
        sure &= not project or job.at_home
    more = recipe[32:]
    copies_files = False
    if options.ignore_files:
        more += plain(options.ignore_files)
    if encoder is not None and arguments is not None:
        per_context |= encoder.per_context
        if encoder.files:
            more += plain([name for name, _ in encoder.files])
            sure &= not reach.reads_names
            copies_files = any(copies for _, copies in encoder.files)
        if references := _references(encoder, code):
            more, sure = more + plain(references), False
            arguments = [each._replace(large=False) for each in arguments]
        if layout := views.layout(encoder.arrays):
            more, sure = more + plain(layout), False
            arguments = [each._replace(large=False) for each in arguments]
    stem = Stem(plain(name), recipe[:32], more, sure)
    key, lineage, former = stem.complete(encoded)
    if encoder is not None:
        generators = encoder.generators + encoder.inner_generators * reach.draws
        if generators := generators + encoder.seed_sequences * ("spawn" in reach.attributes):
            _warn_of_one_generator(parent, name, generators, lineage)
    address = Address(key, name, lineage, recipe, former)
    return Keyed(
        address, stem, code, arguments, names[:_NAMED], checksums, per_context, copies_files
    )


def are_small(values: tuple[Any, ...]) -> bool:
    return ATOMS.issuperset(map(type, values)) and sum(map(sys.getsizeof, values)) < _SMALL_BYTES


def encode_small(shape: tuple[str, ...], values: tuple[Any, ...]) -> tuple[bytes, tuple[int, ...]]:
    """Also gives each value's checksum."""
    return plain((shape, values)), tuple(map(zlib.crc32, map(plain, values[:_NAMED])))


def is_positional(function: Callable[..., Any], count: int) -> bool:
    """Whether that many arguments give each of a plain function's parameters its value."""
    code = function.__code__
    return count == code.co_argcount and not (code.co_kwonlyargcount or code.co_flags & _NOT_PLAIN)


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


def unpicklable(name: str, error: Exception) -> TypeError:
    return TypeError(
        f"cannot pickle an argument of {name}: {error}; pass plain data, and create such objects "
        "inside the thread"
    )


def _normalize(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[Any, ...]]:
    """Gives `f(1)` and `f(n=1)` one form: a shape, and values with their names.

    The shape is empty if each parameter has a value.
    """
    if not kwargs and is_positional(function, len(args)):
        return (), function.__code__.co_varnames[: len(args)], args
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
        large = encoder.size_bytes - before >= limits.INLINE_BYTES
        arguments.append(Argument(value, encoded, encoder.code, large))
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
