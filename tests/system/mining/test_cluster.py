"""Mining as DOTS threads: the same answers, and a resume after a kill."""

import re

import pytest

from _dots_apps import head_start
from baskets import ALGORITHMS, brute_force, fimi, listed, random_baskets
from dots_mining import _parts, _rule_finding, mine, rules, sweep
from matrices import matrix
from support import wait_until

BASKETS = random_baskets(1500, 30, 5, seed=1, skew=0.7)


@matrix(algorithm=ALGORITHMS, target=["all", "closed", "maximal"])
def test_a_cluster_gives_the_same_list_in_the_same_order(cluster, monkeypatch, algorithm, target):
    query = {"min_count": 3, "target": target}
    alone = list(mine(BASKETS, algorithm=algorithm, **query))
    monkeypatch.setattr(head_start, "ALONE_S", 0)
    monkeypatch.setattr(_parts, "FIRST_WORK", 10_000)
    together = mine(BASKETS, algorithm=algorithm, **query)
    assert list(together) == alone and listed(together) == brute_force(BASKETS, **query)


@matrix(way=["search", "table", "itemsets", "sweep"])
def test_the_best_few_and_a_sweep_are_the_same_on_a_cluster(cluster, monkeypatch, way):
    monkeypatch.setattr(_parts, "FIRST_WORK", 50_000)
    monkeypatch.setattr(_rule_finding, "_PART_SPLITS", 5000)
    if way == "search":
        monkeypatch.setattr(_rule_finding, "_SPARSE_TABLE", (0, 0))

    def ask():
        if way in ("search", "table"):
            return list(rules(BASKETS, top=30, min_count=5, by="leverage"))
        return sweep(BASKETS) if way == "sweep" else list(mine(BASKETS, top=500))

    alone = ask()
    monkeypatch.setattr(head_start, "ALONE_S", 0)
    assert ask() == alone


# It takes small parts, and pauses after the twentieth.
PAUSING = """
from _dots_apps import head_start
from dots_mining import _cli, _parts, _search
head_start.ALONE_S, _parts.FIRST_WORK = 0, 2000
finished = _search.Search._finished

def pausing(*arguments):
    mark("part")
    if marks("part") == 20:
        await_mark("go")
    return finished(*arguments)

_search.Search._finished = pausing
sys.argv[1:1] = ["in.dat", "--min-count", "3", "-o", "out.dat"]
_cli.main()
"""


def written(project):
    lines = (project.folder / "out.dat").read_text().splitlines()
    rows = [list(map(int, re.findall(r"\d+", line))) for line in lines]
    assert len(rows) == len(set(lines))
    return {frozenset(row[:-1]): row[-1] for row in rows}


@pytest.mark.full
def test_a_killed_run_resumes_on_other_slots_but_not_with_other_data(project):
    project.write("in.dat", fimi(BASKETS)), project.script(PAUSING)
    first = project.start()
    project.await_mark("part", 20)
    first.kill()
    wait_until(lambda: not project.processes())
    assert not list(project.folder.glob("*out.dat"))
    reused = re.search(r"reused (\d+)", project.run("app.py", "--slots", 3).err)
    assert int(reused[1]) >= 20 and written(project) == brute_force(BASKETS, 3)
    (project.folder / ".dots").rename(project.folder / "moved")
    assert "reused" in project.run("app.py", "--dir", "moved").err
    (project.folder / "moved").rename(project.folder / ".dots")
    assert "reused" not in project.run("app.py", "--fresh").err
    project.write("in.dat", fimi(BASKETS[1:]))
    assert "reused" not in project.run().err
    assert written(project) == brute_force(BASKETS[1:], 3)


@pytest.mark.slow
def test_a_killed_search_for_the_best_rules_resumes(project):
    flags = '"--rules", "--top", "9", "--by", "leverage", "-o", "out.csv"'
    script = PAUSING.replace("_search.Search._finished", "_rule_search._Sizes._add")
    script = script.replace(
        "_search\n", "_rule_finding, _rule_search\n_rule_finding._SPARSE_TABLE = 0, 0\n", 1
    )
    project.write("in.dat", fimi(BASKETS)), project.script(script.replace('"-o", "out.dat"', flags))
    first = project.start()
    project.await_mark("part", 20)
    first.kill()
    wait_until(lambda: not project.processes())
    assert int(re.search(r"reused (\d+)", project.run("app.py", "--slots", 3).err)[1]) >= 20
    resumed = (project.folder / "out.csv").read_text()
    project.run("app.py", "--fresh")
    assert resumed == (project.folder / "out.csv").read_text() and resumed.count("\n") == 10


@pytest.mark.slow
def test_a_lost_worker_changes_nothing(project):
    project.write("in.dat", fimi(BASKETS)), project.script(PAUSING)
    project.commander()
    lost, _ = project.worker(), project.worker()
    program = project.start()
    project.await_mark("part", 20)
    lost.kill(), project.mark("go")
    program.finish()
    assert written(project) == brute_force(BASKETS, 3)
