"""What counts as a draw, and how seeds reach threads."""

import json
import re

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
    "copy.deepcopy(model.generator).random()",
    "np.random.Generator(np.random.PCG64().jumped()).random()",
    "(x := np.random.RandomState(1)).set_state(np.random.RandomState().get_state()) or x.rand()",
    "(own := np.random.RandomState(1)).seed() or own.rand()",
    "model.system.random()",
    "dots.join(dots.fork(lambda: [np.random.default_rng()])())[0].random()",
    "dots.join(dots.fork(lambda: [np.random.RandomState()])())[0].random()",
    "dots.join(dots.fork(lambda: [random.Random()])())[0].random()",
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
    "dots.join(dots.fork(lambda: 1)()) and bool(model.generator)",
    "np.random.Generator(np.random.PCG64(1).jumped(2)).random()",
    "(x := np.random.RandomState()).set_state(np.random.RandomState(1).get_state()) or x.rand()",
    "dots.join(dots.fork(lambda: [np.random.default_rng(1)])())[0].random()",
    "len(tempfile.TemporaryDirectory().name)",
    "str(__import__('sympy').expand('(x + 1)**3'))",
    "(state := np.random.get_state(), np.random.seed(1), np.random.set_state(state)) and 1",
]


def three_forks(project, expression):
    made = "generator = numpy.random.default_rng()\nsystem = random.SystemRandom()"
    project.write("model.py", f"import numpy, random\n{made}")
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
    assert second.err.count("\n") == 1 and re.search(r"app.call\S* \(unseeded", second.err)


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


@pytest.mark.slow
def test_an_initializers_seeds_give_each_call_its_own_numbers_on_any_slots(project):
    project.script("""
        import random, numpy as np

        def start():
            random.seed(1), np.random.seed(1)

        with dots.Executor(initializer=start) as pool:
            print(*pool.map(lambda _: random.random() + np.random.rand(), [0, 1, 2] * 4))
    """)
    outs = {project.run(DOTS_SLOTS=n).out for n in (1, 3)} | {project.run(DOTS_SERIAL=1).out}
    assert len(outs) == 1 and len(set(outs.pop().split())) == 12


def test_a_librarys_own_global_generator_travels(project):
    source = "import random as module\nrandom = module.Random()\nclass Fake:\n"
    source += "    def __init__(self): self.random = random"
    project.write("lib/site-packages/faker/__init__.py", "from faker.generator import *")
    project.write("lib/site-packages/faker/generator.py", source)
    project.env["PYTHONPATH"] = str(project.folder / "lib/site-packages")
    project.script("""
        import faker
        fake = faker.Fake()
        draw = lambda: fake.random.random()
        own = lambda: faker.random.seed(2) or draw()
        for call in lambda x: x(), lambda x: dots.join(dots.fork(x)()):
            faker.random.seed(1)
            print(call(draw), call(draw), draw(), call(own))
    """)
    plain, forked = project.run().out.splitlines()
    assert plain == forked


def test_a_parent_is_told_once_and_only_if_it_has_repeated_its_threads_numbers(project):
    project.script("""
        import random

        @dots.fork
        def parent(source, before, seeds):
            own = random if source == "module" else source
            own.seed(1)

            def trial(seed, given):
                its = given or random
                first = before and its.random()
                seeds and its.seed(seed)
                return first, seeds and its.random()

            trial.__qualname__ = f"{type(source).__name__}_{before}_{seeds}"
            given = None if own is random else own
            for _ in range(2):
                dots.join([dots.fork(trial)(own.random(), given) for _ in range(3)])

        for source in "module", random.Random(0):
            dots.join([parent(source, before, seeds) for before in (0, 1) for seeds in (0, 1)])
    """)
    told = re.findall(r"(\w+) and its parent have drawn the same", project.run().err)
    assert sorted(told) == ["Random_1_0", "Random_1_1", "str_1_0", "str_1_1"]


@pytest.mark.parametrize(("condition", "status"), [("rng is None", 1), ("n >= 0", 0)])
def test_a_generator_that_each_thread_would_make_anew_is_refused(project, condition, status):
    project.script(f"""
        import random
        rng = None

        @dots.fork
        def draw(n):
            global rng
            if {condition}:
                rng = random.Random(1)
            return rng.random()

        dots.join([draw(n) for n in range(4)])
    """)
    assert ("would seed `rng` anew" in project.run(status=status).err) == bool(status)


@pytest.mark.sample(1)
@pytest.mark.parametrize("start", ["walk()", "dots.join(dots.fork(walk)())"])
def test_a_checkpoint_holds_the_generators_in_its_functions_variables(project, start):
    project.script(f"""
        import numpy as np

        def walk():
            rng = np.random.default_rng(1)
            drawn = dots.state([])
            while len(drawn) < 6:
                drawn.append(rng.random())
                dots.checkpoint()
                mark("steps")
                assert marks("steps") != 3
            return drawn

        print({start} == np.random.default_rng(1).random(6).tolist())
    """)
    project.run(status=1)
    assert project.run().out == "True\n" and len(project.marks("steps")) == 6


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


def test_equal_forks_that_return_a_temporary_folder_get_one_each(project):
    project.script("""
        import tempfile

        @dots.fork
        def scratch(keep):
            with tempfile.TemporaryDirectory():
                mark("call")
            return tempfile.mkdtemp(dir=".") if keep else None

        print(len(set(dots.join([scratch(True), scratch(True)]))), dots.join(scratch(False)))
        dots.join(scratch(False))
    """)
    assert project.run().out == project.run().out == "2 None\n"
    assert len(project.marks("call")) == 3 + 2
