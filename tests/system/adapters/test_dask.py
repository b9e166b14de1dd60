"""Dask's graphs on `dots.Executor`, whose calls are reused whatever Dask names them."""

import pytest

import dots

GRAPHS = """
    import random, sys
    import dask, dask.array as da, dask.bag as db

    def step(*args, **kwargs):
        mark("ran")
        return args, kwargs

    def block(x):
        if x.size > 1:
            mark("ran")
        return x * SCALE

    def draw(_):
        return random.random()

    SCALE, later = int(sys.argv[1]), dask.delayed(step)
    a, b = later(1), later(SCALE)
    graphs = [
        later(a, b), later(b, a), later([a, {"k": (b, 3)}], by=b)[0], dask.delayed([a, b]).count(a),
        (da.arange(8, chunks=4).map_blocks(block, dtype=int) + 1).sum(),
        db.from_delayed([dask.delayed(list)(range(4))]).map(step).map(str).map(len).sum(),
    ]
    with dots.Executor(checkpoint=True) as executor:
        print(dask.compute(*graphs, scheduler=executor if sys.argv[2:] else "sync"))
        if sys.argv[2:]:
            random.seed(1)
            print(sorted(dask.compute(*map(dask.delayed(draw), [0, 0, 1]), scheduler=executor)))
"""


def test_a_rerun_reuses_all_and_an_edit_gives_what_dask_alone_gives(project):
    project.script(GRAPHS)
    first = project.run("app.py", 2, "on dots", PYTHONHASHSEED=1).out
    count = len(project.marks("ran"))
    assert project.run("app.py", 2, "on dots", PYTHONHASHSEED=2).out == first
    assert len(project.marks("ran")) == count
    assert len(set(eval(first.splitlines()[1]))) == 3
    edited = project.run("app.py", 3, "on dots").out.splitlines()[0]
    assert edited == project.run("app.py", 3).out.strip() != first.splitlines()[0]


def test_errors_batches_and_versions_work(cluster):
    import dask

    calls = [dask.delayed(each)(-1.5) for each in (lambda x: x, lambda x: -x, abs, int)]
    for options in {}, {"version": 1}:
        with dots.Executor(checkpoint=True, **options) as executor:
            assert dask.compute(*calls, scheduler=executor, chunksize=3) == (-1.5, 1.5, 1.5, -1)
            with pytest.raises(ZeroDivisionError):
                dask.delayed(divmod)(1, 0).compute(scheduler=executor)


@pytest.mark.slow
def test_shuffles_through_the_disk_and_random_arrays_stay_right(project):
    project.script("""
        import dask, dask.array as da, dask.bag as db, dask.dataframe as dd, pandas as pd

        def graphs():
            bags = [db.from_sequence([n, n + 1, n + 2] * 2, 2) for n in (0, 10)]
            tables = [pd.DataFrame({"k": [1, 2, 3, 4], x: range(4)}) for x in "ab"]
            left, right = (dd.from_pandas(each, 2) for each in tables)
            groups = [x.groupby(lambda n: n % 2, shuffle="disk") for x in bags]
            yield [x.map(lambda pair: sum(pair[1])).sum() for x in groups]
            merged = left.merge(right, on="k", shuffle_method="disk", broadcast=False)
            yield [merged.sum().sum()]
            yield [noise := da.random.default_rng(1).random(4, chunks=2).sum()]
            yield [noise]

        with dots.Executor(checkpoint=True) as executor:
            for scheduler in "sync", executor, executor:
                print([dask.compute(*each, scheduler=scheduler) for each in graphs()])
    """)
    lines = project.run().out.splitlines() + project.run().out.splitlines()
    assert lines == lines[:1] * 6
