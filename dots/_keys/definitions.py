"""The part of the walk that describes functions, classes, and whatever else goes by its name.

A function is its bytecode, defaults, closure and attributes. A class is its bases and members. For

    class Plan:
        RATE = 0.5
        def cost(self): ...

`cost` counts as code. `RATE` counts as data and travels, since the program may have set it.

Every attribute counts unless it is known not to. What cannot be described makes the source of its
module count whole.
"""

import contextlib
import contextvars
import copyreg
import enum
import functools
import gc
import sys
import types
from collections.abc import Mapping
from typing import Any

from dots._footprints.stand_ins import original_of
from dots._keys import bytecode, caches, homes, origins, registry, remade, sources
from dots._keys.bindings import Binding, ContextBinding, cell_contents
from dots._keys.data import ATOMS, LOCALS, Leniency, Unkeyable, is_generator, member_data, plain
from dots._keys.findings import name_of
from dots._keys.libraries import LibraryFindings, holds_users_code
from dots._keys.origins import MISSING, CodeOrigin
from dots._keys.setups import Setups

_SLOT_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_METHODS = (types.FunctionType, property, classmethod, staticmethod)
_ENUM_NOISE = frozenset({"_generate_next_value_", "_new_member_", "_value_repr_", "__new_member__"})
_TYPING = ("__orig_bases__", "__parameters__", "__type_params__")
_TYPE_FIELDS = ("__value__", "__type_params__", "__bound__", "__constraints__", "__supertype__")
_LOOKED_INTO = 200  # Objects within one that cannot be pickled.


class Definitions(LibraryFindings):
    def __init__(self, roots: tuple[Any, ...], setups: Setups | None) -> None:
        super().__init__(setups)
        self.roots = roots
        self._functions: list[tuple[Any, str]] = []  # The user's.

    def _visit_names(
        self,
        function: types.FunctionType,
        module: types.ModuleType | None,
        scan: bytecode.Scan,
        label: str,
    ) -> None:
        raise NotImplementedError

    def _visit_annotations(self, module: types.ModuleType | None, label: str, owner: Any) -> None:
        raise NotImplementedError

    def _visit_module(self, module: types.ModuleType) -> None:
        raise NotImplementedError

    def _visit(self, thing: Any, label: str) -> None:
        if isinstance(thing, types.FunctionType):
            self._visit_function(thing, label)
        elif isinstance(thing, type):
            self._visit_class(thing, label)
        elif isinstance(thing, types.ModuleType):
            self._visit_module(thing)
        elif isinstance(thing, types.CodeType):
            self._data[label] = bytecode.scan(thing).digest
        elif isinstance(thing, LOCALS):
            self._visit_local(thing, label)
        else:
            self._visit_named(thing, label)

    def _visit_named(self, thing: Any, label: str) -> None:
        """Visits what is pickled by name: a builtin, singleton, type alias or cached function."""
        module = name_of(thing).partition(":")[0]
        users = origins.origin(module) is not CodeOrigin.LIBRARY
        if wrapped := getattr(thing, "__wrapped__", None):
            self._code[label] = self._describe(label, wrapped)
            self._define(thing)
            if users and hasattr(thing, "cache_clear"):
                self.watch.names(vars(thing))
                self.caches.append(thing)
                self._visit_attributes(thing, label, vars(thing))
                if self._setups is not None and caches.can_carry(thing):
                    self._visit_remembered(thing, f"{label}()")
        elif origins.is_library(module):
            self._library(module, used=not is_generator(thing))
            self._note_use(thing)
        else:
            self._whole_source([module])
        if type(thing).__module__ in ("typing", "typing_extensions"):
            self._visit_type(thing, label)
        elif hasattr(thing, "cache_parameters") and type(thing).__module__ == "functools":
            self._more_code[label] = plain(str(thing.cache_parameters()["typed"]))
        elif users and module in sys.modules and not homes.process_object(thing):
            self._define(thing)
            self.watch.namespace(own := getattr(thing, "__dict__", {}))
            fields = {k: v for k, v in own.items() if k[:2] != "__"}
            self._more_code[label] = self._describe(f"{label}.", (type(thing), fields))
            self._look_into(label)
            self.old_key_valid &= not fields

    def _visit_remembered(self, cache: Any, path: str) -> None:
        binding = caches.CachedResults(cache, "()", MISSING)
        present = binding.present
        self.watch.objects(lambda: [present()], functools.partial(binding.set, present()))
        with contextlib.suppress(Unkeyable):  # Such as a connection: each slot makes its own.
            if (value := binding.present()) is not MISSING:
                self._more_data[path] = self._describe(path, value, Leniency.LOCKS)
                binding, self.old_key_valid = binding.with_value(value), False
        self.bindings[binding.spot()] = binding

    def _visit_type(self, thing: Any, label: str) -> None:
        """Visits a type alias or variable, some of whose parts are evaluated only now."""
        if (
            origins.origin(thing.__module__) is CodeOrigin.LIBRARY
            and origins.look_up(thing.__module__, getattr(thing, "__name__", "")) is not MISSING
        ):
            return
        for name in _TYPE_FIELDS:
            with contextlib.suppress(Exception):
                if value := getattr(thing, name):
                    path = f"{label}.{name}"
                    self._more_code[path] = self._describe(path, value, watch=False)
                    self.old_key_valid &= name != "__value__"

    def _visit_local(self, local: Any, label: str) -> None:
        """Counts a context variable or `threading.local` by what the forking code sees in it."""
        if isinstance(local, contextvars.ContextVar):
            value = self._watch_variable(local)
            self.watch.can_undo &= value is not MISSING  # Nothing can unset it again.
            with contextlib.suppress(LookupError):
                self._data[f"{label}()"] = self._describe(
                    f"{label}()", contextvars.Context().run(local.get)
                )
            if value is not MISSING and not self._can_send(label, value):
                value = MISSING
        else:
            undo = functools.partial(ContextBinding(local, "", None).set, dict(vars(local)))
            self.watch.objects(lambda: [*vars(local), *vars(local).values()], undo)
            self._code[label] = self._describe(f"{label}()", type(local))
            value = {  # Such as a connection, which each OS thread makes for itself.
                name: each
                for name, each in vars(local).items()
                if self._can_send(f"{label}.{name}", each, attribute=name)
            }
        self.bindings[id(local), ""] = ContextBinding(local, "", value)

    def _can_send(self, path: str, value: object, *, attribute: str = "") -> bool:
        """An `attribute` of a `threading.local` may stay behind, for the code to make its own."""
        try:
            self._data[path] = self._describe(path, value, Leniency.LOCKS)
        except Unkeyable as error:
            name = path.replace("=#0", "").replace("__main__:", "").replace(":", ".")
            cause = f"the value of {name} cannot be sent ({error})"
            (self.doubts if attribute else self.refusals)[cause] = None
            if attribute and self._is_global(path.removesuffix(f".{attribute}")):
                self._unsent_attributes.append((attribute, cause))
            return False
        return True

    def _is_global(self, label: str) -> bool:
        """Whether a local is a global itself. One within a library's object is the library's."""
        values = (each.value for each in self.bindings.values() if type(each) is Binding)
        return any(self._labels.get(id(each)) == label for each in values)

    def _visit_function(self, function: types.FunctionType, label: str) -> None:
        module_name = function.__globals__.get("__name__")
        module = origins.home(function)
        # At exit Python empties only the modules that are alive, and so closes their files.
        self.watch.keep(module)
        origin = origins.origin(module_name) if module else CodeOrigin.SCRIPT
        named = original_of(origins.look_up(function.__module__, function.__qualname__))
        under = origins.origin(function.__module__)  # Where its name puts it.
        if origin is CodeOrigin.LIBRARY:
            self._library(str(module_name))
            self._note_use(function)
            if (
                named is function
                and under is CodeOrigin.LIBRARY
                and not self._is_rewrapped(function)
            ):
                self._visit_dispatcher(function)
                return
        scan = bytecode.scan(function.__code__)
        self._within = function.__module__ if under is CodeOrigin.USER else self._within
        self._define(function)
        self.watch.function(function)
        defaults = function.__defaults__, function.__kwdefaults__
        described = b""
        if any(defaults):
            described = self._describe(f"{label}()", defaults)
            self._look_into(f"{label}()")
        self._code[label] = scan.digest + described
        if "<" in function.__qualname__ and function is not self.roots[0]:
            self._data[label] = self._code[label]  # Only its code says which lambda this is.
        # A slot imports this one, and must be told what the program has done to it since.
        imported = under is CodeOrigin.USER and id(function) not in self.rewrapped
        imported &= named is function or origins.forked_function(named) is function
        if origin is CodeOrigin.USER or imported:
            self.definitions[label] = scan.digest
        if imported and sources.autoreloading() and not function.__closure__:
            self._bind(function, "__code__", function.__code__)
        if imported and any(defaults):
            self._bind(function, "__defaults__", defaults[0], optional=True)
            self._bind(function, "__kwdefaults__", defaults[1], optional=True)
        # Other libraries' wrappers hold their own machinery, which may not survive pickling.
        own_closure = origin is CodeOrigin.USER or module is functools
        own_closure |= str(module_name).partition(".")[0] in registry.plain_wrappers
        for index, cell in enumerate(function.__closure__ or ()):
            self.watch.cell(cell)
            name, value = function.__code__.co_freevars[index], cell_contents(cell)
            if name in scan.nonlocals and origin is not CodeOrigin.LIBRARY:
                self.nonlocals[id(function), index] = Binding(function, index, value)
            if value is not MISSING:
                path = f"{label}/{name}"
                self._data[path] = self._describe(path, value)
                self._look_into(path)
                if imported and own_closure:
                    self._bind(function, index, value, optional=True)
        if origin is CodeOrigin.LIBRARY:
            return
        self._functions.append((function, label))
        if function.__name__ != function.__code__.co_name:
            self._more_code[f"{label}.__name__"] = plain(function.__name__)
        self.namespaces.append(function)
        self.watch.names(vars(function))
        self._visit_attributes(function, label, vars(function))
        self._visit_annotations(module, label, function)
        self._visit_names(function, module, scan, label)

    def _look_into(self, path: str, *, whole: bool = True) -> None:
        """Follows up whatever could not be pickled in the value that was last described."""
        opaque, self._opaque = self._opaque, []
        for number, thing in enumerate(opaque):
            own = getattr(thing, "__dict__", None)  # This makes the dict, and so comes first.
            if found := _users_code_within(thing):
                fields = [own if origins.is_users_class(type(thing)) else None, *found]
                self._more_data[f"{path}!{number}"] = self._describe(
                    f"{path}!{number}", fields, watch=False
                )
                self._watch_only(fields[0])
            if whole:
                self._whole_source([self._within] if self._within else [])
                self.old_key_valid = False

    def _visit_unsendable(self, module: str, path: str, value: object) -> None:
        """Counts a value that each process makes from the source, so that a slot can compare it."""
        self._data[path] = self._describe(path, value)
        self._look_into(path, whole=False)
        self._whole_source([module])
        own = origins.origin(type(value).__module__) is not CodeOrigin.LIBRARY
        if own or isinstance(value, dict | list | tuple | set):
            self.definitions[path] = self._data[path][:16]

    def _visit_class(self, cls: type, label: str) -> None:
        origin = origins.origin(cls.__module__)
        if origin is CodeOrigin.LIBRARY and (
            origins.look_up(cls.__module__, cls.__qualname__) is cls
            or not any(isinstance(each, types.FunctionType) for each in vars(cls).values())
        ):
            self._library(cls.__module__)
            if not hasattr(cls, "_fields") and not issubclass(cls, enum.Enum):
                return
        self._within = cls.__module__ if origin is CodeOrigin.USER else self._within
        self._define(cls)
        self._code[label] = self._describe(f"{label}()", (type(cls), cls.__bases__), watch=False)
        if "<" in cls.__qualname__:
            self._data[label] = plain(cls.__qualname__)
        members = vars(cls)
        self._classes.append((cls, label))
        if origin is not CodeOrigin.LIBRARY:
            self.namespaces.append(cls)
        self._visit_annotations(sys.modules.get(cls.__module__), label, cls)
        if type(cls).__setattr__ is type.__setattr__:
            copyreg._slotnames(cls)  # type: ignore[attr-defined]  # Or the first pickle adds a name.
        self.watch.names(members, cls)
        self.watch.attributes(cls, "__bases__", "__qualname__")
        for name in ("__doc__", "__module__"):
            self.watch.item(members, name, cls)
        names = list(members)
        if issubclass(cls, enum.Enum):
            self._visit_members(cls, label, own=origin is not CodeOrigin.LIBRARY)
            if origin is CodeOrigin.LIBRARY:
                return
            names = [name for name in names if _counts_in_enum(cls, name)]
        self._visit_attributes(cls, label, members, names)

    def _visit_members(self, cls: type[enum.Enum], label: str, *, own: bool) -> None:
        values = [(name, each._value_, member_data(each)) for name, each in cls.__members__.items()]
        self._data[label] = self._describe(
            f"{label}.", values, watch=own and any(x[2] for x in values)
        )
        for member in cls.__members__.values() if own else ():
            self.watch.names(vars(member))
            self._watch_only(self.watch.item(vars(member), "_value_"))
            for name in member_data(member):
                self._bind(member, name, self.watch.item(vars(member), name), optional=True)

    def _visit_attributes(
        self, owner: Any, label: str, members: Mapping[str, Any], names: list[str] | None = None
    ) -> None:
        for name in list(members) if names is None else names:
            value = members[name]
            if name in registry.class_noise or isinstance(value, _SLOT_DESCRIPTORS):
                continue
            path, special = f"{label}.{name}=", name.startswith("__")
            self.watch.item(members, name, owner)
            if isinstance(value, functools.cached_property):
                value = value.func
            if counting := registry.members.get(name):
                value = counting(members, value)
            if special or hasattr(type(value), "__get__"):
                travels = _may_be_changed(owner, name, members[name])
                self._code[path] = self._describe(path, value, watch=travels)
                self._look_into(path, whole=not special)
                if travels:
                    self._bind(owner, name, members[name], optional=True)
                elif special and not (
                    callable(value) or name.startswith(_TYPING) or _is_generated(name)
                ):
                    self._watch_only(value)
                continue
            try:
                self._data[path] = self._describe(path, value, Leniency.LOCKS)
                self._bind(owner, name, value)
            except Unkeyable:
                self._visit_unsendable(owner.__module__, path, value)

    def _is_rewrapped(self, thing: Any) -> bool:
        """Whether the program has put this wrapper under the name of what it wraps."""
        return hasattr(thing, "__wrapped__") and id(thing) in self._assigned_by_program

    @functools.cached_property
    def _assigned_by_program(self) -> dict[int, Any]:
        found = {}
        for owner, name in self._setups.targets if self._setups else ():
            if isinstance(name, str) and isinstance(
                where := origins.resolve(owner), type | types.ModuleType
            ):
                value = vars(where).get(name)
                found[
                    id(getattr(value, "__func__", value) if type(value) in _METHODS else value)
                ] = value
                if (inner := origins.forked_function(value)) is not MISSING:
                    found[id(inner)] = value
        return found

    def _define(self, thing: Any) -> None:
        """Sends what a slot would not find under its name: a script's, or a wrapper put there."""
        module = thing.__module__
        qualname = getattr(thing, "__qualname__", None) or name_of(thing).partition(":")[2]
        if module not in sys.modules:
            return
        named = origins.look_up(module, qualname)
        compiled = _is_compiled_from(named, thing)
        if compiled and hasattr(named, "recompile") and named not in self.caches:
            self.caches.append(named)
        if named is not thing and origins.forked_function(named) is not thing and not compiled:
            return
        if origins.origin(module) is CodeOrigin.SCRIPT:
            owner, top = sys.modules[module], qualname.partition(".")[0]
            self._bind(owner, top, self.watch.item(vars(owner), top))
        elif not isinstance(thing, type) and (self._is_rewrapped(named) or _is_scripts(thing)):
            self.rewrapped |= {id(thing), id(named)}
            self.old_key_valid &= origins.forked_function(named) is not MISSING
            outer, _, name = qualname.rpartition(".")
            owner = origins.look_up(module, outer) if outer else sys.modules[module]
            if origins.origin(module) is CodeOrigin.USER and name in vars(owner):
                self._bind(owner, name, self.watch.item(vars(owner), name, owner))


def _is_compiled_from(named: Any, thing: Any) -> bool:
    """Whether a compiler has put its own function or class under the name of the user's."""
    if isinstance(named, type):
        return named.__bases__ == (thing,) and remade.call_for_class(named) is not None
    return bool(registry.hooks_for(type(named))) and getattr(named, "__wrapped__", None) is thing


def _is_generated(name: str) -> bool:
    return name.startswith(tuple(registry.generated_prefixes))


def _is_scripts(thing: Any) -> bool:
    home = origins.home(thing) if isinstance(thing, types.FunctionType) else None
    return home is not None and origins.origin(home.__name__) is CodeOrigin.SCRIPT


def _counts_in_enum(cls: type[enum.Enum], name: str) -> bool:
    value = vars(cls)[name]
    if name in _ENUM_NOISE or name in cls.__members__:
        return False
    machinery = name.startswith("_") and name.endswith("_")
    return (
        isinstance(value, _METHODS) or not machinery or (name[1] == "_" and holds_users_code(value))
    )


def _may_be_changed(owner: Any, name: str, value: Any) -> bool:
    """Whether a member must travel: not if its class statement or a library generated it."""
    if name.startswith("__") and not isinstance(value, _METHODS):
        data = type(value) in ATOMS or type(value) in (dict, list, set)
        return data and isinstance(owner, type) and not _is_generated(name)
    parts = [value.fget, value.fset] if isinstance(value, property) else [value]
    for part in filter(None, parts):
        for inner in ("__func__", "func"):
            part = (
                getattr(part, inner, part)
                if isinstance(part, (*_METHODS, functools.cached_property))
                else part
            )
        # From Python 3.13, a named tuple has one method under both names.
        twin = name == "__replace__" and vars(owner).get("_replace") is part
        qualname = f"{getattr(owner, '__qualname__', '')}.{'_replace' if twin else name}"
        made_here = getattr(part, "__qualname__", None) == qualname and not _is_scripts(part)
        if isinstance(part, types.FunctionType) and not made_here:
            return name != "__wrapped__"
        if not (
            made_here
            or type(part).__name__ == "_tuplegetter"
            or isinstance(part, types.BuiltinFunctionType)
        ):
            return True
    return False


def _users_code_within(thing: object) -> list[Any]:
    found, queue, seen = [], [thing], {id(thing)}
    for each in queue:
        for inner in gc.get_referents(each):
            if id(inner) in seen or type(inner) in ATOMS or len(queue) >= _LOOKED_INTO:
                continue
            seen.add(id(inner))
            if isinstance(inner, type | types.FunctionType):
                found += [inner] if holds_users_code(inner, depth=0) else []
            elif type(inner) in (dict, list, tuple, functools.partial, types.MethodType):
                queue += [] if type(inner) is dict and "__builtins__" in inner else [inner]
    return found
