"""Runs one attempt at a light thread. All but a blocking call itself happens on the event loop."""

import asyncio
import contextvars
import threading
from typing import Any

from dots._calls.joining import join_children
from dots._code.loaded import LoadedCode
from dots._errors import DotsError, Stop
from dots._footprints import events as e
from dots._protocol import messages as m
from dots._slot import leftovers
from dots._slot.execution import Execution
from dots._slot.light.blocking import BlockWatch
from dots._slot.light.company import Company
from dots._slot.light.joins import Joins, settling
from dots._slot.light.member import Member
from dots._slot.light.os_threads import OsThreads
from dots._slot.process_state import raise_in
from dots._values.pickling import pack_result


class LightExecution(Execution):
    def __init__(
        self, member: Member, company: Company, joins: Joins, pool: OsThreads, blocks: BlockWatch
    ) -> None:
        super().__init__(member.attempt, company)
        self._member, self._company, self._joins = member, company, joins
        self._pool, self._blocks = pool, blocks

    async def run_beside(self) -> m.Outcome:
        self._enter()
        try:
            try:
                return await self._run_beside()
            finally:
                self._leave()
        except BaseException as error:
            return self._ended_by(error)

    async def _run_beside(self) -> m.Outcome:
        attempt = self._attempt
        self._leave()
        if isinstance(ready := self._prepare(), m.Outcome):
            return ready
        loaded, _, args, kwargs = ready
        self._begin(loaded, None)
        call = self._call_on_loop if self._member.is_coroutine else self._call_on_os_thread
        try:
            try:
                result = await call(loaded, args, kwargs)
            finally:
                self._company.check(self._member)
        except Exception as error:
            self._check_causes()
            self._note_call(error, loaded)
            raise
        name, store = self._template.function, attempt.session.store
        return self._returned(loaded, pack_result(result, name, store, attempt.identity_objects))

    async def _call_on_loop(self, loaded: LoadedCode, args: Any, kwargs: Any) -> Any:
        member, attempt = self._member, self._attempt
        self._blocks.calls[self._template.function] += 1
        self._blocks.begin(member)
        try:
            member.is_calling = True
            result = await loaded.function(*args, **kwargs)
            if attempt.children or attempt.owed:
                await self._joins.join_children(attempt)
            return result
        finally:
            member.is_calling = False
            self._blocks.end()

    async def _call_on_os_thread(self, loaded: LoadedCode, args: Any, kwargs: Any) -> Any:
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        own, results, errors = contextvars.copy_context(), [], []

        def work() -> None:
            try:
                results.append(own.run(self._call_here, loaded, args, kwargs))
            except BaseException as error:
                while True:
                    try:  # A second Stop may be on its way, and would end this OS thread.
                        self._take_back_interrupts()
                        break
                    except Stop:
                        continue
                errors.append(error)
                leftovers.release_logging()
            settling(ended)()

        self._company.let_os_thread_run(self._member)
        try:
            self._pool.run(work)
        except RuntimeError:
            raise DotsError(
                f"worker {self._attempt.equipment.worker.name} cannot start an OS thread for "
                f"{self._template.function} beside the {threading.active_count()} of its slot; "
                "lower its concurrency, or raise `ulimit -v` or `ulimit -u`"
            ) from None
        await ended
        if errors:
            raise errors.pop()
        return results[0]

    def _take_back_interrupts(self) -> None:
        with self._attempt.session.lock:
            self._attempt.interruptible = None
            raise_in(threading.get_ident(), None)

    def _call_here(self, loaded: LoadedCode, args: Any, kwargs: Any) -> Any:
        attempt, view = self._attempt, self._member.view
        assert view is not None
        e.observers[0].set_manner(0, self._member.owner)
        for each in view.code.per_os_thread:
            each.set(each.value)
        try:
            with attempt.session.lock:
                attempt.check()
                attempt.interruptible = attempt.os_thread = threading.get_ident()
            result = loaded.function(*args, **kwargs)
            join_children(attempt)
            return result
        finally:
            self._leave()
