"""How a submitted program learns its job's id, which stays the same each time that it is run."""

import os

_NAME = b"DOTS_JOB"


def variable(job: bytes, number: int) -> dict[bytes, bytes]:
    return {_NAME: f"{job.hex()} {number} {os.getpid()}".encode()}


def take() -> tuple[bytes, int] | None:
    """The id and the number of this launch. Only once, and not in the program's subprocesses."""
    match os.environb.pop(_NAME, b"").split():
        case [job, number, parent] if parent == b"%d" % os.getppid():
            return bytes.fromhex(job.decode()), int(number)
    return None
