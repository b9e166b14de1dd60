"""Kissat's process: `_kissat_process.py PARENT HOOKS KISSAT IMAGE VARIABLES PEER PROOF BINARY ...`.

It runs as a script, and imports little. Options follow as `NAME=VALUE`. Literals come on standard
input unless the image has a solver, and a model goes to standard output. All use of Kissat's
internals is here and in hooks/.
"""

import array
import ctypes
import os
import signal
import sys
from ctypes import c_size_t, c_void_p

_PR_SET_PDEATHSIG = 1
_SATISFIABLE = 10
_DONE_ONCE = ["luckyearly=0", "luckylate=0", "preprocess=0"]


def main() -> int:
    hooks_file, kissat_file, options = *sys.argv[2:4], sys.argv[9:]
    parent, image, variables, peer, proof, binary = map(int, [sys.argv[1], *sys.argv[4:9]])
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return 1
    hooks = ctypes.CDLL(hooks_file, ctypes.RTLD_GLOBAL)  # First, so that its names are chosen.
    kissat = ctypes.CDLL(kissat_file)
    hooks.dots_begin.restype = hooks.dots_open_proof.restype = kissat.kissat_init.restype = c_void_p
    hooks.dots_flush_proof.restype = ctypes.c_bool
    loaded = hooks.dots_begin(c_void_p(kissat._handle), image)
    hooks.dots_trade(c_void_p(kissat._handle), peer, variables)
    proof_file = c_void_p(hooks.dots_open_proof(proof) if proof >= 0 else None)
    solver = c_void_p(loaded or kissat.kissat_init())
    for name, value in (each.split("=") for each in options + _DONE_ONCE * bool(loaded)):
        kissat.kissat_set_option(solver, name.encode(), int(value))
    if loaded:
        stable = kissat.kissat_get_option(solver, b"stable")
        hooks.dots_carry_on(solver, stable, kissat.kissat_switch_search_mode)
        # This is undone too. Setting up the stable mode would change more than can be undone.
        kissat.kissat_set_option(solver, b"stable", 1)
    else:
        literals = sys.stdin.buffer.read()
        if proof_file:
            kissat.kissat_init_proof(solver, proof_file, binary)
        kissat.kissat_reserve(solver, min(variables, len(literals) // 4))
        hooks.dots_each(kissat.kissat_add, solver, literals, c_size_t(len(literals) // 4))
        del literals
    status: int = kissat.kissat_search(solver)
    if status == _SATISFIABLE:
        values = (kissat.kissat_value(solver, each) or -each for each in range(1, variables + 1))
        sys.stdout.buffer.write(array.array("i", values))
        sys.stdout.flush()
    elif proof_file:
        kissat.kissat_release_proof(solver)
        return status if hooks.dots_flush_proof() else 1
    return status


if __name__ == "__main__":
    os._exit(main())
