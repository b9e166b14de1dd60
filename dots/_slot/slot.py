"""A slot: one process that runs one job's threads.

They run on its main OS thread, as in a process pool, unless a blocked parent has that. A slot
that is given light threads hands its main OS thread over to light/host.py.
"""

import contextlib
import contextvars
import faulthandler
import functools
import math
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dots._blobs.store import Home
from dots._calls import context
from dots._calls.inline import forking as inline
from dots._calls.inline.heartbeat import Heartbeat
from dots._calls.inline.sites import Sites
from dots._calls.session import Caller, CallFrame, OsWaiter, Session
from dots._code import set_up_calls
from dots._code.loading import Loader
from dots._errors import DotsError
from dots._footprints import mounted
from dots._footprints.dates import watch_dates
from dots._footprints.events import MUTED, muted
from dots._frames.turns import Turns
from dots._keys.setups import MadeCall
from dots._os import recursion, system
from dots._protocol import messages as m
from dots._random import entropy, streams
from dots._slot import leftovers
from dots._slot.attempt import Attempt, Equipment
from dots._slot.cards import Cards, Verdict
from dots._slot.execution import Execution
from dots._slot.inlining import Inlining
from dots._slot.outlet import Outlet
from dots._slot.output import Capture, write_natively
from dots._slot.process_state import ProcessKeeper
from dots._slot.status import BEATS, BLOCKED, FAREWELL, LEAVE, READY, SlotStatus
from dots._slot.switching import Switcher
from dots._slot.tracking import Tracking
from dots._values.failures import printable
from dots._values.pickling import script_module
from dots._wire.connection import Connection, Unreachable

if TYPE_CHECKING:
    from dots._slot.light.host import LightHost

_STACK_BYTES = 16 * 2**20
_DEAF_S = 0.75
_LOOK_S = 0.05
_TELL_NOTHING = m.Ping, m.Acked, m.Started, m.Active, m.Output  # Of files.

Inbox = queue.SimpleQueue[Attempt | None]


class Slot(Session):
    """Drives `Turns` with a connection, the clock and OS threads."""

    def __init__(
        self,
        slot_id: bytes,
        status: SlotStatus,
        access_file: Path,
        cache: Path,
        worker: m.WorkerInfo,
    ) -> None:
        self._connection = connection = Connection(slot_id, access_file, self)
        self._turns: Turns[Attempt] = Turns(
            worker, self._send if mounted.project else connection.send
        )
        home = Home(worker.id, cache, lambda: connection.access)
        super().__init__(slot_id, self._turns.client, connection.lock, access_file, home)
        self.client.own_slots = worker.slots if worker.only_job else 0
        self._status, self._outlet = status, Outlet(connection, self.client)
        tracking = Tracking(self, cache)
        self._worker, self._watcher, self._keeper = worker, tracking.watcher, ProcessKeeper()
        self._capture = Capture(slot_id, status, self._emit, self._outlet)
        sites = Sites(self, sees_all=self._watcher.observer.native)
        self._heartbeat = Heartbeat(self, sites, connection.wake)
        inlining = Inlining(self._heartbeat, self._keeper, status, self._give_back)
        self._cards = Cards(worker)
        self._setting_up: set[str] = set()
        self._light: LightHost | None = None
        self._equipment = equipment = Equipment(
            *(worker, self._keeper, self._cards, tracking, inlining),
            *(self._split, self._retire, self._setting_up),
        )
        set_up_calls.listeners.append(self._note_set_up)
        admit = functools.partial(Attempt, self, equipment)
        self._loader = loader = Loader(self.store, worker.name, self._watcher)
        self._switcher = Switcher(admit, loader, self._keeper, self._capture, status, self._cards)
        self._turns.process = self._switcher
        streams.begin_slot()
        watch_dates(self._watcher.observer)
        entropy.on_made.append(_leave_frame)
        self._supervisor_pid = os.getppid()
        self._ticked_at = self._look_at = 0.0
        self._detached = self._has_blocked = self._has_advanced = False
        self._receiver: threading.Thread
        self._said: set[str] = set()
        self._main_inbox: Inbox = queue.SimpleQueue()
        self._idle = [self._main_inbox]  # Of OS threads. The last is the next to be used.

    def run(self) -> None:
        def receive() -> None:
            system.take_signals(False)
            self._watcher.observer.set_manner(0, MUTED)
            with _or_exit():
                self._connection.serve()
            os._exit(1)

        self._receiver = threading.Thread(target=receive, name="dots", daemon=True)
        _start_os_thread(self._receiver)
        system.run_with_stack(self._serve_as_main, _STACK_BYTES)

    def detach(self) -> None:
        """In a process that a thread has forked, which must not touch the slot's socket."""
        context.running.set(None)
        inline.here.attempt, inline.here.stack = None, inline.NO_STACK
        self._keeper.detach()
        self._watcher.is_detached = True
        vars(threading.current_thread()).pop("_dots_parent", None)
        self._connection.connected, self._detached, self._light = False, True, None

    # For its threads.

    def main(self) -> Caller:
        with self.lock:
            if self._turns.running:
                return self._turns.running[-1]
        raise DotsError("this OS thread belongs to no DOTS thread; start it from within one")

    def is_connected(self) -> bool:
        return self._connection.connected

    def slot_count(self) -> int:
        return self.client.cluster.slots + self.client.own_slots

    def gpu_count(self) -> int:
        return self.client.cluster.gpus + (self._worker.gpus() if self._worker.only_job else 0)

    def wait(self, waiter: OsWaiter, timeout_s: float | None) -> bool:
        attempt = waiter.parent
        assert isinstance(attempt, Attempt)
        if not attempt.template.is_limited() or waiter.opened or timeout_s == 0:
            return self._wait_in_turn(attempt, waiter, timeout_s)
        wait = self._light.joins.wait if self._light else self._wait_in_turn
        with self.lock:
            attempt.check()
            self._turns.begin_join(attempt, time.monotonic())
        try:
            in_time = wait(attempt, waiter, timeout_s)
        finally:
            with self.lock:
                for_place = OsWaiter(attempt, strict=waiter.strict)
                self._turns.end_join(attempt, for_place, time.monotonic())
        wait(attempt, for_place, None)
        return in_time

    def join_on_loop(self, fork: CallFrame) -> Awaitable[Any] | None:
        return self._light.joins.join(fork) if self._light else None

    def _wait_in_turn(self, attempt: Attempt, waiter: OsWaiter, timeout_s: float | None) -> bool:
        with self.lock:
            attempt.check()
            if waiter.opened or timeout_s == 0:
                return waiter.opened
            if stack := attempt.inliner.stack:
                waiter.strict |= stack.top is not stack.root  # A child's code is running too.
            attempt.inliner.pause()
            attempt.note_peak(time.time())
            self._turns.block(waiter, blocked_at := time.monotonic())
            self._advance()
        if not (in_time := waiter.sleep(timeout_s)):
            with self.lock:
                in_time = waiter.opened
                waiter.open()
                self._advance()
            self._connection.wake()
            waiter.sleep(None)
        attempt.resumed_at = time.time()
        attempt.check()
        if waiter.os_thread == attempt.os_thread:
            self._keeper.enter()
            attempt.inliner.excuse(time.monotonic() - blocked_at)
        return in_time

    def reclaim_globals(self, parent: Caller) -> None:
        waiter = OsWaiter(parent, strict=True)
        with self.lock:
            parent.check()
            self._turns.block(waiter, time.monotonic())
            waiter.open()
            self._advance()
        self._connection.wake()
        waiter.sleep(None)
        parent.check()

    def vouch_for(self, parent: Caller) -> None:
        assert isinstance(parent, Attempt)
        if parent.sharings:
            with self.lock:
                self._switcher.check_sharings(parent)
                self._advance()

    def notify(self, text: str) -> None:
        self._say(m.Stream.NOTICE, text)

    def warn(self, text: str) -> None:
        self._say(m.Stream.WARNING, text)

    def _say(self, stream: m.Stream, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._emit(m.Output(stream, printable(text).encode()))

    # For its connection.

    def greeting(self) -> list[m.Message]:
        return self._turns.greeting(time.monotonic(), self._outlet.take_unsent())

    def _send(self, batch: Sequence[m.Message]) -> None:
        """Whoever hears of a fork or a checkpoint may look at the files that came before it."""
        if mounted.project and not all(type(each) in _TELL_NOTHING for each in batch):
            mounted.project.send_writes()
        self._connection.send(batch)

    def handle(self, batch: Sequence[m.Message]) -> None:
        if mounted.project and not all(type(each) in _TELL_NOTHING for each in batch):
            mounted.project.note_news()
        with self.lock:
            self._watcher.drain()  # What a parent has written comes before what its children read.
            # While a thread held the GIL, the Commander may have taken back what it sent meanwhile.
            # Such attempts count as having waited since then, so that they are given back.
            was_deaf = (now := time.monotonic()) - self._ticked_at > _DEAF_S
            for message in batch:
                if type(message) is m.Ping:
                    self._capture.flush()
                    self.report_failures()
                    self._watcher.send_later_writes()
                elif type(message) is m.WhichCall:
                    self.name_call(message)
                elif type(message) is m.Serve:
                    self.job = message.job
                    self._switcher.serve(message)
                    if not message.cores:
                        self._become_light()
                elif type(message) is m.Welcome:
                    if self._connection.has_new_history:  # Its attempts' numbers may come again.
                        self._status.set_running(b"", [])
                        os._exit(0)
                    self.store.welcome(message)
                    self.wants_former_keys = message.wants_former_keys
                    self.has_old_entries = message.has_old_entries
                    self._watcher.skip(os.path.realpath(message.blob_folder))
                elif type(message) is m.Dismissed and self._light:
                    self._status[FAREWELL] = LEAVE
                elif type(message) is m.Dismissed:
                    os._exit(0)
                self._turns.receive(
                    message, self._ticked_at if was_deaf and type(message) is m.Run else now
                )
            if self._capture.is_behind:
                self._capture.send_native()
            self._advance()

    def tick(self) -> float:
        self._ticked_at = time.monotonic()
        self._status[BEATS] = int(self._ticked_at * 4)
        if not self._connection.connected and system.has_lost_parent(self._supervisor_pid):
            os._exit(0)
        if self._light:
            with self.lock:
                self._advance()
                return self._light.tick(self._ticked_at)
        if self._turns.next_check_s() < 1:
            with self.lock:
                self._advance()
        due_s = min(self._look_at_threads(), self._turns.next_check_s())
        if not self._heartbeat.is_awake(time.monotonic()):
            return due_s
        with self.lock:
            beat_s = self._heartbeat.tick(time.monotonic(), self._turns.running)
        return max(0.0, min(beat_s, due_s))

    def _look_at_threads(self) -> float:
        """Finds those that have drawn or are live. Returns how soon to look again."""
        if not (self._turns.running or (self._has_blocked and self._has_advanced)):
            return math.inf
        if self._ticked_at >= self._look_at:
            self._look_at = self._ticked_at + _LOOK_S
            with self.lock:
                self._has_advanced = False
                self._watcher.drain()
                self._watcher.see_connections()
                for each in self._turns.threads():
                    if each.loaded and each.template.recordable:
                        self._turns.note_footprint(each, each.tracker.so_far())
        return self._look_at - self._ticked_at

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        """It tries for as long as its supervisor lives."""

    def _become_light(self) -> None:
        from dots._slot.light.host import LightHost  # Other slots need no asyncio.

        parts = self._turns, self._switcher, self._loader, self._capture, self._status
        self._light = self._turns.overlap = LightHost(self, self._equipment, *parts, self._advance)
        self._main_inbox.put(None)

    def _serve_as_main(self) -> None:
        self._serve(self._main_inbox)
        assert self._light is not None
        with _or_exit():
            self._light.run()

    def _advance(self, *, free: bool = False) -> Attempt | None:
        """Passes the turn on. An OS thread that is `free` takes the next attempt itself."""
        if self._switcher.disturbed:
            self._give_back_disturbed()
        attempt, self._has_advanced = self._turns.advance(time.monotonic()), True
        while not (attempt is None or free or self._idle or self._add_os_thread()):
            text = (
                f"worker {self._worker.name} cannot start an OS thread for "
                f"{attempt.address.function} beside the {threading.active_count()} of its slot, "
                "where each parent that waits in a join holds one; raise `ulimit -v` or "
                "`ulimit -u`, or nest less deeply"
            )
            refusal, now = m.Outcome(m.Ending.REFUSED, None, m.PER_CONTEXT, text), time.time()
            self._turns.end(attempt, refusal, time.monotonic(), stateful=False, span=(now, now))
            attempt = self._turns.advance(time.monotonic())
        if self._has_blocked != self._turns.has_blocked():
            self._status[BLOCKED] = self._has_blocked = not self._has_blocked
        if attempt is None or free:
            return attempt
        self._idle.pop().put(attempt)
        return None

    def _add_os_thread(self) -> bool:
        work = functools.partial(self._serve, inbox := Inbox())
        try:
            _start_os_thread(threading.Thread(target=work, name="dots-thread", daemon=True))
        except RuntimeError:
            return False
        self._idle.append(inbox)
        return True

    def _split(self, attempt: Attempt) -> None:
        with self.lock:
            self._turns.split(attempt, time.monotonic())

    def _retire(self, attempt: Attempt) -> None:
        with self.lock:
            self._turns.retire()
            self._turns.give_back([attempt], time.monotonic())

    def _note_set_up(self, call: MadeCall) -> None:
        """A thread has made the call, so the others that use its library cannot go on here."""
        if self._detached or not isinstance(maker := context.running_thread(), Attempt):
            return
        self._setting_up.add(maker.template.function)
        with self.lock:
            others = [x for x in self._turns.threads() if x is not maker and x.loaded]
            disturbed = [x for x in others if x.loaded and call.library in x.loaded.set_up_for]
            self._turns.give_back(disturbed, time.monotonic())
            self._advance()

    def _give_back(self, attempt: Caller) -> None:
        assert isinstance(attempt, Attempt)
        with self.lock:
            attempt.interruptible = None
            self._turns.give_back([attempt], time.monotonic())
            self._advance()

    def _give_back_disturbed(self) -> None:
        disturbed, self._switcher.disturbed = self._switcher.disturbed, []
        self._turns.give_back(disturbed, time.monotonic())

    def _serve(self, inbox: Inbox) -> None:
        recursion.call_with_room(lambda: self._work(inbox))

    def _work(self, inbox: Inbox) -> None:
        with _or_exit():
            system.take_signals(True)
            attempt = None
            while True:
                if (attempt := attempt or inbox.get()) is None:
                    return
                execution = Execution(attempt, self._switcher)
                outcome = contextvars.Context().run(execution.run)
                if attempt.cancelled:
                    leftovers.release_logging()
                elif self._capture.displays:
                    self._capture.displays.show_open_figures(attempt)
                self._switcher.tidy()
                killed = attempt.cancelled and leftovers.end_processes(attempt)
                if self._cards.is_visible:
                    self._check_cards(attempt, outcome)
                with self.lock:
                    if killed:  # A cache may hold a pool of those processes.
                        self._turns.retire()
                    # If there is a queue, the end of a later thread sends the native output.
                    self._capture.flush(native=not self._turns.has_queue())
                    if attempt.cancelled or not self._capture.is_behind:
                        attempt = self._end(attempt, outcome, execution.report, inbox)
                        continue
                self._capture.catch_up(self.lock)
                with self.lock:
                    attempt = self._end(attempt, outcome, execution.report, inbox)

    def _check_cards(self, attempt: Attempt, outcome: m.Outcome) -> None:
        with muted():
            verdict = self._cards.after(outcome)
        if verdict is Verdict.CROWDED:
            self._retire(attempt)
        elif verdict is Verdict.SPOILED:
            with self.lock:
                self._turns.retire()

    def _end(
        self, attempt: Attempt, outcome: m.Outcome, report: dict[str, Any], inbox: Inbox
    ) -> Attempt | None:
        """Returns the next for this OS thread."""
        if attempt.sharings:
            self._switcher.check_sharings(attempt)
            self._give_back_disturbed()
        span = attempt.started_at, time.time()
        now, stateful, attempt.ended = time.monotonic(), attempt.stateful, True
        report |= {
            "tallies": tuple(attempt.inliner.end()),
            "peak_bytes": attempt.note_peak(span[1]),
        }
        self._turns.end(attempt, outcome, now, stateful=stateful, span=span, **report)
        self._switcher.end(attempt)
        attempt.close()
        if (following := self._advance(free=True)) is None:
            main_is_next = self._idle and self._idle[-1] is self._main_inbox
            self._idle.insert(len(self._idle) - bool(main_is_next), inbox)
        return following

    def _emit(self, output: m.Output) -> None:
        if self._detached:
            write_natively(output)
        else:
            self._outlet.emit(output, may_wait=threading.current_thread() is not self._receiver)


@contextlib.contextmanager
def _or_exit() -> Iterator[None]:
    try:
        yield
    except BaseException:  # Such as MemoryError. A slot that limps on would hang the job.
        os.write(2, traceback.format_exc().encode(errors="replace"))
        os._exit(1)


def _leave_frame() -> None:
    """Nothing else would look at the generators of an inline frame whose code is inert."""
    if (stack := inline.here.stack).top.site.inert and stack.top.depth:
        stack.give_up(stack.top)


_start_os_thread = threading.Thread.start


def _start_with_parent(thread: threading.Thread) -> None:
    """An OS thread that a DOTS thread starts forks and joins in that thread's name."""
    parent = context.running.get() or getattr(threading.current_thread(), "_dots_parent", None)
    if isinstance(parent, Attempt):
        parent.be_itself()
        parent.tracker.lingers = True
    thread._dots_parent = parent  # type: ignore[attr-defined]
    _start_os_thread(thread)


def serve_slot(
    slot_id: bytes, status: SlotStatus, access_file: Path, cache: Path, worker: m.WorkerInfo
) -> None:
    system.run_as_batch()  # A woken OS thread would preempt its waker, only to wait for the GIL.
    faulthandler.enable(2, all_threads=False)
    threading.stack_size(_STACK_BYTES)
    system.limit_arenas()
    leftovers.prepare(cache)
    mounted.attach()
    threading.Thread.start = _start_with_parent  # type: ignore[method-assign, assignment]
    # The program's script is never run here. Its definitions are put into an empty module.
    del sys.modules["__main__"]
    script_module("__main__")
    slot = Slot(slot_id, status, access_file, cache, worker)
    context.sessions.append(slot)
    context.is_in_slot = True
    system.after_fork(slot.detach)
    status[READY] = 1
    slot.run()
