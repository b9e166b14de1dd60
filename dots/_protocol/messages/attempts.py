"""The Commander gives a slot attempts, and the slot tells how they go."""

from typing import Annotated

from msgspec import Meta

from dots._protocol.messages.base import Amount, Count, Message, Name, Record
from dots._protocol.messages.calls import (
    Call,
    Fault,
    Footprint,
    Outcome,
    Recorded,
    Results,
    Template,
)


class Assignment(Record):
    """One attempt at a thread, or at a chunk."""

    attempt: Count
    depth: Count
    template: Template
    calls: Annotated[list[Call], Meta(min_length=1)]
    recorded: Recorded | None = None  # To be reused if its facts hold on that slot's host.
    verify: bool = False  # Or else to be compared with a new result.
    inline: bool = True  # An earlier attempt may have been lost through an inline fork.
    losses: Count = 0  # Of the job's attempts. Each may have left results that its rerun needs.
    ahead: bool = False  # It is prefetched.

    def is_chunk(self) -> bool:
        return len(self.calls) > 1 or bool(self.calls[0].inputs)

    def only_checks(self) -> bool:
        """Whether it has come past its gate, and so may reuse a result but not make the call."""
        return self.recorded is not None and not self.verify and self.template.is_limited()


class Run(Message):
    assignment: Assignment


class Resume(Message):
    """An attempt that this slot began before it reconnected."""

    assignment: Assignment
    cancelled: bool = False


class Started(Message):
    attempt: Count


class Timing(Message):
    """The attempt's code is loaded, so its time-out starts now, and it counts for its rate."""

    attempt: Count


class Active(Message):
    """Whether any thread of the slot is running, as opposed to blocked in a join."""

    active: bool


class GivenBack(Message):
    """Attempts to run anew: prefetched ones that waited too long, and ones that were disturbed."""

    attempts: tuple[Count, ...]


class Alone(Message):
    """The function's light threads cannot overlap in one process."""

    function: Name


class Joining(Message):
    """An attempt with a place at a gate waits for another thread."""

    attempt: Count


class Rejoin(Message):
    """That wait is over. This is answered when the attempt has its place again."""

    request: Count
    attempt: Count


class Keep(Message):
    """Results of an attempt's inline forks that are worth recording."""

    attempt: Count
    results: Results


class Tally(Message):
    """What an attempt's inline forks of one function have done since the last such message."""

    attempt: Count
    function: Name
    calls: Count  # That have ended.
    shared: Count  # Forks that got the result of an equal one.
    # A call gives up the time of its forks before it ends and adds its own, so this may be below 0.
    own_s: Annotated[float, Meta(ge=-1e15, le=1e15)]
    raised: Count = 0
    faults: list[Fault | None] = []  # For each of those that was not only passing an error on.


class Outdated(Message):
    """The attempt makes its call, since this has changed under its recorded result."""

    attempt: Count
    what: Name


class Parted(Message):
    """The attempt has drawn or become live, so equal forks should not wait for its result."""

    attempt: Count
    footprint: Footprint  # So far, and without its facts.


class Split(Message):
    """Ends a chunk. The calls that this does not name have not started, and never will here."""

    attempt: Count
    results: Results  # Unless they are per-context, they are recorded.
    seconds: Amount  # That those took, with all overheads.
    found: list[Call] = []  # Linked calls that are now keyed, and are forked as any others.
    running: Call | None = None  # The attempt carries on as the thread of this call.
    is_complete: bool = False  # Nothing cut the chunk short.


class Done(Message):
    attempt: Count
    outcome: Outcome
    seconds: Amount = 0.0  # Running time, without joins.
    stateful: bool = False  # It may have an explicit checkpoint.
    started_at: Amount = 0.0  # By the slot's clock, in seconds since 1970.
    ended_at: Amount = 0.0
    changed: Name = ""  # What kept the recorded result from being reused.
    tallies: tuple[Tally, ...] = ()
    fault: Fault | None = None  # Unless its error is one that it only passes on.
    peak_bytes: Count = 0  # Of its slot, while it ran. 0 if it was too brief to look.
    reused: Count = 0  # Which of the recorded results it has reused: 1 for the first of `others`.
    left_no_trace: bool = False  # Another call could have followed it in a chunk.
    retry_after_s: Amount | None = 0.0  # What its error asks for. None if no retry may follow.
    has_secret: bool = False  # In its arguments, which the history then does not keep.
    is_unsuited: bool = False  # It was refused for what its worker lacks.


class Acked(Message):
    attempt: Count


class Cancel(Message):
    attempt: Count
    calls: list[Count] = []  # Only these, if it is a chunk.


class Stopped(Message):
    """A cancelled attempt is gone."""

    attempt: Count


class Movable(Message):
    """Blocked attempts on a draining worker that would lose little by running again."""

    attempts: tuple[Count, ...]


class Retiring(Message):
    """The slot finishes what it has begun, and gives back all else."""


class Exchange(Message):
    """Answered when all of the gang have sent one, with a msgpack map from rank to data."""

    request: Count
    attempt: Count
    data: bytes


class Lost(Message):
    """These members of the attempt's gang have ended without returning."""

    attempt: Count
    ranks: tuple[Count, ...]
