"""Who is calling: the main program, or one of a slot's threads."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dots._threads.checkpoints import Scope
    from dots._threads.parent import Parent
    from dots._threads.session import Session


class LocalCall:
    """An `f.local(...)` under way. Most have no state, so the scope is made when it is needed."""

    def __init__(self, make: Callable[[Parent], Scope]) -> None:
        self.make = make
        self.scope: Scope | None = None
        self.outer = local_call.get()


def is_within(inner: LocalCall | None, outer: LocalCall | None) -> bool:
    while inner is not outer and inner is not None:
        inner = inner.outer
    return inner is outer


local_call: ContextVar[LocalCall | None] = ContextVar("dots_local_call", default=None)
running: ContextVar[Parent | None] = ContextVar("dots_thread", default=None)
sessions: list[Session] = []  # The last is in use. A slot has one, and never a program's.
exited = threading.Event()  # Nothing would wait for a thread that is forked from now on.


def current_session() -> Session:
    if sessions and not sessions[-1].closed:
        return sessions[-1]
    from dots._program.clusters import default_session  # It imports what imports this module.

    return default_session()


def current_parent() -> Parent:
    parent = running.get() or getattr(threading.current_thread(), "_dots_parent", None)
    # A pool of OS threads may outlive the thread that started it, and serve a later one.
    return parent if parent and not parent.ended else current_session().main()
