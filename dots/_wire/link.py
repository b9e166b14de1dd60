"""A passing connection to another worker, for one blob. It answers with bare pieces."""

import contextlib
import itertools
from collections.abc import Callable, Iterator

import zmq

from dots._protocol import messages as m
from dots._wire import sockets
from dots._wire.access import Access
from dots._wire.connection import Unreachable

Question = Callable[[int], m.Message]  # Takes the request's number.
Post = Callable[[Question], Callable[[], m.Reply]]  # Sends it, and gives what awaits its reply.

_HANDSHAKE_S = 2.0
_REPLY_MS = 30_000  # A frozen host is noticed sooner, by its heartbeat.


@contextlib.contextmanager
def link(source: m.Source, access: Access) -> Iterator[Post]:
    """Connects to a worker, or raises Unreachable. Replies must be awaited in order."""
    lost, numbers = Unreachable(f"no worker answers at {source.address}"), itertools.count()

    def post(question: Question) -> Callable[[], m.Reply]:
        sockets.send_frame(socket, m.encode([question(next(numbers))]))
        return reply

    def reply() -> m.Reply:
        if socket not in dict(poller.poll(_REPLY_MS)):
            raise lost
        return m.Reply(0, data=sockets.receive_frame(socket))

    context = sockets.new_context()
    try:
        socket, poller = context.socket(zmq.DEALER), zmq.Poller()
        monitor = socket.get_monitor_socket()
        try:
            sockets.dial(socket, source.address, source.key, access)
            if not sockets.shake_hands(monitor, _HANDSHAKE_S, lambda: 0.1):
                raise lost
            poller.register(socket, zmq.POLLIN)
            poller.register(monitor, zmq.POLLIN)
            yield post
        finally:
            socket.disable_monitor()
    except zmq.ZMQError:
        raise lost from None
    finally:
        context.destroy(0)
