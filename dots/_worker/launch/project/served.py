"""Answers a server's questions about the project's files, on the program's host.

A path is relative to the project, with `/`. The state folder is hidden, as it has the keys. A link
that leads out of the project is shown as what it leads to, and nothing can be written there.

A server writes in three steps, `begin`, `write` and `end`. If the file is no longer as that server
has last seen it, the bytes go to a file beside it, and the thread fails unless both are equal.
"""

import contextlib
import errno
import filecmp
import os
import shutil
import stat
import time
from pathlib import Path
from typing import IO

from dots._footprints import facts, states
from dots._os import files
from dots._os.file_locks import FileLocks
from dots._worker.launch.project.status import Status, status_from

METHODS = frozenset(
    "stat entries read read_link space create make_folder make_link link remove remove_folder "
    "rename set_mode set_times begin write end check set_lock get_lock release_locks "
    "contents first_outside".split()
)
_SETTLED_S, _COARSE_TICK_S = 0.012, 2.0  # After this, a further write would move a file's times.
_APPENDED_BYTES = 2**26  # That land in one piece.

Change = tuple[Status | None, Status | None]  # Before, and after.


class Served:
    def __init__(self, root: Path, state_folder: Path, server: str) -> None:
        self._root, self._hidden = os.path.realpath(root), os.path.realpath(state_folder)
        self._suffix = ".from-" + "".join(x if x.isalnum() else "-" for x in server)
        self._writing: dict[bytes, IO[bytes] | OSError] = {}
        self._appending: dict[bytes, bytearray] = {}
        self._locks = FileLocks()
        self.sent_bytes = 0

    # Reading.

    def stat(self, paths: list[bytes]) -> list[Status | None]:
        return [self._status(each) for each in paths]

    def entries(self, path: bytes, known: list[int] | None) -> tuple[Status | None, object]:
        """Gives the names with their types, or None if the folder is as `known`."""
        if (status := self._settled(path)) and status == status_from(known):
            return status, None
        found = []
        with os.scandir(self._full(path)) as entries:
            for each in entries:
                name = os.fsencode(each.name)
                if each.is_file(follow_symlinks=False):
                    found.append((name, stat.S_IFREG))
                elif its := self._status(path + b"/" + name if path else name):
                    found.append((name, stat.S_IFMT(its.mode)))
        return status, sorted(found)

    def read(self, path: bytes, offset: int, size_bytes: int) -> tuple[bytes, Status | None]:
        """The status is from after the read."""
        self._settled(path)
        with open(self._full(path), "rb", 0) as file:
            file.seek(offset)
            data = file.read(size_bytes)
        self.sent_bytes += len(data)
        return data, self._status(path)

    def read_link(self, path: bytes) -> bytes:
        full = self._full(path)
        if os.path.isabs(target := os.readlink(full)):  # The server may have another path for it.
            target = os.path.relpath(os.path.realpath(full), os.path.dirname(full))
        return files.slashed(os.fsencode(target))

    def space(self) -> tuple[int, int]:
        usage = shutil.disk_usage(self._root)
        return usage.total, usage.free

    def check(self, encoded: bytes, folder: bytes, resuming: bool) -> tuple[str, bytes]:
        """Checks a footprint's facts here, so that no file is sent only to be hashed."""
        found = facts.decode(encoded)
        where = files.slashed(os.fsencode(self._full(folder))).rstrip(b"/")
        changed, renewed = facts.check(found, where, {}, resuming=resuming)
        return changed, facts.encode(found) if renewed else b""

    def contents(
        self, path: bytes, known: list[int], most_bytes: float
    ) -> tuple[bytes, int] | None:
        """The mode is left out, as it may be shown without the right to write."""
        with contextlib.suppress(OSError):
            status = facts.fresh_status(full := os.fsencode(self._full(path)))
            if status and list(status[1:]) == known[1:]:
                return states.take(states.FactKind.CONTENTS, full, status, most_bytes)
        return None

    def first_outside(self, paths: list[bytes]) -> bytes:
        """Gives the first of some absolute paths that this host has."""
        return next(filter(os.path.exists, paths), b"")

    # Locking.

    def set_lock(self, owner: bytes, path: bytes, kind: int, span: list[int] | None) -> bool:
        return self._locks.set(owner, self._full(path), kind, span)

    def get_lock(self, owner: bytes, path: bytes, kind: int, span: list[int]) -> list[int]:
        return self._locks.get(owner, self._full(path), kind, span)

    def release_locks(self, owner: bytes | None) -> None:
        self._locks.release(owner)

    # Changing.

    def create(self, path: bytes, mode: int, is_exclusive: bool) -> Status | None:
        flags = os.O_CREAT | os.O_RDONLY | os.O_EXCL * is_exclusive
        os.close(os.open(self._own(path, follows=True), flags, mode & 0o777))
        return self._status(path)

    def make_folder(self, path: bytes, mode: int) -> Status | None:
        os.mkdir(self._own(path), mode & 0o777)
        return self._status(path)

    def make_link(self, path: bytes, target: bytes) -> Status | None:
        full = self._own(path)
        self._require_inside(os.path.join(os.path.dirname(full), os.fsdecode(target)))
        os.symlink(os.fsdecode(target), full)
        return self._status(path)

    def link(self, old: bytes, new: bytes) -> Change:
        before = self._status(old)
        os.link(self._own(old, follows=True), self._own(new))
        return before, self._status(new)

    def remove(self, path: bytes) -> None:
        os.unlink(self._own(path))

    def remove_folder(self, path: bytes) -> None:
        os.rmdir(self._own(path))

    def rename(self, old: bytes, new: bytes, may_replace: bool) -> Change:
        before = self._status(old)
        if not may_replace and os.path.lexists(self._own(new)):
            raise OSError(errno.EEXIST, "")
        os.replace(self._own(old), self._own(new))
        return before, self._status(new)

    def set_mode(self, path: bytes, mode: int) -> Change:
        before = self._status(path)
        os.chmod(self._own(path, follows=True), mode & 0o777)
        return before, self._status(path)

    def set_times(self, path: bytes, modified_ns: int | None) -> Change:
        """With None, to this host's present time."""
        before, full = self._status(path), self._own(path, follows=True)
        os.utime(full) if modified_ns is None else os.utime(full, ns=(modified_ns,) * 2)
        return before, self._status(path)

    def begin(self, path: bytes, fields: list[int], appends: bool, kept_bytes: int | None) -> None:
        """Any number of hosts may append. Errors come at the end."""
        try:
            full, flags = self._own(path, follows=True), os.O_WRONLY | files.BINARY
            if not _is_as_known(self._status(path), Status(*fields), appends=appends):
                beside = path if os.path.isdir(os.path.dirname(full)) else path.replace(b"/", b"-")
                full = self._own(beside + os.fsencode(self._suffix), follows=True)
                flags |= os.O_CREAT
            if appends:
                flags, self._appending[path] = flags | os.O_APPEND, bytearray()
            file = open(full, "wb", opener=lambda *_: _open_to_write(full, flags))  # noqa: SIM115
            self._writing[path] = file
            if kept_bytes is not None:
                file.truncate(kept_bytes)
        except OSError as error:
            self._writing[path] = error

    def write(self, path: bytes, offset: int, data: bytes) -> None:
        if (rows := self._appending.get(path)) is not None:
            rows += data  # Another host's must not land between the pieces.
            if len(rows) < _APPENDED_BYTES:
                return
            data, self._appending[path] = bytes(rows), bytearray()
        if not isinstance(file := self._writing[path], OSError):
            try:
                file.seek(offset)
                file.write(data)
            except OSError as error:
                self._writing[path] = error
                with contextlib.suppress(OSError):
                    file.close()

    def end(self, path: bytes, size_bytes: int | None, is_durable: bool) -> Status | None:
        rows = self._appending.pop(path, b"")
        if isinstance(file := self._writing.pop(path), OSError):
            raise file
        with file:
            file.write(rows)
            if size_bytes is not None and file.seek(0, os.SEEK_END) != size_bytes:
                file.truncate(size_bytes)
            file.flush()
            if is_durable:
                os.fsync(file.fileno())
        if file.name != (full := self._full(path)):
            filecmp.clear_cache()
            if not (os.path.isfile(full) and filecmp.cmp(full, file.name, shallow=False)):
                raise OSError(
                    errno.ESTALE,
                    "it was changed on the program's host meanwhile, and is left as it is there; "
                    f"what the thread wrote is in {os.path.relpath(file.name, self._root)}",
                )
            os.unlink(file.name)
        return self._status(path)

    # Paths.

    def _full(self, path: bytes) -> str:
        parts = os.fsdecode(path).split("/") if path else []
        full = os.path.join(self._root, *parts)
        is_plain = all(
            x not in ("", ".", "..", ".dots") and os.path.basename(x) == x for x in parts
        )
        if not is_plain or _is_within(os.path.realpath(full), self._hidden):
            raise OSError(errno.ENOENT, "")
        return full

    def _own(self, path: bytes, *, follows: bool = False) -> str:
        """Returns the path of something that is to be changed."""
        full = self._full(path)
        self._require_inside(full if follows else os.path.dirname(full))
        return full

    def _require_inside(self, full: str) -> None:
        if not _is_within(os.path.realpath(full), self._root):
            raise OSError(errno.EACCES, "it leads out of the project")

    def _status(self, path: bytes) -> Status | None:
        try:
            real = os.path.realpath(full := self._full(path))
            is_own = _is_within(real, self._root)
            found = os.lstat(full if is_own else real)
        except (OSError, ValueError):
            return None
        mode = found.st_mode if is_own else found.st_mode & ~0o222
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            mode = (
                stat.S_IFSOCK
            )  # A pipe or a device would be the server's own, and so is unusable.
        times = found.st_mtime_ns, found.st_ctime_ns
        return Status(
            mode, found.st_dev % 2**64, found.st_ino % 2**64, found.st_size, *times, found.st_nlink
        )

    def _settled(self, path: bytes) -> Status | None:
        """Waits until a further change would show in the status."""
        if status := self._status(path):
            tick_s = _SETTLED_S if status.changed_ns % 10**9 else _COARSE_TICK_S
            if 0 <= (age_s := time.time() - status.changed_ns / 1e9) < tick_s:
                time.sleep(tick_s - age_s)
        return status


def _is_as_known(now: Status | None, known: Status, *, appends: bool) -> bool:
    if now is None or now.file() != known.file():
        return False
    return appends or (now.size_bytes, now.modified_ns) == (known.size_bytes, known.modified_ns)


def _open_to_write(path: str, flags: int) -> int:
    """Whoever has made a read-only file may still fill it, as git does. The server has checked."""
    if not os.path.exists(path) or (mode := os.stat(path).st_mode) & stat.S_IWUSR:
        return os.open(path, flags, 0o666)
    os.chmod(path, mode | stat.S_IWUSR)
    try:
        return os.open(path, flags)
    finally:
        os.chmod(path, mode)


def _is_within(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)
