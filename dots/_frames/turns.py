"""A slot's attempts, and whose turn it is.

One thread runs at a time, and the next starts when it ends or blocks in a join. A parent whose
join is satisfied goes before any new thread. If the running one takes long, the parent resumes
beside it, or else a race whose loser shares the slot would never end.

An attempt at a chunk is split before anything else happens to it: a fork, a cancel, its end, a new
connection, or 50 ms. From then on it is the thread of the call that was running, if there was one.

Light threads take no turns. Each starts as it arrives, and runs beside the others.
"""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, Generic, Protocol, TypeVar

from msgspec.structs import replace

from dots._frames.chunks import RunningChunk
from dots._frames.client import Client, PendingRequest, Send
from dots._frames.frames import Parent, Waiter
from dots._protocol import limits
from dots._protocol import messages as m

P = TypeVar("P", bound=Parent)
P_contra = TypeVar("P_contra", bound=Parent, contravariant=True)

_PROMPT_S = 0.005  # How long a running thread may keep a parent waiting.
_PREFETCH_WAIT_S = 0.03  # After this long with nothing new, unstarted threads are given back.
_BRIEF_S = 0.0003  # The results of such threads go in batches, while more are queued.
_CONFLICT_NOTICE_S = 5.0
_MOVABLE_S = 1.0  # The most of its own work that a blocked parent repeats, to leave a worker.


class Process(Protocol[P]):
    """What the turns need of the process in which the attempts run."""

    def admit(self, assignment: m.Assignment, chunk: RunningChunk | None) -> P: ...

    def close_chunk(self, attempt: P, running: m.Call | None) -> m.Footprint:
        """It goes on as that call alone. Returns the footprint of each call that has ended."""

    def pause(self, attempt: P) -> None:
        """It has stopped running, to wait."""

    def resume(self, attempt: P, beside: list[P], *, strict: bool, displaced: bool) -> None:
        """`displaced` says that another has run since it paused."""

    def conflict(self, attempt: P, running: P, *, strict: bool) -> str | None:
        """What keeps it from resuming beside that one. Empty if it is too early to tell."""

    def interrupt(self, attempt: P, waiters: list[Waiter]) -> None:
        """It has been cancelled."""

    def show(self, running: list[P]) -> None:
        """For the supervisor. The one that started or resumed last comes last."""


class Overlap(Protocol[P_contra]):
    """What runs a slot's light threads."""

    def arrive(self, attempt: P_contra) -> None: ...

    def interrupt(self, attempt: P_contra, waiters: list[Waiter]) -> None: ...


class _Turn(Generic[P]):
    def __init__(self, assignment: m.Assignment, process: Process[P]) -> None:
        self.chunk = RunningChunk(assignment) if assignment.is_chunk() else None
        self.assignment, self.attempt = assignment, process.admit(assignment, self.chunk)
        self.split: m.Split | None = None  # Kept until the Commander acknowledges its end.
        self.parted: m.Parted | None = None
        self.started = False
        self.since = self.seconds = 0.0  # Of running.
        self.waiters: list[Waiter] = []  # One for each of its OS threads that is blocked.
        self.done: m.Done | None = None  # Kept as long.
        self.joins = 0  # Its waits for other threads, if it has a place at a gate.


class Turns(Generic[P]):
    """Follow any events with `advance`, which sends what they have led to."""

    def __init__(self, worker: m.WorkerInfo, send: Send) -> None:
        self.process: Process[P]  # For the driver to set.
        self.overlap: Overlap[P]  # Likewise, in a light slot.
        self.client = Client(self._send)
        self.job: m.JobInfo | None = None
        self.running: list[P] = []
        self._worker, self._transmit, self._cores = worker, send, 1
        self._patience_s = _PREFETCH_WAIT_S + 2 * limits.AHEAD_TRIPS * worker.delay_s
        self._share: m.Share | None = None
        self._turns: dict[int, _Turn[P]] = {}
        self._queue: list[tuple[int, int, _Turn[P]]] = []
        self._queued_at = 0.0
        self._parked: dict[Waiter, _Turn[P]] = {}
        self._resumable: deque[Waiter] = deque()
        self._conflicts: dict[tuple[P, P], tuple[str | None, float]] = {}
        self._last: P | None = None
        self._with_chunk: _Turn[P] | None = None  # The one that is running, if it has a chunk.
        self._reported_active = self._retired = False
        self._limited_calls = 0  # Those started that have a `calls_per_slot`.
        self._brief = False  # A brief thread has just ended.
        self._out: list[m.Message] = []
        self._unannounced: list[m.Message] = []

    def greeting(self, now: float, outputs: Iterable[m.Message] = ()) -> list[m.Message]:
        self._unannounced.clear()
        self._take_queue()
        self._reported_active = bool(self.running)
        turns = list(self._turns.values())
        for each in turns:
            self._split(each, now)
        threads = [each for each in turns if not each.split or each.split.running]
        return [
            m.SlotHello(self._worker, self.job, self._cores, self._share),
            m.Active(self._reported_active),
            *[m.Retiring()] * self._retired,
            *(m.Resume(each.assignment, each.attempt.cancelled) for each in threads),
            *(m.Timing(x.assignment.attempt) for x in turns if x.assignment.template.timeout_s),
            *(m.Joining(each.assignment.attempt) for each in turns if each.joins),
            *outputs,
            *(each.split for each in turns if each.split),
            *(each.parted for each in turns if each.parted and not each.done),
            *self.client.declarations(),
            *(each.done for each in turns if each.done),
        ]

    def receive(self, message: m.Message, now: float) -> None:
        if type(message) is m.Run and not message.assignment.template.cores:
            self._start_light(message.assignment, now)
        elif type(message) is m.Run:
            given = message.assignment
            turn = self._turns[given.attempt] = _Turn(given, self.process)
            heapq.heappush(self._queue, (-given.depth, given.attempt, turn))
            self._queued_at = now
        elif type(message) is m.Acked:
            self._turns.pop(message.attempt, None)
        elif type(message) is m.Cancel:
            chunk = (turn := self._turns.get(message.attempt)) and turn.chunk  # type: ignore[assignment]
            if not message.calls:
                self._cancel(message.attempt, now)
            elif chunk and chunk.cancel(message.calls):
                self.split(turn.attempt, now)  # The Commander then cancels that thread.
        elif type(message) is m.Lost:
            if member := self._turns.get(message.attempt):
                member.attempt.lost_ranks |= set(message.ranks)
        elif type(message) is m.Serve:
            self.job, self._cores, self._share = message.job, message.cores, message.share
        else:
            if type(message) is m.Ping and self.client.draining:
                self._out.append(self._movable())
            self.client.receive(message)

    def split(self, attempt: P, now: float) -> None:
        """Ends its chunk, if it still has one."""
        if message := self._split(self._turns[attempt.attempt], now):
            self.client.send([message])

    def threads(self) -> list[P]:
        """The attempts that have started and not ended, and are no chunks."""
        turns = self._turns.values()
        return [x.attempt for x in turns if x.started and not (x.chunk or x.attempt.ended)]

    def note_footprint(self, attempt: P, footprint: m.Footprint, *, soon: bool = False) -> None:
        """Tells the Commander if equal forks can no longer share the thread."""
        turn = self._turns[attempt.attempt]
        if footprint.is_personal() and not (turn.parted and turn.parted.footprint == footprint):
            turn.parted = m.Parted(attempt.attempt, footprint)
            (self.client.send_soon if soon else self.client.send)([turn.parted])

    def block(self, waiter: Waiter, now: float) -> None:
        """Gives up the slot. The waiter is woken once it is open and its turn has come."""
        turn = self._parked[waiter] = self._turns[waiter.parent.attempt]
        waiter.park(self._resumable)
        turn.waiters.append(waiter)
        if self._leave(turn, now):
            self.process.pause(turn.attempt)

    def wait_beside(self, waiter: Waiter) -> list[Waiter]:
        """Has a light thread's cancel open the waiter. Returns the list to take it out of."""
        (waiters := self._turns[waiter.parent.attempt].waiters).append(waiter)
        return waiters

    def begin_join(self, attempt: P, now: float) -> None:
        """Offers its place at its gate, which is taken only if its own forks may need it."""
        turn = self._turns[attempt.attempt]
        turn.joins += 1
        if turn.joins == 1:
            turn.seconds += 0.0 if self._cores else now - turn.since
            self.client.send_soon([m.Joining(attempt.attempt)])

    def end_join(self, attempt: P, waiter: Waiter, now: float) -> None:
        """Opens the waiter once the attempt has its place again."""
        if turn := self._turns.get(attempt.attempt):
            turn.joins -= 1
            turn.since = turn.since if self._cores else now
        if turn is None or turn.joins or attempt.cancelled or attempt.ended:
            return waiter.open()
        number = self.client.new_number()
        self.client.ask(PendingRequest(number, m.Rejoin(number, attempt.attempt), waiter.open))

    def end(
        self,
        attempt: P,
        outcome: m.Outcome,
        now: float,
        *,
        stateful: bool,
        span: tuple[float, float],
        **more: Any,
    ) -> None:
        """`span` is from its start to its end, by the wall clock. `more` goes into its `Done`."""
        turn, attempt.ended = self._turns[attempt.attempt], True
        self._out += filter(None, [self._split(turn, now)])
        self._leave(turn, now)
        if attempt.children:
            self.client.cancel(list(attempt.children))
        for waiter in turn.waiters:
            waiter.open()
        if attempt.cancelled:
            del self._turns[attempt.attempt]
            self._out.append(m.Stopped(attempt.attempt))
        else:
            seconds = turn.seconds + (0.0 if self._cores or turn.joins else now - turn.since)
            turn.done = m.Done(attempt.attempt, outcome, seconds, stateful, *span, **more)
            self._out.append(turn.done)
            self._brief = turn.seconds < _BRIEF_S and not turn.split

    def give_back(self, attempts: Iterable[P], now: float) -> None:
        """Stops attempts that cannot go on, so that they run anew."""
        if numbers := tuple({x.attempt: 0 for x in attempts if not (x.cancelled or x.ended)}):
            self._out.append(m.GivenBack(numbers))
            for number in numbers:
                self._cancel(number, now)

    def retire(self) -> None:
        """Its process is no longer fit for a new thread."""
        self._retired = True
        self._out.append(m.Retiring())

    def advance(self, now: float) -> P | None:
        """Resumes parents that may go on. Returns an attempt for the caller to start, if any."""
        if (turn := self._with_chunk) and now - turn.since >= limits.SPLIT_S:
            self.split(turn.attempt, now)
        waited = self._queue and (self._retired or now - self._queued_at > self._patience_s)
        if waited and (numbers := self._take_queue()):  # Another slot should have them.
            self._out.append(m.GivenBack(numbers))
        if self._resumable:
            self._resume_parents(now)
        starting = None
        full = len(self._parked) >= limits.BLOCKED_PARENTS
        if full and not self.running and (numbers := self._take_queue(only_ahead=True)):
            self._out.append(m.GivenBack(numbers))
        while self._queue and not self.running:
            if not (turn := heapq.heappop(self._queue)[2]).attempt.ended:
                starting = turn.attempt
                turn.started = self._reported_active = True
                self._enter(turn, now)
                self._with_chunk = turn if turn.chunk else None
                self._out.append(m.Started(starting.attempt))
                if most := turn.assignment.template.calls_per_slot:
                    self._limited_calls += 1
                    if self._limited_calls >= most:
                        self.retire()
        if bool(self.running) != self._reported_active:
            self._reported_active = bool(self.running)
            self._out.append(m.Active(self._reported_active))
        self.process.show(self.running)
        self.client.saturated = bool(self._queue)
        if self.client.deferred:
            self.client.flush()
        out, self._out, brief, self._brief = self._out, [], self._brief, False
        if starting and len(out) == 1 == len(self._turns) and not self._unannounced:
            self._unannounced = out  # The Commander counts a slot with one thread as busy.
        elif starting and self._queue and brief:
            self.client.send_soon(out)  # The next `advance` is due in any case.
        elif out:
            self.client.send(out)
        else:
            self.client.flush()
        return starting

    def has_blocked(self) -> bool:
        return bool(self._parked)

    def has_queue(self) -> bool:
        return bool(self._queue)

    def next_check_s(self) -> float:
        """How soon `advance` is due again, even with no event."""
        if self._resumable:
            return _PROMPT_S
        return _PREFETCH_WAIT_S if self._queue or self._with_chunk else math.inf

    def _start_light(self, given: m.Assignment, now: float) -> None:
        if self._retired:
            self._out.append(m.GivenBack((given.attempt,)))
            return
        turn = self._turns[given.attempt] = _Turn(given, self.process)
        turn.started, turn.since = True, now
        self.overlap.arrive(turn.attempt)

    def _split(self, turn: _Turn[P], now: float) -> m.Split | None:
        if (chunk := turn.chunk) is None:
            return None
        turn.chunk = self._with_chunk = None
        footprint = self.process.close_chunk(turn.attempt, chunk.running)
        turn.split = chunk.split(footprint, self.job, now)
        turn.since += turn.split.seconds
        if chunk.running:
            turn.assignment = replace(turn.assignment, calls=[chunk.running])
        return turn.split

    def _send(self, batch: Sequence[m.Message]) -> None:
        if self._unannounced:
            batch, self._unannounced = [*self._unannounced, *batch], []
        self._transmit(batch)

    def _take_queue(self, *, only_ahead: bool = False) -> tuple[int, ...]:
        queue, self._queue = self._queue, []
        if only_ahead:
            self._queue = sorted(each for each in queue if not each[2].assignment.ahead)
            queue = [each for each in queue if each[2].assignment.ahead]
        numbers = tuple(number for _, number, turn in queue if not turn.attempt.ended)
        for number in numbers:
            del self._turns[number]
        return numbers

    def _movable(self) -> m.Movable:
        """Their children are replayed or carry on. A per-context one's might have to run again."""
        return m.Movable(
            tuple(
                number
                for number, each in self._turns.items()
                if each.waiters and each.seconds < _MOVABLE_S and not each.attempt.per_context
                if self._cores and not each.assignment.calls[0].gang_rank
            )
        )

    def _cancel(self, number: int, now: float) -> None:
        turn = self._turns.get(number)
        if turn is None or turn.attempt.ended or not turn.started:
            if turn is not None:
                turn.attempt.ended = True
                del self._turns[number]
            self._out.append(m.Stopped(number))
        elif not turn.attempt.cancelled:
            self.split(turn.attempt, now)
            turn.attempt.cancelled = True
            (self.process if self._cores else self.overlap).interrupt(turn.attempt, turn.waiters)
            for waiter in turn.waiters:
                waiter.open()

    def _enter(self, turn: _Turn[P], now: float) -> None:
        self.running.append(turn.attempt)
        turn.since, self._last = now, turn.attempt

    def _leave(self, turn: _Turn[P], now: float) -> bool:
        if was_running := turn.attempt in self.running:
            self.running.remove(turn.attempt)
            turn.seconds += now - turn.since
            self._conflicts.clear()
        return was_running

    def _resume_parents(self, now: float) -> None:
        while self._resumable and not self.running:
            self._resume(self._resumable.popleft(), now)
        if self._resumable and now - self._turns[self.running[0].attempt].since >= _PROMPT_S:
            for waiter in list(self._resumable):
                if not self._must_wait(waiter, now):
                    self._resumable.remove(waiter)
                    self._resume(waiter, now)

    def _resume(self, waiter: Waiter, now: float) -> None:
        turn = self._parked.pop(waiter)
        turn.waiters.remove(waiter)
        if not (attempt := turn.attempt).ended:
            displaced, self._last = self._last is not attempt, attempt
            self.process.resume(attempt, self.running, strict=waiter.strict, displaced=displaced)
            if not turn.waiters:
                self._enter(turn, now)
        waiter.wake()

    def _must_wait(self, waiter: Waiter, now: float) -> bool:
        """A wrong answer is worse than a late one, so a parent never resumes on wrong globals."""
        attempt = self._parked[waiter].attempt
        for other in self.running:
            if (attempt, other) not in self._conflicts:
                if (name := self.process.conflict(attempt, other, strict=waiter.strict)) == "":
                    return True
                self._conflicts[attempt, other] = name, now + _CONFLICT_NOTICE_S
            name, notice_at = self._conflicts[attempt, other]
            if name is not None:
                if now > notice_at:
                    self._conflicts[attempt, other] = name, math.inf
                    text = (
                        f"{attempt.address.function} waits for {other.address.function} to end or "
                        f"join, as they share a slot and need different values of {name}; pass it "
                        "as an argument instead"
                    )
                    self._out.append(m.Output(m.Stream.NOTICE, text.encode()))
                return True
        return False
