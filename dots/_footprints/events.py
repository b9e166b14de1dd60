"""What an observer can see a thread do."""

from typing import Protocol

from msgspec import Struct

from dots._os import system

# The numbers are those of _os/observer.c.
READ, LIST, PROBE = 1, 2, 3
UPDATE = 4  # Opened for writing, with its contents kept.
TRY = 5  # The same, as HDF5 does before it replaces a file.
WRITE = 6  # Made or emptied.
MOVE = 7  # Made of what the REMOVE before it took away.
APPEND, REMOVE, GLOB = 8, 9, 10
RESOLVE = 11  # Asked where its links lead.
SYMLINK, TARGET = 12, 13  # A new link, and then its text.
# The rest have no path. The three for a process have its folder and arguments, a line for each.
CONNECT = 14
START = 15  # Of a program in which the observer works.
EXEC, SPAWN = 16, 17  # Before one starts in this process, and after one has in another.
VARIABLE = 18  # With no name, all of them.
LOST = 19  # The log was full.
NAMED = 0  # Something that is not observed may read or write this path.

RELATIVE = 1  # Its name was relative to the thread's folder.
FOREIGN = 2  # In a subprocess.
JUST_CHANGED = 4  # Within this tick of the clock, so a further change may leave its times alone.

Status = tuple[int, int, int, int, int]  # Mode, inode, size, and the two times of change.


class Event(Struct, gc=False):
    op: int
    path: bytes = b""  # Absolute.
    flags: int = 0
    status: Status | None = None  # Before the call. None if nothing was there.
    number: int = -1  # The descriptor that it opened, or the process.


def status_of(path: bytes | int) -> Status | None:
    try:
        return system.status(path)
    except (OSError, ValueError):
        return None


class Observer(Protocol):
    native: bool

    def has_events(self) -> bool: ...

    def take(self) -> list[Event]: ...

    def note(self, op: int, name: bytes) -> None: ...

    def mute(self, muted: bool) -> bool:
        """For this OS thread. Returns how it was."""

    def set_folder(self, folder: bytes) -> None: ...

    def see_libraries(self) -> None:
        """Logs the shared libraries that are loaded."""


observers: list[Observer] = []  # A slot has one.


class muted:
    """What DOTS reads for itself is in no footprint."""

    def __init__(self, on: bool = True) -> None:
        self._on = on

    def __enter__(self) -> None:
        self._before = bool(observers) and observers[0].mute(self._on)

    def __exit__(self, *_: object) -> None:
        if observers:
            observers[0].mute(self._before)
