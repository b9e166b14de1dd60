"""MaxSAT beside brute force and RC2: from Python, from files, and through kills."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysat.examples.rc2 import RC2Stratified

from _dots_apps import head_start
from dots_sat import FormulaError, optimize
from dots_sat._maxsat import bounds, flips, wcnf
from formulas import random_wcnf, satisfies
from matrices import matrix
from support import BIN

clauses = st.lists(st.integers(-6, 6).filter(bool), max_size=3)
weights = st.one_of(st.integers(0, 5), st.integers(0, 2**62))
formulas = st.lists(clauses, max_size=10), st.lists(st.tuples(clauses, weights), max_size=14)


def cost_of(model, soft):
    return sum(weight for clause, weight in soft if not satisfies(model, [clause]))


def least_cost(hard, soft):
    models = itertools.product(*((x, -x) for x in range(1, 7)))
    return min((cost_of(x, soft) for x in models if satisfies(x, hard)), default=None)


def rc2_cost(formula):
    with RC2Stratified(formula, adapt=True, exhaust=True, minz=True) as peer:
        assert peer.compute()
        return peer.cost


@given(*formulas)
def test_optima_agree_with_brute_force(cluster, hard, soft):
    best = optimize(hard, [x for x, _ in soft], [x for _, x in soft])
    assert best.cost == least_cost(hard, soft) and best.satisfiable == (best.cost is not None)
    if best.satisfiable:
        assert best.is_optimal and satisfies(best.model, hard)
        assert cost_of(best.model, soft) == best.cost


@given(*formulas, st.booleans(), st.sampled_from(["\n", "\r\n", " \n\nc note\n"]))
def test_both_formats_say_the_same(cluster, tmp_path, hard, soft, has_header, end):
    soft = [(clause, weight % 1000) for clause, weight in soft]
    lines = [[1000 if has_header else "h", *x, 0] for x in hard] + [[w, *x, 0] for x, w in soft]
    header = [["p wcnf 6", len(lines), 1000]] * has_header
    text = "".join(" ".join(map(str, line)) + end for line in [["c A title"], *header, *lines])
    (tmp_path / "f.wcnf").write_bytes(text.encode())
    assert optimize(tmp_path / "f.wcnf").cost == least_cost(hard, soft)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("h 1 0\n2 1 2", "f.wcnf:2: expected"),
        ("h 1 0\n-2 1 0", "f.wcnf:2: expected"),
        ("1.5 1 0", "f.wcnf:1: expected"),
        ("p wcnf 2 3 9\n9 1 0\n", "2 of the 3 clauses"),
        (f"1 1 0\n{2**64} 1 0", "f.wcnf:2: "),
        ("1 99999999999 0", "variable is over the limit"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "f.wcnf").write_text(text)
    with pytest.raises(FormulaError, match=cause):
        optimize(tmp_path / "f.wcnf")


@matrix(seed=range(8), heaviest=[1, 50], quick=3)
def test_helpers_reach_rc2s_optimum(cluster, monkeypatch, seed, heaviest):
    monkeypatch.setattr(head_start, "ALONE_S", 0)
    monkeypatch.setattr(bounds, "_SLICE_S", 0.002)
    monkeypatch.setattr(bounds, "_TURN_S", 0.02)
    monkeypatch.setattr(bounds.Optimizer, "_wants_an_improver", lambda _: seed % 2)
    formula, seen = random_wcnf(50, seed, heaviest), []
    best = optimize(formula, on_progress=seen.append)
    assert best.is_optimal and best.cost == rc2_cost(formula) and seen[-1] == best
    for before, after in itertools.pairwise(x for x in seen if x.satisfiable):
        assert before.cost >= after.cost >= after.lower_bound >= before.lower_bound


def test_the_command_prints_the_evaluations_lines(project):
    project.write("f.wcnf", "H 1 2 0\n3 -1 0\n2 -2 0\n1 3 0\n")
    out = project.spawn(BIN / "dots-sat", "f.wcnf", "-q").finish(30).out
    assert out.endswith("o 2\ns OPTIMUM FOUND\nv 011\n")
    project.write("f.wcnf", "h 1 0\nh -1 0\n")
    assert project.spawn(BIN / "dots-sat", "f.wcnf", "-q").finish(20).out == "s UNSATISFIABLE\n"


DYING = """
from _dots_apps import head_start
from dots_sat import optimize
from dots_sat._maxsat import bounds
head_start.ALONE_S = bounds._PER_SAVING = 0
work = bounds.Optimizer._work
bounds.Optimizer._work = lambda self: self._is_loaded and work(self)

def report(best):
    print(best.lower_bound, best.cost, flush=True)
    if best.lower_bound >= int(sys.argv[1]):
        os.kill(os.getpid(), 9)

optimize("f.wcnf", on_progress=report)
"""


def test_two_kills_lose_no_bound(project):
    formula, out = random_wcnf(50, seed=1), ""
    formula.to_file(str(project.folder / "f.wcnf")), project.script(DYING)
    optimum = rc2_cost(formula)
    for limit, status in (optimum // 3, -9), (2 * optimum // 3, -9), (optimum + 1, 0):
        out += project.run("app.py", str(limit), status=status).out
    lowers, costs = zip(*(map(int, x) for x in re.findall(r"(\d+) (\d+)", out)), strict=True)
    assert sorted(lowers) == [*lowers] and sorted(costs, reverse=True) == [*costs]
    assert lowers[-1] == costs[-1] == optimum


SLOW_TO_START = """
import threading
from _dots_apps import commands, head_start
from dots_sat import _cli
from dots_sat._maxsat import bounds
head_start.LAST_CHANCE_S = float(sys.argv.pop())
start, note_stop, stopped = head_start._start, head_start.HeadStart.note_stop, threading.Event()
if head_start.LAST_CHANCE_S:
    head_start.HeadStart.note_stop = lambda self: (stopped.set(), note_stop(self))[1]
head_start._start = lambda future: (stopped.wait(), start(future))

def best_of(formula, _, *more, plain=_cli.best_of, work=bounds.Optimizer._work):
    models = []
    bounds.Optimizer._work = lambda self: models or (work(self), models.append(self.bounds.model))
    return plain(formula, lambda: bool(models), *more)

_cli.best_of = best_of
commands.sat()
"""


@pytest.mark.parametrize("wait_s", [0, 1e9])
def test_a_run_that_stops_before_its_cluster_is_up_saves_or_says_that_it_did_not(project, wait_s):
    random_wcnf(50, seed=1).to_file(str(project.folder / "f.wcnf")), project.script(SLOW_TO_START)
    run = project.run("app.py", "f.wcnf", str(wait_s), status=10)
    assert len(re.findall(r"^[ov] ", run.out, re.M)) == 2
    assert ("carry on" in run.out) == bool(wait_s) == ("not saved" not in run.err)


@given(*formulas, st.integers(0, 99))
def test_flips_keep_the_hard_clauses_and_never_cost_more(hard, soft, seed):
    formula = wcnf.from_lists([*hard, [6, -6]], [x for x, _ in soft], [x % 99 for _, x in soft])
    chance = np.random.default_rng(seed)
    if not formula.failing(model := chance.random(7) < 0.5, formula.hard).any():
        assert formula.cost(flips.Flipper(formula, chance).flip(model)) <= formula.cost(model)
