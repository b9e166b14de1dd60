"""pint's registries, and the quantities and units that belong to them.

pint's own pickle moves a quantity into the application's registry, where a script's units are
unknown, and where it cannot be added to the script's quantities. Here a quantity takes its registry
along. A program numbers its registries, so that a result comes back into the one that it left, and
a slot keeps one copy of each, which arguments and globals share.

The default registry is each process's own, and what the program has done to it is a setting.
"""

import collections
import contextlib
import itertools
import weakref
from typing import Any

import pint
from pint.util import UnitsContainer

from dots._keys import registry as hooks
from dots._keys import setups
from dots._keys.reach import same
from dots._keys.settings import register_setting
from dots._libraries._pint_registries import Tables, basis_of, build, change, changes_of

_DEFAULT: Any = pint._DEFAULT_REGISTRY
_AS_MADE = {"_on_redefinition": "raise"}  # The default registry's only unusual option.

_count = itertools.count()
_originals: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# All that have been sent or received. One that a thread has made has no number.
_numbers: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()
_recent: collections.deque[Any] = collections.deque(maxlen=8)  # A copy is slow to build again.


def _reduce_registry(registry: Any) -> Any:
    if registry is _DEFAULT:
        return _default, ()
    if type(registry) is pint.LazyRegistry:
        registry.Unit  # noqa: B018  # This makes it a registry.
    if registry not in _numbers:
        number = _numbers[registry] = None if setups.shipped else next(_count)
        if number is not None:
            _originals[number] = registry
    given = type(registry), basis_of(registry), changes_of(registry)
    return _registry, (_numbers[registry], *given)


def _reduce_member(value: Any) -> Any:
    """Reduces a quantity, a measurement or a unit."""
    registry = value._REGISTRY
    if registry is _DEFAULT and pint.application_registry.get() is _DEFAULT:
        return NotImplemented
    kind = type(value)
    if kind in (pint.Quantity, pint.Unit, pint.Measurement):
        kind = getattr(registry, kind.__name__)
    magnitude = [value._magnitude] if hasattr(kind, "magnitude") else []
    return _member, (kind, registry, value._units, *magnitude)


def _reduce_class(cls: Any) -> Any:
    registry = vars(cls).get("_REGISTRY")
    return None if registry is None else (getattr, (registry, cls.__name__))


# Stored pickles call these four by name.


def _default() -> Any:
    return _DEFAULT


def _application() -> Any:
    return pint.application_registry


def _registry(number: int | None, kind: type, basis: tuple[bool, type], changes: Tables) -> Any:
    if number is not None and (original := _originals.get(number)) is not None:
        return original
    for each, its_number in reversed(list(_numbers.items())):
        is_alike = (its_number, type(each), basis_of(each)) == (number, kind, basis)
        if is_alike and _are_alike(changes_of(each), changes):
            return each
    _recent.append(made := build(kind, basis, changes))
    _numbers[made] = number
    return made


def _member(kind: Any, registry: Any, units: UnitsContainer, *magnitude: Any) -> Any:
    for name in units:  # A unit with a prefix is defined as it is first parsed.
        with contextlib.suppress(pint.UndefinedUnitError):
            registry.get_name(name)
    member = object.__new__(kind)
    member._units = units
    if magnitude:
        member._magnitude = magnitude[0]
    if not hasattr(kind, "_REGISTRY"):
        member._REGISTRY = registry
    return member


def _are_alike(one: Tables, other: Tables) -> bool:
    return one == other or same(one, other)  # Copies of a function are not equal.


def _get_default() -> Tables | None:
    if type(_DEFAULT) is pint.LazyRegistry:
        return None
    changes = changes_of(_DEFAULT)
    return None if changes == {"options": _AS_MADE} else changes


def _put_default(changes: Tables | None) -> None:
    _DEFAULT.Unit  # noqa: B018  # This makes it a registry.
    change(_DEFAULT, changes or {"options": _AS_MADE})


def _get_application() -> tuple[Any, ...] | None:
    """With its changes, so that a fork notices a new definition."""
    if (registry := pint.application_registry.get()) is _DEFAULT:
        return None
    return registry, _reduce_registry(registry)[1][-1]


for _kind in (pint.UnitRegistry, pint.LazyRegistry):
    hooks.register(_kind, reduce=_reduce_registry)
for _name in ("PlainQuantity", "PlainUnit"):
    hooks.register(f"pint.{_name}", reduce=_reduce_member)
hooks.register(pint.ApplicationRegistry, reduce=lambda _: (_application, ()))
hooks.plain_wrappers.add("pint")  # `@ureg.wraps` must use the same copy as its caller.
hooks.class_makers["pint"] = _reduce_class
register_setting("pint's default registry", _get_default, _put_default, "pint")
register_setting(
    "pint's application registry",
    _get_application,
    lambda value: pint.set_application_registry(value[0] if value else _DEFAULT),
    "pint",
)
hooks.carries("pint", r"set_application_registry|application_registry\.(set|define)")
