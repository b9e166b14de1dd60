"""A parallel SAT and MaxSAT solver that resumes after a crash. Its command is `dots-sat`."""

from dots_sat import _libraries  # noqa: F401 - First, to say if the extra is missing.
from dots_sat._dimacs import HeaderWarning, read
from dots_sat._formula import FormulaError
from dots_sat._models import count, models
from dots_sat._optimize import Solution, optimize
from dots_sat._solve import Answer, solve
from dots_sat._solver import Solver

__all__ = [
    "Answer",
    "FormulaError",
    "HeaderWarning",
    "Solution",
    "Solver",
    "count",
    "models",
    "optimize",
    "read",
    "solve",
]
