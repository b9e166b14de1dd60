"""The loop around the scheduler: receive, look up, send work, commit, send results."""

import contextlib
import functools
import gc
import os
import sys
import time
import typing
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from dots._blobs.folder import BlobFolder
from dots._errors import DotsError
from dots._os import system
from dots._protocol import limits
from dots._protocol import messages as m
from dots._protocol.control import Request
from dots._wire.server_socket import ServerSocket
from dots_commander.blobs.disk_jobs import DiskJobs
from dots_commander.blobs.service import BlobService
from dots_commander.database.connection import Patience
from dots_commander.database.errors import Displaced
from dots_commander.history import History
from dots_commander.scheduler import Scheduler
from dots_commander.scheduler.state import State
from dots_commander.server import addresses, restarts
from dots_commander.server.core import Core
from dots_commander.server.folder import StateFolder
from dots_commander.server.listener import PeerListener
from dots_commander.server.restarts import Restarts
from dots_commander.server.submitted import SubmittedJobs

_COMMIT_S, _LONGEST_COMMIT_S = 0.01, 0.05  # Between commits, while slots have work.
_PING_S = 0.5
_PINGED_SLOTS = 1000  # At a time. Their supervisors tell of most losses.
_RESTARTS_S = 0.05
_MAINTAIN_S, _SWEEP_S = 2.0, 0.1
_REST_S = 0.005  # Between slices of the history's long work, so that a join waits for only one.
_FIRST_PROGRAM_S = 2.0  # How long an embedded Commander waits for the program that started it.
_DISK_THREADS, _IO_THREADS = 8, 16
_DESCRIPTORS, _SPARE_DESCRIPTORS = 2**20, 80
_EVERYDAY = frozenset({m.Fork, m.Started, m.Done, m.Active, m.Keep, m.Split})
_HELLOS = frozenset(typing.get_args(m.Hello))


class Answering(typing.Protocol):
    """Answers the commands' questions. It is called between transactions."""

    stop_asked: bool

    def __init__(
        self, folder: Path, history: History, state: State, address: str, restarts: Restarts
    ) -> None: ...

    def answer(self, request: Request) -> object: ...

    def keep_traces(self, *, of_all: bool = False) -> None: ...


class Server:
    def __init__(
        self,
        path: Path,
        queries: type[Answering],
        *,
        listen: str | None = None,
        embedded: bool = False,
        url: str | None = None,
        grace_s: float = limits.GRACE_S,
        history_gb: float = limits.HISTORY_GB,
        patience: Patience | None = None,
    ) -> None:
        self.stopping = False
        self._embedded = embedded
        system.limit_arenas()
        self._descriptors = system.allow_descriptors(_DESCRIPTORS)
        with contextlib.ExitStack() as stack:
            self.folder = StateFolder(path, 0.1 if embedded else 1.5, on_server=bool(url))
            stack.callback(self.folder.release)
            blobs = BlobFolder(self.folder.blobs)
            self._history = History(path, blobs, int(history_gb * limits.GIB), url, patience)
            stack.callback(self._history.close)
            self._server_socket = server_socket = ServerSocket(
                self.folder.server_secret, 1 if embedded else _IO_THREADS
            )
            stack.callback(server_socket.close)
            self._listener = PeerListener(server_socket)
            now = self._started_at = time.monotonic()
            self._scheduler = Scheduler(
                epoch=self._history.epoch, now=now, grace_s=grace_s, embedded=embedded
            )
            self._wakeup, self._disk = system.Wakeup(), ThreadPoolExecutor(_DISK_THREADS)
            stack.callback(self._wakeup.close)
            server_socket.wake_on(self._wakeup.fileno())
            disk_jobs = DiskJobs(self._disk.submit, self._wakeup.wake)
            self._blobs = BlobService(
                self._history, self._scheduler, disk_jobs, self._listener.send
            )
            where = addresses.listen(
                server_socket, listen, self.folder.last_access(), embedded=embedded
            )
            self.access = self.folder.publish(*where, embedded=embedded)
            server_socket.admit(self.access.client_public)
            stack.pop_all()
        self.notice = self._history.notice  # For the first program too.
        self._core = Core(self._scheduler, self._history, self._blobs, self._listener.send)
        state, access_file = self._scheduler.state, self.folder.access_file
        self._restarts = Restarts(
            SubmittedJobs(path, self._history.confirm), state, access_file, self._listener.send
        )
        self._queries = queries(path, self._history, state, self.access.address, self._restarts)
        self._questions: list[tuple[bytes, m.Control]] = []
        self._welcome = m.Welcome(
            embedded,
            self.access.host,
            os.fsencode(blobs.path),
            self._blobs.token,
            self._history.epoch,
            self._history.has_format_2_keys,
            self._history.has_old_entries,
        )
        self._ping_at = self._maintain_at = self._commit_at = self._restarts_at = self._work_at = (
            now
        )
        self._programs: set[bytes] = set()
        self._had_program = self._said_full = False
        self._unpinged: deque[bytes] = deque()

    def run(self, now_and_then: Callable[[], object] = bool) -> None:
        """Serves until `stopping` is set or, if embedded, until the last program has gone.

        Raises Displaced, after it has told its programs.
        """
        try:
            self._serve(now_and_then)
        except Displaced as error:
            self._disk.shutdown(wait=False, cancel_futures=True)
            self._history.abandon()
            self.folder.release()
            self._tell_programs(str(error))
            self._server_socket.close()
            raise

    def _serve(self, now_and_then: Callable[[], object]) -> None:
        gc.freeze()
        gc.enable()
        gc.set_threshold(50_000, 20, 100)  # Collections would rescan every queued thread.
        wake_at = 0.0
        while True:
            if self._wakeup.fileno() in self._server_socket.wait(wake_at - time.monotonic()):
                self._wakeup.wait(0)
            self._history.confirm()
            now = time.monotonic()
            self._scheduler.advance(now, time.time() - now)
            self._take_events(now)
            self._scheduler.run_timers()
            if now >= self._restarts_at:
                self._restarts_at = now + _RESTARTS_S
                self._restarts.tick()
                now_and_then()
            # ZeroMQ's thread may be waiting for this core, with work to send.
            self._core.decide(before_writing=system.yield_core)
            wake_at = self._scheduler.due_at()
            last = self.stopping or self._queries.stop_asked or self._deserted(now)
            # A commit costs as much as dozens of threads, so it waits while slots have work.
            may_wait = now < self._commit_at and not (last or self._core.must_commit)
            if may_wait and self._scheduler.slots_have_spare_work():
                wake_at = min(wake_at, self._commit_at)
                continue
            began_at = time.monotonic()
            outbox = self._core.commit()
            took_s = time.monotonic() - began_at
            self._commit_at = began_at + took_s + min(max(_COMMIT_S, 4 * took_s), _LONGEST_COMMIT_S)
            self._queries.keep_traces()
            if last:
                self._close_folder()  # Before the goodbye, so that the next run finds it free.
            for peer, batch in outbox.items():
                only_acks = all(type(message) is m.Acked for message in batch)
                (self._listener.send_later if only_acks else self._listener.send)(peer, batch)
            if last:
                self._server_socket.close()
                return
            while self._questions:
                self._answer(*self._questions.pop(0))
                wake_at = 0.0
            if now >= self._maintain_at:
                self._maintain_at = now + _MAINTAIN_S
                self._core.maintain()
                if self._blobs.sweep():
                    self._maintain_at = now + _SWEEP_S
                    wake_at = min(wake_at, self._maintain_at)
                self._look_around()
            if now < self._work_at:
                wake_at = min(wake_at, self._work_at)
            elif self._history.work():
                self._work_at = time.monotonic() + _REST_S * bool(self._programs)
                wake_at = min(wake_at, self._work_at)

    def _take_events(self, now: float) -> None:
        listener, scheduler = self._listener, self._scheduler
        if now >= self._ping_at:
            self._ping_at = now + _PING_S
            self._ping(self._next_to_ping())
        self._take_losses()
        for peer, batch in listener.receive():
            kinds = set(map(type, batch))
            if kinds <= _EVERYDAY:
                scheduler.receive(peer, batch)
                continue
            if type(batch[0]) is m.Control:
                self._questions.append((peer, batch[0]))
                continue
            if not kinds.isdisjoint(_HELLOS):
                if not _HELLOS.isdisjoint(map(type, batch[1:])) or not self._greet(peer, batch[0]):
                    continue
                self._take_losses()
            for message in batch if kinds & restarts.MESSAGES else ():
                self._restarts.receive(peer, message)
            if m.Bye in kinds:
                self._programs.discard(peer)
            self._core.receive(peer, batch)

    def _answer(self, peer: bytes, question: m.Control) -> None:
        try:
            answer = self._queries.answer(msgspec.json.decode(question.request, type=Request))
        except (DotsError, msgspec.MsgspecError) as error:
            answer = error
        if isinstance(answer, Generator):
            self._history.start(answer, functools.partial(self._reply, peer))
        else:
            self._reply(peer, answer)

    def _reply(self, peer: bytes, answer: object) -> None:
        if isinstance(answer, Exception):
            reply = m.Reply(0, str(answer))
        elif len(encoded := msgspec.json.encode(answer)) > limits.MESSAGE_BYTES // 2:
            reply = m.Reply(0, "the answer is too large to send; ask for less")
        else:
            reply = m.Reply(0, data=encoded)
        self._listener.send(peer, [reply])

    def _look_around(self) -> None:
        if self.folder.is_on_server() and (access := self.folder.last_access()):
            self.access.standbys = access.standbys
        peers = len(self._listener.routes)
        if peers + _SPARE_DESCRIPTORS > self._descriptors and not self._said_full:
            self._said_full = True
            text = (
                f"the Commander has {peers} connections, one for each slot, and may open only "
                f"{self._descriptors} files, so no more can join; raise `ulimit -Hn` for it"
            )
            print(text, file=sys.stderr, flush=True)
            self._tell_programs(text)

    def _tell_programs(self, text: str) -> None:
        for peer in self._programs:
            self._listener.send(peer, [m.Output(m.Stream.NOTICE, os.fsencode(text))])

    def _next_to_ping(self) -> list[bytes]:
        routes, slots = self._listener.routes, self._scheduler.state.slots
        if not self._unpinged:
            self._unpinged.extend(each for each in routes if each in slots)
        some = [self._unpinged.popleft() for _ in range(min(_PINGED_SLOTS, len(self._unpinged)))]
        return some + [each for each in routes if each not in slots]

    def _ping(self, peers: list[bytes]) -> None:
        ping, standbys = self._core.ping(), self.access.standbys
        ping.addresses = (self.access.address, *standbys) if standbys else ()
        for peer in peers:
            self._listener.send(peer, [ping])

    def _take_losses(self) -> None:
        while self._listener.lost:
            peer = self._listener.lost.pop()
            if peer not in self._listener.routes:
                self._programs.discard(peer)
                self._core.lost(peer)
                self._restarts.lost(peer)

    def _greet(self, peer: bytes, hello: m.Message) -> bool:
        if not self._listener.is_hello(peer, hello):
            return False
        if isinstance(hello, m.ProgramHello):
            self._programs.add(peer)
            self._ping(list(self._programs))  # It may be the rerun of one just killed.
            self._had_program = True
        self._listener.send(peer, [self._welcome])
        if self.notice and self._programs:
            self._tell_programs(self.notice)
            self.notice = ""
        return True

    def _deserted(self, now: float) -> bool:
        waited = self._had_program or now - self._started_at > _FIRST_PROGRAM_S
        return self._embedded and not self._programs and waited and not self._restarts.ours()

    def _close_folder(self) -> None:
        self._history.finish_work()  # No new eviction starts while one is under way.
        self._core.maintain()
        self._history.finish_work()
        self._queries.keep_traces(of_all=True)
        if self._embedded and self._had_program and not self._scheduler.state.jobs:
            self._blobs.sweep_all()
        self._disk.shutdown(wait=False, cancel_futures=True)
        self._history.close()
        self.folder.release()
