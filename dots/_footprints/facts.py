"""A fact says what state a path or a variable was in. This module takes and checks such states."""

import contextlib
import enum
import glob
import os
import re
import stat
import time
from collections.abc import Container, Iterable
from hashlib import blake2b

import msgspec
import xxhash

from dots._footprints.events import Status, muted, status_of
from dots._footprints.hosts import is_volatile
from dots._os import files, system
from dots._os.variables import Environment, shown
from dots._protocol import limits


class Kind(enum.IntEnum):
    """What the state covers. These numbers are stored."""

    CONTENTS = 0
    ENTRIES = 1  # Of a folder.
    TYPE = 2  # Whether it is missing, a file or a folder.
    SIZE = 3  # That, and its size.
    TIME = 4  # Those, and when it was modified.
    OUTPUT = 5  # The contents that the thread left there.
    MATCHES = 6  # Of a pattern.
    VARIABLE = 7
    LINK = 8  # Its text.
    APPENDED = 9  # The stamp is its size at the thread's end.


class Fact(msgspec.Struct, array_like=True, gc=False, frozen=True):
    kind: Kind
    name: bytes  # Relative to the thread's folder, if the thread named it so.
    folder: bytes  # Else the folder that the thread had.
    state: bytes
    stamp: int = 0  # While the path has this one, its state is the same. 0 proves nothing.


NEVER = b""  # The state of something that changed while the thread used it.
MISSING, FOLDER = b"-", b"d"
_OWN_ENTRIES = frozenset({b".dots", b"__pycache__"})
_SETTLED_NS = 50_000_000, 2_000_000_000  # For clocks with a fine tick, and with whole seconds.
_DIGEST_BYTES = 16

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Fact]).decode
# Descriptors that may still be open, with their inodes. Closing another for the same file would
# release this process's locks on it, such as SQLite's.
descriptors: dict[int, int] = {}
_digests: dict[int, bytes] = {}  # By stamp.


def decode(facts: bytes) -> list[Fact]:
    return _decode(facts) if facts else []


def stamp_of(status: Status | None) -> int:
    if status is None or time.time_ns() - status[4] < _SETTLED_NS[status[4] % 10**9 == 0]:
        return 0
    return hash(status)


def outline(kind: Kind, status: Status | None) -> bytes:
    """All that a status shows of a state."""
    if status is None:
        return MISSING
    mode, _, size, modified, _ = status
    letter = b"f" if stat.S_ISREG(mode) else FOLDER if stat.S_ISDIR(mode) else b"o"
    if kind is Kind.TIME:
        return b"%s%d %d" % (letter, size * (letter == b"f"), modified)
    return b"f%d" % size if kind is Kind.SIZE and letter == b"f" else letter


def state_of(kind: Kind, path: bytes, status: Status | None, but: Iterable[bytes] = ()) -> bytes:
    """A folder's entries leave out those that fit a pattern in `but`."""
    try:
        if kind is Kind.LINK:
            return b">" + os.readlink(path)
        if kind is Kind.MATCHES:
            return xxhash.xxh3_128_digest(
                b"\0".join(sorted(map(os.path.basename, glob.glob(path))))
            )
        if status and kind is Kind.ENTRIES and stat.S_ISDIR(status[0]):
            return _entries(path, tuple(but))
        if status and kind in (Kind.CONTENTS, Kind.OUTPUT) and stat.S_ISREG(status[0]):
            large = status[2] > limits.HASHED_FILE_BYTES
            return outline(Kind.TIME, status) if large else _contents(path, status)
    except OSError as error:
        return b"denied" if isinstance(error, PermissionError) else NEVER
    return outline(kind, status)


def _entries(path: bytes, but: tuple[bytes, ...]) -> bytes:
    own = re.compile(b"|".join(but)).fullmatch
    with os.scandir(path) as entries:
        names = [
            each.name + b"/" * each.is_dir()
            for each in entries
            if each.name not in _OWN_ENTRIES and not own(each.name)
        ]
    return xxhash.xxh3_128_digest(b"\0".join(sorted(names))) + b"/".join(but)


def _contents(path: bytes, status: Status) -> bytes:
    if known := _digests.get(stamp := stamp_of(status)):
        return known
    own = next((x for x, inode in list(descriptors.items()) if inode == status[1]), -1)
    if own >= 0 and status_of(own) == status:
        with contextlib.suppress(OSError):
            return _hash(own, status, stamp)
    descriptor = os.open(path, os.O_RDONLY | files.BINARY)
    try:
        return _hash(descriptor, status, stamp)
    finally:
        os.close(descriptor)


def _hash(descriptor: int, status: Status, stamp: int) -> bytes:
    digest, size = xxhash.xxh3_128(), status[2]
    for offset in range(0, size, limits.MIB):
        digest.update(system.read_at(descriptor, min(limits.MIB, size - offset), offset))
    if status_of(descriptor) != status:
        return NEVER
    if stamp:
        if len(_digests) > 10_000:
            _digests.clear()
        _digests[stamp] = digest.digest()
    return digest.digest()


def of_variable(name: bytes, environment: Environment) -> Fact:
    """Without a name, of all but those that differ between two runs anyway."""
    names = [name] if name else sorted(each for each in environment if not is_volatile(each))
    values = encode([(each, environment.get(each)) for each in names])
    return Fact(Kind.VARIABLE, name, b"", blake2b(values, digest_size=_DIGEST_BYTES).digest())


def check(
    facts: list[Fact],
    folder: bytes,
    environment: Environment,
    emptied: Container[bytes] = (),
    *,
    resuming: bool = False,
) -> tuple[str, bool]:
    """Returns what has changed, in words. If nothing, it also says whether it renewed any stamp.

    What a thread has appended must be appended again to a file that its parent has `emptied`.
    To a thread that is `resuming`, its outputs need only exist, and are not its inputs.
    """
    own = {each.name for each in facts if each.kind is Kind.OUTPUT} if resuming else ()
    renewed = False
    with muted():
        for index, fact in enumerate(facts):
            kind = fact.kind
            if kind is Kind.VARIABLE:
                if fact != of_variable(fact.name, environment):
                    return in_words(fact), False
                continue
            if kind is Kind.APPENDED:
                if _places(fact, folder)[0] in emptied:
                    return in_words(fact), False
                continue
            for path in _places(fact, folder):
                status = status_of(path)
                if fact.name in own:
                    if kind is Kind.OUTPUT and fact.state not in (MISSING, NEVER) and not status:
                        return in_words(fact), False
                elif not (fact.stamp and hash(status) == fact.stamp):
                    but = filter(None, fact.state[_DIGEST_BYTES:].split(b"/"))
                    if not fact.state or fact.state != state_of(kind, path, status, but):
                        return in_words(fact), False
                    if kind in STAMPED and fact.folder in (b"", folder) and stamp_of(status):
                        facts[index] = msgspec.structs.replace(fact, stamp=stamp_of(status))
                        renewed = True
    return "", renewed


def shrunken(facts: list[Fact], folder: bytes) -> str:
    """A file that lacks what the thread had appended to it."""
    with muted():
        for fact in (each for each in facts if each.kind is Kind.APPENDED):
            if not (status := status_of(_places(fact, folder)[0])) or status[2] < fact.stamp:
                return shown(fact.name)
    return ""


STAMPED = frozenset({Kind.CONTENTS, Kind.ENTRIES, Kind.OUTPUT})


def _places(fact: Fact, folder: bytes) -> list[bytes]:
    """An absolute path may have been written out or made from the folder, so both must agree."""
    if not fact.folder:
        return [folder + b"/" + fact.name]
    if fact.folder == folder:
        return [fact.name]
    if (relative := files.relative(fact.name, fact.folder)) is None:
        return [fact.name]
    moved = folder + b"/" + relative
    if relative.startswith(b".."):
        return [fact.name, moved] if os.path.lexists(moved) else [fact.name]
    return [moved, fact.name] if os.path.isdir(fact.folder) else [moved]


def in_words(fact: Fact) -> str:
    if fact.kind is Kind.VARIABLE:
        return f"the variable {shown(fact.name)}" if fact.name else "the environment"
    nouns = {
        Kind.ENTRIES: "folder",
        Kind.OUTPUT: "output",
        Kind.MATCHES: "list of",
        Kind.LINK: "link",
    }
    return f"the {nouns.get(fact.kind, 'file')} {shown(fact.name)}"
