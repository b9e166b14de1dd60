"""Whose turn it is in a slot. Call everything here under the slot's lock.

One thread runs at a time, and the next starts when it ends or blocks in a join. A parent whose
join is satisfied goes before any new thread. If the running one takes long, the parent resumes
beside it, or else a race whose loser shares the slot would never end.
"""

import heapq
import time
from collections import deque

from dots._code.loaded import Loaded
from dots._code.loading import Loader
from dots._threads.parent import Gate
from dots._wire import messages as m
from dots._worker.attempt import Attempt
from dots._worker.cell import Cell
from dots._worker.habitat import Habitat
from dots._worker.sharing import Sharing

_PROMPT_S = 0.005  # How long a running thread may keep a parent waiting.
_PREFETCH_WAIT_S = 0.03  # After this long with nothing new, unstarted threads are given back.
_CONFLICT_NOTICE_S = 5.0


class Turns:
    def __init__(self, cell: Cell, loader: Loader, habitat: Habitat) -> None:
        self.running: list[Attempt] = []
        self.reported_active = False
        self.disturbed: list[Attempt] = []  # For the slot to give back.
        self._cell = cell
        self._habitat = habitat
        self._loader = loader
        self._queue: list[tuple[int, int, Attempt]] = []
        self._queued_at = 0.0
        self._resumable: deque[Gate] = deque()
        self._conflicts: dict[tuple[Attempt, Attempt], tuple[str | None, float]] = {}
        self._last: Attempt | None = None

    def enqueue(self, attempt: Attempt) -> None:
        heapq.heappush(self._queue, (-attempt.assignment.depth, attempt.attempt, attempt))
        self._queued_at = time.monotonic()

    def take_queue(self) -> list[Attempt]:
        queue, self._queue = self._queue, []
        return [attempt for _, _, attempt in queue if not attempt.ended]

    def block(self, attempt: Attempt, gate: Gate) -> None:
        gate.parked = True
        attempt.gates.append(gate)
        if attempt in self.running:
            assert attempt.loaded is not None
            attempt.globals = attempt.loaded.snapshot(attempt.globals, attempt.borrowed)
            attempt.habitat = self._habitat.state()
            self.leave(attempt)

    def unblock(self, gate: Gate) -> None:
        self._resumable.append(gate)

    def leave(self, attempt: Attempt) -> None:
        if attempt in self.running:
            self.running.remove(attempt)
            attempt.seconds += time.monotonic() - attempt.running_since
            self._conflicts.clear()
            if attempt.marked and attempt.loaded:
                self._loader.forget_results(attempt.loaded)
            if attempt.sharings and not attempt.ended:
                self.check_sharings(attempt)
        while attempt.ended and attempt.sharings:
            if attempt in (sharing := attempt.sharings.pop()).members:
                sharing.leave(attempt)

    def share(self, attempt: Attempt, loaded: Loaded) -> None:
        """For a thread that starts on a copy of the globals that blocked ones have too."""
        first = loaded.users[0]
        sharing = next((x for x in first.sharings if x.takes_turns() and x.members), None)
        if sharing is None:
            sharing = Sharing(loaded.users[:-1], loaded.shared_by_users(), guest=None)
            for each in sharing.members:
                each.sharings.append(sharing)
        sharing.members.append(attempt)
        attempt.sharings.append(sharing)

    def check_sharings(self, attempt: Attempt) -> None:
        attempt.sharings = [each for each in attempt.sharings if attempt in each.members]
        for sharing in attempt.sharings:
            if names := sharing.changed():
                self._loader.changed |= names
                self.disturbed += sharing.disturbed_by(attempt)
                sharing.members.clear()

    def advance(self, out: list[m.Message]) -> Attempt | None:
        """Resumes parents that may go on. Returns an attempt for the caller to start, if any."""
        now, starting = time.monotonic(), None
        while self._resumable and not self.running:
            self._resume(self._resumable.popleft(), now)
        if self._resumable and now - self.running[0].running_since >= _PROMPT_S:
            for gate in list(self._resumable):
                if not self._must_wait(gate, now, out):
                    self._resumable.remove(gate)
                    self._resume(gate, now)
        while self._queue and not self.running:
            if not (attempt := heapq.heappop(self._queue)[2]).ended:
                starting = attempt
                attempt.started = self.reported_active = True
                self._enter(attempt, now)
                out.append(m.Started(attempt.attempt))
        if bool(self.running) != self.reported_active:
            self.reported_active = bool(self.running)
            out.append(m.Active(self.reported_active))
        uid = self.running[-1].assignment.call.uid if self.running else b""
        self._cell.set_running(uid, [attempt.attempt for attempt in reversed(self.running)])
        return starting

    def has_queue(self) -> bool:
        return bool(self._queue)

    def overdue(self) -> bool:
        """Whether unstarted threads have waited so long that another slot should have them."""
        return self.has_queue() and time.monotonic() - self._queued_at > _PREFETCH_WAIT_S

    def next_check_s(self) -> float:
        return _PROMPT_S if self._resumable else _PREFETCH_WAIT_S if self._queue else 1.0

    def _enter(self, attempt: Attempt, now: float) -> None:
        self.running.append(attempt)
        attempt.running_since = now
        self._last = attempt

    def _resume(self, gate: Gate, now: float) -> None:
        attempt = gate.parent
        assert isinstance(attempt, Attempt) and attempt.loaded is not None
        attempt.gates.remove(gate)
        if not attempt.ended:
            if self._last is not attempt or attempt.borrowed:
                self._restore(attempt, strict=gate.strict)
            if not attempt.gates:
                self._enter(attempt, now)
        gate.latch.release()

    def _restore(self, attempt: Attempt, *, strict: bool) -> None:
        loaded, saved = attempt.loaded, attempt.globals
        assert loaded is not None and saved is not None and attempt.habitat is not None
        beside = {each: each.loaded for each in self.running if each.loaded}
        if not beside:
            self._loader.make_way(loaded)
        for other, its in beside.items():
            if values := loaded.in_common(saved, its, strict=strict):
                sharing = Sharing([attempt, other], values, guest=attempt)
                attempt.sharings.append(sharing)
                other.sharings.append(sharing)
        attempt.borrowed = loaded.restore(saved, list(beside.values()), strict=strict)
        self._loader.enter(loaded)
        if not beside:
            self._habitat.resume(attempt.habitat)
        self._last = attempt

    def _must_wait(self, gate: Gate, now: float, out: list[m.Message]) -> bool:
        """A wrong answer is worse than a late one, so a parent never resumes on wrong globals."""
        attempt = gate.parent
        assert isinstance(attempt, Attempt) and attempt.loaded is not None
        for other in self.running:
            if other.loaded is None:
                return True
            if (attempt, other) not in self._conflicts:
                assert attempt.globals is not None
                name = attempt.loaded.conflict(attempt.globals, other.loaded, strict=gate.strict)
                name = name or self._habitat.conflict(attempt.habitat)
                self._conflicts[attempt, other] = name, now + _CONFLICT_NOTICE_S
            name, notice_at = self._conflicts[attempt, other]
            if name is not None:
                if now > notice_at:
                    self._conflicts[attempt, other] = name, float("inf")
                    text = (
                        f"{attempt.function} waits for {other.function} to end or join, as they "
                        f"share a slot and need different values of {name}; pass it as an argument "
                        "instead"
                    )
                    out.append(m.Output(m.Stream.NOTICE, text.encode()))
                return True
        return False
