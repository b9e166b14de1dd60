"""Unseeded programs that are written as for a process pool are right, and resume after a kill."""

import json

import pytest

from support import wait_until

HEAD = """
    import json, random, warnings
    import numpy as np

    def pause():
        mark("calls")
        if marks("calls") > {count} // 2 and not marks("resumed"):
            mark("stuck"), await_mark("never")
"""
ESTIMATE = """
    def hits(count):
        pause()
        return sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(count))

    found = 4 * np.array(list(dots.fork(hits).map([5000] * 200))) / 5000
    print(json.dumps([found.mean(), found.std()]))
"""
BOOTSTRAP = """
    def resampled_mean(data):
        pause()
        return np.random.choice(data, len(data)).mean()

    with dots.Executor(checkpoint=True) as pool:
        found = np.array(list(pool.map(resampled_mean, [np.arange(100.0)] * 400)))
    print(json.dumps([found.mean(), found.std()]))
"""
ENSEMBLE = """
    import joblib
    from sklearn.ensemble import VotingRegressor
    from sklearn.tree import ExtraTreeRegressor

    class Member(ExtraTreeRegressor):
        def fit(self, x, y):
            pause()
            return super().fit(x, y)

    dots.register_joblib()
    x = np.linspace(0, 1, 50)[:, None]
    members = [(str(n), Member(max_depth=1)) for n in range(100)]
    with joblib.parallel_config(backend="dots", checkpoint=True):
        fitted = VotingRegressor(members, n_jobs=2).fit(x, x[:, 0])
    found = np.array([each.tree_.threshold[0] for each in fitted.estimators_])
    assert len(set(found)) == 100
    print(json.dumps([found.mean(), found.std()]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "count", "mean", "deviation"),
    [
        (ESTIMATE, 200, 3.14159, 0.02322),
        (BOOTSTRAP, 400, 49.5, 2.887),
        (ENSEMBLE, 100, 0.5, 0.2887),
    ],
    ids=["estimate", "bootstrap", "ensemble"],
)
def test_it_is_right_after_a_kill_with_no_warning(project, program, count, mean, deviation):
    project.script(HEAD.format(count=count) + program)
    killed = project.start("-W", "error", "app.py")
    project.await_mark("stuck", 2)
    finished = len(project.marks("calls")) - 2
    wait_until(lambda: sum(x["results"] for x in project.report("history", "stats")) >= finished)
    killed.kill()
    wait_until(lambda: not project.slots())
    project.mark("resumed")
    found = json.loads(project.run("-W", "error", "app.py").out)
    # The programs must be unseeded, so the bounds are those of seven standard errors.
    assert abs(found[0] - mean) < 7 * deviation / count**0.5
    assert abs(found[1] / deviation - 1) < 7 / (2 * count) ** 0.5
    assert len(project.marks("calls")) == count + 2
