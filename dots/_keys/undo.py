"""Puts back what a call has done to the globals that its function reaches.

    undo = Undo.of(reach)
    function()
    if not reach.watch.unchanged():
        undo.apply()

Everything is restored in place, so code that holds one of the objects sees its old state again.
"""

import contextlib
from collections.abc import Callable
from typing import Self

from dots._keys.reach import Reach
from dots._keys.watch import Watch


class Undo:
    def __init__(self, watch: Watch, steps: list[Callable[[], object]]) -> None:
        self._watch, self._steps = watch, steps

    @classmethod
    def of(cls, reach: Reach) -> Self | None:
        """None if something has changed already, or if a value could not be put back."""
        watch = reach.watch
        if not (watch.can_undo and watch.unchanged()):
            return None
        snapshots = [each.snapshot for each in watch.contents + watch.other_contents]
        restores = [each.restore for each in snapshots if each]
        return cls(watch, watch.undo_steps + restores) if all(snapshots) else None

    def apply(self) -> bool:
        """Returns whether all is as it was. An import or a registration cannot be taken back."""
        for step in self._steps:
            with contextlib.suppress(Exception):
                step()
        return self._watch.unchanged()
