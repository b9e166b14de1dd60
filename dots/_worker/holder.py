"""A supervisor's service of the blobs in its cache, to other workers and to the Commander."""

import contextlib
import socket
from pathlib import Path

import zmq

from dots._blobs.cache import Cache
from dots._blobs.folder import blob_size, direct_folder
from dots._protocol import limits
from dots._protocol import messages as m
from dots._wire import sockets
from dots._wire.connection import Connection
from dots._wire.server_socket import CannotListen, ServerSocket


class Holder:
    """It has no OS thread, as its process forks slots. Whoever fetches a blob checks it."""

    def __init__(self, worker: bytes, cache: Path, connection: Connection) -> None:
        self._worker, self._cache, self._connection = (
            worker,
            Cache(cache, in_slot=False),
            connection,
        )
        self._public, self._secret = zmq.curve_keypair()
        self._server_socket: ServerSocket | None = None
        self._ports: dict[str, int] = {}  # By this host's address.

    def handle(self, message: m.Message) -> None:
        answer: m.Message | None = None
        if type(message) is m.Welcome:
            answer = m.Holding(None if direct_folder(message) else self._source(), self._blobs())
        elif type(message) is m.Download:
            answer = self._answer(message)
        elif type(message) is m.ForgetBlobs:
            for blob in message.blobs:
                self._cache.evict(blob)
        if answer:
            with self._connection.lock:
                self._connection.send([answer])

    def serve(self) -> bool:
        """Returns whether there may be more to do at once."""
        if not (self._server_socket and self._server_socket.wait(0)):
            return False
        for route, frame in self._server_socket.receive():
            with contextlib.suppress(m.Malformed):
                match m.decode(frame, at_commander=True):
                    case [m.Download() as question]:
                        self._server_socket.send(route, self._answer(question).data)
        return True

    def _blobs(self) -> tuple[bytes, ...]:
        with contextlib.suppress(OSError):
            return tuple(each for each in self._cache if blob_size(each) >= limits.PEER_BYTES)
        return ()

    def _answer(self, question: m.Download) -> m.Reply:
        with contextlib.suppress(OSError):
            return m.Reply(question.request, data=self._cache.piece(question.blob, question.offset))
        return m.Reply(question.request)

    def _source(self) -> m.Source | None:
        """It listens only at the address from which it reaches the Commander."""
        if sockets.is_tunnel(self._connection.endpoint):  # It is to open no port.
            return None
        if self._server_socket is None:
            self._server_socket = ServerSocket(self._secret)
            self._connection.also_wake_on(self._server_socket.descriptors())
        self._server_socket.admit(self._connection.access.client_public)
        commander, _, port = self._connection.endpoint.rpartition(":")
        family = socket.AF_INET6 if commander.startswith("[") else socket.AF_INET
        try:
            with socket.socket(family, socket.SOCK_DGRAM) as probe:  # It sends nothing.
                probe.connect((commander.strip("[]"), int(port)))
                own = probe.getsockname()[0]
            if own not in self._ports:
                self._ports[own] = self._server_socket.listen(sockets.joined(own, 0))
        except (OSError, CannotListen):
            return None
        return m.Source(self._worker, sockets.joined(own, self._ports[own]), self._public.decode())
