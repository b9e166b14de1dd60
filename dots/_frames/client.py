"""All that one process awaits from the Commander: results, replies and broadcasts.

It keeps enough to ask for each again, so a lost connection and a new Commander are one case.

Forks of one template gather in one message, which the Commander takes as a chunk. A parent with few
unfinished children sends each fork at once. One with many holds back those of a quick function
while an earlier one is under way, and a share of any other's while the cluster is busy anyway.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import astuple

from dots._blobs.pins import PeerPins, Pin
from dots._errors import Cancelled, DotsError, RunRefused
from dots._frames.frames import Frame, Parent
from dots._frames.slack import SlackSums
from dots._protocol import limits
from dots._protocol import messages as m

Send = Callable[[Sequence[m.Message]], None]
_HEARD = 1024
_STRANDINGS = 4
_SPARE_CHILDREN = 16  # With so many beyond two for each slot, a parent keeps the cluster busy.
_HELD_SHARE = 4  # If it then holds the GIL for long, it keeps back one in so many slow calls.
_HELD_BYTES = 4 * limits.MIB
_BATCH = 32  # Other messages that go together.
_NOT_RUN = m.Ending.STRANDED, m.Ending.MISSED, m.Ending.POSTPONED


class PendingRequest:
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


def _withdrawals(frames: Iterable[Frame]) -> list[m.Message]:
    numbers: dict[int, list[int]] = {}
    for frame in frames:
        if frame.outcome is None:
            numbers.setdefault(frame.parent.attempt, []).append(frame.number)
    return [m.Withdraw(*each) for each in numbers.items()]


class Client:
    def __init__(self, send: Send) -> None:
        self._transmit = send
        self.pins = PeerPins()
        self.slack = SlackSums()
        self.topics: dict[str, Topic] = {}
        self.failure: DotsError | None = None
        self.is_refused = False  # That is its failure.
        self.cluster = m.Ping()  # The last.
        self.idle_slots = self.own_slots = 0
        self.flows: dict[str, m.Flow] = {}  # By function. Only a program hears of them.
        self.draining = False
        self.saturated = False  # No slot is idle, so a fork can wait for the next message.
        self.new_number = itertools.count(1).__next__
        self._pending: dict[int, Frame] = {}
        self._withdrawn: list[Frame] = []
        self._requests: dict[int, PendingRequest] = {}
        self._unsent: list[m.Message] = []
        self._gathering: dict[tuple[int, int, int], m.Fork] = {}  # Those among the unsent.
        self._held_bytes = 0
        self.deferred: deque[Callable[[], None]] = deque()  # Until the next flush.

    def send(self, batch: Sequence[m.Message]) -> None:
        if self._unsent:
            batch = [*self._unsent, *batch]
            self._forget_unsent()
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
        enough = 2 * (self.cluster.slots + self.own_slots) + _SPARE_CHILDREN
        return self.saturated or len(parent.children) > enough

    def hold(self, frame: Frame) -> None:
        """Makes it a child. It then ends by `submit`, `settle` or `cancel`."""
        parent = frame.parent
        parent.check()
        if self.failure:
            raise RunRefused(1) if self.is_refused else self.failure
        frame.number = number = self.new_number()
        self._pending[number] = frame
        parent.children[frame] = None
        parent.backlog_bytes += frame.weight_bytes

    def fork(self, frame: Frame) -> None:
        self.hold(frame)
        self.submit(frame)

    def submit(self, frame: Frame, *, soon: bool = False) -> None:
        """Sends the call of a frame that is held. With `soon`, that waits for the next flush."""
        parent, template, call = frame.parent, frame.template, frame.call
        assert call is not None
        call.number = frame.number
        which = id(template), parent.attempt, frame.levels
        if call.blobs or call.reuse_only or not template.chunkable:
            self._unsent.append(message := self._message(frame))
        elif message := self._gathering.get(which):  # type: ignore[assignment]
            message.calls.append(call)
        else:
            self._unsent.append(self._gathering.setdefault(which, message := self._message(frame)))
        self._held_bytes += len(call.arguments)
        count, unfinished = len(message.calls), len(parent.children)
        if not soon and unfinished > _SPARE_CHILDREN and self.slack.is_quick(template.function):
            soon = count < unfinished  # The answer to an earlier one will lead to a flush.
        elif not soon:
            soon = count * _HELD_SHARE < unfinished and self.is_busy(parent)
        full = count >= limits.CHUNK_CALLS or self._held_bytes >= _HELD_BYTES
        if not soon or full or len(self._unsent) >= _BATCH:
            self.send(())
        if parent.restored and call.key + call.place in parent.restored:
            # The parent has a handle again, and decides what happens.
            self.cancel([parent.restored.pop(call.key + call.place)])

    def fork_all(self, frames: Sequence[Frame]) -> None:
        """The same as a `fork` of each, for small calls of one template and parent."""
        parent, template = frames[0].parent, frames[0].template
        parent.check()
        if self.failure:
            raise RunRefused(1) if self.is_refused else self.failure
        calls, pending, number = [], self._pending, self.new_number
        for frame in frames:
            calls.append(call := frame.call)
            frame.number = call.number = number()  # type: ignore[union-attr]
            pending[frame.number] = frame
            parent.backlog_bytes += frame.weight_bytes
        parent.children.update(dict.fromkeys(frames))
        for frame in () if template.recordable else frames:
            parent.name_unrecorded(frame, parent.address)
        for at in range(0, len(calls), size := limits.CHUNK_CALLS):
            self.send([m.Fork(parent.attempt, template, calls[at : at + size])])  # type: ignore[arg-type]

    def settle(self, frame: Frame, outcome: m.Outcome, pins: object) -> None:
        """Ends a frame without the Commander's word. If it was sent, that is told to drop it."""
        if frame.call is not None and frame.number in self._pending:
            self.send_soon([m.Drop(frame.parent.attempt, [frame.number])])
        self._finish([frame.number], outcome, pins)

    def cancel(self, frames: Iterable[Frame]) -> None:
        drops: dict[int, list[int]] = {}
        for frame in frames:
            frame.parent.forget(frame)
            if frame.outcome is None:
                if frame.call is not None:
                    drops.setdefault(frame.parent.attempt, []).append(frame.number)
                text = f"{frame.function} was cancelled"
                self._finish(
                    [frame.number], m.Outcome(m.Ending.CANCELLED, None, m.PER_CONTEXT, text)
                )
        if drops:
            self.send([m.Drop(*each) for each in drops.items()])

    def cancel_unstarted(self, frames: Iterable[Frame]) -> None:
        """The Commander decides which those are. They finish as cancelled, and the rest run on."""
        frames = [each for each in frames if each.outcome is None]
        self._withdrawn = [each for each in self._withdrawn if each.outcome is None] + frames
        if frames:
            self.send(_withdrawals(frames))

    def pending(self, number: int) -> Frame | None:
        return self._pending.get(number)

    def ask(self, request: PendingRequest) -> None:
        if self.failure:
            raise self.failure
        self._requests[request.number] = request
        self.send([request.message])

    def withdraw(self, request: PendingRequest) -> None:
        self._requests.pop(request.number, None)

    def declarations(self) -> list[m.Message]:
        """All that a new connection must be told again."""
        self.draining = False
        self._forget_unsent()
        sent = [each for each in self._pending.values() if each.call is not None]
        linked = [each for each in sent if each.call and each.call.inputs]
        for each in linked:
            each.call = None
        self.deferred.append(lambda: self._take_back(linked, alone=False))
        forks = [self._message(each, again=True) for each in sent if each.call]
        requests = [request.message for request in list(self._requests.values())]
        topics = [m.Listen(0, name) for name in list(self.topics)]
        return [self.pins.declaration(), *forks, *_withdrawals(self._withdrawn), *requests, *topics]

    def receive(self, message: m.Message) -> None:
        if type(message) is m.Finished:
            outcome, numbers = message.outcome, message.forks
            if outcome.ending in _NOT_RUN:
                numbers = self._try_again(numbers, outcome.ending)
            self._finish(numbers, outcome, self.pins.sent_with(outcome.value), message.values)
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
        elif type(message) is m.Flows:
            self.flows = {each.function: each for each in message.flows}
        elif type(message) is m.Draining:
            self.draining = True
        elif type(message) is m.Aborted:
            self.is_refused |= message.is_refusal
            self.fail((DotsError if message.is_refusal else Cancelled)(message.text))

    def fail(self, error: DotsError) -> None:
        """Ends every wait, now and later, with this error."""
        self.failure = self.failure or error
        ending = m.Ending.CANCELLED if isinstance(error, Cancelled) else m.Ending.REFUSED
        for number in list(self._pending):
            self._finish([number], m.Outcome(ending, footprint=m.PER_CONTEXT, text=str(error)))
        for number in list(self._requests):
            self.receive(m.Reply(number, str(error)))

    def _message(self, frame: Frame, *, again: bool = False) -> m.Fork:
        assert frame.call is not None
        return m.Fork(frame.parent.attempt, frame.template, [frame.call], again, frame.levels)

    def _forget_unsent(self) -> None:
        self._unsent, self._held_bytes = [], 0
        self._gathering.clear()

    def _try_again(self, numbers: list[int], ending: m.Ending) -> list[int]:
        """For calls that have not run. Returns the numbers of those that end so after all."""
        linked, ended = [], []
        for frame in filter(None, map(self._pending.get, numbers)):
            if (call := frame.call) and call.inputs:
                linked.append(frame)
                frame.call = None
            elif ending is not m.Ending.STRANDED:
                ended += [frame.number] * bool(call and call.reuse_only)
            elif call and not call.gang_rank and frame.strandings < _STRANDINGS:
                # It had another parent's blobs, or this one's were out of reach for a moment.
                frame.strandings += 1
                self.send([self._message(frame)])
            else:
                ended.append(frame.number)
        self._take_back(linked, alone=ending is not m.Ending.POSTPONED)
        return ended

    def _take_back(self, frames: list[Frame], *, alone: bool) -> None:
        for frame in frames:
            if frame.outcome is None:
                frame.take_back(alone=alone)

    def _finish(
        self,
        numbers: list[int],
        outcome: m.Outcome,
        pins: object = None,
        values: Sequence[bytes] = (),
    ) -> None:
        frames, take = [], self._pending.pop
        ending, _, footprint, text, replayed, slack_s = astuple(outcome)
        for number, data in itertools.zip_longest(numbers, values):
            if (frame := take(number, None)) is not None:
                value = outcome.value if data is None else m.Value(data)
                frame.outcome = m.Outcome(ending, value, footprint, text, replayed, slack_s)
                if ending:  # Until it is joined, a checkpoint must be able to hold it.
                    frame.pins = frame.pins, pins
                else:
                    frame.call, frame.pins = None, pins
                frames.append(frame)
        if frames:
            self.slack.add(frames[0].function, slack_s * len(frames))
            if footprint.is_personal():
                self.slack.personal.add(frames[0].function)
            frames[0].parent.children_finished(frames, outcome)
            for frame in frames:
                if frame.watchers is not None:
                    frame.tell_watchers()
