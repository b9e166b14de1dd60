"""How a submitted program learns its job's id, which stays the same each time that it is run."""

import os
import time

from dots._os import processes, system

_NAME = "DOTS_JOB"
_TRIES = 100


def variable(job: bytes, number: int) -> dict[str, str]:
    return {_NAME: f"{job.hex()} {number} {os.getpid()}"}


def end_earlier_runs(job: bytes) -> None:
    """Those on this host, whose worker may be frozen. Both runs would write the same files."""
    for _ in range(_TRIES):
        if not (found := processes.table.with_variable(_NAME, job.hex())):
            return
        processes.table.kill(found)
        time.sleep(0.01)


def take() -> tuple[bytes, int] | None:
    """Returns the job's id and this launch's number: only once, and not in a subprocess."""
    match os.environ.pop(_NAME, "").split():
        case [job, number, parent] if parent.isdecimal() and system.is_started_by(int(parent)):
            return bytes.fromhex(job), int(number)
    return None
