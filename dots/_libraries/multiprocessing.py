"""Locks, queues and shared values, which a pool's processes inherit and a slot does not.

A lock has no name by which another process could open it. So it stays where it is, and is *lent*:
a slot gets a stand-in, whose calls an OS thread of the lender makes for it. A shared value is its
memory, which the slot maps, and such a lock.
"""

import contextlib
import functools
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from dots._errors import DotsError
from dots._footprints.events import muted
from dots._keys.registry import register

_LENT = "SemLock Condition Event Barrier Queue SimpleQueue _ConnectionBase"
_lent: dict[int, Any] = {}
_connections = threading.local()


class _Loan:
    """Where a lent object is."""

    _dots_shared = _dots_immutable = True

    def __init__(self, thing: object) -> None:
        _lent[id(thing)] = thing
        self.host, self.number = socket.gethostname(), id(thing)
        self.address, self.key = _listen(os.getpid())

    def _dots_key(self) -> object:
        return self.address, self.number


@functools.cache
def _listen(_pid: int) -> tuple[Any, bytes]:
    from multiprocessing.connection import Listener

    with muted():
        # A path in a temporary folder may be too long for a socket, and Linux needs none.
        name = f"\0dots-{os.urandom(8).hex()}" if sys.platform == "linux" else None
        listener = Listener(name, authkey=(key := os.urandom(32)), backlog=128)

    def accept() -> None:
        while True:
            with contextlib.suppress(Exception):
                given = listener.accept()
                threading.Thread(target=_serve, args=(given,), name="dots", daemon=True).start()

    threading.Thread(target=accept, name="dots", daemon=True).start()
    return listener.address, key


def _serve(connection: Any) -> None:
    """Serves one OS thread. If that is lost, the locks that it holds are released."""
    held: list[Any] = []
    with connection, contextlib.suppress(EOFError, OSError):
        while True:
            number, name, args, kwargs = connection.recv()
            try:
                thing = _lent[number]
                result = getattr(thing, name)
                result = result if args is None else result(*args, **kwargs)
            except Exception as error:
                connection.send((False, error))
                continue
            if name == "acquire" and result and "Semaphore" not in type(thing).__name__:
                held.append(thing)
            elif name == "release" and thing in held:
                held.remove(thing)
            connection.send((True, result))
    for each in reversed(held):
        with contextlib.suppress(Exception):
            each.release()


class Borrowed:
    """Stands for a lock, an event, a queue or the like of another process on this host."""

    def __init__(self, loan: _Loan, kind: type) -> None:
        if loan.host != socket.gethostname():
            raise DotsError(
                f"a {kind.__name__} of multiprocessing is on {loan.host}, and cannot be used from "
                "another host; return the values instead, or see dots.Channel"
            )
        self._loan, self._kind = loan, kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if isinstance(getattr(self._kind, name, None), property):
            return self._ask(name, None, None)
        return lambda *args, **kwargs: self._ask(name, args, kwargs)

    def __enter__(self) -> Any:
        return self.acquire() if "Connection" not in self._kind.__name__ else self

    def __exit__(self, *_: object) -> None:
        if "Connection" not in self._kind.__name__:
            self.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return _borrow, (self._loan, self._kind)

    def close(self) -> None:
        """Only this process is done with it."""

    join_thread = cancel_join_thread = close

    def wait_for(self, predicate: Callable[[], Any], timeout: float | None = None) -> Any:
        return threading.Condition.wait_for(self, predicate, timeout)  # type: ignore[arg-type]

    def _ask(self, name: str, args: Any, kwargs: Any) -> Any:
        from multiprocessing.connection import Client

        loan, known = self._loan, vars(_connections)
        which = f"{os.getpid()} {loan.address}"
        with muted():
            connection = known.pop(which, None) or Client(loan.address, authkey=loan.key)
            connection.send((loan.number, name, args, kwargs))
            while not connection.poll(0.1):  # So that a cancel can land. That drops the connection.
                pass
            succeeded, result = connection.recv()
        known[which] = connection
        if not succeeded:
            raise result
        return result


def _borrow(loan: _Loan, kind: type) -> Any:
    is_own = _lent and loan.address == _listen(os.getpid())[0]
    return _lent[loan.number] if is_own else Borrowed(loan, kind)


def _reduce_value(value: Any) -> Any:
    return _synchronized, (value.get_obj(), value.get_lock())


def _synchronized(data: Any, lock: Any) -> Any:
    from multiprocessing.sharedctypes import synchronized

    return synchronized(data, lock)


for _name in _LENT.split():
    register(f"multiprocessing.{_name}", reduce=lambda x: (_borrow, (_Loan(x), type(x))))
register("multiprocessing.SynchronizedBase", reduce=_reduce_value)
