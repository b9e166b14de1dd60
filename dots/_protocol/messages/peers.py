"""Programs, workers and slots arrive and leave, and supervisors report on their slots."""

import zlib
from typing import Annotated

from msgspec import Meta, Struct

from dots._protocol.messages.base import (
    GPU,
    Amount,
    Count,
    Id,
    MaybeId,
    Message,
    Name,
    Record,
    Resources,
    Uid,
)
from dots._protocol.messages.calls import Fault
from dots._protocol.messages.history import Checkpoint
from dots._protocol.messages.relayed import Output
from dots._protocol.messages.transfers import Source


class JobInfo(Record):
    id: Id
    name: Name  # The script's name; empty in a REPL or notebook.
    command: Id  # Equal for reruns of one command line.
    python: Name
    fresh: bool
    own_worker: bool  # The program brings a worker of its own.
    project: Name = ""  # The script's folder, relative to `anchor` if it lies below that.
    anchor: Name = ""  # The folder that holds the state folder, if the program can see it.
    at_home: bool = False  # The state folder is the project's own `.dots`.
    source: MaybeId = b""  # Of the script, its modules and its command line.
    verify: Annotated[float, Meta(ge=0, le=1)] = 0.0  # The share of results to compute again.
    environment: dict[bytes, Count] = {}  # Checksums of the variables that it was started with.
    process: Name = ""  # By which its own host can tell that the program has died.
    dry: bool = False  # It reuses what it can, and computes and stores nothing.
    is_submitted: bool = False
    asks_for_cards: bool = False  # Then a thread that is given none sees none.


class WorkerInfo(Record):
    id: Id
    name: Name
    python: Name
    slots: Annotated[int, Meta(ge=1, le=65_536)]
    resources: Resources = ()
    only_job: Id | None = None
    idle_s: Amount | None = None  # It leaves after this long without a thread.
    delay_s: Amount = 0.0  # Of a round trip to the Commander, if that is far.

    def gpus(self) -> int:
        return int(dict(self.resources).get(GPU, 0))


class Share(Record):
    """What a slot has of its worker's GPU cards, for life."""

    amount: Amount  # Part of one card, or a number of whole ones.
    cards: tuple[Count, ...]


class ProgramHello(Message):
    job: JobInfo


class SlotHello(Message):
    worker: WorkerInfo
    job: JobInfo | None = None
    cores: Count = 1
    share: Share | None = None


class WorkerHello(Message):
    worker: WorkerInfo
    processes: Count = 0
    # Each with the uid of the thread that it runs, since that may keep it too busy to reconnect.
    slots: tuple[tuple[Id, Uid | None], ...] = ()


class LauncherHello(Message):
    pass


class Control(Message):
    """A hello and a question in one. See control.py."""

    request: bytes


class Welcome(Message):
    embedded: bool
    host: str
    blob_folder: bytes
    token: bytes  # Whoever reads this in the blob folder may use the folder directly.
    epoch: Count
    wants_former_keys: bool = False  # The history has entries of format 2.
    has_old_entries: bool = False  # Of any earlier format.


class Ping(Message):
    """Sending fails once the peer is gone, which is how the Commander finds out."""

    slots: Count = 0  # Of the workers that serve any job.
    gpus: Count = 0
    addresses: tuple[Name, ...] = ()  # Of this Commander and its standbys, if it has any.


class Serve(Message):
    job: JobInfo
    cores: Count = 1  # Of each thread that the slot will run, since its pools keep their size.
    share: Share | None = None  # Without one it sees all cards.


class Resize(Message):
    """The number of slot processes that the supervisor keeps alive."""

    processes: Count


class Suspect(Struct, array_like=True, gc=False, frozen=True):
    """An inline frame that was running when its slot died."""

    arguments_hash: Id
    function: Count  # The CRC-32 of its name.

    @classmethod
    def of(cls, function: str, arguments_hash: bytes) -> "Suspect":
        return cls(arguments_hash, zlib.crc32(function.encode()))


class SlotExited(Message):
    slot: Id
    blamed: Count  # The attempt that was running, or 0.
    cause: Name
    output: tuple[Output, ...] = ()
    frame: Suspect | None = None  # Within that attempt, if it is known.
    call: Count = 0  # The number of the running call, if that attempt is a chunk.
    peak_bytes: Count = 0  # Its memory, if it was stopped as that ran short.


class Stuck(Message):
    """A call holds the GIL, so that its slot cannot send what it has done so far."""

    slot: Id
    attempt: Count
    call: Count  # Its number, if it is in a chunk.
    newest: Count = 0  # No later attempt has started in that slot.


class Kill(Message):
    slot: Id
    if_running: tuple[Count, ...] = ()  # Empty: whatever it runs.


class Draining(Message):
    """The worker is to leave. The Commander also tells this to the supervisor and its slots."""


class Dismissed(Message):
    """The slot or the worker must exit."""


class Aborted(Message):
    """The job was cancelled from outside."""

    text: str
    is_refusal: bool = False  # Or else DOTS cannot tell what the user wants.


class Bye(Message):
    request: Count
    clean: bool
    fault: Fault | None = None  # What ended it.
    ends_run: bool = True  # No later start resumes it, so its live results are not kept.


class Reply(Message):
    request: Count
    error: str = ""
    yes: bool = False
    data: bytes = b""
    checkpoint: Checkpoint | None = None
    source: Source | None = None
