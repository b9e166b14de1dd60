"""What one thread has done to files so far, and the facts that follow from it.

A path's first use makes it an input, unless the thread or a child has written it by then. A path
that is both must be as the thread found it and as it left it, so a thread that rewrites its own
input runs again, as it would in a fresh run.
"""

from __future__ import annotations

import contextlib
import math
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints import exemptions, facts, harmless, looks, states
from dots._footprints.events import Event, status_of
from dots._footprints.exemptions import is_ignored, is_scratch
from dots._footprints.facts import Fact
from dots._footprints.looks import Key
from dots._footprints.states import MISSING, NEVER, FactKind
from dots._os.files import upwards
from dots._os.variables import Environment, shown
from dots._protocol import limits
from dots._protocol.messages import CHILD, DATE, NETWORK, RANDOM, Footprint

_RANKS = {NETWORK: -2, DATE: -1, RANDOM: 1, CHILD: 2}  # The lowest is told.


class _Output(Struct, gc=False):
    fact: Fact  # Its state is known only if a child wrote it last.
    existed: bool
    own: bool = True


class Trail:
    def __init__(self, folder: bytes, environment: Environment) -> None:
        self.folder = folder
        self.set_variables: set[bytes] = set()  # By the thread itself, for its children.
        self._environment = environment
        self.opened: dict[int, Event] = {}  # By descriptor.
        self.borrowed: dict[Trail, bool] = {}  # What it may have from a cache; with children?
        self.appended: dict[bytes, tuple[Fact, int]] = {}  # With where its rows begin.
        self.of_children: dict[Key, Fact] = {}
        self.expires_at = math.inf
        self.is_sample = False  # It has drawn unseeded numbers itself.
        self._below = Footprint()  # What its children's footprints say of being live.
        self._ports: set[bytes] = set()  # That it has connected to. Other hosts' are empty.
        self.ports_beside: set[bytes] = set()  # Or else another thread of the slot has.
        self._own_ports: set[bytes] = set()
        self._has_date = False
        self._unseen = ""
        self._inputs: dict[Key, Fact] = {}
        self._reads: list[Event] = []
        self._unread: dict[Key, Event] = {}  # Inputs whose states are yet to be taken.
        self._outputs: dict[bytes, _Output] = {}
        self._updates: dict[bytes, Event] = {}  # Outputs only if they turn out to have changed.
        self._written_in: defaultdict[bytes, set[bytes]] = defaultdict(set)  # Names, by folder.
        self._links: dict[bytes, bytes] = {}  # That it has made, with their targets.
        self._resolved = {folder}
        self._cleared: set[bytes] = set()  # It would have removed these, had they been there.
        self._glances: set[Key] = set()
        self._own_looks: set[Key] = set()  # Not by subprocesses alone.
        self._last = b""  # Removed or linked, for the event that follows.

    def has_inputs(self, *, with_children: bool) -> bool:
        below = self.of_children or self.expires_at < math.inf or self._below != Footprint()
        return bool(self._inputs or self._own_cause() or (with_children and below))

    def variables_alone(self) -> set[Fact] | None:
        """Returns the thread's own inputs if they are all variables, and otherwise None."""
        alone = all(kind in facts.OF_VARIABLES for kind, _ in self._inputs)
        return set(self._inputs.values()) if alone and not self._own_cause() else None

    def files_read(self) -> list[Event]:
        """Returns the reads of existing files that the thread made in its own process."""
        return [x for x in self._reads if x.status and x.path not in self._outputs]

    def liveness(self, *, with_unseen: bool = True) -> Footprint:
        """Says what the thread rests on that DOTS cannot check, in a footprint with no facts."""
        trails = {self: True, **self.borrowed}
        below = [each._below for each, with_children in trails.items() if with_children]
        causes = [*filter(None, map(Trail._own_cause, trails)), *(x.live for x in below if x.live)]
        causes = [each for each in causes if with_unseen or each in _RANKS]
        return Footprint(
            is_covered=any(each.is_covered for each in below),
            live=min(causes, key=lambda each: _RANKS.get(each, 0), default=""),
            is_sample=any(x.is_sample for x in trails) or any(x.is_sample for x in below),
        )

    def _own_cause(self) -> str:
        """A connection that may have been a live child's is put down to that child."""
        is_near = not self._own_ports.issuperset(self.ports_beside)
        if not self._own_ports.issuperset(self._ports) or (is_near and not self._below.live):
            return NETWORK
        if self._has_date:
            return DATE
        return self._unseen[:500] or RANDOM * self.is_sample or CHILD * is_near

    def see(self, event: Event) -> None:
        op = event.op
        if op >= e.TARGET:
            return self._see_text(event)
        if self._links and op != e.RESOLVE:
            path = self._behind_links(event.path, whole=op not in (e.REMOVE, e.MOVE, e.SYMLINK))
            if path != event.path:
                event = replace(event, path=path, flags=event.flags & ~e.RELATIVE)
        path = event.path
        if path.startswith(b"/dev/") and self._is_unseen_device(event):
            self._unseen = self._unseen or f"what is in {shown(path)}"
        elif op in (e.READ, e.LOAD):
            self._read(event)
        elif op == e.PROBE:
            self._look(looks.kind_of(event), event)
        elif op == e.RUN:
            self._read(event)
            self._has_date |= path.endswith(b"/bin/date") and event.status is not None
            self._look(FactKind.RIGHTS, event) if event.status else None
        elif op == e.REMOVE and not event.status and path not in self._outputs:
            self._look(FactKind.TYPE, replace(event, flags=event.flags | e.GLANCE))
            self._cleared.add(path)
        elif op == e.UPDATE and not event.status and path in self._cleared:
            self._write(event)
        elif op in (e.UPDATE, e.TRY, e.NAMED):
            self._update(event)
        elif op in (e.WRITE, e.MOVE, e.REMOVE, e.SYMLINK):
            self._write(event)
        elif op == e.RESOLVE:
            self._resolve(event)
        elif op == e.SEARCH and (FactKind.MODULES, path) not in self._inputs:
            state, _ = states.take(FactKind.MODULES, path, event.status)
            self._inputs[FactKind.MODULES, path] = self._fact(FactKind.MODULES, event, state)
        elif op in (e.LIST, e.GLOB):
            self._input(FactKind.ENTRIES if op == e.LIST else FactKind.MATCHES, event)
        elif op == e.APPEND:
            self._append(path, self._fact(FactKind.APPENDED, event), event.status)
        elif op == e.SOCKET and self._outputs.keys().isdisjoint(upwards(path)):
            if event.status or path.startswith(b"@"):
                self._ports.add(b"")
            else:
                self._look(FactKind.TYPE, event)

    def add(self, fact: Fact) -> None:
        """Adds an input that has no path."""
        self._inputs.setdefault((fact.kind, fact.name), fact)

    def resume(self, footprint: Footprint) -> None:
        """Takes in the footprint of the thread's own checkpoint, which holds."""
        self.absorb(footprint, resuming=True)
        for key in [each for each in self.of_children if each[0] is FactKind.ENTRIES]:
            # Its state left out what the thread had written there by then.
            flags = e.RELATIVE * (not self.of_children.pop(key).folder)
            self.see(Event(e.LIST, key[1], flags, status_of(key[1])))

    def absorb(self, footprint: Footprint, *, resuming: bool = False) -> None:
        """Takes in a child's footprint."""
        below = self._below
        self._below = Footprint(
            is_covered=below.is_covered or footprint.is_covered,
            live=footprint.live if resuming else below.live or CHILD * bool(footprint.live),
            is_sample=below.is_sample or footprint.is_sample,
        )
        self.expires_at = min(self.expires_at, footprint.expires_at)
        found = facts.decode(footprint.facts, *footprint.imports)
        for fact in found or facts.of_format_2(footprint.stamp, self.folder):
            kind, path = fact.kind, facts.path_of(fact, self.folder)
            if self._links and (target := self._behind_links(path, whole=True)) != path:
                fact, path = replace(fact, name=target, folder=self.folder), target
            if kind is FactKind.APPENDED:
                self._add_rows(path, fact, states.start_of(fact.state))
            elif kind in (FactKind.OUTPUT, FactKind.LATER):
                if resuming:
                    self._note_written(path)
                self._forget_glances(path)
                existed = path in self._outputs and self._outputs[path].existed
                own = resuming and not fact.stamp
                self._outputs[path] = _Output(replace(fact, kind=FactKind.OUTPUT), existed, own)
            elif kind is FactKind.WORKING_FOLDER and fact != facts.of_working_folder(self.folder):
                continue  # The child started in another folder.
            elif kind is FactKind.ENVIRONMENT and self.set_variables:
                own_start = [facts.of_variable(b"", self._environment)]
                patterns = [os.fsdecode(each) for each in fact.name.split(b"\0") if each]
                self.add(facts.without_variables(own_start, patterns)[0])
            elif kind is FactKind.VARIABLE and path in self.set_variables:
                self.add(facts.of_variable(path, self._environment))
            elif kind is not FactKind.IGNORED and (
                path not in self._outputs or kind is FactKind.ENTRIES
            ):
                _add(self.of_children, (kind, path), fact)

    def settle(
        self, ignored: Collection[str], final: bool, most_bytes: float = limits.HASHED_FILE_BYTES
    ) -> list[Fact]:
        """Returns the facts, inputs first. They are `final` unless they are for a checkpoint.

        This reads files, of up to `most_bytes` each.
        """
        self._note_changed_updates()
        outputs = self._outputs.copy()
        found = dict(self.of_children)
        for trail, with_children in (*self.borrowed.items(), (self, False)):
            for key, fact in trail._settled_inputs(ignored, with_children, final, most_bytes):
                _add(found, key, fact)
        self.expires_at = min(
            [self.expires_at, *(x.expires_at for x, too in self.borrowed.items() if too)]
        )
        looks.narrow(found, outputs, self._own_looks.union(self.of_children))
        for path, (fact, start) in self.appended.copy().items():
            if path not in outputs and not is_ignored(fact, path, ignored):
                found[FactKind.APPENDED, path] = _with_rows(fact, path, start, final=final)
        gone = set()
        for path, output in outputs.items():
            fact = output.fact
            if output.own and not is_ignored(fact, path, ignored):
                status = status_of(path)
                if final:
                    fact = _with_state(fact, path, status, most_bytes)
                else:
                    fact = _unfinished(fact, path, status)
            if fact.state == MISSING and not output.existed:
                gone.add(path)
            else:
                found[FactKind.OUTPUT, path] = fact
                if final and output.own and fact.state != MISSING:
                    found |= _beyond_contents(fact, path, is_link=path in self._links)
        return [
            fact
            for (_, path), fact in found.items()
            if not (gone and is_scratch(fact, path, gone)) and not is_ignored(fact, path, ignored)
        ]

    def _see_text(self, event: Event) -> None:
        op, text = event.op, event.path
        if op == e.TARGET and self._last:
            folder = os.path.dirname(self._last)
            self._links[self._last] = os.path.normpath(os.path.join(folder, text))
        elif op in (e.ASK, e.INHERIT, e.VARIABLE):
            name = text.rpartition(b"=")[2]
            if (FactKind.ENVIRONMENT, b"") not in self._inputs or harmless.is_variable(name):
                self.add(facts.of_variable(name, self._environment))
        elif op == e.UNSEEN:
            self._unseen = self._unseen or shown(text)
        elif op == e.RETURN_FOLDER:
            self.add(facts.of_working_folder(self.folder))
        elif op in (e.CONNECT, e.LISTEN):
            (self._ports if op == e.CONNECT else self._own_ports).add(text)
        self._has_date |= op == e.CALENDAR

    def _is_unseen_device(self, event: Event) -> bool:
        """Whether it uses a device. Shared memory that it made, or only reads, is a file."""
        if event.op not in (e.READ, e.UPDATE, e.TRY) or event.path in self._outputs:
            return False
        return bool(event.status) and not (event.op == e.READ and b"/dev/shm/" in event.path)

    def _fact(self, kind: FactKind, event: Event, state: bytes = NEVER) -> Fact:
        if event.flags & e.RELATIVE:
            return Fact(kind, event.path[len(self.folder) + 1 :] or b".", b"", state)
        return Fact(kind, event.path, self.folder, state)

    def _input(self, kind: FactKind, event: Event) -> None:
        if (key := (kind, event.path)) not in self._inputs:
            if event.status or kind is FactKind.MATCHES:
                self._inputs[key], self._unread[key] = self._fact(kind, event), event
            else:
                self._inputs[key] = self._fact(kind, event, MISSING)

    def _read(self, event: Event) -> None:
        key = FactKind.CONTENTS, event.path
        if event.path in self._outputs or (event.path in self._cleared and not event.status):
            return
        if not event.flags & e.GLANCE:
            self._glances.discard(key)
        elif key not in self._inputs:
            self._glances.add(key)
        if event.number >= 0 and not event.flags & e.FOREIGN:
            self.opened[event.number] = event
        if not event.flags & e.FOREIGN and key not in self._inputs:
            self._reads.append(event)
        self._input(FactKind.CONTENTS, event)
        if (update := self._updates.get(event.path)) and update.op == e.TRY:
            self._updates[event.path] = replace(update, op=e.UPDATE)
        if event.path in self.appended or (event.status and stat.S_ISFIFO(event.status[0])):
            self._unread.pop(key, None)

    def _look(self, kind: FactKind, event: Event) -> None:
        path, flags = event.path, event.flags
        if path in self._outputs or (flags & e.GLANCE and path in self.appended):
            return
        if path in self._cleared and not event.status:
            return
        if (key := (kind, path)) not in self._inputs:
            take = kind is FactKind.LINK
            state = states.take(kind, path, None)[0] if take else states.outline(kind, event.status)
            self._inputs[key] = self._fact(kind, event, state)
            if flags & e.GLANCE:
                self._glances.add(key)
        if not flags & e.GLANCE:
            self._glances.discard(key)
            if not flags & e.FOREIGN:
                self._own_looks.add(key)

    def _resolve(self, event: Event) -> None:
        self._look(FactKind.TYPE, replace(event, flags=event.flags | e.GLANCE))
        for path in list(takewhile(lambda x: x not in self._resolved, upwards(event.path))):
            self._resolved.add(path)
            if os.path.islink(path):
                self._look(FactKind.LINK, replace(event, path=path, flags=event.flags & ~e.GLANCE))

    def _behind_links(self, path: bytes, *, whole: bool) -> bytes:
        """Follows the links that the thread has made, which may be scratch unlike their targets."""
        for start in upwards(path if whole else os.path.dirname(path)):
            if start in self._links:
                return self._links[start] + path[len(start) :]
        return path

    def _append(self, path: bytes, fact: Fact, status: e.Status | None) -> None:
        self._note_written(path)
        self._forget_glances(path)
        if not harmless.is_log(fact.name) and (status is None or stat.S_ISREG(status[0])):
            self._add_rows(path, fact, status[2] if status else 0)

    def _add_rows(self, path: bytes, fact: Fact, start: int) -> None:
        if path not in self.appended or start < self.appended[path][1]:
            self.appended[path] = fact, start
        if path in self._outputs:
            self._outputs[path].own = True

    def _update(self, event: Event) -> None:
        if (key := (FactKind.CONTENTS, event.path)) in self._glances:
            self._glances.remove(key)
            self._inputs.pop(key, None)
        if output := self._outputs.get(event.path):
            output.own |= event.op != e.NAMED
        elif event.op == e.TRY and (FactKind.CONTENTS, event.path) in self._inputs:
            first = self._updates.get(event.path, event)
            self._updates[event.path] = replace(first, op=e.UPDATE)
        elif event.op != e.NAMED or (FactKind.CONTENTS, event.path) not in self._inputs:
            first = self._updates.pop(event.path, event)
            self._read(event)
            first = replace(first, flags=first.flags | event.flags & e.JUST_CHANGED)
            self._updates[event.path] = event if first.op == e.NAMED else first

    def _write(self, event: Event) -> None:
        path, status = event.path, event.status
        if path.endswith(b"/__pycache__"):  # It only explains why its folder's times have changed.
            return self._note_written(path) if not status else None
        if (update := self._updates.pop(path, None)) and update.op != e.UPDATE:
            self._inputs.pop((FactKind.CONTENTS, path), None)
        self._unread.pop((FactKind.CONTENTS, path), None)
        makes_folder = event.op == e.WRITE and event.flags & e.TYPE_ONLY
        self._forget_glances(path, of_subprocesses=bool(makes_folder))
        if event.op == e.MOVE:
            self._move_outputs(self._last, event)
        if not (makes_folder and status):
            self._note_written(path)
        self._links.pop(path, None)
        self._last = path if event.op in (e.REMOVE, e.SYMLINK) else b""
        if old := self._inputs.pop(
            (FactKind.STATUS, path), None
        ):  # It would never be the same again.
            state = states.narrowed(old.state, FactKind.SIZE)
            self._inputs[FactKind.SIZE, path] = replace(old, kind=FactKind.SIZE, state=state)
        if event.op == e.REMOVE and path not in self._outputs and not update:
            fact = self._fact(FactKind.TYPE, event, states.outline(FactKind.TYPE, status))
            self._inputs.setdefault((FactKind.TYPE, path), fact)  # A fresh run may fail without it.
        if output := self._outputs.get(path):
            output.own = True
        else:
            existed = (update or event).status is not None
            self._outputs[path] = _Output(self._fact(FactKind.OUTPUT, event), existed)

    def _note_written(self, path: bytes) -> None:
        folder, _, name = path.rpartition(b"/")
        self._written_in[folder].add(name)

    def _move_outputs(self, source: bytes, event: Event) -> None:
        if source in self._outputs and not event.status and os.path.isdir(event.path):
            for path in [each for each in self._outputs if each.startswith(source + b"/")]:
                self._write(Event(e.WRITE, event.path + path[len(source) :], event.flags))

    def _forget_glances(self, path: bytes, *, of_subprocesses: bool = False) -> None:
        """Forgets the looks that only prepared this write, as most do before making a folder."""
        for kind in looks.KINDS if self._glances or of_subprocesses else ():
            key = kind, path
            if key in self._glances or (of_subprocesses and key not in self._own_looks):
                self._glances.discard(key)
                self._inputs.pop(key, None)

    def _note_changed_updates(self) -> None:
        for path, event in list(self._updates.items()):
            if event.flags & e.JUST_CHANGED or status_of(path) != event.status:
                self._updates[path] = replace(event, op=e.UPDATE) if event.op == e.TRY else event
                self._write(replace(event, op=e.WRITE))

    def _settled_inputs(
        self, ignored: Collection[str], with_children: bool, final: bool, most_bytes: float
    ) -> Iterable[tuple[Key, Fact]]:
        provisional = {}
        read_in = {} if final else self._read_in()
        for key, event in list(self._unread.items()):
            (kind, path), fact = key, self._inputs.get(key)
            if fact is None or is_ignored(fact, path, ignored):
                continue
            status = status_of(path)
            if kind is FactKind.ENTRIES and not final and path in self._written_in and status:
                own = exemptions.shapes(list(self._written_in[path]), read_in.get(path, ()))
                with contextlib.suppress(OSError):
                    provisional[key] = replace(fact, state=states.entries(path, own))
                continue
            if (
                kind is FactKind.ENTRIES and event.flags & e.GLANCE
            ):  # It has only emptied the folder.
                provisional[key] = _with_state(fact, path, status, 0)
                continue
            if status == event.status or (kind is FactKind.ENTRIES and self._is_as_found(path)):
                self._inputs[key] = _with_state(fact, path, status, most_bytes)
            self._unread.pop(key, None)
        children = list(self.of_children.items()) if with_children else []
        return [*(self._inputs | provisional).items(), *children]

    def _is_as_found(self, folder: bytes) -> bool:
        """Whether the thread's own writing explains why the folder's times have changed."""
        names = list(self._written_in.get(folder, ()))
        written = [(x, self._outputs.get(x)) for x in (folder + b"/" + each for each in names)]
        kept = [os.path.lexists(path) == each.existed for path, each in written if each]
        return (bool(kept) or b"__pycache__" in names) and all(kept)

    def _read_in(self) -> dict[bytes, list[bytes]]:
        """Returns the names of the inputs that the thread has not written, by folder."""
        found = defaultdict(list)
        for kind, path in (*self._inputs, *self.of_children):
            if kind is FactKind.CONTENTS and path not in self._outputs:
                found[os.path.dirname(path)].append(os.path.basename(path))
        return found


def _add(table: dict[Key, Fact], key: Key, fact: Fact) -> None:
    known = table.setdefault(key, fact)
    if known.state != fact.state and not (known.stamp and known.stamp == fact.stamp):
        table[key] = replace(known, state=NEVER, stamp=0)
    elif fact.folder and not known.folder:  # It is checked in the folder too.
        table[key] = fact


def _with_state(fact: Fact, path: bytes, status: e.Status | None, most_bytes: float) -> Fact:
    return Fact(
        fact.kind, fact.name, fact.folder, *states.take(fact.kind, path, status, most_bytes)
    )


def _beyond_contents(output: Fact, path: bytes, *, is_link: bool) -> dict[Key, Fact]:
    """Gives the facts that an output is a link with some text, or can be run."""
    status = status_of(path)
    is_program = status is not None and stat.S_ISREG(status[0]) and bool(status[0] & stat.S_IXUSR)
    kinds = [FactKind.LINK] * is_link + [FactKind.RIGHTS] * is_program
    return {(x, path): _with_state(replace(output, kind=x), path, status, 0) for x in kinds}


def _with_rows(fact: Fact, path: bytes, start: int, *, final: bool) -> Fact:
    """Gives the state of appended rows. A checkpoint notes only the length, to save hashing."""
    if (status := status_of(path)) is None or status[2] < start:
        return replace(fact, state=NEVER, stamp=0)
    state = states.rows(path, start, status[2]) if final else b"+%d" % start
    return replace(fact, state=state, stamp=status[2])


def _unfinished(fact: Fact, path: bytes, status: e.Status | None) -> Fact:
    """Gives an output's state for a checkpoint. A temporary file need not be there later."""
    temporary = status and exemptions.is_temporary(fact, path)
    return replace(
        fact, state=NEVER if temporary else states.outline(FactKind.TYPE, status), stamp=0
    )
