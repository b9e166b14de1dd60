"""`dots.File`: a file or folder that is keyed by its contents, and shipped."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import Any

from dots._blobs.folder import blob_id, read_file
from dots._blobs.pins import Pin
from dots._blobs.store import Store, check_count, check_size
from dots._calls.session import Session
from dots._errors import DotsError
from dots._footprints.events import status_of
from dots._footprints.states import stamp_of
from dots._keys.data import digest, plain
from dots._os import system
from dots._os.files import relative
from dots._program.clusters import current_session
from dots._values.failures import printable
from dots._values.pickling import Pickler

# By path within the folder, or "" for a single file. A folder within it has no blob.
Entries = dict[str, bytes]

_HAS_MODES = os.name == "posix"  # Elsewhere any file may be run, and a blob may be written to.
_SUFFIXES = re.compile(r"(\.[A-Za-z][A-Za-z0-9]{0,9}|\.7z){0,3}$")


class File(os.PathLike[str]):
    """A file or folder, keyed by its name and contents, and readable on every worker.

    Use it wherever a path is accepted. In a thread it names a read-only copy with the same name.
    One that a thread returns names a copy in the state folder, which outlives the program.
    """

    __module__ = "dots"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path: Path | None = Path(path).absolute()
        if not (self._path.is_file() or self._path.is_dir()):
            raise FileNotFoundError(
                f"dots.File needs a regular file or a folder, and {self._path} is not one"
            )
        self._name = Path(os.path.normpath(self._path)).name
        self._entries: Entries = {}
        self._programs: list[str] = []  # The entries that can be run.
        self._stamps: dict[str, int] = {}
        self._pins: tuple[Store | None, dict[bytes, Pin]] = None, {}
        self._copy: Path | None = None

    def __fspath__(self) -> str:
        return str(self._path or self._copy or self._lay_out(current_session()))

    def __str__(self) -> str:
        return self.__fspath__()

    def __repr__(self) -> str:
        return f"dots.File({str(self._path or self._name)!r})"

    def _dots_key(self) -> tuple[object, str]:
        if self._path is not None:
            self._hash(self._path)
        if "" not in self._entries:
            return plain(sorted(self._entries.items())), "/"
        return self._entries[""], match[0] if (match := _SUFFIXES.search(self._name)) else ""

    def _dots_name(self) -> str:
        """For `history why`."""
        found = None
        with contextlib.suppress(OSError):  # The working directory may be gone.
            found = self._path and relative(str(self._path), os.getcwd())
        return printable(found or self._name)[-500:]

    def _dots_files(self) -> list[tuple[str, bool]]:
        """What format 2 left out of its key, and whether sending it means copying."""
        return [
            (
                "\0".join([self._name, *self._programs]),
                self._path is not None and self._pins[0] is None,
            )
        ]

    def _dots_reduce(self, pickler: Pickler) -> tuple[Any, ...]:
        if self._path is not None and not self._stamps:  # A fork has just keyed it; a result not.
            self._hash(self._path)
        store, known = pickler.store, self._pins[1] if self._pins[0] is pickler.store else {}
        pins = {
            blob: known.get(blob) or self._send(name, blob, store)
            for name, blob in self._entries.items()
            if blob
        }
        self._pins = store, pins
        pickler.referred += pins.values()
        return _shipped, (self._name, self._entries, self._programs)

    def _hash(self, path: Path) -> None:
        entries, stamps = {}, {}
        for name in _within(path) if path.is_dir() else [""]:
            stamp = stamps[name] = stamp_of(status_of(os.fsencode(path / name)))
            check_size(os.path.getsize(path / name))
            if name.endswith("/"):
                entries[name] = b""
            elif stamp and stamp == self._stamps.get(name):
                entries[name] = self._entries[name]
                open(path / name, "rb").close()  # For the footprint of the thread that forks.
            else:
                with open(path / name, "rb") as file:
                    stamps[name] *= not system.LINUX or system.expose_writes(file.fileno())
                entries[name] = blob_id(read_file(path / name))
        self._entries, self._stamps = entries, stamps
        files = [name for name in entries if entries[name] and _HAS_MODES]
        self._programs = sorted(name for name in files if os.access(path / name, os.X_OK))

    def _send(self, name: str, blob: bytes, store: Store) -> Pin:
        if (source := self._path or self._copy) is None:
            return store.pin(blob)[1]
        if (pin := store.put(read_file(source / name))).blob != blob:
            raise DotsError(f"{source / name} changed while it was being sent; try again")
        return pin

    def _lay_out(self, session: Session) -> Path:
        """A slot links to the blobs. A program makes copies that last."""
        lasting, store = session.files_folder(), session.store
        code = digest(plain((self._name, sorted(self._entries.items()), self._programs))).hex()
        root = (lasting or store.cache().path) / f"file-{code}" / self._name
        try:
            (root.parent if "" in self._entries else root).mkdir(parents=True, exist_ok=True)
            for name, blob in sorted(self._entries.items()):
                if not blob:
                    (root / name).mkdir(exist_ok=True)
                elif not (root / name).exists():
                    runs = name in self._programs
                    _place(
                        store.path(blob), root / name, root.parent, lasting=bool(lasting), runs=runs
                    )
        except OSError as error:
            raise DotsError(f"cannot make a copy of {self!r} in {root.parent}: {error}") from None
        return root


def _within(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    names, count = [], 0
    for inner, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [each for each in folders if each not in (".dots", "__pycache__")]
        start = "" if inner == str(folder) else f"{Path(inner).relative_to(folder).as_posix()}/"
        names += [f"{start}{each}/" for each in folders]
        names += [start + each for each in files if Path(inner, each).is_file()]
        check_count(count := count + len(files))
    return names


def _place(blob: Path, target: Path, scratch: Path, *, lasting: bool, runs: bool) -> None:
    """Whole or not at all, since another process may do the same."""
    part = scratch / os.urandom(8).hex()
    if _HAS_MODES and not runs:
        with contextlib.suppress(OSError):  # Not every file system has links.
            (part.hardlink_to if lasting else part.symlink_to)(blob)
    if not part.exists():
        shutil.copyfile(blob, part)
        part.chmod(0o500 if runs else 0o400)
    try:
        part.replace(target)
    except PermissionError:  # On Windows, when another has been first.
        part.chmod(0o600)
        target.stat()
    part.unlink(missing_ok=True)


def _shipped(name: str, entries: Entries, programs: list[str]) -> File:
    file, session = File.__new__(File), current_session()
    file._path, file._copy, file._name, file._entries = None, None, name, entries
    file._programs = programs
    file._pins = session.store, {x: session.store.pin(x)[1] for x in set(entries.values()) if x}
    if session.files_folder():
        file._copy = file._lay_out(session)
    return file


def _shipped_file(blob: bytes, suffix: str) -> File:
    """As format 2 pickled it."""
    return _shipped(f"file-{blob.hex()}{suffix}", {"": blob}, [])
