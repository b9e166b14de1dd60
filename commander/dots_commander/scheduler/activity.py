"""What is noted only so that people can see it. All of it is bounded, and decides nothing."""

from collections import deque
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

import msgspec
from msgspec import Struct

from dots._protocol.control import JobEnding
from dots._protocol.messages import Fault, Flow
from dots_commander.scheduler.costs import Costs
from dots_commander.scheduler.estimates import Wait

SPANS = 50_000  # For each job.
_FAILURES, _NOTES = 50, 20
_DIFFERENCES = 6  # That are kept for each failure.
_COMPARED = 32  # Functions whose failures are told apart.


class Span(Struct, array_like=True, gc=False):
    """One attempt. Times are seconds since 1970."""

    attempt: int
    parent: int
    function: str
    worker: str
    slot: int
    start: float
    end: float
    ending: str


class Failure(Struct):
    """A call that has failed, as of its last attempt to do so."""

    function: str
    ending: str
    at: float
    text: str
    error: str
    call: str = ""
    frames: str = ""
    number: int = 0
    tries: int = 1  # That failed.
    fate: Literal["final", "retried", "cured"] = "final"  # A retried one has not ended.
    differences: dict[str, str] = {}  # Within its arguments, from the function's other failures.


class Saving(Struct):
    function: str
    at: float
    resumed: bool = False  # It was saved earlier, and loaded then.


class Note(Struct):
    """What the program's terminal was told."""

    at: float
    text: str


class Departure(Struct):
    worker: str
    at: float
    drained: bool


class Account(Struct):
    """What is kept of a job beside its counts."""

    costs: Costs = msgspec.field(default_factory=Costs)
    failures: list[Failure] = []
    unshown_failures: int = 0
    notes: list[Note] = []
    wait: Wait | None = None
    cured: int = 0  # Failures.
    taken_over: int = 0  # Threads of a killed job.

    def show(self, failure: Failure) -> None:
        self.failures.append(failure)
        if len(self.failures) > _FAILURES:
            del self.failures[_FAILURES // 2]  # The first ones often explain the rest.
            self.unshown_failures += 1

    def note(self, at: float, text: str) -> None:
        self.notes = [*self.notes[1 - _NOTES :], Note(at, text[:2000])]


@dataclass(slots=True)
class Activity:
    """Of one job."""

    started_at: float
    finished: int = 0
    failed: int = 0
    reused: int = 0
    saved_s: float = 0.0
    ending: JobEnding = ""
    waits_for: str = ""  # What the program was last told of threads that cannot start.
    flows: list[Flow] = field(default_factory=list)  # Likewise, of its functions with gates.
    account: Account = field(default_factory=Account)
    spans: deque[Span] = field(default_factory=lambda: deque(maxlen=SPANS))
    checkpoints: dict[bytes, Saving] = field(default_factory=dict)  # Of live threads, by scope.
    # The first failure of each function, with the details of its arguments.
    firsts: dict[str, tuple[Failure, dict[str, str]]] = field(default_factory=dict)

    def fail(self, function: str, ending: str, at: float, fault: Fault) -> Failure:
        account = self.account
        failure = Failure(function, ending, at, fault.text, fault.error, fault.call, fault.frames)
        earlier = len(account.failures) + account.unshown_failures
        # The time sets it apart from those of the job that this one has taken threads from.
        failure.number = int(self.started_at * 1e6) + earlier
        account.show(failure)
        self.tell_apart(failure, fault.details)
        return failure

    def end_with(self, at: float, fault: Fault) -> None:
        """The error that has ended the program is listed, even if it was only counted so far."""
        account = self.account
        if not any((x.error, x.call) == (fault.error, fault.call) for x in account.failures):
            if not fault.call:
                self.fail("the program", "raised", at, fault)
            elif account.unshown_failures:
                account.unshown_failures -= 1
                self.fail(fault.call.partition("(")[0], "raised", at, fault)

    def tell_apart(self, failure: Failure, details: dict[str, str]) -> None:
        if not details or (failure.function not in self.firsts and len(self.firsts) >= _COMPARED):
            return
        first, its = self.firsts.setdefault(failure.function, (failure, details))
        paths = (path for path in details | its if details.get(path) != its.get(path))
        for path in islice(paths, _DIFFERENCES):
            failure.differences[path] = details.get(path, "missing")
            if len(first.differences) < _DIFFERENCES:
                first.differences[path] = its.get(path, "missing")

    def count_reuse(self, function: str, count: int) -> None:
        self.reused += count
        self.account.costs.of(function).reused += count
