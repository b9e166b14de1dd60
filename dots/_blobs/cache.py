"""The blobs of a host that cannot see the Commander's folder. A worker's slots share one cache."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from dots._blobs.folder import BlobFolder, blob_size
from dots._os import system
from dots._os.scratch import slot_folder, unlink_with
from dots._protocol import limits

_CACHE_BYTES = 16 * limits.GIB
_UNCOUNTED_BYTES = 32 * limits.MIB


class Cache(BlobFolder):
    def __init__(self, path: Path, *, in_slot: bool) -> None:
        super().__init__(path)
        self._own = slot_folder(path, os.getpid()) if in_slot else path
        self._uncounted_bytes = 0

    def new_part(self) -> Path:
        self._own.mkdir(exist_ok=True)
        return self._own / f"{os.urandom(8).hex()}.part"

    def hold(self, blob: bytes, owner: object) -> None:
        """Keeps the blob from eviction while the owner lives, as it may be the only copy."""
        (link := self.new_part()).hardlink_to(self.file(blob))
        unlink_with(owner, link)

    @contextlib.contextmanager
    def turn(self, blob: bytes) -> Iterator[None]:
        """Takes a lock, so that one slot fetches the blob for all. Without locks, each does."""
        with open(self.path / f"{blob[:1].hex()}.lock", "ab") as file:
            try:
                locked = system.try_lock(file, wait=True)
            except system.NoLocks:
                locked = False
            try:
                yield
            finally:
                if locked:
                    system.unlock(file)

    def evict(self, blob: bytes) -> bool:
        with contextlib.suppress(OSError):
            if self.file(blob).stat().st_nlink > 1:
                return False
            self.delete(blob)
        return True

    def make_room(self, size_bytes: int) -> bool:
        """Evicts the least recently read blobs. The cache takes at most half of the free space."""
        self._uncounted_bytes += size_bytes
        if self._uncounted_bytes < _UNCOUNTED_BYTES:
            return True
        import shutil

        blobs, self._uncounted_bytes = list(self), 0
        used_bytes = sum(map(blob_size, blobs))
        room_bytes = min(_CACHE_BYTES, (used_bytes + shutil.disk_usage(self.path).free) // 2)
        excess_bytes = size_bytes + used_bytes - room_bytes
        for blob in sorted(blobs, key=self._read_at) if excess_bytes > 0 else ():
            if excess_bytes > 0 and self.evict(blob):
                excess_bytes -= blob_size(blob)
        return excess_bytes <= 0

    def _read_at(self, blob: bytes) -> float:
        with contextlib.suppress(OSError):
            return self.file(blob).stat().st_atime
        return 0.0
