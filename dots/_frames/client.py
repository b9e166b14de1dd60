"""All that one process awaits from the Commander: results, replies and broadcasts.

It keeps enough to ask for each again, so a lost connection and a new Commander are one case.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from dots._blobs.pins import Pin, Pins
from dots._errors import Cancelled, DotsError
from dots._frames.frames import Frame, Parent
from dots._frames.grains import Grains
from dots._protocol import messages as m

Send = Callable[[Sequence[m.Message]], None]
_HEARD = 1024
_STRANDINGS = 4
_MANY = 256  # Unfinished children of one parent, which keep the cluster busy for a moment.
_BATCH = 32  # Messages that go together while it is.


class Request:
    def __init__(self, number: int, message: m.Message, answered: Callable[[], object]) -> None:
        self.number, self.message, self.answered = number, message, answered
        self.reply: m.Reply | None = None
        self.pins: tuple[Pin, ...] = ()  # Of the checkpoint in the reply.


class Topic:
    """The broadcasts that this process has heard on one channel."""

    def __init__(self) -> None:
        self.messages: deque[m.Broadcast] = deque(maxlen=_HEARD)
        self.count = 0

    def since(self, count: int) -> list[m.Broadcast]:
        return list(itertools.islice(reversed(self.messages), self.count - count))[::-1]


class Client:
    def __init__(self, send: Send) -> None:
        self._transmit = send
        self.pins = Pins()
        self.grains = Grains()
        self.topics: dict[str, Topic] = {}
        self.failure: DotsError | None = None
        self.cluster = m.Ping()  # The last.
        self.idle_slots = 0
        self.draining = False
        self.saturated = False  # No slot is idle, so a fork can wait for the next message.
        self.new_number = itertools.count(1).__next__
        self._pending: dict[int, Frame] = {}
        self._requests: dict[int, Request] = {}
        self._unsent: list[m.Message] = []
        self.deferred: deque[Callable[[], None]] = deque()  # Until the next flush.

    def send(self, batch: Sequence[m.Message]) -> None:
        if self._unsent:
            batch, self._unsent = [*self._unsent, *batch], []
        self._transmit(batch)

    def send_soon(self, batch: Sequence[m.Message]) -> None:
        """With the next message, or at a flush."""
        self._unsent += batch
        if len(self._unsent) >= _BATCH:
            self.send(())

    def flush(self) -> None:
        """Call before a wait."""
        while self.deferred:
            self.deferred.popleft()()
        if self._unsent:
            self.send(())

    def is_busy(self, parent: Parent) -> bool:
        """Whether the cluster has enough to do for a fork to wait for the next message."""
        return self.saturated or len(parent.children) > _MANY

    def hold(self, frame: Frame) -> None:
        """Makes it a child. If it has no call, it ends by `settle` or `cancel`."""
        frame.parent.check()
        if self.failure:
            raise self.failure
        frame.parent.add_child(frame)
        frame.number = self.new_number()
        self._pending[frame.number] = frame

    def settle(self, frame: Frame, outcome: m.Outcome, pins: object) -> None:
        if self._pending.pop(frame.number, None) is not None:
            frame.finish(outcome, pins)

    def fork(self, frame: Frame, *, soon: bool = False) -> None:
        assert frame.call is not None
        self.hold(frame)
        parent = frame.parent
        send = self.send_soon if soon or self.is_busy(parent) else self.send
        send([m.Fork(parent.attempt, frame.number, frame.call, False, frame.levels)])
        if frame.key in parent.restored:  # The parent has a handle again, and decides what happens.
            self.cancel([parent.restored.pop(frame.key)])

    def cancel(self, frames: Iterable[Frame]) -> None:
        drops = []
        for frame in frames:
            frame.parent.forget(frame)
            if frame.outcome is None:
                drops.append(m.Drop(frame.parent.attempt, frame.number))
                text = f"{frame.function} was cancelled"
                self._finish(
                    frame.number, m.Outcome(m.Ending.CANCELLED, footprint=m.PER_CONTEXT, text=text)
                )
        if drops:
            self.send(drops)

    def ask(self, request: Request) -> None:
        if self.failure:
            raise self.failure
        self._requests[request.number] = request
        self.send([request.message])

    def withdraw(self, request: Request) -> None:
        self._requests.pop(request.number, None)

    def declarations(self) -> list[m.Message]:
        """All that a new connection must be told again."""
        self.draining = False
        self._unsent.clear()
        forks = [
            m.Fork(frame.parent.attempt, number, frame.call, True, frame.levels)
            for number, frame in self._pending.items()
            if frame.call is not None
        ]
        requests = [request.message for request in list(self._requests.values())]
        topics = [m.Listen(0, name) for name in list(self.topics)]
        return [self.pins.declaration(), *forks, *requests, *topics]

    def receive(self, message: m.Message) -> None:
        if type(message) is m.Finished:
            if not (message.outcome.ending is m.Ending.STRANDED and self._fork_again(message.fork)):
                self._finish(message.fork, message.outcome)
        elif type(message) is m.Reply:
            pins = self.pins.sent_with(message.checkpoint.value if message.checkpoint else None)
            if request := self._requests.pop(message.request, None):
                request.reply, request.pins = message, pins
                request.answered()
        elif type(message) is m.Idle:
            self.idle_slots = message.slots
        elif type(message) is m.Broadcast and (topic := self.topics.get(message.topic)):
            topic.messages.append(message)
            topic.count += 1
        elif type(message) is m.Ping:
            self.cluster = message
            self.flush()
            if dropped := self.pins.take_dropped():
                self.send(dropped)
        elif type(message) is m.Draining:
            self.draining = True
        elif type(message) is m.Aborted:
            self.fail(Cancelled(message.text))

    def fail(self, error: DotsError) -> None:
        """Ends every wait, now and later, with this error."""
        self.failure = self.failure or error
        ending = m.Ending.CANCELLED if isinstance(error, Cancelled) else m.Ending.REFUSED
        for number in list(self._pending):
            self._finish(number, m.Outcome(ending, footprint=m.PER_CONTEXT, text=str(error)))
        for number in list(self._requests):
            self.receive(m.Reply(number, str(error)))

    def _fork_again(self, number: int) -> bool:
        """The thread had another parent's blobs, or this one's were out of reach for a moment."""
        frame = self._pending.get(number)
        if not (frame and frame.call) or frame.call.gang_rank or frame.strandings >= _STRANDINGS:
            return False
        frame.strandings += 1
        self.send([m.Fork(frame.parent.attempt, number, frame.call, False, frame.levels)])
        return True

    def _finish(self, number: int, outcome: m.Outcome) -> None:
        pins = self.pins.sent_with(outcome.value)
        if (frame := self._pending.pop(number, None)) is not None:
            self.grains.add(frame.function, outcome.slack_s)
            frame.finish(outcome, pins)
