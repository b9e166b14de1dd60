"""A re-entrant lock that a cancel or Ctrl-C cannot leave held.

Python 3.14 may raise those between a `with` statement's `__enter__` and its body, and then never
calls `__exit__` (https://github.com/python/cpython/issues/148874). That is where a cancel is most
likely to land, as it is sent under the lock that the thread is waiting for. There is no such gap
after an `__enter__` that is written in Python.
"""

import _thread
import sys
import threading
from collections.abc import Callable
from typing import Any

_RLock: Any = _thread.RLock


class _Guarded(_RLock):  # type: ignore[misc]
    """`__exit__` stays native, since a Python function can be interrupted as it begins."""

    __slots__ = ()

    def __enter__(self) -> None:
        depth = self._recursion_count()
        try:
            self.acquire()
        except BaseException:
            if self._recursion_count() > depth:
                self.release()
            raise


new_lock: Callable[[], threading.RLock] = _Guarded if sys.version_info >= (3, 14) else _RLock
