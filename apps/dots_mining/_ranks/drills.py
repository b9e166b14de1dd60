"""Failures on purpose."""

import os
from collections.abc import Iterable
from typing import NamedTuple

from dots_mining._query import share

PHASES = ("read", "build", "recover", "merge", "mine", "deliver")


class Failure(NamedTuple):
    fraction: float
    phase: str
    rank: int


def parse_failures(given: object, ranks: int) -> tuple[Failure, ...]:
    """From one or more of `FRACTION[:PHASE[:RANK]]`. By default the last rank dies as it builds."""
    listed = () if given is None else given if isinstance(given, list | tuple) else [given]
    failures = []
    for each in listed:
        fraction, phase, rank, *_ = [*str(each).split(":", 2), "", ""]
        if phase not in ("", *PHASES):
            raise ValueError(f"a failure's phase is one of {', '.join(PHASES)}, not {phase!r}")
        if rank not in ("", *map(str, range(ranks))):
            raise ValueError(f"a failure's rank is from 0 to {ranks - 1}, not {rank!r}")
        done = share("a failure's fraction", fraction, zero=True)
        failures.append(Failure(done, phase or "build", int(rank or ranks - 1)))
    if len({each.rank for each in failures}) == ranks:
        raise ValueError(f"the failures would leave none of the {ranks} ranks; use more of them")
    return tuple(failures)


class Drill:
    def __init__(self, failures: Iterable[Failure], rank: int) -> None:
        self._failures = [each for each in failures if each.rank == rank]

    def reached(self, phase: str, done: float = 1, whole: float = 1) -> None:
        for failure in self._failures:
            if failure.phase == phase and done >= failure.fraction * whole:
                os.kill(os.getpid(), 9)  # SIGKILL, for which Windows has no name.
