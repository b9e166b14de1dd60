"""`dots.put` and `dots.File`: inputs that are hashed and shipped once, for any number of forks."""

import contextlib
import os
import re
import time
from pathlib import Path
from typing import Any, TypeVar, cast

from dots._blobs.folder import blob_id, read_file
from dots._blobs.pins import Pin
from dots._blobs.store import Store
from dots._errors import DotsError
from dots._keys.data import Encoder, Unkeyable
from dots._program.clusters import current_session
from dots._values.pickling import Pickler
from dots._values.puts import Put

T = TypeVar("T")

_SETTLED_NS = 2 * 10**9  # A file changed more lately could change again with the same times.


def put(value: T) -> T:
    """Hash and ship a large value once, instead of at every fork.

    Pass what this returns to any number of forks: each thread receives the value as it is now.
    The handle is typed as the value so that those calls check, but it is good for nothing else.
    """
    if isinstance(value, Put) or current_session().serial:
        return value
    store, encoder = current_session().store, Encoder()
    try:
        encoded = encoder.encode(value)
    except Unkeyable as error:
        raise DotsError(f"cannot pickle the value given to dots.put: {error}") from None
    return cast(
        T, Put(Pickler(store, shares_files=False).pack(value), encoded, encoder.code, store)
    )


class File(os.PathLike[str]):
    """An input file, keyed by its contents and readable on every worker.

    Use it wherever a path is accepted. In a thread it names a read-only copy, which keeps the
    file's extensions but not its name or folder.
    """

    __module__ = "dots"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path: Path | None = Path(path).absolute()
        if not self._path.is_file():
            kind = IsADirectoryError if self._path.is_dir() else FileNotFoundError
            raise kind(f"dots.File needs a regular file, and {self._path} is not one")
        suffixes = re.search(r"(\.[A-Za-z][A-Za-z0-9]{0,9}|\.7z){0,3}$", self._path.name)
        self._suffix = suffixes[0] if suffixes else ""
        self._blob = b""
        self._version: tuple[int, ...] = ()
        self._pinned: tuple[Store, Pin] | None = None

    def __fspath__(self) -> str:
        if self._path is not None:
            return str(self._path)
        store = current_session().store
        target = store.path(self._blob)
        link = store.cache().path / f"file-{self._blob.hex()}{self._suffix}"
        with contextlib.suppress(FileExistsError):
            link.symlink_to(target)
        return str(link)

    def __str__(self) -> str:
        return self.__fspath__()

    def __repr__(self) -> str:
        return f"dots.File({str(self._path or self._blob.hex() + self._suffix)!r})"

    def _dots_key(self) -> tuple[bytes, str]:
        if self._path is not None:
            status = self._path.stat()
            version = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if version != self._version:
                settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
                self._blob = blob_id(read_file(self._path))
                self._version = version if settled else ()
        return self._blob, self._suffix

    def _dots_reduce(self, pickler: Pickler) -> tuple[Any, ...]:
        store = pickler.store
        if not self._blob:  # A fork has just keyed it, but a result or checkpoint has not.
            self._dots_key()
        if not (self._pinned and self._pinned[0] is store and self._pinned[1].blob == self._blob):
            if self._path is None:
                self._pinned = store, store.pin(self._blob)[1]
            else:
                self._pinned = store, store.put(read_file(self._path))
                if self._pinned[1].blob != self._blob:
                    raise DotsError(f"{self._path} changed while it was being sent; try again")
        pickler.referred.append(self._pinned[1])
        return _shipped_file, (self._blob, self._suffix)


def _shipped_file(blob: bytes, suffix: str) -> File:
    file = File.__new__(File)
    file._path, file._blob, file._suffix = None, blob, suffix
    store = current_session().store
    file._pinned = store, store.pin(blob)[1]
    return file
