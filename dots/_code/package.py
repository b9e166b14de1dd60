"""Packs a function with all that was keyed: its globals, and the source of the user's modules."""

import contextlib
import logging
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from dots._blobs.store import Store
from dots._code import log_levels, notebook
from dots._errors import DotsError, ReuseWarning
from dots._footprints import folder_name
from dots._footprints.events import muted
from dots._keys import installs, origins, setups, sources
from dots._keys.bindings import Binding, Patch
from dots._keys.data import ATOMS, digest, plain
from dots._keys.reach import Reach, fingerprint, walk
from dots._protocol.messages import Value
from dots._values.pickling import Packed, Pickler

_UNPICKLABLE = (pickle.PicklingError, TypeError, AttributeError, ValueError, RecursionError)
_CACHED = 1024
_CARRIED_BYTES = 2048  # Larger code goes as a blob from its first fork.


class Place(NamedTuple):
    """The program's surroundings. They travel with the code, but are in no key."""

    folder: str
    path: list[str]
    arguments: list[str]  # For imports. Code that reads them has them as a setting too.
    log_levels: dict[str, int]
    logs: bool  # Its root logger has a handler.
    optimize: int
    recursion_limit: int
    script: str | None
    notebook_cells: int
    separator: str = "/"  # Of its paths.
    display: str = ""  # See notebook.py.


class Package(NamedTuple):
    """What a slot receives in order to run a function."""

    place: Place
    sources: Value  # A dict of `Source` by module name, and the `Setups` in them.
    contents: Value  # The roots, bindings and individuals, and how to check what is not sent.
    imports: list[str]
    definitions: dict[str, bytes]
    libraries: dict[str, str | None]
    installs: dict[str, tuple[Any, ...]]
    set_up_for: frozenset[str]  # The libraries whose set-up matters.
    set_up_calls: list[setups.MadeCall]


class PackedCode(Struct):
    """A packed function, as the forking process keeps it for as long as nothing changes."""

    id: bytes
    reach: Reach
    place: Place
    packed: Packed
    folder: bytes
    program_is_there: Callable[[], bool]
    forks: int = 0

    def is_current(self, place: Place | None) -> bool:
        """Whether a fork from that place, or from the program if None, may use this package."""
        if place is self.place or (place is None and self.program_is_there()):
            return self.reach.watch.unchanged()
        return False


class Packer:
    """Keeps recent packages, for as long as nothing that they reach has changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._codes: dict[tuple[int, ...], PackedCode] = {}
        self._sources: tuple[dict[str, sources.ModuleSource], setups.Setups, Packed] | None = None
        self._module_names: tuple[int, list[str]] = (0, [])

    def code(self, roots: tuple[Any, ...], place: Place | None) -> PackedCode:
        """Returns the roots' package. A thread passes its own place, and the program None."""
        # Live threads have their own copies of the globals, and with each, of the place.
        ids = id(place), *map(id, roots)
        code = self._codes.get(ids)
        if code is None or not code.is_current(place):
            if len(self._codes) >= _CACHED:
                self._codes = dict(list(self._codes.items())[_CACHED // 2 :])
            reach = walk(roots)
            with muted():
                code = self._codes[ids] = self._pack(reach, place or _here())
            if place is None:
                for doubt in reach.doubts:
                    text = f"{doubt}, so {_name(reach)} runs without it; set it inside the thread"
                    warnings.warn(text, ReuseWarning, stacklevel=1)
        return code

    def set_apart(self, code: PackedCode) -> None:
        """Makes a blob of the package, whose name is much less to encrypt and to copy."""
        value, pins = code.packed
        if value.data:
            with contextlib.suppress(DotsError):
                pin = self._store.put(value.data)
                code.packed = Packed(Value(b"", (pin.blob, *value.blobs)), (pin, *pins))

    def _pack(self, reach: Reach, place: Place) -> PackedCode:
        shipped = self._ship(reach.modules)
        bindings = [each for each in reach.bindings.values() if self._travels(each, reach)]
        if reach.refusals:
            raise DotsError(
                f"cannot fork {_name(reach)}, as {next(iter(reach.refusals))}; do that inside the "
                "thread, or through dots.setup(function, *args), which each slot calls too"
            )
        try:
            contents = self._contents(reach, bindings, [])
        except DotsError:  # Such as a module's closure over a connection. Its import makes another.
            unsent = [x for x in bindings if x.imported() and self._error(x, reach)]
            contents = self._contents(reach, [x for x in bindings if x not in unsent], unsent)
        package = Package(
            place,
            shipped.value,
            contents.value,
            sorted(reach.imports),
            reach.definitions,
            reach.libraries,
            {top: tuple(installs.install_of(top)) for top, has in reach.libraries.items() if has},
            reach.set_up_for,
            [each._replace(callbacks=()) for each in reach.set_up_calls],
        )
        pickler = Pickler(self._store)
        pickler.referred += (*shipped.pins, *contents.pins)
        surroundings = plain((tuple(place), shipped.value.data, shipped.value.blobs))
        code_id = digest(reach.recipe, reach.carried(), surroundings)
        packed = pickler.pack(package, _CARRIED_BYTES)
        return PackedCode(code_id, reach, place, packed, plain(place.folder), is_at(place))

    def _contents(self, reach: Reach, bindings: list[Binding], unsent: list[Binding]) -> Packed:
        identity_objects = reach.identity_objects
        if unsent:  # An owner that cannot be sent lies within one of the other values.
            unsent = [each for each in unsent if not self._error(each.owner, reach)]
            identity_objects = {
                k: v for k, v in identity_objects.items() if not self._error(v, reach)
            }
        expected = unsent and fingerprint([each.value for each in unsent])
        places = [each.with_value(None) for each in unsent]
        contents = reach.roots, bindings, identity_objects, places, expected
        try:
            return self._pickler(reach).pack(contents)
        except _UNPICKLABLE as error:
            culprit = next((each for each in bindings if self._error(each, reach)), None)
            what = f"`{culprit.name}`, which {_name(reach)} uses," if culprit else _name(reach)
            raise DotsError(
                f"cannot send {what} to a worker: {error}; create that object inside the "
                "thread, or keep it in dots.slot_cache()"
            ) from None

    def _pickler(self, reach: Reach) -> Pickler:
        return Pickler(self._store, define=reach.rewrapped, shares_memory=True)

    def _error(self, value: object, reach: Reach) -> Exception | None:
        try:
            self._pickler(reach).dump(value)
        except _UNPICKLABLE as error:
            return error
        return None

    def _travels(self, binding: Binding, reach: Reach) -> bool:
        if not binding.optional or type(binding.value) in ATOMS:
            return True
        if (error := self._error(binding, reach)) and isinstance(binding, Patch):
            name = setups.Target(binding.owner, binding.name)
            reach.refusals[f"the value of {name} cannot be sent ({error})"] = None
        return error is None

    def _ship(self, reached: set[str]) -> Packed:
        """Packs all the user's modules that are imported or reached, as each may import more."""
        table = dict(sources.shipped)
        if not table:
            if self._module_names[0] != len(sys.modules):
                names = [name for name in list(sys.modules) if _is_users(name)]
                self._module_names = len(sys.modules), names
            known = self._sources[0] if self._sources else ()
            for name in sorted({*self._module_names[1], *reached, *known}):
                if (source := sources.source(name)) and not source.compiled:
                    table[name] = source
        found = setups.of_program()
        if self._sources is None or self._sources[:2] != (table, found):
            self._sources = table, found, Pickler(self._store).pack((table, found), 64)
        return self._sources[2]


def _name(reach: Reach) -> str:
    return str(getattr(reach.roots[0], "__qualname__", "the function"))


def _is_users(name: str) -> bool:
    spec: Any = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
    named = getattr(spec, "name", None) == name != "__main__"
    return named and origins.spec_origin(spec) is origins.CodeOrigin.USER


def _here() -> Place:
    return Place(
        folder=folder_name.present(),
        path=[str(each) for each in sys.path],
        arguments=[str(each) for each in sys.argv],
        log_levels=log_levels.present(),
        logs=bool(logging.root.handlers),
        optimize=sys.flags.optimize,
        recursion_limit=sys.getrecursionlimit(),
        script=getattr(sys.modules["__main__"], "__file__", None),
        notebook_cells=setups.progress(),
        separator=os.sep,
        display=notebook.describe(),
    )


def is_at(place: Place) -> Callable[[], bool]:
    """Makes the test of whether this process still has those surroundings."""
    folder, path, arguments, levels, logs, _, recursion_limit, _, cells, *_ = place
    root, main = logging.root, vars(sys.modules["__main__"])
    changes, seen = log_levels.changes, [-1]

    def has_levels() -> bool:
        now = changes[0]
        if same := log_levels.present() == levels:
            seen[0] = now
        return same

    return lambda: (
        path == sys.path
        and arguments == sys.argv
        and (changes == seen or has_levels())
        and logs != (not root.handlers)
        and ("In" not in main or cells == setups.progress())
        and recursion_limit == sys.getrecursionlimit()
        and folder == folder_name.present()
    )
