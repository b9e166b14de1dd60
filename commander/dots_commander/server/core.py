"""Joins the scheduler to the history and the blobs. The loop and the simulator both drive this."""

import contextlib
import functools
import typing
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import msgspec

from dots._protocol import limits, result_keys
from dots._protocol import messages as m
from dots_commander.blobs.service import BlobService
from dots_commander.history import History, StorageError, lineages, previews
from dots_commander.scheduler import Scheduler, checkpoints, reuse
from dots_commander.scheduler.effects import (
    DeleteCheckpoint,
    Outbox,
    Question,
    ReadCheckpoint,
    refuse,
)
from dots_commander.scheduler.gates import StartLog
from dots_commander.scheduler.state import Phase, Thread

_ABOUT_BLOBS = frozenset(
    {*typing.get_args(m.BlobRequest), m.SlotHello, m.WorkerHello, m.SlotExited, m.Bye}
)
_BEGINNING_S = 3.0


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
        self.must_commit = False  # Work waits for that.
        # What a check off the loop has found since the last pass. The row is then read again.
        self._checked: dict[tuple[bytes, ...], bool | OSError] = {}

    def receive(self, peer: bytes, batch: Sequence[m.Message]) -> None:
        self._scheduler.receive(peer, batch)
        if not _ABOUT_BLOBS.isdisjoint(map(type, batch)):
            for each in batch:
                if type(each) in _ABOUT_BLOBS:
                    self._blobs.handle(peer, each)

    def lost(self, peer: bytes) -> None:
        self._scheduler.lost(peer)
        self._blobs.peer_lost(peer)

    def ping(self) -> m.Ping:
        workers = [each for each in self._scheduler.state.workers.values() if each.connected]
        shared = [each.info for each in workers if not each.info.only_job]
        return m.Ping(sum(each.slots for each in shared), sum(each.gpus() for each in shared))

    def decide(self, before_writing: Callable[[], None]) -> None:
        """`before_writing` is called if work has been sent and the history is about to be busy."""
        scheduler, history = self._scheduler, self._history
        self._blobs.disk_jobs.collect()
        # Calls that leave a chunk are asked for a second time.
        rows: dict[object, dict[bytes, m.Recorded]] = defaultdict(dict)
        while wanted := scheduler.lookups():
            history.apply(scheduler.take_writes())
            families: dict[object, list[Thread]] = defaultdict(list)
            for thread in wanted:
                given = thread.template
                families[given.function, given.recipe, given.ages_below].append(thread)
            for family, its in families.items():
                self._look_up(its, rows[family])
        while questions := scheduler.state.effects.questions:
            history.apply(scheduler.take_writes())
            self._answer(*questions.pop(0))
        while scheduler.state.unread_logs:
            self._read_log(scheduler.state.unread_logs.pop())
        effects = scheduler.plan()
        self.must_commit |= effects.has_starts
        for peer, batch in effects.at_once.items():
            self._uncommitted[peer].extend(batch) if self.must_commit else self._send(peer, batch)
        if effects.at_once and effects.writes and not self.must_commit:
            before_writing()
        history.apply(effects.writes)
        history.note_reuse(effects.reused)
        for peer, batch in effects.after_commit.items():
            self._uncommitted[peer] += batch
        for read in effects.reads:
            self._read_checkpoint(read)
        self._checked.clear()

    def _read_log(self, log: StartLog) -> None:
        """Nobody knows how long those calls took to begin, so each counts as somewhat later."""
        state = self._scheduler.state
        sent = self._history.recent_starts(log.name, state.wall_time() - _BEGINNING_S)
        log.read(min(at - state.wall_offset + _BEGINNING_S, state.now) for at in sent)

    def _look_up(self, wanted: list[Thread], known: dict[bytes, m.Recorded]) -> None:
        """For threads and chunks of one function and recipe."""
        template, calls = wanted[0].template, [call for x in wanted for call in x.calls()]
        keys, forms = [each.key for each in calls], self._history.forms(template.function)
        columns = [_keys_in(form, wanted) for form in forms]
        keys += [key for column in columns for key in column if key]
        rows = {key: known[key] for key in keys if key in known} if known else {}
        formers = ((x.former.key, x.key) for x in calls if x.former and x.former.old_key_valid)
        if keys := [key for key in keys if key not in rows] if rows else keys:
            rows |= self._find(template, keys, formers)
            known |= rows
        if doubtful := any(x.footprint.live or x.footprint.drew or x.others for x in rows.values()):
            for job in {each.job for each in wanted if each.job.run is None}:
                job.run = self._history.open_run(job.info)
        if rows and (forms or doubtful):
            pairs = ((thread, call) for thread in wanted for call in thread.calls())
            for (thread, call), *its in zip(pairs, *columns, strict=True):
                choices = [*zip(forms, its, strict=True), (0, call.key)]
                reuse.choose(self._scheduler.state, thread, call, choices, rows)
        if self._checked or any(x.value.blobs or x.others for x in rows.values()):
            wanted = [each for each in wanted if each.is_chunk or self._is_settled(each, rows)]
        self._scheduler.found(wanted, rows)

    def _find(
        self,
        template: m.Template,
        keys: list[bytes],
        formers: Iterable[tuple[bytes, bytes]],
        *,
        with_neighbours: bool = False,
    ) -> dict[bytes, m.Recorded]:
        family = template.function, template.recipe
        rows = self._history.look_up(*family, keys, formers, with_neighbours=with_neighbours)
        if template.ages_below or any(x.is_old or x.footprint.ages_below for x in rows.values()):
            return {key: reuse.as_seen_by(template, each) for key, each in rows.items()}
        return rows

    def _is_settled(self, thread: Thread, rows: dict[bytes, m.Recorded]) -> bool:
        """If not, it is looked up again later. It takes out a row that cannot be reused."""
        state, thread.checking = self._scheduler.state, False
        key = thread.call.found_key or thread.call.key
        found = (rows[key], *rows[key].others) if key in rows else ()
        if not (blobs := tuple(blob for each in found for blob in each.value.blobs)):
            return True
        whole = self._check(blobs, lambda: state.lookups.append(thread))
        if whole is False and not thread.job.info.dry:
            state.effects.writes.append(reuse.forgetting(thread))
        if whole is not None and whole is not True:  # After an error, the row stays.
            del rows[key]
        thread.checking = whole is None
        if thread.checking and thread.phase is Phase.READY:  # An attempt had come back with it.
            thread.phase = Phase.LOOKUP
        return not thread.checking

    def _read_checkpoint(self, read: ReadCheckpoint) -> None:
        (peer, request, address, job), state, history = read, self._scheduler.state, self._history
        notice = not job.dry and lineages.inherit(history, address, job, self._scheduler.is_held)
        if notice and job.id in state.jobs:
            state.tell(state.jobs[job.id], notice)
            self._send(job.id, state.effects.at_once.pop(job.id, []))
        found = history.checkpoint(address.scope, job.id if job.fresh else None)
        whole: bool | OSError | None = True
        if found and found.value.blobs:
            whole = self._check(found.value.blobs, lambda: state.effects.reads.append(read))
        if isinstance(whole, OSError):
            self._uncommitted[peer].append(m.Reply(request, str(history.explain(whole))))
        elif whole is not None:
            history.apply([] if whole or job.dry else [DeleteCheckpoint(address.scope)])
            if found and whole and job.id in state.jobs:
                checkpoints.resumed(state, state.jobs[job.id], address)
            self._uncommitted[peer].append(m.Reply(request, checkpoint=found if whole else None))

    def _check(self, blobs: tuple[bytes, ...], again: Callable[[], None]) -> bool | OSError | None:
        """Whether they are whole. None if that is not known yet."""
        if blobs not in self._checked:
            self._blobs.check(blobs, functools.partial(self._note_check, blobs, again))
        return self._checked.get(blobs)

    def _note_check(
        self, blobs: tuple[bytes, ...], again: Callable[[], None], whole: bool | OSError
    ) -> None:
        self._checked[blobs] = whole
        again()

    def _answer(self, peer: bytes, info: m.JobInfo, question: Question) -> None:
        state, history = self._scheduler.state, self._history
        if (job := state.jobs.get(info.id)) is None:
            return
        if isinstance(question, m.ListHashes):
            running = reuse.hashes_of_threads(state, job, question.recipe)[: limits.HASHES]
            version = info.id, job.losses
            recorded = history.arguments_hashes(question.function, question.recipe, version)
            state.send(peer, m.Reply(question.request, data=b"".join([recorded, *running])))
        elif isinstance(question, m.ListResults):
            chunk = msgspec.msgpack.encode(history.listed(question.function, question.after))
            state.send_committed(peer, m.Reply(question.request, data=chunk))
        elif isinstance(question, m.Preview):
            skipped = history.guarded(None, previews.skipped, history, job) or []
            state.send(peer, m.Reply(question.request, data=msgspec.msgpack.encode(skipped)))
        else:
            slot, key = state.slots.get(peer), question.key
            known, usable, rows = True, {}, {}
            if thread := slot and slot.threads.get(question.attempt):
                formers = [(question.former, key)] if question.former else []
                rows = self._find(thread.template, [key], formers, with_neighbours=True)
                known = key in rows or key + thread.template.variant in job.threads
                plain = {key: x for key, x in rows.items() if not x.footprint.is_personal()}
                usable = reuse.pickles(reuse.unchecked(state, thread, plain), key)
            send = state.send if all(x.committed for x in rows.values()) else state.send_committed
            send(peer, m.Reply(question.request, yes=known, data=msgspec.msgpack.encode(usable)))

    def commit(self) -> Outbox:
        outbox, self._uncommitted = self._uncommitted, defaultdict(list)
        self.must_commit = False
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


def _keys_in(form: int, wanted: list[Thread]) -> list[bytes]:
    """The key in that form for each call. It is empty if the call's result cannot have it."""
    keys, needs_seeds = [], form & result_keys.SEEDED
    for thread in wanted:
        info, fits = thread.job.info, not form & result_keys.KEPT
        fits = fits or thread.template.live_for_s() is not None
        keys += [
            result_keys.in_form(form, call, info)
            if fits and (call.seeded or not needs_seeds)
            else b""
            for call in thread.calls()
        ]
    return keys
