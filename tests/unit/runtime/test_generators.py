"""Generators' states and derived streams, the numbering of forks, and the stopwatch proof."""

import collections
import random
import time

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from xxhash import xxh3_128_digest

from dots._footprints import stopwatch
from dots._random import counts, kinds, process
from dots._random.gifts import give
from dots._random.streams import Generators

MAKERS = {
    "Random": random.Random,
    "RandomState": numpy.random.RandomState,
    "Generator": numpy.random.default_rng,
    **{
        name: lambda seed, name=name: numpy.random.Generator(getattr(numpy.random, name)(seed))
        for name in ("MT19937", "PCG64DXSM", "Philox", "SFC64")
    },
}
STEPS = {
    "one": lambda x: x.random(),
    "half of a pair": lambda x: x.gauss(0, 1) if isinstance(x, random.Random) else x.normal(),
    "a whole round": lambda x: [x.random() for _ in range(312)],
    "spawn": lambda x: x.spawn(1)[0].random() if hasattr(x, "spawn") else x.random(),
}


@pytest.mark.parametrize("name", MAKERS)
@given(st.lists(st.sampled_from(sorted(STEPS)), max_size=6))
def test_each_draw_is_seen_and_a_state_carries_all(name, steps):
    target, copy = MAKERS[name](1), MAKERS[name](2)
    generator = kinds.generator_for(target)
    for step in map(STEPS.get, steps):
        generator.mark()
        kinds.generator_for(copy).write(generator.read())
        assert not generator.moved()
        assert step(target) == step(copy)
        assert generator.moved()


@pytest.mark.parametrize("name", MAKERS)
def test_derived_streams_neither_overlap_nor_correlate(name):
    generators, target, rows = Generators(), MAKERS[name](0), []
    source, copy = generators.source_of(target), MAKERS[name](0)
    for number in range(300):
        gift = give(generators, source, "", xxh3_128_digest(b"%d" % (number % 3)), None, object())
        kinds.generator_for(copy).derive(gift.seed) if gift.seed else None
        rows.append([copy.random() for _ in range(400)])
        target.random() if number % 2 else None  # As when the arguments are drawn too.
    table = numpy.array(rows)
    assert len(numpy.unique(table)) == table.size
    assert stats.kstest(table[:, 0], "uniform").pvalue > 1e-4
    for matrix in (table, table.T):
        pairs = numpy.corrcoef(matrix)[numpy.triu_indices(len(matrix), 1)]
        scaled = pairs * (matrix.shape[1] - 1) ** 0.5
        assert abs(scaled).max() < 6 and abs(scaled.std() - 1) < 0.02


@given(st.one_of(st.integers(-(2**200), 2**200), st.text(max_size=99), st.floats(allow_nan=False)))
def test_a_seed_is_told_from_the_systems_entropy(seed):
    assert not process._is_from_entropy(random.Random(seed))
    assert process._is_from_entropy(random.Random())


@given(st.lists(st.integers(0, 30)), st.integers(0, 60))
def test_forks_are_numbered_exactly_across_spills_and_checkpoints(names, saved_at):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counts, "_RECENT", 4)
        table, expected = counts.Counts(), collections.Counter()
        for index, name in enumerate(names):
            if index == saved_at:
                saved, table = table.saved(), counts.Counts()
                table.restore(saved)
            assert table.next(xxh3_128_digest(bytes([name]))) == expected[name]
            expected[name] += 1


STATEMENTS = [
    f"{target} {value}"
    for target in ("a =", "b =", "a -=", "x =", "out +=", "if x: a =", "for _ in 'ab': b =")
    for value in (
        *("time.time()", "now()", "a", "b", "x", "7", "a - b", "now() - a", "a - 1", "1 - a"),
        *("(a if x else 1) - b", "a - (1 if x else b)", "-a - b", "a - b - a", "(lambda: a)()"),
    )
]


@given(st.lists(st.sampled_from(STATEMENTS), max_size=5), st.booleans())
def test_a_proven_stopwatch_gives_the_same_on_any_date(statements, flag):
    lines = ["def f(x):", "out = 0", "a = now()", "b = time.time()", *statements, "return out, x"]
    exec("\n    ".join(lines), names := {"time": time, "now": time.time})
    if stopwatch.proven_calls(names["f"].__code__, names) is not None:
        results = set()
        for start in (0, 10**9):
            names["now"] = clock = iter(range(start, start + 99)).__next__
            names["time"] = type("Time", (), {"time": staticmethod(clock)})
            results.add(names["f"](flag))
        assert len(results) == 1


def test_the_usual_stopwatches_are_proven():
    def usual(items):
        began = last = time.time()
        for _ in items:
            now = time.time()
            print(f"{now - last:.1f} s")
            last = now
        return {"seconds": round(time.time() - began, 2)}

    assert len(stopwatch.proven_calls(usual.__code__, {"time": time})) == 3
