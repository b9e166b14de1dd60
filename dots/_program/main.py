"""The main program as a parent, and its footprint, which only its explicit checkpoints need.

A program is not observed unless it may have one. If its text suggests so, that begins as DOTS is
imported. Otherwise it begins at the first `dots.state`.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dots._calls.session import Caller
from dots._errors import DotsError
from dots._footprints import events as e
from dots._footprints import facts, harmless
from dots._footprints.events import muted
from dots._footprints.facts import Fact
from dots._footprints.later import Amend, LaterWrites
from dots._footprints.states import FactKind
from dots._keys import origins, sources
from dots._keys.reducing import traits_of
from dots._os import variables
from dots._os.files import working_folder
from dots._protocol import limits
from dots._protocol.messages import Footprint

if TYPE_CHECKING:
    from dots._footprints.trail import Trail
    from dots._program.observed import Observed

_FORKED = re.compile(rb"^@[\w.]*fork\b.*\n(?:(?:@|def |[ \t)]).*\n|\r?\n)*", re.M)
_STATE = re.compile(rb"\bdots\.state\b|\bdots_\w+_cpobj\b|^[^.\n]*\bstate\(|import dots as", re.M)


observed: list[Observed] = []  # One at most.


def observe_if_stateful() -> None:
    """Call as DOTS is imported."""
    if e.observers or os.environ.get("DOTS_SERIAL", "0") not in ("", "0"):
        return
    if any(_STATE.search(_FORKED.sub(b"", text)) for _, text in _users_texts()):
        _observe()


def _observe() -> None:
    from dots._program.observed import Observed  # Most programs never pay for that import.

    observed.append(Observed(_users_texts()))


def _users_texts() -> Iterator[tuple[dict[str, Any], bytes]]:
    """The script and the user's modules that are loaded, with their globals."""
    for name, module in list(sys.modules.items()):
        if (top := name.partition(".")[0]) in sys.stdlib_module_names or top in origins.OURS:
            continue
        namespace = vars(module) if type(module) is type(sys) else {}
        if not isinstance(file := namespace.get("__file__"), str):
            yield from [(namespace, sources.script_text())] * (name == "__main__")
        elif (file.endswith(".py") or name == "__main__") and _is_users(file):
            with contextlib.suppress(OSError), open(file, "rb") as stream:
                yield namespace, stream.read()


def _is_users(file: str) -> bool:
    return "-packages" not in file and "dots_commander" not in file and harmless.is_users_file(file)


class Main(Caller):
    _imports: frozenset[bytes] = frozenset()
    _holds_here: dict[Fact, bool] | None = None

    def other_generators(self) -> dict[str, Any]:
        """Those that are globals of the script, or of the user's modules."""
        return {
            f"{module}:{name}": value
            for module in ("__main__", *origins.users_modules())
            for name, value in list(vars(sys.modules[module]).items())
            if (kind := traits_of(type(value)).generator) and kind.advances
        }

    def observe_files(self) -> None:
        if not observed:
            _observe()
        observed[0].note_input()
        self.hide_own_files()

    def hide_own_files(self) -> None:
        for folder in self.session.own_folders() if observed else ():
            observed[0].watcher.skip(os.fsencode(folder))

    def variables(self) -> variables.Changes:
        changes = variables.of_program.changes()
        if changes and observed:
            observed[0].trail.set_variables.update(name for name, _ in changes)
        return changes

    def absorb(self, footprint: Footprint) -> None:
        for each in observed:
            new = set(footprint.imports) - self._imports
            self._imports |= new
            with each.lock, muted():
                each.watcher.drain()  # What it wrote came before what the child read.
                each.trail.absorb(replace(_from(each.trail.folder, footprint), imports=tuple(new)))
                for later in (each.later or {}).values():
                    later.absorb(footprint)

    def guard(self, scope: bytes, footprint: Footprint, amend: Amend | None) -> None:
        for each in observed:
            later = LaterWrites(footprint, amend, each.watcher.folder) if amend else None
            with each.lock:
                each.watcher.guard(each, scope, later)

    def footprint(self) -> Footprint:
        if not observed:
            return Footprint(self.per_context)
        with observed[0].lock, muted():
            observed[0].watcher.drain()
            if program := observed[0].refused:
                observed[0].refused = ""
                raise DotsError(
                    f"{program} was kept from starting, as it is setuid and a program with a "
                    "checkpoint has its subprocesses observed; start it directly, and not from a "
                    "script"
                )
            found = (trail := observed[0].trail).settle((), final=False)
            if not self.session.job.own_worker:
                found = [each for each in found if self._can_check(each, trail)]
        encoded = facts.encode(found) if found else b""
        return Footprint(self.per_context, encoded if len(encoded) <= limits.FACTS_BYTES else b"")

    def resume_from(self, footprint: Footprint) -> str:
        for each in observed:
            found, trail = facts.decode(footprint.facts), each.trail
            if changed := facts.check(found, trail.folder, each.environment, resuming=True)[0]:
                return f"{changed} changed"
            with each.lock, muted():
                each.watcher.drain()
                trail.resume(footprint)
        return ""

    def _can_check(self, fact: Fact, trail: Trail) -> bool:
        """A child's fact may be about another host, which is all that it shows by failing here."""
        key = fact.kind, facts.path_of(fact, trail.folder)
        if key not in trail.of_children and fact.kind is not FactKind.OUTPUT:
            return True
        known = self._holds_here = self._holds_here or {}
        if fact not in known:
            changed, _ = facts.check([fact], trail.folder, variables.INHERITED, resuming=True)
            known[fact] = not changed
        return known[fact]


def _from(folder: bytes, footprint: Footprint) -> Footprint:
    """A child's names are relative to where the program is now, which it may have moved to."""
    with contextlib.suppress(OSError):
        if footprint.facts and (now := working_folder()) != folder:
            moved = [
                each if each.folder or each.kind in facts.PATHLESS
                else replace(each, name=facts.path_of(each, now), folder=folder)
                for each in facts.decode(footprint.facts)
            ]  # fmt: skip
            return replace(footprint, facts=facts.encode(moved))
    return footprint
