"""Names a coroutine that keeps the event loop from the others, as `time.sleep` would.

A step may be slow through no fault of its own: it may import a library, meet a full collection, or
lose its core for a moment. So the first two are excused, and a function is named only if its slow
steps add up, and are not rare among its calls.
"""

import gc
import os
import sys
import time
from collections import Counter
from collections.abc import Callable

from dots._footprints import harmless
from dots._slot.light.member import Member

_SLOW_S = 0.04
_LONG_S = 0.4
_RARE = 10  # Fewer slow steps than one for so many calls.


class BlockWatch:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self.calls: Counter[str] = Counter()  # By function, as are the next two.
        self._slow_steps: Counter[str] = Counter()
        self._slow_s: dict[str, float] = {}
        self._notify = notify
        self._named: set[str] = set()
        self._member: Member | None = None
        self._since, self._modules, self._collections, self._line = 0.0, 0, 0, ""
        gc.callbacks.append(self._note_collection)

    def begin(self, member: Member) -> None:
        self._since, self._modules, self._line = time.monotonic(), len(sys.modules), ""
        self._member = member

    def end(self) -> None:
        member, self._member = self._member, None
        if member and (seconds := time.monotonic() - self._since) > _SLOW_S and self._is_own():
            function = member.attempt.template.function
            self._slow_steps[function] += 1
            self._slow_s[function] = total_s = self._slow_s.get(function, 0.0) + seconds
            is_usual = self._slow_steps[function] * _RARE >= self.calls[function]
            if (total_s > _LONG_S and is_usual) or seconds > 2 * _LONG_S:
                self._name(function)

    def running_s(self, now: float) -> float:
        return now - self._since if self._member else 0.0

    def look(self, now: float) -> None:
        """Finds the line at which a slow step is. Another OS thread calls this."""
        if (member := self._member) is None or now - self._since < _SLOW_S:
            return
        frame, line = sys._current_frames().get(member.attempt.os_thread), ""
        while frame:
            file = frame.f_code.co_filename
            if file.startswith("<frozen importlib"):
                self._modules = -1
            elif not line and harmless.is_users_file(file):
                line = f" at {os.path.basename(file)}:{frame.f_lineno}"
            frame = frame.f_back
        self._line = line
        if now - self._since > 4 * _LONG_S and self._is_own() and member is self._member:
            self._name(member.attempt.template.function)

    def _is_own(self) -> bool:
        return self._modules == len(sys.modules)

    def _note_collection(self, _phase: str, details: dict[str, int]) -> None:
        if details["generation"] == 2:
            self._since = time.monotonic()

    def _name(self, function: str) -> None:
        if function not in self._named:
            self._named.add(function)
            self._notify(
                f"{function} blocks its event loop{self._line}, so its other calls stand still "
                "meanwhile; use `await` there, or asyncio.to_thread, or fork that part as a plain "
                "function, with cores=0 if it only waits"
            )
