"""One light thread, as its slot runs it."""

from __future__ import annotations

import asyncio
import contextvars
from typing import TYPE_CHECKING, Any

from dots._slot.attempt import Attempt

if TYPE_CHECKING:
    from dots._slot.light.views import View


class Member:
    task: asyncio.Task[None]
    home: contextvars.Context  # As it was when its call began, whatever its tasks set later.
    view: View | None = None  # Once it has its code.
    is_calling = False  # Its task is within the user's code, or waits for its children.
    is_alone = False  # No other thread may start beside it.
    has_had_company = False
    errands = 0  # Of a coroutine: its calls that are on other OS threads now.
    needs_generators = False  # It may draw seeded numbers, even on another OS thread.
    draws_before = 0

    def __init__(self, attempt: Attempt, owner: int) -> None:
        self.attempt, self.is_coroutine = attempt, attempt.template.is_coroutine
        self.owner = owner  # The manner of an OS thread that works for it.
        self.on_errands: set[int] = set()  # The OS threads that are making those calls.
        self.tasks: set[asyncio.Task[Any]] = set()  # Its unfinished others, of the user's code.
        self.uid = attempt.call.uid(attempt.template)


# Whatever a thread schedules on the loop inherits this, and so is known as its own.
current: contextvars.ContextVar[Member | None] = contextvars.ContextVar("dots_member", default=None)
