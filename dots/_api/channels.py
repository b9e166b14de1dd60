"""What a search needs beyond fork and join: news from other threads, and a cue to split."""

from typing import Generic, TypeVar

from dots._calls.inline import forking as inline
from dots._errors import DotsError
from dots._program.clusters import current_parent, current_session
from dots._protocol import limits
from dots._protocol import messages as m
from dots._values.pickling import pack, unpack

T = TypeVar("T")


def idle_slots() -> int:
    """How many slots could start a thread of this job now, as last heard.

    It reads a local number, so an inner loop can ask whether to fork some of its work. Let it
    decide how the work is split, and never what the answer is.
    """
    session = current_session()
    session.listen(m.IDLE_TOPIC)
    return session.client.idle_slots


class _Read(dict[str, int]):
    """How far a parent has read each channel."""


class Channel(Generic[T]):
    """Best-effort broadcast among the threads and main program of one job.

    Channels with one name are the same channel. A message may be late, lost or repeated.

    A thread that receives is per-context-valid, so its result is not recorded: a branch pruned by
    a bound must not be reused in a run that never finds that bound. If messages change only how
    soon a thread finishes, and never what it may return, say so with `affects_result=False`.
    """

    __module__ = "dots"
    _dots_immutable = True

    def __init__(self, name: str, *, affects_result: bool = True) -> None:
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 200):
            raise ValueError(f"a channel's name must be a short string, not {name!r}")
        self._name = name
        self._affects_result = affects_result

    def __repr__(self) -> str:
        return f"dots.Channel({self._name!r}, affects_result={self._affects_result})"

    def send(self, message: T) -> None:
        """Send to all the others, without waiting. A message may pickle to 128 KiB."""
        parent = current_parent()
        value = pack(message, parent.session.store).value
        if value.blobs:
            raise DotsError(
                f"a channel's message may take {limits.CARRIED_BYTES // limits.KIB} KiB; send less "
                "at once, or return large values as results"
            )
        with parent.session.lock:
            parent.check()
            parent.session.client.send([m.Broadcast(self._name, parent.attempt, value.data)])

    def receive(self) -> list[T]:
        """Others' messages since this thread last asked, without waiting for any.

        The first call gives the latest 64 from before.
        """
        parent = current_parent()
        session = parent.session
        parent.per_context |= self._affects_result
        topic, read = session.listen(self._name), inline.part(parent, _Read)
        if read.get(self._name) == topic.count:
            return []
        with session.lock:
            parent.check()
            new = topic.since(read.get(self._name, topic.count - limits.RECENT_BROADCASTS))
            read[self._name] = topic.count
        others = [each.data for each in new if each.sender != parent.attempt]
        return [unpack(m.Value(data), session.store) for data in others]

    def _dots_key(self) -> tuple[str, bool]:
        return self._name, self._affects_result
