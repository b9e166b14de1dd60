"""Serves the blob store to hosts that cannot see it, and deletes blobs that nobody needs.

A blob stays while a row of the history names it, a live thread needs it, or a peer pins it. A peer
pins what it asked to pin, and the blobs of each result or checkpoint that it was sent, until it
unpins them.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from dots._blobs.folder import TOKEN_FILE, BlobFolder, blob_size
from dots._protocol import limits
from dots._protocol import messages as m


class References(Protocol):
    """The rows that name blobs."""

    epoch: int  # How many services the folder has had.
    unused_blobs: set[bytes]  # They may have lost their last row.

    def unreferenced(self, blobs: Iterable[bytes]) -> set[bytes]: ...

    def explain(self, error: Exception) -> Exception: ...


class BlobService:
    def __init__(self, folder: BlobFolder, history: References, now: float, grace_s: float) -> None:
        self._folder = folder
        self._history = history
        self._grace_s = grace_s
        self._pins: dict[bytes, Counter[bytes]] = {}
        self._pins_expire_at: dict[bytes, float] = {}
        self._candidates: set[bytes] = set()
        # Peers of the last Commander get time to say what they pin.
        self._full_sweep_at: float | None = now + 3 * grace_s
        self.token = os.urandom(16)
        try:
            (folder.path / TOKEN_FILE).write_bytes(self.token)
        except OSError as error:
            raise history.explain(error) from None

    def handle(self, peer: bytes, message: m.BlobRequest) -> m.Reply | None:
        pins = self._pins.setdefault(peer, Counter())
        if isinstance(message, m.PinnedBlobs):
            self._pins_expire_at.pop(peer, None)
            self._candidates.update(pins)
            self._pins[peer] = Counter(message.blobs)
            return None
        if isinstance(message, m.UnpinBlobs):
            for blob in message.blobs:
                pins[blob] -= 1
                if pins[blob] <= 0:
                    del pins[blob]
                    self._candidates.add(blob)
            return None
        try:
            if isinstance(message, m.PinBlob):
                pins[message.blob] += 1
                return m.Reply(message.request, yes=self._folder.has(message.blob))
            if isinstance(message, m.Upload):
                return self._upload(peer, message)
            return self._download(message)
        except OSError as error:
            return m.Reply(message.request, str(self._history.explain(error)))

    def pin_for(self, peer: bytes, batch: Iterable[m.Message]) -> None:
        """Pins the blobs in messages that are on their way to a peer."""
        for message in batch:
            if type(message) is m.Finished:
                value = message.outcome.value
            elif type(message) is m.Reply and message.checkpoint:
                value = message.checkpoint.value
            else:
                continue
            if value is not None and value.blobs:
                self._pins.setdefault(peer, Counter()).update(value.blobs)

    def peer_lost(self, peer: bytes, now: float) -> None:
        if peer in self._pins:
            self._pins_expire_at[peer] = now + self._grace_s

    def sweep(self, now: float, in_use: Callable[[], Iterable[bytes]]) -> None:
        for peer in [peer for peer, at in self._pins_expire_at.items() if at <= now]:
            del self._pins_expire_at[peer]
            self._candidates.update(self._pins.pop(peer))
            for part in self._folder.path.glob(f"*.{peer.hex()}.part"):
                part.unlink(missing_ok=True)
        if self._full_sweep_at is not None:
            if now < self._full_sweep_at and self._history.epoch > 1:
                return
            self._full_sweep_at = None
            self._candidates.update(self._folder)
        self._candidates |= self._history.unused_blobs
        self._history.unused_blobs.clear()
        for pins in self._pins.values():
            self._candidates.difference_update(pins)
        if self._candidates:
            unreferenced = self._history.unreferenced(self._candidates)
            self._candidates = unreferenced.intersection(in_use()) if unreferenced else set()
            for blob in unreferenced - self._candidates:
                self._folder.delete(blob)

    def sweep_all(self) -> None:
        """For when every program has said goodbye, so that only the history needs blobs."""
        for blob in self._history.unreferenced(self._folder):
            self._folder.delete(blob)
        for part in self._folder.path.glob("*.part"):
            part.unlink(missing_ok=True)

    def _upload(self, peer: bytes, message: m.Upload) -> m.Reply:
        """`yes` says that the blob is now stored whole."""
        blob, end = message.blob, message.offset + len(message.chunk)
        if not end <= blob_size(blob) <= limits.BLOB_BYTES:
            return m.Reply(message.request, "the chunk lies outside the blob")
        part = self._folder.part(blob, peer)
        try:
            with open(os.open(part, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(message.offset)
                file.write(message.chunk)
        except OSError:
            part.unlink(missing_ok=True)
            raise
        if end < blob_size(blob):
            return m.Reply(message.request)
        if self._folder.has(blob):
            part.unlink()
        else:
            part.replace(self._folder.file(blob))
        return m.Reply(message.request, yes=self._folder.has(blob))

    def _download(self, message: m.Download) -> m.Reply:
        """`yes` says that the blob is stored."""
        if message.offset > blob_size(message.blob) or not self._folder.has(message.blob):
            return m.Reply(message.request)
        with open(self._folder.file(message.blob), "rb") as file:
            file.seek(message.offset)
            return m.Reply(message.request, yes=True, chunk=file.read(limits.CHUNK_BYTES))
