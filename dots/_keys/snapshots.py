"""Shows that data has not changed without encoding it, since it consists of the same objects.

For `{"sizes": [1, 2]}` a snapshot notes which objects the dict and the list hold. While they hold
those very objects, the value has its old key. The same notes can put the value back.

That is true only of types whose whole state the snapshot sees, so this file lists them, by exact
type. A value with anything else in it has no snapshot, and is encoded again at each check.
"""

import abc
import collections
import copyreg
import enum
import functools
import sys
import types
import typing
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain, islice
from operator import is_
from typing import Any, Self

from dots._keys import memmaps, origins, reducing
from dots._keys.checks import Check, compiled
from dots._keys.data import ATOMS, CODE, LOCKS

_WRITTEN_OUT = 128  # Items. A loop checks more than that about as fast, and needs no compiling.
_ARRAY_BYTES = 2**18
_SEQUENCES = (list, set, collections.deque)
_MAPPINGS = (dict, collections.defaultdict, collections.OrderedDict, collections.Counter)

# Types whose objects cannot change, with the attributes through which they hold others.
_FIXED: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        "builtins.range datetime.date datetime.timedelta datetime.timezone decimal.Decimal "
        "fractions.Fraction pathlib.PosixPath pathlib.PurePosixPath pathlib.PureWindowsPath "
        "pathlib.WindowsPath re.Pattern uuid.UUID zoneinfo.ZoneInfo".split(),
        (),
    ),
    **dict.fromkeys(("builtins.classmethod", "builtins.staticmethod"), ("__func__",)),
    **dict.fromkeys(("dataclasses._HAS_DEFAULT_FACTORY_CLASS", "dataclasses._MISSING_TYPE"), ()),
    **dict.fromkeys(("datetime.datetime", "datetime.time"), ("tzinfo",)),
    "builtins.builtin_function_or_method": ("__self__",),
    "builtins.method_descriptor": ("__objclass__",),
    "builtins.property": ("fget", "fset", "fdel"),
    "builtins.slice": ("start", "stop", "step"),
    "types.GenericAlias": ("__origin__", "__args__"),
    "types.UnionType": ("__args__",),
}
# Other types, with the attributes that are all of their state in a key, apart from any items.
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("builtins.dict", "builtins.list", "builtins.set", "collections.deque"), ()),
    **dict.fromkeys(("collections.Counter", "collections.OrderedDict"), ("__dict__",)),
    **dict.fromkeys(("logging.Logger", "logging.RootLogger"), ("name",)),
    "builtins.method": ("__func__", "__self__"),
    "collections.defaultdict": ("default_factory",),
    "functools.partial": ("func", "args", "keywords", "__dict__"),
    "types.SimpleNamespace": ("__dict__",),
}
# A class with one of these decides for itself what its instances' state is.
_HOOKS = frozenset(
    "__class__ __getattr__ __getattribute__ __getnewargs_ex__ __getstate__ __reduce__ "
    "__reduce_ex__ _dots_key".split()
)


class IdentitySnapshot:
    """The objects that a value's containers and instances held at one moment."""

    def __init__(self) -> None:
        self._containers: list[Any] = []  # A dict is followed by the view of its values.
        self._sizes: list[int] = []
        self._items: list[object] = []  # Of all the containers, one after another.
        self._attributes: list[tuple[object, str, object]] = []
        self._buffers: list[tuple[Any, Any]] = []  # Arrays and bytearrays, each with a copy.

    @classmethod
    def of(cls, value: object, named: Container[int] = ()) -> Self | None:
        """None if the value could change unseen. Objects with `named` ids count only by name."""
        snapshot, queue, seen = cls(), [value], set()
        state_of: Callable[[type], Any] = functools.cache(_state_attributes)
        held: Iterable[Any] | None
        for each in queue:
            if id(each) in seen or id(each) in named or type(each) in LOCKS:
                continue
            seen.add(id(each))
            if (names := state_of(type(each))) is not None:
                held = snapshot._note(each, names)
            elif _is_small_buffer(each):
                snapshot._buffers.append((each, _buffer_state(each)))
                continue
            else:
                held = _fixed_parts(each)
            if held is None:
                return None
            if not ATOMS.issuperset(map(type, held)):
                queue += [inner for inner in held if type(inner) not in ATOMS]
        return snapshot

    def _note(self, value: Any, names: tuple[str, ...]) -> list[Any] | None:
        """Returns what the value holds, or None if one of its slots is empty."""
        held: list[Any] = []
        kind = type(value)
        for each in (
            (value, value.values()) if kind in _MAPPINGS else (value,) * (kind in _SEQUENCES)
        ):
            self._containers.append(each)
            self._sizes.append(len(items := list(each)))
            held += items
        self._items += held
        for name in names:
            if (attribute := getattr(value, name, origins.MISSING)) is origins.MISSING:
                return None
            self._attributes.append((value, name, attribute))
            held.append(attribute)
        return held

    def again(self) -> Self:
        """Notes what the same containers and instances hold now, whatever kind of thing that is."""
        held, now = [list(each) for each in self._containers], type(self)()
        now._containers, now._sizes = self._containers, list(map(len, held))
        now._items = list(chain.from_iterable(held))
        now._attributes = [(x, name, getattr(x, name, old)) for x, name, old in self._attributes]
        now._buffers = [(each, _buffer_state(each)) for each, _ in self._buffers]
        return now

    def size(self) -> int:
        """About how many steps a check takes."""
        return len(self._items) + sum(len(state[0]) // 256 for _, state in self._buffers)

    def is_empty(self) -> bool:
        return not (self._containers or self._attributes or self._buffers)

    @functools.cached_property
    def holds(self) -> Callable[[], bool]:
        return compiled(self.checks())

    def checks(self) -> Iterator[Check]:
        parts = self._containers, self._items, self._attributes, self._buffers
        if sum(map(len, parts)) > _WRITTEN_OUT:
            columns = list(zip(*self._attributes, strict=True)) or [(), (), ()]
            yield Check("{}(*{})", (_all_same, (*parts[:2], self._sizes, self._buffers, *columns)))
            return
        for container, items in self._held():
            names = [f"x{number}" for number in range(len(items))]
            test = " and ".join(f"{name} is {{}}" for name in names) or "True"
            yield Check(test, (container, *items), f"[{', '.join(names)}] = {{}}")
        for owner, name, value in self._attributes:
            if name in ("__class__", "__dict__", "name"):
                yield Check(f"{{}}.{name} is {{}}", (owner, value))
            else:
                yield Check("getattr({}, {}) is {}", (owner, name, value))
        for buffer, state in self._buffers:
            yield Check("{}({}) == {}", (_buffer_state, buffer, state))

    def restore(self) -> None:
        """Puts back, in place, whatever is no longer as it was."""
        for owner, name, value in self._attributes:
            if getattr(owner, name, origins.MISSING) is not value:
                object.__setattr__(owner, name, value)
        held = self._held()
        for container, items in held:
            if type(container) in _MAPPINGS:
                view, values = next(held)
                if not (_same(container, items) and _same(view, values)):
                    container.clear()
                    for key, value in zip(items, values, strict=True):
                        container[key] = value
            elif not _same(container, items):
                container.clear()
                (container.update if type(container) is set else container.extend)(items)
        for buffer, state in self._buffers:
            if _buffer_state(buffer) != state:
                _restore_buffer(buffer, *state)

    def _held(self) -> Iterator[tuple[Any, list[Any]]]:
        items = iter(self._items)
        for container, size in zip(self._containers, self._sizes, strict=True):
            yield container, list(islice(items, size))


def _same(container: Any, items: list[object]) -> bool:
    return len(container) == len(items) and all(map(is_, container, items))


def _all_same(containers: Any, items: Any, sizes: Any, buffers: Any, *attributes: Any) -> bool:
    owners, names, values = attributes
    return (
        list(map(len, containers)) == sizes
        and all(map(is_, chain.from_iterable(containers), items))
        and all(map(is_, map(getattr, owners, names), values))
        and all(_buffer_state(buffer) == state for buffer, state in buffers)
    )


def is_fixed(value: object) -> bool:
    """Whether the value is known to be unchangeable, apart from any code that it holds."""
    parts = _fixed_parts(value)
    return parts is not None and (ATOMS.issuperset(map(type, parts)) or all(map(is_fixed, parts)))


def _fixed_parts(value: Any) -> Iterable[Any] | None:
    """What an unchangeable object holds. None for any other object."""
    kind = type(value)
    if kind in ATOMS or kind is object or issubclass(kind, CODE):
        return ()
    if kind is tuple or kind is frozenset or _is_named_tuple(kind):
        return value  # type: ignore[no-any-return]
    if getattr(kind, "_dots_immutable", False):
        return (value._dots_key(),)
    if isinstance(value, enum.Enum):  # The walk watches the members along with their class.
        return (value._value_,)
    if (names := _FIXED.get(name := _library_name(kind))) is not None:
        return [getattr(value, each) for each in names]
    if name.startswith("numpy."):
        numpy = sys.modules["numpy"]
        scalar = issubclass(kind, (numpy.number, numpy.bool_, numpy.datetime64))
        return () if scalar or (isinstance(value, numpy.dtype) and _is_plain(value)) else None
    return None


def _library_name(kind: type) -> str:
    top = str(kind.__module__).partition(".")[0]
    return f"{top}.{kind.__name__}" if reducing.traits_of(kind).library else ""


def _is_named_tuple(kind: type) -> bool:
    made = kind.__bases__[0] is tuple and "_fields" in vars(kind) and not kind.__dictoffset__
    return made and _HOOKS.isdisjoint(vars(kind))


def _state_attributes(kind: type) -> tuple[str, ...] | None:
    """The attributes that are all the state of such an object. None if that is not certain."""
    if (listed := _ATTRIBUTES.get(_library_name(kind))) is not None:
        return listed
    bases = [each for each in kind.__mro__ if each not in (object, abc.ABC, typing.Generic)]
    if not bases or kind in copyreg.dispatch_table:
        return None
    names = ["__class__", "__dict__"] if kind.__dictoffset__ else ["__class__"]
    for base in bases:
        members, written_in_python = vars(base), "__module__" in vars(base)
        plain = _HOOKS.isdisjoint(members) and "__getnewargs__" not in members
        if not (plain and written_in_python and origins.is_users_class(base)):
            return None
        names += [x for x, each in members.items() if type(each) is types.MemberDescriptorType]
    return tuple(names)


def _is_plain(dtype: Any) -> bool:
    return dtype.kind in "biufcSUMm" and dtype.metadata is None


def _is_small_buffer(value: Any) -> bool:
    if type(value) is bytearray:
        return len(value) <= _ARRAY_BYTES
    if type(value) is not getattr(sys.modules.get("numpy"), "ndarray", None):
        return False
    return value.nbytes <= _ARRAY_BYTES and _is_plain(value.dtype) and not memmaps.window_of(value)


def _buffer_state(value: Any) -> tuple[Any, ...]:
    if type(value) is bytearray:
        return (bytes(value),)
    dtype = value.dtype  # Equal types, such as `long` and `long long`, need not pickle alike.
    return value.tobytes(), dtype.num, dtype, value.shape, value.strides, value.flags.writeable


def _restore_buffer(value: Any, data: bytes, *layout: Any) -> None:
    if not layout:
        value[:] = data
        return
    _, dtype, shape, _, writeable = layout
    if value.dtype is not dtype:
        value.shape, value.dtype = -1, dtype
    if value.shape != shape:
        value.resize(shape, refcheck=value.nbytes != len(data))
    if value.tobytes() != data and (writeable or value.base is None):
        value.flags.writeable = True
        value[...] = sys.modules["numpy"].frombuffer(data, dtype).reshape(shape)
    value.flags.writeable = writeable
