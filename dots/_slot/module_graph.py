"""What stays in a slot with its modules, and counts for each thread that may use them.

A module is imported once, and may then read a file or a variable on which all of its later work
rests. `config.py` reads `rates.json`, say, and NumPy reads `NPY_PROMOTION_STATE`. A library may
also keep a variable or a file that it reads later, or import another library that no key names.

So the slot keeps a graph. A node is a module of the user's, a library, or some forked code, with
what was read on its behalf. An edge says that one has imported the other. A thread rests on every
node that its code leads to. Those facts go into `Footprint.imports`, apart from the thread's own,
since they are the same for many results and need checking only once in a job.

modules.py builds the graph. Use it under the slot's lock.
"""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from importlib.machinery import ModuleSpec
from typing import Any, NamedTuple

from dots._footprints import events as e
from dots._footprints import facts, harmless
from dots._footprints.events import Event
from dots._footprints.facts import Fact
from dots._footprints.states import FactKind
from dots._footprints.trail import Trail
from dots._footprints.watcher import FootprintWatcher
from dots._keys import origins
from dots._os.variables import Environment
from dots._protocol import messages as m

EVERYONE = ""  # The node that each thread leads to.
LOADING = "loading"  # With some code's id, the node for what its package has imported.


class Code(NamedTuple):
    """Where a thread enters the graph."""

    id: bytes
    covered: frozenset[Hashable]  # The modules and libraries that are in its key.
    libraries: frozenset[str]  # Those that it names itself.


class Node:
    def __init__(self) -> None:
        self.edges: set[Hashable] = set()
        self.variables: set[bytes] = set()
        self.packages: set[str] = set()  # Their folders, which have their versions.
        self.trail: Trail | None = None
        self.files: list[Fact] | None = []  # The trail's facts, unless it has grown since.
        self.is_library = False
        self.origin: ModuleSpec | None = None  # It counts too, where no key covers it.
        self.reads_unseen = False  # But only for code that names it.


class ModuleGraph:
    def __init__(self, watcher: FootprintWatcher) -> None:
        self.nodes: defaultdict[Hashable, Node] = defaultdict(Node)
        self.footprints: dict[object, m.Footprint] = {}  # Those gathered since the last change.
        self._watcher = watcher

    def add_edge(self, source: Hashable, target: Hashable) -> None:
        self._add(self.nodes[source].edges, target)

    def add_package(self, name: Hashable, folder: str) -> None:
        self._add(self.nodes[name].packages, folder)

    def see(self, name: Hashable, event: Event) -> None:
        node = self.nodes[name]
        if event.op not in (e.VARIABLE, e.INHERIT, e.ASK):
            node.trail, node.files = node.trail or Trail(self._watcher.folder, {}), None
            node.trail.see(event)
            self.footprints.clear()
        elif not harmless.is_variable(event.path):
            self._add(node.variables, event.path)

    def remove(self, name: Hashable) -> None:
        del self.nodes[name]
        self.footprints.clear()

    def is_users(self, name: Hashable) -> bool:
        return name in self.nodes and not self.nodes[name].is_library

    def gather(self, code: Code, environment: Environment) -> m.Footprint:
        """This may read files."""
        found: set[Fact] = set()
        variables: set[bytes] = set()
        live = self._unseen_reader(code)
        for node, is_covered in self._reached(code):
            variables |= node.variables
            found.update(map(_package, node.packages), _files_of(node))
            found.update(() if is_covered else self._origin_of(node))
            if node.trail:
                live = live or node.trail.liveness().live
        for name in [b""] if b"" in variables else variables:
            found.add(facts.of_variable(name, environment))
        imports = (facts.encode(sorted(found, key=facts.encode)),) if found else ()
        if not (imports or live):
            return m.NOTHING
        return m.Footprint(live=live, imports=imports)

    def _add(self, members: set[Any], member: object) -> None:
        if member not in members:
            members.add(member)
            self.footprints.clear()

    def _unseen_reader(self, code: Code) -> str:
        if self._watcher.observer.native:
            return ""
        readers = {x for x in code.libraries if x in self.nodes and self.nodes[x].reads_unseen}
        readers |= code.libraries & harmless.NATIVE_READERS
        return f"what {min(readers)} reads" if readers else ""

    def _reached(self, code: Code) -> Iterable[tuple[Node, bool]]:
        """Each node, and whether the key accounts for it.

        The key's walk knows what the code uses of the user's modules, and so of what those import.
        """
        found: dict[Hashable, bool] = {}
        stack = [(each, True) for each in (*code.covered, (LOADING, code.id))]
        stack += [(EVERYONE, False), (code.id, False)]
        while stack:
            name, is_covered = stack.pop()
            is_covered |= name in code.covered
            if name not in self.nodes or (name in found and found[name] <= is_covered):
                continue
            found[name], node = is_covered, self.nodes[name]
            if is_covered and not node.is_library:
                stack += [(each, True) for each in node.edges if self.is_users(each)]
            else:
                stack += [(each, False) for each in node.edges]
        return [(self.nodes[name], is_covered) for name, is_covered in found.items()]

    def _origin_of(self, node: Node) -> list[Fact]:
        if (spec := node.origin) is None or not spec.origin:
            return []
        if node.is_library:
            root, top = origins.root_of(spec) or "", spec.name.partition(".")[0]
            if found := origins.distributions_of(top, root):
                return list(map(_package, found))
        (trail := Trail(self._watcher.folder, {})).see(e.reading(spec.origin))
        return trail.settle((), final=True)


def _files_of(node: Node) -> list[Fact]:
    """A module's own writes are its cache, which a later import makes again if need be."""
    if node.files is None:
        assert node.trail is not None
        found = node.trail.settle((), final=True)
        own = {each.name for each in found if each.kind in (FactKind.OUTPUT, FactKind.APPENDED)}
        node.files = [each for each in found if each.name not in own]
    return node.files


def _package(folder: str) -> Fact:
    return Fact(FactKind.PACKAGE, os.fsencode(folder), b"", b"+")
