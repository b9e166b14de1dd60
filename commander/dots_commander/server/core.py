"""Joins the scheduler to the history and the blobs. The loop and the simulator both drive this."""

import contextlib
import typing
from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from dots._blobs.service import BlobService
from dots._protocol import limits
from dots._protocol import messages as m
from dots_commander.history import History, StorageError, lineages
from dots_commander.scheduler import Scheduler, reuse
from dots_commander.scheduler.effects import Outbox, Question, refuse

_BLOB_REQUESTS = frozenset(typing.get_args(m.BlobRequest))


class Core:
    """One pass is any events, `decide`, and at some point `commit`. Work is sent at once, but
    results and replies only from what `commit` returns."""

    def __init__(
        self,
        scheduler: Scheduler,
        history: History,
        blobs: BlobService,
        send: Callable[[bytes, Sequence[m.Message]], None],
    ) -> None:
        self._scheduler, self._history, self._blobs, self._send = scheduler, history, blobs, send
        self._uncommitted: Outbox = defaultdict(list)

    def receive(self, peer: bytes, batch: Sequence[m.Message]) -> None:
        if not _BLOB_REQUESTS.isdisjoint(map(type, batch)):
            for each in batch:
                if isinstance(each, m.BlobRequest) and (reply := self._blobs.handle(peer, each)):
                    self._send(peer, [reply])
        self._scheduler.receive(peer, batch)

    def lost(self, peer: bytes, now: float) -> None:
        self._scheduler.lost(peer)
        self._blobs.peer_lost(peer, now)

    def ping(self) -> m.Ping:
        workers = [each for each in self._scheduler.state.workers.values() if each.connected]
        shared = [each.info for each in workers if not each.info.only_job]
        return m.Ping(sum(each.slots for each in shared), sum(each.gpus() for each in shared))

    def decide(self, before_writing: Callable[[], None]) -> None:
        """`before_writing` is called if work has been sent and the history is about to be busy."""
        scheduler, history = self._scheduler, self._history
        while wanted := scheduler.lookups():
            history.apply(scheduler.take_writes())
            calls = [thread.call for thread in wanted]
            formers = ((x.former.key, x.key) for x in calls if x.former and x.former.sure)
            scheduler.found(wanted, history.results_of([x.key for x in calls], formers))
        while questions := scheduler.state.effects.questions:
            history.apply(scheduler.take_writes())
            self._answer(*questions.pop(0))
        effects = scheduler.plan()
        for peer, batch in effects.at_once.items():
            self._send(peer, batch)
        if effects.at_once and effects.writes:
            before_writing()
        history.apply(effects.writes)
        history.note_reuse(effects.reused)
        for peer, batch in effects.after_commit.items():
            self._uncommitted[peer] += batch
        for peer, request, address, job in effects.reads:
            notice = lineages.inherit(history, address, job, scheduler.is_held)
            if notice and job.id in scheduler.state.jobs:
                scheduler.state.tell(scheduler.state.jobs[job.id], notice)
                self._send(job.id, scheduler.state.effects.at_once.pop(job.id, []))
            checkpoint = history.checkpoint(address.scope, job.id if job.fresh else None)
            self._uncommitted[peer].append(m.Reply(request, checkpoint=checkpoint))

    def _answer(self, peer: bytes, info: m.JobInfo, question: Question) -> None:
        state, history = self._scheduler.state, self._history
        if (job := state.jobs.get(info.id)) is None:
            return
        if isinstance(question, m.ListSketches):
            running = reuse.sketches_of_threads(state, job, question.calls)[: limits.SKETCHES]
            recorded = history.sketches(question.calls, (info.id, job.losses))
            state.send(peer, m.Reply(question.request, chunk=b"".join([recorded, *running])))
            return
        if isinstance(question, m.ListResults):
            chunk = msgspec.msgpack.encode(history.listed(question.function, question.after))
            state.send_committed(peer, m.Reply(question.request, chunk=chunk))
            return
        formers = zip(question.formers, question.keys, strict=False)
        rows = history.results_of(question.keys, formers)
        chunk = msgspec.msgpack.encode(reuse.answer(state, job, question, rows))
        send = state.send if all(x.committed for x in rows.values()) else state.send_committed
        send(peer, m.Reply(question.request, chunk=chunk))

    def commit(self) -> Outbox:
        outbox, self._uncommitted = self._uncommitted, defaultdict(list)
        try:
            self._history.commit()
        except StorageError as error:
            refuse(outbox, str(error))
        for peer, batch in outbox.items():
            self._blobs.pin_for(peer, batch)
        return outbox

    def maintain(self) -> None:
        with contextlib.suppress(StorageError):  # The next result reports a lasting fault.
            self._history.maintain(self._scheduler.state.jobs)

    def sweep(self, now: float) -> None:
        self._blobs.sweep(now, self._scheduler.blobs_in_use)
