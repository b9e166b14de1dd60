"""Fault-tolerant FP-growth on a DOTS gang. Every failure really kills a slot."""

import gzip
import json
import re

import pytest

import dots
from baskets import brute_force, fimi, listed
from dots_mining import InputError, TooLarge, count, mine, read
from dots_mining._options import Options
from dots_mining._ranks import blocks
from drills import BASKETS, EXPECTED, FAILURES, LEAST, MODES
from matrices import matrix
from support import BIN, wait_until


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "in.dat").write_text(fimi(BASKETS))
    with dots.local(slots=4, dir=folder / "state"):
        yield folder / "in.dat"


def numbered(itemsets):
    return {frozenset(map(int, items)): count for items, count in listed(itemsets).items()}


@pytest.mark.sample(4)
@matrix(mode=MODES, name=FAILURES)
def test_losing_ranks_changes_nothing_and_is_reported(path, caplog, mode, name):
    failures, said = FAILURES[name]
    found = mine(path, min_count=LEAST, fault_tolerance=mode, inject_failure=failures)
    assert numbered(found) == EXPECTED and found.summary.transactions == len(BASKETS)
    assert all(each in caplog.text for each in said), caplog.text


@pytest.mark.parametrize(
    ("mode", "sources"),
    [
        ("none", ["from the input"]),
        ("dft", ["as a tree from stable storage", "from the input"]),
        ("smft", ["as a tree from a neighbour's memory", "unprocessed from a neighbour's memory"]),
    ],
)
def test_each_mode_recovers_from_its_own_place(path, caplog, mode, sources):
    count(path, min_count=LEAST, fault_tolerance=mode, inject_failure=0.8)
    total, parts = re.search(r"recovered (\d+) baskets \((.*)\)", caplog.text).groups()
    counts, places = zip(*(each.split(" ", 1) for each in parts.split(", ")), strict=True)
    assert list(places) == sources and sum(map(int, counts)) == int(total)


@matrix(ranks=[1, 2, 3], target=["all", "closed", "maximal"])
def test_an_undisturbed_run_gives_the_usual_list_in_the_usual_order(path, caplog, ranks, target):
    query = {"min_count": LEAST, "target": target, "algorithm": "fpgrowth", "min_size": 2}
    usual, found = mine(path, **query), mine(path, fault_tolerance="amft", ranks=ranks, **query)
    assert listed(found) == listed(usual) and found.summary == usual.summary
    assert set(found.rules(0.5)) == set(usual.rules(0.5)) != set() and not caplog.text


@pytest.mark.parametrize("data", [[], [[]], [["a"]], [["a", "b"]] * 3, [["a"], ["b"], []] * 50])
def test_tiny_data_from_python_survives_too(path, data):
    found = mine(data, min_count=1, fault_tolerance="amft", inject_failure="0.5:build:0")
    assert listed(found) == brute_force(data, 1) and found.summary.transactions == len(data)


def test_what_cannot_be_done_is_refused(path):
    with pytest.raises(dots.DotsError, match="gang of 5"):
        count(path, min_count=LEAST, fault_tolerance="amft", ranks=5)
    with pytest.raises(TooLarge, match="over the limit of 10"):
        mine(path, min_count=LEAST, fault_tolerance="amft", max_results=10)
    for options, message in [
        ({"fault_tolerance": "yes"}, "one of none"),
        ({"inject_failure": 0.5}, "need fault_tolerance"),
        ({"fault_tolerance": "dft", "inject_failure": 2}, "fraction"),
        ({"fault_tolerance": "dft", "inject_failure": "0:nap"}, "phase"),
        ({"fault_tolerance": "dft", "inject_failure": "0:read:4"}, "from 0 to 3"),
        ({"fault_tolerance": "dft", "inject_failure": 0, "ranks": 1}, "leave none"),
    ]:
        with pytest.raises(ValueError, match=message):
            count(path, min_count=LEAST, **options)


def test_a_fault_deep_in_the_file_ends_all_ranks_with_its_cause(path):
    bad = path.with_name("bad.dat")
    bad.write_bytes(fimi(BASKETS * 4).encode() + b"1 \xff\n")
    with pytest.raises(InputError, match="not UTF-8"):
        count(bad, min_count=LEAST, fault_tolerance="smft")


FILES = {
    "a.dat": ("# Note\n1 2\r\n\n3\n" + "1 22 333\n" * 30 + "4", blocks.FileBlocks),
    "a.dat.gz": ("1 2\n" * 50 + "7 " * 200, blocks.FileBlocks),
    "a.csv": ('\ufefftea,"jam, red"\n,\nBZh91,tea,\ntea\n' * 9, blocks.FileBlocks),
    "quoted.csv": ('tea,"a\nb",jam\ntea\n' * 9, blocks.BasketBlocks),
    "hinted.csv": ("sep=;\ntea;jam\ntea\n", blocks.BasketBlocks),
    "long.csv": ("order,item\n1,tea\n2,tea\n1,jam\n", blocks.BasketBlocks),
    "spmf.txt": ("@ITEM=1=tea\n1 2\n1\n", blocks.BasketBlocks),
    "empty.dat": ("", blocks.FileBlocks),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("pieces", [1, 7, 500])
def test_blocks_hold_each_basket_once(tmp_path, name, pieces):
    text, kind = FILES[name]
    (tmp_path / name).write_bytes((gzip.compress if ".gz" in name else bytes)(text.encode()))
    source, layout = blocks.cut(tmp_path / name, Options())
    alone = [
        basket for at in range(pieces) for each in source.read([at], pieces) for basket in each
    ]
    in_turn = [basket for each in source.read(range(pieces), pieces) for basket in each]
    whole = read(tmp_path / name)
    assert alone == in_turn == list(whole) and layout == whole.layout and type(source) is kind


# Each slot pauses when it has built half of its share.
PAUSING = """
import os, time
from dots_mining._ranks.drills import Drill

def reached(self, phase, done=1, whole=1):
    if phase == "build" and done > whole / 2 and not os.path.exists(os.environ["MARKS"] + "/go"):
        with open(os.environ["MARKS"] + "/half", "a") as file:
            file.write("0\\n")
        while not os.path.exists(os.environ["MARKS"] + "/go"):
            time.sleep(0.01)

Drill.reached = reached
from dots._worker.cli import main
main()
"""


def pausing_worker(project):
    worker = project.start("-c", PAUSING, "join", "--slots", 2)
    wait_until(lambda: "joined" in worker.err)
    return worker


def dots_mine(project, mode):
    project.write("in.dat", fimi(BASKETS))
    options = "--min-count", LEAST, "--summary", "--fault-tolerance", mode
    return project.spawn(BIN / "dots-mine", "in.dat", *options)


@pytest.mark.slow
def test_losing_a_whole_worker_changes_nothing(project):
    project.commander()
    lost, _ = pausing_worker(project), pausing_worker(project)
    run = dots_mine(project, "amft")
    project.await_mark("half", 4)
    lost.kill()
    wait_until(lambda: len(project.slots()) == 2 and len(project.supervisors()) == 1)
    project.mark("go")
    assert json.loads(run.finish().out)["support_sum"] == sum(EXPECTED.values())
    assert re.search(r"Lost rank \d and rank \d while building", run.err)


@pytest.mark.slow
@matrix(killed=["program", "commander"], quick=1)
def test_saved_trees_outlive_every_rank(project, killed):
    commander, _ = project.commander(), pausing_worker(project)
    run = dots_mine(project, "dft")
    project.await_mark("half", 2)
    if killed == "program":
        run.kill()
    commander.kill(), project.commander(), project.mark("go")
    run = dots_mine(project, "dft") if killed == "program" else run
    assert json.loads(run.finish().out)["support_sum"] == sum(EXPECTED.values())
    assert int(re.search(r"Resumed (\d+) of 40 blocks from stable storage", run.err)[1]) >= 20
    assert "Resumed" not in dots_mine(project, "dft").finish().err
