"""`DOTS_SERIAL=1`: every fork is a plain call in the program's process, for pdb and profilers."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from dots._program import script
from dots._threads import context
from dots._threads.joining import join_children
from dots._threads.options import Options
from dots._threads.parent import Gate, Parent
from dots._threads.session import Session
from dots._threads.thread import Origin, Thread
from dots._values import failures
from dots._wire import limits
from dots._wire import messages as m

_FRAMES = 6  # That DOTS puts between a parent and its child.
_NO_ID = bytes(16)


class Serial(Session):
    """It has no Commander, and answers every request with a yes and nothing more."""

    serial = True

    def __init__(self) -> None:
        super().__init__(_NO_ID, Path(), cache=None)
        self.job = m.JobInfo(_NO_ID, script.NAME, script.COMMAND, "", False, False)
        self.pid = os.getpid()
        self.connected = True
        self._main = script.main_parent(self)
        self._depth = 0

    def main(self) -> Parent:
        return self._main

    def slot_count(self) -> int:
        return 1

    def gpu_count(self) -> int:
        return 0

    def wait(self, gate: Gate, timeout_s: float | None) -> bool:
        return gate.latch.acquire(timeout=-1 if timeout_s is None else timeout_s)

    def open(self, gate: Gate) -> None:
        if not gate.opened:
            gate.opened = True
            gate.latch.release()

    def send(self, batch: Sequence[m.Message]) -> None:
        for message in batch:
            if type(message) is m.Broadcast:
                self.listen(message.topic)
                self.receive(message)
            elif (request := getattr(message, "request", None)) is not None:
                self.receive(m.Reply(request, yes=True))

    def call_plainly(
        self,
        parent: Parent,
        name: str,
        function: Callable[..., Any],
        options: Options,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Thread[Any]:
        call = m.Call(_NO_ID, _NO_ID, _NO_ID, name, _NO_ID, m.Value(b""), m.Value(b""))
        thread: Thread[Any] = Thread(
            parent, call, None, 0, Origin(function, options, ((), {}), {}, None)
        )
        thread._outcome = m.Outcome(m.Ending.RAISED)
        for _ in range(options.retries + 1):
            try:
                thread._result = self._call(name, function, args, kwargs)
            except Exception as error:
                if type(error).__name__ == "BdbQuit":
                    raise
                failures.note_call(error, name, args, kwargs)
                thread._result = error
            else:
                thread._outcome = m.Outcome(m.Ending.RETURNED)
                return thread
        parent.children[thread] = None
        return thread

    def leave(self, *, clean: bool) -> None:
        try:
            if clean:
                join_children(self._main)
        finally:
            self.closed = True
            self.store.close()
            self.release()

    def _call(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._depth >= limits.NESTING_DEPTH:
            raise RecursionError(f"{name} is nested more than {limits.NESTING_DEPTH} threads deep")
        child = Parent(self, next(self._ids), m.Address(_NO_ID, name))
        tokens = context.running.set(child), context.local_call.set(None)
        self._depth += 1
        sys.setrecursionlimit(sys.getrecursionlimit() + _FRAMES)
        try:
            result = function(*args, **kwargs)
            join_children(child)
            return result
        finally:
            self._depth -= 1
            context.running.reset(tokens[0])
            context.local_call.reset(tokens[1])
            with contextlib.suppress(RecursionError):
                sys.setrecursionlimit(sys.getrecursionlimit() - _FRAMES)
