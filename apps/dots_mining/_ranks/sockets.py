"""A rank's connections to the others, over ZeroMQ with CURVE keys made from the gang's secret.

One OS thread serves this rank's window and takes in what others send, so they never wait for the
rank's own work.
"""

import collections
import contextlib
import hashlib
import ipaddress
import pickle
import queue
import socket
import struct
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import zmq
from zmq.utils import z85

import dots
from dots_mining._ranks.pieces import Pieces
from dots_mining._ranks.team import Bytes, Gone

SILENCE_S = 60.0  # For a rank that the Commander still counts, which does not answer.
_CHUNK_BYTES = 2**22
_POLL_S = 0.01
_REQUEST = struct.Struct("<cQQq")  # What to do, the sender, an offset and a number.
_COUNTER = struct.Struct("<q")
_PUT, _GET, _ADD, _SEND = b"p", b"g", b"a", b"s"

Socket = zmq.Socket[bytes]


class Endpoint:
    """Is a `Window` too, once it has `memory`."""

    def __init__(self, member: dots.Member) -> None:
        self.memory = Pieces()
        self._member = member
        self._secret = z85.encode(hashlib.blake2b(member.secret, digest_size=32).digest())
        self._public = zmq.curve_public(self._secret)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._context.linger = 0
        self._zap = self._context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._server = self._context.socket(zmq.ROUTER)
        self._server.curve_server, self._server.curve_secretkey = True, self._secret
        self._server.zap_domain = b"dots"
        self._server.sndhwm = self._server.rcvhwm = 0
        host = member.host()
        self._server.ipv6 = host.startswith("[")
        self.address = f"{host}:{self._server.bind_to_random_port(f'tcp://{_interface(host)}')}"
        self.addresses: dict[int, str] = {}
        self._clients: dict[tuple[int, bytes], Socket] = {}
        self._inboxes: dict[int, queue.SimpleQueue[Any]] = {
            rank: queue.SimpleQueue() for rank in range(member.size)
        }
        self._silent: set[int] = set()
        self._counter_lock = threading.Lock()
        self._serving = threading.Thread(target=self._serve, daemon=True)
        self._serving.start()

    def put(self, rank: int, offset: int, data: Bytes) -> None:
        self._ask(rank, _PUT, offset, 0, data)

    def get(self, rank: int, offset: int, size_bytes: int) -> Bytes:
        return np.frombuffer(self._ask(rank, _GET, offset, size_bytes), np.uint8)

    def add(self, rank: int, offset: int, amount: int) -> int:
        return int(_COUNTER.unpack(self._ask(rank, _ADD, offset, amount))[0])

    def close(self) -> None:
        self.memory = Pieces()

    def send(self, rank: int, value: object) -> None:
        """In pieces, since CURVE copies a whole frame. Each names the whole size."""
        data = memoryview(pickle.dumps(value, 5))
        with contextlib.suppress(Gone):
            for start in range(0, len(data), _CHUNK_BYTES):
                header = _REQUEST.pack(_SEND, self._member.rank, start, len(data))
                self._post(rank, _SEND, [header, data[start : start + _CHUNK_BYTES]])

    def receive(self, rank: int) -> Any:
        with contextlib.suppress(Gone):
            if rank not in self._silent:
                for _ in self._waiting_for(rank):
                    with contextlib.suppress(queue.Empty):
                        return pickle.loads(self._inboxes[rank].get(timeout=_POLL_S))
        self._silent.add(rank)  # What arrives late would be taken for a later value.
        return None

    def greet(self) -> None:
        """Finds at once, and not after the first pass, that a neighbour cannot be reached."""
        ranks = list(self.addresses)
        with contextlib.suppress(Gone):
            self.get(ranks[ranks.index(self._member.rank) - 1], 0, 0)

    def shut(self) -> None:
        for client in self._clients.values():
            client.close()
        self._context.term()

    def _client(self, rank: int, use: bytes) -> Socket:
        """Sends and window calls come from different OS threads, so each has its own."""
        if (rank, use) not in self._clients:
            client = self._clients[rank, use] = self._context.socket(zmq.DEALER)
            client.curve_serverkey = client.curve_publickey = self._public
            client.curve_secretkey = self._secret
            client.sndhwm = client.rcvhwm = 0
            client.reconnect_ivl = -1  # A new connection could skip what the old one held.
            client.ipv6 = self.addresses[rank].startswith("[")
            client.connect(f"tcp://{self.addresses[rank]}")
        return self._clients[rank, use]

    def _waiting_for(self, rank: int, patience_s: float | None = None) -> Iterator[None]:
        start = time.monotonic()
        while rank in self.addresses and rank not in self._member.lost():
            if patience_s and time.monotonic() - start > patience_s:
                raise dots.DotsError(
                    f"rank {self._member.rank} cannot reach rank {rank} at {self.addresses[rank]}; "
                    "the workers' hosts must accept TCP connections from each other"
                )
            yield
        raise Gone

    def _post(self, rank: int, use: bytes, frames: list[Any]) -> None:
        """A blocking send on a broken connection never ends, even once the loss is known."""
        for _ in self._waiting_for(rank, SILENCE_S):
            with contextlib.suppress(zmq.Again):
                self._client(rank, use).send_multipart(frames, zmq.DONTWAIT, copy=False)
                return
            time.sleep(_POLL_S)

    def _ask(self, rank: int, what: bytes, offset: int, number: int, data: Any = b"") -> Any:
        if rank == self._member.rank:
            return self._apply(what, offset, number, data)
        self._post(rank, _GET, [_REQUEST.pack(what, self._member.rank, offset, number), data])
        for _ in self._waiting_for(rank, SILENCE_S):
            if self._client(rank, _GET).poll(int(1000 * _POLL_S)):
                return self._client(rank, _GET).recv(copy=False).buffer

    def _apply(self, what: bytes, offset: int, number: int, data: Any) -> Any:
        memory = self.memory  # Empty, if a lost rank's call comes after the window has closed.
        if what == _GET:
            return memory.read(offset, number)
        if what == _PUT:
            memory.write(offset, data)
            return b""
        with self._counter_lock:
            if before := memory.read(offset, _COUNTER.size):
                memory.write(offset, _COUNTER.pack(_COUNTER.unpack(before)[0] + number))
        return before

    def _serve(self) -> None:
        poller, arriving = zmq.Poller(), collections.defaultdict[int, bytearray](bytearray)
        poller.register(self._zap, zmq.POLLIN)
        poller.register(self._server, zmq.POLLIN)
        with contextlib.suppress(zmq.ContextTerminated), self._zap, self._server:
            while True:
                if self._zap in dict(poller.poll()):
                    version, request, _, _, _, mechanism, *keys = self._zap.recv_multipart()
                    known = mechanism == b"CURVE" and keys == [z85.decode(self._public)]
                    status = b"200" if known else b"400"
                    self._zap.send_multipart([version, request, status, b"", b"", b""])
                    continue
                route, header, data = self._server.recv_multipart(copy=False)
                what, sender, offset, number = _REQUEST.unpack(header.buffer)
                if what != _SEND:
                    answer = self._apply(what, offset, number, data.buffer)
                    self._server.send_multipart([route, answer], copy=False)
                    continue
                arriving[sender] += data.buffer
                if len(arriving[sender]) == number:
                    self._inboxes[sender].put(arriving.pop(sender))


def _interface(host: str) -> str:
    """A host's own name may lead to loopback here and to its real address elsewhere."""
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host.strip("[]"))
        return host
    return socket.gethostbyname(host) if host == "localhost" else "*"
