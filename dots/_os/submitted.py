"""How a submitted program learns its job's id, which stays the same each time that it is run."""

import os

from dots._os import system

_NAME = "DOTS_JOB"


def variable(job: bytes, number: int) -> dict[str, str]:
    return {_NAME: f"{job.hex()} {number} {os.getpid()}"}


def take() -> tuple[bytes, int] | None:
    """Returns the job's id and this launch's number: only once, and not in a subprocess."""
    match os.environ.pop(_NAME, "").split():
        case [job, number, parent] if parent.isdecimal() and system.is_started_by(int(parent)):
            return bytes.fromhex(job), int(number)
    return None
