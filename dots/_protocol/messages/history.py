"""What peers ask of the history, or tell it, beyond the results of their calls."""

from dots._protocol.messages.base import Amount, Count, Id, MaybeId, Message, Name, Recipe, Record
from dots._protocol.messages.calls import Address, Footprint, Recorded, Value


class Checkpoint(Record):
    """An explicit checkpoint."""

    scope: Id
    function: Name
    value: Value
    footprint: Footprint
    lineage: MaybeId = b""
    recipe: Recipe = b""


class Load(Message):
    request: Count
    attempt: Count
    address: Address
    held: bool = True  # The attempt becomes its holder, whose saves alone count.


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


class Describe(Message):
    """What went into a recipe, so that the history can name what changed. See parts.py."""

    recipe: Recipe
    parts: bytes


class NoteCaller(Message):
    """Results of the one function may rest on those of the other, which it has forked."""

    caller: Name
    callee: Name


class LookUp(Message):
    """Asks for the result of a linked call, which only its slot can key.

    `yes` says that there is one, or that an equal thread is under way. The reply's msgpack map from
    key to pickle has the result unless it needs a check, and those that were recorded with it.
    """

    request: Count
    attempt: Count
    key: Id
    former: MaybeId


class ListHashes(Message):
    """Answered with the arguments' hashes of such calls that run now or were worth recording."""

    request: Count
    function: Name
    recipe: Recipe


class Preview(Message):
    """Answered with a list of `Skipped`, for a dry run."""

    request: Count


class Skipped(Record):
    """Calls of one function that would run for one reason."""

    function: Name
    count: Count
    reason: str
    seconds: Amount | None  # What each took when it last ran.


class Listed(Record):
    key: Id
    result: Recorded
    arguments: bytes


class ListResults(Message):
    """Answered with the key to go on after, which is empty at the end, and a list of `Listed`."""

    request: Count
    function: Name
    after: MaybeId


class Appending(Message):
    """A file to which threads append has been found at this size. See _slot/appends.py.

    The answer says whether a recorded result's rows can still be its own.
    """

    request: Count
    path: bytes
    size_bytes: Count
    is_short: bool = False  # It lacks some that were recorded.
    end_bytes: Count | None = None  # Of the rows, if an earlier job appended them.
