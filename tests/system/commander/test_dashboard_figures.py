"""The dashboard's figures, against what programs really did."""

import random
from collections import Counter

import pytest

from dashboards import Site
from support import wait_until

# Each call has arguments of its own, so none is shared. The same text runs as plain Python.
TREE = """
@fork
def leaf(n):
    if n % {fails} == 0:
        raise KeyError(n)
    return n

@fork
def passes_on(n):
    return join(leaf(n))

@fork
def node(low, high):
    if high - low > {width}:
        middle = (low + high) // 2
        return sum(join([node(low, middle), node(middle, high)]))
    total = 0
    for n in range(low, high):
        try:
            total += join(passes_on(n) if n % {passes} == 0 else leaf(n))
        except KeyError:
            pass
    return total

print(join(node(0, {size})))
"""


@pytest.fixture
def site(project):
    return Site(project.commander("--slots", 2))


def costs_of(site):
    return {x.removeprefix("app."): y for x, y in site.detail()["costs"]["functions"].items()}


def total_failures(site):
    return len((detail := site.detail())["failures"]) + detail["unshown_failures"]


def in_tree(branch, field):
    return branch[field] + sum(in_tree(each, field) for each in branch["below"].values())


@pytest.mark.sample(2)
@pytest.mark.parametrize("seed", range(8))
def test_calls_and_failures_are_those_of_plain_python(project, site, seed):
    rng, calls = random.Random(seed), Counter()
    size, fails = rng.choice([(4000, 100), (1000, 7), (60, 5)])
    text = TREE.format(size=size, fails=fails, width=rng.choice([1, 4]), passes=rng.choice([2, 9]))

    def counted(function):
        return lambda *args: (calls.update([function.__name__]), function(*args))[1]

    exec(text, {"fork": counted, "join": lambda x: x, "print": bool})
    project.script("from dots import fork, join\n" + text)
    project.run()
    costs, failed = costs_of(site), len(range(0, size, fails))
    assert {name: each["calls"] for name, each in costs.items()} == calls
    assert in_tree(site.detail()["costs"]["tree"], "calls") == calls.total()
    assert costs["leaf"]["failed"] == site.jobs()[0]["failed"] == total_failures(site) == failed


def test_an_inline_leaf_has_its_own_time(project, site):
    project.script("""
        @dots.fork
        def leaf(n):
            until = time.perf_counter() + 0.0002
            while time.perf_counter() < until:
                pass

        @dots.fork
        def node(low, high):
            middle = (low + high) // 2
            dots.join([node(low, middle), node(middle, high)] if low < middle else leaf(low))

        dots.join(node(0, 4000))
    """)
    project.run()
    assert costs_of(site)["leaf"]["own_s"] >= 4000 * 0.0002


@pytest.mark.sample(1)
@pytest.mark.parametrize("within", ["", "dots.join(dots.fork(run)())"])
def test_a_map_counts_each_call_once(project, site, within):
    project.script(f"""
        @dots.fork
        def item(n):
            return 1 / (n % 100)

        def run():
            list(item.map(range(12_000), return_exceptions=True))

        {within or "run()"}
    """)
    project.run()
    cost = costs_of(site)["item"]
    assert (cost["calls"], cost["failed"], total_failures(site)) == (12_000, 120, 120)


def test_each_failure_is_listed_with_what_tells_it_apart_and_with_its_fate(project, site):
    project.script("""
        @dots.fork(timeout=0.3)
        def late(config):
            time.sleep(60)

        @dots.fork
        def crash(config):
            os._exit(3)

        @dots.fork
        def bad(config):
            raise ValueError("bad")

        @dots.fork(retries=2)
        def flaky(config):
            mark("tried")
            assert marks("tried") > 2

        def config(n):
            return {"name": "x", "layers": [{"deep": [[0] * 20 + [n] + [0] * 20]}]}

        threads = [late(config(0)), late(config(1)), crash(config(0)), crash(config(1))]
        threads += [bad(config(n)) for n in range(36)]
        dots.join([*threads, flaky(config(0))], return_exceptions=True)
    """)
    project.run()
    detail, costs = site.detail(), costs_of(site)
    *final, cured = sorted(detail["failures"], key=lambda each: each["fate"] == "cured")
    assert (cured["tries"], detail["cured"], costs["flaky"]["calls"]) == (2, 1, 1)
    wanted = {"late": 2, "crash": 2, "bad": 36}
    assert (
        {x: costs[x]["calls"] for x in wanted} == {x: costs[x]["failed"] for x in wanted} == wanted
    )
    told = {
        (x["call"].partition("({")[0], x["differences"]["config['layers'][0]['deep'][0][20]"])
        for x in final
    }
    assert told == {(f"app.{x}", str(n)) for x in wanted for n in range(wanted[x])}
    assert {each["fate"] for each in final} == {"final"} and site.jobs()[0]["failed"] == 40


def test_a_light_call_that_times_out_has_had_its_time(project, site):
    project.script("""
        @dots.fork(timeout=0.3, cores=0)
        def late():
            time.sleep(60)

        dots.join(late(), return_exceptions=True)
    """)
    project.run()
    assert costs_of(site)["late"]["own_s"] >= 0.3


def test_a_function_that_never_started_has_no_reason(project, site):
    project.script("""
        dots.fork(abs, resources={"licence": 1})(1)
        dots.join(dots.fork(divmod)(1, 0))
    """)
    project.run(status=1)
    assert list(site.get("why", site.jobs()[0]["id"])) == ["builtins.divmod"]


def test_a_rerun_shows_the_work_that_it_takes_over(project, site):
    project.script("""
        @dots.fork
        def leaf(n):
            mark("leaf"), await_mark("go")

        @dots.fork
        def top():
            dots.join([leaf(1), leaf(2)]), dots.join(leaf(3))

        dots.join(top())
    """)
    killed = project.start()
    project.await_mark("leaf", 2)
    killed.kill()
    wait_until(lambda: site.jobs()[0]["ending"] == "killed")
    rerun = project.start()
    wait_until(lambda: site.detail()["taken_over"] == 3)
    wait_until(lambda: costs_of(site).get("leaf", {}).get("own_s", 0) > 0.5)
    assert (site.jobs()[0]["running"], site.jobs()[0]["waiting"]) == (3, 0)
    assert [x["state"] for x in site.detail()["tree"]["children"][0]["children"]] == ["running"] * 2
    project.mark("go")
    rerun.finish()
    [job] = [each for each in site.jobs() if each["ending"] == "finished"]
    costs = site.detail(job["id"])["costs"]["functions"]
    assert (job["finished"], job["reused"], costs["app.leaf"]["calls"]) == (4, 0, 3)
    whole_s = max(each["longest_s"] for each in project.report("history", "stats"))
    assert 0 < job["saved_s"] < whole_s - 0.4


@pytest.mark.sample(1)
@pytest.mark.parametrize("trial", ["inside(n)", "given(shared, n)"])
def test_a_shared_input_is_saved_once(project, site, trial):
    project.script(f"""
        @dots.fork
        def prepare():
            time.sleep(0.5)

        @dots.fork
        def inside(n):
            return dots.join(prepare())

        @dots.fork
        def given(data, n):
            return n

        shared = prepare() if "shared" in {trial!r} else None
        dots.join([{trial} for n in range(10)])
    """)
    project.run()
    computed_s = sum(each["own_s"] for each in costs_of(site).values())
    project.run()
    assert 0.5 <= site.jobs()[0]["saved_s"] <= computed_s + 0.01


def test_a_reason_is_there_from_the_start_and_outlasts_a_fresh_run(project, site):
    project.write("input.txt", "1")
    project.script("""
        @dots.fork
        def slow():
            number = int(open("input.txt").read())
            await_mark(f"go{marks('runs')}")
            return 1 / number

        dots.join(slow(), return_exceptions=True)
    """)
    reasons = {}

    def reason_while_running(**env):
        project.mark("runs")
        program = project.start(**env)
        wait_until(lambda: len(site.jobs()) > len(reasons))
        job = site.jobs()[0]["id"]
        reasons[job] = wait_until(lambda: site.get("why", job))["app.slow"]
        project.mark(f"go{len(reasons)}")
        program.finish()
        return reasons[job]

    assert reason_while_running() == "nothing of it was recorded"
    project.write("input.txt", "0")
    assert "input.txt changed" in reason_while_running()
    project.edit("app.py", "1 / number", "2 / number")
    assert "slow" in reason_while_running()
    assert "failed last time" in reason_while_running()
    assert "DOTS_FRESH" in reason_while_running(DOTS_FRESH="1")
    assert {job: site.get("why", job)["app.slow"] for job in reasons} == reasons


def test_a_lenient_join_counts_those_behind_a_slow_one(project, site):
    project.script("""
        @dots.fork(inline=False)
        def work(n):
            n or await_mark("go")

        dots.join([work(n) for n in range(20)], return_exceptions=True)
    """)
    project.start()
    wait_until(
        lambda: (
            [(x["done"], x["kind"]) for x in site.get("view")["progress"].values()]
            == [(19, "join")]
        )
    )


def test_the_timeline_leaves_pauses_empty(project, site):
    project.script("""
        quick, slow = dots.fork(abs), dots.fork(time.sleep)
        for n in range(4):
            dots.join(quick(n)), time.sleep(0.2), dots.join(slow(0.2 + n / 1000)), time.sleep(0.2)
    """)
    project.run()
    shown = Counter()
    for bars in site.get("view")["lanes"].values():
        for bar in bars:
            shown.update(bar["seconds"])
    costs = site.detail()["costs"]["functions"]
    assert shown == pytest.approx({x: y["own_s"] for x, y in costs.items()}, abs=0.05)
