"""When a map or a join of known size will end, where its pace so far is ground for saying."""

from typing import NamedTuple

from msgspec import Struct

from dots._protocol.messages import Awaiting

_STEPS = 60
_LEAST_STEPS, _LEAST_DONE, _LEAST_S = 3, 5, 2.0
_OVERDUE = 3.0  # Times the longest pause so far.


class Step(NamedTuple):
    at: float
    done: int
    saved_s: float


class Wait(Struct):
    number: int
    function: str
    total: int
    steps: list[Step]  # The latest at which more were done.
    kind: str = "join"

    def left_s(self, now: float) -> float | None:
        (first_at, first, _), (last_at, last, _) = self.steps[0], self.steps[-1]
        seconds = last_at - first_at
        if len(self.steps) < _LEAST_STEPS or last - first < _LEAST_DONE or seconds < _LEAST_S:
            return None
        pause_s = max(b.at - a.at for a, b in zip(self.steps, self.steps[1:], strict=False))
        left_s = (self.total - last) * seconds / (last - first) - (now - last_at)
        return left_s if left_s > 0 and now - last_at < _OVERDUE * max(pause_s, 1) else None


def advance(wait: Wait | None, message: Awaiting, now: float, saved_s: float) -> Wait | None:
    step = Step(now, message.done, saved_s)
    if not message.total:
        return None
    if wait is None or wait.number != message.number:
        return Wait(message.number, message.function, message.total, [step], message.kind)
    last = wait.steps[-1]
    if step.done > last.done:
        # Results from the history take no time, so they say nothing of the pace.
        replayed = step.saved_s - last.saved_s > (step.at - last.at) / 2
        wait.steps = [step] if replayed else [*wait.steps[1 - _STEPS :], step]
    return wait
