"""What a thread does to files after its checkpoint, which must not keep it from resuming.

A training loop saves a checkpoint, deletes an old model, and is killed. The checkpoint lists that
model as an output, and had the user deleted it, the thread would have to start over. So each such
change is added to the checkpoint's footprint as a LATER fact, before it is made if Python makes it.
"""

import os
import re
import time
from collections.abc import Callable

from msgspec.structs import replace

from dots._footprints import facts, states
from dots._footprints.events import REMOVE, Event
from dots._footprints.facts import Fact
from dots._footprints.states import MISSING, FactKind
from dots._os.files import upwards
from dots._protocol.messages import Footprint

Amend = Callable[[Footprint, bool], None]  # Stores the footprint, and may wait until that is done.

_SHARE = 0.05  # Of the time may go into amending, since each time sends the whole footprint.
_BURST_S = 0.5


class LaterWrites:
    """The changes to files that a thread has made since one checkpoint."""

    def __init__(self, footprint: Footprint, amend: Amend, folder: bytes) -> None:
        self._footprint, self._amend, self._folder = footprint, amend, folder
        self._later: dict[bytes, Fact] = {}
        self._sent, self._free_at = 0, 0.0
        self._known: dict[bytes, list[Fact]] | None = None  # By path, once it is needed.
        self._above: set[bytes] = set()

    def see(self, event: Event) -> None:
        """Takes an event that changes a path."""
        before = states.outline(FactKind.TYPE, event.status)
        self._note(event.path, before, removes=event.op == REMOVE)

    def absorb(self, child: Footprint) -> None:
        for fact in facts.decode(child.facts):
            if fact.kind in (FactKind.OUTPUT, FactKind.APPENDED):
                known = self._facts().get(path := facts.path_of(fact, self._folder))
                there = known and known[0].state != MISSING
                self._note(path, b"f" if there else MISSING, removes=fact.state == MISSING)

    def send(self, *, wait: bool = False, last: bool = False) -> None:
        """Amends the checkpoint if there is news. Hold no lock if it is to `wait`."""
        later, started_at = list(self._later.values()), time.monotonic()
        if len(later) > self._sent and (last or started_at >= self._free_at):
            self._sent = len(later)
            known = [fact for each in self._facts().values() for fact in each]
            self._amend(replace(self._footprint, facts=facts.encode(known + later)), wait)
            owed_s = (time.monotonic() - started_at) / _SHARE
            self._free_at = max(self._free_at, started_at - _BURST_S / _SHARE) + owed_s

    def _facts(self) -> dict[bytes, list[Fact]]:
        if self._known is None:
            known: dict[bytes, list[Fact]] = {}
            for fact in facts.decode(self._footprint.facts):
                known.setdefault(facts.path_of(fact, self._folder), []).append(fact)
            self._known = known
            self._above = {each for path in known for each in upwards(os.path.dirname(path))}
        return self._known

    def _note(self, path: bytes, before: bytes, *, removes: bool) -> None:
        own, (folder, name) = self._facts().get(path, []), os.path.split(path)
        kinds = {each.kind for each in own}
        if path in self._later or FactKind.LATER in kinds:
            return
        if before == states.FOLDER and not removes:
            return
        if removes:
            matters = before != MISSING and (bool(own) or path in self._above)
        else:
            matters = bool(kinds - {FactKind.APPENDED}) and FactKind.OUTPUT not in kinds
        if removes != (before == MISSING):  # The folder gains or loses an entry.
            matters |= any(
                each.kind is FactKind.ENTRIES
                and not re.fullmatch(b"|".join(states.patterns_in(each.state)), name)
                for each in self._facts().get(folder, ())
            )
        if matters:
            inside = path.startswith(self._folder + b"/")
            known_as = (path[len(self._folder) + 1 :], b"") if inside else (path, self._folder)
            self._later[path] = Fact(FactKind.LATER, *known_as, before)
