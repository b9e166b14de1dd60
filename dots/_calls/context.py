"""Who is calling: the main program, or one of a slot's threads."""

import threading
from contextvars import ContextVar

from dots._calls.session import Caller, LocalCall, Session

local_call: ContextVar[LocalCall | None] = ContextVar("dots_local_call", default=None)
running: ContextVar[Caller | None] = ContextVar("dots_thread", default=None)
sessions: list[Session] = []  # The last is in use. A slot has one, and never a program's.
is_in_slot = False
exited = threading.Event()  # Nothing would wait for a thread that is forked from now on.


def running_thread() -> Caller | None:
    if (parent := running.get()) is None and is_in_slot:
        parent = getattr(threading.current_thread(), "_dots_parent", None)
    # A pool of OS threads may outlive the thread that started it, and serve a later one.
    return parent if parent and not parent.ended else None


def is_within(inner: LocalCall | None, outer: LocalCall | None) -> bool:
    while inner is not outer and inner is not None:
        inner = inner.outer
    return inner is outer
