"""What a walk over the user's code has found, and how each thing is named and described.

Each piece of code gets a *label* that is the same in every process, such as `model:fit`. Each
value gets a *path*, such as `model:SIGMA=` for a global or `model:fit()` for defaults. A value's
description is its digest and the labels of the code in it, and that code is queued for a visit.

The descriptions stand in two pairs of tables, by path. `_code` and `_data` are as format 2 had them
where its key was right, so that its results are still found. `_more_code` and `_more_data` hold
all that has counted since.
"""

import contextlib
import functools
import inspect
import itertools
import os
import re
import sys
import types
from collections import defaultdict, deque
from typing import Any

from dots._footprints import harmless
from dots._formats.keys import module_in_format_2, names_as_format_2
from dots._keys import homes, installs, origins, registry, sources, views
from dots._keys.bindings import Binding, Spot
from dots._keys.data import ATOMS, LOCALS, Encoder, Leniency, States, digest, is_generator, plain
from dots._keys.snapshots import IdentitySnapshot
from dots._keys.watch import Watch, WatchedValue
from dots._protocol.parts import Parts
from dots._random import process

Reference = tuple[str, int]  # A global, and the number of an object within it.
_SEEDS = frozenset({"seed", "random_state", "rng"})
_LOADS = frozenset({"load", "loads", "read_pickle", "open"})
_NAMING = frozenset("basename name parts splitext stem suffixes with_name with_suffix".split())
_WAYS_TO_RANDOM = frozenset({"random", "matlib"})  # Within NumPy.
_WAYS_TO_ANYTHING = frozenset({"eval", "exec", "__import__", "modules"})
_LOAD_ANYTHING = frozenset({"importlib", "pickle", "_pickle", "runpy", "cloudpickle", "dill"})
_RANDOM = ("random", "_random", "numpy.random")


class Findings:
    def __init__(self) -> None:
        self.watch = Watch()
        self.bindings: dict[Spot, Binding] = {}
        self.definitions: dict[str, bytes] = {}  # What does not travel, for a slot to compare.
        self.libraries: dict[str, str | None] = {}  # Versions; None if not installed.
        self.imports: set[str] = set()  # Modules that a slot needs though no pickle names them.
        self.modules: set[str] = set()  # The user's, reached but perhaps not imported.
        self.assigned: set[str] = set()
        self.tested: set[str] = set()
        self.mutated: set[str] = set()
        self.nonlocals: dict[Spot, Binding] = {}  # Closure cells that the code assigns to.
        self.caches: list[Any] = []  # Functions that remember: `lru_cache`, and compiled ones.
        self.namespaces: list[Any] = []  # Classes and such, to which a thread may add attributes.
        self.rewrapped: set[int] = set()  # Functions that a slot would not find under their names.
        self.identity_objects: dict[Reference, Any] = {}  # They equal only themselves.
        self.generators: dict[str, Any] = {}  # Of random numbers, by where they are.
        self.max_ages: set[tuple[str, float]] = set()  # Of the functions that it may fork.
        self.attributes: set[str] = set()  # Every name that the code looks up on anything.
        self.texts: dict[str, None] = {}  # The code's string constants.
        self.doubts: dict[str, None] = {}  # What a thread may be able to do without.
        self.refusals: dict[str, None] = {}  # What the program has set that cannot travel.
        # Globals in which a library looks up the names in a string, and whether those need no "@".
        self.evaluated: dict[int, tuple[dict[str, Any], bool]] = {}
        self.library_names: set[str] = set()  # Dotted. One that ends in "*" may lead anywhere.
        self.keywords: set[str] = set()  # The names of its variables and keyword arguments.
        self.seeds = False  # It calls something named `seed`.
        self.random = False  # It names something of `random` or of NumPy's.
        self._has_files = False
        self.may_take_seed = self._unpickles = False  # In a library's function.
        self.global_generator = False  # It uses the hidden one of `random` or `numpy.random`.
        self.per_context = False  # It holds a way to something that others change.
        self.old_key_valid = True  # Format 2 would have keyed all that matters.
        # Ids of what `homes.library_callable` names, and of those that the user's modules import.
        self.callables: set[int] = set()
        self.imported_callables: set[int] = set()
        self.size_bytes = 0
        self._code: dict[str, bytes] = {}
        self._data: dict[str, bytes] = {}
        self._more_code: dict[str, bytes] = {}
        self._more_data: dict[str, bytes] = {}
        self._labels: dict[int, str] = {}
        self._queue: deque[tuple[Any, str, str]] = deque()
        self._within = ""  # The user's module through which the walk came here.
        self._changeable: dict[str, list[Any]] = {}  # The objects in each value, by its path.
        self._arrays: dict[str, list[Any]] = {}
        self._unsendable: list[tuple[str, str]] = []  # Globals of the user's modules.
        # Attributes of a global `threading.local` that stay behind, each with the cause.
        self._unsent_attributes: list[tuple[str, str]] = []
        self._opaque: list[Any] = []  # Those in the last value described.

    def parts(self) -> Parts:
        def named(*tables: dict[str, bytes]) -> dict[str, bytes]:
            found: dict[str, list[bytes]] = defaultdict(list)
            for table in tables:
                for path, described in sorted(table.items()):
                    found[_in_words(path)].append(described)
            return {name: digest(*each)[:8] for name, each in found.items()}

        return Parts(named(self._code, self._more_code), named(self._data, self._more_data))

    @functools.cached_property
    def hidden_generators(self) -> tuple[str, ...]:
        """Those of the process that the code might draw from. Only they travel with its forks.

        This errs towards too many. A draw from any other is still seen, as an unseeded one.
        """
        others = {each for each in self.libraries if not harmless.never_draws(each)}
        if not (self.random or self.attributes & _WAYS_TO_RANDOM or "random" in self.texts):
            others.discard("numpy")
        if self.attributes & _WAYS_TO_ANYTHING or others & _LOAD_ANYTHING:
            return process.MODULES
        used = {each for top in others for each in installs.may_use(top)}
        needs = (
            others,
            others - sys.stdlib_module_names,
            *(x in used | others for x in (each.partition(".")[0] for each in process.MODULES[2:])),
        )
        return tuple(itertools.compress(process.MODULES, needs))

    @property
    def reads_names(self) -> bool:
        """Whether the code may use the name of a file, and not only its contents."""
        return not self.attributes.isdisjoint(_NAMING)

    def _bind(self, owner: Any, name: str | int, value: Any, *, optional: bool = False) -> None:
        self.bindings[id(owner), name] = Binding(owner, name, value, optional)

    def _label(self, thing: Any, path: str) -> str:
        """Names code by its own name, or else by the path to it, and queues it for a visit."""
        if id(thing) not in self._labels:
            label = name_of(thing)
            if "<" in label or label in self._code:
                label = path
            self._labels[id(thing)] = label
            self._code[label] = b""
            if homes.library_callable(thing):
                self.callables.add(id(thing))
            self.watch.keep(thing)
            self._queue.append((thing, label, self._within))
        return self._labels[id(thing)]

    def _describe(
        self, path: str, value: object, leniency: Leniency = Leniency.ALL, *, watch: bool = True
    ) -> bytes:
        """Returns the value's digest, then its code's labels. Unless lenient, it may raise."""
        encoder = Encoder(leniency, states=States.OF_GLOBALS)
        encoded = encoder.encode(value)
        self.generators |= {f"{path}#{n}": each for n, each in enumerate(encoder.generators)}
        self.max_ages.update(encoder.max_ages)
        self.size_bytes += encoder.size_bytes
        self.per_context |= encoder.per_context
        self._opaque = encoder.opaque
        if names := [name for name, _ in encoder.files]:
            self._more_data[f"{path}~names"], self._has_files = digest(plain(names)), True
        self.caches += [each for each in encoder.compiled if each not in self.caches]
        if watch and (encoder.mutable or _may_change(value, encoder)):
            unseen = encoder.opaque and not encoder.mutable
            watched = self.watch.other_contents if unseen else self.watch.contents
            watched.append(WatchedValue(value, encoded, encoder))
        if watch and encoder.mutable:
            self._changeable[path] = encoder.changeable
            self._arrays[path] = encoder.arrays
            if leniency is not Leniency.ALL:
                self.identity_objects |= {
                    (path, n): each for n, each in enumerate(encoder.identity_objects)
                }
        labels = [self._label(each, f"{path}#{index}") for index, each in enumerate(encoder.code)]
        return encoded + plain(labels)

    def _watch_only(self, value: object) -> None:
        """Watches something that counts in the key, but does not travel as data."""
        encoder = Encoder(Leniency.ALL, states=States.OF_GLOBALS)
        encoded = encoder.encode(value)
        if encoder.mutable or _may_change(value, encoder):
            self.watch.other_contents.append(WatchedValue(value, encoded, encoder))

    def _note_aliases(self) -> None:
        """Counts which values share objects: `B = A` does not behave as `B = list(A)` does."""
        first: dict[int, Reference] = {}
        for path in sorted(self._changeable) if len(self._changeable) > 1 else ():
            shared = [
                (number, seen)
                for number, each in enumerate(self._changeable[path])
                if (seen := first.setdefault(id(each), (path, number)))[0] != path
            ]
            if shared:
                self._more_data[f"{path}~"] = digest(plain(shared))
        arrays = {id(x): x for path in sorted(self._arrays) for x in self._arrays[path]}
        if layout := views.layout(list(arrays.values())):
            self._more_data["which arrays are views"] = digest(plain(layout))
            self.old_key_valid = False
        self._changeable.clear()
        self._arrays.clear()
        unique = {
            id(self.identity_objects[key]): key
            for key in sorted(self.identity_objects, reverse=True)
        }
        self.identity_objects = {key: self.identity_objects[key] for key in unique.values()}
        firsts = {id(self.generators[x]): x for x in sorted(self.generators, reverse=True)}
        self.generators = {name: self.generators[name] for name in sorted(firsts.values())}

    def _whole_source(self, names: list[str]) -> None:
        if names := [name for name in names if f"{name} source" not in self._code]:
            digests, libraries = sources.closure(names)
            self.modules.update(digests)
            self._code.update({f"{name} source": each for name, each in digests.items()})
            for library in libraries:
                self._library(library, used=False)

    def _note_use(self, thing: object) -> None:
        """Notes whether this thing of a library's may draw random numbers, or load a pickle."""
        self.global_generator |= is_generator(getattr(thing, "__self__", None))
        if isinstance(thing, types.FunctionType | types.BuiltinFunctionType):
            top = str(thing.__module__).partition(".")[0]
            self._unpickles |= top in registry.unpicklers and thing.__name__ in _LOADS
            self.may_take_seed |= type(thing) is types.FunctionType and _takes_a_seed(thing)

    def _library(self, name: str, *, used: bool = True) -> None:
        self.random |= used and any(f"{name}.".startswith(f"{each}.") for each in _RANDOM)
        self.library_names.add(name)
        top = name.partition(".")[0]
        if top not in self.libraries:
            spec = origins.find_spec(top) if top != "__main__" else None
            self.libraries[top] = origins.version_of(spec) if spec else None
            if spec and origins.is_library(top) and (install := installs.install_of(top)).digest:
                self._more_code[f"the package {top}"] = install.digest
                self.old_key_valid &= not install.own_source


def _may_change(value: object, encoder: Encoder) -> bool:
    """Whether a value that the encoder took for immutable can change, as a decimal context can."""
    if type(value) in ATOMS or type(value) is types.FunctionType:
        return False
    snapshot = IdentitySnapshot.of(value, set(map(id, encoder.code)))
    return snapshot is None or not snapshot.is_empty()


@functools.lru_cache(1024)
def _takes_a_seed(function: types.FunctionType) -> bool:
    with contextlib.suppress(Exception):
        return not _SEEDS.isdisjoint(inspect.signature(function).parameters)
    return False


# A program's keys are the same on Windows, where `os` and `pathlib` give things other names.
_AS_ON_POSIX = {"nt": "posix", "ntpath": "posixpath", "posixpath": "ntpath", "Windows": "Posix"}
_SYSTEMS_OWN = re.compile(r"^(nt|ntpath|posixpath)(?=:)|(?<=:)Windows(?=Path$)")


def _in_words(path: str) -> str:
    """Turns a label such as `model:step()`, or a path, into a name for `history why`."""
    if " " in path:
        return f"the module {path[:-7]}" if path.endswith(" source") else re.split("[#~]", path)[0]
    path = path.replace("__main__:", "").replace(":", ".")
    name = re.split(r"[^\w.]", path.removeprefix("#0/"))[0].rstrip(".")
    if not name:
        return "the forked function" if path.startswith("#0") else "a function in the arguments"
    return name


def name_of(thing: Any) -> str:
    if isinstance(thing, types.ModuleType):
        return thing.__name__
    if isinstance(thing, (types.CodeType, *LOCALS)):
        return "<code>"
    if own := homes.process_object(thing):
        return ":".join(own)
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", None)
    module = getattr(thing, "__module__", None) or type(thing).__module__
    if names_as_format_2.get():
        module = module_in_format_2(str(module))
    label = f"{module}:{name or thing.__reduce_ex__(5)}"
    return (
        _SYSTEMS_OWN.sub(lambda found: _AS_ON_POSIX[found[0]], label) if os.name == "nt" else label
    )
