"""Runs each callback of the event loop as the thread that has scheduled it.

asyncio runs everything, from a task's step to a socket's callback, as a `Handle` with the context
in which it was scheduled. That context names the member. So one hook covers a thread's own task and
all that it starts, and libraries need to know nothing. An *errand* is a call that a coroutine
has another OS thread make, as with `asyncio.to_thread`.
"""

import asyncio
import concurrent.futures
import contextvars
import functools
import socket
import threading
from collections.abc import Callable
from typing import Any

from dots._calls import context
from dots._errors import Stop
from dots._footprints import harmless, stand_ins
from dots._footprints.events import Observer
from dots._random import streams
from dots._slot.light import os_threads
from dots._slot.light.blocking import BlockWatch
from dots._slot.light.company import Company
from dots._slot.light.member import Member, current
from dots._slot.light.views import Views
from dots._slot.process_state import raise_in
from dots._slot.status import SlotStatus

_NO_GLOBALS = (socket.getaddrinfo, socket.getnameinfo)


class Steps:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, views: Views, company: Company,
        observer: Observer, status: SlotStatus, blocks: BlockWatch,
    ) -> None:  # fmt: skip
        self.member: Member | None = None  # The coroutine whose step is running.
        self._loop, self._views, self._status, self._blocks = loop, views, status, blocks
        self._company, self._set_manner = company, observer.set_manner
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
                self._begin_errand(member)
                end = functools.partial(loop.call_soon_threadsafe, context=contextvars.Context())
                future.add_done_callback(lambda _: end(self._end_errand, member))
            return future

        loop.set_task_factory(_new_task)
        stand_ins.after_import("anyio.to_thread", self._watch_anyio)
        asyncio.Handle._run = run  # type: ignore[method-assign, assignment]
        concurrent.futures.ThreadPoolExecutor.submit = submit_as_member  # type: ignore[method-assign]

    def stop_errands(self, member: Member) -> None:
        """For one that is cancelled."""
        with member.attempt.session.lock:
            while member.on_errands:
                raise_in(os_thread := member.on_errands.pop(), Stop)
                os_threads.cut_wait(os_thread)

    def _watch_anyio(self, module: Any) -> None:
        """It has OS threads of its own."""
        original = module.run_sync

        async def run_sync(function: Any, *args: Any, **options: Any) -> Any:
            if (member := current.get()) is None or member is not self.member:
                return await original(function, *args, **options)
            self._begin_errand(member)
            try:
                return await original(self._run_errand, member, function, args, {}, **options)
            finally:
                self._end_errand(member)

        stand_ins.replace(module, "run_sync", run_sync)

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
        """Whether its step would swap globals or generators under an errand of another thread."""
        view, other = member.view, next(iter(self._with_errands))
        if other is member or other.view is None:
            return False
        if member.needs_generators or any(x.needs_generators for x in self._with_errands):
            return True
        if view is not None:
            return view is not other.view
        is_usual = other.view is other.view.code.forked and other.view.code.is_shareable
        return not (is_usual and member.attempt.template.code_id == other.attempt.template.code_id)

    def _run_errand(self, member: Member, function: Callable[..., Any], *given: Any) -> Any:
        tokens = context.running.set(member.attempt), current.set(member)
        before, os_thread = self._set_manner(0, member.owner), threading.get_ident()
        try:
            try:
                member.on_errands.add(os_thread)
                return function(*given[0], **given[1])
            finally:
                with member.attempt.session.lock:
                    member.on_errands.discard(os_thread)
                    raise_in(os_thread, None)
        finally:
            self._set_manner(0, before)
            context.running.reset(tokens[0])
            current.reset(tokens[1])

    def _begin_errand(self, member: Member) -> None:
        self._with_errands[member], member.errands = None, member.errands + 1
        self._company.note_errand(member)

    def _end_errand(self, member: Member) -> None:
        member.errands -= 1
        if not member.errands:
            del self._with_errands[member]
            put_off, self._put_off = self._put_off, {}
            self._loop._ready.extend(put_off)  # type: ignore[attr-defined]


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """A library's task may serve a client that outlives the thread, and so is not noted."""
    task = asyncio.Task(coroutine, loop=loop, **options)
    member, code = current.get(), getattr(coroutine, "cr_code", None)
    if member and code and harmless.is_users_file(code.co_filename):
        member.tasks.add(task)
        task.add_done_callback(member.tasks.discard, context=contextvars.Context())
    return task
