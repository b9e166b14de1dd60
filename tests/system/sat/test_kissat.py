"""Kissat's process: its answers count, its failures don't, and it resumes from its image."""

import contextlib
import random

import psutil
import pytest
from pysat.solvers import Glucose4

from _dots_apps import head_start
from dots_sat import _coordinator, _kissat, solve
from dots_sat._formula import from_clauses
from dots_sat._proof import Partial
from formulas import dimacs, random_3sat, read_proof, refutes, satisfies
from matrices import matrix
from support import BIN, alive, kill, wait_until

pytestmark = pytest.mark.skipif(not _kissat.AVAILABLE, reason="Kissat races only on Linux")


@pytest.mark.parametrize("seed", range(6))
def test_kissat_alone_gives_the_right_answer(cluster, monkeypatch, seed):
    monkeypatch.setattr(head_start, "ALONE_S", 1e9)
    monkeypatch.setattr(_coordinator.Coordinator, "_try_here", lambda *_: None)
    monkeypatch.setattr(_coordinator.OwnThreads, "start", lambda *_: None)
    clauses = [[2 * each for each in clause] for clause in random_3sat(100, 428, seed)]
    answer = solve(clauses, assumptions=[-2])
    with Glucose4(clauses) as oracle:
        assert answer.satisfiable == oracle.solve([-2])
    assert not answer or satisfies(answer.model, [*clauses, [-2]])


@pytest.mark.slow
def test_the_others_carry_on_if_kissat_is_killed(project):
    project.write("f.cnf", dimacs(random_3sat(280, 1260, seed=1)))
    run = project.spawn(BIN / "dots-sat", "f.cnf")
    kill(wait_until(lambda: project.processes("_kissat_process.py"))[:1])
    assert run.finish(20).out.endswith("s UNSATISFIABLE\n")


def test_kissat_ends_with_a_killed_run(project):
    project.write("f.cnf", dimacs(random_3sat(450, 2050, seed=2)))
    run = project.spawn(BIN / "dots-sat", "f.cnf")
    kissat = wait_until(lambda: project.processes("_kissat_process.py"))[0]
    wait_until(project.slots)
    run.kill()
    wait_until(lambda: not alive(kissat.pid))


def solve_with_kills(formula, chance, partial):
    """Returns the last process, and how many were killed."""
    image = _kissat.Image.of(b"")
    for kills in range(10**6):
        assert partial.resume(image.proof)
        kissat = _kissat.Kissat(formula, chance.randrange(9), image.memory, partial)
        for _ in range(chance.randint(1, 20) if kills < 8 else 0):
            kissat.ask_for_image()
            while kissat.owes_image():
                pass
            image = kissat.take_image() or image
        if kills >= 8:
            wait_until(lambda kissat=kissat: not kissat.alive())
        if not kissat.alive():
            assert kissat.verdict() is not None, f"it crashed: {kissat._process.returncode}"
            return kissat, kills
        kissat.close()


@pytest.mark.slow
@matrix(first=range(0, 200, 10), quick=1)
def test_kills_and_resumes_at_random_points_change_no_answer_and_spoil_no_proof(tmp_path, first):
    resumed = 0
    for seed in range(first, first + 10):
        clauses = random_3sat(size := 120 + 10 * (seed % 8), int(4.26 * size), seed)
        partial = Partial(tmp_path / "proof", binary=seed % 2)
        with partial.file:
            kissat, kills = solve_with_kills(from_clauses(clauses), random.Random(seed), partial)
        with Glucose4(clauses) as oracle:
            assert kissat.verdict() == oracle.solve()
        if kissat.verdict():
            assert satisfies(kissat.model(), clauses)
        else:
            assert refutes(read_proof(partial.path, binary=partial.binary), clauses)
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
from _dots_apps import head_start
from dots_sat import _kissat
head_start.LAST_CHANCE_S = 1e9  # However long a busy machine takes to start the cluster.
start = _kissat.Kissat.__init__

def noting(self, formula, seed, memory=b"", proof=None):
    mark("resumed" if memory else "fresh")
    start(self, formula, seed, memory[: 5000 if sys.argv[2:] else None], proof)

_kissat.Kissat.__init__ = noting
print(dots_sat.solve("f.cnf", timeout=float(sys.argv[1])).satisfiable)
"""


@pytest.mark.slow
def test_a_run_of_a_second_saves_and_loads_and_a_bad_image_gives_a_fresh_kissat(project):
    project.write("f.cnf", dimacs(random_3sat(2000, 8800, seed=1))), project.script(RESUMING)
    wait_until(lambda: project.run("app.py", 1).out == "None\n" and project.marks("resumed"))
    project.start("app.py", 1000, "cut short")
    project.await_mark("resumed", 2)

    def has_searched(kissat):
        with contextlib.suppress(psutil.NoSuchProcess):  # The one with the bad image ends.
            return kissat.cpu_times().user > 1

    wait_until(lambda: any(map(has_searched, project.processes("_kissat_process.py"))))


PROVING = """
from _dots_apps import head_start
from dots_sat import _coordinator, _dealer, _kissat, _racer, solve
head_start.ALONE_S, _racer._IMAGE_S = 0, 0.01
_coordinator.Coordinator._try_here = _coordinator.OwnThreads.start = lambda *_: None
_dealer.Strategy.splitters = lambda *_: 0
os.environ['DOTS_SLOTS'] = '1'
start, save, resume = _racer.Racer.start, _racer.Racer._save, _racer.Racer.resume
_racer.Racer.start = lambda self: hasattr(self, "late") and start(self)
_racer.Racer.resume = lambda self, learned: setattr(self, "late", True) or resume(self, learned)

def saving(self, kissat):
    save(self, kissat)
    mark(f"resumed {kissat.is_resumed}")
    if not self._unsaved_s and sys.argv[1:]:
        os.kill(os.getpid(), 9)

_racer.Racer._save = saving
print(solve("f.cnf", proof="p").satisfiable)
"""


@pytest.mark.slow
@matrix(damaged=[False, True], quick=1)
def test_kissats_own_proof_spans_kills(project, damaged):
    clauses = [[3 * each for each in clause] for clause in random_3sat(210, 950, seed=1)]
    project.write("f.cnf", dimacs(clauses)), project.script(PROVING)
    project.run("app.py", "kill", status=-9)
    if damaged:
        (project.folder / "p.kissat.partial").unlink()
    assert project.run().out == "False\n"
    assert refutes(read_proof(project.folder / "p"), clauses)
    assert "\nd " in (project.folder / "p").read_text()
    assert damaged or project.marks("resumed True")
    assert not list(project.folder.glob("*partial"))


RACING = """
from _dots_apps import head_start
from dots_sat import _coordinator, _dealer, _thread, solve
head_start.ALONE_S = 0
_coordinator.Coordinator._try_here = _coordinator.OwnThreads.start = lambda *_: None
_coordinator.Coordinator._poll_kissats = lambda self: self.kissats.close()
turn = _thread.Turn([], 1, 1e9, 0, 0, kissat=1)
_dealer.Dealer.deal = lambda self, paths, strategy, running, free: [turn] * (not running)
print(solve("f.cnf").satisfiable)
"""


@pytest.mark.full
def test_a_kissat_on_a_worker_moves_to_another_with_its_image(project):
    project.write("f.cnf", dimacs(random_3sat(260, 1140, seed=1))), project.script(RACING)
    project.commander()
    first, program = project.worker(), project.start()
    wait_until(lambda: "kissat 1" in project.control("history", "list").out or program.out)
    first.kill()
    wait_until(lambda: not project.processes("_kissat_process.py"))
    project.worker()
    assert program.finish().out == "False\n"
    assert not any(each["checkpoints"] for each in project.report("history", "stats"))


FAILING = """
from _dots_apps import head_start
from dots_sat import _coordinator, _dealer, solve
head_start.ALONE_S = 0
_dealer.Strategy.splitters = lambda self, solvers: 0
_coordinator.Coordinator._poll_kissats = lambda self: self.kissats.close()
solve("f.cnf")
"""


def test_cadicals_race_in_place_of_kissats_that_keep_failing(project):
    project.write("f.cnf", dimacs(random_3sat(450, 2050, seed=2))), project.script(FAILING)
    program = project.start()

    def kill_kissats():
        if kissats := project.processes("_kissat_process.py"):
            kill(kissats)
        return "so CaDiCaLs race" in program.err

    wait_until(kill_kissats)
