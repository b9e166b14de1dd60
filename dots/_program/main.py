"""The main program as a parent, and its footprint, which only its explicit checkpoints need.

A program is not observed unless it may have one. If its text suggests so, that begins as DOTS is
imported. Otherwise it begins at the first `dots.state`. What it did before is known only by the
files that the code so far has named.
"""

import contextlib
import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from dots._calls.session import Caller
from dots._errors import DotsError
from dots._footprints import events as e
from dots._footprints import facts, harmless, hooks, named
from dots._footprints.events import Event, muted
from dots._footprints.facts import Fact
from dots._footprints.later import Amend, LaterWrites
from dots._footprints.states import Kind
from dots._footprints.trail import Trail
from dots._footprints.watcher import Watcher
from dots._keys import origins, sources
from dots._os import system, variables
from dots._os.files import working_folder
from dots._protocol import limits
from dots._protocol.messages import Footprint

_FORKED = re.compile(rb"^@[\w.]*fork\b.*\n(?:(?:@|def |[ \t)]).*\n|\r?\n)*", re.M)
_STATE = re.compile(rb"\bdots\.state\b|\bdots_\w+_cpobj\b|^[^.\n]*\bstate\(|import dots as", re.M)
_TEXTS = re.compile(rb"""["']([^"'\n]+)["']""")


class Observed:
    """What this process has touched. The session's lock is never taken under its own."""

    later: dict[bytes, LaterWrites] | None = None

    def __init__(self) -> None:
        self.lock = threading.RLock()
        with muted():
            self.watcher = Watcher(self.lock, self._is_a_librarys)
        self.watcher.move_to(working_folder())
        self.trail = Trail(self.watcher.folder, variables.INHERITED)
        self.watcher.listeners.append(self)
        self.refused = ""
        hooks.watch_imports(self._import, lambda spec: None)
        load = ctypes.CDLL.__init__

        @functools.wraps(load)
        def load_and_see(*args: Any, **kwargs: Any) -> None:
            load(*args, **kwargs)
            self.watcher.observer.see_libraries()

        ctypes.CDLL.__init__ = load_and_see  # type: ignore[method-assign]
        with muted():
            for event in named.events(_named_so_far(), self.watcher.folder):
                if event.status and not harmless.is_log(event.path):
                    self.trail.see(event)

    def hear(self, event: Event) -> None:
        if event.op == e.REFUSED:
            self.refused = variables.shown(event.path)
        elif event.op != e.ASK or not harmless.is_variable(event.path):
            self.trail.see(event)

    def catch_up(self, *, last: bool = False) -> None:
        with self.lock:
            self.watcher.drain()
        self.watcher.send_later_writes(last=last)

    @contextlib.contextmanager
    def _import(self, module: str) -> Iterator[None]:
        """Libraries are not part of a main program's checkpoint, and nor is what they read."""
        with muted():
            is_library = module not in sys.modules and origins.is_library(module.partition(".")[0])
        with e.manner(e.MUTED * is_library):
            try:
                yield
            finally:
                self.watcher.observer.see_libraries()

    @staticmethod
    def _is_a_librarys(event: Event) -> bool:
        return event.op < e.TARGET and not event.flags & e.FOREIGN and b"-packages" in event.path


observed: list[Observed] = []  # One at most.


def _stop_observing() -> None:
    """A forked child leaves the log to its parent."""
    for each in observed:
        each.watcher.is_detached, each.lock = True, threading.RLock()
        each.watcher.has_events = bool


system.after_fork(_stop_observing)


def observe_if_stateful() -> None:
    """Call as DOTS is imported."""
    if e.observers or os.environ.get("DOTS_SERIAL", "0") not in ("", "0"):
        return
    if any(_STATE.search(_FORKED.sub(b"", text)) for _, text in _users_texts()):
        observed.append(Observed())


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


def _named_so_far() -> list[object]:
    lines, frame = {}, sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        if frame.f_code.co_name == "<module>":
            lines[id(frame.f_globals)] = frame.f_lineno
    found: list[object] = []
    for namespace, text in _users_texts():
        done = b"\n".join(text.splitlines()[: lines.get(id(namespace))])
        found += map(os.fsdecode, _TEXTS.findall(done))
        found += [value for name, value in list(namespace.items()) if not name.startswith("_")]
        found += sys.argv[1:] * bool(re.search(rb"\b(argv|parse_\w*args)\b", done))
    return found


class Main(Caller):
    _imports: frozenset[bytes] = frozenset()
    _holds_here: dict[Fact, bool] | None = None

    def observe_files(self) -> None:
        if not observed:
            observed.append(Observed())
        for folder in self.session.own_folders():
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
            return Footprint(self.marked)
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
        return Footprint(self.marked, encoded if len(encoded) <= limits.FACTS_BYTES else b"")

    def resume_from(self, footprint: Footprint) -> str:
        for each in observed:
            found, trail = facts.decode(footprint.facts), each.trail
            if changed := facts.check(found, trail.folder, variables.INHERITED, resuming=True)[0]:
                return f"{changed} changed"
            with each.lock, muted():
                each.watcher.drain()
                trail.resume(footprint)
        return ""

    def _can_check(self, fact: Fact, trail: Trail) -> bool:
        """A child's fact may be about another host, which is all that it shows by failing here."""
        if (fact.kind, facts.path_of(fact, trail.folder)) not in trail.of_children and (
            fact.kind is not Kind.OUTPUT
        ):
            return True
        known = self._holds_here = self._holds_here or {}
        if fact not in known:
            known[fact] = not facts.check([fact], trail.folder, variables.INHERITED, resuming=True)[
                0
            ]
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
