"""Whatever forks and joins: the main program, or one attempt at a thread."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from dots._errors import Stop
from dots._keys.data import digest, plain

if TYPE_CHECKING:
    from dots._code.package import Place
    from dots._threads.checkpoints import Scope
    from dots._threads.futures import Resolver
    from dots._threads.joining import Group
    from dots._threads.session import Session
    from dots._threads.thread import Thread


class Parent:
    """All of it is guarded by the session's lock."""

    def __init__(self, session: Session, attempt: int, identity: bytes, function: str) -> None:
        self.session = session
        self.attempt = attempt
        self.identity = identity  # The same in a rerun.
        self.function = function
        self.place: Place | None = None
        self.scope: Scope | None = None
        self.children: dict[Thread[Any], None] = {}  # Those that its end must account for.
        self.by_function: dict[object, Group[Any]] = {}
        self.resolver: Resolver | None = None
        self.heard: dict[str, int] = {}  # How far it has read each channel.
        self.lost_ranks: frozenset[int] = frozenset()  # Of its gang.
        self.marked = False
        self.cancelled = False
        self.ended = False
        self.borrowed: set[tuple[int, str | int]] = set()  # See `Loaded.conflict`.
        self.backlog_bytes = 0
        self.throttled: list[Gate] = []
        self._unshared_forks = 0
        self._occurrences: dict[bytes, set[int]] = {}

    def check(self) -> None:
        """Comes first under the lock, so that a cancelled thread is never stopped half-way."""
        if self.cancelled:
            raise Stop

    def gpus(self) -> tuple[int, ...]:
        return ()

    def name_unshared(self, key: bytes) -> tuple[bytes, bytes, int]:
        """The uid, checkpoint scope and occurrence number of a `checkpoint=False` fork.

        Occurrences count only the equal forks not yet joined. A parent that resumes in the middle
        of a loop thus gives its next child the checkpoint of the one that was interrupted.
        """
        taken = self._occurrences.setdefault(key, set())
        occurrence = len(taken)
        while occurrence in taken:
            occurrence += 1
        taken.add(occurrence)
        self._unshared_forks += 1
        scope = digest(key, self.identity, plain(occurrence))
        return digest(scope, plain(self._unshared_forks)), scope, occurrence

    def forget(self, child: Thread[Any]) -> None:
        if child in self.children:
            del self.children[child]
            if child._occurrence is not None:
                key, occurrence = child._occurrence
                self._occurrences[key].remove(occurrence)
                if not self._occurrences[key]:
                    del self._occurrences[key]


class Gate:
    """One wait of one OS thread."""

    __slots__ = ("latch", "opened", "os_thread", "parent", "parked", "strict")

    def __init__(self, parent: Parent) -> None:
        self.parent = parent
        self.os_thread = threading.get_ident()
        self.opened = False
        self.parked = False  # Its thread has given up the slot.
        self.strict = False  # Its thread resumes only with all of its own globals.
        self.latch = threading.Lock()
        self.latch.acquire()
