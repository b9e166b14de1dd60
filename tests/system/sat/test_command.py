"""`dots-sat` as a user runs it."""

import gzip
import json
import lzma
import os
import re
import select
import signal

import pytest

from dots_sat._dimacs import read
from formulas import dimacs, lemmas_of, random_3sat, read_proof, refutes, satisfies
from matrices import matrix
from support import BIN, DATA, wait_until

SAT = DATA / "sat"
ENDLESS = dimacs(random_3sat(450, 2050, seed=2))  # Hours of work.


def start(project, *arguments, **options):
    return project.spawn(BIN / "dots-sat", *arguments, **options)


def model(out):
    *literals, end = [
        int(word) for line in re.findall(r"^v (.*)", out, re.M) for word in line.split()
    ]
    assert end == 0
    return literals


def closed(out):
    return [float(share) for share in re.findall(r"([\d.]+)% of the space", out)]


def await_progress(process, percent):
    wait_until(lambda: max(closed(process.out), default=0) >= percent or process.popen.poll())
    assert process.popen.poll() is None, process.out + process.err


@pytest.mark.full
@pytest.mark.skipif(not SAT.is_dir(), reason="DOTS_TEST_DATA has no SAT files")
@pytest.mark.parametrize("standing", [False, True], ids=["embedded", "two workers"])
def test_real_files_get_the_right_answer(project, standing):
    if standing:
        project.commander()
        project.worker(), project.worker()
    for case in json.loads((SAT / "answers.json").read_text()):
        if case["tier"] == "easy" or case["file"] == "uuf250-02.cnf.gz":
            out = (
                start(project, SAT / case["file"]).finish(10 if case["answer"] == "SAT" else 20).out
            )
            assert f"\ns {case['answer']}ISFIABLE\n" in out
            if case["answer"] == "SAT":
                assert [abs(literal) for literal in model(out)] == list(range(1, case["vars"] + 1))
                assert satisfies(model(out), read(SAT / case["file"]).clauses())


@pytest.mark.parametrize(
    ("text", "status", "out"),
    [
        ("p cnf 3 1\n2 0\n", 10, "s SATISFIABLE\nv -1 2 -3 0\n"),
        ("p cnf 0 0\n", 10, "s SATISFIABLE\nv 0\n"),
        ("p cnf 1 1\n0\n", 20, "s UNSATISFIABLE\n"),
        ("p cnf 1 1\nx 0\n", 1, ""),
    ],
)
def test_competition_output_and_no_cluster_for_an_easy_formula(project, text, status, out):
    run = start(project, "-", "-q", stdin=text).finish(status)
    assert run.out == out and ("<stdin>:2" in run.err) == (status == 1)
    assert not (project.folder / ".dots").exists()


@pytest.mark.parametrize(
    "arguments", ["absent.cnf", "f.cnf --slots 0", "f.cnf --proof no/p", "f.cnf --proof f.cnf", ""]
)
def test_errors_are_short_and_exit_1(project, arguments):
    project.write("f.cnf", "p cnf 1 1\n0\n")
    err = start(project, *arguments.split()).finish(1).err
    assert "Error: " in err and "Traceback" not in err


@pytest.mark.full
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_resumes_on_any_number_of_slots(project, number):
    clauses = random_3sat(300, 1350, seed=1)
    project.write("f.cnf", dimacs(clauses))
    first = start(project, "f.cnf", "--proof", "f.drat")
    await_progress(first, 20)
    first.popen.send_signal(number)
    first.finish(-9 if number == signal.SIGKILL else 0)
    assert first.out.endswith("s UNKNOWN\n") == (number != signal.SIGKILL)
    slots = {signal.SIGKILL: 3, signal.SIGINT: 1, signal.SIGTERM: 2}[number]
    out = (
        start(project, "-", "--proof", "f.drat", "--slots", slots, stdin=dimacs(clauses))
        .finish(20)
        .out
    )
    assert "resumed" in out and closed(out)[0] >= closed(first.out)[-1]
    assert not (project.folder / "f.drat.partial").exists()


@pytest.mark.full
def test_only_the_same_formula_resumes_and_fresh_starts_over(project):
    project.write("f.cnf", dimacs(random_3sat(300, 1350, seed=1)))
    first = start(project, "f.cnf")
    await_progress(first, 10)
    first.kill()
    wait_until(lambda: not project.processes())
    project.write("same.cnf", "c Another name.\n" + (project.folder / "f.cnf").read_text())
    project.write("f.cnf", dimacs(random_3sat(300, 1350, seed=3)))
    runs = "f.cnf", "same.cnf --dir other", "same.cnf", "same.cnf --fresh"
    for arguments, resumes in zip(runs, (False, False, True, False), strict=True):
        run = start(project, *arguments.split())
        await_progress(run, 10)
        run.kill()
        assert ("resumed" in run.out) == resumes


@pytest.mark.slow
def test_a_time_out_gives_unknown(project):
    out = start(project, "-", "--timeout", "2", stdin=ENDLESS).finish(0).out
    assert out.endswith("s UNKNOWN\n")
    wait_until(lambda: not project.processes())


# A formula whose proof can be checked quickly is solved quickly too, so this takes small turns,
# and pauses each time that it has closed another quarter of the space.
PAUSING = """
from _dots_apps import head_start
from dots_sat import _coordinator, _dealer, _dimacs, _kissat, _solve
_kissat.AVAILABLE = False
head_start.ALONE_S = _coordinator._CHECKPOINT_S = 0
_coordinator.Coordinator._try_here = _coordinator.OwnThreads.start = lambda *_: None
_dealer.Strategy.splitters = lambda self, solvers: solvers
_dealer.TURN_S = _dealer._FIRST_TURN_S = 0.001

def report(progress):
    if progress.resumed:
        print("resumed")
    if progress.closed_share >= 0.25 * (marks("paused") + 1) and marks("paused") < 2:
        mark("paused")
        await_mark("go", marks("paused"))

print(_solve.decide(_dimacs.read("f.cnf"), "f.drat", lambda: False, report).satisfiable)
"""
SMALL = random_3sat(210, 950, seed=1)


@pytest.mark.slow
@matrix(damaged=[False, True], quick=1)
def test_one_valid_proof_spans_several_kills(project, damaged):
    project.write("f.cnf", dimacs(SMALL)), project.script(PAUSING)
    for pauses in (1, 2):
        program = project.start(DOTS_SLOTS=pauses + 1)
        project.await_mark("paused", pauses)
        program.kill()
        wait_until(lambda: not project.processes())
        with open(project.folder / "f.drat.partial", "r+b") as partial:
            partial.seek(0, 0 if damaged and pauses == 2 else 2)
            partial.write(b"7 torn")
    assert project.run().out == ("False\n" if damaged else "resumed\nFalse\n")
    assert refutes(read_proof(project.folder / "f.drat"), SMALL)


@pytest.mark.slow
def test_a_proof_stays_valid_as_workers_and_the_commander_come_and_go(project):
    project.write("f.cnf", dimacs(SMALL)), project.script(PAUSING)
    commander, first = project.commander(), project.worker(slots=2)
    program = project.start()
    project.await_mark("paused")
    first.kill()
    project.worker(slots=3), project.mark("go")
    project.await_mark("paused", 2)
    commander.kill()
    project.commander(), project.mark("go")
    assert program.finish().out == "False\n"
    assert refutes(read_proof(project.folder / "f.drat"), SMALL)


@pytest.mark.slow
def test_two_runs_never_write_one_proof(project):
    project.write("a.cnf", ENDLESS)
    first = start(project, "a.cnf", "--proof", "p")
    wait_until((project.folder / "p.partial").exists)
    wait_until(lambda: (project.folder / "p.partial").stat().st_size)
    assert "another run is writing" in start(project, "a.cnf", "--proof", "p").finish(1).err
    assert first.popen.poll() is None and (project.folder / "p.partial").exists()


def test_a_proof_never_replaces_the_formula_on_standard_input(project):
    formula = project.write("a.cnf", "p cnf 1 2\n1 0\n-1 0\n")
    run = project.spawn("sh", "-c", f"{BIN}/dots-sat - --proof a.cnf < a.cnf").finish(1)
    assert "would overwrite" in run.err and formula.read_text().startswith("p cnf")


@pytest.mark.parametrize("text", ["p cnf 2 2 2\n1 0\n-1 0\n", "p cnf 2 2\n1 c2 0\n-1 0\n"])
def test_a_slip_that_would_change_the_answer_is_refused(project, text):
    assert "expected" in start(project, "-", stdin=text).finish(1).err


@pytest.mark.full
def test_a_time_out_does_not_wait_for_a_frozen_commander_and_says_nothing_was_saved(project):
    project.commander().popen.send_signal(signal.SIGSTOP)
    project.write("a.cnf", ENDLESS)
    assert "saved nothing" in start(project, "a.cnf", "--timeout", 6).finish().out


TINY = [[1, 2], [-1, 2], [1, -2], [-1, -2]]


@matrix(name=["p.xz", "-", "p", "p.gz", "pipe"], binary=[False, True], quick=3)
def test_a_proof_is_written_as_its_name_says(project, name, binary):
    project.write("f.cnf", dimacs(TINY))
    if name == "pipe":
        os.mkfifo(project.folder / name)
    run = start(project, "f.cnf", name, "-q", *["--binary"] * binary)
    proof = (project.folder / name).read_bytes() if name == "pipe" else b""
    proof += run.finish(20).out.encode() * (name == "-")
    if unpack := {"p.xz": lzma.decompress, "p.gz": gzip.decompress, "p": bytes}.get(name):
        proof = unpack((project.folder / name).read_bytes())
    assert refutes(lemmas_of(proof, binary=binary), TINY)
    assert {each.name for each in project.folder.iterdir()} == {"f.cnf", name} - {"-"}


def test_a_second_formula_is_not_taken_for_the_proof(project):
    project.write("a.cnf", dimacs(TINY))
    (other := project.folder / "b.cnf.gz").write_bytes(data := gzip.compress(b"c x\np cnf 0 0\n"))
    assert "would overwrite a formula" in start(project, "a.cnf", other).finish(1).err
    assert other.read_bytes() == data


def test_standard_input_needs_no_name_and_a_run_is_summed_up(project):
    assert "seconds of racing" in start(project, "--seed", 7, stdin=dimacs(TINY)).finish(20).out


@pytest.mark.slow
def test_cubes_come_in_as_icnf_and_the_open_ones_go_out(project):
    assert model(start(project, stdin="p inccnf\n1 2 0\na -1 -2 0\na -1 3 0\n").finish(10).out) == [
        -1,
        2,
        3,
    ]
    assert ":3: a cube" in start(project, stdin="p inccnf\n1 0\na 1 0\n-1 0\n").finish(1).err
    start(project, "--timeout", 1.5, "--cubes-out", "open.icnf.gz", stdin=ENDLESS).finish(0)
    written = read(project.folder / "open.icnf.gz")
    assert written.cubes and dimacs(list(written.clauses())) == ENDLESS


def test_models_are_counted_and_listed_over_the_shown_variables(project):
    text = "p cnf 90 1\n1 2 0\n"
    assert (
        start(project, "-q", "--count", stdin=text).finish(10).out.endswith(f"s mc {3 * 2**88}\n")
    )
    lines = (
        start(project, "-q", "--all", stdin=text + "c p show 2 3 0\n").finish(10).out.splitlines()
    )
    assert sorted(lines[:-2]) == ["v -2 -3 0", "v -2 3 0", "v 2 -3 0", "v 2 3 0"]


def test_the_reader_of_a_pipe_sees_the_end_when_there_is_no_proof(project):
    os.mkfifo(pipe := project.folder / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        start(project, "-", pipe, stdin="p cnf 0 0\n").finish(10)
        assert select.select([file], [], [], 0)[0]


@pytest.mark.parametrize("option", ["--proof", "--cubes-out"])
def test_no_output_replaces_a_formula_whatever_its_name(project, option):
    project.write("plain.cnf.gz", dimacs(TINY))
    run = start(project, option, "plain.cnf.gz", stdin=dimacs(TINY)).finish(1)
    assert "would overwrite a formula" in run.err
