"""A process's pins. The Commander deletes no blob that a peer has pinned."""

import weakref
from collections import deque

from dots._protocol import messages as m


class Pin:
    """Keeps its blob for as long as this object lives."""

    __slots__ = ("__weakref__", "_dropped", "blob")

    def __init__(self, blob: bytes, dropped: deque[bytes]) -> None:
        self.blob = blob
        self._dropped = dropped

    def __del__(self) -> None:
        self._dropped.append(self.blob)


class PeerPins:
    def __init__(self) -> None:
        self._live: weakref.WeakSet[Pin] = weakref.WeakSet()
        self._dropped: deque[bytes] = deque()

    def add(self, blob: bytes) -> Pin:
        """Makes the object for a pin that the Commander has counted."""
        self._live.add(pin := Pin(blob, self._dropped))
        return pin

    def sent_with(self, value: m.Value | None) -> tuple[Pin, ...]:
        """Makes the pins for a value from the Commander, which has counted one for each blob."""
        return tuple(map(self.add, value.blobs)) if value and value.blobs else ()

    def declaration(self) -> m.PinnedBlobs:
        self._dropped.clear()
        return m.PinnedBlobs(tuple(pin.blob for pin in list(self._live)))

    def take_dropped(self) -> list[m.Message]:
        blobs = tuple(self._dropped.popleft() for _ in range(len(self._dropped)))
        return [m.UnpinBlobs(blobs)] if blobs else []
