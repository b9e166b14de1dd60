"""The process on a server: `python -m dots._worker.launch.ssh.agent NAME`.

The command hands its standard streams to the agent of that name, which it starts if there is none.
So the agent, its worker and their threads outlive a lost link, and the next connection finds them.
If none comes in time, they all leave.
"""

import asyncio
import contextlib
import errno
import itertools
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from dots._errors import DotsError
from dots._footprints import mounted
from dots._os import files, preload, system
from dots._protocol import messages as m
from dots._wire.access import FILE_NAME, Access
from dots._worker.launch.fleet import join_command
from dots._worker.launch.project import mounting
from dots._worker.launch.project.copies import Copies
from dots._worker.launch.project.filesystem import Filesystem
from dots._worker.launch.project.fuse import Kernel
from dots._worker.launch.ssh.tunnel import BUFFER_BYTES, GREETING, Order, Pair, Tunnel

_CLOSED_S = 15.0  # After a connection that was closed, which a lost link seldom is.
_STOP_S = 3.0


class Agent:
    def __init__(self, folder: Path) -> None:
        self._folder, self._id = folder, os.urandom(8)
        self._tunnel: Tunnel | None = None
        self._order: asyncio.Future[Order] = asyncio.Future()
        self._leaving = asyncio.Event()
        self._numbers = itertools.count()
        self._asked: dict[int, tuple[tuple[object, ...], asyncio.Future[Any]]] = {}
        self._filesystem: Filesystem | None = None
        self._serving: asyncio.Task[None] | None = None

    async def run(self, door: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        loop.add_reader(door, self._admit, door)
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._leaving.set)
        working = asyncio.create_task(self._work())
        working.add_done_callback(lambda _: self._leaving.set())
        await self._leaving.wait()
        working.cancel()
        try:
            await working
        except (DotsError, OSError) as error:
            self._send("failed", str(error))
        except asyncio.CancelledError:
            pass

    # Its links.

    def _admit(self, door: socket.socket) -> None:
        if self._serving:
            self._serving.cancel()
        self._serving = asyncio.create_task(self._serve(door.accept()[0]))

    async def _serve(self, caller: socket.socket) -> None:
        handlers: Any = {
            "start": self._start,
            "answer": self._take_answer,
            "bye": self._leaving.set,
        }
        with caller, contextlib.ExitStack() as stack:
            tunnel = Tunnel(*(pair := await _streams(socket.recv_fds(caller, 1, 2)[1], stack)))
            pair[1].write(b"\n%s%s\n" % (GREETING, m.VERSION.hex().encode()))
            self._tunnel = tunnel
            stack.callback(self._let_go, tunnel)
            for number, (question, _) in self._asked.items():
                tunnel.send("ask", self._id, number, *question)
            was_closed = await tunnel.serve(handlers)
        patience_s = self._order.result().patience_s if self._order.done() else 0.0
        await asyncio.sleep(min(patience_s, _CLOSED_S) if was_closed else patience_s)
        self._leaving.set()

    def _let_go(self, tunnel: Tunnel) -> None:
        self._tunnel = None if self._tunnel is tunnel else self._tunnel

    def _send(self, *message: object) -> None:
        if self._tunnel:
            self._tunnel.send(*message)

    def _start(self, fields: object) -> None:
        order = msgspec.convert(fields, Order)
        access = msgspec.json.decode(order.access, type=Access)
        access.address, access.standbys = str(self._folder / "commander"), ()
        files.write_private(self._folder / FILE_NAME, msgspec.json.encode(access))
        if not self._order.done():
            self._order.set_result(order)

    def _ask(self, *question: object) -> asyncio.Future[Any]:
        number, answer = next(self._numbers), asyncio.Future[Any]()
        self._asked[number] = question, answer
        self._send("ask", self._id, number, *question)
        return answer

    def _take_answer(self, number: int, value: Any, error: str) -> None:
        if (asked := self._asked.pop(number, None)) and not asked[1].done():
            failure = error and OSError(getattr(errno, error, errno.EIO), value)
            asked[1].set_exception(failure) if failure else asked[1].set_result(value)

    def _connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def pair() -> Pair:
            return reader, writer

        if self._tunnel is None:
            return writer.close()
        self._tunnel.send("open", number := next(self._numbers))
        self._tunnel.carry(number, pair())

    # Its worker.

    async def _work(self) -> None:
        order = await self._order
        own_programs = (
            f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        )
        variables = preload.environment() | {"PATH": own_programs} | order.variables
        with contextlib.ExitStack() as stack:
            if order.project and not os.path.exists(order.proof):
                variables[mounted.VARIABLE] = await self._mount(order, stack)
            stack.callback(
                (await asyncio.start_unix_server(self._connect, self._folder / "commander")).close
            )
            while (status := await self._run_worker(order, variables)) < 0:
                self._send("say", f"its worker ended {system.cause_of(status)}, and starts again")
                await asyncio.sleep(1)
            self._send("failed", "its worker has " + ("failed" if status else "left"))

    async def _mount(self, order: Order, stack: contextlib.ExitStack) -> str:
        descriptor, here = stack.enter_context(mounting.mounted(order.project, self._folder))
        filesystem = Filesystem(self._ask, Copies(Path(order.copies), self._ask))
        stack.callback(Kernel(descriptor, filesystem.handlers(with_locks=order.has_locks)).close)
        stack.callback(asyncio.create_task(filesystem.keep_tidy()).cancel)
        path = str(self._folder / "files")
        stack.callback((await asyncio.start_unix_server(filesystem.slots.serve, path)).close)
        self._filesystem = filesystem
        return msgspec.json.encode(mounted.Mount(order.project, here, path, order.home)).decode()

    async def _run_worker(self, order: Order, variables: dict[str, str]) -> int:
        worker = await asyncio.create_subprocess_exec(
            *join_command(self._folder / FILE_NAME, order.options, os.urandom(3).hex()),
            env=variables,
            cwd=Path.home() if Path.home().is_dir() else "/",
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            preexec_fn=system.end_with_parent,
        )
        assert worker.stdout is not None
        try:
            while line := await worker.stdout.readline():
                self._send("say", line.decode(errors="replace").rstrip())
            return await worker.wait()
        finally:
            if worker.returncode is None:
                await self._stop(worker)

    async def _stop(self, worker: asyncio.subprocess.Process) -> None:
        """A process that waits for a file cannot be killed until it has an answer."""
        self._leaving.set()
        worker.send_signal(signal.SIGINT)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_S):
                while worker.returncode is None:
                    for number in list(self._asked):
                        self._take_answer(number, "the launch has ended", "ENOTCONN")
                    await asyncio.sleep(0.01)
                if self._filesystem:
                    await self._filesystem.copies.note_all()


async def _streams(descriptors: list[int], stack: contextlib.ExitStack) -> Pair:
    """Some servers give a command pipes, and others sockets."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(BUFFER_BYTES)
    for each in descriptors:
        os.set_inheritable(each, False)
    system.prepare_for_bulk(descriptors)
    source, sink = os.fdopen(descriptors[0], "rb", 0), os.fdopen(descriptors[1], "wb", 0)
    reading, protocol = await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), source
    )
    writing, _ = await loop.connect_write_pipe(asyncio.Protocol, sink)
    stack.callback(reading.close)
    stack.callback(lambda: None if writing.is_closing() else writing.abort())
    return reader, asyncio.StreamWriter(writing, protocol, reader, loop)


def _become_agent(folder: Path, door: socket.socket) -> NoReturn:
    async def run() -> None:
        await Agent(folder).run(door)

    try:
        os.setsid()
        os.chdir("/")
        for descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        system.allow_descriptors(2**16)
        asyncio.new_event_loop().run_until_complete(run())
    finally:
        for each in folder.iterdir():  # It must never delete what is below a mount.
            with contextlib.suppress(OSError):
                each.rmdir() if each.name == "project" else each.unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()
        os._exit(0)


def main() -> None:
    (folder := Path(f"/tmp/dots-{sys.argv[1]}")).mkdir(0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.getuid() or found.st_mode & 0o77:
        sys.exit(f"{folder} is not this user's alone")
    path, caller = folder / "agent", socket.socket(socket.AF_UNIX)
    if caller.connect_ex(str(path)):
        path.unlink(missing_ok=True)
        with socket.create_server(str(path), family=socket.AF_UNIX) as door:
            if os.fork() == 0:
                caller.close()
                _become_agent(folder, door)
            caller.connect(str(path))
    socket.send_fds(caller, [b"!"], [0, 1])
    caller.recv(1)


if __name__ == "__main__":
    main()
