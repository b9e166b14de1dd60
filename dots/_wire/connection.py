"""One end of a connection to the Commander: a program, a supervisor or a slot.

Any OS thread sends directly, under `lock`, so a fork leaves even if its caller then holds the GIL
for an hour. One OS thread runs `serve`, which receives and reconnects. ZeroMQ's own reconnection
would lose messages unseen, so each connection gets a new socket and a new greeting.
"""

import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import zmq

from dots._errors import DotsError
from dots._os import system
from dots._protocol import limits, messages
from dots._protocol.messages import Message
from dots._wire.access import Access, read_access

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_HANDSHAKE_S = 5.0
_LONGEST_POLL_S = 0.25
_BURST_SENDS = 4
_BURST_POLL_S = 0.005
_BATCH_MESSAGES = 100  # Times the largest inline value, this stays under the frame limit.
_DONTWAIT, _EVENTS, _POLLIN = int(zmq.DONTWAIT), zmq.EVENTS, int(zmq.POLLIN)
_KEY_FAILURES = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)


class Unreachable(DotsError):
    """There is no connection now, but there may be one later."""


class WrongKey(Unreachable):
    """Something listens at the address, and refuses the access file's keys."""


def new_context() -> zmq.Context[zmq.Socket[bytes]]:
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    if (policy := system.batch_policy()) is not None:
        # On a busy machine ZeroMQ's thread then waits its turn, and sends many messages in one go,
        # instead of preempting the sender for each.
        context.set(zmq.THREAD_SCHED_POLICY, policy)
    return context


def tune(socket: zmq.Socket[bytes]) -> None:
    """Options for both ends. ZeroMQ answers heartbeats without the GIL, if no queue is full."""
    socket.sndhwm = socket.rcvhwm = 0
    socket.linger = 0
    socket.maxmsgsize = limits.FRAME_BYTES
    socket.heartbeat_ivl = 1000
    socket.heartbeat_timeout = int(limits.SILENCE_S * 1000)


class Peer(Protocol):
    """Whose connection it is. The OS thread in `serve` makes these calls."""

    def greeting(self) -> list[Message]:
        """The first messages on each connection. Called under the lock."""

    def handle(self, batch: Sequence[Message]) -> None: ...

    def tick(self) -> float:
        """Does timed work, connected or not. Returns the seconds until more is due."""

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        """Called before each new try. Raises to give up."""


class Connection:
    def __init__(self, peer_id: bytes, access_file: Path, peer: Peer, life: int = 0) -> None:
        """A process with a later `life` takes over from an earlier one that had the same id."""
        self.lock = threading.RLock()  # A finalizer that prints may run while it is held.
        self.connected = False
        self.closed = False
        self.wakeup = system.Wakeup()
        self._id, self._access_file, self._peer = peer_id, access_file, peer
        self._context = new_context()
        self._socket: zmq.Socket[bytes]
        self._connections, self._sends = min(life, 4095) << 20, 0
        self._burst = False
        self._lost_at = time.monotonic()

    def send(self, batch: Sequence[Message]) -> None:
        """Call under the lock. With no connection the batch is dropped; the greeting covers it."""
        if not self.connected:
            return
        socket = self._socket
        try:
            for frame in _frames(batch):
                socket.send(frame, _DONTWAIT)
        except zmq.Again:
            return  # The connection has just ended, and `serve` is about to notice.
        # Sending may swallow the edge that would have woken the receiver. Checking costs more than
        # the send, so during a burst the receiver looks for itself instead.
        self._sends += len(batch)
        if not self._burst and socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
            self.wake()

    def wake(self) -> None:
        self.wakeup.wake()

    def serve(self) -> None:
        """Receives until `closed` is set. Raises DotsError when it gives up."""
        while not self.closed:
            try:
                self._converse()
            except Unreachable as error:
                if not self.closed:
                    waited_s = time.monotonic() - self._lost_at
                    self._peer.unreachable(error, waited_s)
                    time.sleep(min(self._peer.tick(), 0.005 + waited_s / 20, 0.2))

    def release(self) -> None:
        """Frees the descriptors, once `serve` has returned."""
        self._context.term()
        self.wakeup.close()

    def _converse(self) -> None:
        try:
            access = read_access(self._access_file)
        except DotsError as error:
            raise Unreachable(str(error)) from None
        socket = self._context.socket(zmq.DEALER)
        monitor = socket.get_monitor_socket(addr=f"inproc://monitor-{self._connections}")
        self._connections += 1
        try:
            self._dial(socket, access)
            self._shake_hands(monitor, access)
            with self.lock:
                self._socket = socket
                self.connected = True
                self.send(self._peer.greeting())
            self._receive(socket, monitor, access)
        finally:
            with self.lock:
                if self.connected:
                    self._lost_at = time.monotonic()
                self.connected = False
                socket.disable_monitor()
                monitor.close(0)
                socket.close(0)

    def _dial(self, socket: zmq.Socket[bytes], access: Access) -> None:
        tune(socket)
        socket.routing_id = b"p" + self._id + self._connections.to_bytes(4)
        socket.reconnect_ivl = 3_600_000
        socket.ipv6 = access.address.startswith("[")
        try:
            socket.curve_serverkey = access.server_public.encode()
            socket.curve_publickey = access.client_public.encode()
            socket.curve_secretkey = access.client_secret.encode()
            socket.connect(f"tcp://{access.address}")
        except zmq.ZMQError:
            raise Unreachable(
                f"the address or a key in {self._access_file} is damaged; "
                "copy the file from the Commander's state folder again"
            ) from None

    def _shake_hands(self, monitor: zmq.Socket[bytes], access: Access) -> None:
        deadline = time.monotonic() + _HANDSHAKE_S
        while time.monotonic() < deadline and not self.closed:
            if not monitor.poll(int(1000 * min(self._peer.tick(), _LONGEST_POLL_S))):
                continue
            event = _next_event(monitor)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                return
            if event & (_KEY_FAILURES | zmq.EVENT_DISCONNECTED):
                raise WrongKey(
                    f"the server at {access.address} refuses the keys in {self._access_file}; "
                    "copy the access file from the running Commander's state folder"
                )
            if event & (zmq.EVENT_CLOSED | zmq.EVENT_CONNECT_RETRIED):
                break
        raise Unreachable(
            f"no Commander answers at {access.address}, the address in {self._access_file}; "
            f"run `dots-commander start` on {access.host}, with --listen if that is another host"
        )

    def _receive(
        self, socket: zmq.Socket[bytes], monitor: zmq.Socket[bytes], access: Access
    ) -> None:
        monitor_descriptor = monitor.fileno()
        with self.lock:
            self.wakeup.watch([socket.fileno(), monitor_descriptor])
        ready = [monitor_descriptor]
        while not self.closed:
            ended = False
            while monitor_descriptor in ready and monitor.poll(0):
                ended |= _next_event(monitor) == zmq.EVENT_DISCONNECTED
            frames = []
            with self.lock:
                self._burst, self._sends = self._sends > _BURST_SENDS, 0
                while socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                    frames.append(socket.recv())
            if frames:
                batch: list[Message] = []
                for frame in frames:
                    batch += _decode(frame, access)
                self._peer.handle(batch)
            if ended:
                raise Unreachable(f"lost the Commander at {access.address}")
            if not self.closed:
                longest_s = _BURST_POLL_S if self._burst else _LONGEST_POLL_S
                ready = self.wakeup.wait(min(self._peer.tick(), longest_s))


def _frames(batch: Sequence[Message]) -> list[bytes]:
    if len(batch) <= _BATCH_MESSAGES:
        frame = messages.encode(batch)
        if len(frame) <= limits.FRAME_BYTES // 2 or len(batch) == 1:
            return [frame]
    return _frames(batch[: len(batch) // 2]) + _frames(batch[len(batch) // 2 :])


def _next_event(monitor: zmq.Socket[bytes]) -> int:
    # pyzmq's own parser imports asyncio, which would slow every start.
    return int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)


def _decode(frame: bytes, access: Access) -> Sequence[Message]:
    try:
        return messages.decode(frame, at_commander=False)
    except messages.Malformed:
        raise DotsError(
            f"the Commander at {access.address} runs another version of DOTS; "
            "install the same version on every host"
        ) from None
