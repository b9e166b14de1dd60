"""One DRAT proof, from Kissat alone or from all the other solvers together.

Each of those has lemmas that follow by unit propagation from the formula and its earlier ones. It
deletes only its own, so they stay valid in any interleaving. Closed paths join them at the root.
Both proofs grow in files beside the final one, or in temporary files if that is a pipe. A
checkpoint holds their lengths and checksums, so a rerun can go on.
"""

import contextlib
import os
import shutil
import sys
import tempfile
import zlib
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from xopen import xopen

from _dots_apps import files
from dots_sat import _dimacs
from dots_sat._formula import Literals

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
_OTHER_FORMATS = {
    ".lrat",
    ".clrat",
    ".lrup",
    ".frat",
    ".grat",
    ".lpr",
    ".pbp",
    ".veripb",
    ".alethe",
}
_BLOCK_BYTES = 2**24


class Mark(NamedTuple):
    size_bytes: int = 0
    checksum: int = 0


def check_apart(proof: str | os.PathLike[str] | None, formula: os.stat_result) -> None:
    if proof and os.path.exists(proof) and os.path.samestat(os.stat(proof), formula):
        raise OSError(f"the proof {os.fspath(proof)} would overwrite the formula")


def is_standard_output(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return str(path) == "-" or os.path.samestat(path.stat(), os.fstat(1))
    return False


def encode(lemmas: Literals, *, binary: bool, deleted: bool = False) -> bytes:
    """A binary step is `a` or `d`, 2 * variable + sign for each literal in 7-bit groups, and 0."""
    if not binary:
        text = "".join([f"{each} " if each else "0\n" for each in lemmas.tolist()])
        return ("d " + text.replace("\n", "\nd ")).encode()[:-2] if deleted else text.encode()
    numbers = 2 * np.abs(lemmas) + (lemmas < 0)
    rests = numbers[:, None] >> np.arange(0, 35, 7)
    rests = np.insert(rests, 0, ord("d" if deleted else "a"), axis=1)
    groups = rests & 127 | (rests > 127) << 7
    wanted = rests > 0
    wanted[:, 0], wanted[:, 1] = np.roll(lemmas == 0, 1), True
    return bytes(groups[wanted].astype(np.uint8))


class Partial:
    """A file that a proof grows in."""

    def __init__(self, path: Path | None, *, binary: bool, folder: Path | None = None) -> None:
        """Without a path it is a temporary file, in `folder` or the system's."""
        self.path, self.binary = path, binary
        self.file: IO[bytes] = (
            files.open_to_append(path) if path else tempfile.TemporaryFile("a+b", dir=folder)  # noqa: SIM115
        )
        self._mark = Mark()

    def resume(self, mark: Mark) -> bool:
        """Keeps what the mark covers. If that is not there, empties the file and says False."""
        self._mark = Mark()
        if not (intact := self._read_until(mark.size_bytes) == mark):
            self._mark = Mark()
        self.file.truncate(self._mark.size_bytes)
        return intact

    def sync(self, size_bytes: int = 2**62) -> Mark:
        self.file.flush()
        os.fsync(self.file.fileno())
        return self._read_until(size_bytes)

    def move(self, path: Path | None) -> None:
        if self.path and path:
            self.path = self.path.replace(path)

    def _read_until(self, end: int) -> Mark:
        size_bytes, checksum = self._mark
        while block := files.read_at(self.file, min(_BLOCK_BYTES, end - size_bytes), size_bytes):
            size_bytes, checksum = size_bytes + len(block), zlib.crc32(block, checksum)
        self._mark = Mark(size_bytes, checksum)
        return self._mark


class Proof:
    def __init__(self, path: Path, *, binary: bool) -> None:
        if path.is_dir():
            raise OSError(f"cannot write the proof to {path}: it is a folder")
        if other := {*map(str.lower, path.suffixes[-2:])} & _OTHER_FORMATS:
            raise OSError(f"the proof would be DRAT, and not {other.pop()}; name it like p.drat")
        self.binary, self._suffix = binary, path.suffix.lower()
        self._is_pipe = is_standard_output(path) or (path.exists() and not path.is_file())
        if not self._is_pipe and _dimacs.dialect(path):
            raise OSError(f"the proof {path} would overwrite a formula")
        self._path = path if self._is_pipe else path.resolve()
        self._joint = joint = Partial(self._beside("partial"), binary=binary)
        try:
            files.lock(joint.file)
            if joint.path and not os.path.samestat(
                os.fstat(joint.file.fileno()), joint.path.stat()
            ):
                raise BlockingIOError  # The other run has just renamed it.
        except (BlockingIOError, FileNotFoundError):
            joint.file.close()
            raise OSError(f"another run is writing the proof {path}; choose another name") from None
        self._partials = [joint]
        self._early: list[bytes] | None = []  # Lemmas from before the checkpoint was loaded.

    def resume(self, mark: Mark) -> bool:
        intact, early, self._early = self._joint.resume(mark), self._early, None
        self.append(b"".join(early or ()))
        return intact

    def append(self, lemmas: bytes) -> None:
        (self._joint.file.write if self._early is None else self._early.append)(lemmas)

    def sync(self) -> Mark:
        return self._joint.sync()

    def for_kissat(self, mark: Mark | None = None) -> Partial | None:
        """The one that an image has marked, if that is there. With no mark, a new one."""
        path = self._beside("kissat.partial" if mark else "new.partial")
        if path and not mark:
            path.unlink(missing_ok=True)
        self._partials.append(partial := Partial(path, binary=self.binary))
        return partial if partial.resume(mark or Mark()) else None

    def for_another_kissat(self) -> Partial:
        """It has no name, and lasts only for this run."""
        folder = None if self._is_pipe else self._path.parent
        self._partials.append(partial := Partial(None, binary=self.binary, folder=folder))
        return partial

    def keep_for_kissat(self, partial: Partial) -> None:
        """For the next run."""
        partial.move(self._beside("kissat.partial"))

    def finish(self, kissats: Partial | None) -> None:
        if self._early is not None and not kissats:
            self.resume(Mark())
        (partial := kissats or self._joint).file.flush()
        os.fsync(partial.file.fileno())
        partial.file.seek(0)
        if self._is_pipe:
            sys.stdout.flush()
            target = 1 if is_standard_output(self._path) else self._path
            with open(target, "wb", closefd=not isinstance(target, int)) as pipe:
                shutil.copyfileobj(partial.file, pipe)
        elif (self._suffix in _COMPRESSED or not partial.path) and (
            packed := self._beside(f"whole.partial{self._suffix}")
        ):
            try:
                with xopen(packed, "wb", threads=0) as file:
                    shutil.copyfileobj(partial.file, file)
                packed.replace(self._path)
            finally:
                packed.unlink(missing_ok=True)
        else:
            self._remove(*["new.partial", "kissat.partial"] * (not kissats))
            partial.move(self._path)

    def close(self, *, keep: bool) -> None:
        if self._is_pipe and self._path.is_fifo():  # A reader that waits must see the end.
            with contextlib.suppress(OSError, AttributeError):
                os.close(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK))
        if self._joint.path != self._path:  # Or else another run may have these names by now.
            self._remove("new.partial")
            self._remove("kissat.partial", "partial", only_empty=keep)
        for each in reversed(self._partials):
            each.file.close()

    def _remove(self, *endings: str, only_empty: bool = False) -> None:
        for path in filter(None, map(self._beside, endings)):
            if path.exists() and not (only_empty and path.stat().st_size):
                path.unlink()

    def _beside(self, ending: str) -> Path | None:
        return None if self._is_pipe else self._path.with_name(f"{self._path.name}.{ending}")
