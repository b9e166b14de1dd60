"""One DRAT proof from many solvers.

Each solver's lemmas follow by unit propagation from the formula and its own earlier lemmas. With
deletions left out they stay valid in any interleaving, and the closed paths join them at the root.
The proof grows in FILE.partial. A checkpoint holds its length and checksum, so a rerun can go on.
One for a pipe grows in a temporary file instead.
"""

import fcntl
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from typing import IO, NamedTuple

from xopen import xopen

from dots_sat import _dimacs

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


class Mark(NamedTuple):
    size_bytes: int = 0
    checksum: int = 0


def check_apart(proof: str | os.PathLike[str] | None, formula: os.stat_result) -> None:
    if proof and os.path.exists(proof) and os.path.samestat(os.stat(proof), formula):
        raise OSError(f"the proof {os.fspath(proof)} would overwrite the formula")


class Proof:
    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise OSError(f"cannot write the proof to {path}: it is a folder")
        self._renamed = False
        self._mark: Mark | None = None
        self._early: list[bytes] = []  # Lemmas from before the checkpoint was loaded.
        self._path, self._suffix = path, path.suffix.lower()
        self._partial: Path | None = None
        if str(path) == "-" or (path.exists() and not path.is_file()):
            self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
            return
        if path.exists() and _dimacs.is_formula(path):
            raise OSError(f"the proof {path} would overwrite a formula")
        self._path = path = path.resolve()
        self._partial = path.with_name(f"{path.name}.partial")
        self._file = open(self._partial, "a+b")  # noqa: SIM115
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(self._file.fileno()), self._partial.stat()):
                raise BlockingIOError  # The other run has just renamed it.
        except (BlockingIOError, FileNotFoundError):
            self._file.close()
            raise OSError(f"another run is writing the proof {path}; choose another name") from None

    def resume(self, mark: Mark) -> bool:
        """Keeps what the checkpoint covers. If that is not there, starts afresh and says False."""
        self._file.seek(0)
        checksum = 0
        while block := self._file.read(min(2**24, mark.size_bytes - self._file.tell())):
            checksum = zlib.crc32(block, checksum)
        intact = (self._file.tell(), checksum) == mark
        self._mark = mark if intact else Mark()
        self._file.truncate(self._mark.size_bytes)
        early, self._early = self._early, []
        self.append(b"".join(early))
        return intact

    def append(self, text: bytes) -> None:
        if self._mark is None:
            self._early.append(text)
        else:
            self._file.write(text)
            size_bytes, checksum = self._mark
            self._mark = Mark(size_bytes + len(text), zlib.crc32(text, checksum))

    def sync(self) -> Mark:
        assert self._mark is not None
        self._file.flush()
        os.fsync(self._file.fileno())
        return self._mark

    def finish(self) -> None:
        if self._mark is None:
            self.resume(Mark())
        self.sync()
        self._file.seek(0)
        if self._partial is None:
            sys.stdout.flush()
            target = sys.stdout.fileno() if str(self._path) == "-" else self._path
            with open(target, "wb", closefd=not isinstance(target, int)) as pipe:
                shutil.copyfileobj(self._file, pipe)
        elif self._suffix in _COMPRESSED:
            packed = self._partial.with_name(self._partial.name + self._suffix)
            try:
                with xopen(packed, "wb", threads=0) as file:
                    shutil.copyfileobj(self._file, file)
                packed.replace(self._path)
            finally:
                packed.unlink(missing_ok=True)
        else:
            self._partial.replace(self._path)
            self._renamed = True

    def close(self, *, keep: bool) -> None:
        with self._file:
            wanted = self._renamed or (keep and os.fstat(self._file.fileno()).st_size)
            if self._partial and not wanted:
                self._partial.unlink(missing_ok=True)
