"""All that the scheduler knows. None of it is stored: peers declare it again after a restart.

A `Job` has `Thread`s, and a `Worker` has `Slot`s on which those are placed. A `Claim` ties a thread
to each parent that wants it, so equal forks are one thread with several claims. The other modules
of the scheduler are functions over these records.
"""

from __future__ import annotations

import enum
import heapq
import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from xxhash import xxh3_128_digest

from dots._protocol.control import JobState
from dots._protocol.messages import (
    NO_POLICY,
    NOTHING,
    Broadcast,
    Call,
    Exchange,
    Footprint,
    Fork,
    JobInfo,
    Kill,
    Message,
    Outcome,
    Output,
    Recorded,
    Resources,
    Reused,
    Share,
    Stream,
    Suspect,
    Template,
    Variables,
    WorkerInfo,
)
from dots_commander.scheduler import gates
from dots_commander.scheduler.activity import Activity, Departure, Failure
from dots_commander.scheduler.costs import Branch, Cost
from dots_commander.scheduler.effects import Effects
from dots_commander.scheduler.gates import Gate, StartLog
from dots_commander.scheduler.speeds import CostEstimate
from dots_commander.scheduler.timeline import Lane

EPOCH_SHIFT = 36  # An attempt is the epoch, shifted by this, plus a counter.

Class = tuple[object, ...]  # Of needs. Empty for the usual ones.


class Phase(enum.Enum):
    LOOKUP = enum.auto()  # The history may have its result.
    HELD = enum.auto()  # Its slot may be about to return, or the holder of its inputs to be free.
    FOLLOWING = enum.auto()  # Waits for an equal thread that a killed program left running.
    GATHERING = enum.auto()  # Waits for the rest of its gang, and for slots for them all.
    RESTING = enum.auto()  # Waits to retry.
    READY = enum.auto()
    PLACED = enum.auto()  # On a slot: prefetched, running or blocked.
    DONE = enum.auto()  # Keeps an unrecorded outcome for an owner that is away.
    GONE = enum.auto()


@dataclass(eq=False, slots=True)
class Claim:
    """An owner's interest in a thread. A thread with no claim is cancelled.

    When the owner's process is lost the claim lapses: it keeps the thread alive for a grace
    period, in which the owner can return, or rerun and fork the same thread again.
    """

    owner: Thread | Job
    thread: Thread
    fork: int
    peer: bytes | None  # Who gets the outcome. None for a lapsed claim, and for a follower's.
    # The fork itself, if it only shares the thread or is a chunk, as it may have to start afresh.
    message: Fork | None = None
    came_at: int = 0  # The last attempt that had begun when it came to share the thread.
    takes_over: bool = False  # It came when all earlier claims had lapsed.
    expires_at: float | None = None


@dataclass(eq=False, slots=True)
class Thread:
    """One call, or else a chunk of calls; see chunks.py."""

    job: Job
    template: Template
    call: Call  # Of a chunk, the one that came first.
    depth: int  # Always above that of each owner, which rules out cycles.
    phase: Phase = Phase.LOOKUP
    owners: dict[Claim, None] = field(default_factory=dict)
    forks: dict[int, Claim] = field(default_factory=dict)
    rows: dict[int, Call] = field(default_factory=dict)  # Of a chunk, by number.
    whole: Claim | None = None  # The parent's claim on all of a chunk.
    uid: bytes = b""
    lapsed: dict[Claim, None] | None = None
    scopes: set[bytes] | None = None  # The explicit checkpoints that it holds.
    slot: Slot | None = None
    attempt: int = 0
    failures: int = 0
    crashes: int = 0
    displacements: int = 0  # Times that it lost its slot through another thread's fault.
    rerun: bool = False  # An earlier attempt may have forked.
    disturbed: bool = False  # An earlier attempt was lost, perhaps through an inline fork.
    pressing: bool = False  # See crowding.py.
    checking: bool = False  # The blobs of its recorded result are being checked.
    again: bool = False
    recovering: bool = False  # Its parent forks it again after a loss, so a replay is no reuse.
    outcome: Outcome | None = None
    told: int | None = None  # The attempt that last got that outcome.
    recorded: Recorded | None = None  # For a slot to check.
    verify: bool = False  # It runs even if that holds.
    parent: int = 0  # The attempt that forked it first.
    arrival: int = 0  # Names its present entry in a queue.
    cores: int = 0  # Kept for it. More than it asks for, if it has run out of memory.
    oversized: bool = False  # No worker could hold it.
    placed_at: float = 0.0
    held_until: float = 0.0  # For a worker that has its inputs, its slot, or a check of imports.
    work_s: float = 0.0  # What it and the threads that it forked first took to compute.
    # These five are only for people to see; see accounts.py.
    payer: Job = field(init=False)
    branch: Branch | None = None
    booked_s: float = 0.0  # Of its present attempt, ahead of the slot's own word.
    failure: Failure | None = None
    inherited_s: float | None = None  # The work that the twin had done when it began to follow.
    footprint: Footprint = NOTHING  # As far as it decides who may share it; see parting.py.
    why: str = ""  # What has kept its recorded result from being reused.
    gate: Gate | None = None  # At which it waits, or has its place.

    def __post_init__(self) -> None:
        self.cores, self.uid = self.template.cores, self.call.uid(self.template)
        self.payer = self.job

    def spend(self, own_s: float, calls: int = 0) -> Cost:
        costs = self.payer.activity.account.costs
        return costs.spend(self.template.function, self.branch, calls, own_s)

    @property
    def is_chunk(self) -> bool:
        return self.whole is not None

    def calls(self) -> list[Call]:
        return list(self.rows.values()) if self.whole else [self.call]

    def row_named(self, uid: bytes) -> Call:
        name = uid[:16]
        return next(each for each in self.rows.values() if (each.name or each.key) == name)

    def blobs(self) -> tuple[bytes, ...]:
        """The calls of a chunk have none of their own."""
        return self.template.code.blobs + self.call.blobs

    def is_recordable(self) -> bool:
        return self.template.recordable and not self.template.is_stage

    def size_class(self) -> Class:
        """Amounts within a factor of two wait in one queue, so that there are few to look at."""
        gate = self.gate if self.gate and self.template.is_limited() else None
        if self.cores == 1 and not (self.template.resources or self.oversized or gate):
            return ()
        amounts = [(name, math.frexp(amount)[1]) for name, amount in self.template.resources]
        return self.cores, self.oversized, gate, *amounts

    def wanted(self) -> bool:
        return any(claim.expires_at is None for claim in self.owners)


@dataclass(eq=False, slots=True)
class Gang:
    job: Job
    id: bytes
    size: int
    since: float = 0.0  # When the last member arrived.
    arrived: set[int] = field(default_factory=set)
    members: dict[int, Thread] = field(default_factory=dict)  # Those that have not ended, by rank.
    lost: list[int] = field(default_factory=list)
    offers: dict[int, tuple[bytes, Exchange]] = field(default_factory=dict)  # With their slots.


class Run(NamedTuple):
    """What the history says of a job's command."""

    jobs: frozenset[bytes] = frozenset()  # The others, since the last that ended a run.
    seen_at: float = 0.0  # The last activity of those.
    failed: frozenset[bytes] = frozenset()  # Those of the run before, if a network call failed.


# (priority, order of arrival, thread). Entries that are out of date are skipped.
Queue = list[tuple[int, int, Thread]]


@dataclass(eq=False, slots=True)
class Job:
    info: JobInfo
    activity: Activity
    ending: tuple[JobState, float] | None = None
    expires_at: float | None = None  # Set while the program is away.
    threads: dict[bytes, Thread] = field(default_factory=dict)  # By uid, for each call of a chunk.
    forks: dict[int, Claim] = field(default_factory=dict)
    lapsed: dict[Claim, None] | None = None
    scopes: set[bytes] | None = None
    queues: dict[Class, Queue] = field(default_factory=dict)
    gangs: dict[bytes, Gang] = field(default_factory=dict)
    slots: dict[Slot, None] = field(default_factory=dict)
    busy: int = 0
    asks_for_cards: bool = False
    losses: int = 0  # Of attempts that had started.
    left_on: dict[bytes, list[bytes]] = field(default_factory=dict)  # Threads' uids, by lost slot.
    unsuited: dict[bytes, str] = field(default_factory=dict)  # Workers, by id, and why.
    longest_delay_s: float = 0.0  # Of the workers that it has used.
    suspects: Counter[Suspect] = field(default_factory=Counter)  # With their crashes so far.
    turn: int = 0  # When it last got a slot.
    estimates: dict[str, CostEstimate] = field(default_factory=dict)  # By function.
    forgotten: set[str] = field(default_factory=set)
    callers: set[tuple[str, str]] = field(default_factory=set)  # Noted, with their callees.
    said: set[str] = field(default_factory=set)
    stalled_since: dict[Class, float] = field(default_factory=dict)
    heir: bytes | None = None  # The rerun that gets this abandoned job's output.
    listeners: dict[str, dict[bytes, None]] = field(default_factory=dict)  # By topic.
    recent: dict[str, deque[Broadcast]] = field(default_factory=dict)
    allowance_bytes: int = 0
    allowance_until: float = 0.0
    idle_slots: int = 0
    reused: Reused = field(default_factory=lambda: Reused(0, 0))  # Not yet told.
    unshown_bytes: int = 0  # Of output that its program has been sent.
    paced: list[tuple[bytes, int]] = field(default_factory=list)  # Requests that wait for that.
    changes: Counter[str] = field(default_factory=Counter)  # Noted, by function.
    failing: set[str] = field(default_factory=set)  # Functions whose failure is noted.
    computing: dict[str, set[bytes]] = field(default_factory=dict)  # Noted recipes, likewise.
    run: Run | None = None  # Once that is needed.
    refusal: str = ""  # Why it must stop at the end of this turn.
    had_failure: bool = False  # Of a call over the network.
    live: set[str] = field(default_factory=set)  # The functions that it has been told are live.
    parted: dict[bytes, Footprint] = field(default_factory=dict)  # By key; see parting.py.
    # Of a dry run: the calls that would run, by function, recipe and reason; what it has described.
    skipped: Counter[tuple[str, bytes, str]] = field(default_factory=Counter)
    described: dict[bytes, bytes] = field(default_factory=dict)
    holding: set[tuple[Variables, bytes]] = field(default_factory=set)  # Imports that hold.
    unchecked: list[Thread] = field(default_factory=list)  # Chunks that wait for more of those.
    shortest_bytes: dict[bytes, int] = field(default_factory=dict)  # Of files with appended rows.
    shortened: set[bytes] = field(default_factory=set)  # Those that had lost some.
    gates: dict[tuple[object, ...], Gate] = field(default_factory=dict)  # See `gates.name_of`.
    alone: set[str] = field(default_factory=set)  # Light functions that need a slot for each call.
    has_returned: bool = False  # It has declared forks again, whose slots may not be back yet.

    def estimate(self, function: str) -> CostEstimate:
        return self.estimates.get(function) or self.estimates.setdefault(function, CostEstimate())


class Dying(NamedTuple):
    kill_at: float
    resources: Resources
    gate: Gate | None = None


@dataclass(eq=False, slots=True)
class Slot:
    """One process. It counts against its worker's slots only while it is busy."""

    id: bytes
    worker: Worker
    heard_at: float
    number: int  # The lowest that its worker had free.
    turned_at: float = 0.0  # When the thread that runs last changed.
    lane: Lane | None = None
    job: Job | None = None
    threads: dict[int, Thread] = field(default_factory=dict)
    unstarted: dict[int, None] = field(default_factory=dict)
    dying: dict[int, Dying] = field(default_factory=dict)
    movable: tuple[int, ...] = ()
    active: bool = False
    cores: int = 1  # The size of its pools. 0 if it is light; see light.py.
    company: object = None  # What the threads of a light one have in common.
    warm_at: float | None = None  # From then on, their requests are likely to leave at once.
    kept: int = 1  # Cores, for the thread that it was last given.
    busy: int = 0  # Those that it counts as now.
    quick: bool = False  # What it was last given should end soon.
    take_backs: int = 0  # Since it last started a thread in time.
    shelter: bool = False  # Its threads were displaced repeatedly, so no others may join them.
    retired: bool = False  # It takes no new threads.
    evicted: bool = False  # It is being killed, to free its cards.
    share: Share | None = None
    lost_at: float | None = None
    fate: str = "with its connection"  # Or how its process ended.


@dataclass(eq=False, slots=True)
class Worker:
    info: WorkerInfo
    free: dict[str, float]
    processes: int
    idle_since: float
    has_cards: bool
    connected: bool = False
    dismissed: bool = False  # It has been drained, and told to leave.
    slots: dict[Slot, None] = field(default_factory=dict)
    busy: int = 0
    load: float | None = None  # Its place in `State.open_workers`.

    def serves(self, job: Job) -> bool:
        info = self.info
        is_for_it = info.python == job.info.python and info.only_job in (None, job.info.id)
        return is_for_it and info.id not in job.unsuited


@dataclass(eq=False, slots=True)
class State:
    now: float
    grace_s: float
    last_attempt: int
    recovering_until: float
    embedded: bool = False  # No more workers are to be expected.
    wall_offset: float = 0.0  # From `now` to seconds since 1970.
    effects: Effects = field(default_factory=Effects)
    jobs: dict[bytes, Job] = field(default_factory=dict)
    abandoned: dict[Job, None] = field(default_factory=dict)
    hungry: dict[Job, None] = field(default_factory=dict)  # May have READY threads.
    passed_over: dict[Thread, tuple[float, Worker]] = field(default_factory=dict)  # Since, and on.
    reserved: tuple[Thread, Worker] | None = None
    waiting_gangs: dict[Gang, None] = field(default_factory=dict)
    running_gangs: dict[Gang, None] = field(default_factory=dict)
    watching: dict[Job, None] = field(default_factory=dict)  # Told of idle slots.
    reusing: dict[Job, None] = field(default_factory=dict)
    workers: dict[bytes, Worker] = field(default_factory=dict)
    open_workers: dict[float, dict[Worker, None]] = field(default_factory=dict)  # By load.
    slots: dict[bytes, Slot] = field(default_factory=dict)
    lookups: list[Thread] = field(default_factory=list)
    held: list[Thread] = field(default_factory=list)
    withdrawing: list[tuple[Thread | Job, list[int]]] = field(default_factory=list)  # This turn's.
    withdrawn: dict[Thread | Job, set[int]] = field(default_factory=dict)  # See withdrawals.py.
    lapsed: dict[Claim, None] = field(default_factory=dict)  # In order of expiry.
    awaited: dict[bytes, tuple[Worker, bytes]] = field(default_factory=dict)  # slot: (its, uid)
    saved: set[bytes] = field(default_factory=set)  # Checkpoints newer than any earlier epoch's.
    doomed: dict[bytes, set[bytes]] = field(default_factory=dict)  # Slots to kill, by worker.
    holders: dict[bytes, Thread | Job] = field(default_factory=dict)  # By checkpoint scope.
    copies: dict[bytes, set[bytes]] = field(default_factory=dict)  # The workers that hold a blob.
    deadlines: list[tuple[float, int, bytes]] = field(default_factory=list)  # (at, attempt, slot)
    resting: list[tuple[float, int, Thread]] = field(default_factory=list)  # (until, attempt, it)
    gated: dict[Job, None] = field(default_factory=dict)  # Those that have gates.
    start_logs: dict[bytes, StartLog] = field(default_factory=dict)  # By name.
    unread_logs: list[StartLog] = field(default_factory=list)
    opens_at: float = math.inf  # The soonest of the closed gates, as of this turn.
    arrivals: int = 0
    crowded: bool = False  # A thread has found only slots that are full of blocked parents.
    draining: dict[Worker, None] = field(default_factory=dict)
    just_begun: deque[Job] = field(default_factory=lambda: deque(maxlen=100))
    just_ended: deque[Job] = field(default_factory=lambda: deque(maxlen=100))
    lanes: dict[tuple[str, int], Lane] = field(default_factory=dict)  # By worker and slot.
    departures: deque[Departure] = field(default_factory=lambda: deque(maxlen=20))

    def wall_time(self) -> float:
        return self.now + self.wall_offset

    def epoch(self) -> int:
        return self.last_attempt >> EPOCH_SHIFT

    def send(self, peer: bytes, message: Message) -> None:
        self.effects.at_once[peer].append(message)

    def send_committed(self, peer: bytes, message: Message) -> None:
        self.effects.after_commit[peer].append(message)

    def tell(self, job: Job, text: str, stream: Stream = Stream.NOTICE) -> None:
        """Says something to the program's user, once."""
        if text not in job.said:
            job.said.add(text)
            job.activity.account.note(self.wall_time(), text)
            self.send(job.info.id, Output(stream, text.encode()))

    def put_first(self, thread: Thread) -> None:
        """If it is queued again, it goes ahead of the others of its depth, which came later."""
        self.arrivals += 1
        thread.arrival = -self.arrivals

    def kill(self, worker: Worker, slot: bytes) -> None:
        self.doomed.setdefault(worker.info.id, set()).add(slot)
        self.send(worker.info.id, Kill(slot))

    def gate_of(self, thread: Thread) -> Gate | None:
        """For the next attempt of a thread that is light or has a policy."""
        job, template, is_light = thread.job, thread.template, not thread.template.cores
        self.gated[job] = None
        if thread.recorded and not thread.verify and template.is_limited():
            if is_light and () not in job.gates:
                job.gates[()] = Gate.for_checks()
            return job.gates[()] if is_light else None
        name = gates.name_of(template.function, template.policy, is_light=is_light)
        if (gate := job.gates.get(name)) is None:
            gate = job.gates[name] = Gate(template.function, template.policy or NO_POLICY, is_light)
            killed = [x for x in self.abandoned if x.info.command == job.info.command]
            gate.earlier = [x.gates[name] for x in killed if x is not job and name in x.gates]
            if period_s := gate.policy.period_s:
                whose = f"{job.info.project}\0{template.function}\0{period_s}"
                gate.log = self._start_log(xxh3_128_digest(whose.encode()), period_s)
        return gate

    def _start_log(self, name: bytes, period_s: float) -> StartLog:
        if name not in self.start_logs:
            self.start_logs[name] = StartLog(name, period_s)
            self.unread_logs.append(self.start_logs[name])
        return self.start_logs[name]

    def is_open(self, thread: Thread) -> bool:
        """Whether its gate lets it start now. If not, this notes when to ask again."""
        if thread.gate is None or not thread.template.is_limited():
            return True
        opens_at = thread.gate.opens_at(self.now)
        if thread.job.has_returned:
            opens_at = max(opens_at, self.recovering_until)
        if opens_at > self.now:
            self.opens_at = min(self.opens_at, opens_at)
        return opens_at <= self.now

    def enqueue(self, thread: Thread, *, keep_place: bool = False) -> None:
        """Deepest first, which bounds the blocked parents.

        Reruns go ahead, shallowest first, to claim their running children again in good time.
        """
        if thread.checking:
            thread.phase = Phase.LOOKUP
            return
        thread.phase = Phase.READY
        if thread.template.policy or not thread.cores:
            thread.gate = self.gate_of(thread)
        if not (keep_place and thread.arrival):
            thread.arrival = self.arrivals = self.arrivals + 1
        priority = thread.depth - 2**32 if thread.rerun or thread.pressing else -thread.depth
        queue = thread.job.queues.setdefault(thread.size_class(), [])
        heapq.heappush(queue, (priority, thread.arrival, thread))
        self.hungry[thread.job] = None
