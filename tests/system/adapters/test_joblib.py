"""The joblib backend."""

import re

import joblib
import numpy as np
import pytest

import dots
from support import ROOT, wait_until


def square(tally, n):
    tally.add()
    return 1 // (n + 1) * 0 + n * n


def run(tally, numbers, options, **parallel):
    dots.register_joblib()
    with joblib.parallel_config(backend="dots", **options):
        return list(joblib.Parallel(**parallel)(joblib.delayed(square)(tally, n) for n in numbers))


def test_keys_are_for_each_call_whatever_the_batches(cluster, tally):
    squares, recorded = [n * n for n in range(30)], {"checkpoint": True}
    assert run(tally, range(20), recorded, batch_size=7) == squares[:20]
    assert run(tally, range(30), recorded, batch_size=4, return_as="generator") == squares
    assert run(tally, range(30), recorded) == squares and tally.count() == 30
    assert run(tally, [1, 1], {}) == [1, 1] and tally.count() == 32


def test_an_error_arrives_and_the_backend_stays_usable(cluster, tally):
    with pytest.raises(ZeroDivisionError):
        run(tally, range(-1, 50), {})
    assert run(tally, [3], {}, n_jobs=4) == [9]


@pytest.mark.full
def test_a_killed_grid_search_makes_only_its_unfinished_fits(project):
    def recorded():
        return sum(each["results"] for each in project.report("history", "stats"))

    # The example, held back after twenty of its sixty fits.
    project.script(f"""
        from dots._adapters.joblib_backend import DotsBackend
        retrieve = DotsBackend.retrieve_result_callback
        def held_back(self, out):
            mark("fit"), marks("fit") == 20 and await_mark("never")
            return retrieve(self, out)
        DotsBackend.retrieve_result_callback = held_back
        exec(open({str(ROOT / "examples" / "grid_search.py")!r}).read())
    """)
    first = project.start()
    project.await_mark("fit", 20)
    first.kill()
    wait_until(lambda: not project.processes())
    done = recorded()
    rerun = project.run(ROOT / "examples" / "grid_search.py")
    assert rerun.out == "{'C': 1, 'gamma': 0.001} 0.972\n"
    assert 20 <= done == int(re.search(r"reused (\d+)", rerun.err)[1]) < 60
    assert project.report("jobs")[0]["finished"] == 60 - done and recorded() == 60


def test_a_failed_call_leaves_nothing_for_the_next(cluster, tally):
    dots.register_joblib()
    with joblib.parallel_config(backend="dots"), joblib.Parallel() as parallel:
        for _ in range(15):
            with pytest.raises(ZeroDivisionError):
                parallel(joblib.delayed(square)(tally, n) for n in [*range(9), -1, *range(30)])
            assert parallel(joblib.delayed(abs)(n) for n in (-7, -8)) == [7, 8]


def test_writes_to_a_memmap_land_in_its_file(cluster, tmp_path):
    dots.register_joblib()
    output = np.memmap(tmp_path / "output", mode="w+", shape=(2, 4))
    with joblib.parallel_config(backend="dots"):
        joblib.Parallel()(joblib.delayed(np.put)(output[1], n, n + 1) for n in range(4))
    assert output.tolist() == [[0, 0, 0, 0], [1, 2, 3, 4]]
    with joblib.parallel_config(backend="dots", checkpoint=True):
        joblib.Parallel()(joblib.delayed(np.put)(output, n, 9) for n in range(4))
    assert output[0].tolist() == [9] * 4
