"""What a program and a slot have in common: they drive frames from OS threads, under one lock.

A `Session` is one process's side of a job. A `Caller` is a parent within it: the main program, or
an attempt in a slot. Each fork is a `CallFrame` of its caller. A join sleeps on an `OsWaiter`,
which the OS thread that receives opens when the outcome arrives.
"""

from __future__ import annotations

import functools
import operator
import threading
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from msgspec import Struct

from dots._blobs.pins import Pin
from dots._blobs.store import Home, Store
from dots._calls.awaited import Awaited
from dots._calls.ledgers import Ledger, Ticket
from dots._calls.options import Options
from dots._calls.signatures import as_given
from dots._code.package import Packer, Place
from dots._errors import DotsError, DryRunEnd, ReuseWarning
from dots._footprints.later import Amend
from dots._frames.client import Client, PendingRequest, Topic
from dots._frames.frames import Frame, Parent, Waiter
from dots._keys.data import digest, plain
from dots._keys.origins import MISSING
from dots._keys.reach import Reach
from dots._os import secrets, system
from dots._os.variables import Changes, of_program
from dots._protocol import arguments, limits, parts
from dots._protocol import messages as m
from dots._random.streams import Generators
from dots._values import failures
from dots._values.details import details_of
from dots._values.pickling import IdentityObjects
from dots._wire.link import Question

T = TypeVar("T")

_FAILED = 64
_ticket_of = operator.attrgetter("ticket")
_NO_FAILURES = (m.Ending.RETURNED, m.Ending.CANCELLED, m.Ending.MISSED, m.Ending.SKIPPED)
_DESCRIPTION_BYTES = 4 * limits.MIB
_DESCRIBED = 8  # Recipes of one function. A sweep over a global makes one for each value.


class Caller(Parent):
    """A parent that is Python code. Change it only under the session's lock."""

    age_above_s: float | None = None  # For its forks' templates.
    repeated: tuple[Ticket, bool] | None = None  # See `identifying.repeating`.

    def __init__(
        self, session: Session, attempt: int, address: m.Address,
        generators: Generators | None = None,
    ) -> None:  # fmt: skip
        super().__init__(attempt, address)
        self.session = session
        self.ledger = Ledger(generators or Generators())
        self.place: Place | None = None  # None for the main program.
        self.borrowed: set[Any] = set()  # See `LoadedCode.conflict`.
        self.stateful = False  # It may have an explicit checkpoint.
        self.awaited: CallFrame | None = None  # What a join of its waits for.
        self._parts: dict[type, Any] = {}

    def children_finished(self, frames: Sequence[Any], outcome: m.Outcome) -> None:
        super().children_finished(frames, outcome)
        if outcome.ending not in _NO_FAILURES:
            self.session.failed += frames
        if (footprint := outcome.footprint).is_personal():
            self.ledger.has_personal = True
            self.ledger.generators.drew |= footprint.drew
        for ticket in filter(None, map(_ticket_of, frames)):
            self.ledger.finished(ticket, footprint)

    def path(self) -> bytes:
        """See `Call.path`."""
        return b""

    def personal_address(self, address: m.Address) -> m.Address | None:
        """Where that checkpoint belongs once it has drawn or is live, if not where it was."""
        return None

    def has_parted(self) -> bool:
        """Whether an equal fork may be running beside it."""
        return False

    def other_generators(self) -> dict[str, Any]:
        """Objects that its checkpoints hold, by name, beyond those that it has received."""
        return {}

    def part(self, kind: type[T]) -> T:
        """What some feature keeps for this caller. It is made at the first use."""
        if (found := self._parts.get(kind)) is None:
            found = self._parts.setdefault(kind, kind())
        return found  # type: ignore[no-any-return]

    # An inline frame has no caller of its own. It uses that of the attempt around it, and these
    # five then speak of the frame that is running.

    def be_itself(self) -> None:
        """The running call is about to use its checkpoint, a channel or the like."""

    def adopt(self, frame: CallFrame) -> None:
        """The running call has forked this."""

    def present_address(self) -> m.Address:
        return self.address

    def own_children(self) -> Iterable[CallFrame]:
        """The running call's unfinished forks, which all become threads."""
        return self.children

    def reach(self) -> Reach | None:
        """What the running call's code reaches. The main program's is not known."""
        return None

    def variables(self) -> Changes:
        """What it and its parents have done to the environment."""
        return of_program.changes()

    def imports(self) -> tuple[bytes, ...]:
        """That part of its footprint so far, on which the calls that run within it rest too."""
        return ()

    def observe_files(self) -> None:
        """It may have a checkpoint, and so needs a footprint from now on."""

    def guard(self, scope: bytes, footprint: m.Footprint, amend: Amend | None) -> None:
        """Its changes to files go into that checkpoint by `amend` from now on, or no longer."""

    def slot_cache(self) -> dict[Any, Any]:
        return self.session.slot_cache

    def saves_footprint(self) -> bool:
        """Whether it, or an ancestor, has an explicit checkpoint."""
        return self.stateful

    def footprint(self) -> m.Footprint:
        """So far, for a checkpoint."""
        return m.Footprint(self.per_context)

    def resume_from(self, footprint: m.Footprint) -> str:
        """Takes on a checkpoint's footprint, or else says why it cannot."""
        return ""

    def gpus(self) -> tuple[int, ...]:
        return ()

    def identity_objects(self, *, even_changed: bool = False) -> IdentityObjects:
        """The objects in its globals to which its result or checkpoint may refer."""
        return {}

    def initialize(
        self, token: bytes, function: Callable[..., object], args: tuple[Any, ...]
    ) -> None:
        """Makes this call once in the process, for all who give this token."""
        generators, initialized = self.ledger.generators, self.session.initialized
        if token not in initialized:
            initialized[token] = generators.initialize(lambda: function(*args))[1]
        generators.go_on_from(initialized[token], self.path())


class LocalCall:
    """An `f.local(...)` under way."""

    def __init__(self, outer: LocalCall | None) -> None:
        self.outer = outer


class Provenance(Struct):
    """What a frame keeps of its callee, to read its result and to be saved in a checkpoint."""

    function: Callable[..., Any]
    options: Options
    identity_objects: IdentityObjects
    reach: Reach | None = None


class CallFrame(Frame):
    """The frame of a Python call that is a thread, or a call of a chunk."""

    parent: Caller
    provenance: Provenance = None  # type: ignore[assignment]  # Whoever makes one sets it.
    local_call: LocalCall | None = None  # Within which it was forked.
    # Enough of the arguments for a message. None if they are plain, and so can be unpickled.
    shown: tuple[tuple[Any, ...], dict[str, Any]] | None = None
    result: Any = MISSING
    lineage: bytes = b""
    ticket: Ticket | None = None
    # These three are for waiting_frames.py.
    passed_on: int = 0  # So many other calls need its pickle.
    cause: CallFrame | None = None  # The input that failed.
    revive: Callable[[], None] | None = None  # If it was cancelled only as an input.


class Handle:
    """What the user has of a fork: the base of `dots.Thread`."""

    __slots__ = ("_fork",)
    _fork: Any  # A `CallFrame`, or an `InlineFrame`.


class OsWaiter(Waiter):
    """Its wait blocks the OS thread that made it."""

    __slots__ = ("_latch", "os_thread")
    parent: Caller

    def __init__(self, parent: Caller, *, strict: bool = False) -> None:
        self.os_thread = threading.get_ident()
        self._latch = threading.Lock()
        self._latch.acquire()
        super().__init__(parent, self._latch.release, strict=strict)

    def sleep(self, timeout_s: float | None) -> bool:
        return system.acquire(self._latch, timeout_s)


class Session:
    job: m.JobInfo
    serial = False
    wants_former_keys = has_old_entries = False  # See `Welcome`.
    reuses_first = False  # A fork may wait to hear that its files need not be copied.

    def __init__(
        self,
        peer: bytes,
        client: Client,
        lock: threading.RLock,
        access_file: Path,
        home: Home | None,
    ) -> None:
        self.client = client  # Use it under the lock.
        self.lock = lock
        self.access_file = access_file
        self.closed = False
        self.store = Store(peer, client.pins, self.post, home)
        self.packer = Packer(self.store)
        self.puts: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
        self.callees: dict[tuple[Any, ...], Any] = {}  # See callees.py.
        self.slot_cache: dict[Any, Any] = {}
        self.initialized: dict[bytes, Any] = {}  # What executors' initializers have left.
        self.described: set[bytes] = set()  # Recipes.
        self.unsteady: set[str] = set()  # Functions whose keys are known to change with each run.
        self.awaited = Awaited()
        self.unreached: Counter[str] = Counter()  # In a dry run, calls whose inputs are missing.
        self.failed: deque[CallFrame] = deque(maxlen=_FAILED)
        self._descriptions: Counter[str] = Counter()
        self._reported: set[str] = set()

    def main(self) -> Caller:
        """The parent of forks made outside any thread."""
        raise NotImplementedError

    def is_connected(self) -> bool:
        raise NotImplementedError

    def slot_count(self) -> int:
        """The shared slots, and those of the program's own worker."""
        raise NotImplementedError

    def gpu_count(self) -> int:
        raise NotImplementedError

    def wait(self, waiter: OsWaiter, timeout_s: float | None) -> bool:
        """Returns whether the waiter was opened in time. Call without the lock."""
        with self.lock:
            self.client.flush()
        return waiter.sleep(timeout_s)

    def join_on_loop(self, fork: CallFrame) -> Awaitable[Any] | None:
        """Returns its join, if the caller is a coroutine on a light slot's event loop."""
        return None

    def reclaim_globals(self, parent: Caller) -> None:
        """Waits until the globals that a fork will send are the parent's own again."""
        raise NotImplementedError

    def vouch_for(self, parent: Caller) -> None:
        """Stops a thread whose globals another has changed, before it saves anything."""

    def call_plainly(
        self,
        parent: Caller,
        name: str,
        function: Callable[..., Any],
        options: Options,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> CallFrame:
        """In place of a fork, if the session is `serial`."""
        raise NotImplementedError

    def files_folder(self) -> Path | None:
        """Where a `dots.File` that arrives is copied to, if it must outlast the process."""
        return None

    def own_folders(self) -> list[Path]:
        """Where DOTS keeps its files, which are in no footprint."""
        return []

    def notify(self, text: str) -> None:
        """Tells the user, once."""

    def warn(self, text: str) -> None:
        warnings.warn(text, ReuseWarning, stacklevel=1)

    def end_dry_run(self, function: str) -> DryRunEnd:
        """Returns what a join raises for want of that function's result."""
        return DryRunEnd(0)

    def report_failures(self) -> None:
        """Of threads whose errors wait behind a join of another. Call under the lock."""
        unseen = [x for x in self.failed if not (x.observed or x.parent.ended) and x.outcome]
        self.failed.clear()
        for fork in unseen:
            awaited, cause = fork.parent.awaited, fork.cause or fork
            if awaited is None or awaited.outcome:
                self.failed.append(fork)
            elif cause.function not in self._reported and cause.outcome:
                self._reported.add(cause.function)
                self.notify(
                    f"{cause.function} has failed, while a join still waits for "
                    f"{awaited.function}: {failures.headline(cause.outcome.text)}"
                )

    def name_call(self, question: m.WhichCall) -> None:
        """Call under the lock. It runs none of the user's code."""
        if isinstance(fork := self.client.pending(question.fork), CallFrame) and fork.call:
            function = fork.provenance.function
            try:
                args, kwargs = arguments.read(fork.call.arguments)
            except Exception:  # They are in a blob, or name objects of the program.
                args, kwargs = fork.shown or ((), {})
            call = failures.show_call(fork.function, as_given(function, args), kwargs)
            call = failures.printable(secrets.hidden(call))
            details = details_of(function, args, kwargs)
            self.client.send([m.ThatCall(question.failure, call, details)])

    def describe(
        self,
        address: m.Address | m.Template,
        make: Callable[[], parts.Parts],
        version: object = None,
        *,
        sparingly: bool = False,
    ) -> None:
        """Tells the history what went into a recipe."""
        if address.recipe in self.described:
            return
        if sparingly and self._descriptions[address.function] >= _DESCRIBED:
            return
        self._descriptions[address.function] += 1
        self.described.add(address.recipe)
        found = make()
        if version is not None:
            found = found._replace(code={"its version": digest(plain(version))})
        if len(encoded := parts.encode(found)) < _DESCRIPTION_BYTES:
            with self.lock:
                self.client.send([m.Describe(address.recipe, encoded)])

    def listen(self, name: str) -> Topic:
        topics = self.client.topics
        if (topic := topics.get(name)) is None:
            with self.lock:
                topic = topics.setdefault(name, Topic())
            try:
                self.ask(lambda request: m.Listen(request, name))
            except BaseException:
                topics.pop(name, None)
                raise
        return topic

    def ask(self, make: Question, timeout_s: float | None = None) -> m.Reply:
        return self.ask_pinning(make, timeout_s)[0]

    def ask_pinning(
        self, make: Question, timeout_s: float | None = None
    ) -> tuple[m.Reply, tuple[Pin, ...]]:
        """Also returns the pins of the reply's blobs. Requests survive a reconnection."""
        request, answered = self._request(make)
        return self._await(request, answered, timeout_s), request.pins

    def post(self, make: Question) -> Callable[[], m.Reply]:
        """Asks, and returns what waits for the reply."""
        return functools.partial(self._await, *self._request(make), None)

    def _request(self, make: Question) -> tuple[PendingRequest, threading.Event]:
        number, answered = self.client.new_number(), threading.Event()
        request = PendingRequest(number, make(number), answered.set)
        with self.lock:
            self.client.ask(request)
        return request, answered

    def _await(
        self, request: PendingRequest, answered: threading.Event, timeout_s: float | None
    ) -> m.Reply:
        try:
            answered.wait(timeout_s)
        finally:
            self.client.withdraw(request)
        if request.reply is None:
            raise DotsError("the Commander did not answer")
        if request.reply.error:
            raise DotsError(request.reply.error)
        return request.reply
