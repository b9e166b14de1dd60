"""Calls and what comes of them: the records that most conversations carry.

`f(3)` travels as a `Template`, for `f` with its globals and options, and a `Call`, for the 3 and
the key. It ends with an `Outcome`, whose `Footprint` says what else the result rests on. The
history takes that as one of `Results`, and gives it back as `Recorded`.
"""

import enum
import math
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct
from xxhash import xxh3_128_digest

from dots._protocol.limits import KEPT_ARGUMENT_BYTES, RETRY_DELAY_S
from dots._protocol.messages.base import (
    Amount,
    BlobId,
    Count,
    Id,
    MaybeId,
    Name,
    Recipe,
    Record,
    Resources,
    Variables,
)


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
    old_key_valid: (
        bool  # That key told this call from all others. If not, only the user can vouch for it.
    )


class Address(Record):
    """Where a call's explicit checkpoint is, and where one from before an edit would be."""

    scope: Id
    function: Name
    lineage: MaybeId = b""
    recipe: Recipe = b""
    former: Former | None = None


class GeneratorState(Record):
    """The state of one random generator, as a parent gives it to its forks. See _random."""

    name: Name  # Where a slot finds the generator.
    state: bytes
    id: Id  # Of the state and of how it came here, since no stream may be derived twice.
    is_seeded: bool = True


class Policy(Struct, array_like=True, gc=False, frozen=True):
    """When a function's calls may start, and start again."""

    concurrency: Count = 0  # 0 if the user has set none.
    rate: Name = ""  # As the user wrote it.
    starts: Count = 0  # So many in each period.
    period_s: Amount = 0.0
    retry_on: tuple[Name, ...] = ()  # Classes, by `class_name`. With none, all errors.
    retry_delay_s: Amount = 0.0

    def covers(self, kind: type[BaseException]) -> bool:
        """Whether retries follow such an error."""
        return not self.retry_on or any(class_name(x) in self.retry_on for x in kind.__mro__)

    def delay_s(self, failures: int) -> float:
        """The wait after so many failures, without its jitter."""
        doubled_s = self.retry_delay_s * 2.0 ** min(failures - 1, 64)
        return min(doubled_s, max(self.retry_delay_s, RETRY_DELAY_S))


NO_POLICY = Policy()


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class Template(Record):
    """What all calls of a function have in common, while its globals and options stay the same."""

    function: Name
    recipe: Recipe
    code_id: Id
    code: Value
    # A hash of its folder, options and variables. Equal calls are one thread only if this is equal.
    variant: Annotated[bytes, Meta(min_length=8, max_length=8)] = bytes(8)
    recordable: bool = True  # False for `checkpoint=False`.
    chunkable: bool = False  # Its calls may run one after another, within one attempt.
    parameters: tuple[Name, ...] = ()
    variables: Variables = ()  # What its parents have set or deleted.
    retries: Count = 0
    timeout_s: Amount | None = None
    cores: Annotated[int, Meta(ge=0, le=65_536)] = 1  # A thread with none is *light*.
    resources: Resources = ()
    max_age_s: Amount | None = None
    ignored: tuple[Name, ...] = ()  # Patterns of paths.
    ignored_variables: tuple[Name, ...] = ()
    for_checkpoint: bool = False  # Though it is not recordable, an ancestor saves its footprint.
    doubt: Name = ""  # What an earlier release's result may rest on unseen, as the code shows.
    is_stage: bool = False  # It only loads the inputs of another call, and forks that.
    generators: tuple[GeneratorState, ...] = ()  # The process's, and those in its globals.
    age_above_s: Amount | None = None  # The `max_age` of the nearest ancestor that has one.
    ages_below: tuple[Amount, ...] = ()  # Those of the functions that it may fork.
    calls_per_slot: Count = 0  # If any, a slot retires when it has started so many such calls.
    policy: Policy | None = None
    is_coroutine: bool = False

    def is_limited(self) -> bool:
        """Whether each start of a call needs a place at its function's gate."""
        policy = self.policy
        return not self.cores or bool(policy and (policy.concurrency or policy.starts))

    def live_for_s(self) -> float | None:
        """How long a live result is kept. None if that is until its run ends."""
        return self.age_above_s if self.max_age_s is None else self.max_age_s


class Call(Record, omit_defaults=True):
    """One call of a template: a row of a chunk. Most end at `arguments_hash`."""

    number: Count  # Of its fork, and unique in its parent's process.
    key: Id
    arguments: bytes  # The pickle of `(args, kwargs)`. With `blobs`, this makes a `Value`.
    lineage: MaybeId = b""  # Names the call whatever its code, to find an earlier checkpoint.
    arguments_hash: MaybeId = b""  # By which an inline fork knows that the call is recorded.
    # A linked call has gaps in its arguments, and gets its key only in the slot that fills them.
    # Each input is a pickle, or the number of an earlier call in the same chunk.
    inputs: tuple[Count | bytes, ...] = ()
    checksums: tuple[Count, ...] = ()  # Of each argument, for `history why`.
    former: Former | None = None
    # These two tell equal forks apart, if they turn out to be separate calls; see result_keys.py.
    above: MaybeId = b""  # Its parent's path. That of the program is empty.
    place: MaybeId = b""  # Among its siblings. Empty for the first with its lineage.
    seeds: tuple[MaybeId, ...] = ()  # One for each generator. An empty one leaves it as it is.
    seeded: bytes = b""  # Stands for the states that those give it, but for unseeded ones.
    generators: tuple[GeneratorState, ...] = ()  # In its arguments. They follow the template's.
    name: MaybeId = b""  # In place of the key, if equal calls must not be one thread.
    own_scope: MaybeId = b""  # In place of the key, as the name of its explicit checkpoint.
    blobs: tuple[BlobId, ...] = ()
    parameters: tuple[Name, ...] = ()  # If the template's do not name these arguments.
    files: tuple[Name, ...] = ()  # For each parameter, the name of its `dots.File`, if it is one.
    outline: bytes = b""  # What the history keeps of arguments that are too large for it.
    gang_rank: GangRank | None = None
    reuse_only: bool = False  # It has no arguments, and so cannot run.
    found_key: MaybeId = b""  # The Commander's note of where its result is, if not under `key`.

    def uid(self, template: Template) -> bytes:
        """Forks with one uid in one job are one thread."""
        return (self.name or self.key) + template.variant

    def path(self) -> bytes:
        """Stands for the names, arguments and numbers of the call and of all its ancestors."""
        return xxh3_128_digest(self.above + (self.place or self.lineage))

    def scope(self) -> bytes:
        return self.own_scope or self.key

    def address(self, template: Template) -> Address:
        return Address(self.scope(), template.function, self.lineage, template.recipe, self.former)

    def packed_arguments(self) -> Value:
        return Value(self.arguments, self.blobs)

    def result(self, value: Value, seconds: float) -> "Result":
        small = not self.blobs and len(self.arguments) <= KEPT_ARGUMENT_BYTES
        kept = self.arguments if small else self.outline[:KEPT_ARGUMENT_BYTES]
        more = self.arguments_hash, value.blobs, self.checksums, self.files
        return Result(self.key, value.data, kept, seconds, self.number, *more)


class Ending(enum.IntEnum):
    RETURNED = 0
    RAISED = 1
    CANCELLED = 2
    TIMED_OUT = 3
    CRASHED = 4
    RECURSED = 5
    REFUSED = 6  # DOTS could not run the thread, or could not keep its result.
    MISSED = 7  # A `reuse_only` call has nothing to reuse, or a linked one must be forked alone.
    STRANDED = 8  # A blob of its call was lost with its holder. Each owner forks it again.
    POSTPONED = 9  # A linked call has not started, and its parent may link it again.
    SKIPPED = 10  # It would have run, but the job is a dry run.


# What a live result may rest on, as the user is told. Other texts say what DOTS cannot see.
NETWORK, DATE, RANDOM = "the network", "the date", "unseeded random numbers"
CHILD = "a live result of a thread that it forked"


class Left(NamedTuple):
    """Where a thread has left a generator that it was given unchanged."""

    name: Name
    state: bytes
    was_replaced: bool = False  # By a seeding, before the thread drew any of its parent's numbers.


class Footprint(Struct, array_like=True, gc=False, frozen=True):
    """What a result rests on beyond its key. It includes those of the thread's children."""

    per_context: bool = False  # Timing or shared state, so it is never recorded.
    facts: bytes = b""  # About files and variables. Only slots read these; see _footprints.
    expires_at: Annotated[float, Meta(ge=0)] = math.inf  # In seconds since 1970.
    is_covered: bool = False  # It would be live, but for the `max_age` of a thread below it.
    stamp: bytes = b""  # What format 2 had in place of facts.
    live: Name = ""  # What DOTS cannot check. Such a result is kept only for its run's resumes.
    # Facts about what modules have read. Once they have held in a job, they do until its end.
    imports: tuple[bytes, ...] = ()
    is_sample: bool = False  # It drew unseeded numbers, so no `max_age` lets another call have it.
    drew: bool = False  # It drew from a seeded generator that it was given, or seeded one.
    left: tuple[Left, ...] = ()
    ages_below: tuple[Amount, ...] = ()  # Its template's, once it is recorded.

    def is_blank(self) -> bool:
        """Whether there is nothing but its imports."""
        plain = not (self.per_context or self.facts or self.is_covered or self.stamp)
        return plain and self.expires_at == math.inf and not self.is_personal()

    def is_personal(self) -> bool:
        """Whether an equal fork might have another result."""
        return bool(self.live) or self.is_sample or self.drew


NOTHING, PER_CONTEXT = Footprint(), Footprint(per_context=True)


class Outcome(Record):
    """How a thread ended."""

    ending: Ending
    value: Value | None = None  # The result, or the exception.
    footprint: Footprint = NOTHING
    text: str = ""  # What went wrong, readable without unpickling.
    replayed: bool = False
    # How much less the call took than a thread's overhead; see _frames/slack.py.
    slack_s: Annotated[float, Meta(ge=-1e15, le=1e15)] = 0.0


class Fault(Record):
    """An exception, for people."""

    error: str  # Its type and message.
    call: str  # That raised it, with its arguments. Empty for the program itself.
    frames: str  # The user's own.
    text: str  # All of the traceback.
    details: dict[Name, Name] = {}  # Of the arguments; see _values/details.py.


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
    form: Annotated[int, Meta(ge=0, le=7)] = 0  # Of their keys; see result_keys.py.
