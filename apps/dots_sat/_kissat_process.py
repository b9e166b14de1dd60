"""Kissat's process: `_kissat_process.py PARENT ARENA KISSAT IMAGE VARIABLES SEED PROOF BINARY`.

It runs as a script, and imports little. Literals come on standard input unless the image has a
solver, and a model goes to standard output. All use of Kissat's internals is here and in arena.c.
"""

import array
import ctypes
import os
import signal
import sys
from ctypes import c_size_t, c_void_p

_PR_SET_PDEATHSIG = 1
_SATISFIABLE = 10
# By the seed's remainder: as it comes, for unsatisfiable formulas, for satisfiable ones, another.
_VARIANTS: list[dict[str, int]] = [{}, {"stable": 0}, {"target": 2, "restartint": 50}, {"phase": 0}]


def main() -> int:
    arena_file, kissat_file = sys.argv[2:4]
    parent, image, variables, seed, proof, binary = map(int, [sys.argv[1], *sys.argv[4:]])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return 1
    arena = ctypes.CDLL(arena_file, ctypes.RTLD_GLOBAL)  # First, so that its names are chosen.
    kissat = ctypes.CDLL(kissat_file)
    arena.dots_begin.restype = arena.dots_open_proof.restype = kissat.kissat_init.restype = c_void_p
    arena.dots_flush_proof.restype = ctypes.c_bool
    solver = c_void_p(arena.dots_begin(c_void_p(kissat._handle), image))
    proof_file = c_void_p(arena.dots_open_proof(proof) if proof >= 0 else None)
    if solver:
        for done_once in (b"luckyearly", b"luckylate", b"preprocess"):
            kissat.kissat_set_option(solver, done_once, 0)
        kissat.kissat_backtrack_propagate_and_flush_trail(solver)
        kissat.kissat_reset_search_of_queue(solver)  # It starts in the mode that uses the queue.
    else:
        solver, literals = c_void_p(kissat.kissat_init()), sys.stdin.buffer.read()
        for name, value in {"seed": seed, **_VARIANTS[seed % len(_VARIANTS)]}.items():
            kissat.kissat_set_option(solver, name.encode(), value)
        if proof_file:
            kissat.kissat_init_proof(solver, proof_file, binary)
        kissat.kissat_reserve(solver, min(variables, len(literals) // 4))
        arena.dots_add(kissat.kissat_add, solver, literals, c_size_t(len(literals) // 4))
        del literals
    status: int = kissat.kissat_search(solver)
    if status == _SATISFIABLE:
        values = (kissat.kissat_value(solver, each) or -each for each in range(1, variables + 1))
        sys.stdout.buffer.write(array.array("i", values))
        sys.stdout.flush()
    elif proof_file:
        kissat.kissat_release_proof(solver)
        return status if arena.dots_flush_proof() else 1
    return status


if __name__ == "__main__":
    os._exit(main())
