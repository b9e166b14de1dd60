"""A map is a window over plain forks: it forks a bounded way ahead, and joins in order."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice
from typing import Any

from dots._calls import forking, identifying, joining, waiting
from dots._calls.callees import function_name
from dots._calls.inline import forking as inline
from dots._calls.session import Caller, CallFrame
from dots._errors import DryRunEnd
from dots._protocol import limits
from dots._random.gifts import keep_pins
from dots._random.streams import Batch

# Forked but not yet yielded: enough to keep every slot busy behind one slow thread.
_THREADS = 256
_THREADS_PER_SLOT = 128
_BEHIND_A_RETRY = 4096  # Calls that may go on while the first waits to retry.
_STEPS = 4  # The window is filled up when one in so many of its places is free.


class MapWindow:
    def __init__(
        self,
        function: inline.Forkable,
        items: Iterable[Any],
        find_parent: Callable[[], Caller],
        watch: Callable[[CallFrame], None] | None,
        *,
        return_exceptions: bool,
        star: bool,
    ) -> None:
        self._function, self._find_parent, self._watch = function, find_parent, watch
        self._return_exceptions = return_exceptions
        self._calls: Iterator[tuple[Any, ...]] = map(tuple, items) if star else zip(items)
        self._runs_no_code = type(items) in (list, tuple, range)  # As it gives its items.
        if star and self._runs_no_code:
            self._runs_no_code = {tuple}.issuperset(map(type, items))
        self._batch = Batch(lazy=not self._runs_no_code)
        self._parent: Caller | None = None
        self._more, self._total = True, size_of(items)
        self._ahead: deque[inline.AnyFrame] = deque()
        self._forked = 0

    def results(self) -> Iterator[Any]:
        ahead, join = self._ahead, inline.join_one
        with contextlib.ExitStack() as stack:
            stack.callback(self._close_batch)
            stack.callback(inline.cancel, ahead)
            if self._total:
                parent = self._find_parent()
                name = function_name(self._function.__wrapped__, parent)
                stack.enter_context(
                    parent.session.awaited.during("map", name, self._done, self._total)
                )
            while self._more or ahead:
                for _ in range(self._fill(self._find_parent()) if self._more else len(ahead)):
                    try:
                        result = join(ahead[0])
                    except DryRunEnd:
                        self._fork_the_rest()
                        raise
                    except Exception as error:
                        if not self._return_exceptions:
                            raise
                        result = error
                    ahead.popleft()
                    yield result

    def _close_batch(self) -> None:
        if self._parent:
            identifying.close_batch(self._parent, self._batch)

    def _fork_the_rest(self) -> None:
        """So that a dry run counts all the calls of a map whose size is known."""
        while self._ahead:
            joining.wait_for_all([inline.as_thread(self._ahead.popleft())], None)
            if self._more and self._total and not self._ahead:
                self._fill(self._find_parent())

    def _done(self) -> int:
        """Counts those that wait behind a slower one too. Another OS thread asks."""
        return self._forked - sum(not getattr(x, "outcome", None) for x in self._ahead.copy())

    def _fill(self, parent: Caller) -> int:
        """Returns how many results to take before the next filling."""
        session, function, ahead = parent.session, self._function, self._ahead
        self._parent = parent
        keep_pins(parent.ledger.generators, self._batch)
        slots, name = session.slot_count(), function_name(function.__wrapped__, parent)
        window = 1 if session.serial else _THREADS + _THREADS_PER_SLOT * slots
        if (at_once := function._options.most_at_once()) and not session.serial:
            window += 2 * at_once + min(14 * at_once, _BEHIND_A_RETRY)
        elif session.client.slack.is_quick(name) and not session.serial:
            # It grows with what was taken, as the caller may want only a few.
            widest = min((2 * slots + 2) * limits.CHUNK_CALLS, limits.BACKLOG_BYTES // 4096)
            window = max(window, min(self._forked - len(ahead), widest))
        while self._more and (room := min(window - len(ahead), limits.CHUNK_CALLS)) > 0:
            items: Iterable[tuple[Any, ...]] = islice(self._calls, room)
            before, frames = self._forked, None
            if self._runs_no_code and (items := list(items)):  # Or an item may change the last.
                plain, options = function.__wrapped__, function._options
                with identifying.forking_in(self._batch):
                    frames = forking.fork_small_calls(parent, plain, options, items)
            for frame in frames or (self._fork(parent, each) for each in items):
                ahead.append(frame)
                self._forked += 1
                # What is not taken from a map is cancelled.
                frame.in_checkpoints, frame.observed = False, self._return_exceptions
                if self._watch:
                    self._watch(inline.as_thread(frame))
            self._more = self._forked - before == room
        return min(len(ahead), max(1, min(window // _STEPS, limits.CHUNK_CALLS)))

    def _fork(self, parent: Caller, args: tuple[Any, ...]) -> inline.AnyFrame:
        token = identifying.batch.set(self._batch)
        try:
            return waiting.fork_any(parent, self._function, args, {})
        finally:
            identifying.batch.reset(token)


def size_of(items: Iterable[Any]) -> int:
    """0 if it is unknown, or too large for a number in a message."""
    with contextlib.suppress(Exception):
        return size if isinstance(items, Sized) and (size := len(items)) < 2**62 else 0
    return 0
