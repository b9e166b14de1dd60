"""Kissat's process: its answers count, its failures don't, and it resumes from its image."""

import random

import pytest
from pysat.solvers import Glucose4

from _dots_apps import head_start
from dots_sat import _coordinator, _kissat, solve
from dots_sat._formula import from_clauses
from formulas import dimacs, random_3sat, satisfies
from matrices import matrix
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
    wait_until(lambda: project.processes("_kissat_process.py"))[0].kill()
    assert run.finish(20).out.endswith("s UNSATISFIABLE\n")


def test_kissat_ends_with_a_killed_run(project):
    project.write("f.cnf", dimacs(random_3sat(450, 2050, seed=2)))
    run = project.spawn(BIN / "dots-sat", "f.cnf")
    kissat = wait_until(lambda: project.processes("_kissat_process.py"))[0]
    wait_until(project.slots)
    run.kill()
    wait_until(lambda: not alive(kissat.pid))


def solve_with_kills(formula, chance):
    """Returns the last process, and how many were killed."""
    memory = b""
    for kills in range(10**6):
        kissat = _kissat.Kissat(formula, chance.randrange(9), memory)
        for _ in range(chance.randint(1, 20) if kills < 8 else 0):
            kissat.ask_for_image()
            while kissat.owes_image():
                pass
            memory = image.memory if (image := kissat.take_image()) else memory
        if kills >= 8:
            wait_until(lambda kissat=kissat: not kissat.alive())
        if kissat.verdict() is not None:
            return kissat, kills
        assert kissat.alive(), "it crashed"
        kissat.close()


@matrix(first=range(0, 200, 10), quick=1)
def test_kills_and_resumes_at_random_points_change_no_answer(first):
    resumed = 0
    for seed in range(first, first + 10):
        clauses = random_3sat(size := 120 + 10 * (seed % 8), int(4.26 * size), seed)
        kissat, kills = solve_with_kills(from_clauses(clauses), random.Random(seed))
        with Glucose4(clauses) as oracle:
            assert kissat.verdict() == oracle.solve()
        assert not kissat.verdict() or satisfies(kissat.model(), clauses)
        kissat.close()
        resumed += kills
    assert resumed


def test_an_image_fits_only_whole_and_only_its_own_binaries(monkeypatch):
    image = _kissat.Image.of(b"memory")
    assert image.fits() and not image._replace(memory=b"memorz").fits()
    monkeypatch.setattr(_kissat, "_binaries", lambda: b"other")
    assert not image.fits()


RESUMING = """
import dots_sat
from dots_sat import _kissat
start = _kissat.Kissat.__init__

def noting(self, formula, seed, memory=b""):
    mark("resumed" if memory else "fresh")
    start(self, formula, seed, memory[: 5000 if sys.argv[2:] else None])

_kissat.Kissat.__init__ = noting
print(dots_sat.solve("f.cnf", timeout=float(sys.argv[1])).satisfiable)
"""


def test_a_run_of_a_second_saves_and_loads_and_a_bad_image_gives_a_fresh_kissat(project):
    project.write("f.cnf", dimacs(random_3sat(2000, 8800, seed=1))), project.script(RESUMING)
    assert [project.run("app.py", 1).out for _ in range(2)] == ["None\n"] * 2
    assert len(project.marks("resumed")) == 1
    project.start("app.py", 1000, "cut short")
    project.await_mark("resumed", 2)
    wait_until(
        lambda: [x for x in project.processes("_kissat_process.py") if x.cpu_times().user > 1]
    )
