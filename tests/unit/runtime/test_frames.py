"""The frames by themselves. The simulator drives them through faults."""

import pytest

from dots._frames.client import Client
from dots._frames.frames import Frame, Parent
from dots._protocol import messages as m


@pytest.fixture
def busy():
    """A parent with 300 unfinished forks, the last of which wait to be sent together."""
    sent = []
    client, parent = Client(sent.extend), Parent(m.MAIN, m.Address(bytes(16), "app"))
    for n in range(300):
        key = n.to_bytes(16)
        call = m.Call(key, key, key, "f", key, m.Value(b""), m.Value(b""))
        client.fork(Frame(parent, call, None, 1))
    assert 256 <= len(sent) < 300
    return client, parent, sent


@pytest.mark.parametrize("event", [Client.flush, lambda client: client.receive(m.Ping())])
def test_held_forks_go_in_order_at_a_wait_or_at_the_next_ping(busy, event):
    client, _, sent = busy
    event(client)
    assert [each.fork for each in sent] == list(range(1, 301))


def test_a_cancel_never_overtakes_its_fork(busy):
    client, parent, sent = busy
    client.cancel([list(parent.children)[-1]])
    assert [(type(each), each.fork) for each in sent[-2:]] == [(m.Fork, 300), (m.Drop, 300)]


def test_a_new_connection_hears_of_each_fork_once(busy):
    client, _, sent = busy
    sent[:] = client.declarations()
    client.flush()
    assert [each.fork for each in sent if type(each) is m.Fork] == list(range(1, 301))
