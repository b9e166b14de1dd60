"""Gives each thread its own open Matplotlib figures.

`plt.plot` draws on the current figure, which pyplot keeps in one table for the whole process. A
thread would so draw on what another has left open, or on the figure of a parent that waits for it.
In a slot that table is looked up in the running thread, and goes when that thread ends.
"""

from collections import OrderedDict
from typing import Any

from dots._calls import context
from dots._footprints.stand_ins import after_import
from dots._slot.attempt import Attempt


class OpenFigures(OrderedDict[int, Any]):
    """One thread's figure managers, by number."""


class _OfRunningThread:
    def __init__(self, others: dict[int, Any]) -> None:
        self._others = others  # For OS threads that belong to no thread.

    def __get__(self, *_: object) -> dict[int, Any]:
        if not isinstance(attempt := context.running_thread(), Attempt):
            return self._others
        if attempt.only_computes and (attempt.loaded or (attempt.chunk and attempt.chunk.running)):
            attempt.leave_chunk()  # Or the next call of its chunk would have its figures.
        return attempt.part(OpenFigures)


def install() -> None:
    def divide(helpers: Any) -> None:
        helpers.Gcf.figs = _OfRunningThread(helpers.Gcf.figs)

    after_import("matplotlib._pylab_helpers", divide)
