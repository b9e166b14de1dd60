"""Kissat, racing on the whole formula in a process of its own.

It is the strongest solver at hand on structured formulas, but python-sat's binding cannot solve in
slices, under assumptions or with a proof. So it is no thread: it is paused and ended by signals.
That process runs this file as a script, which is why it imports so little.
"""

import array
import ctypes
import os
import signal
import subprocess
import sys
import tempfile

AVAILABLE = sys.platform == "linux"  # Elsewhere nothing would end it with a killed parent.
_PR_SET_PDEATHSIG = 1
_SATISFIABLE, _UNSATISFIABLE = 10, 20


class Kissat:
    def __init__(self, literals: memoryview) -> None:
        """Takes 32-bit literals, with 0 after each clause."""
        self._model = tempfile.TemporaryFile()  # noqa: SIM115
        with tempfile.TemporaryFile() as formula:
            formula.write(literals)
            formula.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(os.getpid())],
                stdin=formula,
                stdout=self._model,
                stderr=subprocess.DEVNULL,
            )

    def alive(self) -> bool:
        return self._process.poll() is None

    def run_if(self, wanted: bool) -> None:
        self._process.send_signal(signal.SIGCONT if wanted else signal.SIGSTOP)

    def verdict(self) -> bool | None:
        """None while it runs, and also if it has failed: the others then carry on without it."""
        return {_SATISFIABLE: True, _UNSATISFIABLE: False}.get(self._process.poll() or 0)

    def model(self) -> list[int]:
        self._model.seek(0)
        return array.array("i", self._model.read()).tolist()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._model.close()


def _solve(parent: int) -> int:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return 1
    from pysat.solvers import Kissat404

    solver, literals, start = Kissat404(), array.array("i", sys.stdin.buffer.read()), 0
    while start < len(literals):
        end = literals.index(0, start)
        solver.add_clause(literals[start:end])
        start = end + 1
    satisfiable = solver.solve()
    if satisfiable:
        sys.stdout.buffer.write(array.array("i", solver.get_model()))
        sys.stdout.flush()
    return {True: _SATISFIABLE, False: _UNSATISFIABLE}[satisfiable]


if __name__ == "__main__":
    os._exit(_solve(int(sys.argv[1])))
