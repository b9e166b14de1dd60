"""The scheduler's face: routes each event to the code that handles it.

The scheduler has no socket, database or clock. The server tells it the time, the messages and the
lost peers, and gets back *effects*: messages to send and rows to write. A `Fork` with no recorded
result, say, comes back as a `Run` for a slot, and that slot's `Done` as a write and a `Finished`.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import get_args

from dots._protocol import messages as m
from dots_commander.scheduler import (
    accounts,
    broadcasts,
    capacity,
    checkpoints,
    chunks,
    draining,
    estimates,
    gangs,
    limiting,
    membership,
    output,
    placement,
    retries,
    reuse,
    threads,
    timers,
    withdrawals,
)
from dots_commander.scheduler.effects import Effects, Question, Write
from dots_commander.scheduler.state import EPOCH_SHIFT, Job, Slot, State, Thread

_RECOVERY_S = 1.5  # After a restart, how long forks declared again wait for their slots.


class Scheduler:
    """One turn is `advance`, any events, `run_timers`, `lookups` with `found`, and `plan`.

    Apply `take_writes` before each lookup, so that it sees the results of the same turn.
    """

    def __init__(self, *, epoch: int, now: float, grace_s: float, embedded: bool = False) -> None:
        self.state = State(now, grace_s, epoch << EPOCH_SHIFT, now + _RECOVERY_S, embedded)
        self._scan_at, self._has_scanned = now, False

    def advance(self, now: float, wall_offset: float = 0.0) -> None:
        self.state.now, self.state.wall_offset = now, wall_offset

    def receive(self, peer: bytes, batch: Sequence[m.Message]) -> None:
        before, kept = self.job_of(peer), len(self.state.effects.writes)
        self._receive(peer, batch)
        if (job := before or self.job_of(peer)) and job.dry:
            del self.state.effects.writes[kept:]

    def _receive(self, peer: bytes, batch: Sequence[m.Message]) -> None:
        state = self.state
        for message in batch:
            if slot := state.slots.get(peer):
                slot.heard_at = state.now
            if type(message) in _HELLOS:
                self._hello(peer, message)
            elif slot:
                self._from_slot(slot, message)
            elif job := state.jobs.get(peer):
                if type(message) is m.Bye:
                    membership.program_left(state, job, message)
                else:
                    self._from_owner(peer, job, message)
            elif type(message) is m.SlotExited and peer in state.workers:
                membership.slot_exited(state, state.workers[peer], message)
            elif type(message) is m.Stuck and peer in state.workers:
                if stuck := state.slots.get(message.slot):
                    capacity.note_started(state, stuck, message.newest)
                    chunks.stuck(state, stuck, message)
            elif type(message) is m.Draining and peer in state.workers:
                draining.drain(state, state.workers[peer])
            elif type(message) is m.Bye:
                state.send_committed(peer, m.Reply(message.request))

    def lost(self, peer: bytes) -> None:
        state = self.state
        if slot := state.slots.get(peer):
            slot.lost_at = state.now
        elif job := state.jobs.get(peer):
            membership.program_lost(state, job)
        elif worker := state.workers.get(peer):
            membership.worker_lost(state, worker)

    def run_timers(self) -> None:
        """Call after a turn's events."""
        state = self.state
        timers.expire_timeouts(state)
        if state.resting:
            retries.wake(state)
        if state.now >= self._scan_at:
            self._scan_at, self._has_scanned = state.now + timers.SCAN_S, True
            timers.scan(state)
        if state.draining and state.open_workers:
            draining.move_parents(state)

    def due_at(self) -> float:
        """Call after `plan`. Returns the time by which there must be another turn."""
        state = self.state
        soonest = [each[0][0] for each in (state.deadlines, state.resting) if each]
        return min(self._scan_at, state.opens_at, *soonest)

    def lookups(self) -> list[Thread]:
        wanted, self.state.lookups = self.state.lookups, []
        return wanted

    def take_writes(self) -> list[Write]:
        writes, self.state.effects.writes = self.state.effects.writes, []
        return writes

    def found(self, wanted: list[Thread], rows: dict[bytes, m.Recorded]) -> None:
        state = self.state
        for thread in wanted:
            kept, call = len(state.effects.writes), thread.call
            if thread.is_chunk:
                chunks.looked_up(state, thread, rows)
            else:
                threads.looked_up(state, thread, rows.get(call.found_key or call.key))
            if thread.job.info.dry:
                del state.effects.writes[kept:]

    def plan(self) -> Effects:
        """Ends the turn."""
        state = self.state
        for job in [x for x in state.reusing if x.refusal and x.ending is None]:
            membership.refuse_job(state, job)
        if state.withdrawn:
            withdrawals.apply(state)
        state.opens_at = math.inf
        for job in state.gated:
            limiting.hand_back_places(state, job)
        placement.dispatch(state)
        for job in state.gated:
            if self._has_scanned:
                limiting.report(state, job)
            elif any(not each.places and each.retries for each in job.gates.values()):
                limiting.send_flows(state, job)  # For a bar's last line.
        self._has_scanned = False
        while state.withdrawing:  # Only now, so that a free slot gets a call that came before.
            owner, numbers = state.withdrawing.pop()
            state.withdrawn.setdefault(owner, set()).update(numbers)
            withdrawals.apply(state)
        broadcasts.announce_idle_slots(state)
        for job in state.reusing:
            state.send(job.info.id, job.reused)
            job.reused = m.Reused(0, 0)
        state.reusing.clear()
        effects, state.effects = state.effects, Effects()
        return effects

    def slots_have_spare_work(self) -> bool:
        """Whether several threads or a chunk wait for a slot, so that results are in no hurry."""
        fronts = (placement.front(job.queues.get((), [])) for job in islice(self.state.hungry, 16))
        if any(each and each.is_chunk and _is_quick(each) for each in fronts):
            return True
        return any(len(slot.unstarted) > 2 for slot in islice(self.state.slots.values(), 16))

    def is_held(self, scope: bytes) -> bool:
        """Whether a job that is still there works on this checkpoint."""
        holder = self.state.holders.get(scope)
        job = holder.job if isinstance(holder, Thread) else holder
        return job is not None and job not in self.state.abandoned

    def job_of(self, peer: bytes) -> m.JobInfo | None:
        job = slot.job if (slot := self.state.slots.get(peer)) else self.state.jobs.get(peer)
        return job.info if job else None

    def blobs_in_use(self) -> Iterator[bytes]:
        for job in self.state.jobs.values():
            for thread in dict.fromkeys([*job.threads.values(), *job.unchecked]):
                yield from thread.blobs()
                if thread.outcome and thread.outcome.value:
                    yield from thread.outcome.value.blobs
                for each in (thread.recorded, *thread.recorded.others) if thread.recorded else ():
                    yield from each.value.blobs

    def _hello(self, peer: bytes, message: m.Message) -> None:
        state = self.state
        if isinstance(message, m.SlotHello):
            membership.slot_arrived(state, peer, message)
            state.effects.at_once.pop(peer, None)  # Meant for attempts on its last connection.
        elif isinstance(message, m.ProgramHello):
            membership.program_arrived(state, message.job)
        elif isinstance(message, m.WorkerHello):
            membership.worker_arrived(state, message)

    def _from_slot(self, slot: Slot, message: m.Message) -> None:
        state = self.state
        if type(message) is m.Done:
            threads.done(state, slot, message)
        elif type(message) is m.Started:
            capacity.end_turn(state, slot)
            if message.attempt in slot.unstarted:
                del slot.unstarted[message.attempt]
                slot.take_backs = 0
            slot.active = True
            capacity.recount(state, slot)
        elif type(message) is m.Active:
            capacity.end_turn(state, slot)
            slot.active = message.active
            capacity.recount(state, slot)
        elif type(message) is m.Fork or type(message) is m.Drop or type(message) is m.Withdraw:
            if parent := slot.threads.get(message.parent):
                self._from_owner(slot.id, parent, message)
        elif isinstance(message, m.Load | m.Save | m.Discard | m.Exchange):
            if owner := slot.threads.get(message.attempt):
                self._from_owner(slot.id, owner, message)
            else:
                refusal = m.Reply(message.request, "this attempt was cancelled or replaced")
                state.send_committed(slot.id, refusal)
        elif type(message) is m.Split and slot.job is not None:
            chunks.split(state, slot, slot.job, message)
        elif type(message) is m.NoteCaller and slot.job is not None:
            reuse.note_caller(state, slot.job, message.caller, message.callee)
        elif type(message) is m.Keep:
            if thread := slot.threads.get(message.attempt):
                reuse.record(state, thread.job, thread, message.results)
        elif type(message) is m.Tally:
            if thread := slot.threads.get(message.attempt):
                threads.tally(state, thread, message)
        elif type(message) is m.Outdated:
            if thread := slot.threads.get(message.attempt):
                reuse.note_change(state, thread, message.what)
                reuse.note_computing(state, thread)
        elif type(message) is m.Parted:
            if (thread := slot.threads.get(message.attempt)) and not thread.is_chunk:
                threads.part(state, thread, message.footprint)
        elif type(message) is m.GivenBack:
            slot.quick = False
            for attempt in message.attempts:
                if thread := slot.threads.get(attempt):
                    started = attempt not in slot.unstarted
                    threads.requeue(state, thread, started=started, stop=started)
        elif type(message) is m.Retiring:
            slot.retired = True
        elif type(message) is m.Joining or type(message) is m.Rejoin:
            limiting.note_join(state, slot, message)
        elif type(message) is m.Alone and slot.job is not None:
            slot.job.alone.add(message.function)
        elif type(message) is m.Movable:
            slot.movable = message.attempts
        elif type(message) is m.Stopped:
            capacity.attempt_stopped(state, slot, message.attempt)
        elif type(message) is m.Timing:
            thread = slot.threads.get(message.attempt)
            if thread and thread.gate:
                limiting.note_begun(state, slot, thread.gate, message.attempt)
            if thread and thread.template.timeout_s is not None:
                deadline = state.now + thread.template.timeout_s
                heapq.heappush(state.deadlines, (deadline, message.attempt, slot.id))
        elif type(message) is m.Output and slot.job is not None:
            if message.stream is m.Stream.NOTICE:
                state.tell(slot.job, message.data.decode(errors="replace"))
            else:
                output.pass_on(state, slot.job, message)
        elif type(message) in _FOR_THE_JOB and slot.job is not None:
            self._from_owner(slot.id, slot.job, message)
        elif type(message) is m.Resume and message.cancelled:
            if message.assignment.attempt not in slot.threads:
                capacity.stop_attempt(state, slot, message.assignment.attempt)
        elif type(message) is m.Resume:
            membership.resume(state, slot, message.assignment)

    def _from_owner(self, peer: bytes, owner: Thread | Job, message: m.Message) -> None:
        state = self.state
        if type(message) is m.Fork:
            chunks.fork(state, peer, owner, message)
        elif type(message) is m.Drop:
            chunks.drop(state, owner, message.forks)
        elif type(message) is m.Withdraw:
            state.withdrawing.append((owner, message.forks))
        elif type(message) is m.Load:
            checkpoints.load(state, peer, owner, message)
        elif type(message) is m.Save:
            checkpoints.save(state, peer, owner, message)
        elif type(message) is m.Discard:
            checkpoints.discard(state, peer, owner, message)
        elif type(message) is m.Pace and isinstance(owner, Job):
            output.pace(state, peer, owner, message)
        elif type(message) is m.Shown and isinstance(owner, Job):
            output.shown(state, owner, message.size_bytes)
        elif type(message) is m.Awaiting and isinstance(owner, Job):
            account, saved_s = owner.activity.account, owner.activity.saved_s
            account.wait = estimates.advance(account.wait, message, state.wall_time(), saved_s)
        elif type(message) is m.ThatCall and isinstance(owner, Job):
            accounts.name_call(state, owner, message)
        elif type(message) is m.Appending and isinstance(owner, Job):
            reuse.appending(state, peer, owner, message)
        elif type(message) is m.Describe and isinstance(owner, Job):
            if owner.info.dry:
                owner.described[message.recipe] = message.parts
            state.effects.writes.append(message)
        elif isinstance(message, Question) and isinstance(owner, Job):
            state.effects.questions.append((peer, owner.info, message))
        elif type(message) is m.Exchange and isinstance(owner, Thread):
            gangs.exchange(state, peer, owner, message)
        elif type(message) is m.Listen and isinstance(owner, Job):
            broadcasts.listen(state, peer, owner, message)
        elif type(message) is m.Broadcast and isinstance(owner, Job):
            broadcasts.broadcast(state, owner, message)


def _is_quick(thread: Thread) -> bool:
    return thread.job.estimate(thread.template.function).chunk_calls() > 1


_HELLOS = frozenset({m.ProgramHello, m.SlotHello, m.WorkerHello})
_FOR_THE_JOB = frozenset(
    {m.Listen, m.Broadcast, m.Describe, m.Pace, m.Appending, m.ThatCall, *get_args(Question)}
)
