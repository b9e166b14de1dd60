"""Waits for forks, and turns their outcomes into results and exceptions."""

import pickle
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar, cast

from dots._calls import context, unjoined
from dots._calls.awaited import Awaited
from dots._calls.session import Caller, CallFrame, OsWaiter
from dots._calls.signatures import as_given
from dots._errors import RunRefused
from dots._frames.waits import AllOf, AnyOf
from dots._keys.origins import MISSING
from dots._protocol.messages import NOTHING, Ending, Outcome
from dots._values import failures
from dots._values.pickling import unpack, unreadable

T = TypeVar("T")

_NO_ERRORS = Ending.RETURNED, Ending.SKIPPED
_MANY = 10  # Fewer threads are no ground for an estimate.


def deadline_in(timeout: float | None) -> float | None:
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds, 0 or more, not {timeout!r}")
    return None if timeout is None else time.monotonic() + timeout


def join_all(forks: Sequence[CallFrame], deadline: float | None) -> list[Any]:
    wait_for_all(forks, deadline)
    results = []
    try:
        for fork in forks:
            if fork.outcome is None:
                wait_for_all([fork], deadline)
            results.append(result(fork))
    except Exception:
        if fork.outcome is not None:  # One error is raised for all of them.
            for other in forks:
                other.observed = True
        raise
    return results


def join_leniently(forks: Sequence[CallFrame], deadline: float | None) -> list[Any]:
    """Gives each one's exception in place of its result."""
    results: list[Any] = []
    awaited = forks[0].parent.session.awaited if len(forks) >= _MANY else Awaited()

    def done() -> int:
        return len(results) + sum(each.outcome is not None for each in forks[len(results) :])

    with awaited.during("join", forks[0].function if forks else "", done, len(forks)):
        for fork in forks:
            wait_for_all([fork], deadline, reporting=False)
            try:
                results.append(result(fork))
            except Exception as error:
                results.append(error)
    return results


def wait_for_all(
    forks: Sequence[CallFrame], deadline: float | None, *, reporting: bool = True
) -> None:
    """Or for one to fail. Meanwhile the user hears of other children that fail, if `reporting`."""
    if not forks:
        return
    waiter = OsWaiter(_joiner(forks[0].parent))
    session = waiter.parent.session
    with session.lock:
        waiter.parent.check()
        join = AllOf([each for each in forks if each.parent.session is session], waiter)
    if not join.unfinished:
        return
    unfinished = cast(list[CallFrame], join.unfinished)
    waiter.parent.awaited = unfinished[0] if reporting else None
    try:
        if (total := len(forks)) < _MANY:
            _wait(waiter, deadline, unfinished)
        else:
            name = forks[0].function
            with session.awaited.during("join", name, lambda: total - join.remaining(), total):
                _wait(waiter, deadline, unfinished)
    finally:
        waiter.parent.awaited = None
        if join.is_watching():
            with session.lock:
                join.close()


def wait_for_each(forks: Sequence[CallFrame]) -> None:
    """Waits until all have ended, whether or not some fail."""
    wait_for_all([each for each in forks if each.outcome is None], None, reporting=False)
    for fork in reversed(forks):
        if fork.outcome is None:
            wait_for_all([fork], None, reporting=False)


def take_any(group: AnyOf[CallFrame, T], deadline: float | None) -> tuple[CallFrame, T]:
    while group.members:
        waiter = OsWaiter(_joiner(cast(Caller, group.owner)))
        lock = waiter.parent.session.lock
        with lock:
            if taken := group.take(waiter):
                return taken
        try:
            _wait(waiter, deadline, group.members)
        finally:
            with lock:
                group.withdraw(waiter)
    raise ValueError("the group is empty, so there is no thread to wait for")


def cancel(forks: Sequence[CallFrame]) -> None:
    for session in {each.parent.session for each in forks}:
        with session.lock:
            mine = [each for each in forks if each.parent.session is session]
            # A cancelled parent's children go with it, and it must not be stopped half-way here.
            session.client.cancel([each for each in mine if not each.parent.cancelled])
            for each in mine:
                if each.ticket:
                    each.parent.ledger.hand_in(each.ticket, is_cancelled=True)


def withdraw(forks: Sequence[CallFrame]) -> None:
    """Cancels those that have not started. That takes until the Commander has answered."""
    unfinished = [each for each in forks if each.outcome is None]
    for session in {each.parent.session for each in unfinished}:
        with session.lock:
            session.client.cancel_unstarted(x for x in unfinished if x.parent.session is session)
    for each in unfinished:
        each.parent.per_context = True


def join_children(parent: Caller) -> None:
    """Waits for what an ending parent neither joined nor cancelled, and raises their errors."""
    unjoined.fork_owed(parent)
    while parent.children:
        join_unjoined(parent, parent.children)


def join_unjoined(parent: Caller, forks: Iterable[CallFrame]) -> None:
    group: AnyOf[CallFrame, None] = AnyOf()
    with parent.session.lock:
        for child in [each for each in forks if each in parent.children]:
            group.add(child, None)
    while group.members:
        child, _ = take_any(group, None)
        if not child.observed and child.outcome and child.outcome.ending not in _NO_ERRORS:
            result(child)
        with parent.session.lock:
            parent.check()
            parent.forget(child)


def hand_in(fork: CallFrame) -> None:
    """Moves the parent's generators to where the thread has left them."""
    session, ledger = fork.parent.session, fork.parent.ledger
    with session.lock:
        if fork.ticket:
            ledger.hand_in(fork.ticket)
        is_news = ledger.has_repeated and not ledger.was_told
        ledger.was_told |= is_news
    if is_news:
        session.notify(
            f"a thread of {fork.function} and its parent have drawn the same random numbers, since "
            "the parent drew before it joined; draw before the first fork, or pass each thread a "
            "generator of its own, as from rng.spawn(n)"
        )


def result(fork: CallFrame, joins: bool = True) -> Any:
    """Of one that has finished. Unless this `joins` it, no generator of the parent's moves."""
    if joins and fork.ticket:
        hand_in(fork)
    outcome, store = fork.outcome, fork.parent.session.store
    assert outcome is not None
    fork.observed = True
    if outcome.footprint.per_context or outcome.ending:
        joiner = _joiner(fork.parent)
        with joiner.session.lock:
            joiner.observe(fork)
        if outcome.ending:
            raise _error(fork, outcome)
    if fork.result is MISSING and outcome.value is not None:
        try:
            fork.result = unpack(
                outcome.value, store, identity_objects=fork.provenance.identity_objects
            )
        except (Exception, SystemExit) as error:
            _joiner(fork.parent).per_context = True
            advice = "return plain data, or set DOTS_FRESH=1 if an earlier run recorded it"
            raise unreadable(f"the result of {fork.function}", error, advice) from error
        if not fork.passed_on:
            outcome.value = fork.pins = None
            if outcome.footprint.facts and not outcome.footprint.per_context:
                outcome.footprint = NOTHING
    return fork.result


def _joiner(owner: Caller) -> Caller:
    """A program's thread may be joined after its cluster has been left."""
    return owner if owner.place is None else context.running_thread() or owner.session.main()


def _wait(waiter: OsWaiter, deadline: float | None, forks: Iterable[CallFrame]) -> None:
    parent = waiter.parent
    timeout_s = deadline and min(max(0.0, deadline - time.monotonic()), threading.TIMEOUT_MAX)
    try:
        opened = parent.session.wait(waiter, timeout_s)
    except KeyboardInterrupt:
        cancel(list(forks))
        raise
    if not opened:
        parent.per_context = True
        raise TimeoutError("the join timed out; its threads carry on unless they are cancelled")


def _error(fork: CallFrame, outcome: Outcome) -> BaseException:
    if outcome.ending is Ending.SKIPPED:
        return fork.parent.session.end_dry_run((fork.cause or fork).function)
    if fork.parent.session.client.is_refused:
        return RunRefused(1)
    if (cause := fork.cause) and cause.outcome:
        error = _error(cause, cause.outcome)
        failures.add_note(
            error, f"so {fork.function}, which needs the result of {cause.function}, never ran"
        )
        return error
    if isinstance(fork.result, BaseException):  # From a plain call.
        return fork.result
    error = failures.rebuild(outcome, fork.function, fork.parent.session.store)
    if outcome.ending in (Ending.CRASHED, Ending.TIMED_OUT, Ending.REFUSED):
        args, kwargs = fork.shown or (pickle.loads(fork.call.arguments) if fork.call else ((), {}))
        failures.note_call(error, fork.function, as_given(fork.provenance.function, args), kwargs)
    return error
