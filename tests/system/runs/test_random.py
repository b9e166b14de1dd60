"""What counts as a draw, and how seeds reach threads."""

import json

import pytest

from support import wait_until

pytestmark = pytest.mark.usefixtures("standing")

DRAWS = [
    "random.random()",
    "np.random.normal()",
    "np.random.default_rng().random()",
    "np.random.RandomState().rand()",
    "np.random.Generator(np.random.Philox()).random()",
    "np.random.seed() or np.random.rand()",
    "random.Random().random()",
    "random.SystemRandom().random()",
    "os.urandom(8).hex()",
    "secrets.token_hex()",
    "str(uuid.uuid4())",
    "model.generator.random()",
    "copy.deepcopy(np.random.default_rng()).random()",
    "getattr(sys.modules['ran' + 'dom'], 'random')()",
    "pd.Series(range(10**6)).sample(2).sum()",
    "__import__('scipy.stats').stats.norm.rvs()",
    "installed.draw()",
]
NO_DRAWS = [
    "random.Random(1).random()",
    "np.random.RandomState(1).rand()",
    "np.random.default_rng(1).random()",
    "random.seed(1) or random.random()",
    "np.random.seed(1) or np.random.rand()",
    "copy.deepcopy(np.random.default_rng(1)).random()",
    "bool(np.random.default_rng())",
    "bool(model.generator)",
    "len(tempfile.TemporaryDirectory().name)",
    "str(__import__('sympy').expand('(x + 1)**3'))",
    "(state := np.random.get_state(), np.random.seed(1), np.random.set_state(state)) and 1",
]


def three_forks(project, expression):
    project.write("model.py", "import numpy\ngenerator = numpy.random.default_rng()")
    library = "lib/site-packages/installed.py"
    project.write(library, "import random\n_own = random.Random()\ndraw = lambda: _own.random()")
    project.env["PYTHONPATH"] = str((project.folder / library).parent)
    project.script(f"""
        import copy, random, secrets, tempfile, uuid, installed, model, numpy as np
        {"import pandas as pd" * ("pd." in expression)}

        @dots.fork
        def call():
            mark("ran")
            return {expression}

        print(*dots.join([call() for _ in range(3)]))
    """)
    return project.run(), project.run()


@pytest.mark.sample(3)
@pytest.mark.parametrize("expression", DRAWS)
def test_equal_forks_that_draw_are_separate_samples_in_each_run(project, expression):
    first, second = three_forks(project, expression)
    assert len({*first.out.split(), *second.out.split()}) == 6
    assert second.err.count("\n") == 1 and "app.call (unseeded random numbers)" in second.err


@pytest.mark.sample(2)
@pytest.mark.parametrize("expression", NO_DRAWS)
def test_what_draws_nothing_unseeded_is_shared_and_reused(project, expression):
    first, second = three_forks(project, expression)
    assert first.out == second.out and len(project.marks("ran")) == 1
    assert "live" not in first.err


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "make", ["random.Random", "np.random.default_rng", "np.random.RandomState"]
)
@pytest.mark.parametrize("uses", ["installed.made.random()", "installed.cached().random()"])
def test_a_seeded_generator_that_outlasts_its_call_gives_no_lasting_result(project, make, uses):
    library = "lib/site-packages/installed.py"
    lines = "import functools, random, numpy as np", f"made = {make}(1)"
    project.write(library, "\n".join([*lines, f"cached = functools.cache(lambda: {make}(1))"]))
    project.env["PYTHONPATH"] = str((project.folder / library).parent)
    project.script(f"""
        import installed, random, numpy as np

        @dots.fork
        def call(n):
            mark("shared")
            return {uses}

        @dots.fork
        def private(n):
            mark("private")
            return (own := {make}(n)).random(), own

        with dots.local(slots=1):
            print(len({{dots.join(call(n)) for n in range(3)}}), len(list(private.map(range(40)))))
    """)
    assert project.run().out == "3 40\n"
    project.run()
    assert len(project.marks("shared")) >= 4
    assert len(project.marks("private")) == 40


@pytest.mark.slow
def test_a_generator_that_dots_cannot_see_is_judged_by_the_code(project):
    project.script("""
        import numba, numpy as np, polars as pl

        @numba.njit
        def compiled():
            return np.random.rand()

        calls = lambda: compiled(), lambda: pl.Series(range(10**6)).sample(2).sum()
        print(len({x for each in calls for x in dots.join([dots.fork(each)() for _ in "abc"])}))
    """)
    assert project.run().out == "6\n"


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "start",
    [
        "import random; random.seed(SEED); import dots",
        "import random; random.seed(str(SEED)); random.random(); import dots",
        "from random import seed as start; import dots; start(SEED)",
        "import numpy; numpy.random.seed(SEED); import dots",
        "from numpy.random import seed; import dots; seed(SEED)",
        "import dots, numpy; numpy.random.set_state(numpy.random.RandomState(SEED).get_state())",
    ],
)
def test_a_seed_reaches_the_threads_however_it_is_set(project, start):
    draw = "numpy.random.rand()" if "numpy" in start else "random.random()"
    text = f"import os\nSEED = int(os.environ['SEED'])\n{start}\nimport numpy, random\nprint({{}})"
    project.write("plain.py", text.format(draw))
    project.write("app.py", text.format(f"dots.join(dots.fork(lambda: {draw})())"))
    for seed in (1, 2):
        assert project.run(SEED=seed).out == project.run("plain.py", SEED=seed).out
    assert "the seed of its random" in " ".join(project.control("history", "why").out.split())
    assert "reused 1 result" in project.run(SEED=1).err


def test_code_that_draws_nothing_keeps_its_sharing_whatever_the_seed(project):
    project.script("""
        import random
        generator = random.Random()

        @dots.fork
        def fib(n):
            mark("ran")
            noise = random.random() + generator.random() if n < 0 else 0
            return n + noise if n < 2 else sum(dots.join([fib(n - 1), fib(n - 2)]))

        random.seed(sys.argv[1])
        print(dots.join(fib(80)))
    """)
    assert project.run("app.py", 1).out == project.run("app.py", 2).out == "23416728348467685\n"
    assert len(project.marks("ran")) == 81


def test_equal_forks_part_at_the_first_draw(project):
    project.script("""
        import random

        @dots.fork
        def meet():
            number = random.random()
            mark("here"), await_mark("here", 2)
            return number

        print(len(set(dots.join([meet(), meet()]))))
    """)
    assert project.run().out == "2\n"


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "given", ["np.random.default_rng().spawn(4)", "np.random.SeedSequence().spawn(4)", "[rng] * 4"]
)
def test_unseeded_arguments_resume_and_are_drawn_anew_in_the_next_run(project, given):
    project.script(f"""
        import numpy as np
        rng = np.random.default_rng()
        draw = dots.fork(lambda seed: np.random.default_rng(seed).random())
        print(*draw.map({given}))
        sys.exit(int(sys.stdin.read()))
    """)
    failed, resumed, later = (project.run(stdin=str(x), status=x).out for x in (1, 0, 0))
    assert failed == resumed and len({*resumed.split(), *later.split()}) == 8


@pytest.mark.slow
def test_joblib_gives_the_same_seeded_numbers_on_any_slots(project):
    project.script("""
        import joblib, numpy as np
        dots.register_joblib()
        np.random.seed(0)
        draw = lambda x: x + np.random.rand()
        with joblib.parallel_config(backend="dots"):
            print(*joblib.Parallel()(joblib.delayed(draw)(np.random.rand()) for _ in range(60)))
        print(np.random.rand())
    """)
    outs = {project.run(DOTS_SLOTS=n).out for n in (1, 4)} | {project.run(DOTS_SERIAL=1).out}
    assert len(outs) == 1 and len(set(outs.pop().split())) == 61


CHAINS = """
    import json, random, numpy as np
    noise = np.random.default_rng(2)

    @dots.fork
    def proposal(x):
        return random.random() + noise.random()

    def walk(given):
        s = dots.state({{"step": 0, "x": 0.0, "given": given}})
        for moved in {moves}:
            s["x"] += moved + random.gauss(0, 1) + np.random.rand() + s["given"].random()
            s["step"] += 1
            dots.checkpoint()
            mark("steps")
            if s["step"] == 3 and marks("stop") == 1:
                mark("stuck"), await_mark("never")
        return s["x"] + noise.random()

    random.seed(1), np.random.seed(1)
    given = np.random.default_rng(3)
    print(json.dumps([{start}, random.random()]))
"""


@pytest.mark.sample(1)
@pytest.mark.parametrize(
    "start",
    ["dots.join([dots.fork(walk)(given) for _ in 'ab']), given.random()", "walk(given)"],
    ids=["threads", "program"],
)
@pytest.mark.parametrize(
    "moves",
    [
        "(dots.join(proposal(0)) for _ in range(s['step'], 6))",
        "proposal.map([0] * (6 - s['step']))",
        "map(dots.join, [proposal(n) for n in range(s['step'], 6)])",
    ],
    ids=["one by one", "map", "list"],
)
def test_a_resumed_chain_equals_an_undisturbed_one(project, start, moves):
    project.script(CHAINS.format(start=start, moves=moves))
    expected = json.loads(project.run(DOTS_SERIAL=1).out)
    steps = len(project.marks("steps"))
    project.mark("stop")
    killed = project.start(DOTS_SLOTS=3)
    project.await_mark("stuck")
    killed.kill()
    wait_until(lambda: not project.slots())
    project.mark("stop")
    assert json.loads(project.run().out) == expected
    assert len(project.marks("steps")) <= 2 * steps + 1
    assert not any(x["checkpoints"] for x in project.report("history", "stats"))
