"""A folder of large values, each named by its contents.

The Commander's folder is the store of record. Hosts that cannot see it keep another as a cache.
Names use XXH3-128, because an array is hashed at each fork and this hash runs at the speed of
memory. Peers are trusted, so it need not resist forgery.
"""

import contextlib
import mmap
import os
import socket
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from dots._os import system
from dots._protocol.limits import MIB, PIECE_BYTES
from dots._protocol.messages import Welcome

Buffer = bytes | bytearray | memoryview | mmap.mmap
TOKEN_FILE = "token"

# A mapping holds a file descriptor, so only blobs that are worth one are mapped.
_MAPPED_BYTES = 16 * MIB
_MAPPED_AGAIN_BYTES = MIB // 4  # For one that many threads are given, and few read whole.
_PIECE_BYTES = 16 * MIB  # Part of the stored format, since it shapes the hash.
_MAPPED_FILES = 2**15
_mapped: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def hash_buffer(data: Buffer) -> bytes:
    """Hashes a buffer: a large one in pieces on several cores, as each fork of it needs this."""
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


def read_file(path: Path | str, *, again: bool = False) -> Buffer:
    """Returns the file's contents. Writing to them changes nothing that others see."""
    with open(path, "rb") as file:
        size_bytes, wanted = os.fstat(file.fileno()).st_size, 4 * len(_mapped)
        if (
            size_bytes < (_MAPPED_AGAIN_BYTES if again else _MAPPED_BYTES)
            or len(_mapped) >= _MAPPED_FILES
            or system.allow_descriptors(wanted) < wanted
        ):
            data = bytearray(size_bytes)
            del data[file.readinto(data) :]
            return data
        _mapped.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
        return mapping


def direct_folder(welcome: Welcome) -> "BlobFolder | None":
    """Finds the Commander's folder on its own host. A shared disk may show new files late."""
    path = Path(os.fsdecode(welcome.blob_folder))
    with contextlib.suppress(OSError):
        if (
            welcome.host == socket.gethostname()
            and (path / TOKEN_FILE).read_bytes() == welcome.token
        ):
            return BlobFolder(path)
    return None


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
            version = self._version(blob)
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

    def write(self, blob: bytes, data: Buffer, part: Path) -> None:
        with self.receiving(blob, part):
            part.write_bytes(data)

    @contextlib.contextmanager
    def receiving(self, blob: bytes, part: Path) -> Iterator[None]:
        """The block fills `part`, which becomes the blob only if the block ends well."""
        try:
            yield
            system.make_read_only(part)
            self.place(part, blob)
        finally:
            part.unlink(missing_ok=True)

    def place(self, part: Path, blob: bytes) -> None:
        try:
            system.replace(part, self.file(blob))
        except PermissionError:  # Windows keeps a file that is in use.
            if not self.has(blob):
                raise

    def vouch_for(self, blob: bytes) -> None:
        """Notes that the blob's file has just been hashed, and is whole."""
        self._verified[blob] = self._version(blob)

    def _version(self, blob: bytes) -> tuple[int, int]:
        _, inode, _, _, changed_ns = system.status(self.file(blob))
        return inode, changed_ns

    def part(self, writer: bytes, name: bytes) -> Path:
        return self.path / f"{writer.hex()}.{name.hex()}.part"

    def parts(self) -> Iterator[tuple[bytes, Path]]:
        """Yields the unfinished files, each after the id of its writer."""
        for path in self.path.glob("*.part"):
            with contextlib.suppress(ValueError):
                yield bytes.fromhex(path.name.partition(".")[0]), path

    def piece(self, blob: bytes, offset: int) -> bytes:
        """Reads part of a blob without checking it. It is empty if the blob is not here."""
        with contextlib.suppress(FileNotFoundError), open(self.file(blob), "rb") as file:
            return system.read_at(file.fileno(), PIECE_BYTES, offset)
        return b""

    def sync(self, blobs: Iterable[bytes]) -> None:
        """Makes the blobs and their names survive a power cut."""
        for blob in blobs:
            system.sync(self.file(blob))
        system.sync(self.path)

    def delete(self, blob: bytes) -> None:
        self._verified.pop(blob, None)
        system.remove(self.file(blob))

    def __iter__(self) -> Iterator[bytes]:
        for name in os.listdir(self.path):
            if len(name) == 48:
                with contextlib.suppress(ValueError):
                    yield bytes.fromhex(name)
