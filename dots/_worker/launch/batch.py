"""Each worker is a batch job. The nodes share this Python and the access file's folder."""

import contextlib
import getpass
import os
import re
import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from dots._errors import DotsError
from dots._os import system
from dots._protocol.control import Request, Status, WorkerReport
from dots._wire.asking import ask
from dots._worker.launch.batch_systems import SYSTEMS
from dots._worker.launch.fleet import join_command, tag_of

_QUEUE_S = 5.0  # Between questions to the system, whose controller is shared.
_PATIENCE_S = 120
_LOOK_S = 0.2
_POOLS = "OMP_NUM_THREADS"  # PBS sets it to the job's cores, which each slot would take as its own.


class Batch:
    def __init__(
        self,
        name: str,
        access_file: Path,
        options: Sequence[str],
        drain_s: float,
        own: Sequence[str],
    ) -> None:
        """`options` are the workers', and `own` are the user's for the system's command."""
        self._system, self._logs = SYSTEMS[name], access_file.parent / name
        self._access_file, self._options, self._drain_s = access_file, options, drain_s
        self._submit = self._system.submit(self._logs, drain_s, own)
        self._jobs: dict[str, str] = {}  # By tag.
        self._queued: set[str] = set()  # Tags.
        self._cluster: list[str] = []
        self._asked_at = 0.0

    def start(self, tag: str) -> str:
        self._logs.mkdir(exist_ok=True)
        pools = os.environ.get(_POOLS)
        lines = [
            "#!/bin/sh",
            f'export DOTS_SLOTS="{self._system.cores}"',
            f"export {_POOLS}={shlex.quote(pools)}" if pools else f"unset {_POOLS}",
            # With `exec`, the worker is the batch process, which gets the warning.
            f"exec {shlex.join(join_command(self._access_file, self._options, tag))}\n",
        ]
        answer = self._run(self._submit, "\n".join(lines))
        if not (found := re.findall(self._system.job, answer, re.M)):
            raise DotsError(
                f"{self._submit[0]} gave no job's number, but {answer.strip()[-300:]!r}"
            )
        self._jobs[tag], cluster = found[-1]
        self._cluster = [f"--clusters={cluster}"] if cluster else []
        self._queued.add(tag)
        return f"{self._system.title} job {self._jobs[tag]}"

    def living(self) -> set[str]:
        if self._queued and time.monotonic() - self._asked_at >= _QUEUE_S:
            self._asked_at = time.monotonic()
            command = [each.format(getpass.getuser()) for each in self._system.queue.split()]
            try:
                listed = re.findall(self._system.queued, self._run(command + self._cluster), re.M)
                self._queued = {x for x in self._queued if self._jobs[x].split(".")[0] in listed}
            except DotsError:  # A busy controller must not end the workers.
                self._asked_at += _QUEUE_S
        return set(self._queued)

    def explain(self, tag: str) -> str:
        job = f"{self._system.title} job {self._jobs[tag]}"
        return f"see the output of {job}, by default in {self._logs}"

    def stop(self) -> None:
        """The Commander drains them, since most systems would signal their slots too."""
        joined, give_up_at = self._joined(), time.monotonic() + self._drain_s
        self._cancel(self._queued - joined.keys())
        for each in joined.values():
            with contextlib.suppress(DotsError):
                ask(self._access_file, Request("drain", each), WorkerReport)
        while (joined := self._joined()) and time.monotonic() < give_up_at:
            time.sleep(_LOOK_S)
        self._cancel(set(joined))

    def _joined(self) -> dict[str, str]:
        """Returns the workers' names, by tag."""
        with contextlib.suppress(DotsError):
            workers = ask(self._access_file, Request("status"), Status).workers
            names = {tag_of(x.name): x.name for x in workers if x.state != "lost"}
            return {tag: names[tag] for tag in self._queued & names.keys()}
        return {}

    def _cancel(self, tags: set[str]) -> None:
        if tags:
            with contextlib.suppress(DotsError):  # A job may have ended.
                self._run([self._system.cancel, *self._cluster, *(self._jobs[x] for x in tags)])

    def _run(self, command: list[str], script: str = "") -> str:
        env = {k: v for k, v in os.environ.items() if not k.startswith(self._system.misleading)}
        try:
            done: subprocess.CompletedProcess[str] = subprocess.run(
                command,
                env=env,
                input=script,
                capture_output=True,
                errors="replace",
                timeout=_PATIENCE_S,
                **system.DETACHED,
            )
        except FileNotFoundError:
            raise DotsError(
                f"{command[0]} was not found; run this on a login node of {self._system.title}"
            ) from None
        except subprocess.TimeoutExpired:
            raise DotsError(f"{command[0]} gave no answer in {_PATIENCE_S} s") from None
        if done.returncode and "No unfinished job found" not in done.stderr:  # As LSF may say.
            raise DotsError(f"{command[0]} failed: {(done.stderr or done.stdout).strip()}")
        return done.stdout
