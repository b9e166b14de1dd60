"""Passes on what threads print, and slows them while their program is behind with showing it."""

from dots._protocol import limits
from dots._protocol.messages import Output, Pace, Reply, Stream
from dots_commander.scheduler.state import Job, State


def pass_on(state: State, job: Job, output: Output) -> None:
    if output.stream is Stream.WARNING:
        job.activity.account.note(state.wall_time(), output.data.decode(errors="replace"))
    if reader := _reader(state, job):
        reader.unshown_bytes += output.weight_bytes()
        state.send(reader.info.id, output)


def pace(state: State, peer: bytes, job: Job, message: Pace) -> None:
    reader = _reader(state, job)
    if reader and reader.unshown_bytes > limits.OUTPUT_BYTES:
        reader.paced.append((peer, message.request))
    else:
        state.send(peer, Reply(message.request))


def shown(state: State, job: Job, size_bytes: int) -> None:
    """Or never will be."""
    job.unshown_bytes = max(0, job.unshown_bytes - size_bytes)
    while job.paced and job.unshown_bytes <= limits.OUTPUT_BYTES // 2:
        peer, request = job.paced.pop()
        state.send(peer, Reply(request))


def _reader(state: State, job: Job) -> Job | None:
    """An abandoned job's output goes to its rerun."""
    reader = job if job.expires_at is None else state.jobs.get(job.heir or b"")
    return reader if reader and reader.expires_at is None else None
