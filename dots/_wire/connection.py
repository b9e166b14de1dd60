"""One end of a connection to the Commander: a program, a supervisor or a slot.

Any OS thread sends directly, under `lock`, so a fork leaves even if its caller then holds the GIL
for an hour. One OS thread runs `serve`, which receives and reconnects. Each connection gets a
new socket and a new greeting.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import zmq

from dots._errors import DotsError
from dots._os import system
from dots._os.locks import new_lock
from dots._protocol import limits, messages
from dots._protocol.messages import Message
from dots._wire import sockets
from dots._wire.access import Access, read_access

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_HANDSHAKE_S = 5.0
_LONGEST_POLL_S = 0.25
_BURST_SENDS = 4
_BURST_POLL_S = 0.005
_DEPOSED_S = 30.0  # A Commander that has been replaced finds that out well within this.
_NEWS = messages.Ping, messages.Welcome
_EVENTS, _POLLIN = zmq.EVENTS, int(zmq.POLLIN)


class Unreachable(DotsError):
    """There is no connection now, but there may be one later."""


class WrongKey(Unreachable):
    """Something listens at the address, and refuses the access file's keys."""


class _Known:
    """What a process has learnt of a cluster. Its forked slots start with that."""

    def __init__(self) -> None:
        self.addresses: tuple[str, ...] = ()
        self.present = self.lost = ""
        self.epoch = 0

    def in_order(self, access: Access) -> list[str]:
        if sockets.is_tunnel(access.address):
            return [access.address]
        listed = dict.fromkeys([access.address, *access.standbys, *self.addresses])
        return sorted(listed, key=lambda each: (each == self.lost) - (each == self.present))


_known: defaultdict[Path, _Known] = defaultdict(_Known)


class Peer(Protocol):
    """The owner of a connection. The OS thread in `serve` calls these methods."""

    def greeting(self) -> list[Message]:
        """Returns the first messages of each connection. It is called under the lock."""

    def handle(self, batch: Sequence[Message]) -> None: ...

    def tick(self) -> float:
        """Does timed work, connected or not. Returns the seconds until more is due."""

    def unreachable(self, error: Unreachable, for_s: float) -> None:
        """Hears of a failure before each new try, and raises to give up."""


class Connection:
    def __init__(self, peer_id: bytes, access_file: Path, peer: Peer, life: int = 0) -> None:
        """A process with a later `life` takes over from an earlier one that had the same id."""
        self.lock = new_lock()  # A finalizer that prints may run while it is held.
        self.connected = False
        self.closed = False
        self.wakeup = system.Wakeup()
        self._id, self._access_file, self._peer = peer_id, access_file, peer
        self.access: Access  # As last read.
        self.has_new_history = False  # The last `Welcome` does not follow on the one before it.
        self._token, self._epoch = b"", 0
        self.endpoint = ""  # The Commander's address, in numbers.
        self._context, self._known = sockets.new_context(), _known[access_file]
        self._socket: sockets.Socket
        self._watched: list[int] = []
        self._refused_at: float | None = None
        self._connections, self._sends = min(life, 4095) << 20, 0
        self._burst = False
        self._lost_at = time.monotonic()

    def send(self, batch: Sequence[Message]) -> None:
        """Sends, under the lock. With no connection it drops the batch; the greeting covers it."""
        if not self.connected:
            return
        socket = self._socket
        for frame in sockets.frames(batch):
            try:
                sockets.send_frame(socket, frame)
            except zmq.Again:
                return  # The connection has just ended, and `serve` is about to notice.
            except BaseException:  # Such as Ctrl-C. Some parts may have gone.
                self.connected = len(frame) < limits.PART_BYTES
                raise
        # Sending may swallow the edge that would have woken the receiver. Checking costs more than
        # the send, so during a burst the receiver looks for itself instead.
        self._sends += len(batch)
        if not self._burst and socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
            self.wake()

    def wake(self) -> None:
        self.wakeup.wake()

    def also_wake_on(self, descriptors: list[int]) -> None:
        """Has these descriptors wake `serve` too. Call on the OS thread that runs it."""
        self._watched += descriptors
        self.wakeup.add(descriptors)

    def serve(self) -> None:
        """Receives until `closed` is set. Raises DotsError when it gives up."""
        while not self.closed:
            try:
                self._converse()
            except Unreachable as error:
                if not self.closed:
                    waited_s = time.monotonic() - self._lost_at
                    retry_at = time.monotonic() + min(0.005 + waited_s / 40, 0.2)
                    self._peer.unreachable(error, waited_s)  # This may wait for a new Commander.
                    time.sleep(max(0, min(self._peer.tick(), retry_at - time.monotonic())))

    def release(self) -> None:
        """Frees the descriptors, once `serve` has returned."""
        self._context.term()
        self.wakeup.close()

    def _converse(self) -> None:
        try:
            self.access = access = read_access(self._access_file)
        except DotsError as error:
            raise Unreachable(str(error)) from None
        failure = Unreachable(
            f"no Commander answers at {access.address}, the address in {self._access_file}; "
            f"run `dots-commander start` on {access.host}, with --listen if that is another host"
        )
        for address in self._known.in_order(access):
            for endpoint in sockets.resolve(address):
                self.endpoint = endpoint
                if (accepted := self._try(address, access)) or self.closed:
                    return
                if accepted is False:
                    failure = WrongKey(
                        f"the server at {address} refuses the keys in {self._access_file}; "
                        "copy the access file from the running Commander's state folder"
                    )
        raise failure

    def _try(self, address: str, access: Access) -> bool | None:
        """Connects, and serves until the connection ends. Returns what `shake_hands` gave."""
        socket = self._context.socket(zmq.DEALER)
        monitor = socket.get_monitor_socket(addr=f"inproc://monitor-{self._connections}")
        self._connections += 1
        accepted = None
        try:
            self._dial(socket, access)
            if accepted := sockets.shake_hands(monitor, _HANDSHAKE_S, self._pause_s):
                self._known.present, self._known.lost = address, ""
                with self.lock:
                    self._socket = socket
                    self.connected = True
                    self.send(self._peer.greeting())
                self._receive(socket, monitor, address)
            return accepted
        except Unreachable:
            self._known.present, self._known.lost = "", address
            raise
        finally:
            with self.lock:
                if accepted:
                    self._lost_at = time.monotonic()
                self.connected = False
                socket.disable_monitor()
                monitor.close(0)
                socket.close(0)

    def _dial(self, socket: sockets.Socket, access: Access) -> None:
        socket.routing_id = b"p" + self._id + self._connections.to_bytes(4)
        try:
            sockets.dial(socket, self.endpoint, access.server_public, access)
        except zmq.ZMQError:
            raise Unreachable(
                f"the address or a key in {self._access_file} is damaged; "
                "copy the file from the Commander's state folder again"
            ) from None

    def _pause_s(self) -> float:
        due_s = min(self._peer.tick(), _LONGEST_POLL_S)
        return -1.0 if self.closed else due_s

    def _receive(self, socket: sockets.Socket, monitor: sockets.Socket, address: str) -> None:
        monitor_descriptor = monitor.fileno()
        with self.lock:
            self.wakeup.watch([socket.fileno(), monitor_descriptor, *self._watched])
        ready = [monitor_descriptor]
        while not self.closed:
            ended = not self.connected
            while monitor_descriptor in ready and monitor.poll(0):
                ended |= sockets.next_event(monitor) == zmq.EVENT_DISCONNECTED
            frames = []
            with self.lock:
                self._burst, self._sends = self._sends > _BURST_SENDS, 0
                while socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                    frames.append(sockets.receive_frame(socket))
            if frames:
                batch: list[Message] = []
                for frame in frames:
                    batch += (its := _decode(frame, address))
                    if its and type(its[-1]) in _NEWS:
                        self._learn(its[-1], address)
                self._peer.handle(batch)
            if ended:
                raise Unreachable(f"lost the Commander at {address}")
            if not self.closed:
                longest_s = _BURST_POLL_S if self._burst else _LONGEST_POLL_S
                ready = self.wakeup.wait(min(self._peer.tick(), longest_s))

    def _learn(self, message: Message, address: str) -> None:
        """Notes standbys, and refuses a lower epoch unless it lasts, as after a restore."""
        known = self._known
        if type(message) is messages.Ping:
            known.addresses = message.addresses
        elif type(message) is messages.Welcome:
            if message.epoch < known.epoch and known.addresses:
                self._refused_at = self._refused_at or time.monotonic()
                if time.monotonic() < self._refused_at + _DEPOSED_S:
                    raise Unreachable(f"the Commander at {address} has been replaced")
            other = self._token not in (b"", message.token)
            self.has_new_history = other and message.epoch <= self._epoch
            known.epoch = self._epoch = message.epoch
            self._token, self._refused_at = message.token, None


def _decode(frame: bytes, address: str) -> Sequence[Message]:
    try:
        return messages.decode(frame, at_commander=False)
    except messages.Malformed:
        raise DotsError(
            f"the Commander at {address} runs another version of DOTS; "
            "install the same version on every host"
        ) from None
