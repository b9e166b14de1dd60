"""Which connection is each peer's present one."""

from collections.abc import Iterator, Sequence

from dots._protocol import limits, messages
from dots._protocol.messages import Message
from dots._wire.server_socket import ServerSocket


class PeerListener:
    def __init__(self, server_socket: ServerSocket) -> None:
        self.server_socket = server_socket
        self._postponed: dict[bytes, list[Message]] = {}
        self.routes: dict[bytes, bytes] = {}  # Peer to connection.
        self.lost: list[bytes] = []

    def receive(self) -> Iterator[tuple[bytes, Sequence[Message]]]:
        """Yields what peers have sent. A peer's first message on a connection is its hello."""
        for route, frame in self.server_socket.receive():
            if batch := self._check(route, frame):
                yield route[1:17], batch

    def send(self, peer: bytes, batch: Sequence[Message]) -> None:
        if (route := self.routes.get(peer)) is None:
            return
        if peer in self._postponed:
            batch = [*self._postponed.pop(peer), *batch]
        frame = messages.encode(batch)
        if len(frame) > limits.MESSAGE_BYTES // 2 and len(batch) > 1:
            self.send(peer, batch[: len(batch) // 2])
            self.send(peer, batch[len(batch) // 2 :])
        elif not self.server_socket.send(route, frame):
            del self.routes[peer]
            self.lost.append(peer)

    def send_later(self, peer: bytes, batch: Sequence[Message]) -> None:
        """Goes with the peer's next message, which is a ping at the latest."""
        if peer in self.routes:
            self._postponed.setdefault(peer, []).extend(batch)

    @staticmethod
    def is_hello(peer: bytes, message: Message) -> bool:
        if isinstance(message, messages.ProgramHello):
            return message.job.id == peer
        if isinstance(message, messages.WorkerHello):
            return message.worker.id == peer
        return isinstance(message, messages.SlotHello | messages.LauncherHello | messages.Control)

    def _check(self, route: bytes, frame: bytes) -> Sequence[Message]:
        try:
            batch = messages.decode(frame, at_commander=True)
        except messages.OtherVersion:
            self.server_socket.send(
                route, messages.encode([])
            )  # Its version tells the peer what is wrong.
            return ()
        except messages.Malformed:
            return ()
        peer = route[1:17]
        present = self.routes.get(peer, b"")
        if route == present:
            return batch
        # A route is "p", the peer's id, and a number that rises with each of its connections.
        if len(route) == 21 and route > present and batch and self.is_hello(peer, batch[0]):
            self.routes[peer] = route
            return batch
        return ()
