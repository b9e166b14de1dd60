"""Observes a main program, as a slot is observed.

What the program did before that began is known only by the files that its code so far has named.
"""

import contextlib
import ctypes
import functools
import io
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import xxhash

from dots._footprints import events as e
from dots._footprints import facts, harmless, hooks, named
from dots._footprints.events import Event, muted
from dots._footprints.later import LaterWrites
from dots._footprints.trail import Trail
from dots._footprints.watcher import FootprintWatcher
from dots._keys import origins
from dots._os import system, variables
from dots._os.files import working_folder

Texts = Iterable[tuple[dict[str, Any], bytes]]  # Of modules, with their globals.

_QUOTED = re.compile(rb"""["']([^"'\n]+)["']""")


class Observed:
    """What this process has touched. The session's lock is never taken under its own."""

    later: dict[bytes, LaterWrites] | None = None

    def __init__(self, texts: Texts) -> None:
        self.lock = threading.RLock()
        with muted():
            self.watcher = FootprintWatcher(self.lock, self._is_a_librarys)
        self.watcher.move_to(working_folder())
        self.trail = Trail(self.watcher.folder, variables.INHERITED)
        self.watcher.listeners.append(self)
        self.refused = ""
        hooks.watch_imports(self._import, lambda spec: None)
        self.environment = dict(variables.INHERITED)  # With what was piped in, once that is known.
        self._piped: Any = None
        self._watch_input()
        system.after_fork(self._detach)
        load = ctypes.CDLL.__init__

        @functools.wraps(load)
        def load_and_see(*args: Any, **kwargs: Any) -> None:
            load(*args, **kwargs)
            self.watcher.observer.see_libraries()

        ctypes.CDLL.__init__ = load_and_see  # type: ignore[method-assign]
        with muted():
            for event in named.events(_named_so_far(texts), self.watcher.folder):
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

    def note_input(self) -> None:
        """What has been piped in counts if it has all come before the first `dots.state`."""
        if isinstance(self._piped, bytes) and facts.INPUT not in self.environment:
            self.environment[facts.INPUT] = self._piped
            with self.lock:
                self.trail.add(facts.of_variable(facts.INPUT, self.environment))
        self._piped = None

    def _watch_input(self) -> None:
        raw: Any = getattr(getattr(sys.stdin, "buffer", None), "raw", None)
        if type(raw) is not io.FileIO or raw.closed or raw.isatty():
            return
        if raw.seekable() and system.LINUX:
            self.watcher.observer.note(e.READ, os.fsencode(_target_of(raw.fileno())))
            return
        digest = self._piped = xxhash.xxh3_128()
        read_into, read_all = raw.readinto, raw.readall

        def note(data: Any, *, is_last: bool) -> None:
            digest.update(data)
            if is_last and self._piped is digest:
                self._piped = digest.digest()

        def readinto(buffer: Any) -> Any:
            count = read_into(buffer)
            note(memoryview(buffer)[: count or 0], is_last=count == 0)
            return count

        def readall() -> Any:
            note((data := read_all()) or b"", is_last=True)
            return data

        vars(raw).update(readinto=readinto, readall=readall)

    def _detach(self) -> None:
        """A forked child leaves the log to its parent."""
        self.watcher.is_detached, self.watcher.has_events = True, bool
        self.lock = threading.RLock()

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


def _target_of(descriptor: int) -> str:
    with muted():
        return os.path.realpath(f"/proc/self/fd/{descriptor}")


def _named_so_far(texts: Texts) -> list[object]:
    lines, frame = {}, sys._getframe()
    while frame := frame.f_back:  # type: ignore[assignment]
        if frame.f_code.co_name == "<module>":
            lines[id(frame.f_globals)] = frame.f_lineno
    found: list[object] = []
    for namespace, text in texts:
        done = b"\n".join(text.splitlines()[: lines.get(id(namespace))])
        found += map(os.fsdecode, _QUOTED.findall(done))
        found += [value for name, value in list(namespace.items()) if not name.startswith("_")]
        found += sys.argv[1:] * bool(re.search(rb"\b(argv|parse_\w*args)\b", done))
    return found
