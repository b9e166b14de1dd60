"""Keeps one server attached: logs in, starts its agent, and logs in again after a lost link."""

import asyncio
import contextlib
import errno
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from dots._errors import DotsError
from dots._os import file_locks, files
from dots._protocol import limits, sizes
from dots._protocol import messages as m
from dots._wire.access import read_access
from dots._worker.launch.project.served import METHODS, Served
from dots._worker.launch.ssh.environment import Environment
from dots._worker.launch.ssh.shell import LinkLost, Shell
from dots._worker.launch.ssh.tunnel import BUFFER_BYTES, GREETING, Order, Pair, Tunnel
from dots._worker.launch.ssh.wheels import Package

_REMEMBERED = 10_000  # Answers to changes, which must not be made twice.
_READING = frozenset({"stat", "entries", "read", "check", "contents", "first_outside"})
_LONGEST_PAUSE_S = 10.0
_LOGIN_S = 30.0  # When it needs no person, and has logged in before.
_BYE_S = 5.0


@dataclass
class Plan:
    """What all the servers of a launch have in common."""

    access_file: Path
    project: Path | None
    worker_options: list[str]
    ssh_options: list[str]
    variables: dict[str, str]
    python: str | None
    patience_s: float
    packages: list[Package] = field(default_factory=list)
    proof: str = ""
    has_commander: asyncio.Event = field(default_factory=asyncio.Event)
    terminal: asyncio.Lock = field(
        default_factory=asyncio.Lock
    )  # For one login's questions at a time.


class Server:
    def __init__(self, host: str, plan: Plan) -> None:
        self._host, self._plan, self._name = host, plan, os.urandom(8).hex()
        self._served = plan.project and Served(plan.project, plan.access_file.parent, host)
        # Changes keep their order, and a long check holds up none of them.
        self._changer, self._readers = ThreadPoolExecutor(1), ThreadPoolExecutor(4)
        self._answers: dict[tuple[bytes, int], asyncio.Future[tuple[object, str]]] = {}
        self._needs_person = self._was_attached = self._said_lost = False
        self._python = self._cache = self._failure = ""
        self._agent = b""
        self._giving_up: asyncio.TimerHandle | None = None

    async def keep(self) -> None:
        """Runs until it is cancelled, or has said why the server cannot be used."""
        pause_s = 0.1
        try:
            while True:
                try:
                    await self._attach()
                    pause_s, cause = 0.1, "the link is lost"
                except LinkLost as error:
                    if not self._was_attached or (error.is_refusal() and not self._needs_person):
                        raise
                    cause = str(error).rpartition("\n")[2]
                if not self._said_lost:
                    self._say(f"{cause}; trying again")
                self._said_lost = True
                await asyncio.sleep(pause_s := min(2 * pause_s, _LONGEST_PAUSE_S))
        except DotsError as error:
            self._say(str(error))
            self._release_locks()
        finally:
            if self._served and self._was_attached:
                self._say(
                    f"it has fetched {sizes.shown(self._served.sent_bytes)} of the project's files"
                )

    async def _attach(self) -> None:
        """Returns when the link is lost."""
        shell = await self._log_in()
        try:
            if not self._python:
                environment = Environment(self._plan.packages, shell, self._say)
                self._python, self._cache = (
                    await environment.python(self._plan.python),
                    environment.cache,
                )
            delay_s = await shell.delay_s()
            agent = [self._python, "-P", "-m", f"{__package__}.agent", self._name]
            if await shell.become(agent, GREETING) != m.VERSION.hex().encode():
                raise DotsError(
                    f"{self._python} has another version of DOTS; install this one there"
                )
            await self._serve(Tunnel(shell.reader, shell.writer), delay_s)
        finally:
            await shell.close()
        if self._failure:
            raise DotsError(self._failure)

    async def _log_in(self) -> Shell:
        options = self._plan.ssh_options
        if not self._needs_person:
            try:
                async with asyncio.timeout(_LOGIN_S if self._was_attached else None):
                    return await Shell.start(self._host, options, may_ask=False)
            except TimeoutError:
                raise LinkLost("it does not answer") from None
            except LinkLost as error:
                if not error.is_refusal():
                    raise
        async with self._plan.terminal:
            try:
                shell = await Shell.start(self._host, options, may_ask=True)
            except LinkLost as error:
                self._needs_person &= not error.is_refusal()
                raise
        self._needs_person = True
        return shell

    async def _serve(self, tunnel: Tunnel, delay_s: float) -> None:
        handlers: Any = {
            "say": self._say,
            "failed": lambda text: setattr(self, "_failure", text),
            "open": lambda number: tunnel.carry(number, self._reach_commander()),
            "ask": lambda *question: self._answer(tunnel, *question),
        }
        if self._giving_up:
            self._giving_up.cancel()
        serving = asyncio.create_task(tunnel.serve(handlers))
        try:
            await self._plan.has_commander.wait()
            tunnel.send("start", self._order(delay_s))
            if self._said_lost:
                self._say("the link is back")
            self._was_attached, self._said_lost = True, False
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            tunnel.send("bye")
            await asyncio.wait([serving], timeout=_BYE_S)
            raise
        finally:
            serving.cancel()
            gone_in_s = self._plan.patience_s + limits.SILENCE_S
            self._giving_up = asyncio.get_running_loop().call_later(gone_in_s, self._release_locks)

    def _order(self, delay_s: float) -> Order:
        plan = self._plan
        project = files.slashed(str(plan.project or ""))
        which = xxh3_64_hexdigest(os.fsencode(f"{socket.gethostname()} {project}"))
        options = [*plan.worker_options, f"--delay={delay_s}"]
        access, copies = plan.access_file.read_bytes(), f"{self._cache}/projects/{which}"
        about_files = project, plan.proof, copies, plan.patience_s, files.slashed(str(Path.home()))
        return Order(access, options, plan.variables, *about_files, file_locks.ARE_POSSIBLE)

    async def _reach_commander(self) -> Pair:
        with contextlib.suppress(DotsError):
            access = read_access(self._plan.access_file)
            for host, _, port in (x.rpartition(":") for x in (access.address, *access.standbys)):
                with contextlib.suppress(OSError):
                    return await asyncio.open_connection(host.strip("[]"), port, limit=BUFFER_BYTES)
        raise ConnectionRefusedError

    def _answer(
        self, tunnel: Tunnel, agent: bytes, number: int, method: str, *arguments: object
    ) -> None:
        """After a lost link, the agent asks again whatever it has no answer to."""
        if agent != self._agent:
            self._agent = agent
            self._release_locks()
        if (answer := self._answers.get((agent, number))) is None:
            pool = self._readers if method in _READING else self._changer
            answer = asyncio.get_running_loop().run_in_executor(pool, self._call, method, arguments)
            if method not in _READING:
                self._answers[agent, number] = answer
                if len(self._answers) > _REMEMBERED:
                    del self._answers[next(iter(self._answers))]
        answer.add_done_callback(lambda done: tunnel.send("answer", number, *done.result()))

    def _release_locks(self) -> None:
        """For an agent that has gone."""
        self._changer.submit(self._call, "release_locks", (None,))

    def _call(self, method: str, arguments: tuple[object, ...]) -> tuple[object, str]:
        """Returns the value, or else the error's text and name. Its number differs by system."""
        try:
            if not (self._served and method in METHODS):
                raise OSError(errno.ENOSYS, "")
            return getattr(self._served, method)(*arguments), ""
        except OSError as error:
            return error.strerror, errno.errorcode.get(error.errno or 0, "EIO")
        except Exception as error:
            return repr(error), "EIO"

    def _say(self, text: str) -> None:
        print(f"{self._host}: {text}", file=sys.stderr, flush=True)
