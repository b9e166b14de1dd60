"""Keeps some servers attached until Ctrl-C, with a Commander of its own if the project has none."""

import asyncio
import contextlib
import signal
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dots._errors import DotsError
from dots._os import files, system
from dots._protocol.control import Request, Status
from dots._wire.access import state_folder
from dots._wire.asking import ask
from dots._worker.launch.ssh import wheels
from dots._worker.launch.ssh.server import Plan, Server

_LOOK_S = 0.5


def check_project(project: Path) -> Path:
    if Path.home().resolve().is_relative_to(project := project.resolve()):
        raise DotsError(
            f"servers would see all of {project}, with your keys; run this in the project's own "
            "folder, or give --project or --no-files"
        )
    return project


async def launch(hosts: Sequence[str], plan: Plan, local_slots: int) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopping.set))
    system.on_hang_up(lambda *_: loop.call_soon_threadsafe(stopping.set))
    with contextlib.ExitStack() as stack:
        commander = asyncio.create_task(_provide_commander(plan, local_slots, stack))
        await asyncio.sleep(0)
        plan.packages = [] if plan.python else await asyncio.to_thread(wheels.installed)
        servers = asyncio.gather(*(Server(each, plan).keep() for each in hosts))
        stopped = asyncio.create_task(stopping.wait())
        tasks: list[asyncio.Future[Any]] = [servers, commander, stopped]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for each in tasks:
            each.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if not stopping.is_set():
            for each in done:
                each.result()
            raise DotsError("no server is left")


async def _provide_commander(plan: Plan, slots: int, stack: contextlib.ExitStack) -> None:
    """Ends only with an error."""
    while (status := await _status(plan.access_file)) and status.is_embedded:
        _announce(plan, stack)  # It leaves with its programs.
        await asyncio.sleep(_LOOK_S)
    if status and slots:
        raise DotsError("--local-slots is for a Commander that this starts; use `dots-worker join`")
    if status or plan.access_file.parent != state_folder():
        await asyncio.to_thread(ask, plan.access_file, Request("status"), Status)
        _announce(plan, stack)
        await asyncio.Future()
    command = [sys.executable, "-P", "-m", "dots_commander.control.cli", "start"]
    while True:
        with system.start_dependent([*command, f"--slots={slots}"]) as commander:
            try:
                while commander.poll() is None:
                    if not plan.has_commander.is_set() and await _status(plan.access_file):
                        _announce(plan, stack)
                    await asyncio.sleep(_LOOK_S if plan.has_commander.is_set() else 0.02)
            finally:
                commander.terminate()
        if commander.returncode >= 0:
            raise DotsError("its Commander has ended")


def _announce(plan: Plan, stack: contextlib.ExitStack) -> None:
    if plan.project and not plan.has_commander.is_set():
        folder = plan.access_file.parent
        folder = folder if folder.resolve().is_relative_to(plan.project) else plan.project
        with contextlib.suppress(OSError):
            proof = tempfile.NamedTemporaryFile(dir=folder, prefix=".dots-launch-")  # noqa: SIM115
            plan.proof = files.slashed(stack.enter_context(proof).name)
    plan.has_commander.set()


async def _status(access_file: Path) -> Status | None:
    with contextlib.suppress(DotsError):
        return await asyncio.to_thread(ask, access_file, Request("status"), Status)
    return None
