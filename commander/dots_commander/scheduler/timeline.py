"""What each slot has run in the last two minutes, in a bounded number of bars.

A bar is usually one turn of one thread. Where turns are too brief or too many, a bar is a stretch
of time with the seconds that each function had of it, so idle time never passes for work.
"""

from dataclasses import dataclass, field

from msgspec import Struct

LANES = 64
TIMELINE_S = 120.0
_BRIEF_S = 0.05
_BARS, _MERGED_BARS = 200, 160
_MERGED_S = 1.6  # Any two neighbours then span more, so 152 bars cover the timeline.


class Bar(Struct):
    start: float
    end: float
    seconds: dict[str, float]  # By function.

    def add(self, other: "Bar") -> None:
        self.start, self.end = min(self.start, other.start), other.end
        for function, seconds in other.seconds.items():
            self.seconds[function] = self.seconds.get(function, 0.0) + seconds


@dataclass(slots=True)
class Lane:
    slot: bytes  # The last process that had its place in the worker.
    bars: list[Bar] = field(default_factory=list)

    def note(self, function: str, seconds: float, end: float) -> None:
        """The function has run for so long, until `end`."""
        _append(self.bars, Bar(end - seconds, end, {function: seconds}), _BRIEF_S)
        if len(self.bars) > _BARS:
            old, self.bars = [each for each in self.bars if each.end > end - TIMELINE_S], []
            for bar in old:
                _append(self.bars, bar, _MERGED_S)
            del self.bars[:-_MERGED_BARS]


def _append(bars: list[Bar], bar: Bar, within_s: float) -> None:
    """Merges the bar with the last one, if they span no more than that together."""
    if bars and bar.end - min(bars[-1].start, bar.start) <= within_s:
        bars[-1].add(bar)
    else:
        bars.append(bar)
