"""The loop around the scheduler: receive, look up, send work, commit, send results."""

import contextlib
import gc
import os
import socket
import time
import typing
from collections.abc import Callable
from pathlib import Path

import msgspec

from dots._blobs.folder import BlobFolder
from dots._blobs.service import BlobService
from dots._errors import DotsError
from dots._os import system
from dots._protocol import limits
from dots._protocol import messages as m
from dots._protocol.control import Request
from dots_commander.history import History
from dots_commander.scheduler import Scheduler
from dots_commander.scheduler.state import State
from dots_commander.server import restarts
from dots_commander.server.core import Core
from dots_commander.server.folder import StateFolder
from dots_commander.server.listener import CannotListen, Listener
from dots_commander.server.restarts import Restarts
from dots_commander.server.submitted import SubmittedJobs

_LOOPBACK = "127.0.0.1"
_COMMIT_S, _LONGEST_COMMIT_S = 0.01, 0.05  # Between commits, while slots have work.
_PING_S = 0.5
_RESTARTS_S = 0.05
_MAINTAIN_S = 2.0
_FIRST_PROGRAM_S = 2.0  # How long an embedded Commander waits for the program that started it.
_EVERYDAY = frozenset({m.Fork, m.Started, m.Done, m.Active, m.Keep})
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
    ) -> None:
        self.stopping = False
        self._embedded = embedded
        with contextlib.ExitStack() as stack:
            self.folder = StateFolder(path, wait_s=0.1 if embedded else 1.5)
            stack.callback(self.folder.release)
            blobs = BlobFolder(self.folder.blobs)
            self._history = History(path, blobs, int(history_gb * limits.GIB), url)
            stack.callback(self._history.close)
            now = self._started_at = time.monotonic()
            self._blobs = BlobService(blobs, self._history, now, grace_s)
            self._listener = Listener(self.folder.server_secret)
            stack.callback(self._listener.close)
            self.access = self.folder.publish(*self._listen(listen))
            self._listener.admit(self.access.client_public)
            stack.pop_all()
        self._scheduler = Scheduler(
            epoch=self._history.epoch, now=now, grace_s=grace_s, embedded=embedded
        )
        self._core = Core(self._scheduler, self._history, self._blobs, self._listener.send)
        state, access_file = self._scheduler.state, self.folder.access_file
        self._restarts = Restarts(SubmittedJobs(path), state, access_file, self._listener.send)
        self._queries = queries(path, self._history, state, self.access.address, self._restarts)
        self._questions: list[tuple[bytes, m.Control]] = []
        self._welcome = m.Welcome(
            embedded, self.access.host, os.fsencode(blobs.path), self._blobs.token
        )
        self._ping_at = self._maintain_at = self._commit_at = self._restarts_at = now
        self._programs: set[bytes] = set()
        self._had_program = False

    def run(self, now_and_then: Callable[[], object] = bool) -> None:
        """Serves until `stopping` is set or, if embedded, until the last program has gone."""
        gc.freeze()
        gc.enable()
        gc.set_threshold(50_000, 20, 100)  # Collections would rescan every queued thread.
        wake_at = 0.0
        while True:
            self._listener.wait(wake_at - time.monotonic())
            now = time.monotonic()
            self._scheduler.advance(now, time.time() - now)
            self._take_events(now)
            wake_at = self._scheduler.run_timers()
            if now >= self._restarts_at:
                self._restarts_at = now + _RESTARTS_S
                self._restarts.tick()
                now_and_then()
            # ZeroMQ's thread may be waiting for this core, with work to send.
            self._core.decide(before_writing=system.yield_core)
            last = self.stopping or self._queries.stop_asked or self._deserted(now)
            # A commit costs as much as dozens of threads, so it waits while slots have work.
            if not last and now < self._commit_at and self._scheduler.slots_have_spare_work():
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
                self._listener.close()
                return
            while self._questions:
                self._answer(*self._questions.pop(0))
                wake_at = 0.0
            if now >= self._maintain_at:
                self._maintain_at = now + _MAINTAIN_S
                self._core.maintain()
                self._core.sweep(now)

    def _take_events(self, now: float) -> None:
        listener, scheduler = self._listener, self._scheduler
        if now >= self._ping_at:
            self._ping_at = now + _PING_S
            self._ping(list(listener.routes))
        self._take_losses(now)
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
                self._take_losses(now)
            for message in batch if kinds & restarts.MESSAGES else ():
                self._restarts.receive(peer, message)
            if m.Bye in kinds:
                self._programs.discard(peer)
            self._core.receive(peer, batch)

    def _answer(self, peer: bytes, question: m.Control) -> None:
        try:
            answer = self._queries.answer(msgspec.json.decode(question.request, type=Request))
            reply = m.Reply(0, chunk=msgspec.json.encode(answer))
            if len(reply.chunk) > limits.FRAME_BYTES // 2:
                raise DotsError("the answer is too large to send; ask for less")
        except (DotsError, msgspec.MsgspecError) as error:
            reply = m.Reply(0, str(error))
        self._listener.send(peer, [reply])

    def _ping(self, peers: list[bytes]) -> None:
        ping = self._core.ping()
        for peer in peers:
            self._listener.send(peer, [ping])

    def _take_losses(self, now: float) -> None:
        while self._listener.lost:
            peer = self._listener.lost.pop()
            if peer not in self._listener.routes:
                self._programs.discard(peer)
                self._core.lost(peer, now)
                self._restarts.lost(peer)

    def _greet(self, peer: bytes, hello: m.Message) -> bool:
        if not self._listener.is_hello(peer, hello):
            return False
        if isinstance(hello, m.ProgramHello):
            self._programs.add(peer)
            self._ping(list(self._programs))  # It may be the rerun of one just killed.
            self._had_program = True
        self._listener.send(peer, [self._welcome])
        return True

    def _deserted(self, now: float) -> bool:
        waited = self._had_program or now - self._started_at > _FIRST_PROGRAM_S
        return self._embedded and not self._programs and waited and not self._restarts.ours()

    def _close_folder(self) -> None:
        self._core.maintain()
        self._queries.keep_traces(of_all=True)
        if self._embedded and self._had_program and not self._scheduler.state.jobs:
            self._blobs.sweep_all()
        self._history.close()
        self.folder.release()

    def _listen(self, chosen: str | None) -> tuple[str, str | None]:
        """Binds, and returns the address to publish and the one for the next start to repeat."""
        last = self.folder.last_access
        remembered = last.listen if last else None
        last_port = last.address.rpartition(":")[2] if last else "0"
        if self._embedded or not (chosen or remembered):
            try:
                port = self._listener.listen(f"{_LOOPBACK}:{last_port}")
            except CannotListen:
                port = self._listener.listen(f"{_LOOPBACK}:0")
            address = f"{_LOOPBACK}:{port}"
            return address, remembered if self._embedded else address
        host, _, wanted_port = (chosen or remembered or "").rpartition(":")
        try:
            port = self._listener.listen(f"{host}:{wanted_port}")
        except CannotListen as error:
            if chosen or not last or last.host == socket.gethostname():
                raise
            raise DotsError(f"{error}. The folder was last used on {last.host}") from None
        public_host = socket.gethostname() if host in ("0.0.0.0", "[::]") else host
        return f"{public_host}:{port}", f"{host}:{port}"
