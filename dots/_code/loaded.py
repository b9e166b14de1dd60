"""Makes a slot hold what a thread's key says it holds, whenever that thread runs.

Threads of one job share the slot's modules, and may have been forked with different globals. Say
that one has `SIGMA = 0.1` and blocks in a join, and another then starts with `SIGMA = 0.2`. So a
thread's globals are bound when it starts (`refresh`), noted when it blocks (`save`), and bound
again when it resumes (`restore`). It resumes beside a running one only without a `conflict`.
"""

import functools
import types
from collections.abc import Callable
from typing import Any

from dots._code.package import Package
from dots._keys.bindings import (
    AddedAttributes,
    Binding,
    Contents,
    LibrarySetting,
    Patch,
    Spot,
    cell_contents,
)
from dots._keys.caches import CachedResults
from dots._keys.data import Encoder, Leniency, States, Unkeyable
from dots._keys.homes import library_callable, process_object
from dots._keys.origins import MISSING
from dots._keys.reach import Reach, same, walk
from dots._keys.settings import ALWAYS
from dots._keys.snapshots import is_fixed
from dots._keys.watch import WatchedValue
from dots._random.kinds import kind_of

_UNSEEN_GENERATORS = ("cupy", "tensorflow", "mlx")  # Behind their `random`.
_PATCHES = (Patch, Contents)
_COPIED_BYTES = 2**18  # Larger globals are shared by live threads, until one changes them.


SavedGlobals = list[Any]


class LoadedCode:
    """One copy of a package's function and globals."""

    def __init__(
        self, package: Package, roots: tuple[Any, ...], bindings: list[Binding], changed: set[Any]
    ) -> None:
        """`changed` has the names that this slot has seen threads change in place."""
        self.place = package.place
        self.function = roots[0]
        self.set_up_for, self.set_up_calls = package.set_up_for, package.set_up_calls
        self.users: list[Any] = []  # The live threads.
        self._changed = changed
        patched: list[Binding] = [
            x.with_value(x.present()) for x in bindings if type(x) in _PATCHES
        ]
        for each in bindings:
            each.set(each.value)
        reach = self.reach = walk(roots)
        self.identity_objects = reach.identity_objects
        sent = {each.spot(): each for each in bindings}
        own: list[Binding] = [
            x for x in reach.bindings.values() if type(x) in _PATCHES and x.spot() not in sent
        ]
        own += reach.unpatched + [AddedAttributes(owner, sent) for owner in reach.namespaces]
        self._unpatched = [x for x in patched + own if not x.per_os_thread()]
        own += [each for spot, each in reach.nonlocals.items() if spot not in sent]
        self.bindings = bindings + own
        watched = {x.spot() for x in reach.bindings.values() if type(x) is LibrarySetting}
        self._unwatched = [each for each in self.bindings if each.spot() not in watched]
        self._shared = [each for each in self.bindings if not each.per_os_thread()]
        self._by_spot = {each.spot(): each for each in self._shared}
        data = [each for each in self._shared if type(each) in (Binding, Patch, CachedResults)]
        self.changeable = {each.spot(): each for each in data if can_change(each.value)}
        behind = [(x, Reach((getattr(x, "py_func", x),))) for x in reach.caches]
        self.caches = [(cache, its.recipe) for cache, its in behind]
        self.joining = [x for x, its in behind if "dots" in its.libraries]  # Those that may fork.
        compiled = [its for x, its in behind if hasattr(x, "py_func")]  # numba has its own too.
        self.draws_unseen = _draws_unseen(reach, compiled)

    @functools.cached_property
    def modules(self) -> set[str]:
        """The names of the modules that the code uses."""
        reach = self.reach
        return {*reach.modules, *reach.imports, *(x.partition(":")[0] for x in reach.definitions)}

    @property
    def exclusive(self) -> bool:
        """Whether each live thread needs a copy of its own."""
        if not self.reach.watch.contents:
            return False
        small = self.reach.size_bytes < _COPIED_BYTES
        return small or any(self._changes(x, self.reach) for x in self.changeable.values())

    def refresh(self) -> bool:
        """Binds the globals as they were forked. False if a thread has changed one in place."""
        for bindings in (self._unwatched, self.bindings):  # Settings are slow, and seldom differ.
            for each in bindings:
                each.set(each.value)
            if self.reach.watch.unchanged():
                return True
        now = walk(self.reach.roots)
        if now.recipe != self.reach.recipe:
            return False
        self.reach = now
        return True

    def undo(self) -> None:
        """Takes back patches and added attributes, which the next thread's bindings would leave."""
        for each in self._unpatched:
            each.set(each.value)

    def lazy_generator(self) -> str:
        """Names a global that the call has found None, and has filled with a seeded generator."""
        names = self.reach.assigned & self.reach.tested
        empty = [x for x in self.bindings if x.value is None and x.name in names] if names else []
        for each in empty:
            kind = kind_of(type(value := each.present()))
            if kind and kind.advances and kind(value).is_seeded():
                return str(each.name)
        return ""

    def left_by(self, function: object, call: Callable[[], object]) -> list[Binding]:
        """Makes the call, and returns what it has set, or may have changed in place."""
        reached = Reach((function,)).bindings if isinstance(function, types.FunctionType) else None
        before = [each.present() for each in self.bindings]
        call()
        left = []
        for each, old in zip(self.bindings, before, strict=True):
            now, spot = each.present(), each.spot()
            assigned = now != old if type(each) is LibrarySetting else now is not old
            in_place = spot in self.changeable and (reached is None or spot in reached)
            if now if type(each) is AddedAttributes else assigned or in_place:
                left.append(each.with_value(now))
        return sorted(left, key=lambda each: type(each) is AddedAttributes)

    def save(self, before: SavedGlobals | None, borrowed: set[Spot]) -> SavedGlobals:
        values = [each.present() for each in self._shared]
        if borrowed and before:
            for index, each in enumerate(self._shared):
                if each.spot() in borrowed:
                    values[index] = before[index]
        return values

    def restore(
        self, saved: SavedGlobals, beside: list["LoadedCode"], *, strict: bool
    ) -> set[Spot]:
        """Binds saved globals, but for those in use `beside` it. Returns the spots so borrowed."""
        borrowed: set[Spot] = set()
        for each, value in zip(self._shared, saved, strict=True):
            if not (beside and any(each.spot() in other._by_spot for other in beside)):
                each.set(value)
            elif self._needs(each, strict=strict):
                continue
            elif each.present() is not value or self._may_vary(each, beside):
                borrowed.add(each.spot())
        return borrowed

    def conflict(self, saved: SavedGlobals, running: "LoadedCode", *, strict: bool) -> str | None:
        """Names a global that keeps a thread from resuming beside a running one, if any does.

        A search that counts its nodes in a global need not hold up the parent that raced it. The
        parent borrows that name, as only its forks read it, and is `strict` at its next fork.
        """
        own = self.reach if strict else self._own
        for each, value in zip(self._shared, saved, strict=True):
            theirs = running._by_spot.get(each.spot())
            if theirs is None or not self._needs(each, strict=strict):
                continue
            if isinstance(each, LibrarySetting):
                # Libraries change the warning filters for a moment all the time.
                if each.owner != ALWAYS and value != theirs.present():
                    return str(each.name)
            elif (
                running._changes(theirs, running.reach)
                or self._changes(each, own)
                or not same(value, theirs.present())
            ):
                return f"the global `{each.name or each.owner.__name__}`"
        return None

    def in_common(
        self, saved: SavedGlobals, running: "LoadedCode", *, strict: bool
    ) -> list[tuple[Any, WatchedValue]]:
        """Returns the values that must not change once it has resumed beside a running thread."""
        return [
            (each.name, contents)
            for each, value in zip(self._shared, saved, strict=True)
            if each.spot() in running.changeable and self._needs(each, strict=strict)
            for copy in {id(x): x for x in (value, each.present())}.values()
            if (contents := self._contents(copy))
        ]

    def shared_by_users(self) -> list[tuple[Any, WatchedValue]]:
        names = {id(each.value): each.name for each in self.changeable.values()}
        return [(names.get(id(each.value), ""), each) for each in self.reach.watch.contents]

    def _contents(self, value: object) -> WatchedValue | None:
        encoder = Encoder(Leniency.ALL, states=States.OF_GLOBALS)
        try:
            encoded = encoder.encode(value)
        except (Unkeyable, RuntimeError):  # It is changing right now.
            encoded = b""
        return (
            WatchedValue(value, encoded, encoder) if encoder.mutable or can_change(value) else None
        )

    def _needs(self, binding: Binding, *, strict: bool) -> bool:
        """Whether the thread's own code uses the binding, and not only the code that it forks."""
        if strict or not isinstance(binding.name, str) or type(binding) is not Binding:
            return True
        return binding.spot() in self._own.bindings or binding.name in self._own.assigned

    def _may_vary(self, binding: Binding, beside: list["LoadedCode"]) -> bool:
        spot = binding.spot()
        return any(spot in x.changeable or binding.name in x.reach.assigned for x in beside)

    def _changes(self, binding: Binding, reach: Reach) -> bool:
        name = binding.name
        in_place = name in reach.mutated or name in self._changed or "" in self._changed
        assigned = name in reach.assigned or binding.spot() in reach.nonlocals
        return assigned or (in_place and binding.spot() in self.changeable)

    def changes_by_itself(self) -> str | None:
        """Names a global that its own code assigns, or is known to change in place."""
        own = self._own
        changed = [
            x.name for x in self._shared if type(x) is not LibrarySetting and self._changes(x, own)
        ]
        patched = [each.name for each in own.unpatched]
        return next(map(str, [*sorted(own.assigned), *changed, *patched]), None)

    def own_names(self) -> set[str]:
        """The attributes and the libraries' names that its own code uses."""
        own = self._own
        return own.attributes | {each.rpartition(".")[2] for each in own.library_names}

    def forks_itself(self) -> bool:
        """Whether its code names the function itself, as far as its globals show."""
        function = self.function
        return self.reach.reads_global(function.__globals__, function.__name__)

    def may_set_up_itself(self) -> bool:
        names = self.reach.set_up_names
        return bool(names) and not names.isdisjoint(self._own.attributes)

    def may_draw_itself(self) -> bool:
        """Whether its own code might draw, apart from the code that it forks."""
        return bool(self._own.hidden_generators or self._own.generators)

    @functools.cached_property
    def _own(self) -> Reach:
        own = Reach(self.reach.roots, follow_forks=False)
        return self.reach if "local" in own.attributes else own


def _draws_unseen(reach: Reach, compiled: list[Reach]) -> bool:
    """Guesses from its names whether the code draws unseeded numbers that no state would show."""
    if any(each.global_generator for each in compiled):
        return not any(each.seeds for each in compiled)
    names = reach.attributes | reach.keywords
    draws = "polars" in reach.libraries and not names.isdisjoint(("sample", "shuffle"))
    for each in reach.library_names:
        if each.partition(".")[0] in _UNSEEN_GENERATORS:
            draws |= "random" in each or (each.endswith("*") and "random" in names)
    return draws and not any("seed" in each or each == "random_state" for each in names)


def can_change(value: Any, depth: int = 4) -> bool:
    """Whether the value may be changed in place. A function may be, through what it holds."""
    if isinstance(value, types.FunctionType):
        held = [*map(cell_contents, value.__closure__ or ()), *(value.__defaults__ or ())]
        held += [*(value.__kwdefaults__ or {}).values(), *vars(value).values()]
        return any(not depth or can_change(each, depth - 1) for each in held)
    if library_callable(value):
        return False
    if isinstance(value, types.BuiltinFunctionType):  # Such as `ROWS.append`.
        return not (isinstance(value.__reduce__(), str) or is_fixed(value) or process_object(value))
    if value is MISSING:
        return False
    return isinstance(value, tuple) or not is_fixed(value)  # A tuple may hold a closure.
