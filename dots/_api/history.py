"""`dots.history`: the recorded calls of a function, as a table."""

from collections.abc import Callable
from typing import Any

from dots._api.forking import plain_parts
from dots._calls.recorded import rows_of
from dots._program.clusters import current_parent


def history(function: Callable[..., Any]) -> list[dict[str, Any]]:
    """The calls of a function whose results a fork would reuse now, oldest first.

    Each is a dict of its arguments by name, `result`, `seconds`, and `finished_at` in seconds since
    1970, so `pandas.DataFrame(dots.history(f))` is a table. It computes nothing, and works while
    another process is still running the calls. An argument of over 512 bytes may be given as a
    short description.
    """
    parent = current_parent()
    parent.per_context |= parent.place is not None  # A thread's result would rest on the moment.
    return rows_of(parent, *plain_parts(function, {}))
