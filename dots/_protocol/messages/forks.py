"""A parent forks and cancels, and the Commander answers with outcomes."""

from msgspec import Struct

from dots._protocol.messages.base import Count, Message, Name
from dots._protocol.messages.calls import Call, Outcome, Template


class Fork(Message):
    parent: Count  # The forking attempt.
    template: Template
    calls: list[Call]
    again: bool = False  # Declared after a reconnection.
    levels: Count = 0  # Of inline forks, between the parent and these.


class Drop(Message):
    """The parent no longer wants these forks."""

    parent: Count
    forks: list[Count]


class Withdraw(Message):
    """Those of these forks that have not started are to finish as cancelled."""

    parent: Count
    forks: list[Count]


class Finished(Message):
    """Forks of one parent and one template have ended alike."""

    forks: list[Count]
    outcome: Outcome
    values: list[bytes] = []  # A pickle for each, in place of the outcome's own.


class Reused(Message):
    """Forks of the job that ran nothing, or are live, since the last such message."""

    earlier: Count
    within: Count
    verified: Count = 0  # These could have been, but run to be compared.
    live: dict[Name, Name] = {}  # Functions whose results end with the run, each with the cause.


class Awaiting(Message):
    """How far the program is with a map or a join whose size it knows."""

    number: Count  # Of that map or join.
    function: Name
    done: Count
    total: Count
    kind: Name = "join"


class WhichCall(Message):
    """Asks a parent for the arguments of a fork that has failed without a word from its slot."""

    fork: Count
    failure: Count


class ThatCall(Message):
    failure: Count
    call: str
    details: dict[Name, Name]


class Flow(Struct):
    """How the calls of a function with a gate are getting on."""

    function: Name
    in_flight: Count
    rate: Name  # Of their starts lately, such as "96/min".
    retries: Count
    resting: Count  # These wait to retry.
    held_by: Name  # The limit that keeps further calls from starting, if any does.


class Flows(Message):
    flows: list[Flow]
