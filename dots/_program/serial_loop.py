"""Runs coroutines for `DOTS_SERIAL=1`, each to its end at its fork, and all on one event loop.

A client belongs to the loop on which it was first used, so a fork within a coroutine cannot have
a loop of its own. asyncio refuses to be entered twice, and so this turns the loop by hand, with
what the outer run was doing set aside meanwhile.
"""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any

from dots._slot.light.caches import close_all


class SerialLoop:
    def __init__(self) -> None:
        self._loop: Any = asyncio.new_event_loop()

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        loop, outer = self._loop, asyncio._get_running_loop()
        if outer_task := outer and asyncio.current_task(outer):
            asyncio._leave_task(outer, outer_task)
        ready = list(loop._ready)
        loop._ready.clear()
        asyncio._set_running_loop(loop)
        try:
            task = loop.create_task(coroutine)
            while not task.done():
                loop._run_once()
            return task.result()
        finally:
            loop._ready.extendleft(reversed(ready))
            asyncio._set_running_loop(outer)
            if outer_task:
                asyncio._enter_task(outer, outer_task)  # type: ignore[arg-type]

    def close(self, kept: Iterable[object]) -> None:
        self.run(close_all(kept))
        self._loop.close()
