"""The learned clauses that the solvers of one search pass to each other."""

import time

import numpy as np

import dots
from dots_sat._cadical import ANY_LENGTH
from dots_sat._formula import Literals, shortest
from dots_sat._kissat import MESSAGE_LITERALS
from dots_sat._problem import Problem

TRADE_S = 0.05


class Exchange:
    def __init__(self, problem: Problem) -> None:
        # A learned clause follows from the formula, so it can change only the time taken.
        self._channel: dots.Channel[bytes] = dots.Channel(
            f"clauses {problem.run}", affects_result=False
        )
        self._traded_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() - self._traded_at >= TRADE_S

    def trade(self, own: Literals) -> Literals:
        """Returns the others' clauses. The volume is bounded, however many solvers run."""
        self._traded_at = time.monotonic()
        if len(own):
            self._channel.send(_fitting(own).tobytes())
        return _fitting(np.frombuffer(b"".join(self._channel.receive()), np.int32))


def _fitting(clauses: Literals) -> Literals:
    if len(clauses) <= MESSAGE_LITERALS:
        return clauses
    return shortest(clauses, ANY_LENGTH, MESSAGE_LITERALS)
