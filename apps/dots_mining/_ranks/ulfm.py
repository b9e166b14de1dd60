"""A team over MPI with user-level failure mitigation.

Open MPI does not promise that one-sided calls survive a failure, and some hang. So every long wait
is a polled request that watches for the other's death, no window is flushed, unlocked or freed, and
a watchdog ends the job if a rank falls silent all the same.
"""

import contextlib
import itertools
import mmap
import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np
import psutil
from mpi4py import MPI

from dots_mining._ranks.team import COUNTER_BYTES, Bytes, Gone, Shelf, Window

T = TypeVar("T")

STUCK_S = 60.0
_PULSE_S = 0.2
_PROGRESS_S = 0.002
_POLL_S = 0.0002
_CHUNK_BYTES = 2**24
_VALUE, _PULSE = 0, 1  # Tags.
_LAUNCHERS = {"prterun", "prted", "mpirun"}


class MpiTeam:
    def __init__(self, shelf: Shelf, resume: str) -> None:
        self.shelf = shelf
        self._resume = resume
        self._lock = threading.Lock()  # ULFM is not safe under concurrent calls.
        self._world = MPI.COMM_WORLD  # For messages. It is never revoked, so ranks keep numbers.
        self.rank, self.size = self._world.rank, self._world.size
        self._survivors: MPI.Comm = self._world.Dup()
        self._ranks = list(range(self.size))  # Of `_survivors`.
        self._sending: list[tuple[MPI.Request, object]] = []
        self._abandoned: list[object] = []  # MPI may still use their memory.
        self._silent: set[int] = set()
        self._heard_at = time.monotonic()
        self._closing = threading.Event()
        self._progress = threading.Thread(target=self._keep_going, daemon=True)
        self._progress.start()
        threading.Thread(target=self._watch, daemon=True).start()

    def exchange(self, value: T) -> dict[int, T]:
        while True:
            values = self._together(lambda: dict(self._survivors.allgather((self.rank, value))))
            if values is not None:
                self._ranks = list(values)
                return values

    def send(self, rank: int, value: object) -> None:
        data = memoryview(pickle.dumps(value, 5))
        pieces = [data[at : at + _CHUNK_BYTES] for at in range(0, len(data), _CHUNK_BYTES)]
        with self._lock, contextlib.suppress(MPI.Exception):
            for piece in (memoryview(len(data).to_bytes(8)), *pieces):
                self._sending.append((self._world.Isend(piece, rank, _VALUE), piece))

    def receive(self, rank: int) -> Any:
        def fill(buffer: memoryview) -> None:
            self.complete(lambda: self._world.Irecv(buffer, rank, _VALUE), rank, buffer)

        with contextlib.suppress(Gone):
            if rank not in self._silent:
                fill(size := memoryview(bytearray(8)))
                data = memoryview(bytearray(int.from_bytes(size)))
                for at in range(0, len(data), _CHUNK_BYTES):
                    fill(data[at : at + _CHUNK_BYTES])
                return pickle.loads(data)
        self._silent.add(rank)  # What arrives late would be taken for a later value.
        return None

    def window(self, pieces: list[np.typing.NDArray[Any]]) -> Window | None:
        starts = [0, *itertools.accumulate(-(-each.nbytes // 8) * 8 for each in pieces)]
        pages = mmap.mmap(-1, starts.pop(), mmap.MAP_PRIVATE)
        for at, start in enumerate(starts):  # One at a time, so that memory does not grow.
            moved = np.frombuffer(pages, pieces[at].dtype, len(pieces[at]), start)
            moved[:], pieces[at] = pieces[at], moved

        def create() -> MPI.Win:
            window = MPI.Win.Create(pages, comm=MPI.Intracomm(self._survivors))
            self._abandoned.append(window)
            window.Lock_all(MPI.MODE_NOCHECK)  # A lock that a dead rank held is never released.
            return window

        window = self._together(create)
        return None if window is None else MpiWindow(self, window, pages, self._ranks)

    def announce_delivery(self) -> None:
        for rank in set(self._ranks) - {self.rank}:
            self.send(rank, True)

    def await_delivery(self, leader: int) -> bool:
        return self.receive(leader) is not None

    def complete(self, start: Callable[[], MPI.Request], rank: int | None, held: object) -> None:
        """Waits for a request that uses the memory `held`. Raises Gone if it fails."""
        with contextlib.suppress(MPI.Exception):
            with self._lock:
                request = start()
            while True:
                with self._lock:
                    if request.Test():
                        return
                    if rank in self._failed():
                        break
                time.sleep(_POLL_S)
        self._abandoned.append(held)
        raise Gone

    def failed(self) -> list[int]:
        with self._lock:
            return self._failed()

    def close(self) -> None:
        self.exchange(None)
        self._closing.set()
        self._progress.join()
        if self.failed():  # MPI_Finalize may wait for the dead.
            os._exit(0)

    def abort(self, reason: str) -> NoReturn:
        """Under ULFM, MPI_Abort ends the caller alone, and the others would take over its work.

        So this ends the launcher, which also ends a rank that is frozen.
        """
        time.sleep(0.3 * min(self.rank, 5))  # What all ranks have met is then said once.
        print(f"Error: {reason}", file=sys.stderr, flush=True)
        for parent in psutil.Process().parents():
            if parent.name() in _LAUNCHERS:
                parent.terminate()
                time.sleep(5)
                break
        os._exit(1)

    def _failed(self) -> list[int]:
        failed, everyone = self._world.Get_failed(), self._world.Get_group()
        try:
            return failed.Translate_ranks(None, everyone)
        finally:
            failed.free()
            everyone.free()

    def _together(self, collective: Callable[[], T]) -> T | None:
        """None on all ranks if it failed on any, and then the dead are left out from here on."""
        result, agreed = None, np.zeros(1, np.intc)
        try:
            self.complete(self._survivors.Ibarrier, None, None)
            with self._lock:
                result, agreed[0] = collective(), 1
        except (Gone, MPI.Exception):
            with self._lock:
                self._survivors.Revoke()
        with contextlib.suppress(Gone):
            self.complete(lambda: self._survivors.Iagree(agreed), None, agreed)
            if agreed[0]:
                return result
        with self._lock:
            self._survivors = self._survivors.Shrink()
        return None

    def _keep_going(self) -> None:
        """MPI moves data only during a call, so this calls it while the rank computes."""
        pulse_at = 0.0
        while not self._closing.wait(_PROGRESS_S):
            with self._lock:
                self._sending = [each for each in self._sending if not _over(each[0])]
                with contextlib.suppress(MPI.Exception):
                    self._world.Iprobe(self.rank, _VALUE)
                    if time.monotonic() > pulse_at:
                        pulse_at = time.monotonic() + _PULSE_S
                        self._pulse()

    def _pulse(self) -> None:
        """Each rank watches the living one before it."""
        living = sorted(set(range(self.size)).difference(self._failed()))
        at = living.index(self.rank)
        self._sending.append((self._world.Isend(b"", living[(at + 1) % len(living)], _PULSE), None))
        while self._world.Iprobe(living[at - 1], _PULSE):
            self._world.Recv(bytearray(), living[at - 1], _PULSE)
            self._heard_at = time.monotonic()

    def _watch(self) -> None:
        while time.monotonic() - self._heard_at < STUCK_S:
            time.sleep(_PULSE_S)
        self.abort(
            f"the MPI job is stuck: rank {self.rank} has heard nothing for {STUCK_S:g} s; "
            + self._resume
        )


class MpiWindow:
    def __init__(self, team: MpiTeam, window: MPI.Win, pages: mmap.mmap, ranks: list[int]) -> None:
        self._team, self._window, self._pages, self._ranks = team, window, pages, ranks

    def put(self, rank: int, offset: int, data: Bytes) -> None:
        self._on(rank, data, lambda at: self._window.Rput(data, at, offset))

    def get(self, rank: int, offset: int, size_bytes: int) -> Bytes:
        data = np.empty(size_bytes, np.uint8)
        self._on(rank, data, lambda at: self._window.Rget(data, at, offset))
        return data

    def add(self, rank: int, offset: int, amount: int) -> int:
        if not amount and rank != self._team.rank:
            # An atomic call on a rank that has just died never returns. So read, until two reads
            # agree and neither can be torn.
            read = self.get(rank, offset, COUNTER_BYTES)
            while not np.array_equal(read, read := self.get(rank, offset, COUNTER_BYTES)):
                pass
            return int(read.view(np.int64)[0])
        given, before = np.array([amount], np.int64), np.zeros(1, np.int64)
        call = self._window.Rget_accumulate
        self._on(rank, (given, before), lambda at: call(given, before, at, offset))
        return int(before[0])

    def close(self) -> None:
        self._pages.madvise(mmap.MADV_DONTNEED)

    def _on(self, rank: int, held: object, start: Callable[[int], MPI.Request]) -> None:
        if rank not in self._ranks or rank in self._team.failed():
            raise Gone
        self._team.complete(lambda: start(self._ranks.index(rank)), rank, held)


def _over(request: MPI.Request) -> bool:
    try:
        return request.Test()
    except MPI.Exception:
        return True
