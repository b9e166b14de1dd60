"""A value that travels with a fork, and the place in a slot where it belongs.

If the program sets `config.SIGMA = 0.3`, the fork carries `Binding(config, "SIGMA", 0.3)`. A slot
calls `set` before the thread runs, and `present` to read the place when it switches threads. The
subclasses do the same for places that are not plain attributes.
"""

import contextlib
import contextvars
import copyreg
import importlib
import inspect
import sys
import threading
import types
from collections.abc import Hashable, Mapping
from typing import Any, Self

from dots._errors import DotsError
from dots._keys import registry, settings
from dots._keys.origins import MISSING, CodeOrigin, origin, resolve

Spot = tuple[Hashable, Hashable]


class Binding:
    """A global, or an attribute or closure cell of the user's classes and functions."""

    __slots__ = ("name", "optional", "owner", "value")

    def __init__(self, owner: Any, name: Any, value: Any, optional: bool = False) -> None:
        self.owner = owner
        self.name = name  # A number stands for that cell of the function's closure.
        self.value = value  # MISSING if the name must be unbound.
        self.optional = optional  # If it cannot be pickled, a slot uses its own.

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.owner, self.name, self.value, self.optional)

    def with_value(self, value: Any) -> Self:
        other = object.__new__(type(self))
        for base in type(self).__mro__[:-1]:
            for name in vars(base)["__slots__"]:
                setattr(other, name, getattr(self, name))
        other.value = value
        return other

    def spot(self) -> Spot:
        """Identifies the place, so that two bindings for one place can be matched."""
        return id(self.owner), self.name

    def imported(self) -> bool:
        """Whether the import of one of the user's modules makes a value for it."""
        owner = self.owner
        module = owner.__name__ if isinstance(owner, types.ModuleType) else owner.__module__
        return origin(module) is CodeOrigin.USER

    def per_os_thread(self) -> bool:
        return False

    def present(self) -> Any:
        owner, name = self.owner, self.name
        if isinstance(name, int):
            return cell_contents(owner.__closure__[name])
        if name in ("__defaults__", "__kwdefaults__", "__code__"):
            return getattr(owner, name)
        return owner.__dict__.get(name, MISSING)

    def set(self, value: Any) -> None:
        if self.present() is not value:
            self._assign(value)

    def _assign(self, value: Any) -> None:
        if isinstance(self.name, int):
            put_attribute(self.owner.__closure__[self.name], "cell_contents", value)
        else:
            put_attribute(self.owner, self.name, value)


def put_attribute(owner: Any, name: str, value: Any) -> None:
    """Sets or deletes it, past any metaclass of the user's, which had its say in the program."""
    through: Any = type if isinstance(owner, type) else type(owner)
    if value is MISSING:
        through.__delattr__(owner, name)
    else:
        through.__setattr__(owner, name, value)


class ExternalBinding(Binding):
    """A binding for a place that no import of the user's modules would set."""

    __slots__ = ()

    def spot(self) -> Spot:
        return self.owner, self.name

    def imported(self) -> bool:
        return False


class Patch(ExternalBinding):
    """An attribute or item of a library's object, whose dotted name is the owner."""

    __slots__ = ()

    def per_os_thread(self) -> bool:
        return isinstance(resolve(self.owner), threading.local)

    def present(self) -> Any:
        owner = resolve(self.owner)
        if isinstance(self.name, tuple):
            if hasattr(owner, "get"):  # Asking a `defaultdict` for an item would add it.
                return owner.get(self.name[0], MISSING)
            with contextlib.suppress(LookupError):
                return owner[self.name[0]]
            return MISSING
        if isinstance(owner, type | types.ModuleType) and not _is_module_property(owner, self.name):
            return vars(owner).get(self.name, MISSING)
        return getattr(owner, self.name, MISSING)

    def _assign(self, value: Any) -> None:
        owner = resolve(self.owner)
        if not isinstance(self.name, tuple):
            put_attribute(owner, self.name, value)
        elif value is MISSING:
            del owner[self.name[0]]
        else:
            owner[self.name[0]] = value


def _is_module_property(owner: object, name: str) -> bool:
    """A module of a class of its own may keep a value behind a property, as PyTorch's flags are."""
    if (kind := type(owner)) is types.ModuleType or isinstance(owner, type):
        return False
    return inspect.isdatadescriptor(inspect.getattr_static(kind, name, None))


class LibrarySetting(ExternalBinding):
    """A binding for a setting. The owner is the module whose import registers it."""

    __slots__ = ("is_per_os_thread",)

    def __init__(self, owner: str, name: str, value: Any, is_per_os_thread: bool = False) -> None:
        super().__init__(owner, name, value)
        self.is_per_os_thread = is_per_os_thread

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.owner, self.name, self.value, self.is_per_os_thread)

    def per_os_thread(self) -> bool:
        return self.is_per_os_thread

    def present(self) -> Any:
        setting = self._setting()
        return setting and setting.read()

    def set(self, value: Any) -> None:
        if self.present() != value:
            if self.owner:
                importlib.import_module(self.owner)
            if (setting := self._setting()) is None:
                raise DotsError(f"cannot set {self.name} with this version of {self.owner}")
            setting.put(value)

    def _setting(self) -> settings.Setting | None:
        return settings.by_library[self.owner.partition(".")[0]].get(self.name)


class LaterSettings(ExternalBinding):
    """Those of a library's settings that the forking process had not imported, and so are usual.

    The name holds those that it had. The value is None, or a dict of the unusual ones.
    """

    __slots__ = ()

    def present(self) -> Any:
        later = self._later()
        return {name: now for name, each in later if (now := each.read()) is not None} or None

    def set(self, value: Any) -> None:
        for name, each in self._later():
            if each.read() != (wanted := (value or {}).get(name)):
                each.put(wanted)

    def _later(self) -> list[tuple[str, settings.Setting]]:
        table = settings.by_library[self.owner]
        return [pair for pair in table.items() if pair[0] not in self.name]


class Contents(ExternalBinding):
    """What is in a library's dict, list, set or other object, whose dotted name is the owner."""

    __slots__ = ()

    def per_os_thread(self) -> bool:
        return isinstance(resolve(self.owner), threading.local)

    def present(self) -> Any:
        return self._container().copy()

    def set(self, value: Any) -> None:
        if isinstance(container := self._container(), list):
            container[:] = value
        else:
            container.clear()
            container.update(value)

    def _container(self) -> Any:
        owner = resolve(self.owner)
        return owner if isinstance(owner, dict | list | set) else vars(owner)


class Registration(ExternalBinding):
    """A class, here the name, that is registered with an ABC, `singledispatch` or `copyreg`."""

    __slots__ = ()

    def present(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        if self.owner is copyreg:
            copyreg.pickle(self.name, value)
        elif isinstance(self.owner, type):
            self.owner.register(self.name)  # type: ignore[attr-defined]
        elif self.owner.registry.get(self.name) is not value:
            self.owner.register(self.name, value)


class ContextBinding(ExternalBinding):
    """The value of a context variable, or the attributes of a `threading.local`."""

    __slots__ = ()

    def spot(self) -> Spot:
        return id(self.owner), self.name

    def per_os_thread(self) -> bool:
        return True

    def present(self) -> Any:
        owner = self.owner
        return (
            owner.get(MISSING) if isinstance(owner, contextvars.ContextVar) else dict(vars(owner))
        )

    def set(self, value: Any) -> None:
        if not isinstance(self.owner, contextvars.ContextVar):
            vars(self.owner).clear()
            vars(self.owner).update(value)
        elif value is not MISSING:  # Each thread starts in an empty context.
            self.owner.set(value)


class AddedAttributes(ExternalBinding):
    """What a thread has done to a class, function or module beyond the names that are bound.

    It never travels. The name is empty, and the value None or a dict of the changed attributes.
    """

    __slots__ = ("_bound", "_usual")

    def __init__(self, owner: Any, bound: Mapping[Spot, object]) -> None:
        super().__init__(owner, "", None)
        self._bound = {name for name in vars(owner) if (id(owner), name) in bound}
        self._usual = dict(vars(owner))

    def spot(self) -> Spot:
        return id(self.owner), ""

    def present(self) -> Any:
        now, usual = vars(self.owner).copy(), self._usual
        if not (now or usual):
            return None
        changes = {name: each for name, each in now.items() if usual.get(name, MISSING) is not each}
        if len(now) != len(usual) or changes:
            changes |= dict.fromkeys(usual.keys() - now.keys(), MISSING)
        return {
            name: each
            for name, each in changes.items()
            if name not in self._bound and name not in registry.class_noise
            if not isinstance(each, types.ModuleType)
        } or None

    def _assign(self, value: Any) -> None:
        usual = {name: self._usual.get(name, MISSING) for name in self.present() or ()}
        for name, each in (usual | (value or {})).items():
            if vars(self.owner).get(name, MISSING) is not each:
                put_attribute(self.owner, name, each)


def import_owner(dotted: str) -> None:
    """Imports as much of the name as is modules."""
    parts = dotted.split(".")
    with contextlib.suppress(ImportError):
        for end in range(1, len(parts) + 1):
            if resolve(name := ".".join(parts[:end])) is MISSING:
                importlib.import_module(name)


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def global_value(namespace: Mapping[str, Any], name: str) -> Any:
    """Carries out a `lazy import`, as the first use of its name would."""
    value = namespace.get(name, MISSING)
    if type(value) is getattr(types, "LazyImportType", None):
        with contextlib.suppress(ImportError):
            value = namespace[name] = value.resolve()  # type: ignore[index]
    return value


def annotations_of(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        try:
            return annotationlib.get_annotations(owner)
        except Exception:  # They are evaluated now, and may make sense only to a type checker.
            return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)
    return dict(inspect.get_annotations(owner))
