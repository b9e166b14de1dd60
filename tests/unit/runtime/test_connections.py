import select
import socket
import sys

import pytest

from dots._footprints import events as e
from dots._footprints.connections import Connections

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes")


@pytest.fixture
def ends():
    with socket.create_server(("127.0.0.1", 0)) as server:
        client = socket.create_connection(server.getsockname())
        with client, server.accept()[0] as served:
            yield client, served


def opening(descriptor):
    return e.Event(e.CONNECT, b"", 0, e.status_of(descriptor), descriptor)


@pytest.mark.parametrize("last_words", [b"", b"x"])
def test_a_servers_hanging_up_is_no_use_of_the_connection(ends, last_words):
    client, served = ends
    (connections := Connections()).add(opening(client.fileno()))
    assert not list(connections.used())
    served.sendall(last_words)
    served.close()
    (poll := select.poll()).register(client, select.POLLRDHUP)
    poll.poll()
    assert len(list(connections.used())) == len(last_words)
    assert not connections.open


def test_a_descriptor_that_has_become_another_sockets_is_not_watched(ends):
    event = opening(ends[0].fileno())
    event.number = ends[1].fileno()
    (connections := Connections()).add(event)
    assert not connections.open
