"""Closed and open paths cover the space exactly, through any splits, cores and kills."""

import itertools
import pickle

from hypothesis import given
from hypothesis import strategies as st

from dots_sat._paths import Closed, Paths, Split
from dots_sat._strategy import Strategy
from formulas import refutes

VARIABLES = range(1, 7)
SPACE = [set(point) for point in itertools.product(*((n, -n) for n in VARIABLES))]


@given(st.randoms())
def test_each_point_is_in_one_open_path_or_refuted_and_the_lemmas_prove_it(random):
    paths, cores, lemmas, dealt = Paths(), [], [], [()]
    saved = pickle.dumps((paths, cores, lemmas))
    for _ in range(150):
        if not paths.open:
            break
        # A thread may report on a path that has been closed or split since it was dealt.
        dealt = [*dealt[-3:], random.choice(list(paths.open))]
        path, luck = random.choice(dealt), random.random()
        free = [n for n in VARIABLES if n not in path and -n not in path]
        if luck < 0.1:
            saved = pickle.dumps((paths, cores, lemmas))
        elif luck < 0.15:
            paths, cores, lemmas = pickle.loads(saved)
        elif free and (luck < 0.55 or len(path) < 2):
            paths.apply(Split(path, random.choice(free) * random.choice((1, -1))))
        else:
            cores.append(tuple(each for each in path if random.random() < 0.85))
            lemmas += paths.apply(Closed(path, cores[-1]))
        covers = [sum(point.issuperset(each) for each in paths.open) for point in SPACE]
        for point, count in zip(SPACE, covers, strict=True):
            assert count == 1 or (count == 0 and any(map(point.issuperset, cores)))
        assert paths.open_share() == sum(covers) / len(SPACE)
    assert refutes(lemmas, [[-literal for literal in core] for core in cores]) == (not paths.open)


def test_a_core_prunes_other_paths():
    paths = Paths()
    for step in (Split((), 1), Split((1,), 2), Split((-1,), 2), Closed((1, 2), (2,))):
        paths.apply(step)
    assert set(paths.open) == {(1, -2), (-1, -2)}


def test_splitting_gets_every_slot_only_while_it_makes_progress():
    steady, stalled = Strategy(), Strategy()
    assert steady.splitters(2) == 0
    steady.race_s = 0.5
    assert steady.splitters(2) == 1
    for second in range(1, 11):
        steady.note_split(1.0, 1 - 0.02 * second)
        stalled.note_split(1.0, 0.25)
    assert steady.splitters(8) == 4
    steady.race_s = 5.0
    assert (steady.splitters(8), stalled.splitters(8), stalled.splitters(2)) == (8, 0, 0)
    stalled.race_s = 10_000.0
    assert stalled.splitters(2) == 1
    steady.note_simplified(0.4)
    assert round(steady.split_share(), 4) == 0.1875


def test_a_structured_formula_is_raced_first_and_again_once_splitting_is_in_a_tail():
    strategy = Strategy(race_s=1.0, is_structured=True)
    assert strategy.splitters(2) == 0
    strategy.race_s = 7.0
    assert strategy.splitters(2) == 1
    for share in 0.1, 0.02, 0.005, 0.001:
        strategy.note_split(1.0, share)
    assert strategy.splitters(2) == 0
