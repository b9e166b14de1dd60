"""A folder of large values, each named by its contents.

The Commander's folder is the store of record. Hosts that cannot see it keep another as a cache.
"""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

import xxhash

from dots._os import system
from dots._protocol.limits import MIB

Buffer = bytes | bytearray | memoryview | mmap.mmap
TOKEN_FILE = "token"

# A mapping holds a file descriptor, so only blobs that are worth one are mapped.
_MAPPED_BYTES = 16 * MIB
_PIECE_BYTES = 16 * MIB  # Part of the stored format, since it shapes the hash.


def hash_buffer(data: Buffer) -> bytes:
    """A large buffer is hashed in pieces, on several cores, as each fork of an array needs this."""
    if len(data) <= _PIECE_BYTES:
        return xxhash.xxh3_128_digest(data)
    from concurrent.futures import ThreadPoolExecutor

    view = memoryview(data)
    pieces = [view[start : start + _PIECE_BYTES] for start in range(0, len(view), _PIECE_BYTES)]
    try:
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            digests = list(pool.map(_hash_piece, pieces))
    except RuntimeError:  # No OS thread can start while Python exits.
        digests = list(map(_hash_piece, pieces))
    return xxhash.xxh3_128_digest(b"".join(digests), seed=1)


def _hash_piece(piece: memoryview) -> bytes:
    return xxhash.xxh3_128(piece).digest()  # This form releases the GIL.


def blob_id(data: Buffer) -> bytes:
    return hash_buffer(data) + len(data).to_bytes(8)


def blob_size(blob: bytes) -> int:
    return int.from_bytes(blob[16:])


def read_file(path: Path | str) -> Buffer:
    """The file's contents. Writing to them changes nothing that others see."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < _MAPPED_BYTES:
            return bytearray(file.read())
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


class BlobFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._verified: dict[bytes, tuple[int, int]] = {}

    def file(self, blob: bytes) -> Path:
        return self.path / blob.hex()

    def has(self, blob: bytes) -> bool:
        """Whether the blob is here and whole. A damaged one is deleted.

        Raises OSError if it cannot tell, since a failed read is no proof of damage.
        """
        try:
            status = self.file(blob).stat()
            version = (status.st_ino, status.st_ctime_ns)
            if self._verified.get(blob) == version:
                return True
            if blob_id(read_file(self.file(blob))) != blob:
                self.delete(blob)
                return False
        except FileNotFoundError:
            self.path.stat()  # The whole folder may be away, as with a lost mount.
            return False
        if len(self._verified) > 100_000:
            self._verified.clear()
        self._verified[blob] = version
        return True

    def write(self, blob: bytes, data: Buffer) -> None:
        with self.receiving(blob) as part:
            part.write_bytes(data)

    @contextlib.contextmanager
    def receiving(self, blob: bytes) -> Iterator[Path]:
        """Yields a file to fill, which becomes the blob only if the block ends well."""
        part = self.part(blob, os.urandom(8))
        try:
            yield part
            part.chmod(0o400)
            part.replace(self.file(blob))
        finally:
            part.unlink(missing_ok=True)

    def part(self, blob: bytes, writer: bytes) -> Path:
        return self.path / f"{blob.hex()}.{writer.hex()}.part"

    def sync(self, blob: bytes) -> None:
        """Makes the blob and its name survive a power cut."""
        system.sync(self.file(blob))
        system.sync(self.path)

    def delete(self, blob: bytes) -> None:
        self._verified.pop(blob, None)
        self.file(blob).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[bytes]:
        for name in os.listdir(self.path):
            if len(name) == 48:
                with contextlib.suppress(ValueError):
                    yield bytes.fromhex(name)
