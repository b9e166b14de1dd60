"""Other processes of this host. `table` answers questions about them."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dots._os import system

if TYPE_CHECKING or system.LINUX:
    from dots._os import procfs as table
else:
    from dots._os import process_table as table

__all__ = ["table"]

MARK = "DOTS_SLOT_MARK"  # A variable that a slot's processes inherit, however far they stray.


def with_descendants(pids: Iterable[int]) -> list[int]:
    found = list(pids)
    for pid in found:
        found += table.children(pid)
    return found


def marked(start: str) -> list[int]:
    """Finds the processes that were started with a mark that begins so."""
    return table.with_variable(MARK, start)


def kill(pids: Iterable[int]) -> None:
    """Kills the processes and their descendants."""
    table.kill(with_descendants(pids))
