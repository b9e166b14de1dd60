"""The frames by themselves. The simulator drives them through faults."""

import pytest

from dots._frames.client import Client
from dots._frames.frames import Frame, Parent
from dots._protocol import messages as m


def numbers(sent):
    return [call.number for each in sent if type(each) is m.Fork for call in each.calls]


@pytest.fixture
def busy():
    """A parent with 300 unfinished forks, the last of which wait to be sent together."""
    sent = []
    client, parent = Client(sent.extend), Parent(m.MAIN, m.Address(bytes(16), "app"))
    template = m.Template("f", b"", bytes(16), m.Value(b""), chunkable=True)
    for n in range(300):
        client.fork(Frame(parent, template, m.Call(0, n.to_bytes(16), b"")))
    assert [len(each.calls) for each in sent[:16]] == [1] * 16 and len(sent) < 40
    assert 225 <= len(numbers(sent)) < 300
    return client, parent, sent


@pytest.mark.parametrize("event", [Client.flush, lambda client: client.receive(m.Ping())])
def test_held_forks_go_in_order_at_a_wait_or_at_the_next_ping(busy, event):
    client, _, sent = busy
    event(client)
    assert numbers(sent) == list(range(1, 301))


def test_a_cancel_never_overtakes_its_fork(busy):
    client, parent, sent = busy
    client.cancel([list(parent.children)[-1]])
    assert numbers(sent)[-1] == 300 and sent[-1] == m.Drop(m.MAIN, [300])


def test_a_new_connection_hears_of_each_fork_once(busy):
    client, _, sent = busy
    sent[:] = client.declarations()
    client.flush()
    assert numbers(sent) == list(range(1, 301))
