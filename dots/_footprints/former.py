"""Results of format 2 have no facts, only the sizes and times of files that their calls named."""

import os

import msgspec

from dots._footprints.events import muted, status_of
from dots._footprints.facts import Fact, Kind, outline
from dots._protocol.messages import Footprint


def facts_of(footprint: Footprint, folder: bytes) -> list[Fact]:
    """A parent that is recorded now rests on those."""
    if not footprint.stamp:
        return []
    files = msgspec.msgpack.decode(footprint.stamp, type=dict[bytes, tuple[int, int]])
    return [
        Fact(Kind.TIME, name, folder if os.path.isabs(name) else b"", b"f%d %d" % version)
        for name, version in files.items()
    ]


def changed_file(footprint: Footprint) -> str | None:
    with muted():
        for fact in facts_of(footprint, b""):
            if outline(Kind.TIME, status_of(fact.name)) != fact.state:
                return os.fsdecode(fact.name)
    return None
