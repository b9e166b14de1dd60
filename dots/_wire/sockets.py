"""What all ZeroMQ sockets here have in common: options, addresses, handshakes and frames."""

import contextlib
import socket as network
import sys
import time
from collections.abc import Callable, Sequence

import zmq

from dots._os import sandboxes, system
from dots._protocol import limits, messages
from dots._protocol.limits import PART_BYTES
from dots._wire.access import Access

Socket = zmq.Socket[bytes]
DONTWAIT, MORE = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)

_BATCH_MESSAGES = 100  # Times the largest inline value, this stays under the frame limit.
_REFUSALS = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_DISCONNECTED
)


def new_context(io_threads: int = 1) -> zmq.Context[Socket]:
    """Makes a context. Many connections need more I/O threads, which scan all their timers."""
    sandboxes.spare_zeromq()
    context: zmq.Context[Socket] = zmq.Context(io_threads)
    context.set(zmq.THREAD_NAME_PREFIX, 3075)  # By which the observer tells them from a thread's.
    if (policy := system.batch_policy()) is not None:
        # On a busy machine ZeroMQ's thread then waits its turn, and sends many messages in one go,
        # instead of preempting the sender for each.
        context.set(zmq.THREAD_SCHED_POLICY, policy)
    return context


def tune(socket: Socket) -> None:
    """Sets both ends' options. ZeroMQ answers heartbeats without the GIL, if no queue is full."""
    socket.sndhwm = socket.rcvhwm = 0
    socket.linger = 0
    socket.maxmsgsize = limits.MESSAGE_BYTES
    socket.heartbeat_ivl = int(limits.SILENCE_S * 250)
    socket.heartbeat_timeout = int(limits.SILENCE_S * 750)


def is_tunnel(address: str) -> bool:
    """Whether it is the path of a socket that `launch ssh` joins to the Commander."""
    return address.startswith("/")


def resolve(address: str) -> list[str]:
    """Returns all numeric forms of the address, IPv4 first. ZeroMQ would try only one."""
    if is_tunnel(address):
        return [address]
    host, _, port = address.rpartition(":")
    with contextlib.suppress(OSError, ValueError):
        found = network.getaddrinfo(host.strip("[]").encode(), None, type=network.SOCK_STREAM)
        hosts = sorted(dict.fromkeys(str(each[4][0]) for each in found), key=lambda x: ":" in x)
        return [joined(each, port) for each in hosts]
    return []


def joined(host: str, port: object) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def dial(socket: Socket, address: str, server_public: str, access: Access) -> None:
    """Connects once only, since ZeroMQ's own reconnection would lose messages unseen."""
    tune(socket)
    socket.reconnect_ivl = 3_600_000
    socket.ipv6 = address.startswith("[")
    socket.curve_serverkey = server_public.encode()
    socket.curve_publickey = access.client_public.encode()
    socket.curve_secretkey = access.client_secret.encode()
    socket.connect(f"{'ipc' if is_tunnel(address) else 'tcp'}://{address}")


def shake_hands(monitor: Socket, timeout_s: float, pause_s: Callable[[], float]) -> bool | None:
    """Waits for the handshake: False if refused, None if unanswered or a pause is below 0."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline and (wait_s := pause_s()) >= 0:
        event = next_event(monitor) if monitor.poll(int(1000 * wait_s)) else 0
        if event & (zmq.EVENT_HANDSHAKE_SUCCEEDED | _REFUSALS):
            return event == zmq.EVENT_HANDSHAKE_SUCCEEDED
        if event & (zmq.EVENT_CLOSED | zmq.EVENT_CONNECT_RETRIED):
            break
    return None


def next_event(monitor: Socket) -> int:
    # pyzmq's own parser imports asyncio, which would slow every start.
    return int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)


def frames(batch: Sequence[messages.Message]) -> list[bytes]:
    if len(batch) <= _BATCH_MESSAGES:
        frame = messages.encode(batch)
        if len(frame) <= limits.MESSAGE_BYTES // 2 or len(batch) == 1:
            return [frame]
    return frames(batch[: len(batch) // 2]) + frames(batch[len(batch) // 2 :])


def send_frame(socket: Socket, frame: bytes) -> None:
    """Sends in parts, as only a whole part is a sign of life. The last part is never full."""
    if len(frame) >= PART_BYTES:
        view, end = memoryview(frame), len(frame) - len(frame) % PART_BYTES
        for start in range(0, end, PART_BYTES):
            socket.send(view[start : start + PART_BYTES], MORE)
        frame = frame[end:]
    socket.send(frame, DONTWAIT)


def receive_frame(socket: Socket) -> bytes:
    first = socket.recv()
    return b"".join([first, *socket.recv_multipart()]) if len(first) == PART_BYTES else first
