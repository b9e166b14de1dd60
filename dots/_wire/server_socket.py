"""A listening socket that lets in only those who have the access file."""

from collections.abc import Iterator

import zmq
from zmq.utils import z85

from dots._errors import DotsError
from dots._protocol import limits
from dots._wire import sockets

_FRAMES_PER_TURN = 2000
_BYTES_PER_TURN = 32 * limits.MIB


class CannotListen(DotsError):
    def __init__(self, address: str, cause: str) -> None:
        super().__init__(
            f"cannot listen on {address}: {cause}; choose another address with --listen HOST:PORT"
        )


class ServerSocket:
    """The listening end of many connections, each of which is named by a route."""

    def __init__(self, server_secret: bytes, io_threads: int = 1) -> None:
        self._context = sockets.new_context(io_threads)
        # Without a ZAP handler, CURVE would admit anyone who knows the server's public key.
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._socket = self._context.socket(zmq.ROUTER)
        sockets.tune(self._socket)
        self._socket.router_mandatory = True
        self._socket.backlog = 4096
        self._socket.curve_server = True
        self._socket.curve_secretkey = server_secret
        self._socket.zap_domain = b"dots"
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._zap, zmq.POLLIN)
        self._client_key = b""

    def listen(self, address: str) -> int:
        """Returns the port, which the system chooses if the address says 0."""
        if not (numeric := sockets.resolve(address)):
            raise CannotListen(address, "unknown host")
        self._socket.ipv6 = numeric[0].startswith("[")
        try:
            self._socket.bind(f"tcp://{numeric[0]}")
        except zmq.ZMQError as error:
            cause = "the port is in use" if error.errno == zmq.EADDRINUSE else error.strerror
            raise CannotListen(address, cause) from None
        return int(self._socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def admit(self, client_public: str) -> None:
        self._client_key = z85.decode(client_public.encode())

    def descriptors(self) -> list[int]:
        """Returns descriptors for another's poll, which is safe once `wait` has found nothing."""
        return [self._socket.fileno(), self._zap.fileno()]

    def wake_on(self, descriptor: int) -> None:
        self._poller.register(descriptor, zmq.POLLIN)

    def wait(self, timeout_s: float) -> list[object]:
        """Waits, answers requests for admission, and returns what is ready."""
        ready = [each for each, _ in self._poller.poll(max(0, int(timeout_s * 1000 + 0.999)))]
        while self._zap in ready and self._zap.poll(0):
            self._authenticate()
        return ready

    def receive(self) -> Iterator[tuple[bytes, bytes]]:
        """Yields routes and frames, for a bounded time."""
        recv, size_bytes = self._socket.recv, 0
        for _ in range(_FRAMES_PER_TURN):
            try:
                route = recv(sockets.DONTWAIT)
            except zmq.Again:
                return
            first = recv(copy=False)
            frame = first.bytes
            if first.more:
                frame = b"".join([frame, *self._socket.recv_multipart()])
            if len(frame) <= limits.MESSAGE_BYTES:
                yield route, frame
            if (size_bytes := size_bytes + len(frame)) > _BYTES_PER_TURN:
                return

    def send(self, route: bytes, frame: bytes) -> bool:
        """Sends a frame, and returns False if the connection is gone."""
        try:
            self._socket.send(route, sockets.MORE)
            sockets.send_frame(self._socket, frame)
        except zmq.ZMQError:
            return False
        return True

    def close(self) -> None:
        self._zap.close(0)
        self._socket.close(200)
        self._context.term()

    def _authenticate(self) -> None:
        version, request, _, _, _, mechanism, *credentials = self._zap.recv_multipart()
        admitted = mechanism == b"CURVE" and credentials == [self._client_key]
        self._zap.send_multipart([version, request, b"200" if admitted else b"400", b"", b"", b""])
