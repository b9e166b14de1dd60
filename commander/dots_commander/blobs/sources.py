"""Which workers hold which large blobs, and from whom each is fetched.

No source sends one blob to more than two at a time, and the Commander sends it only while no worker
has it. Whoever has fetched it is a source, so a blob that many need spreads as a tree.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from dots._blobs.folder import blob_size
from dots._protocol import limits
from dots._protocol import messages as m

Send = Callable[[bytes, Sequence[m.Message]], None]

_AT_ONCE = 2
_COMMANDER = b""
# So that one slow link does not hold up the rest, a wait ends after about this long.
_PATIENCE_S, _PATIENCE_BYTES_PER_S = 5.0, 20 * limits.MIB


@dataclass(slots=True)
class _Spread:
    fetching: dict[bytes, bytes] = field(default_factory=dict)  # Slot to source.
    waiting: deque[tuple[bytes, m.Locate]] = field(default_factory=deque)
    moved_at: float = 0.0

    def leave(self, peer: bytes) -> None:
        self.fetching.pop(peer, None)
        self.waiting = deque(each for each in self.waiting if each[0] != peer)


class Sources:
    def __init__(self, copies: dict[bytes, set[bytes]], send: Send) -> None:
        """It keeps `copies` up to date, which has the workers that hold each blob."""
        self.now = 0.0
        self._copies, self._send = copies, send
        self._workers: dict[bytes, m.Source | None] = {}
        self._spreads: dict[bytes, _Spread] = {}
        self._relays: dict[int, tuple[bytes, bytes, m.Download]] = {}  # With worker and asker.
        self._numbers = itertools.count()

    def holding(self, worker: bytes, message: m.Holding) -> None:
        self._workers[worker] = message.source
        for blob in message.blobs:
            self._copies.setdefault(blob, set()).add(worker)
        self.answer_all()

    def locate(self, peer: bytes, message: m.Locate) -> None:
        spread = self._spreads.setdefault(message.blob, _Spread(moved_at=self.now))
        spread.waiting.append((peer, message))
        self._answer(message.blob)

    def fetched(self, peer: bytes, message: m.Fetched) -> None:
        if message.held:
            self._copies.setdefault(message.blob, set()).add(message.worker)
        self._drop(message.blob, message.missed)
        if spread := self._spreads.get(message.blob):
            spread.leave(peer)
            spread.moved_at = self.now
            self._answer(message.blob)
        self._send(peer, [m.Reply(message.request)])

    def relay(self, peer: bytes, message: m.Download) -> None:
        """For a blob that the Commander lacks, to a peer that cannot reach its holder."""
        if holders := self._copies.get(message.blob, set()) & self._workers.keys():
            number, worker = next(self._numbers), min(holders)
            self._relays[number] = worker, peer, message
            self._send(worker, [m.Download(number, message.blob, message.offset)])
        else:
            self._send(peer, [m.Reply(message.request)])

    def relayed(self, reply: m.Reply) -> None:
        if found := self._relays.pop(reply.request, None):
            worker, peer, question = found
            if not reply.data:
                self._drop(question.blob, worker)
            self._send(peer, [m.Reply(question.request, data=reply.data)])

    def lost(self, peer: bytes) -> None:
        """Also when it has a new connection, on which it says all again."""
        if peer in self._workers:
            del self._workers[peer]
            for blob in list(self._copies):
                self._drop(blob, peer)
            for number in [number for number, each in self._relays.items() if each[0] == peer]:
                self.relayed(m.Reply(number))
        for spread in self._spreads.values():
            spread.leave(peer)
        self.answer_all()

    def forget(self, blobs: Iterable[bytes]) -> None:
        by_worker: dict[bytes, list[bytes]] = {}
        for blob in blobs:
            for worker in self._copies.pop(blob, ()):
                by_worker.setdefault(worker, []).append(blob)
        for worker, its in by_worker.items():
            self._send(worker, [m.ForgetBlobs(tuple(its))])

    def answer_all(self) -> None:
        for blob in list(self._spreads):
            self._answer(blob)

    def _drop(self, blob: bytes, worker: bytes) -> None:
        if (holders := self._copies.get(blob)) is not None:
            holders.discard(worker)
            if not holders:
                del self._copies[blob]

    def _answer(self, blob: bytes) -> None:
        spread = self._spreads[blob]
        load = Counter(spread.fetching.values())
        patience_s = _PATIENCE_S + blob_size(blob) / _PATIENCE_BYTES_PER_S
        holders = sorted(x for x in self._copies.get(blob, ()) if self._workers.get(x))
        while spread.waiting:
            peer, question = spread.waiting[0]
            others = (each for each in holders if each != question.worker)
            source = min(others, key=load.__getitem__, default=_COMMANDER)
            if load[source] >= _AT_ONCE and self.now < spread.moved_at + patience_s:
                break
            spread.waiting.popleft()
            spread.fetching[peer], load[source] = source, load[source] + 1
            self._send(peer, [m.Reply(question.request, source=self._workers.get(source))])
        if not (spread.waiting or spread.fetching):
            del self._spreads[blob]
