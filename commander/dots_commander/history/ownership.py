"""Notices a history that is not the one that the state folder had, at a start or during a run.

`history.json` has the history's random number and its last epoch. Blobs that a removed or replaced
history may name are kept, in case it is put back.
"""

import contextlib
import time
from pathlib import Path
from typing import NamedTuple

import msgspec

from dots._blobs.folder import BlobFolder, blob_size
from dots._protocol import limits, sizes
from dots_commander.database.connection import Database
from dots_commander.database.errors import FILE_NAME, Disconnected, Displaced
from dots_commander.history.opening import random_number

STRANGERS = b"strangers"  # In place of a checkpoint's key, for such blobs.
_LAST_EPOCH = 2**25  # An attempt's number has room for it.


class _Mark(NamedTuple):
    number: int
    epoch: int


class Ownership:
    """One Commander's hold on the history, from its start until it ends or is displaced."""

    def __init__(
        self, folder: Path, blobs: BlobFolder, database: Database, facts: dict[str, int]
    ) -> None:
        """It commits a new epoch."""
        self.notice = ""
        self._folder, self._database, self._on_server = folder, database, database.on_server
        path, mark = folder / "history.json", None
        with contextlib.suppress(FileNotFoundError, ValueError):
            mark = msgspec.json.decode(path.read_bytes(), type=_Mark)
        number, epoch = facts.get("history", 0), facts.get("epoch", 0)
        if (mark.number != number or mark.epoch > epoch) if mark else not epoch:
            self._spare(blobs, facts, surely=mark is not None)
        epochs = [each for each in (epoch, mark.epoch if mark else 0) if 0 <= each < _LAST_EPOCH]
        self.epoch = 1 + max(epochs, default=0)
        database.set_fact("history", number := number or random_number())
        database.set_fact("epoch", self.epoch)
        database.commit()
        with contextlib.suppress(OSError):
            path.write_bytes(msgspec.json.encode(_Mark(number, self.epoch)))
        own = () if self._on_server else (FILE_NAME, f"{FILE_NAME}-wal")
        self._files = {x: x.stat() for x in map(folder.joinpath, own) if x.exists()}
        self._blobs = blobs.path
        self._confirmed_at = time.monotonic(), time.time()

    def age_s(self) -> float:
        """Returns the time since `confirm`. The first clock stands still while the host sleeps."""
        return max(time.monotonic() - self._confirmed_at[0], time.time() - self._confirmed_at[1])

    def is_sure(self) -> bool:
        """No other Commander can have taken over yet."""
        return not self._on_server or self.age_s() < limits.SILENCE_S / 2

    def confirm(self) -> None:
        asked_at = time.monotonic(), time.time()
        self.check_files()
        if self._on_server:
            self._database.changed = True  # Even a query begins a transaction there.
            if self._database.facts().get("epoch") != self.epoch:
                raise self.displaced("the history in PostgreSQL was emptied or replaced")
        self._confirmed_at = asked_at

    def check_files(self) -> None:
        """An open file takes writes even when it has been removed."""
        try:
            for path, before in self._files.items():
                now = path.stat()
                if now.st_ino != before.st_ino or self._was_cut(now.st_size, before.st_size):
                    raise self.displaced(f"{path} was emptied or replaced")
                self._files[path] = now
            self._blobs.stat()
        except (FileNotFoundError, NotADirectoryError) as error:
            gone = error.filename if self._folder.is_dir() else f"the state folder {self._folder}"
            raise self.displaced(f"{gone} was removed") from None

    def is_overwritten(self) -> bool:
        """Whether the open file itself was cut short, as by a copy onto it."""
        before = self._files.get(path := self._folder / FILE_NAME)
        now = path.stat() if path.exists() else None
        return bool(before and now and now.st_ino == before.st_ino and now.st_size < before.st_size)

    @staticmethod
    def displaced(what: str) -> Displaced:
        return Displaced(f"{what} while it was in use, so what it held may be computed again")

    @staticmethod
    def disconnected(cause: str) -> Disconnected:
        return Disconnected(f"the Commander has lost its connection to PostgreSQL ({cause})")

    def _was_cut(self, size_bytes: int, before_bytes: int) -> bool:
        """Pruning also shortens the file, but then to the size that SQLite knows of."""
        with contextlib.suppress(*self._database.errors):
            return size_bytes < before_bytes and not 0 < size_bytes == self._database.size_bytes()
        return True

    def _spare(self, blobs: BlobFolder, facts: dict[str, int], *, surely: bool) -> None:
        strangers, old = set(blobs), ["history_blobs"] if facts.get("old_results") else []
        for table in ("chunk_blobs", "checkpoint_blobs", *old):
            strangers.difference_update(self._database.column(bytes, f"SELECT blob FROM {table}"))
        if strangers or surely:
            self.notice = (
                f"the history of {self._folder} was removed or replaced since its last use"
            )
        if strangers:
            for blob in strangers:
                self._database.queue("INSERT INTO checkpoint_blobs VALUES (?, ?)", STRANGERS, blob)
            self.notice += (
                f"; {sizes.shown(sum(map(blob_size, strangers)))} of large values are kept in case "
                "it is put back, until `dots-commander history prune`"
            )
