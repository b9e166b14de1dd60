"""How a light thread waits for others. It holds up none of the threads beside it, if it can."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from dots._calls import context, joining, unjoined
from dots._calls.session import CallFrame, OsWaiter
from dots._errors import DotsError
from dots._frames.frames import Waiter
from dots._frames.turns import Turns
from dots._frames.waits import AllOf
from dots._slot.attempt import Attempt

_LOOK_S = 0.1


class Joins:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, turns: Turns[Attempt], live: Collection[Attempt]
    ) -> None:
        self.loop_thread = 0
        self._loop, self._turns, self._live = loop, turns, live

    def join(self, fork: CallFrame) -> Awaitable[Any] | None:
        attempt = context.running_thread()
        if isinstance(attempt, Attempt) and asyncio._get_running_loop() is self._loop:
            fork.observed = True
            return self._join(attempt, fork)
        return None

    async def join_children(self, attempt: Attempt) -> None:
        unjoined.fork_owed(attempt)
        while attempt.children:
            await self._await_all(attempt, list(attempt.children))
            joining.join_unjoined(attempt, [x for x in list(attempt.children) if x.outcome])

    def wait(self, attempt: Attempt, waiter: OsWaiter, timeout_s: float | None) -> bool:
        """Blocks the OS thread that calls it."""
        lock = attempt.session.lock
        with lock:
            attempt.check()
            waiters = self._turns.wait_beside(waiter)
            self._turns.client.flush()
        try:
            is_on_loop = threading.get_ident() == self.loop_thread
            (self._block_loop if is_on_loop else OsWaiter.sleep)(waiter, timeout_s)
        finally:
            with lock:
                waiters.remove(waiter)
        attempt.check()
        return waiter.opened

    def _block_loop(self, waiter: OsWaiter, timeout_s: float | None) -> bool:
        """That does no more than slow the others, unless it waits for one of them."""
        attempt, give_up_at = waiter.parent, joining.deadline_in(timeout_s) or float("inf")
        assert isinstance(attempt, Attempt)
        while not waiter.opened and (left_s := give_up_at - time.monotonic()) > 0:
            depths = (each.assignment.depth for each in list(self._live))
            if (attempt.loaded and attempt.loaded.forks_itself()) or max(
                depths
            ) > attempt.assignment.depth:
                raise DotsError(
                    f"{attempt.template.function} cannot wait with dots.join or a map, as that "
                    "stops the event loop on which its own forks run; write `await thread`, or "
                    "`await asyncio.gather(*threads)`"
                )
            waiter.sleep(min(left_s, _LOOK_S))
        return waiter.opened

    async def _join(self, attempt: Attempt, fork: CallFrame) -> Any:
        try:
            await self._await_all(attempt, [fork])
        except asyncio.CancelledError:
            attempt.per_context = True
            joining.cancel([fork])
            raise
        return joining.result(fork)

    async def _await_all(self, attempt: Attempt, forks: list[CallFrame]) -> None:
        """Or one that fails."""
        (ended, waiter), (placed, for_place) = self._waiter(attempt), self._waiter(attempt)
        with attempt.session.lock:
            _check(attempt)
            if not (join := AllOf(forks, waiter)).unfinished:
                return
            self._turns.begin_join(attempt, time.monotonic())
            self._turns.client.flush()
        try:
            await ended
        finally:
            with attempt.session.lock:
                join.close()
                self._turns.end_join(attempt, for_place, time.monotonic())
        await placed
        _check(attempt)

    def _waiter(self, attempt: Attempt) -> tuple[asyncio.Future[None], Waiter]:
        future: asyncio.Future[None] = self._loop.create_future()
        return future, Waiter(attempt, settling(future))


def settling(future: asyncio.Future[None]) -> Callable[[], object]:
    """Returns what settles the future from any OS thread."""

    def settle() -> None:
        if not future.done():
            future.set_result(None)

    return lambda: future.get_loop().call_soon_threadsafe(settle, context=contextvars.Context())


def _check(attempt: Attempt) -> None:
    if attempt.cancelled or attempt.ended:
        raise asyncio.CancelledError
