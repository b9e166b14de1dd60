"""The lock that a thread's code shares with the OS thread that cancels it."""

import contextlib
import sys
import threading

import pytest

from dots._errors import Stop
from dots._os.locks import new_lock
from dots._slot.process_state import raise_in
from support import wait_until


@pytest.fixture
def no_preemption():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    yield
    sys.setswitchinterval(before)


def test_a_cancel_that_finds_a_thread_waiting_for_the_lock_leaves_it_free(no_preemption):
    lock, steps = new_lock(), []

    def work():
        with contextlib.suppress(Stop):
            steps.append("waiting")
            with lock:
                while True:
                    pass
        steps.append(lock._is_owned())

    with lock:
        (other := threading.Thread(target=work)).start()
        wait_until(lambda: steps)
        raise_in(other.ident, Stop)
    other.join()
    assert steps == ["waiting", False]


def test_the_lock_may_be_taken_twice():
    with (lock := new_lock()):
        with lock:
            pass
        assert lock._is_owned()
    assert not lock._is_owned()
