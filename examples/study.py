"""A sweep as a pipeline: `dots-commander submit study.py`, and later `python study.py --table`.

The table can be read from any shell, while the job runs or after it.
"""

import sys
import time

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import dots

Array = NDArray[np.float64]


@dots.fork(memory="200MB")
def load(seed: int) -> Array:
    """Noisy samples of a line in 30 dimensions. The last column is the one to predict."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(2000, 30))
    return np.c_[inputs, inputs @ np.linspace(-1, 1, 30) + random.normal(size=2000)]


@dots.fork(cores=2, memory="200MB")
def fit(train: Array, test: Array, penalty: float) -> float:
    """The error of a ridge regression."""
    time.sleep(0.2)  # A real fit takes longer.
    x, y = train[:, :-1], train[:, -1]
    weights = np.linalg.solve(x.T @ x + penalty * np.eye(30), x.T @ y)
    return float(np.mean((test[:, :-1] @ weights - test[:, -1]) ** 2))


@dots.fork
def report(errors: dict[float, float]) -> str:
    best = min(errors, key=errors.__getitem__)
    return f"The best penalty is {best:g}, with an error of {errors[best]:.2f}."


if __name__ == "__main__":
    if "--table" in sys.argv:
        print(pd.DataFrame(dots.history(fit)).to_string())
    else:
        train, test = load(1), load(2)  # Threads. Their values never reach this program.
        errors = {2.0**power: fit(train, test, 2.0**power) for power in range(12)}
        print(dots.join(report(errors)))
