"""A lane never shows more work than was done, and never loses any of the last two minutes."""

import random
from collections import Counter

import pytest

from dots_commander.scheduler.timeline import TIMELINE_S, Lane


@pytest.mark.parametrize("seed", range(20))
def test_each_bar_has_exactly_what_ran_within_it(seed):
    rng, lane, now, turns = random.Random(seed), Lane(b""), 0.0, []
    longest_s = rng.choice([0.01, 0.3, 5])
    for _ in range(3000):
        now += rng.choice([0, 0, rng.random() * longest_s])
        turns.append((rng.choice("abc"), seconds := rng.random() * longest_s, now := now + seconds))
        lane.note(*turns[-1])
    recent = [each for each in turns if each[2] > now - TIMELINE_S]
    assert len(lane.bars) <= 200 and lane.bars[0].start <= recent[0][2] - recent[0][1] + 1e-9
    for bar in lane.bars:
        ran = Counter()
        for function, seconds, end in turns:
            if bar.start < end - seconds / 2 < bar.end:
                ran[function] += seconds
        assert bar.seconds == pytest.approx(ran)
