"""What one thread has done to files so far, and the facts that follow from it.

A path's first use makes it an input, unless the thread or a child has written it by then. A path
that is both must be as the thread found it and as it left it, so a thread that rewrites its own
input runs again, as it would in a fresh run.
"""

from __future__ import annotations

import math
import os
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import islice, takewhile

from msgspec import Struct
from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints import exemptions, facts, former
from dots._footprints.events import Event, status_of
from dots._footprints.exemptions import is_ignored, is_scratch
from dots._footprints.facts import MISSING, NEVER, Fact, Kind
from dots._os.files import upwards
from dots._os.variables import Environment
from dots._protocol.messages import Footprint

Key = tuple[Kind, bytes]  # With the absolute path.

# Libraries look at a path before they write it. Only the names in the user's own code tell whether
# a result may rest on such a look, and on how much of it.
_ASKING = frozenset("exists lexists isfile isdir is_file is_dir access stat lstat".split())
_EMPTIED = 16
_SIZES = frozenset({"getsize", "st_size", "ST_SIZE"})
_TIMES = frozenset("getmtime getctime st_mtime st_mtime_ns st_ctime st_ctime_ns ST_MTIME".split())
SIZES_AND_TIMES = _SIZES | _TIMES


class _Output(Struct, gc=False):
    fact: Fact  # Its state is known only if a child wrote it last.
    existed: bool
    own: bool = True


class Trail:
    def __init__(
        self, folder: bytes, environment: Environment, names: Collection[str] = frozenset()
    ) -> None:
        """`names` are those that the thread's code uses."""
        self.folder = folder
        self.set_variables: set[bytes] = set()  # By the thread itself, for its children.
        self._environment = environment
        self.opened: dict[int, Event] = {}  # By descriptor.
        self.borrowed: dict[Trail, bool] = {}  # What it may have from a cache; with children?
        self._network = self._lost = False
        self.expires_at = math.inf
        self._names = names
        self._inputs: dict[Key, Fact] = {}
        self._unread: dict[Key, Event] = {}  # Inputs whose states are yet to be taken.
        self._of_children: dict[Key, Fact] = {}
        self._outputs: dict[bytes, _Output] = {}
        self._updates: dict[bytes, Event] = {}  # Outputs only if they turn out to have changed.
        self._appended: dict[bytes, Fact] = {}
        self._written_in: defaultdict[bytes, set[bytes]] = defaultdict(set)  # Names, by folder.
        self._links: dict[bytes, bytes] = {}  # That it has made, with their targets.
        self._timed: set[bytes] = set()  # By subprocesses, whose reads supersede that.
        self._cleared: set[bytes] = set()  # It would have removed these, had they been there.
        self._glances: set[Key] = set()  # Probes that are forgotten if the path is then written.
        self._last = b""  # Removed or linked, for the event that follows.

    def has_inputs(self, *, with_children: bool) -> bool:
        own = self._inputs or self._network or self._lost
        return bool(own or (with_children and (self._of_children or self.expires_at < math.inf)))

    def variables_alone(self) -> set[Fact] | None:
        """Its own inputs, unless there are any others than variables."""
        alone = all(kind is Kind.VARIABLE for kind, _ in self._inputs)
        return set(self._inputs.values()) if alone and not (self._network or self._lost) else None

    def reads_beyond(self, others: list[Trail]) -> bool:
        return not all(any(key in each._inputs for each in others) for key in self._inputs)

    def used_network(self) -> bool:
        return any(each._network for each in (self, *self.borrowed))

    def is_lost(self) -> bool:
        """Whether events are missing."""
        return any(each._lost for each in (self, *self.borrowed))

    def emptied(self) -> list[bytes]:
        """Its latest outputs, to which a child may append."""
        return list(islice(reversed(self._outputs), _EMPTIED))

    def see(self, event: Event) -> None:
        op = event.op
        if self._links and op < e.TARGET and op != e.RESOLVE:
            path = self._behind_links(event.path, whole=op not in (e.REMOVE, e.MOVE, e.SYMLINK))
            if path != event.path:
                event = replace(event, path=path, flags=event.flags & ~e.RELATIVE)
        path = event.path
        if op == e.READ:
            self._read(event)
        elif op == e.PROBE:
            self._probe(event)
        elif op == e.REMOVE and not event.status and path not in self._outputs:
            self._probe(event)
            self._cleared.add(path)
        elif op == e.UPDATE and not event.status and path in self._cleared:
            self._write(event)
        elif op in (e.UPDATE, e.TRY, e.NAMED):
            self._update(event)
        elif op in (e.WRITE, e.MOVE, e.REMOVE, e.SYMLINK):
            self._write(event)
        elif op == e.TARGET and self._last:
            self._links[self._last] = os.path.normpath(
                os.path.join(os.path.dirname(self._last), path)
            )
        elif op == e.RESOLVE:
            self._resolve(event)
        elif op in (e.LIST, e.GLOB):
            self._input(Kind.ENTRIES if op == e.LIST else Kind.MATCHES, event)
        elif op == e.APPEND:
            self._appended.setdefault(path, self._fact(Kind.APPENDED, event, b"+"))
            self._note_written(path)
            self._forget_glances(path)
        elif op == e.VARIABLE and (Kind.VARIABLE, path) not in self._inputs:
            self._inputs[Kind.VARIABLE, path] = facts.of_variable(path, self._environment)
        self._network |= op == e.CONNECT
        self._lost |= op == e.LOST

    def absorb(self, footprint: Footprint, *, resuming: bool = False) -> None:
        """Of a child, or when `resuming` of the thread's own checkpoint."""
        self._network |= footprint.network
        self.expires_at = min(self.expires_at, footprint.expires_at)
        for fact in facts.decode(footprint.facts) or former.facts_of(footprint, self.folder):
            path = self._path_of(fact)
            if self._links and (target := self._behind_links(path, whole=True)) != path:
                fact, path = replace(fact, name=target, folder=self.folder), target
            if fact.kind is Kind.APPENDED:
                self._appended.setdefault(path, fact)
                if path in self._outputs:
                    self._outputs[path].own = True
            elif fact.kind is Kind.OUTPUT:
                if resuming:
                    self._note_written(path)
                self._forget_glances(path)
                existed = path in self._outputs and self._outputs[path].existed
                self._outputs[path] = _Output(fact, existed, own=resuming and not fact.stamp)
            elif (
                fact.kind is Kind.VARIABLE
                and self.set_variables
                and path in (b"", *self.set_variables)
            ):
                self.see(Event(e.VARIABLE, path))
            elif path not in self._outputs or fact.kind is Kind.ENTRIES:
                _add(self._of_children, (fact.kind, path), fact)

    def settle(self, ignored: Collection[str], final: bool) -> list[Fact]:
        """The facts, inputs first. They are `final` unless they are for a checkpoint.

        This reads files.
        """
        self._note_changed_updates()
        outputs = self._outputs.copy()
        found = dict(self._of_children)
        for trail, with_children in (*self.borrowed.items(), (self, False)):
            for key, fact in trail._settled_inputs(ignored, with_children, final=final):
                _add(found, key, fact)
        self.expires_at = min(
            [self.expires_at, *(x.expires_at for x, too in self.borrowed.items() if too)]
        )
        for path in list(self._timed):
            if (Kind.CONTENTS, path) in found:
                found.pop((Kind.TIME, path), None)
        for path, fact in self._appended.copy().items():
            if not exemptions.is_log(fact.name) and (status := status_of(path)):
                found[Kind.APPENDED, path] = replace(fact, stamp=status[2])
        gone = set()
        for path, output in outputs.items():
            fact = output.fact
            if output.own and not is_ignored(fact, path, ignored):
                status = status_of(path)
                fact = self._state(fact, path, status) if final else _unfinished(fact, path, status)
            if fact.state == MISSING and not output.existed:
                gone.add(path)
            else:
                found[Kind.OUTPUT, path] = fact
        return [
            fact
            for (_, path), fact in found.items()
            if not (gone and is_scratch(fact, path, gone)) and not is_ignored(fact, path, ignored)
        ]

    def _path_of(self, fact: Fact) -> bytes:
        if fact.folder or fact.kind is Kind.VARIABLE:
            return fact.name
        return self.folder if fact.name == b"." else self.folder + b"/" + fact.name

    def _fact(self, kind: Kind, event: Event, state: bytes = NEVER) -> Fact:
        if event.flags & e.RELATIVE:
            return Fact(kind, event.path[len(self.folder) + 1 :] or b".", b"", state)
        return Fact(kind, event.path, self.folder, state)

    def _input(self, kind: Kind, event: Event) -> None:
        if (key := (kind, event.path)) not in self._inputs:
            if event.status or kind is Kind.MATCHES:
                self._inputs[key], self._unread[key] = self._fact(kind, event), event
            else:
                self._inputs[key] = self._fact(kind, event, MISSING)

    def _read(self, event: Event) -> None:
        if event.path in self._outputs:
            return
        if event.number >= 0 and not event.flags & e.FOREIGN:
            self.opened[event.number] = event
        self._input(Kind.CONTENTS, event)
        if (update := self._updates.get(event.path)) and update.op == e.TRY:
            self._updates[event.path] = replace(update, op=e.UPDATE)
        if event.path in self._appended or (event.status and stat.S_ISFIFO(event.status[0])):
            self._unread.pop((Kind.CONTENTS, event.path), None)

    def _probe(self, event: Event) -> None:
        path, foreign, names = event.path, event.flags & e.FOREIGN, self._names
        kind = Kind.TYPE if _SIZES.isdisjoint(names) else Kind.SIZE
        if not _TIMES.isdisjoint(names):
            kind = Kind.TIME
        elif foreign and event.status and stat.S_ISREG(event.status[0]):  # As by `make`.
            kind = Kind.TIME
            self._timed.add(path)
        if path in self._outputs or (key := (kind, path)) in self._inputs:
            return
        if kind is Kind.TYPE and not foreign and _ASKING.isdisjoint(names):
            if path in self._appended:
                return
            self._glances.add(key)
        self._inputs[key] = self._fact(kind, event, facts.outline(kind, event.status))

    def _resolve(self, event: Event) -> None:
        with e.muted():
            for path in takewhile(self.folder.__ne__, upwards(event.path)):
                new = (Kind.LINK, path) not in self._inputs and path not in self._outputs
                if new and os.path.islink(path):
                    state = facts.state_of(Kind.LINK, path, None)
                    fact = self._fact(Kind.LINK, replace(event, path=path), state)
                    self._inputs[Kind.LINK, path] = fact

    def _behind_links(self, path: bytes, *, whole: bool) -> bytes:
        """A link that the thread has made may be scratch, where its target is not."""
        for start in upwards(path if whole else os.path.dirname(path)):
            if start in self._links:
                return self._links[start] + path[len(start) :]
        return path

    def _update(self, event: Event) -> None:
        if output := self._outputs.get(event.path):
            output.own |= event.op != e.NAMED
        elif event.op == e.TRY and (Kind.CONTENTS, event.path) in self._inputs:
            first = self._updates.get(event.path, event)
            self._updates[event.path] = replace(first, op=e.UPDATE)
        elif event.op != e.NAMED or (Kind.CONTENTS, event.path) not in self._inputs:
            first = self._updates.pop(event.path, event)
            self._read(event)
            self._updates[event.path] = event if first.op == e.NAMED else first

    def _write(self, event: Event) -> None:
        path, status = event.path, event.status
        if (update := self._updates.pop(path, None)) and update.op != e.UPDATE:
            self._inputs.pop((Kind.CONTENTS, path), None)
        self._unread.pop((Kind.CONTENTS, path), None)
        self._forget_glances(path)
        if event.op == e.MOVE:
            self._move_outputs(self._last, event)
        self._note_written(path)
        self._links.pop(path, None)
        self._last = path if event.op in (e.REMOVE, e.SYMLINK) else b""
        if old := self._inputs.pop((Kind.TIME, path), None):  # It would never be the same again.
            state = old.state.partition(b" ")[0] if old.state.startswith(b"f") else old.state[:1]
            self._inputs[Kind.SIZE, path] = replace(old, kind=Kind.SIZE, state=state)
        if event.op == e.REMOVE and path not in self._outputs and not update:
            fact = self._fact(Kind.TYPE, event, facts.outline(Kind.TYPE, status))
            self._inputs.setdefault((Kind.TYPE, path), fact)  # A fresh run may fail without it.
        if output := self._outputs.get(path):
            output.own = True
        else:
            existed = (update or event).status is not None
            self._outputs[path] = _Output(self._fact(Kind.OUTPUT, event), existed)

    def _note_written(self, path: bytes) -> None:
        folder, _, name = path.rpartition(b"/")
        self._written_in[folder].add(name)

    def _move_outputs(self, source: bytes, event: Event) -> None:
        if source in self._outputs and not event.status and _is_folder(event.path):
            for path in [each for each in self._outputs if each.startswith(source + b"/")]:
                self._write(Event(e.WRITE, event.path + path[len(source) :], event.flags))

    def _forget_glances(self, path: bytes) -> None:
        if (key := (Kind.TYPE, path)) in self._glances:
            self._glances.remove(key)
            self._inputs.pop(key, None)

    def _note_changed_updates(self) -> None:
        for path, event in list(self._updates.items()):
            if event.flags & e.JUST_CHANGED or status_of(path) != event.status:
                self._updates[path] = replace(event, op=e.UPDATE) if event.op == e.TRY else event
                self._write(replace(event, op=e.WRITE))

    def _settled_inputs(
        self, ignored: Collection[str], with_children: bool, *, final: bool
    ) -> Iterable[tuple[Key, Fact]]:
        provisional = {}
        read_in = {} if final else self._read_in()
        for key, event in list(self._unread.items()):
            (kind, path), fact = key, self._inputs.get(key)
            if fact is None or is_ignored(fact, path, ignored):
                continue
            status = status_of(path)
            if kind is Kind.ENTRIES and not final and path in self._written_in:
                own = exemptions.shapes(list(self._written_in[path]), read_in.get(path, ()))
                provisional[key] = replace(fact, state=facts.state_of(kind, path, status, own))
                continue
            if status == event.status or (kind is Kind.ENTRIES and self._is_as_found(path)):
                self._inputs[key] = self._state(fact, path, status)
            self._unread.pop(key, None)
        children = list(self._of_children.items()) if with_children else []
        return [*(self._inputs | provisional).items(), *children]

    @staticmethod
    def _state(fact: Fact, path: bytes, status: e.Status | None) -> Fact:
        stamp = facts.stamp_of(status)
        state = facts.state_of(fact.kind, path, status)
        return Fact(fact.kind, fact.name, fact.folder, state, stamp if state else 0)

    def _is_as_found(self, folder: bytes) -> bool:
        """For a folder whose times have changed: whether the thread's own writing explains that."""
        paths = [folder + b"/" + each for each in list(self._written_in.get(folder, ()))]
        written = [(path, self._outputs[path]) for path in paths if path in self._outputs]
        return bool(written) and all(os.path.lexists(x) == each.existed for x, each in written)

    def _read_in(self) -> dict[bytes, list[bytes]]:
        """The names of the inputs that it has not written, by folder."""
        found = defaultdict(list)
        for kind, path in (*self._inputs, *self._of_children):
            if kind is Kind.CONTENTS and path not in self._outputs:
                found[os.path.dirname(path)].append(os.path.basename(path))
        return found


def _is_folder(path: bytes) -> bool:
    return facts.outline(Kind.TYPE, status_of(path)) == facts.FOLDER


def _add(table: dict[Key, Fact], key: Key, fact: Fact) -> None:
    if (known := table.setdefault(key, fact)).state != fact.state:
        table[key] = replace(known, state=NEVER, stamp=0)
    elif fact.folder and not known.folder:  # It is checked in the folder too.
        table[key] = fact


def _unfinished(fact: Fact, path: bytes, status: e.Status | None) -> Fact:
    """A temporary file need not be there when the thread resumes."""
    temporary = status and exemptions.is_temporary(fact, path)
    return replace(fact, state=NEVER if temporary else facts.outline(Kind.TYPE, status), stamp=0)
