"""Each worker is a Slurm batch job. The nodes share this Python and the access file's folder."""

import contextlib
import os
import re
import shlex
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from dots._errors import DotsError
from dots._os import system
from dots._worker.launch.fleet import join_command

_QUEUE_S = 5.0  # Between questions to Slurm, whose controller is shared.
_JOB = re.compile(r"^\s*(?:Submitted batch job )?(\d+)(?:;(\S+))?\s*$", re.M)  # Sites add banners.
_PATIENCE_S = 120


class Slurm:
    def __init__(
        self, access_file: Path, options: Sequence[str], drain_s: float, sbatch: Sequence[str]
    ) -> None:
        self._access_file, self._options = access_file, options
        self._logs = access_file.parent / "slurm"
        # Slurm may warn up to a minute early, but never late. The user's options win.
        self._sbatch = [
            *("sbatch", "--parsable", "--job-name=dots-worker", "--ntasks=1"),
            f"--signal=B:TERM@{int(drain_s) + 5}",
            f"--output={str(self._logs).replace('%', '%%')}/%j.log",
            *sbatch,
        ]
        self._jobs: dict[str, str] = {}
        self._queued: set[str] = set()
        self._cluster: list[str] = []
        self._asked_at = 0.0

    def start(self, tag: str) -> str:
        self._logs.mkdir(exist_ok=True)
        # With `exec`, the worker is the batch process, which alone gets the warning.
        command = shlex.join(join_command(self._access_file, self._options, tag))
        script = f'#!/bin/sh\nexport DOTS_SLOTS="$SLURM_CPUS_ON_NODE"\nexec {command}\n'
        if not (found := _JOB.findall(answer := _run(self._sbatch, script))):
            raise DotsError(f"sbatch gave no job's number, but {answer.strip()[-300:]!r}")
        job, cluster = found[-1]
        self._jobs[tag], self._cluster = job, [f"--clusters={cluster}"] if cluster else []
        self._queued.add(job)
        return f"Slurm job {job}"

    def living(self) -> set[str]:
        if self._queued and time.monotonic() - self._asked_at >= _QUEUE_S:
            self._asked_at = time.monotonic()
            try:
                listing = _run(
                    ["squeue", "--all", "-h", "-o%i", f"-u{system.user_id()}", *self._cluster]
                )
                self._queued &= set(listing.split())
            except DotsError:  # A busy controller must not end the workers.
                self._asked_at += _QUEUE_S
        return {tag for tag, job in self._jobs.items() if job in self._queued}

    def explain(self, tag: str) -> str:
        return f"see the output of Slurm job {self._jobs[tag]}, by default in {self._logs}"

    def stop(self) -> None:
        if self._queued:
            for choice in ["--state=PENDING"], ["--state=RUNNING", "--batch", "--signal=TERM"]:
                with contextlib.suppress(DotsError):  # The job may have ended.
                    _run(["scancel", *choice, *self._cluster, *self._queued])


def _run(command: list[str], script: str = "") -> str:
    # The user's own filters would hide jobs.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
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
        raise DotsError(f"{command[0]} was not found; run this on a Slurm login node") from None
    except subprocess.TimeoutExpired:
        raise DotsError(f"{command[0]} gave no answer in {_PATIENCE_S} s") from None
    if done.returncode:
        raise DotsError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
