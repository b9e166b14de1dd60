"""Two ranks' connections, with the Commander's news of a loss under the test's control."""

from types import SimpleNamespace

import zmq

from dots_mining._ranks.sockets import Endpoint
from support import wait_until


def test_a_send_ends_when_the_connection_breaks_before_the_loss_is_known():
    members = [
        SimpleNamespace(rank=rank, size=2, secret=b"s", host=lambda: "127.0.0.1", lost=frozenset)
        for rank in range(2)
    ]
    sender, receiver = map(Endpoint, members)
    sender.addresses = receiver.addresses = {0: sender.address, 1: receiver.address}
    sender.send(1, "first")
    assert receiver.receive(0) == "first"
    receiver.shut()
    [client] = sender._clients.values()
    wait_until(lambda: not client.poll(0, zmq.POLLOUT))

    news = [set(), set(), {1}]
    members[0].lost = lambda: news.pop(0)
    sender.send(1, "second")
    assert news == []
    sender.shut()
