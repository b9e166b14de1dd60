"""A process's way to the Commander's blobs.

On the Commander's host it reads and writes the store itself. Elsewhere blobs cross the network in
chunks, into a cache that a worker's slots share, so that each reaches a host once.
"""

import contextlib
import os
import socket
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from dots._blobs.folder import TOKEN_FILE, BlobFolder, Buffer, blob_id, blob_size, read_file
from dots._blobs.pins import Pin, Pins
from dots._errors import DotsError
from dots._protocol import limits
from dots._protocol import messages as m

_CACHE_BYTES = 16 * limits.GIB

Ask = Callable[[Callable[[int], m.Message]], m.Reply]


class Store:
    def __init__(self, pins: Pins, ask: Ask, cache: Path | None) -> None:
        self.new_bytes = 0
        self._pins, self._ask = pins, ask
        self._direct: BlobFolder | None = None
        self._cache = BlobFolder(cache) if cache else None
        self._temporary: tempfile.TemporaryDirectory[str] | None = None
        self._put: weakref.WeakValueDictionary[bytes, Pin] = weakref.WeakValueDictionary()

    def welcome(self, message: m.Welcome) -> None:
        folder, direct = Path(os.fsdecode(message.blob_folder)), False
        # A shared file system does not count: it may be slow to show another host's new file.
        with contextlib.suppress(OSError):
            direct = (folder / TOKEN_FILE).read_bytes() == message.token
        self._direct = (
            BlobFolder(folder) if direct and message.host == socket.gethostname() else None
        )

    def put(self, data: Buffer) -> Pin:
        if len(data) > limits.BLOB_BYTES:
            raise DotsError(
                f"a value of {len(data) / limits.GIB:.0f} GiB is over the limit of "
                f"{limits.BLOB_BYTES // limits.GIB} GiB; split it over several threads"
            )
        name = blob_id(data)
        if pin := self._put.get(name):
            return pin
        stored, pin = self.pin(name)
        if not stored:
            self._write(name, memoryview(data))
            self.new_bytes += len(data)
        self._put[name] = pin
        return pin

    def pin(self, blob: bytes) -> tuple[bool, Pin]:
        """Also says whether the Commander has the blob."""
        return self._ask(lambda request: m.PinBlob(request, blob)).yes, self._pins.add(blob)

    def get(self, blob: bytes, *, again: bool) -> Buffer:
        while True:
            # Another reader may clear it from the cache at any moment. It is then fetched anew.
            with contextlib.suppress(FileNotFoundError):
                data = read_file(self.path(blob))
                break
        if not again and self._direct is None:
            self.cache().delete(blob)
        return data

    def path(self, blob: bytes) -> Path:
        """A file on this host with the blob's contents, checked."""
        folder = self._direct or self.cache()
        try:
            if folder.has(blob):
                return folder.file(blob)
            if folder is self._direct:
                raise _lost(blob)
            import filelock  # Slow to import, and only needed away from the Commander's host.

            with filelock.FileLock(folder.path / f"{blob[:1].hex()}.lock"):
                if not folder.has(blob):
                    self._make_room(folder, blob_size(blob))
                    self._download(folder, blob)
        except OSError as error:
            raise DotsError(
                f"cannot read {folder.file(blob)} on {socket.gethostname()}: {error.strerror}; "
                "nothing is lost, so run again once that is mended"
            ) from None
        return folder.file(blob)

    def cache(self) -> BlobFolder:
        if self._cache is None:
            self._temporary = tempfile.TemporaryDirectory(prefix="dots-")
            self._cache = BlobFolder(Path(self._temporary.name))
        return self._cache

    def close(self) -> None:
        if self._temporary:
            self._temporary.cleanup()

    def _write(self, blob: bytes, data: memoryview) -> None:
        if direct := self._direct:
            try:
                direct.write(blob, data)
            except OSError as error:
                raise DotsError(
                    f"cannot write {len(data)} bytes to {direct.path}: {error.strerror}; free "
                    "some disk space, then run again"
                ) from None
            return
        # A Commander that restarts elsewhere has lost the first chunks, and the check fails.
        for _ in range(3):
            for offset in range(0, len(data) or 1, limits.CHUNK_BYTES):
                stored = self._upload(blob, offset, data[offset : offset + limits.CHUNK_BYTES])
            if stored:
                return
        raise DotsError(
            "a large value changed while it was being sent; don't write to it meanwhile"
        )

    def _upload(self, blob: bytes, offset: int, chunk: memoryview) -> bool:
        return self._ask(lambda request: m.Upload(request, blob, offset, bytes(chunk))).yes

    def _download(self, cache: BlobFolder, blob: bytes) -> None:
        try:
            with cache.receiving(blob) as part, open(part, "wb") as file:
                while file.tell() < blob_size(blob):
                    reply = self._ask(lambda request: m.Download(request, blob, file.tell()))
                    if not reply.chunk:
                        raise _lost(blob)
                    file.write(reply.chunk)
                file.flush()
                if blob_id(read_file(part)) != blob:
                    raise _lost(blob)
        except OSError as error:
            raise DotsError(
                f"cannot write {blob_size(blob)} bytes to {cache.path} on {socket.gethostname()}: "
                f"{error.strerror}; free some space, or set TMPDIR to a larger disk"
            ) from None

    @staticmethod
    def _make_room(cache: BlobFolder, size_bytes: int) -> None:
        def read_at(blob: bytes) -> float:
            with contextlib.suppress(OSError):
                return cache.file(blob).stat().st_atime
            return 0.0

        blobs = list(cache)
        excess_bytes = size_bytes + sum(map(blob_size, blobs)) - _CACHE_BYTES
        for blob in sorted(blobs, key=read_at) if excess_bytes > 0 else ():
            cache.delete(blob)
            if (excess_bytes := excess_bytes - blob_size(blob)) <= 0:
                return


def _lost(blob: bytes) -> DotsError:
    return DotsError(
        f"the stored value {blob.hex()} is missing or damaged in the Commander's state folder; "
        "run the program again to make it afresh"
    )
