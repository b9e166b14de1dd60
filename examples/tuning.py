"""An Optuna search that survives a kill, with no storage of Optuna's.

A seeded sampler that is told the same results in the same order asks for the same trials. So a
rerun gets the finished ones from the history, and goes on with the first that is new.
"""

import time

import optuna

import dots

ROUNDS, TRIALS_AT_ONCE = 6, 4  # A fixed number, since the trials depend on it.


@dots.fork
def loss(rate: float, depth: int) -> float:
    print("trying", rate, depth)
    time.sleep(0.1)  # The training.
    return (rate - 0.3) ** 2 + (depth - 5) ** 2 / 100


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1, constant_liar=True))
    for _ in range(ROUNDS):
        trials = [study.ask() for _ in range(TRIALS_AT_ONCE)]
        threads = [
            loss(x.suggest_float("rate", 0, 1), x.suggest_int("depth", 1, 9)) for x in trials
        ]
        for trial, result in zip(trials, dots.join(threads, return_exceptions=True), strict=True):
            if isinstance(result, Exception):
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                study.tell(trial, result)
    print("best", study.best_params)
