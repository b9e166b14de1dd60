"""The Commander has workers and launchers run the programs that were submitted to it."""

from typing import Annotated

from msgspec import Meta, Struct

from dots._protocol.messages.base import Count, Id, Message, Name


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


class Hosting(Message):
    host: Name
    programs: tuple[Launched, ...]


class Launch(Message):
    submission: Submission
    number: Count
    embedded: bool


class ProgramOutput(Message):
    which: Launched
    offset: Count  # Within all that this run has written.
    data: bytes


class OutputKept(Message):
    """That much of the run's output is on disk."""

    which: Launched
    offset: Count


class ProgramEnded(Message):
    which: Launched
    status: Annotated[int, Meta(ge=-255, le=255)]  # Below 0 for a signal.
    refusal: Name = ""  # Why it could not be started.
    was_stopped: bool = False  # By its worker, so its status says nothing.


class StopProgram(Message):
    """Or forget it, if it has ended."""

    which: Launched
    is_cancelled: bool = False  # It then gets time for its `finally` blocks.
