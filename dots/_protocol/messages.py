"""Every message of the protocol. All but a blob's transfer is between the Commander and one peer.

A frame is the protocol version, then a msgpack list of messages. One connection delivers in order
and without loss. A peer that reconnects says hello again, and declares all it runs and awaits.
"""

import enum
import itertools
import math
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from dots._protocol.limits import KEPT_ARGUMENT_BYTES

# Raise this with any change below. It leads each frame, so that all versions can read it.
VERSION = (10).to_bytes(2)

Id = Annotated[bytes, Meta(min_length=16, max_length=16)]
BlobId = Annotated[bytes, Meta(min_length=24, max_length=24)]
Name = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
MaybeId = Annotated[bytes, Meta(max_length=16)]
# Digests of the code and of the globals, as format 2 had them, and of all that it left out.
Recipe = Annotated[bytes, Meta(max_length=48)]
Resources = tuple[tuple[Name, Amount], ...]
Variables = tuple[tuple[bytes, bytes | None], ...]

MEMORY = ""  # The resource that counts bytes of memory. No user can give that name.
MAIN = 0  # The attempt number that stands for the main program.
IDLE_TOPIC = ""  # Its listeners get `Idle` messages.


class Record(Struct, array_like=True, gc=False):
    """A part of a message."""


class Value(Record):
    """A pickle, and every blob that it needs. If `data` is empty, the first blob is the pickle."""

    data: bytes
    blobs: tuple[BlobId, ...] = ()


class GangRank(Record):
    """A place in a gang."""

    gang: Id
    rank: Count
    size: Count


class Former(Record):
    """What format 2 called a result and its checkpoint, so that its entries are still found."""

    key: Id
    scope: Id
    sure: bool  # That key told this call from all others. If not, only the user can vouch for it.


class Kind(enum.IntEnum):
    """All but the first stand for other calls, which are looked up and recorded in their place."""

    CALL = 0
    BATCH = 1  # See _calls/batches.py.
    STAGE = 2  # See _calls/dataflow.py.
    GRAPH = 3  # See _calls/graphs.py.


class Call(Record):
    """All that is needed to run a thread."""

    uid: Id  # Forks with one uid in one job are one thread.
    key: Id
    scope: Id  # Names the explicit checkpoint.
    function: Name
    code_id: Id
    code: Value
    arguments: Value
    shared: bool = True  # False for `checkpoint=False`.
    retries: Count = 0
    timeout_s: Amount | None = None
    resources: Resources = ()
    random: bool = False  # The code reaches a random number generator.
    gang_rank: GangRank | None = None
    recipe: Recipe = b""
    former: Former | None = None
    lineage: MaybeId = b""  # Names the call whatever its code, to find an earlier checkpoint.
    parameters: tuple[Name, ...] = ()
    checksums: tuple[Count, ...] = ()  # A checksum of the argument for each parameter.
    variables: Variables = ()  # What its parents have set or deleted.
    max_age_s: Amount | None = None
    ignored: tuple[Name, ...] = ()  # Patterns of paths.
    ignored_variables: tuple[Name, ...] = ()
    for_checkpoint: bool = False  # Though it is not shared, an ancestor saves its footprint.
    reuse_only: bool = False  # It has no arguments, and so cannot run.
    sketch: MaybeId = b""  # Of its arguments, by which an inline fork knows that it is recorded.
    kind: Kind = Kind.CALL
    cores: Annotated[int, Meta(ge=1, le=65_536)] = 1
    outline: bytes = b""  # What the history keeps of arguments that are too large for it.
    files: tuple[Name, ...] = ()  # For each parameter, the name of its `dots.File`, if it is one.
    starts_programs: bool = False  # As far as its code shows. Only old results are judged by this.

    def blobs(self) -> tuple[bytes, ...]:
        return self.code.blobs + self.arguments.blobs

    def kept_arguments(self) -> bytes:
        small = not self.arguments.blobs and len(self.arguments.data) <= KEPT_ARGUMENT_BYTES
        return self.arguments.data if small else self.outline[:KEPT_ARGUMENT_BYTES]

    def calls(self) -> "Calls":
        return Calls(self.function, self.recipe, self.parameters, self.random)

    def address(self) -> "Address":
        return Address(self.scope, self.function, self.lineage, self.recipe, self.former)


class Ending(enum.IntEnum):
    RETURNED = 0
    RAISED = 1
    CANCELLED = 2
    TIMED_OUT = 3
    CRASHED = 4
    RECURSED = 5
    REFUSED = 6  # DOTS could not run the thread, or could not keep its result.
    MISSED = 7  # There is nothing to reuse for a `reuse_only` call.
    STRANDED = 8  # A blob of its call was lost with its holder. Each owner forks it again.


class Footprint(Struct, array_like=True, gc=False, frozen=True):
    """What a result rests on beyond its key. It includes those of the thread's children."""

    marked: bool = False  # Its context, so it is never recorded.
    facts: bytes = b""  # About files and variables. Only slots read these; see _footprints.
    expires_at: Annotated[float, Meta(ge=0)] = math.inf  # In seconds since 1970.
    network: bool = False
    stamp: bytes = b""  # What format 2 had in place of facts.
    live: Name = ""  # What DOTS could not see. Such a result is kept only for its run's resumes.
    # Facts about what modules have read. Once they have held in a job, they do until its end.
    imports: tuple[bytes, ...] = ()

    def is_blank(self) -> bool:
        """Whether there is nothing but its imports."""
        plain = not (self.marked or self.facts or self.network or self.stamp or self.live)
        return plain and self.expires_at == math.inf


NOTHING, PER_CONTEXT = Footprint(), Footprint(marked=True)


class Outcome(Record):
    """How a thread ended."""

    ending: Ending
    value: Value | None = None  # The result, or the exception.
    footprint: Footprint = NOTHING
    text: str = ""  # What went wrong, readable without unpickling.
    replayed: bool = False
    # By how much it was quick, or minus infinity; see _frames/grains.py.
    slack_s: Annotated[float, Meta(le=1e15)] = 0.0


class Fault(Record):
    """An exception, for people."""

    error: str  # Its type and message.
    call: str  # That raised it, with its arguments. Empty for the program itself.
    frames: str  # The user's own.
    text: str  # All of the traceback.


class Recorded(Record):
    """A result in the history."""

    value: Value
    footprint: Footprint
    job: MaybeId  # The last to record or reuse it.
    seconds: Amount
    finished_at: Amount  # 0 if format 2 recorded it.
    committed: bool = True  # When it was looked up.
    is_old: bool = False  # Format 2 or 3 recorded it, and saw little of subprocesses.
    others: tuple["Recorded", ...] = ()  # Earlier results of the call, with other footprints.


class Result(Record, omit_defaults=True):
    """What one call has returned, as the history takes it."""

    key: Id
    value: bytes  # A pickle. With `blobs`, this makes a `Value`.
    arguments: bytes  # Their pickle or their outline, or nothing if that is too large.
    seconds: Amount
    number: Count = 0  # Of its fork, if that waits for it. It is not stored.
    arguments_hash: MaybeId = b""  # If inline forks are to know that the call is recorded.
    blobs: tuple[BlobId, ...] = ()
    checksums: tuple[Count, ...] = ()  # Of each argument, for `history why`. Most calls have none.
    files: tuple[Name, ...] = ()  # For each parameter, the name of its `dots.File`, if it is one.


class Results(Record):
    """The results of calls with one recipe and one footprint."""

    function: Name
    recipe: Recipe
    parameters: tuple[Name, ...]
    footprint: Footprint
    rows: list[Result]


class Kept(Record):
    """The result of a call that ran inline, and so has no facts of its own."""

    key: Id
    sketch: MaybeId
    arguments: bytes  # Their pickle, or nothing.
    value: Value
    seconds: Amount


class Calls(Record):
    """What some calls have in common."""

    function: Name
    recipe: Recipe
    parameters: tuple[Name, ...]
    random: bool


class Listed(Record):
    key: Id
    result: Recorded
    arguments: bytes


class Checkpoint(Record):
    """An explicit checkpoint."""

    scope: Id
    function: Name
    value: Value
    footprint: Footprint
    lineage: MaybeId = b""
    recipe: Recipe = b""


class Address(Record):
    """Where a call's explicit checkpoint is, and where one from before an edit would be."""

    scope: Id
    function: Name
    lineage: MaybeId = b""
    recipe: Recipe = b""
    former: Former | None = None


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


class WorkerInfo(Record):
    id: Id
    name: Name
    python: Name
    slots: Annotated[int, Meta(ge=1, le=65_536)]
    resources: Resources = ()
    only_job: Id | None = None
    idle_s: Amount | None = None  # It leaves after this long without a thread.

    def gpus(self) -> int:
        return int(dict(self.resources).get("gpu", 0))


class Submission(Struct):
    """A program for a worker to run. The state folder keeps this too."""

    id: Id  # Also of its job.
    name: Name
    python: bytes
    arguments: tuple[bytes, ...]
    folder: bytes
    environment: tuple[tuple[bytes, bytes], ...]
    host: Name


class Launched(Struct, array_like=True, frozen=True):
    """One run of a submitted program."""

    job: Id
    number: Count


class Assignment(Record):
    attempt: Count
    depth: Count
    call: Call
    recorded: Recorded | None = None  # To be reused if its facts hold on that slot's host.
    verify: bool = False  # Or else to be compared with a new result.
    inline: bool = True  # An earlier attempt may have been lost through an inline fork.
    losses: Count = 0  # Of the job's attempts. Each may have left results that its rerun needs.
    ahead: bool = False  # It is prefetched.


class Source(Record):
    """Where a worker serves its blobs."""

    worker: Id
    address: Name
    key: Name


_tags = itertools.count()


class Message(Record, tag=lambda _name: next(_tags)):
    """Tags follow the order of definition."""


# From programs and slots.


class ProgramHello(Message):
    job: JobInfo


class Fork(Message):
    parent: Count  # The forking attempt.
    fork: Count  # Chosen by the caller, and unique in its process.
    call: Call
    again: bool = False  # Declared after a reconnection.
    levels: Count = 0  # Of inline forks, between the parent and this one.


class Drop(Message):
    """The caller no longer wants this fork."""

    parent: Count
    fork: Count


class LookUp(Message):
    """Answered with a msgpack list that has a pickle for each key with a result that is simple.

    It has None if there is no result, and False if only a fork can tell whether it holds.
    """

    request: Count
    calls: Calls
    keys: tuple[Id, ...]
    formers: tuple[Id, ...]  # Format 2's keys, if those were sure.
    counts: bool  # As reuse.
    variables: Variables = ()


class Appending(Message):
    """A file to which threads append has been found at this size. See _worker/appends.py.

    The answer says whether a recorded result's rows can still be its own.
    """

    request: Count
    path: bytes
    size_bytes: Count
    is_short: bool = False  # It lacks some that were recorded.
    end_bytes: Count | None = None  # Of the rows, if an earlier job appended them.


class ListResults(Message):
    """Answered with the key to go on after, which is empty at the end, and a list of `Listed`."""

    request: Count
    function: Name
    after: MaybeId


class Load(Message):
    request: Count
    attempt: Count
    address: Address
    held: bool = True  # The attempt becomes its holder, whose saves alone count.


class Describe(Message):
    """What went into a recipe, so that the history can name what changed. See parts.py."""

    recipe: Recipe
    parts: bytes


class Save(Message):
    request: Count
    attempt: Count
    checkpoints: tuple[Checkpoint, ...]
    held: bool = True


class Discard(Message):
    """Deletes explicit checkpoints whose work is finished."""

    request: Count
    attempt: Count
    scopes: tuple[Id, ...]
    held: bool = True


class Bye(Message):
    request: Count
    clean: bool
    fault: Fault | None = None  # What ended it.
    ends_run: bool = True  # No later start resumes it, so its live results are not kept.


class Awaiting(Message):
    """How far the program is with a map or a join whose size it knows."""

    number: Count  # Of that map or join.
    function: Name
    done: Count
    total: Count


class Listen(Message):
    request: Count
    topic: Name


class Broadcast(Message):
    """Passed on to the job's listeners."""

    topic: Name
    sender: Count
    data: bytes


class PinBlob(Message):
    """Keeps a blob from being swept until it is unpinned, and asks whether it is stored."""

    request: Count
    blob: BlobId


class PinnedBlobs(Message):
    """The pins of a peer that has reconnected."""

    blobs: tuple[BlobId, ...]


class UnpinBlobs(Message):
    blobs: tuple[BlobId, ...]


class Upload(Message):
    request: Count
    blob: BlobId
    offset: Count
    chunk: bytes


class Download(Message):
    """Also to a supervisor, from another worker or passed on by the Commander."""

    request: Count
    blob: BlobId
    offset: Count


class KeepBlobs(Message):
    """Makes them survive a power cut. Answered with the names of those that are not stored."""

    request: Count
    blobs: tuple[BlobId, ...]


class Shown(Message):
    """The program has dealt with this much `Output`."""

    size_bytes: Count


# From slots.


class SlotHello(Message):
    worker: WorkerInfo
    job: JobInfo | None = None
    cores: Count = 1


class Locate(Message):
    """Answered when a source is free. If the reply names none, it is the Commander."""

    request: Count
    blob: BlobId
    worker: Id


class Fetched(Message):
    """Ends the transfer that a `Locate` began, if any."""

    request: Count
    blob: BlobId
    worker: Id
    held: bool  # That worker now has the blob.
    missed: MaybeId = b""  # This one did not.


class Pace(Message):
    """Answered when the program has room for more output."""

    request: Count


class Resume(Message):
    """An attempt that this slot began before it reconnected."""

    assignment: Assignment
    cancelled: bool = False


class Started(Message):
    attempt: Count


class Timing(Message):
    """The attempt's code is loaded, so its time-out starts now."""

    attempt: Count


class Active(Message):
    """Whether any thread of the slot is running, as opposed to blocked in a join."""

    active: bool


class GivenBack(Message):
    """Attempts to run anew: prefetched ones that waited too long, and ones that were disturbed."""

    attempts: tuple[Count, ...]


class Keep(Message):
    """What an attempt's inline forks of one function have come to."""

    attempt: Count
    calls: Calls
    results: tuple[Kept, ...]
    shared: Count = 0  # Forks that got the result of an equal one.
    imports: tuple[bytes, ...] = ()  # The whole footprint of each.


class ListSketches(Message):
    """Answered with the sketches of such calls that are running or were worth recording."""

    request: Count
    calls: Calls


class Done(Message):
    attempt: Count
    outcome: Outcome
    seconds: Amount = 0.0  # Running time, without joins.
    stateful: bool = False  # It may have an explicit checkpoint.
    started_at: Amount = 0.0  # By the slot's clock, in seconds since 1970.
    ended_at: Amount = 0.0
    changed: Name = ""  # What kept the recorded result from being reused.
    kept: tuple[Keep, ...] = ()
    faults: tuple[Fault, ...] = ()
    peak_bytes: Count = 0  # Of its slot, while it ran. 0 if it was too brief to look.


class Movable(Message):
    """Blocked attempts on a draining worker that would lose little by running again."""

    attempts: tuple[Count, ...]


class Retiring(Message):
    """The slot finishes what it has begun, and gives back all else."""


class Stopped(Message):
    """A cancelled attempt is gone."""

    attempt: Count


class Exchange(Message):
    """Answered when all of the gang have sent one, with a msgpack map from rank to data."""

    request: Count
    attempt: Count
    data: bytes


class Stream(enum.IntEnum):
    STDOUT = 1
    STDERR = 2
    LOG = 3  # A JSON log record.
    NOTICE = 4  # From the Commander.
    WARNING = 5  # From the Commander, as a ReuseWarning.


class Output(Message):
    """Passed on to the program."""

    stream: Stream
    data: bytes

    def weight_bytes(self) -> int:
        return 256 + len(self.data)


# From supervisors.


class WorkerHello(Message):
    worker: WorkerInfo
    processes: Count = 0
    # Each with the uid of the thread that it runs, since that may keep it too busy to reconnect.
    slots: tuple[tuple[Id, Id | None], ...] = ()


class Holding(Message):
    """The large blobs in its cache. With no source, only the Commander can ask for them."""

    source: Source | None
    blobs: tuple[BlobId, ...]


class Suspect(Struct, array_like=True, gc=False, frozen=True):
    """An inline frame."""

    sketch: Id
    function: Count  # The CRC-32 of its name.


class SlotExited(Message):
    slot: Id
    blamed: Count  # The attempt that was running, or 0.
    cause: Name
    output: tuple[Output, ...] = ()
    frame: Suspect | None = None  # Within that attempt, if it is known.
    peak_bytes: Count = 0  # Its memory, if it was stopped as that ran short.


class Draining(Message):
    """The worker is to leave. The Commander also tells this to the supervisor and its slots."""


# From those that run submitted programs: supervisors, and an embedded Commander's launcher.


class LauncherHello(Message):
    pass


class Hosting(Message):
    host: Name
    programs: tuple[Launched, ...]


class ProgramOutput(Message):
    job: Id
    data: bytes


class ProgramEnded(Message):
    which: Launched
    status: Annotated[int, Meta(ge=-255, le=255)]  # Below 0 for a signal.
    refusal: Name = ""  # Why it could not be started.


# From commands.


class Control(Message):
    """A hello and a question in one. See control.py."""

    request: bytes


# From the Commander.


class Aborted(Message):
    """The job was cancelled from outside."""

    text: str


class Welcome(Message):
    embedded: bool
    host: str
    blob_folder: bytes
    token: bytes  # Whoever reads this in the blob folder may use the folder directly.
    epoch: Count


class Dismissed(Message):
    """The slot or the worker must exit."""


class Ping(Message):
    """Sending fails once the peer is gone, which is how the Commander finds out."""

    slots: Count = 0  # Of the workers that serve any job.
    gpus: Count = 0
    addresses: tuple[Name, ...] = ()  # Of this Commander and its standbys, if it has any.


class Reply(Message):
    request: Count
    error: str = ""
    yes: bool = False
    chunk: bytes = b""
    checkpoint: Checkpoint | None = None
    source: Source | None = None
    imports: tuple[bytes, ...] = ()  # Of the results in the answer to a `LookUp`.


class Finished(Message):
    fork: Count
    outcome: Outcome


class Reused(Message):
    """Forks of the job that ran nothing since the last such message."""

    earlier: Count
    within: Count
    verified: Count = 0  # These could have been, but run to be compared.
    networked: Count = 0  # Of the earlier ones, those that had used the network.


class Idle(Message):
    slots: Count


class Serve(Message):
    job: JobInfo
    cores: Count = 1  # Of each thread that the slot will run, since its pools keep their size.


class Run(Message):
    assignment: Assignment


class Cancel(Message):
    attempt: Count


class Lost(Message):
    """These members of the attempt's gang have ended without returning."""

    attempt: Count
    ranks: tuple[Count, ...]


class Acked(Message):
    attempt: Count


class Resize(Message):
    """The number of slot processes that the supervisor keeps alive."""

    processes: Count


class ForgetBlobs(Message):
    """No job needs them now."""

    blobs: tuple[BlobId, ...]


class Kill(Message):
    slot: Id
    if_running: tuple[Count, ...] = ()  # Empty: whatever it runs.


class Launch(Message):
    submission: Submission
    number: Count
    embedded: bool


class StopProgram(Message):
    """Or forget it, if it has ended."""

    which: Launched


Hello = ProgramHello | SlotHello | WorkerHello | LauncherHello
FromHost = Hosting | ProgramOutput | ProgramEnded
BlobRequest = (
    PinBlob | PinnedBlobs | UnpinBlobs | Upload | Download | KeepBlobs | Locate | Fetched | Holding
    | Reply
)  # fmt: skip
ToCommander = (
    Hello | BlobRequest | Fork | Drop | Load | Save | Discard | Bye | Resume | Started | Timing
    | Active | GivenBack | Done | Stopped | Output | SlotExited | Listen | Broadcast | Exchange
    | Movable | Draining | Control | Describe | LookUp | Keep | ListSketches | ListResults
    | FromHost | Pace | Shown | Retiring | Awaiting | Appending
)  # fmt: skip
FromCommander = (
    Welcome | Dismissed | Ping | Reply | Finished | Reused | Serve | Run | Cancel | Acked | Resize
    | Kill | Output | Idle | Broadcast | Lost | Draining | Aborted | Launch | StopProgram
    | Download | ForgetBlobs
)  # fmt: skip


class Malformed(Exception):
    """The frame is not a list of messages."""


class OtherVersion(Malformed):
    """The frame comes from another version of the protocol."""


_encode = msgspec.msgpack.Encoder().encode
_to_commander = msgspec.msgpack.Decoder(list[ToCommander])
_from_commander = msgspec.msgpack.Decoder(list[FromCommander])


def encode(messages: Sequence[Message]) -> bytes:
    return VERSION + _encode(messages)


def decode(frame: bytes, *, at_commander: bool) -> Sequence[Message]:
    """Checks the type and range of every field."""
    if frame[:2] != VERSION:
        raise OtherVersion
    try:
        return (_to_commander if at_commander else _from_commander).decode(memoryview(frame)[2:])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(str(error)) from None
