"""`dots.Channel` and `dots.idle_slots`."""

import time

import pytest

import dots
from support import wait_until

pytestmark = pytest.mark.usefixtures("cluster")


@dots.fork
def relay(name):
    """Answers each number with its double, until it hears None."""
    channel = dots.Channel(name)
    while True:
        for number in channel.receive():
            if number is None:
                return
            channel.send(2 * number)
        time.sleep(0.002)


def test_a_message_reaches_others_even_if_they_start_later_and_not_its_sender():
    channel = dots.Channel("doubles")
    channel.send(21)
    thread = relay("doubles")
    assert wait_until(channel.receive) == [42]
    assert channel.receive() == dots.Channel("another").receive() == []
    channel.send(None)
    dots.join(thread)


@pytest.mark.parametrize(("affects_result", "runs"), [(True, [1, 2]), (False, [1, 1])])
def test_receiving_marks_a_thread_unless_messages_cannot_matter(tally, affects_result, runs):
    @dots.fork
    def listen(tally, channel):
        channel.receive()
        return tally.add()

    channel = dots.Channel("silent", affects_result=affects_result)
    assert [dots.join(listen(tally, channel)) for _ in range(2)] == runs


def test_an_oversize_message_is_refused():
    with pytest.raises(dots.DotsError, match="128 KiB"):
        dots.Channel("big").send(bytes(200_000))


def test_idle_slots_follow_the_load():
    wait_until(lambda: dots.idle_slots() == 2)
    first = relay("one")
    wait_until(lambda: dots.idle_slots() == 1)
    second = relay("two")
    wait_until(lambda: dots.idle_slots() == 0)
    dots.cancel([first, second])
    wait_until(lambda: dots.idle_slots() == 2)
    assert dots.join(dots.fork(lambda: wait_until(dots.idle_slots))()) == 1
