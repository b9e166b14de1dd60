"""Takes the state of a path: all of it that a thread can have learnt by one kind of use.

Reading a file to hash it is slow, so a state comes with a stamp, a hash of the file's inode, size
and times. While the stamp is the same, so is the state. That holds only if the file's last change
is safely in the past, and if the next write must move its times, which one through a shared map
need not. Without both, the stamp is 0.
"""

import contextlib
import enum
import glob
import os
import re
import stat
import time
from collections.abc import Iterable, Mapping

import xxhash

from dots._footprints import mounted
from dots._footprints.events import Status, status_of
from dots._os import files, system
from dots._protocol import limits


class FactKind(enum.IntEnum):
    """What a state covers. These numbers are stored."""

    CONTENTS = 0
    ENTRIES = 1  # Of a folder.
    TYPE = 2  # Whether it is missing, a file or a folder.
    SIZE = 3  # That, and its size.
    TIME = 4  # Those, and when it was modified.
    OUTPUT = 5  # The contents that the thread left there.
    MATCHES = 6  # Of a pattern.
    VARIABLE = 7
    LINK = 8  # Its text.
    APPENDED = 9  # Where the thread's rows begin, and their hash. The stamp is where they end.
    STATUS = 10  # All that `stat` shows.
    RIGHTS = 11  # Its type, and what its owner may do with it.
    IS_FOLDER = 12
    ENVIRONMENT = 13  # All variables, but those that fit the patterns in its name.
    IGNORED = 14  # The variables that fit the patterns in its name were left out.
    PACKAGE = 15  # That this version of a package is installed.
    LATER = 16  # The thread changed the path after this checkpoint. The state is its type before.
    MODULES = 17  # The entries of a folder that Python could import.
    WORKING_FOLDER = 18  # Its name, which the result holds.


NEVER = b""  # The state of something that changed while the thread used it.
MISSING, FOLDER = b"-", b"d"
DIGEST_BYTES = 16
_OWN_ENTRIES = frozenset({b".dots", b"__pycache__"})
_SETTLED_NS = 50_000_000, 2_000_000_000  # For clocks with a fine tick, and with whole seconds.

# Descriptors that may still be open, with their inodes. Closing another for the same file would
# release this process's locks on it, such as SQLite's.
descriptors: dict[int, int] = {}
_digests: dict[int, bytes] = {}  # By stamp.


def stamp_of(status: Status | None) -> int:
    if status is None or time.time_ns() - status[4] < _SETTLED_NS[status[4] % 10**9 == 0]:
        return 0
    return hash(status)


def outline(kind: FactKind, status: Status | None) -> bytes:
    """Returns as much of a state as the path's status shows."""
    if status is None:
        return MISSING
    mode, inode, size, modified, changed = status
    letter = b"f" if stat.S_ISREG(mode) else FOLDER if stat.S_ISDIR(mode) else b"o"
    size *= letter == b"f"
    if kind is FactKind.STATUS:
        return b"%s%o %d %d/%d %d" % (letter, mode & 0o7777, size, modified, inode, changed)
    if kind is FactKind.TIME:
        return b"%s%d %d" % (letter, size, modified)
    if kind is FactKind.RIGHTS:
        return b"%s%o" % (letter, mode >> 6 & 7)
    if kind is FactKind.IS_FOLDER:
        return FOLDER if letter == FOLDER else MISSING
    return b"f%d" % size if kind is FactKind.SIZE and letter == b"f" else letter


def narrowed(state: bytes, kind: FactKind) -> bytes:
    """The part of a STATUS that a lesser kind covers."""
    mode, size, *_ = state[1:].split() or (b"0", b"0")
    kinds = {b"f": stat.S_IFREG, FOLDER: stat.S_IFDIR}
    return state and outline(kind, (kinds.get(state[:1], 0) | int(mode, 8), 0, int(size), 0, 0))


def is_same_status(old: bytes, new: bytes) -> bool:
    """Compares two statuses. A copy of a file has its own inode, and its own time for that."""
    (shown, _, identity), (now, _, its) = old.partition(b"/"), new.partition(b"/")
    return shown == now and (identity == its or identity.split()[0] != its.split()[0])


def take(
    kind: FactKind, path: bytes, status: Status | None, most_bytes: float = limits.HASHED_FILE_BYTES
) -> tuple[bytes, int]:
    """Returns the state and its stamp. A file of over `most_bytes` counts by its identity."""
    try:
        if kind is FactKind.LINK:
            return b">" + os.readlink(path) if os.path.islink(path) else MISSING, 0
        if status and kind is FactKind.MODULES:
            names = sorted(x for x in os.listdir(path) if _is_module(path + b"/" + x))
            return xxhash.xxh3_128_digest(b"\0".join(names)), 0
        if kind is FactKind.MATCHES:
            names = sorted(map(os.path.basename, glob.glob(path)))
            return xxhash.xxh3_128_digest(b"\0".join(names)), 0
        if status and kind is FactKind.ENTRIES and stat.S_ISDIR(status[0]):
            stamp = stamp_of(status)
            return entries(path), stamp
        if status and kind in (FactKind.CONTENTS, FactKind.OUTPUT) and stat.S_ISREG(status[0]):
            return _contents(path, status, most_bytes)
    except OSError as error:
        return b"denied" if isinstance(error, PermissionError) else NEVER, 0
    return outline(kind, status), 0


def entries(folder: bytes, but: Iterable[bytes] = (), were: Mapping[bytes, bytes] = {}) -> bytes:
    """Gives a folder's state, less names that fit `but`. Some names `were` of other types."""
    own = re.compile(b"|".join(but := tuple(but))).fullmatch
    with os.scandir(folder) as found:
        types = {x.name: (FOLDER if x.is_dir() else b"f") + b"@" * x.is_symlink() for x in found}
    types |= were
    names = [
        name + b"/" * kind.startswith(FOLDER) + kind[1:]
        for name, kind in types.items()
        if kind != MISSING and name not in _OWN_ENTRIES and not own(name)
    ]
    return xxhash.xxh3_128_digest(b"\0".join(sorted(names))) + b"/".join(but)


def _is_module(path: bytes) -> bool:
    return path.endswith((b".py", b".pyc", b".so")) or os.path.exists(path + b"/__init__.py")


def patterns_in(state: bytes) -> list[bytes]:
    """Returns the patterns of the names that a folder's state leaves out."""
    return list(filter(None, state[DIGEST_BYTES:].split(b"/")))


def rows(path: bytes, start: int, end: int) -> bytes:
    """Gives the state of what was appended to a file."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return b"+%d:%s" % (start, _hash(file.fileno(), start, end))
    return NEVER


def start_of(rows: bytes) -> int:
    return int(rows[1:].partition(b":")[0] or 0)


def _contents(path: bytes, status: Status, most_bytes: float) -> tuple[bytes, int]:
    if known := _digests.get(stamp := stamp_of(status)):
        return known, stamp
    if mounted.project and (found := mounted.project.contents(path, status, most_bytes)):
        return found
    own = next((x for x, inode in list(descriptors.items()) if inode == status[1]), -1)
    if own >= 0 and status_of(own) == status:
        with contextlib.suppress(OSError):
            return _read(own, status, stamp, most_bytes)
    descriptor = os.open(path, os.O_RDONLY | files.BINARY)
    try:
        return _read(descriptor, status, stamp, most_bytes)
    finally:
        os.close(descriptor)


def _read(descriptor: int, status: Status, stamp: int, most_bytes: float) -> tuple[bytes, int]:
    is_large = status[2] > most_bytes
    is_timed = bool(stamp or is_large) and system.expose_writes(descriptor)
    if is_large and (is_timed or not system.LINUX):
        return outline(FactKind.STATUS, status), stamp
    digest = _hash(descriptor, 0, status[2])
    if status_of(descriptor) != status:
        return NEVER, 0
    if is_timed and stamp:
        if len(_digests) > 10_000:
            _digests.clear()
        _digests[stamp] = digest
    return digest, stamp * is_timed


def _hash(descriptor: int, start: int, end: int) -> bytes:
    digest = xxhash.xxh3_128()
    for offset in range(start, end, limits.MIB):
        digest.update(system.read_at(descriptor, min(limits.MIB, end - offset), offset))
    return digest.digest()
