"""The named parts of a recipe, by which two recipes are told apart in words. It is stored."""

import zlib
from typing import NamedTuple

import msgspec

_LARGEST_BYTES = 64 * 2**20


class Parts(NamedTuple):
    """Short digests, by such names as "the function model.step" and "the global RATE"."""

    code: dict[str, bytes]
    data: dict[str, bytes]


class Changes(NamedTuple):
    code: list[str]
    data: list[str]


def encode(parts: Parts) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(parts), 1)


def decode(stored: bytes | None) -> Parts | None:
    try:
        packed = zlib.decompressobj().decompress(stored or b"", _LARGEST_BYTES)
        return msgspec.msgpack.decode(packed, type=Parts)
    except (zlib.error, msgspec.DecodeError):
        return None


def changes(old: Parts, new: Parts) -> Changes:
    """What came or went is named only if nothing else differs, as it mostly follows from that."""
    code, data = (
        sorted(name for name, each in now.items() if before.get(name, each) != each)
        for before, now in zip(old, new, strict=True)
    )
    if not (code or data):
        code, data = (sorted(a.keys() ^ b.keys()) for a, b in zip(old, new, strict=True))
    return Changes(code, data)


def in_words(names: list[str]) -> str:
    shown = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
