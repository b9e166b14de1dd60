"""`DOTS_SERIAL=1`: every fork is a plain call in the program's process, for pdb and profilers."""

import contextlib
import os
import sys
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dots._calls import context
from dots._calls.identifying import batch
from dots._calls.joining import join_children, result
from dots._calls.ledgers import Ticket
from dots._calls.options import Options
from dots._calls.session import Caller, CallFrame, Provenance, Session
from dots._frames.client import Client
from dots._os.locks import new_lock
from dots._program import script
from dots._program.serial_seeds import Given, Seeding
from dots._protocol import limits
from dots._protocol import messages as m
from dots._slot import retry_after
from dots._values import failures

if TYPE_CHECKING:
    from dots._program.serial_loop import SerialLoop

_FRAMES = 6  # That DOTS puts between a parent and its child.
_NO_ID = bytes(16)


class _Call(Caller):
    ticket: Ticket | None = None

    def path(self) -> bytes:
        if (ticket := self.ticket) is None:
            return os.urandom(16)
        return m.Call(0, b"", b"", ticket.lineage, above=ticket.above, place=ticket.place).path()


class Serial(Session):
    """It has no Commander, and answers its own requests."""

    serial = True

    def __init__(self) -> None:
        super().__init__(_NO_ID, Client(self._answer), new_lock(), Path(), None)
        self.job = m.JobInfo(_NO_ID, script.NAME, script.COMMAND, "", False, False)
        self.pid = os.getpid()
        self._main = script.main_parent(self)
        self._seeding = Seeding(self)
        self._depth = 0
        self._loop: SerialLoop | None = None
        self._ends: defaultdict[str, deque[float]] = defaultdict(deque)  # Of calls with a rate.
        self._saved: dict[bytes, m.Checkpoint] = {}  # For `dots.stored`, until the program ends.

    def main(self) -> Caller:
        return self._main

    def slot_count(self) -> int:
        return 1

    def gpu_count(self) -> int:
        return 0

    def is_connected(self) -> bool:
        return True

    def call_plainly(
        self,
        parent: Caller,
        name: str,
        function: Callable[..., Any],
        options: Options,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> CallFrame:
        fork = CallFrame(parent, m.Template(name, b"", _NO_ID, m.Value(b"")), None)
        fork.provenance = Provenance(function, options, {})
        fork.outcome = m.Outcome(m.Ending.RAISED)
        given: Given | None = None
        policy = m.Policy(*options.policy)
        for failed in range(1, options.retries + 2):
            try:
                given = given or self._seeding.prepare(fork, name, args, kwargs)
                with self._keeping_to_rate(name, policy):
                    fork.result = self._call(name, function, given, options)
            except Exception as error:
                if type(error).__name__ == "BdbQuit":
                    raise
                failures.note_call(error, name, args, kwargs)
                fork.result = error
                if failed > options.retries or not policy.covers(type(error)):
                    break
                time.sleep(max(policy.delay_s(failed), retry_after.seconds_of(error)))
            else:
                fork.outcome = m.Outcome(m.Ending.RETURNED)
                return fork
        parent.children[fork] = None
        return fork

    def join_on_loop(self, fork: CallFrame) -> Awaitable[Any]:
        async def join() -> Any:
            return result(fork)

        return join()

    def leave(self, *, clean: bool) -> None:
        try:
            if clean:
                join_children(self._main)
        finally:
            if self._loop:
                self._loop.close(self.slot_cache.values())
            self.closed = True
            self.store.close()

    def _answer(self, batch: Sequence[m.Message]) -> None:
        for message in batch:
            found = self._saved.get(message.address.scope) if type(message) is m.Load else None
            if type(message) is m.Save:
                self._saved |= {each.scope: each for each in message.checkpoints}
            for scope in message.scopes if type(message) is m.Discard else ():
                self._saved.pop(scope, None)
            if isinstance(message, m.Save | m.Discard):
                saved = (blob for each in self._saved.values() for blob in each.value.blobs)
                self.store.keep_only({*saved, *self.client.pins.declaration().blobs})
            if type(message) is m.Broadcast:
                self.listen(message.topic)
                self.client.receive(message)
            elif (request := getattr(message, "request", None)) is not None:
                if pins := type(message) is m.PinBlob:
                    self.store.stand_alone()
                self.client.receive(m.Reply(request, yes=not pins, checkpoint=found))

    @contextlib.contextmanager
    def _keeping_to_rate(self, name: str, policy: m.Policy) -> Iterator[None]:
        ends = self._ends[name]
        while policy.starts and len(ends) >= policy.starts:
            time.sleep(max(0.0, ends.popleft() + policy.period_s - time.monotonic()))
        try:
            yield
        finally:
            ends.extend([time.monotonic()] * bool(policy.starts))

    def _run_to_end(self, coroutine: Any) -> Any:
        from dots._program.serial_loop import SerialLoop

        self._loop = self._loop or SerialLoop()
        return self._loop.run(coroutine)

    def _call(self, name: str, function: Callable[..., Any], given: Given, options: Options) -> Any:
        if self._depth >= limits.NESTING_DEPTH:
            raise RecursionError(f"{name} is nested more than {limits.NESTING_DEPTH} threads deep")
        child = _Call(self, self.client.new_number(), m.Address(_NO_ID, name))
        child.ticket = given.ticket
        tokens = context.running.set(child), context.local_call.set(None), batch.set(None)
        self._depth += 1
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
        try:
            given.hand_to(child)
            value = function(*given.args, **given.kwargs)
            value = self._run_to_end(value) if options.is_coroutine else value
            join_children(child)
            return value
        finally:
            given.take_from(child)
            batch.reset(tokens[2])
            self._depth -= 1
            context.running.reset(tokens[0])
            context.local_call.reset(tokens[1])
            with contextlib.suppress(RecursionError):
                sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES)
