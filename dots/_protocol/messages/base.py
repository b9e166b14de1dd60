"""The types of fields, with their ranges, and what all records and messages derive from."""

import itertools
from typing import Annotated

from msgspec import Meta, Struct

Id = Annotated[bytes, Meta(min_length=16, max_length=16)]
BlobId = Annotated[bytes, Meta(min_length=24, max_length=24)]
Uid = Annotated[bytes, Meta(min_length=24, max_length=24)]
Name = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Amount = Annotated[float, Meta(ge=0, le=1e15)]
MaybeId = Annotated[bytes, Meta(max_length=16)]
# Digests of the code and of the globals, as format 2 had them, and of all that it left out.
# The hashes of a function's code and globals: all of a key but the arguments.
Recipe = Annotated[bytes, Meta(max_length=48)]
Resources = tuple[tuple[Name, Amount], ...]
Variables = tuple[tuple[bytes, bytes | None], ...]

MEMORY = ""  # The resource that counts bytes of memory. No user can give that name.
GPU = "gpu"
MAIN = 0  # The attempt number that stands for the main program.
IDLE_TOPIC = ""  # Its listeners get `Idle` messages.


class Record(Struct, array_like=True, gc=False):
    """A part of a message."""


_tags = itertools.count()


class Message(Record, tag=lambda _name: next(_tags)):
    """Tags follow the order of definition."""
