"""Generated formulas, and checks of answers that share no code with the solver."""

import itertools
import random

from pysat.solvers import Minisat22


def random_3sat(variables, clauses, seed):
    generator = random.Random(seed)
    return [
        [each * generator.choice((1, -1)) for each in generator.sample(range(1, variables + 1), 3)]
        for _ in range(clauses)
    ]


def dimacs(clauses):
    variables = max((abs(literal) for clause in clauses for literal in clause), default=0)
    lines = [" ".join(map(str, [*clause, 0])) for clause in clauses]
    return "\n".join([f"p cnf {variables} {len(clauses)}", *lines, ""])


def brute_force(clauses, variables):
    return any(
        satisfies([sign * (n + 1) for n, sign in enumerate(signs)], clauses)
        for signs in itertools.product((1, -1), repeat=variables)
    )


def satisfies(model, clauses):
    true = set(model)
    return all(true.intersection(clause) for clause in clauses)


def refutes(lemmas, clauses):
    """Whether each lemma follows by unit propagation, up to the empty clause.

    MiniSat only propagates here. A literal that no clause is without keeps it from simplifying.
    """
    guard = 1 + max(abs(literal) for clause in [*clauses, [1]] for literal in clause)
    with Minisat22() as checker:
        for clause in clauses:
            checker.add_clause([*clause, -guard])
        for lemma in lemmas:
            consistent, _ = checker.propagate([*(-literal for literal in lemma), guard])
            if consistent:
                return False
            if not lemma:
                return True
            checker.add_clause([*lemma, -guard])
    return False


def read_proof(path):
    with open(path) as file:
        for line in file:
            *lemma, end = map(int, line.split())
            assert end == 0
            yield lemma
