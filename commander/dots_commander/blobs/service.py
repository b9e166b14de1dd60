"""Answers requests about blobs, and deletes those that nobody needs.

A blob stays while a row of the history names it, a live thread needs it, or a peer pins it. A peer
pins what it asked to pin, and the blobs of each result or checkpoint that it was sent, until it
unpins them.
"""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence

from dots._blobs.folder import TOKEN_FILE, BlobFolder, blob_size
from dots._os import system
from dots._os.files import BINARY
from dots._protocol import limits
from dots._protocol import messages as m
from dots_commander.blobs.disk_jobs import DiskJobs
from dots_commander.blobs.pins import PinnedBy
from dots_commander.blobs.sources import Send, Sources
from dots_commander.history import History
from dots_commander.scheduler import Scheduler

_SWEPT_AT_ONCE = 1000
_FOLDER = b""  # What a disk job about no one blob is about.


class BlobService:
    def __init__(
        self, history: History, scheduler: Scheduler, disk_jobs: DiskJobs, send: Send
    ) -> None:
        self.disk_jobs, self.token = disk_jobs, os.urandom(16)
        self._history, self._scheduler, self._send = history, scheduler, send
        self._folder, self._state = history.blobs, scheduler.state
        self._pins = PinnedBy(history.folder, scheduler.job_of, self._state.grace_s)
        self._sources = Sources(self._state.copies, send)
        self._candidates: set[bytes] = set()
        self._settled_at = self._state.now + 3 * self._state.grace_s
        # Until all jobs of earlier Commanders are over, these are the only blobs that are surely
        # not theirs. After that, the whole folder is looked through once.
        self._new: set[bytes] | None = set()
        try:
            (self._folder.path / TOKEN_FILE).write_bytes(self.token)
        except OSError as error:
            raise history.explain(error) from None

    def handle(self, peer: bytes, message: m.Message) -> None:
        self._sources.now, folder = self._state.now, self._folder
        match message:
            case m.PinnedBlobs(blobs):
                self._pins.declare(peer, blobs)
            case m.UnpinBlobs(blobs):
                self._pins.remove(peer, blobs)
            case m.PinBlob(request, blob):
                self._pins.add(peer, [blob])
                self._answer(peer, request, blob, lambda: m.Reply(request, yes=self._has(blob)))
            case m.Upload(request, blob):
                self._answer(peer, request, blob, lambda: _store(folder, peer, message))
            case m.KeepBlobs(request, blobs):
                self._answer(peer, request, peer, lambda: _keep(folder, message))
            case m.Download(_, blob, offset):
                then = functools.partial(self._pass_on, peer, message)
                self.disk_jobs.add(blob, lambda: folder.piece(blob, offset), then)
            case m.Locate():
                self._sources.locate(peer, message)
            case m.Fetched():
                self._sources.fetched(peer, message)
            case m.Holding(_, blobs):
                self._sources.holding(peer, message)
                self._candidates.update(blobs)
            case m.Reply():
                self._sources.relayed(message)
            case m.SlotHello() | m.WorkerHello():
                self._sources.lost(peer)
            case m.SlotExited(slot):
                self._pins.ended(slot)
            case m.Bye():
                self._pins.ended(peer)

    def check(self, blobs: Sequence[bytes], then: Callable[[bool | OSError], object]) -> None:
        """Tells whether they are all whole."""
        self.disk_jobs.add(blobs[0], lambda: all(map(self._folder.has, blobs)), then)

    def pin_for(self, peer: bytes, batch: Iterable[m.Message]) -> None:
        """Pins the blobs in messages that are on their way to a peer."""
        for message in batch:
            if type(message) is m.Finished:
                value = message.outcome.value
            elif type(message) is m.Reply and message.checkpoint:
                value = message.checkpoint.value
            else:
                continue
            if value is not None and value.blobs:
                self._pins.add(peer, value.blobs)

    def peer_lost(self, peer: bytes) -> None:
        self._sources.now = self._state.now
        self._pins.lost(peer, self._state.now)
        self._sources.lost(peer)

    def sweep(self) -> bool:
        """Call it when nothing is uncommitted. It returns whether it has much more to do."""
        now, pins, history = self._state.now, self._pins, self._history
        self._sources.now, settled = now, now >= self._settled_at
        self._sources.answer_all()
        if gone := pins.expire(now, self._state.jobs, settled=settled):
            self.disk_jobs.add(_FOLDER, lambda: self._remove_parts(gone.__contains__))
        if self._new is not None and not pins.any_job(inherited=True):
            self._new = None
            self._candidates.update(self._state.copies)
            self.disk_jobs.add(_FOLDER, lambda: self._remove_parts(lambda x: not pins.knows(x)))
            self.disk_jobs.add(_FOLDER, lambda: list(self._folder), self._consider)
        self._candidates |= pins.released | history.database.unused_blobs
        pins.released.clear()
        if self._new is not None and settled:  # A peer that had loaded those rows would be back.
            self._new |= history.database.unused_blobs
        if self._new is None or settled:
            history.database.unused_blobs.clear()
        for counts in pins.all():
            self._candidates.difference_update(counts)
        some = set(itertools.islice(self._candidates, _SWEPT_AT_ONCE))
        self._candidates -= some
        if self._new is not None:
            some &= self._new
        unneeded, cached = history.unreferenced(some), some & self._state.copies.keys()
        busy: set[bytes] = set()
        if unneeded or cached:
            busy = (unneeded | cached).intersection(self._scheduler.blobs_in_use())
            self._candidates |= busy
            self._sources.forget(cached - busy)
            for blob in sorted(unneeded - busy):
                self.disk_jobs.add(blob, functools.partial(self._delete, blob))
        return len(self._candidates) > _SWEPT_AT_ONCE > 2 * len(busy) and self._new is None

    def sweep_all(self) -> None:
        """For when every program has gone, so that only the history and frozen ones need blobs."""
        self._pins.expire(self._state.now, (), settled=True)
        if self._pins.any_job(inherited=False):
            return
        with contextlib.suppress(OSError):
            spares_old = self._pins.any_job(inherited=True)
            for blob in self._history.unreferenced(
                (self._new or ()) if spares_old else self._folder
            ):
                self._delete(blob)
            self._remove_parts(self._pins.knows if spares_old else lambda _: True)

    def _answer(self, peer: bytes, request: int, blob: bytes, work: Callable[[], m.Reply]) -> None:
        def then(reply: m.Reply | OSError) -> None:
            if isinstance(reply, OSError):
                reply = m.Reply(request, str(self._history.explain(reply)))
            self._send(peer, [reply])

        self.disk_jobs.add(blob, work, then)

    def _pass_on(self, peer: bytes, message: m.Download, piece: bytes | OSError) -> None:
        if isinstance(piece, OSError):
            self._send(peer, [m.Reply(message.request, str(self._history.explain(piece)))])
        elif piece:
            self._send(peer, [m.Reply(message.request, data=piece)])
        else:
            self._sources.relay(peer, message)

    def _consider(self, blobs: list[bytes] | OSError) -> None:
        self._candidates.update(() if isinstance(blobs, OSError) else blobs)

    # These may run off the loop.

    def _has(self, blob: bytes) -> bool:
        if not (found := self._folder.has(blob)) and (new := self._new) is not None:
            new.add(blob)
        return found

    def _delete(self, blob: bytes) -> None:
        if self._history.is_surely_ours():
            self._folder.delete(blob)

    def _remove_parts(self, is_gone: Callable[[bytes], bool]) -> None:
        """A writer has pinned its blob first, and so is known."""
        for writer, part in self._folder.parts():
            if is_gone(writer) and self._history.is_surely_ours():
                part.unlink(missing_ok=True)


def _store(folder: BlobFolder, peer: bytes, message: m.Upload) -> m.Reply:
    """`yes` says that the blob is now stored whole."""
    blob, end = message.blob, message.offset + len(message.data)
    if not end <= blob_size(blob) <= limits.BLOB_BYTES:
        return m.Reply(message.request, "the piece lies outside the blob")
    part = folder.part(peer, blob)
    try:
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | BINARY, 0o600), "wb") as file:
            file.seek(message.offset)
            file.write(message.data)
            system.write_back(file.fileno(), message.offset, len(message.data), wait=False)
    except OSError:
        part.unlink(missing_ok=True)
        raise
    if end < blob_size(blob):
        return m.Reply(message.request)
    if not folder.has(blob):
        folder.place(part, blob)
    part.unlink(missing_ok=True)
    return m.Reply(message.request, yes=folder.has(blob))


def _keep(folder: BlobFolder, message: m.KeepBlobs) -> m.Reply:
    if missing := [blob for blob in dict.fromkeys(message.blobs) if not folder.has(blob)]:
        return m.Reply(message.request, data=b"".join(missing))
    folder.sync(message.blobs)
    return m.Reply(message.request)
