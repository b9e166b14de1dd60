"""The part of the walk that finds what the program has done to the libraries that the code uses.

A library counts by what is installed, and is not walked. But after `numpy.seterr(over="raise")` or
`json.dumps = mine`, a slot's fresh copy would behave differently from the program's. So the walk
looks at known settings (`settings.py`), at places that the user's source assigns to or sets up
(`setups.py`), and at registries. What it finds there counts in the key, and travels with the fork.
"""

import abc
import contextvars
import copyreg
import functools
import sys
import types
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from dots._footprints import harmless
from dots._keys import effects, installs, origins, registry, settings
from dots._keys.bindings import (
    Binding,
    Contents,
    ContextBinding,
    LaterSettings,
    LibrarySetting,
    Patch,
    Registration,
)
from dots._keys.data import ATOMS, Leniency, Unkeyable, plain
from dots._keys.findings import Findings, name_of
from dots._keys.origins import MISSING
from dots._keys.registry import is_carried
from dots._keys.setups import CallSite, MadeCall, Setups, Target, made

# Each process has its own streams, arguments, environment and log handlers.
_PER_PROCESS = frozenset({"sys", "os", "logging", "threading", "multiprocessing", *origins.OURS})
# Other modules go through these, though no package says that it requires them.
_USED_BY_ANY, _FOR_NETWORKS = frozenset({"", "codecs"}), ("socket", "ssl")
_carried_variables: dict[object, tuple[str, str]] = {}


class LibraryFindings(Findings):
    def __init__(self, setups: Setups | None) -> None:
        """Without `setups`, libraries count only by what is installed."""
        super().__init__()
        self.unpatched: list[Binding] = []  # Places that a thread may patch, as they are now.
        self.set_up_for: frozenset[str] = frozenset()  # The libraries whose set-up matters.
        self.set_up_calls: list[MadeCall] = []  # For a slot to repeat.
        self.set_up_names: set[str] = set()  # Of functions whose calls would change a slot.
        self._setups = setups
        self._classes: list[tuple[type, str]] = []  # The user's.
        self._looked_at: set[object] = set()

    def _library_chain(self, module: types.ModuleType, attributes: tuple[str, ...]) -> None:
        self._library(".".join((module.__name__, *attributes[:1])))
        self.library_names.add(".".join((module.__name__, *(attributes or "*"))))
        for name in attributes:
            value = vars(module).get(name)
            if not isinstance(value, types.ModuleType):
                self._note_use(value)
                if callable(value) and module.__name__.partition(".")[0] not in _PER_PROCESS:
                    self.watch.item(vars(module), name)
                self._visit_dispatcher(value)
                if self._setups is not None and holds_users_code(value):
                    self._visit_target(Target(module.__name__, name))
                return
            module = value
            self.imports.add(module.__name__)

    def _visit_libraries(self) -> None:
        """Visits the state of all libraries so far. It is called again if it finds more code."""
        if self._setups is None:
            return
        named = set(self.libraries)
        used = {each for top in named for each in installs.install_of(top).uses}
        maybe = {each for top in named for each in installs.may_use(top)}
        self._visit_settings(maybe)
        for target in self._setups.targets:
            top = target.owner.partition(".")[0]
            if not target.name:
                is_table = type(origins.resolve(target.owner)) in (dict, list)
                if top in maybe - _PER_PROCESS and is_table and origins.is_library(top):
                    self._visit_contents(target)
            elif top in maybe or top == "builtins" or top in sys.stdlib_module_names:
                self._visit_target(target, any_value=top in maybe or top == "builtins")
        names = frozenset(self.attributes)
        for top in sorted(used - _PER_PROCESS):
            for target in _users_additions(top, names, len(sys.modules)):
                self._visit_target(target)
        self._visit_registrations()
        for top in sorted(named & registry.registrations.keys()):
            self._visit_extensions(top, registry.registrations[top])
        is_plain = all(harmless.never_draws(top) or top == "numpy" for top in named)
        self.set_up_for = _USED_BY_ANY.union(maybe, _FOR_NETWORKS * (not is_plain))
        for site in self._setups.calls:
            if site.function.partition(".")[0] in self.set_up_for and effects.may_matter(site):
                self._visit_site(site)
        self._visit_made_calls()
        self._visit_context(named - registry.own_context - sys.stdlib_module_names - origins.OURS)
        for name in list(sys.modules):  # As when the program alone has run `import xml.dom`.
            top, _, inner = name.partition(".")
            if inner and top in named and names.issuperset(inner.split(".")):
                self.imports.add(name)
        for name in self._setups.imports:
            if "." in name and name in sys.modules and name.partition(".")[0] in named:
                self.imports.add(name)

    def _first_look(self, thing: object) -> bool:
        first = thing not in self._looked_at
        self._looked_at.add(thing)
        return first

    def _carry(self, binding: Binding, title: str, keyed: object) -> bool:
        """Makes the binding travel, and `keyed` count. Returns False if it cannot be sent."""
        try:
            self._more_data[title] = self._describe(title, keyed, Leniency.LOCKS)
        except Unkeyable as error:
            self.refusals[f"{title} cannot be sent ({error})"] = None
            return False
        self.bindings[binding.spot()] = binding
        return True

    def _visit_settings(self, used: set[str]) -> None:
        for top in (settings.ALWAYS, *sorted(used)):
            table = settings.by_library.get(top, {})
            if top in registry.described and self._first_look((settings, top)):
                table = settings.by_library[top]
                self.watch.answer(table.__len__)
                later = LaterSettings(top, tuple(table), None)
                self.bindings[later.spot()] = later
            for title, setting in list(table.items()):
                is_named = not setting.names or not setting.names.isdisjoint(self.attributes)
                if is_named and self._first_look(title):
                    self._visit_setting(title, setting)

    def _visit_setting(self, title: str, setting: settings.Setting) -> None:
        value = self.watch.answer(setting.read, setting.probe_now(), setting.put)
        binding = LibrarySetting(setting.module, title, value, setting.per_os_thread)
        if (keyed := setting.keyed(value)) is None:
            self.bindings[binding.spot()] = binding
        else:
            self.old_key_valid &= not self._carry(binding, title, keyed)

    def _visit_site(self, site: CallSite) -> None:
        owner = site.function.rpartition(".")[0]
        if (top := owner.partition(".")[0]) in self.libraries and top not in sys.modules:
            self.imports.add(owner)  # So that a slot knows what to put back after the thread.
        effect = effects.effect_of(site)
        for target in effect.targets:
            (self._visit_target if target.name else self._visit_contents)(target)
        if effect.need is effects.Need.NOTHING:
            return
        if not effects.is_block(site):
            self.set_up_names |= {site.function.rpartition(".")[2]} & self.attributes
        elif self._first_look(site) and self.watch.answer(functools.partial(effects.is_open, site)):
            self.refusals[f"it is within {site.function}(), whose effect cannot travel"] = None

    def _visit_made_calls(self) -> None:
        if self._first_look(MadeCall):
            self.watch.answer(made.__len__)
        if "dots" in self.libraries:
            self.set_up_names |= {"setup", "register_setting"} & self.attributes
        calls = [each for each in made if each.library in self.set_up_for]
        explicit = {each.function for each in calls if not each.library}
        self.set_up_calls = [each for each in calls if not each.problem]
        for each in calls:
            if each.importer:
                self._whole_source([each.importer])
            elif each.problem and not (each.function in explicit or is_carried(each.function)):
                if each.function in self.library_names:
                    continue  # The thread makes that call for itself.
                self.refusals[f"{each.function}() {each.problem}"] = None
        if counted := [x for x in calls if x.digest and not (x.importer and x.library)]:
            title = "the set-up calls"
            keyed = [(each.digest, each.callbacks) for each in counted]
            self._more_data[title], self.old_key_valid = self._describe(title, keyed), False

    def _visit_contents(self, target: Target) -> None:
        if self._first_look(target):
            binding = Contents(target.owner, "", None)
            binding.value = value = binding.present()
            self.watch.objects(
                lambda: [*(now := binding.present()), *(now.values() if type(now) is dict else ())],
                functools.partial(binding.set, value),
            )
            self.imports.add(target.owner)
            self.old_key_valid &= not self._carry(binding, f"what is in {target.owner}", value)

    def _visit_target(self, target: Target, *, any_value: bool = True) -> None:
        top = target.owner.partition(".")[0]
        if top in _PER_PROCESS or not origins.is_library(top):
            return
        if top in self.libraries:  # A thread may import it only to patch it.
            self.imports.add(target.owner)
        if origins.resolve(target.owner) is MISSING:
            return
        patch = Patch(*target, MISSING, optional=True)
        try:
            value = patch.value = patch.present()
        except Exception:  # The source says what it might do, and perhaps never does.
            return
        if not self._first_look((target, any_value)):
            return
        undo = functools.partial(patch.set, value)
        self.watch.objects(lambda: [getattr(now := patch.present(), "__func__", now)], undo)
        inner = getattr(value, "__func__", None) or getattr(value, "fget", None) or value
        as_made = value is MISSING or getattr(inner, "__name__", None) == target.name
        if not holds_users_code(value) and (as_made or not any_value):
            self.unpatched.append(patch)
        elif self._carry(patch, f"the value of {target}", value):
            self.imports.add(target.owner)
            self.old_key_valid &= (
                target.name in self.assigned
            )  # Then the thread sets it for itself.

    def _visit_dispatcher(self, function: Any) -> None:
        """Carries what the user has registered with a library's `singledispatch` function."""
        registry = type(function) is types.FunctionType and vars(function).get("registry")
        if (
            self._setups is not None
            and isinstance(registry, Mapping)
            and self._first_look(function)
        ):
            self.watch.objects(lambda: list(registry.values()), None)
            for cls, each in list(registry.items()):
                if holds_users_code(each):
                    self._register(function, cls, each)

    def _visit_registrations(self) -> None:
        if not self._classes:
            return
        reached = frozenset(id(cls) for cls, _ in self._classes)
        if not self._first_look(reached):
            return
        ask = functools.partial(_virtual_subclasses_among, reached)
        for base, cls in self.watch.answer(ask, abc.get_cache_token):
            self._register(base, cls, None)
        for cls in [cls for cls, _ in self._classes if isinstance(cls, Hashable)]:
            if (reducer := self.watch.item(copyreg.dispatch_table, cls)) is not MISSING:
                self._register(copyreg, cls, reducer)

    def _visit_extensions(self, library: str, registrations: registry.Registrations) -> None:
        if self._first_look((registry, library)):
            self.watch.answer(registrations.size)
        for title, function, own, binding in registrations.entries():
            users = holds_users_code(function)
            counts = id(function) in self._labels if users else holds_users_code(own)
            if counts and self._first_look(binding.spot()):
                title, keyed = f"{title} of {name_of(function)}", (function, binding.value)
                self.old_key_valid &= not self._carry(binding, title, keyed)

    def _register(self, owner: Any, cls: type, value: object) -> None:
        if self._first_look((owner, cls)):
            title = f"the registration of {cls.__qualname__} with {owner.__name__}"
            self.old_key_valid &= not self._carry(
                Registration(owner, cls, value), title, (owner, cls, value)
            )

    def _visit_context(self, libraries: set[str]) -> None:
        """Carries the context variables that these libraries keep."""
        for top in sorted(libraries):
            for owner, name, variable in _context_variables(top, len(sys.modules)):
                value = self._watch_variable(variable) if self._first_look(variable) else MISSING
                if value is not MISSING:
                    _carried_variables[variable] = owner, name
                    local = ContextBinding(variable, "", value, optional=True)
                    self.old_key_valid &= not self._carry(
                        local, f"the value of {owner}.{name}", value
                    )

    def _watch_variable(self, variable: contextvars.ContextVar[Any]) -> Any:
        value = variable.get(MISSING)
        undo = None if value is MISSING else functools.partial(variable.set, value)
        self.watch.objects(lambda: [variable.get(MISSING)], undo)
        return value

    def carried(self) -> bytes:
        """Encodes what travels although it is in no key."""
        found = [x for x in self.bindings.values() if isinstance(x, LibrarySetting | LaterSettings)]
        shown = [(x.name, repr(x.value)) for x in found]
        return plain([sorted(self.imports), shown, sorted(self.max_ages)])


def holds_users_code(value: Any, depth: int = 2) -> bool:
    kind = type(value)
    if kind in ATOMS or issubclass(kind, types.ModuleType):
        return False
    if issubclass(kind, type):
        return origins.is_users_class(value)
    if kind is types.FunctionType:
        home = origins.home(value)
        if home and origins.origin(home.__name__) is not origins.CodeOrigin.LIBRARY:
            return True
    elif origins.is_users_class(kind) or kind.__module__ == "unittest.mock":
        return True
    return depth > 0 and any(holds_users_code(each, depth - 1) for each in _wrapped(value, kind))


def _wrapped(value: Any, kind: type) -> list[Any]:
    """Returns what a descriptor or a wrapper holds."""
    if kind is property:
        return [value.fget, value.fset]
    if kind in (staticmethod, classmethod, types.MethodType):
        return [value.__func__]
    if kind is functools.partial:
        return [value.func]
    if kind.__dictoffset__ and (hasattr(kind, "__get__") or callable(value)):
        return list(object.__getattribute__(value, "__dict__").values())[:32]
    return []


def _modules(top: str) -> Iterator[tuple[str, types.ModuleType]]:
    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType and name.partition(".")[0] == top:
            yield name, module


@functools.lru_cache(256)
def _namespaces(top: str, _count: int) -> dict[str, Mapping[str, Any]]:
    """Returns the namespaces of a library's modules and classes, by dotted name."""
    found: dict[str, Mapping[str, Any]] = {}
    for name, module in _modules(top) if origins.is_library(top) else ():
        found[name] = vars(module)
        for attribute, each in list(vars(module).items()):
            if issubclass(type(each), type) and vars(each).get("__module__") == name:
                found[f"{name}.{attribute}"] = vars(each)
    return found


@functools.lru_cache(1024)
def _users_additions(top: str, names: frozenset[str], count: int) -> list[Target]:
    """Finds the user's code in a library where no assignment shows it, as a pandas accessor."""
    return sorted(
        Target(owner, name)
        for owner, namespace in (_namespaces(top, count).items() if names else ())
        for name in namespace.keys() & names
        if holds_users_code(namespace[name])
    )


def home_of_variable(variable: object) -> tuple[str, str] | None:
    """The module and name of a library's context variable that a walk has carried."""
    return _carried_variables.get(variable)


@functools.lru_cache(256)
def _context_variables(top: str, _count: int) -> list[tuple[str, str, Any]]:
    return [
        (name, attribute, each)
        for name, module in (sorted(_modules(top)) if origins.is_library(top) else ())
        for attribute, each in list(vars(module).items())
        if type(each) is contextvars.ContextVar
    ]


def _virtual_subclasses_among(ids: frozenset[int]) -> list[tuple[type, type]]:
    pairs = _virtual_subclasses(abc.get_cache_token())
    return [pair for pair in pairs if not ids.isdisjoint(map(id, pair))]


@functools.lru_cache(1)
def _virtual_subclasses(_token: object) -> list[tuple[type, type]]:
    found, seen, stack = [], set(), [object]
    while stack:
        base: Any = stack.pop()
        if id(base) not in seen:
            seen.add(id(base))
            stack += type.__subclasses__(base)
            if issubclass(type(base), abc.ABCMeta) and "_abc_impl" in vars(base):
                registry = abc._get_dump(base)[0]  # type: ignore[attr-defined]
                found += [(base, cls) for each in registry if (cls := each()) is not None]
    return sorted(found, key=lambda pair: [each.__qualname__ for each in pair])
