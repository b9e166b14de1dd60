"""One attempt at a thread: load its code, call it, and pack whatever comes of that."""

from __future__ import annotations

import ctypes
import threading
import time
from typing import IO, TYPE_CHECKING

from dots._code.loaded import Loaded, Snapshot
from dots._errors import DotsError, Stop
from dots._threads import context
from dots._threads.joining import join_children
from dots._threads.parent import Gate, Parent
from dots._threads.thread import ThreadMisuse
from dots._values import failures
from dots._values.pickling import pack, unpack
from dots._wire import messages as m

if TYPE_CHECKING:
    from dots._worker.slot import Slot


class Attempt(Parent):
    session: Slot

    def __init__(self, slot: Slot, assignment: m.Assignment) -> None:
        call = assignment.call
        super().__init__(slot, assignment.attempt, call.scope, call.function)
        self.assignment = assignment
        self.loaded: Loaded | None = None
        self.globals: Snapshot | None = None  # As they were when it blocked.
        self.gates: list[Gate] = []  # Those that it is blocked at; one for each OS thread.
        self.started = False
        self.started_at = self.running_since = 0.0
        self.seconds = 0.0
        self.done: m.Done | None = None  # Kept until the Commander acknowledges it.
        self.held: object = None
        self.cards: dict[int, IO[bytes]] = {}
        self._interruptible: int | None = None  # The OS thread, while it is in the user's code.

    def check(self) -> None:
        if self.cancelled or self.ended:
            raise Stop
        if self.loaded is None:
            raise DotsError(
                f"a module that {self.function} needs forks or joins while it is being imported; "
                'move that code under `if __name__ == "__main__":`'
            )

    def gpus(self) -> tuple[int, ...]:
        count = dict(self.assignment.call.resources).get("gpu", 0.0)
        if not count.is_integer():
            raise DotsError(f"dots.gpus() gives whole cards, but this thread asked for {count:g}")
        if count and not self.cards:
            self.cards = self.session.cards.take(int(count))
        return tuple(sorted(self.cards))

    def interrupt(self) -> None:
        """Raises Stop in the user's code at its next Python instruction. Call under the lock."""
        waiting_there = any(gate.os_thread == self._interruptible for gate in self.gates)
        if self._interruptible is not None and not waiting_there:
            thread, error = ctypes.c_ulong(self._interruptible), ctypes.py_object(Stop)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)

    def execute(self) -> m.Outcome:
        context.running.set(self)
        self.started_at = time.time()
        try:
            try:
                return self._run()
            finally:
                with self.session.lock:
                    self._interruptible = None
                    if self.cancelled:
                        self.check()  # An interrupt that is on its way lands here at the latest.
        except BaseException as error:
            # A cancelled attempt's outcome is discarded.
            return m.Outcome(m.Ending.CANCELLED) if self.cancelled else self._failure(error)

    def _run(self) -> m.Outcome:
        slot, call = self.session, self.assignment.call
        step = "load the code of"
        try:
            loaded = slot.loader.activate(call)
            step = "unpickle the arguments of"
            args, kwargs = unpack(call.arguments, slot.store, again=True)
        except (Exception, SystemExit) as error:
            return self._refusal(step, error)
        with slot.lock:
            self.loaded, self.place = loaded, loaded.place
            loaded.users += 1
            self.check()
            self._interruptible = threading.get_ident()
            if call.timeout_s is not None:
                slot.send([m.Timing(self.attempt)])
        result = loaded.function(*args, **kwargs)
        if self.children:
            join_children(self)
        try:
            value, self.held = pack(result, slot.store)
        except (DotsError, ThreadMisuse):
            raise
        except (Exception, SystemExit) as error:
            raise TypeError(
                f"cannot pickle the result of {self.function}: {error}; return plain data"
            ) from None
        return m.Outcome(m.Ending.RETURNED, value, self.marked or not call.shared)

    def _refusal(self, step: str, error: BaseException) -> m.Outcome:
        if isinstance(error, DotsError):
            text = str(error)
        elif isinstance(error, ModuleNotFoundError):
            text = self.session.loader.missing_module(error)
        else:
            worker = self.session.worker.name
            text = f"worker {worker} cannot {step} {self.function}:\n{failures.describe(error)}"
        return m.Outcome(m.Ending.REFUSED, marked=True, text=failures.printable(text))

    def _failure(self, error: BaseException) -> m.Outcome:
        if isinstance(error, ModuleNotFoundError) and not hasattr(error, "__notes__"):
            error.add_note(self.session.loader.missing_module(error))
        frames = error.__traceback__
        while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        error.__traceback__ = frames
        text = failures.describe(error)
        value, self.held = failures.pack_failure(error, self.session.store) or (None, None)
        # DOTS's own errors, such as a full disk, say nothing about the next run.
        marked = self.marked or not self.assignment.call.shared or isinstance(error, DotsError)
        return m.Outcome(m.Ending.RAISED, value, marked, text)
