"""The learned clauses that the solvers of one search pass to each other.

A Kissat offers its units, and clauses up to a limit on glue that hooks/trade.c moves so as to keep
their volume steady. A CaDiCaL offers and takes only short clauses. While a proof is wanted nothing
is traded, since each solver's lemmas must follow from its own earlier ones.
"""

import time
from collections import deque

import numpy as np

import dots
from dots_sat._cadical import ANY_LENGTH
from dots_sat._formula import Literals, shortest
from dots_sat._kissat import MESSAGE_LITERALS
from dots_sat._problem import Problem

TRADE_S = 0.05
_WAITING_MESSAGES = 32


class Trader:
    """One solver's way to the others."""

    _traded_at = 0.0

    def is_due(self) -> bool:
        return time.monotonic() - self._traded_at >= TRADE_S

    def trade(self, own: Literals) -> Literals:
        """Returns the others' clauses. The volume is bounded, however many solvers run."""
        self._traded_at = time.monotonic()
        others = self._swap(_fitting(own).tobytes())
        return _fitting(np.frombuffer(b"".join(others), np.int32))

    def _swap(self, own: bytes) -> list[bytes]:
        raise NotImplementedError


class Exchange(Trader):
    """Over the cluster."""

    def __init__(self, problem: Problem) -> None:
        # A learned clause follows from the formula, so it can change only the time taken.
        self._channel: dots.Channel[bytes] = dots.Channel(
            f"clauses {problem.run}", affects_result=False
        )

    def _swap(self, own: bytes) -> list[bytes]:
        if own:
            self._channel.send(own)
        return self._channel.receive()


class Neighbour(Trader):
    """Within this process, on any of its OS threads. It joins the others in `everyone`."""

    def __init__(self, everyone: "list[Neighbour]") -> None:
        self._everyone, self._waiting = everyone, deque[bytes](maxlen=_WAITING_MESSAGES)
        everyone.append(self)

    def _swap(self, own: bytes) -> list[bytes]:
        for other in self._everyone if own else ():
            if other is not self:
                other._waiting.append(own)
        return [self._waiting.popleft() for _ in range(len(self._waiting))]


def _fitting(clauses: Literals) -> Literals:
    if len(clauses) <= MESSAGE_LITERALS:
        return clauses
    return shortest(clauses, ANY_LENGTH, MESSAGE_LITERALS)
