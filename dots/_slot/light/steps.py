"""Runs each callback of the event loop as the thread that has scheduled it.

asyncio runs everything, from a task's step to a socket's callback, as a `Handle` with the context
in which it was scheduled. That context names the member. So one hook covers a thread's own task and
all that it starts, and libraries need to know nothing.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import socket
from collections.abc import Callable
from typing import Any

from dots._calls import context
from dots._errors import Stop
from dots._footprints.events import Observer
from dots._random import streams
from dots._slot.light.blocking import BlockWatch
from dots._slot.light.member import Member, current
from dots._slot.light.views import Views
from dots._slot.process_state import raise_in
from dots._slot.status import SlotStatus

_NO_GLOBALS = (socket.getaddrinfo, socket.getnameinfo)


class Steps:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, views: Views, observer: Observer,
        status: SlotStatus, blocks: BlockWatch,
    ) -> None:  # fmt: skip
        self.member: Member | None = None  # The coroutine whose step is running.
        self._loop, self._views, self._status, self._blocks = loop, views, status, blocks
        self._set_manner = observer.set_manner
        self._with_errands: dict[Member, None] = {}
        self._put_off: dict[asyncio.Handle, None] = {}
        self._run_handle = run_handle = asyncio.Handle._run
        submit: Any = concurrent.futures.ThreadPoolExecutor.submit

        def run(handle: Any) -> None:
            member = handle._context.get(current)
            if member is None or member.attempt.ended or handle._loop is not loop:
                run_handle(handle)
            else:
                self._step(member, handle)

        @functools.wraps(submit)
        def submit_as_member(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (member := current.get()) is None or member.attempt.ended:
                return submit(pool, function, *args, **kwargs)
            future = submit(pool, self._run_errand, member, function, args, kwargs)
            if member is self.member and not any(function is each for each in _NO_GLOBALS):
                self._with_errands[member], member.errands = None, member.errands + 1
                end = functools.partial(loop.call_soon_threadsafe, context=contextvars.Context())
                future.add_done_callback(lambda _: end(self._end_errand, member))
            return future

        asyncio.Handle._run = run  # type: ignore[method-assign, assignment]
        concurrent.futures.ThreadPoolExecutor.submit = submit_as_member  # type: ignore[method-assign]

    def _step(self, member: Member, handle: asyncio.Handle) -> None:
        if self._with_errands and self._would_disturb(member):
            self._put_off[handle] = None
            return
        self._set_manner(0, member.owner)
        try:
            self._step_coroutine(member, handle) if member.is_coroutine else self._run_handle(
                handle
            )
        finally:
            self._set_manner(0, 0)

    def _step_coroutine(self, member: Member, handle: asyncio.Handle) -> None:
        attempt, views = member.attempt, self._views
        if view := member.view:
            if view is not views.shown:
                member.home.run(views.show, view)
            if (generators := attempt.ledger.generators) is not streams.active():
                generators.activate()
                generators.resume_counting()
            self._blocks.begin(member)
        self._status.set_running(member.uid, [attempt.attempt])
        try:
            try:
                self.member = member
                self._run_handle(handle)
            finally:
                self.member = None
                if attempt.cancelled:
                    with attempt.session.lock:
                        raise_in(attempt.os_thread, None)
        except Stop:  # It was meant for the step, and has come just too late.
            self.member = None
        self._status.set_running(b"", [])
        self._blocks.end()
        if (view := member.view) and not attempt.ended:
            code = view.code
            if view is not code.forked or not member.home.run(code.is_as_forked):
                member.view = views.shown = member.home.run(code.present)

    def _would_disturb(self, member: Member) -> bool:
        """Whether its step would swap globals under a call that `asyncio.to_thread` is making."""
        view, other = member.view, next(iter(self._with_errands))
        if other is member or other.view is None:
            return False
        if view is not None:
            return view is not other.view
        is_usual = other.view is other.view.code.forked and other.view.code.is_shareable
        return not (is_usual and member.attempt.template.code_id == other.attempt.template.code_id)

    def _run_errand(self, member: Member, function: Callable[..., Any], *given: Any) -> Any:
        tokens = context.running.set(member.attempt), current.set(member)
        before = self._set_manner(0, member.owner)
        try:
            return function(*given[0], **given[1])
        finally:
            self._set_manner(0, before)
            context.running.reset(tokens[0])
            current.reset(tokens[1])

    def _end_errand(self, member: Member) -> None:
        member.errands -= 1
        if not member.errands:
            del self._with_errands[member]
            put_off, self._put_off = self._put_off, {}
            self._loop._ready.extend(put_off)  # type: ignore[attr-defined]
