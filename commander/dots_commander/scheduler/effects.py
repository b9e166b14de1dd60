"""What the scheduler asks of the world around it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from dots._protocol.messages import (
    Address,
    Call,
    Checkpoint,
    Describe,
    Ending,
    Finished,
    JobInfo,
    Message,
    Outcome,
    Reply,
    Value,
)


class RecordResult(NamedTuple):
    job: bytes
    call: Call
    value: Value
    seconds: float


class ForgetResult(NamedTuple):
    key: bytes


class SaveCheckpoint(NamedTuple):
    job: bytes
    checkpoint: Checkpoint


class DeleteCheckpoint(NamedTuple):
    scope: bytes


class ForgetFunction(NamedTuple):
    """Deletes the function's results and checkpoints from the project's other jobs."""

    job: JobInfo
    function: str


class BeginJob(NamedTuple):
    job: JobInfo


class FinishJob(NamedTuple):
    job: JobInfo


Write = (
    RecordResult | ForgetResult | SaveCheckpoint | DeleteCheckpoint | ForgetFunction | BeginJob
    | FinishJob | Describe
)  # fmt: skip


class Found(NamedTuple):
    """A row of the history table."""

    value: Value
    stamp: bytes
    job: bytes  # The last job to record or reuse it.
    seconds: float = 0.0


class ReadCheckpoint(NamedTuple):
    """Answer `request` with this checkpoint, once the writes are applied."""

    peer: bytes
    request: int
    address: Address
    job: JobInfo


Outbox = defaultdict[bytes, list[Message]]


@dataclass(slots=True)
class Effects:
    writes: list[Write] = field(default_factory=list)
    reads: list[ReadCheckpoint] = field(default_factory=list)
    reused: list[tuple[bytes, bytes]] = field(default_factory=list)  # (key, job)
    at_once: Outbox = field(default_factory=lambda: defaultdict(list))
    after_commit: Outbox = field(default_factory=lambda: defaultdict(list))


def refuse(outbox: Outbox, reason: str) -> None:
    """After a failed commit, nobody may be given a result or be told that a checkpoint is saved."""
    refusal = Outcome(Ending.REFUSED, marked=True, text=reason)
    for batch in outbox.values():
        for index, message in enumerate(batch):
            if isinstance(message, Reply):
                batch[index] = Reply(message.request, reason)
            elif isinstance(message, Finished) and message.outcome.ending is Ending.RETURNED:
                batch[index] = Finished(message.fork, refusal)
