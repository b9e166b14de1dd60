"""The Commander's socket: who gets in, and which connection is each peer's present one."""

import errno
import socket
from collections.abc import Iterator, Sequence

import zmq
from zmq.utils import z85

from dots._errors import DotsError
from dots._protocol import limits, messages
from dots._protocol.messages import Message
from dots._wire.connection import new_context, tune

_FRAMES_PER_TURN = 2000
_BYTES_PER_TURN = 32 * limits.MIB
_DONTWAIT, _MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class CannotListen(DotsError):
    def __init__(self, address: str, error: zmq.ZMQError) -> None:
        cause = "the port is in use" if error.errno == errno.EADDRINUSE else error.strerror
        super().__init__(
            f"cannot listen on {address}: {cause}; choose another address with --listen HOST:PORT"
        )


class Listener:
    def __init__(self, server_secret: bytes) -> None:
        self._context = new_context()
        # Without a ZAP handler, CURVE would admit anyone who knows the server's public key.
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._socket = self._context.socket(zmq.ROUTER)
        tune(self._socket)
        self._socket.router_mandatory = True
        self._socket.backlog = 4096
        self._socket.curve_server = True
        self._socket.curve_secretkey = server_secret
        self._socket.zap_domain = b"dots"
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._zap, zmq.POLLIN)
        self._client_key = b""
        self._postponed: dict[bytes, list[Message]] = {}
        self.routes: dict[bytes, bytes] = {}  # Peer to connection.
        self.lost: list[bytes] = []

    def listen(self, address: str) -> int:
        """Returns the port, which the system chooses if the address says 0."""
        host, _, port = address.rpartition(":")
        self._socket.ipv6 = host.startswith("[")
        try:
            numeric = host if host.startswith("[") else socket.gethostbyname(host)
            self._socket.bind(f"tcp://{numeric}:{port}")
        except zmq.ZMQError as error:
            raise CannotListen(address, error) from None
        except OSError:
            raise CannotListen(address, zmq.ZMQError(errno.ENODEV, "unknown host")) from None
        return int(self._socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def admit(self, client_public: str) -> None:
        self._client_key = z85.decode(client_public.encode())

    def wait(self, timeout_s: float) -> None:
        for ready, _ in self._poller.poll(max(0, int(timeout_s * 1000 + 0.999))):
            if ready is self._zap:
                self._authenticate()

    def receive(self) -> Iterator[tuple[bytes, Sequence[Message]]]:
        """Yields what peers have sent. A peer's first message on a connection is its hello."""
        recv, size_bytes = self._socket.recv, 0
        for _ in range(_FRAMES_PER_TURN):
            try:
                route = recv(_DONTWAIT)
            except zmq.Again:
                return
            frame = recv(copy=False)
            size_bytes += len(frame)
            if frame.more:
                self._socket.recv_multipart()
            elif batch := self._check(route, frame.bytes):
                yield route[1:17], batch
            if size_bytes > _BYTES_PER_TURN:
                return

    def send(self, peer: bytes, batch: Sequence[Message]) -> None:
        if (route := self.routes.get(peer)) is None:
            return
        if peer in self._postponed:
            batch = [*self._postponed.pop(peer), *batch]
        frame = messages.encode(batch)
        if len(frame) > limits.FRAME_BYTES // 2 and len(batch) > 1:
            self.send(peer, batch[: len(batch) // 2])
            self.send(peer, batch[len(batch) // 2 :])
        elif not self._send(route, frame):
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

    def close(self) -> None:
        self._zap.close(0)
        self._socket.close(200)
        self._context.term()

    def _send(self, route: bytes, frame: bytes) -> bool:
        try:
            self._socket.send(route, _MORE)
            self._socket.send(frame, _DONTWAIT)
        except zmq.ZMQError:
            return False
        return True

    def _check(self, route: bytes, frame: bytes) -> Sequence[Message]:
        try:
            batch = messages.decode(frame, at_commander=True)
        except messages.OtherVersion:
            self._send(route, messages.encode([]))  # Its version tells the peer what is wrong.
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

    def _authenticate(self) -> None:
        version, request, _, _, _, mechanism, *credentials = self._zap.recv_multipart()
        admitted = mechanism == b"CURVE" and credentials == [self._client_key]
        self._zap.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])
