"""Walks everything that a function can reach: the user's code, the data it reads, its libraries.

The walk gives the two halves of a key, the globals that must travel with a fork, and a quick test
of whether any of it has changed since.
"""

import contextlib
import enum
import functools
import importlib
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

from dots._errors import DotsError
from dots._keys import bytecode, origins, quoted, sources
from dots._keys.bindings import annotations_of, cell_contents, global_value
from dots._keys.data import LOCKS, Encoder, Leniency, TooDeep, Unkeyable, digest, member_data, plain
from dots._keys.findings import Findings, name_of
from dots._keys.origins import MISSING, Origin

# Attributes that Python or a library adds to a class, and that differ between equal classes.
_CLASS_NOISE = frozenset(
    "__dict__ __weakref__ __module__ __doc__ __firstlineno__ __slotnames__ __static_attributes__ "
    "_abc_impl __signature__ __pydantic_core_schema__ __pydantic_validator__ "
    "__pydantic_serializer__ __pydantic_parent_namespace__ __annotations__ "
    "__annotate_func__ __annotations_cache__ cache_parameters".split()
)
_DRAWS = frozenset({"rvs", "sample"})  # Methods in SciPy and pandas.
_SLOT_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_ENUM_NOISE = frozenset({"_generate_next_value_", "_new_member_", "_value_repr_", "__new_member__"})


class Reach(Findings):
    def __init__(
        self, roots: tuple[Any, ...], *, follow_globals: bool = True, follow_forks: bool = True
    ) -> None:
        super().__init__()
        self.roots = roots
        self._follow_globals = follow_globals
        self._follow_forks = follow_forks
        self._seen_globals: set[tuple[int, str]] = set()
        self._classes: list[tuple[type, str]] = []

        labels = [self._label(root, f"#{index}") for index, root in enumerate(roots)]
        while self._queue:
            self._visit(*self._queue.popleft())
            if not self._queue:
                self._visit_introspection()
        libraries = sorted((name, version) for name, version in self.libraries.items() if version)
        # Sorted by name, so that with `version=` the data is the same however the code is edited.
        self.code = digest(plain((sorted(self._code.items()), libraries)))
        self.data = digest(plain((sorted(self._data.items()), labels)))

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
            module = name_of(thing).partition(":")[0]
            if wrapped := getattr(thing, "__wrapped__", None):
                self._code[label] = self._describe(label, wrapped)
                self._define(thing)
                if origins.origin(module) is not Origin.LIBRARY and hasattr(thing, "cache_clear"):
                    self.caches.append(thing)
                    self._visit_attributes(thing, label, vars(thing))
            elif origins.is_library(module):
                self._library(module)
                self._note_draw(thing)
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
        described = self._describe(f"{label}()", defaults) if any(defaults) else b""
        self._code[label] = scan.digest + described
        if "<" in function.__qualname__ and function is not self.roots[0]:
            self._data[label] = self._code[label]  # Only its code says which lambda this is.
        if origin is Origin.USER:
            self.definitions[label] = scan.digest
        # A slot imports this one, and must be told what the program has done to it since.
        named = origins.look_up(function.__module__, function.__qualname__)
        imported = origins.origin(function.__module__) is Origin.USER and (
            named is function or origins.forked_function(named) is function
        )
        if imported and any(defaults):
            self._bind(function, "__defaults__", defaults[0], optional=True)
            self._bind(function, "__kwdefaults__", defaults[1], optional=True)
        # Other libraries' wrappers hold their own machinery, which may not survive pickling.
        own_closure = origin is Origin.USER or module is functools
        for index, cell in enumerate(function.__closure__ or ()):
            self.watch.attributes(cell, "cell_contents")
            if (value := cell_contents(cell)) is not MISSING:
                path = f"{label}/{function.__code__.co_freevars[index]}"
                self._data[path] = self._describe(path, value)
                if imported and own_closure:
                    self._bind(function, index, value, optional=True)
        if origin is Origin.LIBRARY:
            return
        self.watch.size(vars(function))
        self._visit_attributes(function, label, vars(function))
        self._visit_annotations(module, label, function)
        if self._follow_globals:
            self._visit_names(function, module, scan, label)

    def _visit_annotations(self, module: types.ModuleType | None, label: str, owner: Any) -> None:
        """Validators and `get_type_hints` act on them, even on those written as strings."""
        if annotations := annotations_of(owner):
            self._code[f"{label}->"] = self._describe(f"{label}->", annotations, watch=False)
        if module is None or not self._follow_globals:
            return
        texts = " ".join(each for each in annotations.values() if isinstance(each, str))
        for name in re.findall(r"\w+", texts):
            value = vars(module).get(name)
            if isinstance(value, type | types.ModuleType):
                self._visit_chain(module, vars(module), module.__name__, (name, ""))

    def _visit_introspection(self) -> None:
        """A class's docstring and subclasses count only for code that asks for them."""
        for cls, label in self._classes:
            if "__doc__" in self.attributes:
                self._code[f"{label}.__doc__"] = plain(str(cls.__doc__))
            if "__subclasses__" in self.attributes and f"{label}<" not in self._code:
                self._code[f"{label}<"] = self._describe(
                    f"{label}<", type.__subclasses__(cls), watch=False
                )

    def _visit_names(
        self,
        function: types.FunctionType,
        module: types.ModuleType | None,
        scan: bytecode.Scan,
        label: str,
    ) -> None:
        self.assigned |= scan.assigned
        self.mutated |= scan.mutated
        self.attributes |= scan.attributes
        namespace = function.__globals__
        prefix = module.__name__ if module else f"{label}/"
        for chain in scan.chains:
            self._visit_chain(module, namespace, prefix, chain)
        for chain in quoted.chains(scan, namespace):
            self._visit_chain(module, namespace, prefix, chain, optional=True)
        self.texts |= scan.texts
        self.random |= not scan.attributes.isdisjoint(_DRAWS)
        if scan.reads_any_global:
            self._visit_namespace(module, namespace, prefix)
        package = namespace.get("__package__")
        if module and scan.imports and origins.origin(prefix) is Origin.SCRIPT:
            self._bind(module, "__package__", package)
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
        self,
        owner: Any,
        namespace: Mapping[str, Any],
        prefix: str,
        chain: tuple[str, ...],
        *,
        optional: bool = False,
    ) -> None:
        """Follows `config.paths.ROOT` through modules, so that only the name used counts."""
        for index, name in enumerate(chain):
            value = global_value(namespace, name)
            if not isinstance(value, types.ModuleType):
                if value is MISSING and index:  # The module makes it up in `__getattr__`.
                    self._label(owner, prefix)
                else:
                    self._visit_global(owner, namespace, prefix, name, optional=optional)
                return
            self.watch.item(namespace, name)
            self._code[f"{prefix}:{name}="] = plain(value.__name__)
            if owner is not None:
                self._bind(owner, name, value)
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
        for name in list(namespace):
            if name.isidentifier() and not name.startswith("__"):
                self._visit_chain(owner, namespace, prefix, (name,), optional=True)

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
        followed = self._follow_forks or origins.forked_function(value) is MISSING
        if value is not MISSING and followed:
            try:
                locks = importable and not isinstance(value, LOCKS)
                described = self._describe(path, value, Leniency.LOCKS if locks else Leniency.NONE)
            except Unkeyable as error:
                if importable and not isinstance(error, TooDeep):
                    self._visit_unsendable(prefix, path, value)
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
            self._bind(owner, name, value)

    def _visit_unsendable(self, module: str, path: str, value: object) -> None:
        """Each process makes its own from the module's source, so the data in them must agree."""
        self._data[path] = self._describe(path, value)
        self._whole_source([module])
        own = origins.origin(type(value).__module__) is not Origin.LIBRARY
        if own or isinstance(value, dict | list | tuple | set):
            self.definitions[path] = self._data[path][:16]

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
        self._classes.append((cls, label))
        self._visit_annotations(sys.modules.get(cls.__module__), label, cls)
        if issubclass(cls, enum.Enum):
            values = [
                (name, each._value_, member_data(each)) for name, each in cls.__members__.items()
            ]
            self._data[label] = self._describe(f"{label}.", values, watch=False)
            if origins.origin(cls.__module__) is Origin.LIBRARY:
                return
            kept = (types.FunctionType, property, classmethod, staticmethod)
            members = types.MappingProxyType(
                {
                    name: value
                    for name, value in members.items()
                    if isinstance(value, kept) and name not in _ENUM_NOISE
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
            if name == "__pydantic_decorators__":  # The rest of it holds addresses.
                kinds = [getattr(value, each) for each in value.__dataclass_fields__]
                value = [(key, each.info) for kind in kinds for key, each in kind.items()]
            elif name == "__hash__" and "__attrs_attrs__" in members:  # It holds a seeded hash.
                value = value is None
            if name.startswith("__") or hasattr(type(value), "__get__"):
                self._code[path] = self._describe(path, value, watch=False)
                patched = getattr(value, "__qualname__", name).rpartition(".")[2] != name
                if patched and isinstance(value, types.FunctionType):
                    self._bind(owner, name, members[name], optional=True)
                continue
            try:
                self._data[path] = self._describe(path, value, Leniency.LOCKS)
                self._bind(owner, name, value)
            except Unkeyable:
                self._visit_unsendable(owner.__module__, path, value)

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

    def _define(self, thing: Any) -> None:
        """A slot cannot import a script, so it is sent the definitions that values may name."""
        module, qualname = thing.__module__, getattr(thing, "__qualname__", "")
        if module not in sys.modules or origins.origin(module) is not Origin.SCRIPT:
            return
        named = origins.look_up(module, qualname)
        if named is thing or origins.forked_function(named) is thing:
            owner, top = sys.modules[module], qualname.partition(".")[0]
            self._bind(owner, top, self.watch.item(vars(owner), top))


def _is_definition(value: object, name: str) -> bool:
    """Whether a global is a `def` or `class` under its own name, and not a setting."""
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__name__ == name
    return hasattr(type(value), "__get__") and getattr(value, "__name__", None) == name


def same(one: object, other: object) -> bool:
    """Whether two values would do equally well as a global."""
    if one is other or one is MISSING or other is MISSING:
        return one is other
    described = []
    for value in (one, other):
        encoder = Encoder(Leniency.LOCKS)
        try:
            encoded = encoder.encode(value)
        except Unkeyable:
            return False
        reach = Reach((object, *encoder.code), follow_globals=False)
        described.append((encoded, reach.code, reach.data))
    return described[0] == described[1]
