"""Forks a function on each item, a bounded way ahead: in batches, once it has proved quick."""

import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from itertools import islice
from typing import Any, Protocol

from dots._calls import dataflow, forking, inline
from dots._calls.batches import Batch, Tally
from dots._calls.keying import function_name
from dots._calls.session import Caller, Fork
from dots._errors import ThreadMisuse
from dots._protocol import limits

# Forked but not yet yielded: enough to keep every slot busy behind one slow thread.
_THREADS = 256
_THREADS_PER_SLOT = 128
_BATCH_S = 0.02
_BATCH_CALLS = 2048


class Watcher(Protocol):
    def watch(self, fork: Fork) -> None: ...

    def add(self, function: str, tally: Tally) -> None: ...


class Mapping:
    def __init__(
        self,
        function: inline.Forkable,
        items: Iterable[Any],
        find_parent: Callable[[], Caller],
        watcher: Watcher | None,
        *,
        return_exceptions: bool,
        star: bool,
    ) -> None:
        self._function, self._find_parent, self._watcher = function, find_parent, watcher
        self._return_exceptions = return_exceptions
        self._calls: Iterator[tuple[Any, ...]] = map(tuple, items) if star else zip(items)
        self._runs_no_code = type(items) in (list, tuple, range)  # As it gives its items.
        if star and self._runs_no_code:
            self._runs_no_code = {tuple}.issuperset(map(type, items))
        self._more, self._total = True, size_of(items)
        self._ahead: deque[inline.Child | Batch] = deque()
        self._forked = self._yielded = 0
        self._seconds_each = limits.QUICK_S

    def results(self) -> Iterator[Any]:
        if not self._total:
            yield from self._results()
            return
        parent = self._find_parent()
        name = function_name(self._function.__wrapped__, parent)
        with parent.session.awaited.during(name, self._done, self._total):
            yield from self._results()

    def _done(self) -> int:
        """Also those that wait behind a slower one. Another OS thread asks."""
        ahead = self._ahead.copy()
        ended = (x.done() if type(x) is Batch else bool(getattr(x, "outcome", None)) for x in ahead)
        return self._yielded + sum(ended)

    def _results(self) -> Iterator[Any]:
        ahead, lenient = self._ahead, self._return_exceptions
        try:
            while self._more or ahead:
                if self._more:
                    self._fork_ahead(self._find_parent())
                if not ahead:
                    continue
                if isinstance(head := ahead[0], Batch):
                    watcher, name = self._watcher, head.pattern.call.function
                    tell = functools.partial(watcher.add, name) if watcher else lambda _: None
                    yield from head.results(tell)
                    self._seconds_each = head.seconds_each or self._seconds_each / 2
                    self._yielded += len(head.keys)
                    ahead.popleft()
                    continue
                try:
                    result = inline.join_one(head)
                except Exception as error:
                    if not lenient:
                        raise
                    result = error
                ahead.popleft()
                self._yielded += 1
                yield result
        finally:
            inline.cancel([each for each in ahead if not isinstance(each, Batch)])
            for batch in [each for each in ahead if isinstance(each, Batch)]:
                batch.cancel()

    def _fork_ahead(self, parent: Caller) -> None:
        slots = parent.session.slot_count()
        window = 1 if parent.session.serial else _THREADS + _THREADS_PER_SLOT * slots
        if self._forked - self._yielded > window - window // 8 and not self._ahead_is_batched():
            return
        while self._more:
            if self._may_batch(parent):
                batches = 2 * slots + 2
                room = max(window, min(self._yielded, batches * _BATCH_CALLS))
                size = max(1, min(room // batches, int(_BATCH_S / max(self._seconds_each, 1e-9))))
                if self._forked - self._yielded + size > max(window, min(room, batches * size)):
                    return
                self._fork_batch(parent, size)
            elif (room := window - self._forked + self._yielded) > 0:
                for item in self._next(min(room, 32)):
                    self._fork_one(parent, item)
            else:
                return

    def _ahead_is_batched(self) -> bool:
        return bool(self._ahead) and isinstance(self._ahead[-1], Batch)

    def _may_batch(self, parent: Caller) -> bool:
        """Within a thread, the forks of a quick function are inline if they can be."""
        function, session = self._function, parent.session
        if session.serial or session.job.verify or not function._options.allow_inline():
            return False
        quick = session.client.grains.is_quick(function_name(function.__wrapped__, parent))
        if not (quick and session.is_connected()):
            return False
        return parent.place is None or not (
            inline.here.attempt and inline.here.attempt.open_stack()
        )

    def _next(self, count: int) -> Iterator[Any]:
        """Each must be forked before the next is taken, which may change it."""
        for item in islice(self._calls, count):
            count -= 1
            self._forked += 1
            yield item
        self._more = not count

    def _fork_one(self, parent: Caller, args: tuple[Any, ...]) -> None:
        self._note(dataflow.fork_any(parent, self._function, args, {}))

    def _note(self, child: inline.Child) -> None:
        self._ahead.append(child)
        child.in_checkpoints = False  # What is not taken from a map is cancelled.
        child.observed |= self._return_exceptions
        if self._watcher:
            self._watcher.watch(inline.as_fork(child))

    def _fork_batch(self, parent: Caller, size: int) -> None:
        batch, items = None, self._next(size)
        if self._runs_no_code:  # So the globals are checked once for all.
            rest = list(items)
            batch = self._add(parent, None, rest.pop(0)) if rest else None
            items = iter(() if batch and batch.add_atoms(rest) else rest)
        send_at = time.monotonic() + _BATCH_S
        for item in items:
            batch = self._add(parent, batch, item)
            if batch and time.monotonic() > send_at:  # The items are slow to come.
                self._send(batch)
                batch, send_at = None, time.monotonic() + _BATCH_S
        if batch:
            self._send(batch)

    def _add(self, parent: Caller, batch: Batch | None, args: tuple[Any, ...]) -> Batch | None:
        """Returns the batch that is open for more."""
        function = self._function
        forking.get_ready(parent)
        try:
            keyed, fork = forking.prepare(parent, function.__wrapped__, function._options, args, {})
        except ThreadMisuse:
            if batch:
                self._send(batch)
            self._fork_one(parent, args)
            return None
        call = fork.call
        simple = call and call.shared and not (call.arguments.blobs or keyed.has_files)
        if batch and simple and batch.accepts(keyed.pattern, fork):
            batch.add(fork)
            return batch
        if batch:
            self._send(batch)
        if simple:
            return Batch(parent, keyed.pattern, fork)
        if fork.outcome is None:
            forking.send(fork)
        self._note(fork)
        return None

    def _send(self, batch: Batch) -> None:
        if len(batch.keys) == 1:
            forking.send(batch.drafts[0])
            self._note(batch.drafts[0])
        else:
            self._ahead.append(batch)
            batch.send(stop_at_error=not self._return_exceptions)


def size_of(items: Iterable[Any]) -> int:
    """0 if it is unknown, or too large for a number in a message."""
    with contextlib.suppress(Exception):
        return size if isinstance(items, Sized) and (size := len(items)) < 2**62 else 0
    return 0
