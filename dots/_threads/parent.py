"""Whatever forks and joins: the main program, or one attempt at a thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dots._errors import Stop
from dots._keys.data import digest, plain
from dots._wire.messages import Address, Call, Former

if TYPE_CHECKING:
    from dots._code.package import Place
    from dots._keys.reach import Reach
    from dots._threads.checkpoints import Scope
    from dots._threads.futures import Resolver
    from dots._threads.joining import Group
    from dots._threads.session import Session
    from dots._threads.thread import Thread
    from dots._threads.unjoined import Child, Owed
    from dots._values.pickling import Individuals


class Parent:
    """All of it is guarded by the session's lock."""

    def __init__(self, session: Session, attempt: int, address: Address) -> None:
        self.session = session
        self.attempt = attempt
        self.address = address  # The same in a rerun.
        self.function = address.function
        self.place: Place | None = None
        self.scope: Scope | None = None
        self.children: dict[Thread[Any], None] = {}  # Those that its end must account for.
        # From its checkpoint: children that run again, those that are yet to, and all that it had.
        self.restored: dict[bytes, Thread[Any]] = {}
        self.owed: list[Owed] = []
        self.taken_up: set[Child] = set()
        self.generators: dict[int, tuple[Any, bytes, bytes]] = {}  # That it has given to forks.
        self.by_function: dict[object, Group[Any]] = {}
        self.resolver: Resolver | None = None
        self.heard: dict[str, int] = {}  # How far it has read each channel.
        self.lost_ranks: frozenset[int] = frozenset()  # Of its gang.
        self.marked = False
        self.cancelled = False
        self.ended = False
        self.borrowed: set[Any] = set()  # See `Loaded.conflict`.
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

    def reach(self) -> Reach | None:
        """What its own code reaches. The main program's is not known."""
        return None

    def individuals(self, *, even_changed: bool = False) -> Individuals:
        """The objects in its globals to which its result or checkpoint may refer."""
        return {}

    def initialize(
        self, token: bytes, function: Callable[..., object], args: tuple[Any, ...]
    ) -> None:
        """Makes this call once in the process, for all who give this token."""
        if token not in self.session.initialized:
            function(*args)
            self.session.initialized[token] = None

    def below(self, address: Address, which: int | str) -> Address:
        """The address of a `checkpoint=False` call, which belongs to its parent."""
        own, former, suffix = self.address, None, plain(which)
        if address.former and own.former:
            scope = digest(address.former.key, own.former.scope, suffix)
            former = Former(address.former.key, scope, address.former.sure and own.former.sure)
        scope, lineage = (
            digest(address.scope, own.scope, suffix),
            digest(address.lineage, own.lineage, suffix),
        )
        return Address(scope, address.function, lineage, address.recipe, former)

    def name_unshared(self, call: Call) -> int:
        """Gives a `checkpoint=False` fork its uid and scope, and returns its occurrence number.

        Occurrences count only the equal forks not yet joined. A parent that resumes in the middle
        of a loop thus gives its next child the checkpoint of the one that was interrupted.
        """
        taken = self._occurrences.setdefault(call.key, set())
        occurrence = len(taken)
        while occurrence in taken:
            occurrence += 1
        taken.add(occurrence)
        self._unshared_forks += 1
        given = Address(call.key, call.function, call.lineage, call.recipe, call.former)
        address = self.below(given, occurrence)
        call.scope, call.lineage, call.former = address.scope, address.lineage, address.former
        call.uid = digest(call.scope, plain(self._unshared_forks))
        return occurrence

    def forget(self, child: Thread[Any]) -> None:
        if child in self.children:
            del self.children[child]
            if child._occurrence is not None:
                key, occurrence = child._occurrence
                self._occurrences[key].remove(occurrence)
                if not self._occurrences[key]:
                    del self._occurrences[key]
                if self.owed:  # It has forked and settled one of those again by itself.
                    self.owed = _without_first(self.owed, key)


def _without_first(owed: list[Owed], key: bytes) -> list[Owed]:
    first = next((each for each in owed if each.call.key == key), None)
    return [each for each in owed if each is not first]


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
