"""What an observer can see a thread do."""

import os
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from dots._os import system
from dots._os.files import slashed

# The numbers are those of _os/observer/observer.h.
NAMED = 0  # Something that is not observed may read or write this path.
READ, LIST = 1, 2
PROBE = 3  # Looked at, as by `stat`. Flags may say that less than all was asked for.
UPDATE = 4  # Opened for writing, with its contents kept.
TRY = 5  # The same, as HDF5 does before it replaces a file.
WRITE = 6  # Made or emptied.
MOVE = 7  # Made of what the REMOVE before it took away.
APPEND, REMOVE, GLOB = 8, 9, 10
RESOLVE = 11  # Asked whether it is there, and where its links lead.
SYMLINK = 12  # A new link. A TARGET follows.
RUN = 13  # Tried as a program.
LOAD = 14  # A shared library, which stays in the process.
SOCKET = 15  # Connected to, on this host.
# The rest have a text in place of a path.
TARGET = 16
CONNECT = 17  # Over the network: the port if it is on this host, and else nothing.
LISTEN = 25  # The port of a server that it has started.
CALENDAR = 26  # It has read the date.
ASK_FOLDER, RETURN_FOLDER = 27, 28  # It has asked for its working directory, or returns its name.
# These three name a variable, or with no name all of them.
VARIABLE = 18  # Read by native code, or with "numpy=" before its name by that library.
INHERIT = 22  # Given to a subprocess.
ASK = 23  # Read by the user's code.
UNSEEN = 19  # Its text completes "DOTS cannot see ...".
COMMAND = 20  # A program that is not observed: its folder and its arguments, a line for each.
REFUSED = 21  # The path of a setuid program that was kept from starting.
FORKED = 24  # The id of a subprocess's new child or OS thread.
SEARCH = -1  # Another Python has listed a folder to import from it.

CHANGES = frozenset({UPDATE, WRITE, MOVE, APPEND, REMOVE, SYMLINK})

RELATIVE = 1  # Its name was relative to the thread's folder.
FOREIGN = 2  # In a subprocess.
JUST_CHANGED = 4  # Within this tick of the clock, so a further change may leave its times alone.
# An OS thread's manner is made of the rest, and each of its events gets that as flags.
MUTED = 8  # Nothing is logged.
IMPORTING = 16
TYPE_ONLY = 32  # The look asks only whether there is a file, a folder or nothing.
FOLDER_ONLY = 64  # Or whether there is a folder.
RIGHTS_ONLY = 128  # Or what may be done with it.
SIZE_ONLY = 512
FOR_TIME = 1024  # It surely uses the time.
LINK_ONLY = 4096
GLANCE = 256  # The look does not count if the thread goes on to make or replace that path.
STAYS = 2048  # It holds for whoever uses the same libraries later.
OWNER = 0x7FFF0000  # The number of the light thread that the OS thread works for, if any.
QUESTIONS = TYPE_ONLY | FOLDER_ONLY | RIGHTS_ONLY | SIZE_ONLY | FOR_TIME | LINK_ONLY

Status = tuple[int, int, int, int, int]  # Mode, inode, size, and the two times of change.


class Event(Struct, gc=False):
    op: int
    path: bytes = b""  # Absolute.
    flags: int = 0
    status: Status | None = None  # Before the call. None if nothing was there.
    number: int = -1  # The descriptor that it opened, or for a foreign one the process.


def status_of(path: bytes | int) -> Status | None:
    try:
        return system.status(path)
    except (OSError, ValueError):
        return None


def reading(file: str) -> Event:
    path = slashed(os.path.abspath(os.fsencode(file)))
    return Event(READ, path, 0, status_of(path))


class Observer(Protocol):
    native: bool
    has_events: Callable[[], bool]
    # Keeps some of this OS thread's flags, adds others, and returns how they were.
    set_manner: Callable[[int, int], int]
    see_libraries: Callable[[], object]  # Logs the shared libraries that are new.

    def take(self) -> list[Event]: ...

    def note(self, op: int, name: bytes) -> None: ...

    def set_folder(self, folder: bytes) -> None: ...

    def follow_subprocesses(self, wanted: bool) -> None: ...


observers: list[Observer] = []  # A slot has one, and so may a main program.


class manner:
    """Gives flags to the events of this OS thread within the block, and takes others away."""

    def __init__(self, added: int, removed: int = 0) -> None:
        self._change = ~removed, added

    def __enter__(self) -> int:
        self._before = observers[0].set_manner(*self._change) if observers else 0
        return self._before

    def __exit__(self, *_: object) -> None:
        if observers:
            observers[0].set_manner(0, self._before)


def muted() -> manner:
    """Keeps what DOTS reads for itself, within the block, out of every footprint."""
    return manner(MUTED)
