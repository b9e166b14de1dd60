"""Which blobs the peers have pinned, and for how long the pins of a lost peer last.

Silence is no proof of death: the peer may be frozen, and its data may be nowhere else. So its pins
last until it is known to be dead, or its job is over. Pins themselves are not stored, but each job
that has any leaves a note in `jobs/`, which tells the next Commander to spare what it finds.
"""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dots._os import processes
from dots._protocol import limits
from dots._protocol.messages import JobInfo


@dataclass(slots=True)
class _Peer:
    counts: Counter[bytes] = field(default_factory=Counter)
    job: bytes = b""
    lost_at: float | None = None
    dead: bool = False


@dataclass(slots=True)
class _Note:
    process: str
    seen_at: float  # In seconds since 1970.
    inherited: bool = False
    left: bool = False
    heard: bool = False  # By this Commander.


class PinnedBy:
    def __init__(
        self, folder: Path, job_of: Callable[[bytes], JobInfo | None], grace_s: float
    ) -> None:
        self.released: set[bytes] = set()  # For the sweep to take.
        self._folder, self._job_of, self._grace_s = folder / "jobs", job_of, grace_s
        self._peers: dict[bytes, _Peer] = {}
        self._notes: dict[bytes, _Note] = {}
        for path in self._folder.glob("*"):
            with contextlib.suppress(OSError, ValueError):
                note = _Note(path.read_text(errors="replace"), path.stat().st_mtime, True)
                self._notes[bytes.fromhex(path.name)] = note

    def add(self, peer: bytes, blobs: Iterable[bytes]) -> None:
        if (its := self._peers.get(peer)) is None:
            its = self._peers[peer] = _Peer()
        its.counts.update(blobs)
        if job := self._job_of(peer):
            its.job = job.id
            self._note(job)

    def remove(self, peer: bytes, blobs: Iterable[bytes]) -> None:
        counts = self._peers[peer].counts if peer in self._peers else Counter()
        for blob in blobs:
            counts[blob] -= 1
            if counts[blob] <= 0:
                del counts[blob]
                self.released.add(blob)

    def declare(self, peer: bytes, blobs: tuple[bytes, ...]) -> None:
        """For a new connection."""
        before = self._peers.pop(peer, None)
        self.released.update(before.counts if before else ())
        if blobs or before:
            self.add(peer, blobs)

    def lost(self, peer: bytes, now: float) -> None:
        if its := self._peers.get(peer):
            its.lost_at = now

    def ended(self, peer: bytes) -> None:
        """It has died, or said goodbye."""
        if its := self._peers.get(peer):
            its.dead = True
        if note := self._notes.get(peer):
            note.left = True

    def all(self) -> Iterable[Counter[bytes]]:
        return (each.counts for each in self._peers.values())

    def knows(self, peer: bytes) -> bool:
        return peer in self._peers

    def any_job(self, *, inherited: bool) -> bool:
        """Whether one may have pins. Those of an `inherited` one may never have been declared."""
        return any(each.inherited if inherited else each.heard for each in self._notes.values())

    def expire(self, now: float, running: Container[bytes], *, settled: bool) -> set[bytes]:
        """`settled` says that earlier peers have had time to return. Returns those that went."""
        for job, note in list(self._notes.items()):
            path, away_s = self._folder / job.hex(), time.time() - note.seen_at
            with contextlib.suppress(OSError):
                if job in running:
                    note.seen_at = time.time()
                    os.utime(path)
                elif note.left or (
                    (settled or not note.inherited)
                    and (away_s > limits.AWAY_S or processes.table.has_died(note.process))
                ):
                    del self._notes[job]
                    path.unlink()
        gone = [
            peer
            for peer, its in self._peers.items()
            if its.lost_at is not None and now >= its.lost_at + self._grace_s
            if its.dead or its.job not in self._notes
        ]
        for peer in gone:
            self.released.update(self._peers.pop(peer).counts)
        return set(gone)

    def _note(self, job: JobInfo) -> None:
        note = self._notes.setdefault(job.id, _Note("?", time.time()))
        note.heard = True
        if note.process != job.process:  # A submitted job has one for each run.
            note.process, note.left = job.process, False
            with contextlib.suppress(OSError):
                self._folder.mkdir(0o700, exist_ok=True)
                (self._folder / job.id.hex()).write_text(job.process)


def are_possible(folder: Path) -> bool:
    """Whether a job may have pins in a state folder that has no Commander."""
    (pins := PinnedBy(folder, lambda _: None, 0)).expire(0, (), settled=True)
    return pins.any_job(inherited=True)
