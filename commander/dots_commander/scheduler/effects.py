"""What the scheduler asks of the world around it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from dots._protocol.messages import (
    PER_CONTEXT,
    Address,
    Checkpoint,
    Describe,
    Ending,
    Finished,
    JobInfo,
    ListHashes,
    ListResults,
    LookUp,
    Message,
    NoteCaller,
    Outcome,
    Preview,
    Reply,
    Results,
)


class RecordResults(NamedTuple):
    job: bytes
    results: Results
    finished_at: float
    computed: bool = True  # If not, they are recorded already, and at most their stamps are new.


class Reuse(NamedTuple):
    """A job has taken results that another job recorded."""

    job: bytes
    function: str
    recipe: bytes
    keys: list[bytes]


class NoteChange(NamedTuple):
    """Why a recorded result was not reused."""

    job: bytes
    function: str
    what: str


class NoteComputing(NamedTuple):
    """A job starts a call that has no result."""

    job: bytes
    function: str
    recipe: bytes


class ForgetResult(NamedTuple):
    function: str
    recipe: bytes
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


class EndRun(NamedTuple):
    """Of this job, and of the killed ones that it has resumed."""

    job: JobInfo
    had_failure: bool  # A call over the network has failed.
    running: frozenset[bytes]  # Other jobs.


class BackdateJob(NamedTuple):
    """A start that was refused does not count as activity of its run."""

    job: JobInfo
    seen_at: float


class NoteStart(NamedTuple):
    """A call with a rate starts. A later Commander must count it too."""

    log: bytes
    at: float
    period_s: float


Write = (
    RecordResults | ForgetResult | SaveCheckpoint | DeleteCheckpoint | ForgetFunction | BeginJob
    | FinishJob | Describe | NoteChange | NoteCaller | EndRun | BackdateJob | NoteStart
    | NoteComputing
)  # fmt: skip


class ReadCheckpoint(NamedTuple):
    """Answer `request` with this checkpoint, once the writes are applied."""

    peer: bytes
    request: int
    address: Address
    job: JobInfo


Question = LookUp | ListHashes | ListResults | Preview
Outbox = defaultdict[bytes, list[Message]]


@dataclass(slots=True)
class Effects:
    writes: list[Write] = field(default_factory=list)
    reads: list[ReadCheckpoint] = field(default_factory=list)
    questions: list[tuple[bytes, JobInfo, Question]] = field(default_factory=list)
    reused: list[Reuse] = field(default_factory=list)
    has_starts: bool = False  # Then nothing is sent before the commit, which must not wait.
    at_once: Outbox = field(default_factory=lambda: defaultdict(list))
    after_commit: Outbox = field(default_factory=lambda: defaultdict(list))


def refuse(outbox: Outbox, reason: str) -> None:
    """After a failed commit, nobody may be given a result or be told that a checkpoint is saved."""
    refusal = Outcome(Ending.REFUSED, footprint=PER_CONTEXT, text=reason)
    for batch in outbox.values():
        for index, message in enumerate(batch):
            if isinstance(message, Reply):
                batch[index] = Reply(message.request, reason)
            elif isinstance(message, Finished) and message.outcome.ending is Ending.RETURNED:
                batch[index] = Finished(message.forks, refusal)
