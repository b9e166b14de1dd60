"""Encodes data so that values which behave alike give the same bytes in every process.

Pickles won't do: they vary with hash seeds, and with which equal strings are one object. So this
walks what pickle would, but orders sets, and lets identity count only for objects that can change.
With `a = []`, `[a, a]` and `[[], []]` differ, while `[t, t]` for a tuple is like two equal tuples.

Functions, classes and modules are not looked into. Each becomes a number, and goes into the
encoder's `code` list for `reach.py` to describe. The bytes are part of the stored format.
"""

import _thread
import contextvars
import enum
import functools
import marshal
import pickle
import sys
import threading
import types
import weakref
from _blake2 import blake2b  # `hashlib` would load OpenSSL.
from collections import deque
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from dots._blobs.folder import hash_buffer
from dots._errors import DotsError
from dots._footprints.stand_ins import original_of
from dots._keys import memmaps, padding, remade
from dots._keys.homes import process_object, sentinel
from dots._keys.origins import CodeOrigin, origin
from dots._keys.reducing import Traits, reduce, traits_of
from dots._random import kinds

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
CODE = (types.FunctionType, type, types.ModuleType, types.CodeType)
LOCKS = (_thread.LockType, _thread.RLock)
LOCALS = (contextvars.ContextVar, threading.local)
WEAK = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)

_HOLDERS = (dict, list, deque, functools.partial, types.SimpleNamespace, types.MethodType)
_EXTRA_FRAMES = 10_000
_LONG_BYTES = 256
MARSHAL_FORMAT = 2  # Later formats record which strings are interned or shared.
_IMMUTABLE_MODULES = frozenset(
    {"datetime", "decimal", "fractions", "pathlib", "pathlib._local", "re", "uuid", "zoneinfo"}
)
_VIEWS = tuple(map(type, ({}.keys(), {}.values(), {}.items())))


class Unkeyable(TypeError):
    """The value holds something that cannot be pickled."""


class TooDeep(Unkeyable):
    """The value is nested too deeply. No leniency helps, as its data would go unseen."""


class Leniency(enum.IntEnum):
    """What an encoder does with an object that cannot be pickled. The strictest raises."""

    NONE = 0
    LOCKS = 1  # All locks are alike, since a copy gets new ones.
    ALL = 2  # Whatever cannot be pickled counts as its class.


class States(enum.IntEnum):
    """Whether the states of random generators count. A fork carries them beside its key."""

    COUNT = 0
    OF_GLOBALS = 1  # Only a `SeedSequence`'s does.
    OF_ARGUMENTS = 2  # And not even that if it is unseeded.


def digest(*parts: bytes) -> bytes:
    """Hashes parts that are self-delimiting, or of fixed length."""
    return blake2b(b"".join(parts), digest_size=16).digest()


def digests(parts: list[bytes]) -> list[bytes]:
    return [blake2b(each, digest_size=16).digest() for each in parts]


def plain(value: Any) -> bytes:
    """Gives self-delimiting bytes for atoms, and for tuples and lists of them."""
    return marshal.dumps(value, MARSHAL_FORMAT)


class Encoder:
    """Encodes the values of one call or one global, and notes what it meets in them."""

    def __init__(
        self, leniency: Leniency = Leniency.NONE, *, states: States = States.COUNT
    ) -> None:
        self.code: list[Any] = []
        self.mutable = False
        self.size_bytes = 0  # Roughly what the values would take as a pickle.
        self.shared = False  # An object occurs in more than one of the values encoded.
        self.per_context = False  # A value is a way to something that others can change.
        self.changeable: list[Any] = []  # All such objects met, also so that their ids stay taken.
        self.identity_objects: list[Any] = []  # The user's objects that equal only themselves.
        self.arrays: list[Any] = []
        self.generators: list[Any] = []  # Of random numbers.
        self.max_ages: list[tuple[str, float]] = []  # Of forked functions, with their names.
        self.compiled: list[Any] = []  # They hold their globals' values until `recompile`.
        self.opaque: list[Any] = []
        self.files: list[tuple[str, bool]] = []  # See `dots.File`.
        self.leniency = leniency
        self.states = states
        self._in_library = False
        self._parts: list[bytes] = []
        self._code_numbers: dict[int, int] = {}
        self._numbers: dict[int, int] = {}
        self._first_number = 0
        self._tokens: dict[int, bytes] = {}
        self._alive: list[object] = []  # An id means nothing once its object is freed.

    def encode(self, value: object) -> bytes:
        """Returns a digest of the value, and sets `code` to the code that the value holds."""
        self._first_number, limit = len(self._numbers), sys.getrecursionlimit()
        found: Any = self.identity_objects, self.arrays, self.files, self.opaque, self.generators
        counts, size_bytes = list(map(len, found)), self.size_bytes
        try:
            return self._encode(value)
        except RecursionError:  # This takes several frames for each one that pickle takes.
            self.size_bytes = size_bytes
            for each, count in zip(found, counts, strict=True):
                del each[count:]
            sys.setrecursionlimit(limit + _EXTRA_FRAMES)
            try:
                return self._encode(value)
            except RecursionError:
                raise TooDeep("it is nested too deeply to pickle") from None
            finally:
                sys.setrecursionlimit(limit)

    def _encode(self, value: object) -> bytes:
        self.code, self._code_numbers, self._tokens, self._parts = [], {}, {}, []
        while len(self._numbers) > self._first_number:
            self._numbers.popitem()
            self.changeable.pop()
        self._add(value)
        return digest(*self._parts)

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in ATOMS:
            if kind is bytes and len(value) > _LONG_BYTES:
                self._add_buffer(b"B", value)
            elif kind is str and len(value) > _LONG_BYTES:
                self._add_buffer(b"U", value.encode("utf-8", "surrogatepass"))
            else:
                self._parts.append(plain(value))
                self.size_bytes += 8
        elif kind is list or kind is dict or kind is set:
            if self._first_sight(value):
                self._add_container(value, kind)
        elif isinstance(value, type) and (call := remade.call_for_class(value)):
            self._add_fields(b"c", *call)
        elif (kind is types.MethodType or kind is types.FunctionType) and (
            original := original_of(value)
        ) is not value:
            self._add(original)
        elif isinstance(value, CODE):
            self._add_code(value)
        elif kind is tuple or kind is frozenset or _is_immutable(value, kind):
            self._add_immutable(value, kind)
        elif kind is pickle.PickleBuffer:
            self._add_buffer(b"P", value.raw())
        elif kind is object and (named := sentinel(value)):
            self._parts.append(b"N" + plain(named))
        elif process_object(value) or (issubclass(kind, LOCALS) and not self._in_library):
            self._add_code(value)
        elif self._first_sight(value):
            self._add_object(value, kind)

    def _first_sight(self, value: object) -> bool:
        """Numbers a changeable object. For one that was seen before, it adds that number."""
        number = self._numbers.get(id(value))
        if number is not None:
            self.shared |= number < self._first_number
            self._parts.append(b"@" + plain(number - self._first_number))
            return False
        self._numbers[id(value)] = len(self._numbers)
        self.changeable.append(value)
        return True

    def _add_immutable(self, value: Any, kind: type) -> None:
        """Adds one token for the value, so that equal values need not be one object."""
        if token := self._tokens.get(id(value)):
            self._parts.append(token)
            return
        start, mutables = len(self._parts), len(self._numbers)
        if kind is tuple:
            self._add_items(value)
        elif kind is frozenset:
            self._parts.append(b"Z")
            self._add_items(_ordered(value))
        else:
            self._add_reduced(value, kind)
        token = b"#" + digest(*self._parts[start:])
        self._parts[start:] = [token]
        if mutables == len(self._numbers):
            self._tokens[id(value)] = token
            self._alive.append(value)

    def _add_container(self, value: Any, kind: type) -> None:
        self.mutable = True
        if kind is list:
            self._parts.append(b"L")
            self._add_items(value)
        elif kind is dict:
            self._parts.append(b"D")
            self._add_items(list(value))
            self._add_items(list(value.values()))
        else:
            self._parts.append(b"E")
            self._add_items(_ordered(value))

    def _add_items(self, items: Collection[object]) -> None:
        if ATOMS.issuperset(map(type, items)):
            try:
                self._add_buffer(b"A", plain(items))
                return
            except ValueError:  # An item is over marshal's 2 GiB.
                pass
        self._parts.append(b"I" + plain(len(items)))
        for item in items:
            self._add(item)

    def _add_buffer(self, tag: bytes, data: bytes | bytearray | memoryview) -> None:
        self.size_bytes += len(data)
        if tag == b"A" and len(data) <= _LONG_BYTES:
            self._parts.append(bytes(data))
        else:
            self._parts.append(b"*" + tag + hash_buffer(data))

    def _add_code(self, value: object) -> None:
        number = self._code_numbers.setdefault(id(value), len(self.code))
        if number == len(self.code):
            self.code.append(value)
        self._parts.append(b"C" + plain(number))

    def _add_object(self, value: Any, kind: type) -> None:
        numpy = sys.modules.get("numpy")
        if kind is memoryview and (place := memmaps.place_of_view(value)):
            self._add_fields(b"y", place, value.format, value.shape)
            return
        if kind is bytearray or kind is memoryview:
            self.mutable = True
            self._add_buffer(b"Y", value if kind is bytearray else value.tobytes())
            return
        if kind is types.MappingProxyType:
            self._add_fields(b"M", dict(value))
        elif kind in _VIEWS:
            self._add_fields(b"V", kind.__name__, list(value))
        elif isinstance(value, set | frozenset):
            self._add_fields(b"S", kind, set(value), getattr(value, "__dict__", None))
        elif kind in WEAK:
            self.mutable = True
            # In a closure, types as keys make it a cache, such as singledispatch keeps.
            cache = self.leniency is Leniency.ALL and all(isinstance(k, type) for k in value)
            self._add_fields(b"W", kind, None if cache else weak_contents(value))
        elif self.leniency and isinstance(value, LOCKS):
            self._parts.append(b"K")
        elif self.leniency is Leniency.ALL and _is_opaque(value, kind):
            self.opaque.append(value)
            self._add_fields(b"O", kind, *_wrapped_functions(value))
        elif numpy and isinstance(value, numpy.ndarray):
            self.mutable = True
            self._add_array(value, kind, plain_array=kind is numpy.ndarray)
        else:
            self.mutable |= not self._add_reduced(value, kind)

    def _add_array(self, array: Any, kind: type, *, plain_array: bool) -> None:
        if array.base is not None and (window := memmaps.window_of(array)):
            self.per_context = True
            self._add_fields(b"w", kind, *window)
            return
        if plain_array:
            self.arrays.append(array)
        if plain_array and not array.flags.forc:
            array = array.copy()
        if plain_array and array.dtype.char in "VgG":
            array = padding.without_padding(array)
        self._add_reduced(array, kind)

    def _add_fields(self, tag: bytes, *fields: object) -> None:
        self._parts.append(b"F" + tag)
        self._add_items(fields)

    def _add_reduced(self, value: Any, kind: type) -> bool:
        """Adds what pickle would save. Returns whether that is just a name."""
        if hasattr(kind, "_dots_key"):
            self._add_fields(b"k", kind.__name__, value._dots_key())
            self.per_context |= hasattr(kind, "_dots_shared") and value._dots_shared
            self.files += value._dots_files() if hasattr(kind, "_dots_files") else ()
            self.generators += value._dots_generators if hasattr(kind, "_dots_generators") else ()
            self.max_ages += value._dots_max_ages() if hasattr(kind, "_dots_max_ages") else ()
        elif isinstance(value, enum.Enum):
            self._add_fields(b"e", kind, value._name_, value._value_)
        elif kind is types.MethodType:
            self._add_fields(b"m", value.__func__, value.__self__)
        elif kind is property:
            self._add_fields(b"p", value.fget, value.fset, value.fdel)
        elif kind is staticmethod or kind is classmethod:
            self._add_fields(b"s", kind.__name__, value.__func__)
        else:
            traits, outer = traits_of(kind), self._in_library
            if traits.generator and self.states and self._add_generator(value, traits.generator):
                return False
            self._in_library = traits.library and not isinstance(value, _HOLDERS)
            try:
                return self._add_instance(value, kind, traits)
            finally:
                self._in_library = outer
        return False

    def _add_generator(self, value: Any, kind: type[kinds.Generator]) -> bool:
        """Returns whether it has been added, without its state."""
        self.generators.append(value)
        if kind.advances:
            self._add_fields(b"g", *kinds.description(value))
        elif self.states is States.OF_ARGUMENTS and not kind(value).is_seeded():
            self._add_fields(b"g", type(value), value.spawn_key, value.n_children_spawned)
        else:
            return False
        return True

    def _add_instance(self, value: Any, kind: type, traits: Traits) -> bool:
        if traits.proxy:
            self.per_context = True
            self._add_fields(b"x", value._token.typeid, value._token.address, value._token.id)
            return False
        if (hooks := traits.hooks) and hooks.find_views:
            self.arrays.append(value)
        if hooks and hooks.key and (fields := hooks.key(value)) is not NotImplemented:
            self._add_fields(b"f", kind.__qualname__ if traits.library else kind, fields)
            self._add_code(
                sys.modules[kind.__module__.partition(".")[0]] if traits.library else kind
            )
            if hasattr(kind, "recompile"):
                self.compiled.append(value)
            return False
        if isinstance(reduced := _reduce(value, kind, traits), str):
            self._add_code(value)
            return True
        if traits.by_identity:
            self.identity_objects.append(value)
        maker, arguments, state, items, pairs = (reduced + (None,) * 3)[:5]
        state = hooks.state(value, state) if hooks and hooks.state else state
        items, pairs = items and list(items), pairs and list(pairs)
        self._add_fields(b"r", maker, arguments, state, items, pairs)
        if hooks and hooks.reduce and traits.library:  # Its maker may hide whose it is.
            self._add_library(kind.__module__.partition(".")[0])
        if traits.library and callable(value):  # Its pickle may merely name what it wraps.
            for function in _wrapped_functions(value):
                if id(function) not in self._code_numbers and _is_users(function):
                    self._add_code(function)
        return False

    def _add_library(self, top: str) -> None:
        named = (getattr(each, "__module__", None) for each in self.code)
        if top not in sys.stdlib_module_names and all(str(x).split(".")[0] != top for x in named):
            self._add_code(sys.modules[top])


def _wrapped_functions(value: object) -> list[types.FunctionType]:
    inner = [getattr(value, name, None) for name in ("__wrapped__", "func")]
    return [each for each in inner if isinstance(each, types.FunctionType)]


def _is_users(function: types.FunctionType) -> bool:
    return origin(function.__globals__.get("__name__")) is not CodeOrigin.LIBRARY


def is_generator(value: object) -> bool:
    kind = type(value)
    named = kind.__name__ in ("Random", "RandomState", "Generator")
    return named and kind.__module__.startswith(("random", "_random", "numpy.random"))


def _reduce(value: object, kind: type, traits: Traits | None = None) -> Any:
    try:
        return reduce(value, kind, traits or traits_of(kind))
    except (RecursionError, MemoryError, DotsError):
        raise
    except Exception as error:
        raise Unkeyable(str(error)) from None


def _is_opaque(value: object, kind: type) -> bool:
    """Whether the object cannot be pickled. A library's is opaque if any part of it is."""
    try:
        if (hooks := traits_of(kind).hooks) and hooks.key:
            return False
        if origin(kind.__module__) is CodeOrigin.LIBRARY and not isinstance(value, _HOLDERS):
            Encoder(Leniency.LOCKS).encode(value)
        else:
            _reduce(value, kind)
    except TooDeep:
        raise
    except Unkeyable:
        return True
    return False


def weak_contents(container: Any) -> object:
    return set(container) if type(container) is weakref.WeakSet else dict(container.items())


def member_data(member: enum.Enum) -> dict[str, object]:
    """Returns the attributes that an enum's own `__init__` or `__new__` has set."""
    return {name: value for name, value in vars(member).items() if not name.endswith("_")}


def is_immutable(value: object) -> bool:
    """Whether the value counts without its identity. For proof, see `snapshots.is_fixed`."""
    kind = type(value)
    return kind in ATOMS or kind is frozenset or _is_immutable(value, kind)


def _is_immutable(value: object, kind: type) -> bool:
    if hasattr(kind, "_dots_key"):
        return bool(getattr(kind, "_dots_immutable", False))
    if isinstance(value, tuple | int | float | str | bytes | range | slice | enum.Enum):
        return not getattr(value, "__dict__", None) or isinstance(value, enum.Enum)
    if kind in (property, staticmethod, classmethod) or kind.__module__ in _IMMUTABLE_MODULES:
        return True
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return True
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.dtype | numpy.number | numpy.bool_)


def _ordered(items: Iterable[object]) -> list[object]:
    """Sorts a set's items. Ties stay as they are, which may cost a rerun but no wrong reuse."""
    return sorted(items, key=_outline)


def _outline(value: Any, depth: int = 3) -> bytes:
    """Gives bytes to sort by: whole for plain values, and shallow for objects, which may cycle."""
    kind = type(value)
    if kind in ATOMS:
        return plain(value)
    if isinstance(value, CODE):
        return plain(getattr(value, "__qualname__", None) or getattr(value, "__name__", ""))
    name = plain(kind.__qualname__)
    if isinstance(value, tuple):
        return name + b"".join([_outline(item, depth) for item in value])
    if isinstance(value, frozenset) or (kind is set and depth):
        return name + b"".join(sorted(_outline(item, depth - (kind is set)) for item in value))
    if isinstance(value, enum.Enum):
        return name + plain(value._name_)
    if not depth:
        return name
    if _is_immutable(value, kind) and hasattr(value, "__dict__"):
        return name + _outline(tuple(vars(value).values()), depth)
    if isinstance(value, list | dict):
        items = value.items() if isinstance(value, dict) else value
        return name + _outline(tuple(islice(items, 32)), depth - 1)
    try:
        reduced = _reduce(value, kind)
    except Unkeyable:
        return name
    return name + _outline(reduced if isinstance(reduced, str) else reduced[1:3], depth - 1)
