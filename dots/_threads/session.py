"""What a program and a slot have in common: forks in flight, and questions to the Commander."""

import itertools
import threading
import warnings
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from dots._code.package import Packer
from dots._errors import Cancelled, DotsError, ReuseWarning
from dots._keys.data import digest, plain
from dots._threads.options import Options
from dots._threads.parent import Gate, Parent
from dots._threads.thread import Thread
from dots._values.store import Held, Store
from dots._wire import limits, parts
from dots._wire import messages as m
from dots._wire.peer import Peer

_HEARD = 1024
_DESCRIBED = 8  # Recipes of one function. A sweep over a global makes one for each value.


class _Request:
    def __init__(self, message: m.Message) -> None:
        self.message = message
        self.reply: m.Reply | None = None
        self.held: tuple[Held, ...] = ()
        self.answered = threading.Event()


class Topic:
    """The broadcasts that this process has heard on one channel."""

    def __init__(self) -> None:
        self.messages: deque[m.Broadcast] = deque(maxlen=_HEARD)
        self.count = 0


class Session(Peer):
    job: m.JobInfo
    serial = False

    def __init__(self, peer_id: bytes, access_file: Path, cache: Path | None) -> None:
        super().__init__(peer_id, access_file)
        self.store = Store(self.ask, cache)
        self.packer = Packer(self.store)
        self.puts: weakref.WeakValueDictionary[bytes, Any] = weakref.WeakValueDictionary()
        self.slot_cache: dict[Any, Any] = {}
        self.initialized: dict[bytes, Any] = {}  # What executors' initializers have left.
        self.described: set[bytes] = set()  # Recipes.
        self._descriptions: Counter[str] = Counter()
        self.shared = m.Ping()  # The last.
        self.idle_slots = 0
        self.draining = False
        self._topics: dict[str, Topic] = {}
        self.failure: DotsError | None = None
        self._ids = itertools.count(1)
        self._pending: dict[int, Thread[Any]] = {}
        self._requests: dict[int, _Request] = {}

    def main(self) -> Parent:
        """The parent of forks made outside any thread."""
        raise NotImplementedError

    def slot_count(self) -> int:
        """The shared slots, and those of the program's own worker."""
        raise NotImplementedError

    def gpu_count(self) -> int:
        raise NotImplementedError

    def wait(self, gate: Gate, timeout_s: float | None) -> bool:
        """Returns whether the gate was opened in time. Call without the lock."""
        raise NotImplementedError

    def open(self, gate: Gate) -> None:
        """Call under the lock."""
        raise NotImplementedError

    def reclaim_globals(self, parent: Parent) -> None:
        """Waits until the globals that a fork will send are the parent's own again."""
        raise NotImplementedError

    def vouch_for(self, parent: Parent) -> None:
        """Stops a thread whose globals another has changed, before it saves anything."""

    def call_plainly(
        self,
        parent: Parent,
        name: str,
        function: Callable[..., Any],
        options: Options,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Thread[Any]:
        """In place of a fork, if the session is `serial`."""
        raise NotImplementedError

    def warn(self, text: str) -> None:
        warnings.warn(text, ReuseWarning, stacklevel=1)

    def describe(
        self,
        address: m.Address,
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
        if len(encoded := parts.encode(found)) < limits.CHUNK_BYTES:
            with self.lock:
                self.send([m.Describe(address.recipe, encoded)])

    def fork(self, thread: Thread[Any]) -> None:
        """Call under the lock."""
        if self.failure:
            raise self.failure
        parent, thread._id = thread._parent, next(self._ids)
        assert thread._call is not None
        parent.backlog_bytes += thread._weight_bytes
        parent.children[thread] = None
        self._pending[thread._id] = thread
        self.send([m.Fork(parent.attempt, thread._id, thread._call)])

    def throttle(self, parent: Parent) -> None:
        """Holds a parent that forks faster than the cluster works, until half is done."""
        gate = Gate(parent)
        with self.lock:
            parent.check()
            if parent.backlog_bytes < limits.BACKLOG_BYTES:
                return
            parent.throttled.append(gate)
        self.wait(gate, None)

    def cancel(self, threads: Iterable[Thread[Any]]) -> None:
        """Call under the lock."""
        drops = []
        for thread in threads:
            thread._parent.forget(thread)
            if thread._outcome is None:
                drops.append(m.Drop(thread._parent.attempt, thread._id))
                text = f"{thread._function} was cancelled"
                self._finish(thread._id, m.Outcome(m.Ending.CANCELLED, marked=True, text=text))
        if drops:
            self.send(drops)

    def listen(self, name: str) -> Topic:
        if (topic := self._topics.get(name)) is None:
            with self.lock:
                topic = self._topics.setdefault(name, Topic())
            try:
                self.ask(lambda request: m.Listen(request, name))
            except BaseException:
                self._topics.pop(name, None)
                raise
        return topic

    def ask(self, make: Callable[[int], m.Message], timeout_s: float | None = None) -> m.Reply:
        return self.ask_holding(make, timeout_s)[0]

    def ask_holding(
        self, make: Callable[[int], m.Message], timeout_s: float | None = None
    ) -> tuple[m.Reply, tuple[Held, ...]]:
        """Also returns what keeps the reply's blobs stored. Requests survive a reconnection."""
        number = next(self._ids)
        request = _Request(make(number))
        try:
            with self.lock:
                if self.failure:
                    raise self.failure
                self._requests[number] = request
                self.send([request.message])
            request.answered.wait(timeout_s)
        finally:
            self._requests.pop(number, None)
        if request.reply is None:
            raise DotsError("the Commander did not answer")
        if request.reply.error:
            raise DotsError(request.reply.error)
        return request.reply, request.held

    def declarations(self) -> list[m.Message]:
        """All that a new connection must be told again."""
        forks = [
            m.Fork(thread._parent.attempt, number, thread._call, again=True)
            for number, thread in self._pending.items()
            if thread._call is not None
        ]
        requests = [request.message for request in list(self._requests.values())]
        topics = [m.Listen(0, name) for name in list(self._topics)]
        return [self.store.declaration(), *forks, *requests, *topics]

    def receive(self, message: m.Message) -> None:
        """Call under the lock."""
        if type(message) is m.Finished:
            self._finish(message.fork, message.outcome)
        elif type(message) is m.Reply:
            held = self.store.lent(message.snapshot.value if message.snapshot else None)
            if request := self._requests.pop(message.request, None):
                request.reply, request.held = message, held
                request.answered.set()
        elif type(message) is m.Idle:
            self.idle_slots = message.slots
        elif type(message) is m.Broadcast and (topic := self._topics.get(message.topic)):
            topic.messages.append(message)
            topic.count += 1
        elif type(message) is m.Ping:
            self.shared = message
            if releases := self.store.releases():
                self.send(releases)
        elif type(message) is m.Draining:
            self.draining = True
        elif type(message) is m.Aborted:
            self.fail(Cancelled(message.text))
        elif type(message) is m.Welcome:
            self.store.welcome(message)

    def fail(self, error: DotsError) -> None:
        """Ends every wait, now and later, with this error."""
        with self.lock:
            self.failure = self.failure or error
            ending = m.Ending.CANCELLED if isinstance(error, Cancelled) else m.Ending.REFUSED
            for number in list(self._pending):
                self._finish(number, m.Outcome(ending, marked=True, text=str(error)))
            for number in list(self._requests):
                self.receive(m.Reply(number, str(error)))

    def _finish(self, fork: int, outcome: m.Outcome) -> None:
        value = outcome.value
        held = self.store.lent(value) if value and value.blobs else None
        if (thread := self._pending.pop(fork, None)) is None:
            return
        thread._outcome = outcome
        if outcome.ending:  # Until it is joined, a checkpoint must be able to hold it.
            thread._held = thread._held, held
        else:
            thread._call, thread._held = None, held
        parent = thread._parent
        if outcome.ending is m.Ending.RETURNED and not outcome.marked:
            parent.forget(thread)
        parent.backlog_bytes -= thread._weight_bytes
        while parent.throttled and parent.backlog_bytes <= limits.BACKLOG_BYTES // 2:
            self.open(parent.throttled.pop())
        while thread._watchers:
            thread._watchers.pop()(thread)
