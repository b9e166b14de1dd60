"""Walks everything that a function can reach: the user's code, the data it reads, its libraries.

    SIGMA = 0.3
    def model(x): return numpy.exp(x / SIGMA)
    def fit(n): return model(n)

From the bytecode of `fit` the walk finds the global `model`, and from that `SIGMA` and `numpy`. The
user's functions count by their bytecode, `SIGMA` by its value, and NumPy by what is installed. The
walk gives the *recipe*, which is a key without the arguments; the *bindings*, such as `SIGMA`,
which must travel with a fork; and the *watch*, a quick test of whether any of it has changed.

The walk is one object, whose class is built up over four files. `findings.py` has its tables,
`libraries.py` and `definitions.py` visit those things, and this file follows names and imports.
"""

import contextlib
import functools
import importlib
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

from dots._errors import DotsError
from dots._footprints.events import muted
from dots._footprints.stand_ins import original_of
from dots._keys import bytecode, homes, origins, quoted, replaced, setups, sources
from dots._keys.bindings import annotations_of, global_value
from dots._keys.data import LOCKS, Encoder, Leniency, TooDeep, Unkeyable, digest, plain
from dots._keys.definitions import Definitions
from dots._keys.origins import MISSING, CodeOrigin
from dots._keys.setups import Setups, of_program

# With any other library, a class's docstring counts, since the library may read it.
_READ_NO_DOCSTRINGS = frozenset(
    "__future__ _collections _functools _operator _random abc bisect builtins cmath collections "
    "contextlib copy copyreg dataclasses datetime decimal enum fractions functools heapq itertools "
    "json logging math numbers numpy operator os pathlib random re reprlib statistics string sys "
    "threading time types typing".split()
).union(origins.OURS)


class Reach(Definitions):
    """One finished walk from the `roots`, which are a function and the code in its arguments."""

    def __init__(
        self,
        roots: tuple[Any, ...],
        setups: Setups | None = None,
        *,
        follow_globals: bool = True,
        follow_forks: bool = True,
    ) -> None:
        super().__init__(roots, setups)
        self.has_imported = False  # So a registry that it had read before may have grown.
        self._follow_globals = follow_globals
        self._follow_forks = follow_forks
        self._seen_globals: set[tuple[int, str]] = set()
        self._seen_namespaces: set[int] = set()
        self._hints: list[tuple[types.ModuleType, str]] = []

        labels = [self._label(root, f"#{index}") for index, root in enumerate(roots)]
        with muted():
            while self._queue:
                thing, label, self._within = self._queue.popleft()
                self._visit(thing, label)
                if not self._queue:
                    self._visit_introspection()
                    self._visit_picklable()
                if not self._queue:
                    self._visit_libraries()
        self.old_key_valid &= not (self._has_files and self.reads_names)
        self._note_aliases()
        self._refuse_unsent()
        libraries = sorted((name, version) for name, version in self.libraries.items() if version)
        # Sorted by name, so that with `version=` the data is the same however the code is edited.
        self.code = digest(plain((sorted(self._code.items()), libraries)))
        self.data = digest(plain((sorted(self._data.items()), labels)))
        self.more_code = digest(plain(sorted(self._more_code.items())))
        self.more_data = digest(plain(sorted(self._more_data.items())))
        self.recipe = self.code + self.data + digest(self.more_code, self.more_data)
        self.references = {id(each): key for key, each in self.identity_objects.items()}

    @functools.cached_property
    def named_definitions(self) -> list[Any]:
        """The user's classes and functions, of those reached, that a pickle refers to by name."""
        found = sorted((*self._classes, *self._functions), key=lambda pair: pair[1])
        return [thing for thing, _ in found if thing.__qualname__.isidentifier()]

    def functions(self) -> list[types.FunctionType]:
        return [function for function, _ in self._functions]

    def reads_global(self, namespace: Mapping[str, Any], name: str) -> bool:
        return (id(namespace), name) in self._seen_globals

    def _visit_annotations(self, module: types.ModuleType | None, label: str, owner: Any) -> None:
        """Counts annotations, even strings, since validators and `get_type_hints` act on them."""
        if annotations := annotations_of(owner):
            self._code[f"{label}->"] = self._describe(f"{label}->", annotations, watch=False)
        with contextlib.suppress(Exception):  # They may make sense only to a type checker.
            if not isinstance(owner, type):
                self.watch.namespace(owner.__annotations__)
            for name in vars(owner).keys() & {"__annotations__", "__annotations_cache__"}:
                self.watch.namespace(self.watch.item(vars(owner), name, owner))
        if module is None or not self._follow_globals:
            return
        texts = " ".join(each for each in annotations.values() if isinstance(each, str))
        for name in re.findall(r"\w+", texts):
            value = vars(module).get(name)
            if isinstance(value, type | types.ModuleType):
                self._visit_chain(module, vars(module), module.__name__, (name, ""))
        self._hints += [(module, each) for each in annotations.values()]

    def _visit_introspection(self) -> None:
        """Counts docstrings, subclasses and all names in hints, if the code may ask for them."""
        asked = self.attributes | self.texts.keys()
        if "get_type_hints" in asked:
            while self._hints:
                module, hint = self._hints.pop()
                for name in sorted(vars(module).keys() & re.findall(r"\w+", str(hint))):
                    self._visit_chain(module, vars(module), module.__name__, (name,), optional=True)
        plainly = not asked.isdisjoint(("__doc__", "getdoc", "help", "pydoc"))
        if plainly or not _READ_NO_DOCSTRINGS.issuperset(self.libraries):
            for thing, label in (*self._classes, *self._functions):
                self._more_code[f"{label}.__doc__"] = plain(_without_addresses(thing.__doc__))
            self.old_key_valid &= "__doc__" in self.attributes or not (plainly and self._classes)
        for cls, label in self._classes:
            if "__doc__" in self.attributes:
                self._code[f"{label}.__doc__"] = plain(_without_addresses(cls.__doc__))
            if "__subclasses__" in asked and f"{label}<" not in self._code:
                found = self.watch.answer(functools.partial(type.__subclasses__, cls))
                self._code[f"{label}<"] = self._describe(f"{label}<", found, watch=False)
                self.imports.update(each.__module__ for each in found)

    def _visit_picklable(self) -> None:
        """Counts every module with a class if the code loads a pickle, which may name any class."""
        if self._unpickles and self._follow_globals and self._functions:
            script = sources.script_text()
            names = [
                name
                for name in sources.project("__main__")
                if (found := sources.source(name)) and found.text != script
                if re.search(rb"^class ", found.text, re.M)
            ]
            self._visit_modules(names)
            self._unpickles = False

    def _visit_modules(self, names: list[str]) -> None:
        self._whole_source(names)
        for each in names:
            self.watch.objects(lambda each=each: [sys.modules.get(each)], None)  # type: ignore[misc]
            if each in sys.modules:
                self._label(sys.modules[each], each)

    def _refuse_unsent(self) -> None:
        """Refuses what the program has set and cannot send, unless the code sets that itself."""
        if self._setups is None or setups.shipped:  # A slot's other threads may have set it.
            return
        named = self.attributes | self.texts.keys()
        for module, name in self._unsendable:
            is_only_read = name in named and name not in self.assigned
            if is_only_read and replaced.may_be_replaced(module, name, self._setups):
                cause = f"the program sets {module}.{name} to a value that cannot be sent"
                self.refusals[cause] = None
        for name, cause in self._unsent_attributes:
            codes = (function.__code__ for function, _ in self._functions)
            if name in named and not any(bytecode.may_store(each, name) for each in codes):
                self.refusals[cause] = None

    def _visit_names(
        self,
        function: types.FunctionType,
        module: types.ModuleType | None,
        scan: bytecode.Scan,
        label: str,
    ) -> None:
        if not self._follow_globals:
            return
        self.assigned |= scan.assigned
        self.tested |= scan.tested
        self.mutated |= scan.mutated
        self.attributes |= scan.attributes
        self.keywords |= scan.keywords | scan.variables
        self.seeds |= scan.seeds
        namespace = function.__globals__
        prefix = module.__name__ if module else f"{label}/"
        for chain in scan.chains:
            self._visit_chain(module, namespace, prefix, chain)
        if (bare := quoted.style_of(scan, namespace)) is not None:
            was_bare = self.evaluated.get(id(namespace), (None, False))[1]
            self.evaluated[id(namespace)] = namespace, bare or was_bare
            for chain in quoted.chains(scan, namespace, bare=bare):
                self._visit_chain(module, namespace, prefix, chain, optional=True)
        self.texts |= scan.texts
        if scan.reads_any_global:
            self._visit_namespace(module, namespace, prefix)
        package = namespace.get("__package__")
        if module and scan.imports and origins.origin(prefix) is CodeOrigin.SCRIPT:
            self._bind(module, "__package__", package)
        for level, name, members in scan.imports:
            for each in sources.imported(level, name, members, package):
                self._visit_import(each)
        if scan.imports_any_module:
            self._visit_modules(sources.project(prefix))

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
            if origins.origin(value.__name__) is CodeOrigin.LIBRARY:
                self._library_chain(value, rest)
                return
            if not rest:  # The module itself is used, as by `getattr`.
                self._label(value, prefix)
            elif rest == ("",):
                return
            owner, namespace, prefix = value, vars(value), value.__name__

    def _visit_namespace(self, owner: Any, namespace: Mapping[str, Any], prefix: str) -> None:
        if id(namespace) in self._seen_namespaces:
            return
        self._seen_namespaces.add(id(namespace))
        self.watch.names(namespace)
        if owner is not None and origins.origin(prefix) is CodeOrigin.USER:
            self.namespaces.append(owner)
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
        importable = owner is not None and origins.origin(prefix) is CodeOrigin.USER
        followed = self._follow_forks or origins.forked_function(value) is MISSING
        if value is not MISSING and followed:
            self._within = prefix if importable else self._within
            try:
                locks = importable and not isinstance(value, LOCKS)
                described = self._describe(path, value, Leniency.LOCKS if locks else Leniency.NONE)
            except Unkeyable as error:
                if importable and not isinstance(error, TooDeep):
                    self._visit_unsendable(prefix, path, value)
                    self._unsendable.append((prefix, name))
                elif optional:
                    self._seen_globals.remove((id(namespace), name))
                else:
                    raise DotsError(
                        f"cannot send the global `{name}` of {prefix}: {error}; create it inside "
                        "the thread, or keep it in dots.slot_cache()"
                    ) from None
                return
            if importable and (home := homes.library_callable(value)) and home[1] == name:
                self.imported_callables.add(id(value))
            (self._code if _is_definition(value, name) else self._data)[path] = described
        if owner is not None:
            self._bind(owner, name, value)

    def _visit_module(self, module: types.ModuleType) -> None:
        name = module.__name__
        if origins.origin(name) is CodeOrigin.LIBRARY:
            self._library(name)
        elif self._follow_globals:
            self.watch.attributes(module, "__spec__")
            self._whole_source([name])
            found = sources.source(name)
            if not (found and found.compiled):
                self._visit_namespace(module, vars(module), name)

    def _visit_import(self, name: str) -> None:
        """Imports a user's module now, so that its globals are keyed as a slot will see them."""
        if origins.is_library(name):
            self._library(name)
            self.library_names.add(f"{name}.*")
        elif sources.source(name) is not None:
            self._whole_source([name])
            with contextlib.suppress(Exception):  # It may import only on a worker.
                known = name in sys.modules
                self._label(importlib.import_module(name), name)
                self.has_imported |= not known


def walk(roots: tuple[Any, ...]) -> Reach:
    """Walks again until no walk imports anything, since an import may add to a registry."""
    while (reach := Reach(roots, of_program())).has_imported:
        pass
    return reach


def _without_addresses(docstring: object) -> str:
    """Steadies a docstring, which a dataclass makes from the `repr` of its defaults."""
    text = re.sub(" at 0x[0-9a-f]+", "", str(docstring))
    return re.sub(r"frozenset\(\{(.*?)\}\)", lambda found: str(sorted(found[1].split(", "))), text)


def _is_definition(value: object, name: str) -> bool:
    """Whether a global is a `def` or `class` under its own name, and not a setting."""
    value = original_of(value)
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__name__ == name
    return hasattr(type(value), "__get__") and getattr(value, "__name__", None) == name


def same(one: object, other: object) -> bool:
    """Whether two values would do equally well as a global."""
    if one is other or one is MISSING or other is MISSING:
        return one is other
    encodings = []
    for value in (one, other):
        encoder = Encoder(Leniency.LOCKS)
        try:
            encodings.append((encoder.encode(value), encoder.code))
        except (Unkeyable, RuntimeError):  # A running thread may be changing it right now.
            return False
    (first, its_code), (second, other_code) = encodings
    differing = [pair for pair in zip(its_code, other_code, strict=False) if pair[0] is not pair[1]]
    if first != second or not differing:
        return first == second
    reaches = [
        Reach((object, *side), follow_globals=False) for side in zip(*differing, strict=True)
    ]
    return reaches[0].recipe == reaches[1].recipe


def fingerprint(value: object) -> bytes:
    """Digests all that can be seen of a value, with the code in it but not that code's globals."""
    encoder = Encoder(Leniency.ALL)
    return encoder.encode(value) + Reach((object, *encoder.code), follow_globals=False).recipe
