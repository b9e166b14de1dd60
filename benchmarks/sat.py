"""dots-sat on two slots beside CaDiCaL 3.0 and Kissat 4.0, both from python-sat.

dots-sat is timed as a whole process. A peer is timed from its first clause to its answer, so Python
costs it nothing. Each seed shuffles the clauses and renames the variables, alike for all.
"""

import argparse
import contextlib
import json
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
import sat_formulas
from dots_sat import Solver, _kissat, pysat
from dots_sat._dimacs import read
from dots_sat._proof import Partial
from sat_formulas import random_sat

PEERS = {"cadical": "Cadical300", "kissat": "Kissat404"}
PEER = """
import json, sys, time
from pysat import solvers
clauses = [[int(word) for word in line.split()[:-1]] for line in list(open(sys.argv[2]))[1:]]
start = time.perf_counter()
answer = getattr(solvers, sys.argv[1])(clauses).solve()
print(json.dumps([answer, time.perf_counter() - start]))
"""
DOTS_SAT = Path(sys.executable).with_name("dots-sat")


def write(path: Path, variables: int, clauses: list[list[int]]) -> None:
    lines = [" ".join(map(str, [*clause, 0])) for clause in clauses]
    path.write_text("\n".join([f"p cnf {variables} {len(clauses)}", *lines, ""]))


def shuffle(source: Path, target: Path, seed: int) -> None:
    """Seed 0 keeps the file's own order."""
    formula, generator = read(source), random.Random(seed)
    clauses, names = list(formula.clauses()), list(range(1, formula.variables + 1))
    if seed:
        generator.shuffle(clauses), generator.shuffle(names)
    renamed = [[names[abs(x) - 1] * (1 if x > 0 else -1) for x in clause] for clause in clauses]
    write(target, formula.variables, renamed)


def run_dots(
    folder: str, limit_s: float | None, kill: bool = False, *more: str
) -> tuple[int, float, str]:
    command = [str(DOTS_SAT), "f.cnf", "--slots", "2", *more]
    if limit_s:
        stop = ["timeout", "--foreground", "-s", "KILL" if kill else "TERM", str(limit_s)]
        command = [*stop, *command]
    start = time.perf_counter()
    env = harness.environment(folder)
    done = subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True)
    return done.returncode, time.perf_counter() - start, done.stdout


def seconds(solver: str, folder: str, satisfiable: bool, limit_s: float) -> float:
    """A time-out counts as the limit."""
    if solver == "dots":
        status, took_s, _ = run_dots(folder, limit_s)
        assert status in (124, 10 if satisfiable else 20), status
        return min(took_s, limit_s)
    command = [sys.executable, "-c", PEER, PEERS[solver], f"{folder}/f.cnf"]
    try:
        answer, took_s = json.loads(subprocess.check_output(command, timeout=limit_s + 0.5))
    except subprocess.TimeoutExpired:
        return limit_s
    assert answer == satisfiable
    return min(float(took_s), limit_s)


def files(tier: str) -> list[tuple[str, Path, bool]]:
    return [
        (x["file"].removesuffix(".cnf.gz"), harness.DATA / "sat" / x["file"], x["answer"] == "SAT")
        for x in json.loads((harness.DATA / "sat" / "answers.json").read_text())
        if x["tier"] == tier
    ]


def compare(
    cases: list[tuple[str, Path, bool]], solvers: list[str], seeds: int, limit_s: float
) -> dict[str, list[float]]:
    table = {}
    for name, path, satisfiable in cases:
        times: dict[str, list[float]] = {solver: [] for solver in solvers}
        for seed in range(seeds):
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                shuffle(path, Path(folder, "f.cnf"), seed)
                for solver, each in times.items():
                    each.append(seconds(solver, folder, satisfiable, limit_s))
        name += " SAT" if satisfiable else " UNSAT"
        table[name] = [statistics.geometric_mean(each) for each in times.values()]
        print(name, *(f"{each:.2f}" for each in table[name]), file=sys.stderr, flush=True)
    return table


def show(table: dict[str, list[float]], peers: list[str]) -> None:
    means = list(map(statistics.geometric_mean, zip(*table.values(), strict=True)))
    harness.show(
        ["Formula", "dots-sat (s)", *peers, *(f"x {peer}" for peer in peers)],
        (
            [name, *(f"{each:.2f}" for each in [ours, *theirs, *(x / ours for x in theirs)])]
            for name, (ours, *theirs) in [*table.items(), ("Geometric mean", means)]
        ),
    )


def hard(options: argparse.Namespace) -> None:
    solvers = ["dots", *options.peers]
    show(compare(files("hard"), solvers, options.seeds, options.limit), options.peers)


def random_unsat(options: argparse.Namespace) -> None:
    cases = [each for each in files("hard") if each[0].startswith("uuf")]
    show(compare(cases, ["dots", "cadical"], options.seeds, options.limit), ["cadical"])


def long(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases = [(x, Path(folder, str(n)), False) for n, x in enumerate(sat_formulas.LONG)]
        for name, path, _ in cases:
            clauses = sat_formulas.LONG[name]()
            write(path, max(abs(x) for clause in clauses for x in clause), clauses)
        show(compare(cases, ["dots", "kissat"], options.seeds, 150), ["kissat"])


def proof(options: argparse.Namespace) -> None:
    """python-sat gives no proof from Kissat, so the peer is the process that dots-sat runs."""
    import cdclkit  # noqa: F401  It gives dratify a compiled checker.
    import dratify

    def check_s(folder: str, name: str) -> float:
        start, formula = time.perf_counter(), Path(folder, "f.cnf").read_text()
        assert dratify.check_proof(dratify.parse_dimacs(formula), Path(folder, name).read_text()).ok
        return time.perf_counter() - start

    for seed in range(options.seeds):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            path = Path(folder, "f.cnf")
            shuffle(harness.DATA / "sat" / "schup-l2s-abp4-1-k31.cnf.gz", path, seed)
            status, ours_s, _ = run_dots(folder, None, False, "ours")
            assert status == 20
            start, partial = time.perf_counter(), Partial(Path(folder, "its"), binary=False)
            with (
                partial.file,
                contextlib.closing(_kissat.Kissat(read(path), 0, b"", partial)) as its,
            ):
                while its.alive():
                    time.sleep(0.01)
            its_s, ours_check_s = time.perf_counter() - start, check_s(folder, "ours")
            its_check_s = check_s(folder, "its")
            print(
                f"Solving and checking: {ours_s:.1f} + {ours_check_s:.1f} s, Kissat {its_s:.1f} +"
                f" {its_check_s:.1f}: {(ours_s + ours_check_s) / (its_s + its_check_s):.2f}x,"
                " target 1.1x",
                flush=True,
            )


def easy(options: argparse.Namespace) -> None:
    table = compare(files("easy"), ["dots", "cadical"], 1, options.limit)
    extra = {name: ours - theirs for name, (ours, theirs) in table.items()}
    over = ", ".join(f"{name} {each:.2f}" for name, each in extra.items() if each > 0.5)
    print(f"Easy files take a median {statistics.median(extra.values()):.2f} s more than CaDiCaL.")
    print(f"Over the target of 0.5 s: {over or 'none'}")


def kills(options: argparse.Namespace) -> None:
    variables = options.variables
    clauses = random_sat(variables, int(4.5 * variables))
    whole_s = 0.0
    for share in (None, 0.3, 0.9):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            write(Path(folder, "f.cnf"), variables, clauses)
            status, before_s, out = run_dots(folder, share and share * whole_s, kill=True)
            if share is None:
                assert status == 20
                print(f"Undisturbed: {(whole_s := before_s):.1f} s")
            elif status == 20:
                print(f"It finished before the kill at {share:.0%}, in {before_s:.1f} s")
            else:
                status, after_s, out = run_dots(folder, None)
                assert status == 20 and re.search("resumed", out)
                print(f"Killed at {share:.0%}: {(before_s + after_s) / whole_s:.2f}x, target 1.2x")


def copies(name: str, count: int) -> tuple[int, list[list[int]]]:
    """Renamed copies of a file, each behind a selector, of which one must hold."""
    formula = read(harness.DATA / "sat" / f"{name}.cnf.gz")
    step = formula.variables + 1
    clauses = [
        [*(x + n * step * (1 if x > 0 else -1) for x in clause), -(n + 1) * step]
        for n in range(count)
        for clause in formula.clauses()
    ]
    return count * step, [*clauses, [(n + 1) * step for n in range(count)]]


def resumes(options: argparse.Namespace) -> None:
    def total_s(limits_s: list[float], *, kill: bool) -> float:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            write(Path(folder, "f.cnf"), *copies(name, int(count)))
            spent_s = 0.0
            for limit_s in limits_s:
                _, took_s, out = run_dots(folder, limit_s, kill)
                spent_s += took_s
                if "s UNSATISFIABLE" in out:
                    return spent_s
        return math.inf

    for name, count in (each.split(":") for each in options.copies):
        whole_s = total_s([300], kill=False)
        killed = total_s([0.7 * whole_s, 3 * whole_s], kill=True) / whole_s
        stopped = total_s([5] * int(0.6 * whole_s + 1), kill=False) / whole_s
        print(
            f"{count} copies of {name}: {whole_s:.1f} s. Killed at 70%: {killed:.2f}x, target"
            f" 1.15x. Stopped every 5 s: {stopped:.2f}x, target 1.5x",
            flush=True,
        )


def calls(_: argparse.Namespace) -> None:
    from pysat import solvers

    def ask(kind: Any) -> list[bool]:
        if isinstance(solver := kind(clauses), Solver):
            return [bool(solver.solve(each)) for each in questions]
        return [
            bool(solver.get_model()) if solver.solve(x) else not solver.get_core()
            for x in questions
        ]

    def block(kind: Any) -> int:
        solver = kind([[x, x + 1, -x - 2] for x in range(1, 40)])
        for _ in range(100_000):
            answer = solver.solve()
            solver.add_clause(
                [-x for x in (answer.model if kind is Solver else solver.get_model())]
            )
        return bool(answer)

    def compare(name: str, work: Callable[[Any], object]) -> None:
        times: dict[Any, list[float]] = {solvers.Cadical195: [], pysat.Cadical195: [], Solver: []}
        results = []
        for kind, each in [*times.items()] * 3:
            start = time.perf_counter()
            results.append(work(kind))
            each.append(time.perf_counter() - start)
        assert results == results[:1] * 9
        theirs, drop_in, own = map(statistics.median, times.values())
        print(
            f"{name}: python-sat {theirs:.3f} s, the drop-in {drop_in / theirs:.2f}x that, and"
            f" dots_sat.Solver {own / theirs:.2f}x; target 1.2x",
            flush=True,
        )

    for variables, count, assumed in (200, 760, 16), (200, 760, 30), (2000, 6000, 30):
        clauses, chance, names = random_sat(variables, count), random.Random(2), range(1, variables)
        questions = [
            [x * chance.choice((1, -1)) for x in chance.sample(names, assumed)] for _ in range(1000)
        ]
        compare(f"1,000 calls with {assumed} of {variables} variables assumed", ask)
    compare("100,000 models by blocking", block)


def load(_: argparse.Namespace) -> None:
    block = random_sat(1_000_000, 100_000)
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "f.cnf"), 1_000_000, block * 42)
        start = time.perf_counter()
        read(path)
        print(f"{path.stat().st_size / 1e6:.0f} MB read in {time.perf_counter() - start:.1f} s")
        status, took_s, _out = run_dots(folder, None)
        assert status == 10
        print(f"The whole command solved it in {took_s:.1f} s")


def main() -> None:
    parts = {
        "hard": hard,
        "random": random_unsat,
        "long": long,
        "proof": proof,
        "easy": easy,
        "kills": kills,
        "resumes": resumes,
        "calls": calls,
        "load": load,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=float, default=12.0, help="seconds for each run")
    parser.add_argument("--variables", type=int, default=360, help="of the formula that is killed")
    parser.add_argument(
        "--copies",
        nargs="+",
        default=["2bitadd_10:3", "cmu-bmc-longmult15:5"],
        metavar="FILE:COUNT",
    )
    options = parser.parse_args()
    for part in options.parts:
        if part in ("long", "kills", "calls", "load") or (harness.DATA / "sat").is_dir():
            parts[part](options)
    print(f"Two busy processes do {harness.two_process_ceiling():.2f}x the work of one.")


if __name__ == "__main__":
    main()
