"""Makes a slot's modules hold what a thread's key says they hold, whenever that thread runs.

Threads of one job share the slot's modules, and may have been forked with different globals. So a
thread's globals are bound when it starts, noted when it blocks, and bound again when it resumes.
"""

import functools
import sys
from typing import Any, NamedTuple

from dots._code.package import Place
from dots._keys.bindings import Binding
from dots._keys.reach import Reach, same

Places = set[tuple[int, str | int]]
_GENERATORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


class Snapshot(NamedTuple):
    values: list[Any]
    streams: tuple[Any, Any]
    generators: dict[str, object]


class Loaded:
    def __init__(
        self, place: Place, roots: tuple[Any, ...], bindings: list[Binding], exclusive: bool
    ) -> None:
        self.place = place
        self.function = roots[0]
        self.exclusive = exclusive
        self.users = 0
        self._bindings = bindings
        self._places: Places = {each.place() for each in bindings}
        self._bind()
        self.reach = Reach(roots)
        inputs = [Reach((cache,)) for cache in self.reach.caches]
        self.caches = [(each.roots[0], each.code + each.data) for each in inputs]

    def refresh(self) -> bool:
        """Binds the globals as they were forked. False if a thread has changed one in place."""
        self._bind()
        if self.reach.watch.unchanged():
            return True
        now = Reach(self.reach.roots)
        if (now.code, now.data) != (self.reach.code, self.reach.data):
            return False
        self.reach = now
        return True

    def snapshot(self, before: Snapshot | None, borrowed: Places) -> Snapshot:
        values = [each.present() for each in self._bindings]
        if borrowed and before:
            for index, each in enumerate(self._bindings):
                if each.place() in borrowed:
                    values[index] = before.values[index]
        generators = {
            name: getattr(sys.modules[name], get)()
            for name, (get, _) in (_GENERATORS.items() if self.reach.random else ())
            if name in sys.modules
        }
        return Snapshot(values, (sys.stdout, sys.stderr), generators)

    def restore(self, snapshot: Snapshot, beside: list["Loaded"]) -> Places:
        """Leaves alone what running threads use, and returns the places that they may change."""
        borrowed: Places = set()
        for each, value in zip(self._bindings, snapshot.values, strict=True):
            if users := beside and [other for other in beside if each.place() in other._places]:
                if any(each.name in other.reach.assigned for other in users):
                    borrowed.add(each.place())
            elif each.present() is not value:
                each.assign(value)
        if not beside:
            sys.stdout, sys.stderr = snapshot.streams
        if not any(other.reach.random for other in beside):
            for name, state in snapshot.generators.items():
                getattr(sys.modules[name], _GENERATORS[name][1])(state)
        return borrowed

    def conflict(self, snapshot: Snapshot, running: "Loaded", *, strict: bool) -> str | None:
        """A global that keeps a thread from resuming beside a running one.

        A search that counts its nodes in a global need not hold up the parent that raced it. The
        parent borrows that name, as only its forks read it, and is `strict` at its next fork.
        """
        own = self.reach if strict else self._own
        for each, value in zip(self._bindings, snapshot.values, strict=True):
            if each.place() not in running._places:
                continue
            if each.name in running.reach.assigned:
                if each.place() in own.bindings or each.name in own.assigned:
                    return str(each.name)
            elif each.name in own.assigned or not same(value, each.present()):
                return str(each.name)
        return None

    @functools.cached_property
    def _own(self) -> Reach:
        own = Reach(self.reach.roots, follow_forks=False)
        return self.reach if "local" in own.attributes else own

    def _bind(self) -> None:
        for each in self._bindings:
            if each.present() is not each.value:
                each.assign(each.value)
