"""Serves the blob store to hosts that cannot see it, and deletes blobs that nobody needs.

A blob stays while a row of the history names it, a live thread needs it, or a peer holds it. A peer
holds what it asked to hold, and the blobs of each result or checkpoint that it was sent, until it
releases them.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterable

from dots._wire import limits
from dots._wire import messages as m
from dots._wire.blobs import TOKEN_FILE, BlobFolder, blob_size
from dots_commander.history import History
from dots_commander.history.database import explain


class BlobService:
    def __init__(self, folder: BlobFolder, history: History, now: float, grace_s: float) -> None:
        self._folder = folder
        self._history = history
        self._grace_s = grace_s
        self._holds: dict[bytes, Counter[bytes]] = {}
        self._holds_expire_at: dict[bytes, float] = {}
        self._candidates: set[bytes] = set()
        # Peers of the last Commander get time to say what they hold.
        self._full_sweep_at: float | None = now + 3 * grace_s
        self.token = os.urandom(16)
        try:
            (folder.path / TOKEN_FILE).write_bytes(self.token)
        except OSError as error:
            raise explain(error, folder.path.parent) from None

    def handle(self, peer: bytes, message: m.BlobRequest) -> m.Reply | None:
        holds = self._holds.setdefault(peer, Counter())
        if isinstance(message, m.Holding):
            self._holds_expire_at.pop(peer, None)
            self._candidates.update(holds)
            self._holds[peer] = Counter(message.blobs)
            return None
        if isinstance(message, m.Release):
            for blob in message.blobs:
                holds[blob] -= 1
                if holds[blob] <= 0:
                    del holds[blob]
                    self._candidates.add(blob)
            return None
        try:
            if isinstance(message, m.Hold):
                holds[message.blob] += 1
                return m.Reply(message.request, yes=self._folder.has(message.blob))
            if isinstance(message, m.Upload):
                return self._upload(peer, message)
            return self._download(message)
        except OSError as error:
            return m.Reply(message.request, str(explain(error, self._folder.path.parent)))

    def lend(self, peer: bytes, batch: Iterable[m.Message]) -> None:
        """Counts the blobs in messages that are on their way to a peer."""
        for message in batch:
            if type(message) is m.Finished:
                value = message.outcome.value
            elif type(message) is m.Reply and message.snapshot:
                value = message.snapshot.value
            else:
                continue
            if value is not None and value.blobs:
                self._holds.setdefault(peer, Counter()).update(value.blobs)

    def peer_lost(self, peer: bytes, now: float) -> None:
        if peer in self._holds:
            self._holds_expire_at[peer] = now + self._grace_s

    def sweep(self, now: float, in_use: Callable[[], Iterable[bytes]]) -> None:
        for peer in [peer for peer, at in self._holds_expire_at.items() if at <= now]:
            del self._holds_expire_at[peer]
            self._candidates.update(self._holds.pop(peer))
            for part in self._folder.path.glob(f"*.{peer.hex()}.part"):
                part.unlink(missing_ok=True)
        if self._full_sweep_at is not None:
            if now < self._full_sweep_at and self._history.epoch > 1:
                return
            self._full_sweep_at = None
            self._candidates.update(self._folder)
        self._candidates |= self._history.unused_blobs
        self._history.unused_blobs.clear()
        for holds in self._holds.values():
            self._candidates.difference_update(holds)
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
