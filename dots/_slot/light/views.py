"""Gives each of the threads that overlap its own globals.

Threads of equal code share one loaded copy, which costs nothing while none changes it. A *view* is
the state of that copy and of the process: what each name is bound to, what each list, dict and
plain object holds, the environment, the folder. All start with the view that was forked. A
coroutine that changes anything gets a view of its own after that step, and the next to run has its
own put back first, in place:

    a: SEEN.append(1); await ...    a's view has SEEN == [1]
    b: print(SEEN); await ...       the forked view is put back, so b prints []
    a: print(SEEN)                  a's is put back, so a prints [1]

Some values cannot be put back, or are too large to check at each step. If the code visibly changes
one, each thread loads a copy of its own. Otherwise it is *trusted*, and is checked as each call
ends. OS threads have no steps, so for them everything is trusted. Where trust proves wrong, those
who may have seen the change run again.
"""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

from dots._code.loaded import LoadedCode
from dots._code.loading import Loader
from dots._footprints.caches import is_client
from dots._keys.bindings import LibrarySetting
from dots._keys.data import Encoder, Leniency, Unkeyable
from dots._keys.reach import same
from dots._keys.settings import ALWAYS
from dots._keys.snapshots import IdentitySnapshot
from dots._keys.watch import WatchedValue
from dots._slot.process_state import ProcessKeeper, ProcessState

_SMALL = 512  # Items. Such a value is checked after each step.


class View(NamedTuple):
    code: SharedCode
    values: list[Any]  # One for each binding.
    snapshots: list[IdentitySnapshot]
    process: ProcessState


class _Settings:
    """Watches a client such as a `requests.Session`, but for its cookies, which its calls share."""

    def __init__(self, client: object) -> None:
        self._client = client
        self._encoded = self._encode()

    def unchanged(self) -> bool:
        return self._encode() == self._encoded

    def _encode(self) -> bytes:
        own = getattr(self._client, "__dict__", {})
        try:
            return Encoder(Leniency.ALL).encode({x: own[x] for x in own if "cookie" not in x})
        except (Unkeyable, RuntimeError):  # Another OS thread may be changing it right now.
            return b""


class SharedCode:
    """A loaded copy, with what it takes to tell whether it is still as it was forked."""

    def __init__(
        self, loaded: LoadedCode, keeper: ProcessKeeper, changed: set[Any], *, has_steps: bool
    ) -> None:
        """`changed` has the names that threads were seen to change. Call once it is bound."""
        self.loaded, self._keeper, reach = loaded, keeper, loaded.reach
        self.is_shareable = True
        self.calls = 0
        self.per_os_thread = [each for each in loaded.bindings if each.per_os_thread()]
        self._trusted: list[tuple[Any, WatchedValue | _Settings]] = []
        self._is_watched = not (reach.assigned or reach.unpatched)
        self._modules, snapshots = len(sys.modules), []
        for name, value in loaded.shared_by_users():
            snapshot = value.snapshot if has_steps and value.unchanged() else None
            is_known = name in reach.mutated or not changed.isdisjoint((name, ""))
            if snapshot and (is_known or snapshot.size() <= _SMALL):
                snapshots.append(snapshot)
            elif is_client(value.value) and not is_known:
                self._trusted.append((name, _Settings(value.value)))
            else:
                self._trusted.append((name, value))
                self.is_shareable &= not is_known
        self.forked = View(self, [x.value for x in loaded.bindings], snapshots, keeper.state())
        self._process = self.forked.process

    def is_as_forked(self) -> bool:
        if not (self._is_watched and self.loaded.reach.watch.places_hold()):
            return False
        for each in self.forked.snapshots:
            if not each.holds():
                return False
        return self._keeper.is_in(self.forked.process)

    def present(self) -> View:
        values = [each.present() for each in self.loaded.bindings]
        return View(self, values, [x.again() for x in self.forked.snapshots], self._keeper.state())

    def broken_trust(self) -> set[Any]:
        """Names the trusted values that have changed."""
        return {name for name, value in self._trusted if not value.unchanged()}

    def other_change(self) -> str:
        """For OS threads. Says what else has changed, apart from what libraries do in passing."""
        if not (self._is_watched and self.loaded.reach.watch.places_hold()):
            for each in self.loaded.bindings:
                is_passing = type(each) is LibrarySetting and each.owner == ALWAYS
                if not (is_passing or each.per_os_thread() or same(each.present(), each.value)):
                    return f"`{each.name}`" if each.name else "a global"
        before, has_imported = self._process, self._modules != len(sys.modules)
        if has_imported or not self._keeper.is_in(before):
            self._process, self._modules = self._keeper.state(), len(sys.modules)
        if self._process.surroundings[0] != before.surroundings[0]:
            return "the working directory"
        return "" if has_imported or self._process.variables == before.variables else "a variable"


class Views:
    """Knows which view the process has now. Use it only on the loop."""

    def __init__(self, loader: Loader, keeper: ProcessKeeper) -> None:
        self.shown: View | None = None
        self._loader, self._keeper = loader, keeper

    def show(self, view: View) -> None:
        if self.shown and self.shown.code is not view.code:
            self.put_away()
        loaded, self.shown = view.code.loaded, view
        self._loader.make_way(loaded)
        for binding, value in zip(loaded.bindings, view.values, strict=True):
            binding.set(value)
        for each in view.snapshots:
            each.restore()
        self._loader.enter(loaded)
        self._keeper.resume(view.process)

    def put_away(self) -> None:
        """Leaves the shown copy's values as they were forked, since other code may have them."""
        if (view := self.shown) and view is not view.code.forked:
            for each in view.code.forked.snapshots:
                each.restore()
        self.shown = None
