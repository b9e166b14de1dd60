"""A slot: one process that runs one job's threads.

They run on its main OS thread, as in a process pool, unless a blocked parent has that.
"""

import contextlib
import contextvars
import faulthandler
import functools
import os
import queue
import resource
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from dots._code.loaded import Loaded, reseed_generators
from dots._code.loading import Loader
from dots._errors import DotsError
from dots._threads import context
from dots._threads.parent import Gate, Parent
from dots._threads.session import Session
from dots._values.failures import printable
from dots._values.pickling import script_module
from dots._wire import messages as m
from dots._worker import cards, cell
from dots._worker.attempt import Attempt
from dots._worker.habitat import Habitat
from dots._worker.output import Capture, write_natively
from dots._worker.turns import Turns

_UNSENT_OUTPUTS = 10_000
_MOVABLE_S = 1.0  # The most of its own work that a blocked parent repeats, to leave a worker.
_STACK_BYTES = 16 * 2**20
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}

Inbox = queue.SimpleQueue[Attempt]


class Slot(Session):
    def __init__(
        self,
        slot_id: bytes,
        shared: cell.Cell,
        access_file: Path,
        cache: Path,
        worker: m.WorkerInfo,
    ) -> None:
        super().__init__(slot_id, access_file, cache)
        self.worker = worker
        self.loader = Loader(self.store, worker.name)
        self.cards = cards.Cards(cache, worker.gpus())
        self._supervisor_pid = os.getppid()
        self._serving = self._detached = False
        self._attempts: dict[int, Attempt] = {}
        self.habitat = Habitat()
        self._turns = Turns(shared, self.loader, self.habitat)
        self._unsent: deque[m.Message] = deque(maxlen=_UNSENT_OUTPUTS)
        self._capture = Capture(shared, self._emit)
        self._usual = self.habitat.state()
        self._seeded = False
        self._said: set[str] = set()
        self._main_inbox: Inbox = queue.SimpleQueue()
        self._idle = [self._main_inbox]  # Of OS threads. The last is the next to be used.
        self._unannounced: list[m.Message] = []

    def run(self) -> None:
        def receive() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - _FAULTS)
            with _or_exit():
                self.serve()
            os._exit(1)

        _start_os_thread(threading.Thread(target=receive, name="dots", daemon=True))
        self._work(self._main_inbox)

    def prepare(self, attempt: Attempt) -> Loaded:
        """Puts the process into the state that the attempt was forked in. Call on its OS thread."""
        self.habitat.restore(self._usual)
        self.habitat.enter()
        self._capture.reinstall()
        loads = self.loader.loads
        loaded = attempt.copy = self.loader.activate(attempt.assignment.call, attempt)
        self._capture.adopt(loaded.place)
        if loads != self.loader.loads:  # What an import sets up stays.
            self._usual = self.habitat.state()
        if loaded.reach.random:  # An earlier thread's seed must not decide this one's draws.
            if self._seeded:
                reseed_generators()
            self._seeded = "seed" in loaded.reach.attributes
        if len(loaded.users) > 1 and loaded.reach.watch.contents:
            with self.lock:
                self._turns.share(attempt, loaded)
        return loaded

    def warn(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._emit(m.Output(m.Stream.WARNING, printable(text).encode()))

    def vouch_for(self, parent: Parent) -> None:
        assert isinstance(parent, Attempt)
        if parent.sharings:
            with self.lock:
                self._turns.check_sharings(parent)
                self._advance([])

    def main(self) -> Parent:
        with self.lock:
            if self._turns.running:
                return self._turns.running[-1]
        raise DotsError("this OS thread belongs to no DOTS thread; start it from within one")

    def slot_count(self) -> int:
        return self.shared.slots + (self.worker.slots if self.worker.only_job else 0)

    def gpu_count(self) -> int:
        return self.shared.gpus + (self.worker.gpus() if self.worker.only_job else 0)

    def wait(self, gate: Gate, timeout_s: float | None) -> bool:
        attempt = gate.parent
        assert isinstance(attempt, Attempt)
        with self.lock:
            attempt.check()
            if gate.opened or timeout_s == 0:
                return gate.opened
            self._turns.block(attempt, gate)
            self._advance([])
        in_time = gate.latch.acquire(timeout=-1 if timeout_s is None else timeout_s)
        if not in_time:
            with self.lock:
                in_time = gate.opened
                self.open(gate)
                self._advance([])
            self.wake()
            gate.latch.acquire()
        attempt.check()
        if gate.os_thread == attempt.os_thread:
            self.habitat.enter()
        return in_time

    def reclaim_globals(self, parent: Parent) -> None:
        assert isinstance(parent, Attempt)
        gate = Gate(parent)
        gate.strict = True
        with self.lock:
            parent.check()
            self._turns.block(parent, gate)
            self.open(gate)
            self._advance([])
        self.wake()
        gate.latch.acquire()
        parent.check()

    def open(self, gate: Gate) -> None:
        if not gate.opened:
            gate.opened = True
            if gate.parked:
                self._turns.unblock(gate)

    def send(self, batch: Sequence[m.Message]) -> None:
        if self._unannounced:
            batch, self._unannounced = [*self._unannounced, *batch], []
        super().send(batch)

    def greeting(self) -> list[m.Message]:
        self._unannounced.clear()
        self.draining = False
        for attempt in self._turns.take_queue():
            del self._attempts[attempt.attempt]
        attempts = list(self._attempts.values())
        self._turns.reported_active = bool(self._turns.running)
        unsent = list(self._unsent)
        self._unsent.clear()
        return [
            m.SlotHello(self.worker, self.job if self._serving else None),
            m.Active(self._turns.reported_active),
            *(m.Resume(each.assignment, each.cancelled) for each in attempts),
            *(m.Timing(each.attempt) for each in attempts if each.assignment.call.timeout_s),
            *unsent,
            *self.declarations(),
            *(each.done for each in attempts if each.done),
        ]

    def handle(self, batch: Sequence[m.Message]) -> None:
        out: list[m.Message] = []
        with self.lock:
            for message in batch:
                if type(message) is m.Run:
                    attempt = Attempt(self, message.assignment)
                    self._attempts[attempt.attempt] = attempt
                    self._turns.enqueue(attempt)
                elif type(message) is m.Acked:
                    self._attempts.pop(message.attempt, None)
                elif type(message) is m.Cancel:
                    self._cancel(message.attempt, out)
                elif type(message) is m.Lost:
                    if member := self._attempts.get(message.attempt):
                        member.lost_ranks |= set(message.ranks)
                elif type(message) is m.Serve:
                    self.job, self._serving = message.job, True
                elif type(message) is m.Dismissed:
                    os._exit(0)
                else:
                    if type(message) is m.Ping:
                        self._capture.flush()
                        out += [self._movable()] if self.draining else []
                    self.receive(message)
            self._advance(out)

    def tick(self) -> float:
        if not self.connected and os.getppid() != self._supervisor_pid:
            os._exit(0)
        if self._turns.next_check_s() < 1:
            with self.lock:
                self._advance([])
        return self._turns.next_check_s()

    def _movable(self) -> m.Movable:
        """Their children are replayed or carry on. A marked one's might have to run again."""
        return m.Movable(
            tuple(
                number
                for number, each in self._attempts.items()
                if each.gates and each.seconds < _MOVABLE_S and not each.marked
                if not each.assignment.call.seat
            )
        )

    def _cancel(self, number: int, out: list[m.Message]) -> None:
        attempt = self._attempts.get(number)
        if attempt is None or attempt.ended or not attempt.started:
            if attempt is not None:
                attempt.ended = True
                del self._attempts[number]
            out.append(m.Stopped(number))
        elif not attempt.cancelled:
            attempt.cancelled = True
            attempt.interrupt()
            for gate in attempt.gates:
                self.open(gate)

    def _advance(self, out: list[m.Message], *, free: bool = False) -> Attempt | None:
        """Passes the turn on, and sends. An OS thread that is `free` takes the next attempt."""
        if self._turns.disturbed:
            self._give_back_disturbed(out)
        if self._turns.overdue() and (returned := self._turns.take_queue()):
            for each in returned:
                del self._attempts[each.attempt]
            out.append(m.Returned(tuple(each.attempt for each in returned)))
        attempt = self._turns.advance(out)
        if attempt and len(out) == 1 and len(self._attempts) == 1 and not self._unannounced:
            self._unannounced = out  # The Commander counts a slot with one thread as busy anyway.
        elif out:
            self.send(out)
        if attempt is None or free:
            return attempt
        if not self._idle:
            self._idle.append(queue.SimpleQueue())
            work = functools.partial(self._work, self._idle[0])
            _start_os_thread(threading.Thread(target=work, name="dots-thread", daemon=True))
        self._idle.pop().put(attempt)
        return None

    def _give_back_disturbed(self, out: list[m.Message]) -> None:
        disturbed, self._turns.disturbed = self._turns.disturbed, []
        numbers = tuple({each.attempt for each in disturbed if not (each.cancelled or each.ended)})
        out += [m.Returned(numbers)] * bool(numbers)
        for number in numbers:
            self._cancel(number, out)

    def _work(self, inbox: Inbox) -> None:
        with _or_exit():
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            attempt = None
            while True:
                attempt = attempt or inbox.get()
                outcome = contextvars.Context().run(attempt.execute)
                self.habitat.leave(self._usual)
                with self.lock:
                    attempt = self._advance(self._end(attempt, outcome), free=True)
                    if attempt is None:
                        main_is_next = self._idle and self._idle[-1] is self._main_inbox
                        self._idle.insert(len(self._idle) - bool(main_is_next), inbox)

    def _end(self, attempt: Attempt, outcome: m.Outcome) -> list[m.Message]:
        out: list[m.Message] = []
        if attempt.sharings:
            self._turns.check_sharings(attempt)
            self._give_back_disturbed(out)
        self._capture.flush(native=not self._turns.has_queue())  # Else a later thread's end will.
        attempt.ended = True
        self._turns.leave(attempt)
        if attempt.cards:
            cards.give_back(attempt.cards)
        if attempt.copy:
            self.loader.release(attempt.copy, attempt)
        if attempt.children:
            self.cancel(list(attempt.children))
        for gate in attempt.gates:
            self.open(gate)
        stateful, attempt.scope = attempt.scope is not None, None
        if attempt.cancelled:
            del self._attempts[attempt.attempt]
            return [*out, m.Stopped(attempt.attempt)]
        attempt.done = m.Done(
            attempt.attempt, outcome, attempt.seconds, stateful, attempt.started_at, time.time()
        )
        return [*out, attempt.done]

    def detach(self) -> None:
        """In a process that a thread has forked, which must not touch the slot's socket."""
        context.running.set(None)
        self.habitat.detach()
        vars(threading.current_thread()).pop("_dots_parent", None)
        self.connected, self._detached = False, True

    def _emit(self, output: m.Output) -> None:
        if self._detached:
            write_natively(output)
            return
        with self.lock:
            if self.connected:
                self.send([output])
            else:
                self._unsent.append(output)


@contextlib.contextmanager
def _or_exit() -> Iterator[None]:
    try:
        yield
    except BaseException:  # Such as MemoryError. A slot that limps on would hang the job.
        os.write(2, traceback.format_exc().encode(errors="replace"))
        os._exit(1)


_start_os_thread = threading.Thread.start


def _start_with_parent(thread: threading.Thread) -> None:
    """An OS thread that a DOTS thread starts forks and joins in that thread's name."""
    parent = context.running.get() or getattr(threading.current_thread(), "_dots_parent", None)
    thread._dots_parent = parent  # type: ignore[attr-defined]
    _start_os_thread(thread)


def serve_slot(
    slot_id: bytes, shared: cell.Cell, access_file: Path, cache: Path, worker: m.WorkerInfo
) -> None:
    if sys.platform == "linux":
        # A woken OS thread then doesn't preempt its waker, only to wait for the GIL.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    faulthandler.enable(2, all_threads=False)
    threading.stack_size(_STACK_BYTES)
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 <= soft < _STACK_BYTES:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES, hard))
    threading.Thread.start = _start_with_parent  # type: ignore[method-assign, assignment]
    # The program's script is never run here. Its definitions are put into an empty module.
    del sys.modules["__main__"]
    script_module("__main__")
    slot = Slot(slot_id, shared, access_file, cache, worker)
    context.sessions.append(slot)
    os.register_at_fork(after_in_child=slot.detach)
    shared[cell.READY] = 1
    slot.run()
