"""The controlling interface: what a Commander can be asked, and its answers.

The answers are what `--json` prints, so their fields are public. Times are seconds since 1970.
"""

from typing import Literal

from msgspec import Struct

from dots._protocol import messages as m

Action = Literal[
    "status", "view", "trace", "cancel", "drain", "stop", "submit", "log",
    "list", "stats", "why", "adopt", "forget", "prune",
]  # fmt: skip
JobState = Literal[
    "running", "abandoned", "finished", "unfinished", "cancelled", "queued", "failed"
]
# What became of a job, more finely than its state says. Empty until it has ended or been killed.
JobEnding = Literal["", "finished", "failed", "interrupted", "killed", "cancelled", "unfinished"]


class Request(Struct):
    action: Action
    name: m.Name = ""  # Of a job, a worker or a function.
    count: m.Count | None = None  # Of rows to list, of bytes to keep, or of a log's bytes to skip.
    seconds: m.Amount | None = None
    submission: m.Submission | None = None


class WorkerReport(Struct):
    name: str
    state: Literal["ready", "draining", "lost"]
    slots: int
    busy: int
    resources: dict[str, float]
    memory_bytes: int = 0


class JobReport(Struct):
    id: str
    name: str
    state: JobState
    started_at: float
    ended_at: float | None = None
    running: int = 0  # Threads on a slot, also those that are blocked in a join.
    waiting: int = 0
    finished: int = 0
    failed: int = 0  # Without those that only passed on the error of a child.
    reused: int = 0
    saved_s: float = 0.0  # What the results from earlier runs took to compute.
    exit_status: int | None = None  # Of a submitted job that has ended.
    ending: JobEnding = ""


class Log(Struct):
    job: JobReport
    offset: int
    data: bytes
    unattended: bool  # Its embedded Commander is gone.
    length_bytes: int = 0  # Of all that the job has written so far.


class Status(Struct):
    address: str | None  # None if no Commander is running.
    workers: list[WorkerReport]
    jobs: list[JobReport]
    wants_workers: bool = False
    is_embedded: bool = False


class Entry(Struct):
    kind: Literal["result", "checkpoint"]
    key: str
    function: str
    used_at: float
    seconds: float
    size_bytes: int
    arguments: dict[str, str] = {}  # A short `repr` of each.


class StoredEntry(Entry):
    """As the Commander has it."""

    pickled: bytes = b""
    parameters: list[str] = []


class Usage(Struct):
    function: str
    results: int = 0
    checkpoints: int = 0
    longest_s: float = 0.0
    size_bytes: int = 0
    # The rest are of the jobs that are listed, or of the one that was asked for.
    calls: int = 0
    failed: int = 0
    reused: int = 0
    own_s: float = 0.0  # Without the time in joins.
    peak_bytes: int = 0


FRESH = "DOTS_FRESH"  # In `Rerun.changed`, for a run that was told to start over.
LIVE = "live: "  # And this begins what a live result rested on.
FAILED = "it failed"  # Noted beside the changes, for the next job's reason.
SEEDS = "the seed of its random numbers"  # It is sampled as if it were an argument.


class Rerun(Struct):
    function: str
    job: str
    at: float
    reason: Literal["first", "code", "globals", "arguments", "footprint", "live", "failed"]
    changed: list[str] = []  # The very functions, globals, arguments or files, if they are known.
    unstable: bool = False  # They differ although the program was not edited.
    unfinished: bool = False  # The run before may simply not have come to these arguments.


class Adopted(Struct):
    function: str
    checkpoints: int


class Deleted(Struct):
    entries: int
    size_bytes: int
    callers: list[str] = []  # Of a forgotten function. Their entries went too.
    spared_bytes: int = 0  # If that alone is over the size that was asked for.
