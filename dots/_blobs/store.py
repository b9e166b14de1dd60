"""A process's way to blobs.

On the Commander's host it reads and writes the Commander's folder. Elsewhere it has a cache. A
large blob that a slot makes there stays in that cache, from which other workers fetch it, until a
result or a checkpoint needs it to last. A lost result would have all its ancestors run again,
whereas the parent of a lost argument reruns anyway.
"""

import contextlib
import os
import socket
import time
import weakref
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import NamedTuple

from dots._blobs import transfer
from dots._blobs.cache import Cache
from dots._blobs.folder import BlobFolder, Buffer, blob_id, blob_size, direct_folder, read_file
from dots._blobs.pins import PeerPins, Pin
from dots._errors import DotsError
from dots._os.scratch import Scratch
from dots._protocol import limits
from dots._protocol import messages as m
from dots._wire.access import Access
from dots._wire.connection import Unreachable
from dots._wire.link import Post, link

_ALONE_S = 30.0  # After it has failed to reach a worker, a slot asks only the Commander.
_RETRIES_S = (0.0, 0.2, 0.8)  # A holder may be about to return to a new Commander.


class BlobLost(DotsError):
    def __init__(self, blob: bytes) -> None:
        super().__init__(
            f"the stored value {blob.hex()} is missing or damaged in the Commander's state folder, "
            "and no worker has it; run the program again to make it afresh"
        )


class Home(NamedTuple):
    """The worker that a slot belongs to, and that worker's cache."""

    worker: bytes
    cache: Path
    access: Callable[[], Access]


def check_size(size_bytes: int) -> None:
    if size_bytes > limits.BLOB_BYTES:
        raise DotsError(
            f"a value of {size_bytes / limits.GIB:.0f} GiB is over the limit of "
            f"{limits.BLOB_BYTES // limits.GIB} GiB; split it over several threads"
        )


def check_count(blobs: int) -> None:
    if blobs > limits.BLOBS_PER_VALUE:
        raise DotsError(
            f"a value may hold {limits.BLOBS_PER_VALUE} large arrays or files, and this one holds "
            "more; join them into fewer"
        )


class Store:
    def __init__(self, peer: bytes, pins: PeerPins, post: Post, home: Home | None) -> None:
        self.new_bytes = 0
        self._peer, self._pins, self._post, self._home = peer, pins, post, home
        self._direct: BlobFolder | None = None
        self._cache = Cache(home.cache, in_slot=True) if home else None
        self._scratch: Scratch | None = None
        self._put: weakref.WeakValueDictionary[bytes, Pin] = weakref.WeakValueDictionary()
        self._alone_until = 0.0

    def welcome(self, message: m.Welcome) -> None:
        self._direct = direct_folder(message)

    def stand_alone(self) -> None:
        """Makes the cache the place where blobs are stored, for a program with no Commander."""
        self._direct = self.cache()

    def keep_only(self, blobs: Container[bytes]) -> None:
        """Evicts all other blobs from a store that stands alone."""
        for blob in self._direct or ():
            if blob not in blobs:
                self.cache().evict(blob)

    def forget(self) -> None:
        """Forgets which blobs were put, since the Commander no longer has them."""
        self._put.clear()

    def put(self, data: Buffer, *, lazily: bool = False) -> Pin:
        """Stores a blob. If `lazily`, it may be lost with this worker until `keep` is called."""
        check_size(len(data))
        name = blob_id(data)
        if pin := self._put.get(name):
            if not lazily and self._direct is None and not self.pin(name)[0]:
                self._write(name, data)
            return pin
        stored, pin = self.pin(name)
        if not stored:
            if not (lazily and self._hold(pin, data)):
                self._write(name, data)
            self.new_bytes += len(data)
        self._put[name] = pin
        return pin

    def pin(self, blob: bytes) -> tuple[bool, Pin]:
        """Pins a blob. Returns whether the Commander has it, and the pin."""
        return self._post(lambda request: m.PinBlob(request, blob))().yes, self._pins.add(blob)

    def keep(self, blobs: Sequence[bytes]) -> None:
        """Waits until the blobs are on the Commander's disk, so that the history may name them."""
        for last_try in (False, True) if blobs else ():
            missing = self._post(lambda request: m.KeepBlobs(request, tuple(blobs)))().data
            if not missing:
                return
            if last_try:
                raise BlobLost(missing[:24])
            for blob in (missing[at : at + 24] for at in range(0, len(missing), 24)):
                self._write(blob, self.get(blob, again=True))

    def get(self, blob: bytes, *, again: bool) -> Buffer:
        while True:
            # Another reader may clear it from the cache at any moment. It is then fetched anew.
            path = self.path(blob)
            with contextlib.suppress(FileNotFoundError):
                data = read_file(path, again=again)
                break
        if not (again or self._direct or self._shares(blob)):
            self.cache().evict(blob)
        return data

    def path(self, blob: bytes) -> Path:
        """Returns a checked file on this host with the blob's contents, fetching it if need be."""
        if self._direct and self._has(self._direct, blob):
            return self._direct.file(blob)
        if self._direct and not self._shares(blob):
            raise BlobLost(blob)
        cache = self.cache()
        try:
            if not self._has(cache, blob):
                with cache.turn(blob):
                    if not self._has(cache, blob):
                        self._fetch(cache, blob)
        except OSError as error:
            raise DotsError(
                f"cannot write {blob_size(blob)} bytes to {cache.path} on {socket.gethostname()}: "
                f"{error.strerror}; free some space, or set TMPDIR to a larger disk"
            ) from None
        return cache.file(blob)

    def cache(self) -> Cache:
        if self._cache is None:
            self._scratch = Scratch()
            self._cache = Cache(self._scratch.path, in_slot=False)
        with contextlib.suppress(OSError):  # Some hosts clear out old temporary files.
            self._cache.path.mkdir(0o700, parents=True, exist_ok=True)
        return self._cache

    def close(self) -> None:
        if self._scratch:
            self._scratch.close()

    def _shares(self, blob: bytes) -> bool:
        """Whether the blob goes from worker to worker."""
        return self._home is not None and blob_size(blob) >= limits.PEER_BYTES

    @staticmethod
    def _has(folder: BlobFolder, blob: bytes) -> bool:
        try:
            return folder.has(blob)
        except OSError as error:
            raise DotsError(
                f"cannot read {folder.file(blob)} on {socket.gethostname()}: {error.strerror}; "
                "nothing is lost, so run again once that is mended"
            ) from None

    def _hold(self, pin: Pin, data: Buffer) -> bool:
        blob = pin.blob
        if self._direct or not self._shares(blob):
            return False
        try:
            if not (cache := self.cache()).has(blob):
                if not cache.make_room(len(data)):
                    return False
                cache.write(blob, data, cache.new_part())
            cache.hold(blob, pin)
        except OSError:
            return False
        self._report(blob, held=True)
        return True

    def _write(self, blob: bytes, data: Buffer) -> None:
        if direct := self._direct:
            try:
                return direct.write(blob, data, direct.part(self._peer, os.urandom(8)))
            except OSError as error:
                advice = "free some disk space, then run again"
                if isinstance(error, FileNotFoundError):
                    advice = "it was removed while it was in use, so run again"
                raise DotsError(
                    f"cannot write {len(data)} bytes to {direct.path}: {error.strerror}; {advice}"
                ) from None
        # A Commander that restarts elsewhere has lost the first pieces, and the check fails.
        if not any(transfer.upload(self._post, blob, memoryview(data)) for _ in range(3)):
            raise DotsError(
                "a large value changed while it was being sent; don't write to it meanwhile"
            )

    def _fetch(self, cache: Cache, blob: bytes) -> None:
        cache.make_room(blob_size(blob))
        source, held, missed = None, False, b""
        try:
            with cache.receiving(blob, part := cache.new_part()):
                source = self._locate(blob)
                if not (source and self._fetch_from(source, blob, part)):
                    missed = source.worker if source and self._alone_until == 0 else b""
                    self._fetch_from_commander(blob, part)
            cache.vouch_for(blob)
            held = True
        finally:
            if self._shares(blob):
                self._report(blob, held=held, missed=missed)

    def _locate(self, blob: bytes) -> m.Source | None:
        if not (self._home and self._shares(blob)) or time.monotonic() < self._alone_until:
            return None
        worker, self._alone_until = self._home.worker, 0.0
        return self._post(lambda request: m.Locate(request, blob, worker))().source

    def _fetch_from(self, source: m.Source, blob: bytes, part: Path) -> bool:
        assert self._home is not None
        try:
            with link(source, self._home.access()) as post:
                return transfer.download(post, blob, part)
        except Unreachable:
            self._alone_until = time.monotonic() + _ALONE_S
            return False

    def _fetch_from_commander(self, blob: bytes, part: Path) -> None:
        for pause_s in _RETRIES_S:
            time.sleep(pause_s)
            if transfer.download(self._post, blob, part):
                return
            self.pin(blob)  # The Commander then checks its copy, and deletes a damaged one.
        raise BlobLost(blob)

    def _report(self, blob: bytes, *, held: bool, missed: bytes = b"") -> None:
        assert self._home is not None
        worker = self._home.worker
        self._post(lambda request: m.Fetched(request, blob, worker, held, missed))
