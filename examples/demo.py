"""`make demo`: solves a generated formula on two slots, kills the run, and runs it again."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = range(320, 500, 20)  # In variables. Each takes about twice as long as the one before.
KILL_AT_PERCENT = 30


def write_formula(path: Path, variables: int) -> None:
    """Random 3-SAT, with a few more clauses than can be satisfied."""
    generator, clauses = random.Random(1), variables * 9 // 2
    lines = [f"p cnf {variables} {clauses}"]
    for _ in range(clauses):
        chosen = generator.sample(range(1, variables + 1), 3)
        lines.append(" ".join(str(each * generator.choice((1, -1))) for each in chosen) + " 0")
    path.write_text("\n".join(lines) + "\n")


def solve(folder: str, kill: bool) -> int:
    command = ["dots-sat", "random.cnf", "--slots", "2"]
    print(f"\n$ {' '.join(command)}")
    command[0] = str(Path(sys.executable).with_name("dots-sat"))
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as solver:
        for line in solver.stdout or ():
            print(line, end="", flush=True)
            if kill and "%" in line and float(line.split()[1].rstrip("%")) >= KILL_AT_PERCENT:
                print(f"$ kill -9 {solver.pid}")
                solver.kill()
    return solver.returncode


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    for variables in SIZES:
        write_formula(Path(folder, "random.cnf"), variables)
        if (first_status := solve(folder, kill=True)) != 20:
            break
        print("\nThat was solved too soon to be killed, so here is a larger formula.")
    statuses = first_status, solve(folder, kill=False)
if statuses != (-9, 20):
    sys.exit(f"expected a kill and then UNSATISFIABLE, but the exit codes were {statuses}")
print("\nThe second run started from the paths that the first had closed.")
