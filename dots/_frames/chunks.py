"""The calls of a chunk as they run in a slot, one after another."""

from dots._protocol import messages as m
from dots._protocol import result_keys


class RunningChunk:
    def __init__(self, assignment: m.Assignment) -> None:
        self.running: m.Call | None = None  # It has started, and has its key.
        self.results: list[m.Result] = []
        self.ended: list[m.Call] = []  # One for each result.
        self.drawn = False, False  # By each of those: unseeded numbers, and seeded ones.
        self.found: list[m.Call] = []  # See `Split`.
        self.started_at = 0.0
        self.is_open = True  # Until it is split.
        self._assignment = assignment
        self._waiting = {each.number: each for each in reversed(assignment.calls)}

    def take(self) -> m.Call | None:
        """The next call, or None if there is no more."""
        return self._waiting.popitem()[1] if self._waiting and self.is_open else None

    def cancel(self, numbers: list[int]) -> bool:
        """Returns whether the call that is running is among them."""
        for number in numbers:
            self._waiting.pop(number, None)
        return self.running is not None and self.running.number in numbers

    def split(self, footprint: m.Footprint, job: m.JobInfo | None, now: float) -> m.Split:
        self.is_open, template = False, self._assignment.template
        rest = template.recipe, template.parameters, footprint, self.results
        seconds = now - self.started_at if self.results else 0.0
        if self.running:  # That one's time is its own.
            seconds = min(seconds, sum([each.seconds for each in self.results]))
        complete = not (self._waiting or self.running)
        results = m.Results(template.function, *rest)
        if self.ended and job and footprint.is_personal() and not footprint.per_context:
            results.form = result_keys.form_of(template, self.ended[0], footprint)
            for row, call in zip(self.results, self.ended, strict=True):
                row.key = result_keys.in_form(results.form, call, job)
        return m.Split(
            self._assignment.attempt, results, seconds, self.found, self.running, complete
        )
