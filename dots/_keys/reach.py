"""Walks everything that a function can reach: the user's code, the data it reads, its libraries.

The walk gives the two halves of a key, the globals that must travel with a fork, and a quick test
of whether any of it has changed since.
"""

import contextlib
import enum
import functools
import importlib
import sys
import types
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from dots._errors import DotsError
from dots._keys import bytecode, origins, sources
from dots._keys.data import LOCKS, Encoder, Unkeyable, digest, plain
from dots._keys.origins import MISSING, Origin
from dots._keys.watch import Watch

# Attributes that Python or a library adds to a class, and that differ between equal classes.
_CLASS_NOISE = frozenset(
    "__dict__ __weakref__ __module__ __doc__ __firstlineno__ __slotnames__ __static_attributes__ "
    "_abc_impl __signature__ __pydantic_core_schema__ __pydantic_validator__ "
    "__pydantic_serializer__ __pydantic_parent_namespace__".split()
)
_SLOT_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_RANDOM = ("random", "_random", "numpy.random")


class Binding(NamedTuple):
    owner: Any  # A module, class or function.
    name: str
    value: Any  # MISSING if the name must be unbound.


class Reach:
    def __init__(self, roots: tuple[Any, ...], *, follow_globals: bool = True) -> None:
        self.roots = roots
        self.watch = Watch()
        self.bindings: dict[tuple[int, str], Binding] = {}
        self.definitions: dict[str, bytes] = {}  # Of importable code, for a slot to compare.
        self.libraries: dict[str, str | None] = {}  # Versions; None if not installed.
        self.submodules: set[str] = set()  # Of libraries, used without being imported by name.
        self.modules: set[str] = set()  # The user's, reached but perhaps not imported.
        self.assigned: set[str] = set()
        self.random = False
        self._follow_globals = follow_globals
        self._code: dict[str, bytes] = {}
        self._data: dict[str, bytes] = {}
        self._labels: dict[int, str] = {}
        self._queue: deque[tuple[Any, str]] = deque()
        self._seen_globals: set[tuple[int, str]] = set()

        labels = [self._label(root, f"#{index}") for index, root in enumerate(roots)]
        while self._queue:
            self._visit(*self._queue.popleft())
        libraries = sorted((name, version) for name, version in self.libraries.items() if version)
        # Sorted by name, so that with `version=` the data is the same however the code is edited.
        self.code = digest(plain((sorted(self._code.items()), libraries)))
        self.data = digest(plain((sorted(self._data.items()), labels)))

    def _label(self, thing: Any, path: str) -> str:
        """A name for code that is the same in every process: its own, or the way to it."""
        if id(thing) not in self._labels:
            label = _name(thing)
            if "<" in label or label in self._code:
                label = path
            self._labels[id(thing)] = label
            self._code[label] = b""
            self.watch.keep(thing)
            self._queue.append((thing, label))
        return self._labels[id(thing)]

    def _describe(self, path: str, value: object, *, watch: bool, locks: bool = False) -> bytes:
        encoder = Encoder(locks=locks)
        encoded = encoder.encode(value)
        if watch and encoder.mutable:
            self.watch.contents(value, encoded, encoder.code)
        labels = [self._label(each, f"{path}#{index}") for index, each in enumerate(encoder.code)]
        return encoded + plain(labels)

    def _describe_loosely(self, path: str, value: object, *, watch: bool = True) -> bytes:
        """For a value that need not travel: if it cannot be pickled, its class stands for it."""
        try:
            return self._describe(path, value, watch=watch, locks=True)
        except Unkeyable:
            inner = [getattr(value, name, None) for name in ("__wrapped__", "func")]
            code = [each for each in inner if isinstance(each, types.FunctionType)]
            return self._describe(path, (type(value), *code), watch=False)

    def _visit(self, thing: Any, label: str) -> None:
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing, label)
        elif isinstance(thing, type):
            self._visit_class(thing, label)
        elif isinstance(thing, types.ModuleType):
            self._visit_module(thing)
        elif isinstance(thing, types.CodeType):
            self._data[label] = bytecode.scan(thing).digest
        else:  # Pickled by name: a builtin, a singleton, or a wrapper such as lru_cache.
            module = _name(thing).partition(":")[0]
            if wrapped := getattr(thing, "__wrapped__", None):
                self._code[label] = self._describe_loosely(label, wrapped)
                self._define(thing)
            elif origins.is_library(module):
                self._library(module)
            else:
                self._whole_source([module])

    def _visit_function(self, function: types.FunctionType, label: str) -> None:
        module_name = function.__globals__.get("__name__")
        module, scan = origins.home(function), bytecode.scan(function.__code__)
        origin = origins.origin(module_name) if module else Origin.SCRIPT
        if origin is Origin.LIBRARY:
            self._library(str(module_name))
            named = origins.look_up(function.__module__, function.__qualname__) is function
            if named and origins.origin(function.__module__) is Origin.LIBRARY:
                return
        self._define(function)
        self.watch.attributes(function, "__code__", "__defaults__", "__kwdefaults__")
        defaults = function.__defaults__, function.__kwdefaults__
        described = self._describe_loosely(f"{label}()", defaults) if any(defaults) else b""
        self._code[label] = scan.digest + described
        if "<" in function.__qualname__ and function is not self.roots[0]:
            self._data[label] = self._code[label]  # Only its code says which lambda this is.
        if origin is Origin.USER and label == _name(function):
            steady = not any(map(_can_change, defaults[0] or ())) and not defaults[1]
            self.definitions[label] = scan.digest + (described[:16] if steady else b"")

        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self.watch.attributes(cell, "cell_contents")
            with contextlib.suppress(ValueError):  # The cell is empty.
                path = f"{label}/{name}"
                self._data[path] = self._describe_loosely(path, cell.cell_contents)
        if origin is Origin.LIBRARY:
            return
        self._visit_attributes(function, label, vars(function))
        if self._follow_globals:
            self._visit_names(function, module, scan, label)

    def _visit_names(
        self,
        function: types.FunctionType,
        module: types.ModuleType | None,
        scan: bytecode.Scan,
        label: str,
    ) -> None:
        self.assigned |= scan.assigned
        namespace = function.__globals__
        prefix = module.__name__ if module else f"{label}/"
        for chain in scan.chains:
            self._visit_chain(module, namespace, prefix, chain)
        if scan.reads_any_global:
            self._visit_namespace(module, namespace, prefix)
        package = namespace.get("__package__")
        if module and scan.imports and origins.origin(prefix) is Origin.SCRIPT:
            self.bindings[id(module), "__package__"] = Binding(module, "__package__", package)
        for level, name, members in scan.imports:
            for each in sources.imported(level, name, members, package):
                self._visit_import(each)
        if scan.imports_any_module:
            names = sources.project(prefix)
            self._whole_source(names)
            for each in names:
                self.watch.item(sys.modules, each)
                if each in sys.modules:
                    self._label(sys.modules[each], each)

    def _visit_chain(
        self, owner: Any, namespace: Mapping[str, Any], prefix: str, chain: tuple[str, ...]
    ) -> None:
        """Follows `config.paths.ROOT` through modules, so that only the name used counts."""
        for index, name in enumerate(chain):
            value = namespace.get(name, MISSING)
            if not isinstance(value, types.ModuleType):
                if value is MISSING and index:  # The module makes it up in `__getattr__`.
                    self._label(owner, prefix)
                else:
                    self._visit_global(owner, namespace, prefix, name)
                return
            self.watch.item(namespace, name)
            self._code[f"{prefix}:{name}="] = plain(value.__name__)
            if owner is not None:
                self.bindings[id(owner), name] = Binding(owner, name, value)
            rest = chain[index + 1 :]
            if origins.origin(value.__name__) is Origin.LIBRARY:
                self._library_chain(value, rest)
                return
            if not rest:  # The module itself is used, as by `getattr`.
                self._label(value, prefix)
            elif rest == ("",):
                return
            owner, namespace, prefix = value, vars(value), value.__name__

    def _visit_namespace(self, owner: Any, namespace: Mapping[str, Any], prefix: str) -> None:
        self.watch.size(namespace)
        for name, value in list(namespace.items()):
            if isinstance(value, types.ModuleType) and not name.startswith("__"):
                self._visit_chain(owner, namespace, prefix, (name,))
            elif name.isidentifier() and not name.startswith("__"):
                self._visit_global(owner, namespace, prefix, name, optional=True)

    def _visit_global(
        self,
        owner: Any,
        namespace: Mapping[str, Any],
        prefix: str,
        name: str,
        *,
        optional: bool = False,
    ) -> None:
        if (id(namespace), name) in self._seen_globals:
            return
        self._seen_globals.add((id(namespace), name))
        value, path = self.watch.item(namespace, name), f"{prefix}:{name}="
        importable = owner is not None and origins.origin(prefix) is Origin.USER
        if value is not MISSING:
            try:
                locks = importable and not isinstance(value, LOCKS)
                described = self._describe(path, value, watch=True, locks=locks)
            except Unkeyable as error:
                if importable:  # Each process makes its own, from the module's source.
                    self._code[path] = self._describe_loosely(path, value)
                    self._whole_source([prefix])
                elif optional:
                    self._seen_globals.remove((id(namespace), name))
                else:
                    raise DotsError(
                        f"cannot send the global `{name}` of {prefix}: {error}; create it inside "
                        "the thread, or keep it in dots.slot_cache()"
                    ) from None
                return
            (self._code if _is_definition(value, name) else self._data)[path] = described
        if owner is not None:
            self.bindings[id(owner), name] = Binding(owner, name, value)

    def _visit_class(self, cls: type, label: str) -> None:
        if origins.origin(cls.__module__) is Origin.LIBRARY and (
            origins.look_up(cls.__module__, cls.__qualname__) is cls
            or not any(isinstance(each, types.FunctionType) for each in vars(cls).values())
        ):
            self._library(cls.__module__)
            if not hasattr(cls, "_fields") and not issubclass(cls, enum.Enum):
                return
        self._define(cls)
        self._code[label] = self._describe(f"{label}()", (type(cls), cls.__bases__), watch=False)
        if "<" in cls.__qualname__:
            self._data[label] = plain(cls.__qualname__)
        members = vars(cls)
        self.watch.size(members)
        if issubclass(cls, enum.Enum):
            values = [(name, member._value_) for name, member in cls.__members__.items()]
            self._data[label] = self._describe_loosely(f"{label}.", values, watch=False)
            if origins.origin(cls.__module__) is Origin.LIBRARY:
                return
            kept = (types.FunctionType, property, classmethod, staticmethod)
            members = types.MappingProxyType(
                {
                    name: value
                    for name, value in members.items()
                    if isinstance(value, kept) and not (name[0] == name[-1] == "_" != name[1])
                }
            )
        self._visit_attributes(cls, label, members)

    def _visit_attributes(self, owner: Any, label: str, members: Mapping[str, Any]) -> None:
        for name, value in list(members.items()):
            if name in _CLASS_NOISE or isinstance(value, _SLOT_DESCRIPTORS):
                continue
            path = f"{label}.{name}="
            self.watch.item(members, name)
            if isinstance(value, functools.cached_property):
                value = value.func
            if name.startswith("__") or hasattr(type(value), "__get__"):
                self._code[path] = self._describe_loosely(path, value, watch=False)
                continue
            try:
                self._data[path] = self._describe(path, value, watch=True)
                self.bindings[id(owner), name] = Binding(owner, name, value)
            except Unkeyable:
                self._code[path] = self._describe_loosely(path, value)
                self._whole_source([owner.__module__])

    def _visit_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        if origins.origin(name) is Origin.LIBRARY:
            self._library(name)
        elif self._follow_globals:
            self.watch.attributes(module, "__spec__")
            self._whole_source([name])
            found = sources.source(name)
            if not (found and found.compiled):
                self._visit_namespace(module, vars(module), name)

    def _visit_import(self, name: str) -> None:
        """A user's module is imported now, so that its globals are keyed as a slot sees them."""
        if origins.is_library(name):
            self._library(name)
        elif sources.source(name) is not None:
            self._whole_source([name])
            with contextlib.suppress(Exception):  # It may import only on a worker.
                self._label(importlib.import_module(name), name)

    def _whole_source(self, names: list[str]) -> None:
        if names := [name for name in names if f"{name} source" not in self._code]:
            digests, libraries = sources.closure(names)
            self.modules.update(digests)
            self._code.update({f"{name} source": each for name, each in digests.items()})
            for library in libraries:
                self._library(library, used=False)

    def _library_chain(self, module: types.ModuleType, attributes: tuple[str, ...]) -> None:
        self._library(".".join((module.__name__, *attributes[:1])))
        for name in attributes:
            if not isinstance(module := vars(module).get(name), types.ModuleType):  # type: ignore[assignment]
                return
            self.submodules.add(module.__name__)

    def _library(self, name: str, *, used: bool = True) -> None:
        self.random |= used and any(f"{name}.".startswith(f"{each}.") for each in _RANDOM)
        top = name.partition(".")[0]
        if top not in self.libraries:
            spec = origins.find_spec(top) if top != "__main__" else None
            self.libraries[top] = origins.version_of(spec) if spec else None

    def _define(self, thing: Any) -> None:
        """A slot cannot import a script, so it is sent the definitions that values may name."""
        module, qualname = thing.__module__, getattr(thing, "__qualname__", "")
        if module not in sys.modules or origins.origin(module) is not Origin.SCRIPT:
            return
        named = origins.look_up(module, qualname)
        if named is thing or origins.forked_function(named) is thing:
            owner, top = sys.modules[module], qualname.partition(".")[0]
            self.bindings[id(owner), top] = Binding(owner, top, self.watch.item(vars(owner), top))


def _name(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        return thing.__name__
    if isinstance(thing, types.CodeType):
        return "<code>"
    if own := origins.process_object(thing):
        return ":".join(own)
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    module = getattr(thing, "__module__", None) or type(thing).__module__
    return f"{module}:{name or thing.__reduce_ex__(5)}"


def _is_definition(value: object, name: str) -> bool:
    """Whether a global is a `def` or `class` under its own name, and not a setting."""
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__name__ == name
    return hasattr(type(value), "__get__") and getattr(value, "__name__", None) == name


def _can_change(value: object) -> bool:
    return not isinstance(value, int | float | str | bytes | None)


def same(one: object, other: object) -> bool:
    """Whether two values would do equally well as a global."""
    if one is other or one is MISSING or other is MISSING:
        return one is other
    described = []
    for value in (one, other):
        encoder = Encoder(locks=True)
        try:
            encoded = encoder.encode(value)
        except Unkeyable:
            return False
        reach = Reach((object, *encoder.code), follow_globals=False)
        described.append((encoded, reach.code, reach.data))
    return described[0] == described[1]
