"""Generated formulas, and checks of answers that share no code with the solver."""

import itertools
import random
import re
from pathlib import Path

import dratify
from pysat.formula import WCNF
from pysat.solvers import Minisat22


def random_3sat(variables, clauses, seed):
    generator = random.Random(seed)
    return [
        [each * generator.choice((1, -1)) for each in generator.sample(range(1, variables + 1), 3)]
        for _ in range(clauses)
    ]


def random_wcnf(variables, seed, heaviest=5, wishes=3):
    formula, chance = WCNF(), random.Random(seed)
    formula.extend(random_3sat(variables, 3 * variables, seed))
    for clause in random_3sat(variables, wishes * variables, seed + 1):
        formula.append(clause[: chance.randint(1, 3)], weight=chance.randint(1, heaviest))
    return formula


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
    """Whether each lemma follows by unit propagation, or is blocked, up to the empty clause.

    MiniSat only propagates here. A literal that no clause is without keeps it from simplifying.
    """
    clauses, lemmas = list(clauses), list(lemmas)
    guard = 1 + max(abs(literal) for clause in [*clauses, *lemmas, [1]] for literal in clause)
    with Minisat22() as checker:

        def follows(clause):
            return not checker.propagate([*(-literal for literal in clause), guard])[0]

        for clause in clauses:
            checker.add_clause([*clause, -guard])
        for lemma in lemmas:
            if not follows(lemma):
                others = [each for each in clauses if lemma and -lemma[0] in each]
                rests = ([x for x in each if x != -lemma[0]] for each in others)
                if not (lemma and all(follows(lemma + each) for each in rests)):
                    return False
            if not lemma:
                return True
            checker.add_clause([*lemma, -guard]), clauses.append(lemma)
    return False


def refutes_with_deletions(text, clauses):
    """Slower than `refutes`, but a deleted clause is gone for the later lemmas."""
    return dratify.check_proof(dratify.parse_dimacs(dimacs(clauses)), text).ok


def read_proof(path, *, binary=False):
    return lemmas_of(Path(path).read_bytes(), binary=binary)


def lemmas_of(proof, *, binary=False):
    """Without the deletions."""
    for step in proof.split(b"\0")[:-1] if binary else proof.splitlines():
        if binary:
            assert step[0] in b"ad"
            groups = re.findall(rb"[\x80-\xff]*[\0-\x7f]", step[1:])
            numbers = [sum((x & 127) << 7 * n for n, x in enumerate(each)) for each in groups]
            lemma = [(each >> 1) * (-1) ** (each & 1) for each in numbers]
        else:
            *lemma, end = map(int, step.removeprefix(b"d").split())
            assert end == 0
        if not step.startswith(b"d"):
            yield lemma
