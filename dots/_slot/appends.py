"""Whether the rows that a recorded thread appended to a file are still its own.

Its footprint has their place and their hash, which is not enough. If the file is emptied, another
thread of the rerun may append an equal row at that very place, and one row would then pass for two.
So the Commander keeps the least size at which the job's threads have found each such file, and rows
beyond that are not an earlier run's.
"""

from collections.abc import Mapping

from dots._calls.session import Session
from dots._footprints import facts
from dots._footprints.events import muted
from dots._footprints.facts import Fact
from dots._footprints.states import FactKind
from dots._protocol import messages as m

_FILES = 10_000


class Appends:
    def __init__(self, slot: Session) -> None:
        self._slot = slot
        self._reported: dict[bytes, int] = {}

    def report(self, appended: Mapping[bytes, tuple[Fact, int]]) -> None:
        """Of a thread that has run."""
        if len(self._reported) > _FILES:
            self._reported.clear()
        for path, (_, start) in appended.items():
            if start < self._reported.get(path, start + 1):
                self._reported[path] = start
                with self._slot.lock:
                    self._slot.client.send([m.Appending(0, path, start)])

    def missing(self, found: list[Fact], folder: bytes, *, earlier: bool, runs: bool) -> str:
        """Names rows that are gone although their facts hold. Call it also if the thread `runs`."""
        for fact in (each for each in found if each.kind is FactKind.APPENDED):
            path = facts.places(fact, folder)[0]
            with muted():
                size = (facts.fresh_status(path) or (0, 0, 0))[2]
            is_short = runs and bool(facts.check([fact], folder, {})[0])
            question = path, size, is_short, fact.stamp if earlier else None
            if not (self._slot.ask(lambda n, x=question: m.Appending(n, *x)).yes or runs):  # type: ignore[misc]
                return facts.in_words(fact)
        return ""
