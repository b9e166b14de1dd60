"""Fits a line by Metropolis sampling: `python mcmc.py 100000`. It needs numba and SciPy.

Kill it and run it again: each chain carries on, and ends where an undisturbed one would.
"""

import sys

import numba
import numpy as np
from scipy import stats

import dots

X = np.linspace(0, 1, 200)
Y = 2 * X - 1 + np.random.default_rng(0).normal(0, 0.3, len(X))
PRIOR = stats.norm(0, 10)


@numba.njit
def log_likelihood(slope: float, offset: float) -> float:
    return -0.5 * np.sum(((Y - slope * X - offset) / 0.3) ** 2)


def log_posterior(point: np.ndarray) -> float:
    return log_likelihood(*point) + PRIOR.logpdf(point).sum()


@dots.fork
def chain(seed: int, steps: int) -> np.ndarray:
    s = dots.state({"step": 0, "at": np.zeros(2), "sum": 0, "rng": np.random.default_rng(seed)})
    if s["step"]:
        print(f"chain {seed} carries on from step {s['step']:,}", file=sys.stderr)
    height = log_posterior(s["at"])
    while s["step"] < steps:
        proposal = s["at"] + s["rng"].normal(0, 0.05, 2)
        if np.log(s["rng"].random()) < (there := log_posterior(proposal)) - height:
            s["at"], height = proposal, there
        s["step"] += 1
        if s["step"] > steps // 2:  # The first half is burn-in.
            s["sum"] += s["at"]
        dots.checkpoint(every=1.0)
    return s["sum"] / (steps - steps // 2)


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20_000
slope, offset = np.mean(dots.join([chain(seed, steps) for seed in range(4)]), axis=0)
print(f"slope {slope}, offset {offset}")
