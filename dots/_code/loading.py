"""Loads code packages in a slot, and checks that what it loaded is what was keyed.

Loading installs the shipped source, compares library versions, unpickles the globals, and walks the
code as the program did. A difference refuses the thread. Loaded copies are cached, and a copy with
changeable globals serves one live thread at a time.
"""

import contextlib
import os
import sys
import weakref
from typing import Any

from dots._blobs.store import Store
from dots._code import set_up_calls, set_up_sites
from dots._code.importer import Importer
from dots._code.loaded import LoadedCode, can_change
from dots._code.log_levels import SlotLevels
from dots._code.package import Package, Place
from dots._errors import DotsError
from dots._footprints import folder_name, mounted
from dots._footprints.events import muted
from dots._footprints.watcher import FootprintWatcher
from dots._keys import caches, homes, installs, origins, settings, setups
from dots._keys.bindings import (
    Binding,
    ContextBinding,
    LaterSettings,
    LibrarySetting,
    Spot,
    import_owner,
)
from dots._keys.origins import MISSING
from dots._keys.reach import Reach, fingerprint, same
from dots._os.files import slashed
from dots._protocol.messages import Template, Value
from dots._random import streams
from dots._values.pickling import unpack

Surroundings = tuple[str, list[str], list[str], int]  # Folder, path, arguments, recursion limit.

_CACHED = 64
_QUIET = (("ignore", None, ("builtins", "Warning"), None, 0),)


class Unsuited(DotsError):
    """Another worker may well be able to run the thread."""


class _Changed(DotsError):
    """A module's global that cannot travel is not as the program has it."""


class Loader:
    def __init__(self, store: Store, worker_name: str, watcher: FootprintWatcher) -> None:
        self.changed: set[Any] = set()  # Globals that threads were found to change in place.
        self.loads = 0
        self.shares_copies = True  # If not, only `share` gives a copy a second user.
        self._store = store
        self._worker = worker_name
        self._importer, self._levels = Importer(), SlotLevels()
        self._watcher = watcher
        self._folders: dict[bytes, bytes] = {}
        self._loaded: dict[bytes, list[LoadedCode]] = {}
        self._bound: list[LoadedCode] = []  # Those whose patches are in force.
        self._live = 0
        self._set_for: frozenset[str] = frozenset()  # The libraries of the last thread.
        self._imported: dict[Spot, Binding] = {}  # As before any fork's values.
        self._with_imported: weakref.WeakKeyDictionary[LoadedCode, set[Spot]] = (
            weakref.WeakKeyDictionary()
        )
        # What each cache was filled from. It is emptied when those globals change.
        self._cache_inputs: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
        self._sources: Value | None = None
        self._own_folder, self._own_path = surroundings()[0], list(sys.path)
        self._place: Place | None = None
        self._settled: Surroundings | None = None

    def activate(self, template: Template, user: object) -> LoadedCode:
        """Binds a copy of the call's code for this user, who must `release` it."""
        copies = self._loaded.pop(template.code_id, [])
        if len(self._loaded) >= _CACHED:
            del self._loaded[next(iter(self._loaded))]
        self._loaded[template.code_id] = copies
        loaded = next(filter(self._is_free, reversed(copies)), None)
        if loaded is not None and setups.made:
            self._missing_calls(loaded, template)
        self.make_way(loaded)
        if loaded is not None:
            self._move_to(loaded.place)
            streams.import_for(template.generators)
            if not loaded.refresh():
                copies.remove(loaded)
                loaded.undo()
                loaded = None
        if loaded is None:
            loaded = self._load_checked(template)
            self._loaded.setdefault(template.code_id, []).append(loaded)
        if self._live and loaded.may_set_up_itself():
            raise set_up_calls.Unfit("")
        if loaded.set_up_for is not self._set_for:
            self._reset_others(loaded.set_up_for)
        self.enter(loaded)
        self.share(loaded, user)
        return loaded

    def share(self, loaded: LoadedCode, user: object) -> None:
        loaded.users.append(user)
        self._live += 1

    def _reset_others(self, libraries: frozenset[str]) -> None:
        """A thread may use a library that nothing shows, and must then find it as usual."""
        for name in (self._set_for - libraries) & settings.by_library.keys():
            LaterSettings(name, (), None).set(None)
        self._set_for = libraries

    def folder_of(self, template: Template) -> bytes:
        """Returns the folder in which its calls would start here. This imports nothing."""
        if (folder := self._folders.get(template.code_id)) is None:
            place = unpack(template.code, self._store, again=True).place
            with muted():
                folders = self._folders_for(place)
                found = os.path.realpath(next(filter(os.path.isdir, folders), folders[0]))
                folder = slashed(os.fsencode(found)).rstrip(b"/")
            if len(self._folders) >= _CACHED:
                self._folders.clear()
            self._folders[template.code_id] = folder
        return folder

    def release(self, loaded: LoadedCode, user: object) -> None:
        loaded.users.remove(user)
        self._live -= 1

    def make_way(self, loaded: LoadedCode | None) -> None:
        """Takes back other code's patches. Call when no thread runs, before binding globals."""
        if self._bound != [loaded]:
            while self._bound:
                self._bound.pop().undo()
            self._bound += filter(None, [loaded])

    def enter(self, loaded: LoadedCode) -> None:
        """Empties caches that other globals have filled. Call once a thread's globals are bound."""
        if loaded not in self._bound:
            self._bound.append(loaded)
        for cache, inputs in loaded.caches:
            if self._cache_inputs.setdefault(cache, inputs) != inputs:
                self._cache_inputs[cache] = inputs
                _empty(cache)

    def forget_results(self, loaded: LoadedCode) -> None:
        """Empties the caches after a per-context thread, whose results must reach no other."""
        for cache, _ in loaded.caches:
            if hasattr(cache, "cache_clear"):
                _empty(cache)

    def _is_free(self, loaded: LoadedCode) -> bool:
        if loaded.users:
            return self.shares_copies and not loaded.exclusive
        spots = self._with_imported.get(loaded) if self._live else None
        return not spots or spots.isdisjoint(self._imported_in_use())

    def _imported_in_use(self) -> set[Spot]:
        return {spot for each, spots in self._with_imported.items() if each.users for spot in spots}

    def _move_to(self, place: Place) -> None:
        """Takes on the program's folder, path and arguments, whatever a thread has done to them."""
        self._levels.adopt(place.log_levels)
        if (place is self._place or place == self._place) and surroundings() == self._settled:
            return
        for folder in self._folders_for(place):
            with contextlib.suppress(OSError):  # Another host may not have the folder.
                os.chdir(folder)
                break
        shared = place.path if place.separator == os.sep else []  # Or its packages would not run.
        if project := mounted.project:  # It has an environment of its own.
            own = [
                x
                for x in place.path
                if not origins.holds_packages(x.replace(place.separator, os.sep))
            ]
            shared = [each for each in map(project.path_here, own) if each]
        sys.path[:] = dict.fromkeys([*shared, *self._own_path])
        sys.argv[:] = place.arguments
        self._importer.optimize = place.optimize
        sys.setrecursionlimit(place.recursion_limit)
        if place.script:  # For `multiprocessing` to find it.
            sys.modules["__main__"].__file__ = place.script
        self._place, self._settled = place, surroundings()
        self._watcher.move_to(os.fsencode(self._settled[0]))

    def _folders_for(self, place: Place) -> list[str]:
        """The first that exists is the one to work in."""
        if not (project := mounted.project):
            return [place.folder, self._own_folder, os.sep]
        if folder := project.path_here(place.folder):
            return [folder]
        raise Unsuited(
            f"worker {self._worker} has the files of {project.there}, but this job runs in "
            f"{place.folder}; launch it with a --project that holds that folder"
        )

    def _load_checked(self, template: Template) -> LoadedCode:
        try:
            return self._load(template)
        except _Changed:
            if self._live:
                raise
        # It may be an earlier thread that changed it, and then a new import puts it right.
        self.make_way(None)
        self._importer.forget()
        self._forget()
        return self._load(template)

    def _forget(self) -> None:
        self._loaded.clear()
        self._imported.clear()

    def _load(self, template: Template) -> LoadedCode:
        self.loads += 1
        package: Package = unpack(template.code, self._store, again=True)
        self._move_to(package.place)
        streams.import_for(template.generators)
        with self._watcher.filling(template.code_id):
            return self._bind(template, package)

    def _bind(self, template: Template, package: Package) -> LoadedCode:
        if package.sources != self._sources:
            table, *setups.shipped[:] = unpack(package.sources, self._store, again=True)
            if self._importer.install(table):
                self._forget()
            self._sources = package.sources
            set_up_sites.watch(setups.shipped[0].calls)
        with muted():
            self._check_installs(template, package)
        # The program has made these imports, and has shown what they warn of.
        LibrarySetting("", "the warning filters", None).set(_QUIET)
        missing = self._missing_calls(package, template)
        if missing and self._live:
            raise set_up_calls.Unfit("")
        for call in missing:
            with (
                self._watcher.filling(call.digest or template.code_id),
                streams.active().importing(),
            ):
                set_up_calls.repeat(call)
        for name in package.imports:
            import_owner(name)
        for binding in self._imported.values():  # Names in the pickle mean what the source says.
            binding.set(binding.value)
        roots, sent, identity_objects, unsent, keyed = unpack(
            package.contents, self._store, again=True
        )
        if unsent and fingerprint([each.present() for each in unsent]) != keyed:
            names = ", ".join(str(each.name) for each in unsent[:3]) + ", ..." * (len(unsent) > 3)
            raise self._changed(template, f"what is in {names}")
        bindings, spots = self._prefer_imported(sent, package)
        loaded = LoadedCode(package, roots, bindings, self.changed)
        self._bound.append(loaded)
        if spots := spots & loaded.changeable.keys():
            self._with_imported[loaded] = spots
        else:
            loaded.identity_objects = loaded.identity_objects | identity_objects
        self._verify(template, package, loaded.reach)
        self._levels.adopt(package.place.log_levels)  # An import may have set others.
        return loaded

    @staticmethod
    def _missing_calls(code: Package | LoadedCode, template: Template) -> list[setups.MadeCall]:
        function = template.function.rpartition(".")[2]
        return set_up_calls.missing(code.set_up_calls, code.set_up_for, function)

    def _prefer_imported(
        self, bindings: list[Binding], package: Package
    ) -> tuple[list[Binding], set[Spot]]:
        """Keeps a module's own objects, and so their identity, if the program's are equal."""
        own = {
            each.spot(): self._imported.setdefault(each.spot(), each.with_value(each.present()))
            for each in bindings
            if each.imported()
        }
        equal = {
            each.spot()
            for each in bindings
            if each.spot() in own and same(own[each.spot()].value, each.value)
        }
        copied = any(
            isinstance(x, ContextBinding) and not homes.sentinel(x.owner) for x in bindings
        )
        copied |= any(type(x) is caches.CachedResults and x.value is not MISSING for x in bindings)
        if len(equal) < len(own) or copied or not equal.isdisjoint(self._imported_in_use()):
            # Data may share objects, so it is all the slot's or all the program's.
            equal = {spot for spot in equal if _is_method(own[spot].value)}
        return [own[x.spot()] if x.spot() in equal else x for x in bindings], equal

    def _check_installs(self, template: Template, package: Package) -> None:
        for name, fields in package.installs.items():
            keyed = installs.shipped[name] = installs.Install(*fields)
            spec = origins.find_spec(name)
            version, here = package.libraries[name], spec and origins.version_of(spec)
            if here and here != version:
                raise Unsuited(
                    f"worker {self._worker} has {here} but {template.function} is keyed with "
                    f"{version}; install the same version there"
                )
            if here and keyed.own_source and keyed.own_source != installs.source_digest(name):
                raise Unsuited(
                    f"worker {self._worker} has other code in {here} than {template.function} is "
                    "keyed with; install the same build there, and run the program again"
                )

    def _verify(self, template: Template, package: Package, reach: Reach) -> None:
        for name, keyed in package.definitions.items():
            if reach.definitions.get(name, keyed) == keyed:
                continue
            module, _, thing = name.partition(":")
            if name.endswith("="):
                raise self._changed(template, f"{thing[:-1]} in module {module}")
            raise DotsError(
                f"worker {self._worker} refuses {template.function}: the source of {thing} in "
                f"module {module} differs from what the program imported; run the program again, "
                "or reload that module"
            )

    def _changed(self, template: Template, what: str) -> _Changed:
        return _Changed(
            f"worker {self._worker} refuses {template.function}: {what} has been changed since its "
            "import, and cannot be sent because part of it cannot be pickled; keep that part "
            "elsewhere, such as dots.slot_cache()"
        )


def _is_method(value: object) -> bool:
    """Whether the value is a method, or another function or descriptor that holds no data."""
    descriptor = isinstance(value, property | classmethod | staticmethod)
    return descriptor or (callable(value) and not can_change(value))


def surroundings() -> Surroundings:
    try:
        folder = folder_name.present()
    except OSError:  # A thread has deleted the folder that it was in.
        folder = ""
    return folder, sys.path[:], sys.argv[:], sys.getrecursionlimit()


def _empty(cache: Any) -> None:
    """Empties a cache. numba must compile again, as its code holds the values of globals."""
    if not hasattr(cache, "cache_clear"):
        cache.recompile()
    elif not caches.is_carried(cache):
        cache.cache_clear()
