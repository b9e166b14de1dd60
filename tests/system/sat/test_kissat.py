"""Kissat's process: its answers count, its failures don't, and it never outlives the run."""

import pytest
from pysat.solvers import Glucose4

from _dots_apps import head_start
from dots_sat import _coordinator, _kissat, solve
from formulas import dimacs, random_3sat, satisfies
from support import BIN, alive, wait_until

pytestmark = pytest.mark.skipif(not _kissat.AVAILABLE, reason="Kissat races only on Linux")


@pytest.mark.parametrize("seed", range(6))
def test_kissat_alone_gives_the_right_answer(cluster, monkeypatch, seed):
    monkeypatch.setattr(head_start, "ALONE_S", 1e9)
    monkeypatch.setattr(_coordinator.Coordinator, "_work_here", lambda *_: None)
    clauses = [[2 * each for each in clause] for clause in random_3sat(100, 428, seed)]
    answer = solve(clauses, assumptions=[-2])
    with Glucose4(clauses) as oracle:
        assert answer.satisfiable == oracle.solve([-2])
    assert not answer or satisfies(answer.model, [*clauses, [-2]])


def test_the_others_carry_on_if_kissat_is_killed(project):
    project.write("f.cnf", dimacs(random_3sat(280, 1260, seed=1)))
    run = project.spawn(BIN / "dots-sat", "f.cnf")
    wait_until(lambda: project.processes("_kissat.py"))[0].kill()
    assert run.finish(20).out.endswith("s UNSATISFIABLE\n")


def test_kissat_ends_with_a_killed_run(project):
    project.write("f.cnf", dimacs(random_3sat(450, 2050, seed=2)))
    run = project.spawn(BIN / "dots-sat", "f.cnf")
    kissat = wait_until(lambda: project.processes("_kissat.py"))[0]
    wait_until(project.slots)
    run.kill()
    wait_until(lambda: not alive(kissat.pid))
