"""What the calls of a few well-known programs mean, where that is less than they seem to.

`cp` looks at its target only to replace it, and `rm -f` only to remove it. A shell checks that
`$PWD` and `$OLDPWD` are there. Python lists a folder on its path only to import from it, and
reads a module's compiled copy in place of its source.
"""

import os
import re
import sys

from dots._footprints import events as e
from dots._footprints import harmless
from dots._footprints.events import Event

_COMPILED = re.compile(rb"(.*)/__pycache__/(.*)\.cpython-[^/]*\.pyc")
_PYTHON = re.compile(rb"python[\d.]*t?")
_REMEMBERED = 10_000
_LOOKS_BEFORE_A_SEARCH = 3  # Whether it is an archive, whether it is a folder, and for its time.


class KnownPrograms:
    def __init__(self) -> None:
        self.folder = b""  # In which threads start.
        self._shells_own = {os.fsencode(os.environ.get(x, "")) for x in ("PWD", "OLDPWD")}
        self._names: dict[int, bytes] = {}  # By process.
        self._sources: dict[bytes, Event] = {}  # Python files that have just been looked at.
        self._looks: dict[int, tuple[bytes, int]] = {}  # Each Python's latest, and how many.

    def explain(self, event: Event) -> None:
        """Changes a subprocess's event into what it stands for."""
        op, name = event.op, self._names.get(event.number, b"")
        if op == e.RUN and event.status:
            self._name(event.number, os.path.basename(event.path))
        elif event.path.endswith((b".py", b".pyc")):
            self._explain_module(event)
        elif op == e.PROBE and event.path in self._shells_own and name.endswith(b"sh"):
            event.flags |= e.TYPE_ONLY
        elif op == e.PROBE and name == b"rm" and not event.status:
            event.op = e.REMOVE
        elif op == e.PROBE and harmless.replaces_paths(name):
            event.flags |= e.GLANCE
        elif name.startswith(b"python") and _PYTHON.fullmatch(name):
            self._explain_listing(event)

    def note_child(self, parent: int, child: int) -> None:
        self._name(child, self._names.get(parent, b""))

    def _name(self, process: int, name: bytes) -> None:
        if len(self._names) > _REMEMBERED:
            self._names.clear()
            self._looks.clear()
        self._names[process] = name

    def _explain_module(self, event: Event) -> None:
        if event.op == e.PROBE:
            if len(self._sources) > _REMEMBERED:
                self._sources.clear()
            self._sources[event.path] = event
        found = event.op == e.READ and _COMPILED.fullmatch(event.path)
        if look := found and self._sources.get(b"%s/%s.py" % found.groups()):
            event.path, event.flags, event.status = look.path, look.flags, look.status

    def _explain_listing(self, event: Event) -> None:
        path, count = self._looks.pop(event.number, (b"", 0))
        if event.op == e.PROBE and not event.flags & e.RELATIVE:
            self._looks[event.number] = event.path, count * (path == event.path) + 1
        elif event.op in (e.RESOLVE, e.LIST) and (path, count) == (
            event.path,
            _LOOKS_BEFORE_A_SEARCH,
        ):
            self._looks[event.number] = path, count
            if event.op == e.LIST and (path == self.folder or os.fsdecode(path) in sys.path):
                event.op = e.SEARCH
