"""A light slot's event loop, which takes each of its threads from its arrival to its end.

The OS thread that receives hands threads to the loop, and tells it of cancels. Each thread is one
task, even if its call then runs on another OS thread, so that only the loop touches loaded code.
Outcomes leave together at the end of each round of the loop, or within 50 ms if that is long.
"""

import asyncio
import contextlib
import contextvars
import gc
import os
import threading
import time
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NoReturn

from dots._calls.session import OsWaiter, Session
from dots._code.loading import Loader
from dots._errors import Stop
from dots._frames.frames import Waiter
from dots._frames.turns import Turns
from dots._keys import registry
from dots._protocol import limits
from dots._protocol import messages as m
from dots._slot import leftovers
from dots._slot.attempt import Attempt, Equipment
from dots._slot.light import os_threads
from dots._slot.light.blocking import BlockWatch
from dots._slot.light.caches import close_all
from dots._slot.light.company import Company
from dots._slot.light.execution import LightExecution
from dots._slot.light.joins import Joins
from dots._slot.light.member import Member, current
from dots._slot.light.steps import Steps
from dots._slot.light.tracking import LightTracker, LightTracking
from dots._slot.light.views import Views
from dots._slot.output import Capture
from dots._slot.process_state import raise_in
from dots._slot.status import BLOCKED, CLOSES, FAREWELL, LEAVE, SlotStatus
from dots._slot.switching import Switcher

_TICK_S = 0.04
_LOOKED_AT = 200  # Threads in each tick, for whether they have drawn or are live.
_STUCK_S = 0.05  # A cancelled thread that takes longer to notice is made to.
_YOUNG_OBJECTS = 20_000  # Between collections, each of which stops all calls.


class LightHost:
    def __init__(
        self, slot: Session, equipment: Equipment, turns: Turns[Attempt], switcher: Switcher,
        loader: Loader, capture: Capture, status: SlotStatus, send: Callable[[], object],
    ) -> None:  # fmt: skip
        """`send` sends what the turns have gathered. Call it under the lock."""
        self._slot, self._turns, self._switcher = slot, turns, switcher
        self._capture, self._status, self._send = capture, status, send
        self._watcher = equipment.tracking.watcher
        self._loop = loop = asyncio.new_event_loop()
        self._live: dict[Attempt, Member] = {}
        self._arrived: list[Member] = []
        self._unparted: dict[Attempt, None] = {}  # The next to be looked at comes first.
        self._stopping: dict[Member, float] = {}  # When each cancelled one is next made to stop.
        self._will_send = self._is_leaving = False
        self._look_at = 0.0
        views, self._blocks = Views(loader, equipment.keeper), BlockWatch(slot.notify)
        self._tracking = LightTracking(equipment.tracking)
        self._company = Company(switcher, loader, views, self._give_back)
        self._steps = Steps(
            loop, views, self._company, self._watcher.observer, status, self._blocks
        )
        self._pool = os_threads.OsThreads()
        self.joins = Joins(loop, turns, self._live)
        os_threads.let_sleep_be_cut()
        status[FAREWELL] = CLOSES

    def run(self) -> NoReturn:
        self.joins.loop_thread = threading.get_ident()
        asyncio.set_event_loop(self._loop)
        gc.set_threshold(_YOUNG_OBJECTS)
        while True:
            # A task passes an exit on to the loop, as well as to whoever awaits it.
            with contextlib.suppress(SystemExit, KeyboardInterrupt, Stop):
                self._loop.run_forever()

    # The OS thread that receives calls these, under the lock.

    def arrive(self, attempt: Attempt) -> None:
        tracker = attempt.tracker
        assert isinstance(tracker, LightTracker)
        tracker.owner = self._tracking.new_owner(tracker)
        member = self._live[attempt] = Member(attempt, max(tracker.owner, 0))
        self._arrived.append(member)
        if len(self._arrived) == 1:
            self._soon(self._start_arrived)

    def interrupt(self, attempt: Attempt, waiters: list[Waiter]) -> None:
        member = self._live[attempt]
        self._stopping[member] = time.monotonic() + _STUCK_S
        if member.is_coroutine:
            self._soon(lambda: member.is_calling and member.task.cancel())
        else:
            attempt.interrupt([each.os_thread for each in waiters if isinstance(each, OsWaiter)])

    def tick(self, now: float) -> float:
        """Returns how soon it is due again."""
        if self._status[FAREWELL] == LEAVE and not self._is_leaving:
            self._is_leaving = True
            self._soon(lambda: self._loop.create_task(self._leave()))
        if now >= self._look_at:
            self._look_at = now + _TICK_S
            self._blocks.look(now)
            self._look_at_threads()
            for member in [each for each, at in self._stopping.items() if at <= now]:
                self._insist(member, now)
        return self._look_at - now

    def _look_at_threads(self) -> None:
        self._watcher.drain()
        for attempt in list(islice(self._unparted, _LOOKED_AT)):
            del self._unparted[attempt]
            footprint = attempt.tracker.so_far() if attempt.loaded else m.NOTHING
            self._turns.note_footprint(attempt, footprint, soon=True)
            if not footprint.live:
                self._unparted[attempt] = None
        self._slot.client.flush()

    def _insist(self, member: Member, now: float) -> None:
        """Reaches a cancelled thread that waits where no exception can land, or blocks the loop."""
        attempt = member.attempt
        if member.is_coroutine:
            if self._steps.member is not member or self._blocks.running_s(now) < _STUCK_S:
                return
            raise_in(attempt.os_thread, Stop)
        if member.is_coroutine or attempt.interruptible is not None:
            os_threads.cut_wait(attempt.os_thread)
        leftovers.end_own_processes(attempt)
        del self._stopping[member]

    def _soon(self, callback: Callable[[], object]) -> None:
        self._loop.call_soon_threadsafe(callback, context=contextvars.Context())

    # The rest runs on the loop.

    def _start_arrived(self) -> None:
        with self._slot.lock:
            arrived, self._arrived = self._arrived, []
            self._show_status()
        for member in arrived:
            (own := contextvars.Context()).run(current.set, member)
            member.task = self._loop.create_task(self._serve(member), context=own)

    async def _serve(self, member: Member) -> None:
        attempt = member.attempt
        if attempt.template.recordable and not attempt.assignment.only_checks():
            with self._slot.lock:
                self._unparted[attempt] = None
        execution = LightExecution(member, self._company, self.joins, self._pool, self._blocks)
        outcome = await execution.run_beside()
        if attempt.cancelled:
            leftovers.end_own_processes(attempt)
            self._steps.stop_errands(member)
        assert isinstance(attempt.tracker, LightTracker)
        if member.tasks and not attempt.tracker.may_have_cached_tasks():
            for each in member.tasks:  # As `asyncio.run` would.
                each.cancel()
        with self._slot.lock:
            self._capture.flush(native=False)
            span, stateful = (attempt.started_at, time.time()), attempt.stateful
            now, report = time.monotonic(), execution.report
            self._turns.end(attempt, outcome, now, stateful=stateful, span=span, **report)
            self._switcher.end(attempt)
            self._company.end(member)
            attempt.close()
            del self._live[attempt], member.task
            self._unparted.pop(attempt, None)
            self._stopping.pop(member, None)
        if not self._will_send:
            self._will_send = True
            self._loop.call_soon(self._send_outcomes, context=contextvars.Context())

    def _send_outcomes(self) -> None:
        self._will_send = False
        for each in () if self._live else registry.tidiers:
            each()
        with self._slot.lock:
            self._capture.flush()
            self._show_status()
            self._send()

    def _show_status(self) -> None:
        """A crash can be blamed on a blocking call only if no other runs beside it.

        A cancelled one is not shown, or the supervisor would kill the slot for it while the
        others' results are on their way. The Commander ends the slot once it has those.
        """
        only = next(iter(self._live.values())) if len(self._live) == 1 else None
        if only and not (only.is_coroutine or only.attempt.cancelled):
            self._status.set_running(only.uid, [only.attempt.attempt])
        else:
            self._status.set_running(b"", [])
        self._status[BLOCKED] = bool(self._live)

    def _give_back(self, attempts: Iterable[Attempt]) -> None:
        with self._slot.lock:
            self._turns.give_back(attempts, time.monotonic())
            self._send()

    async def _leave(self) -> NoReturn:
        """Stops the calls in flight, and closes the clients that its threads have kept."""
        try:
            with self._slot.lock:
                self._turns.retire()
                self._turns.give_back(list(self._live), time.monotonic())
            if tasks := [x.task for x in list(self._live.values()) if hasattr(x, "task")]:
                await asyncio.wait(tasks, timeout=limits.CLOSE_S / 4)
            kept = [*self._slot.slot_cache.values(), *self._tracking.functions.closable.values()]
            await close_all(kept)
            with self._slot.lock:
                self._capture.flush()
        finally:
            os._exit(0)
