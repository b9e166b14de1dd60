"""The set of a file's bytes that a server holds, against a plain set."""

from hypothesis import given, settings
from hypothesis import strategies as st

from dots._worker.launch.project.ranges import Ranges

EDGE = st.integers(0, 20)


@settings(derandomize=True)
@given(st.lists(st.tuples(st.booleans(), EDGE, EDGE)), EDGE, EDGE)
def test_it_holds_what_a_set_would(steps, start, end):
    ranges, plain = Ranges(), set()
    for adds, *edges in steps:
        (ranges.add if adds else ranges.remove)(*edges)
        (plain.update if adds else plain.difference_update)(range(*edges))
    assert [n for each in ranges for n in range(*each)] == sorted(plain)
    gaps = ranges.gaps(start, end)
    assert [n for each in gaps for n in range(*each)] == sorted(set(range(start, end)) - plain)
    assert all(low < high for low, high in [*gaps, *ranges])
