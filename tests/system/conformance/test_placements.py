"""Generated programs whose quick calls now and then do something rare.

Each call reports the process that it finds. The oracle makes each call in a copy of a plain Python
process. Each call also prints once, so that one which runs twice is seen.
"""

import random
import shutil
from collections import Counter

import pytest

from matrices import matrix
from support import INLINE, LONG

RARE = {
    "appends": 'print(n, file=open(f"rows{n}.csv", "a"))',
    "reads": 'more = open("data.txt").read()',
    "changes a global": "changed(TABLE, n)",
    "changes an instance": "SETTINGS.__dict__.update(scale=n)",
    "adds to a class": '(lambda kind: setattr(kind, "extra", n))(type(SETTINGS))',
    "changes the folder": 'os.chdir("/")',
    "sets a variable": 'os.environ["RARE"] = "1"',
    "sets the precision": "decimal.getcontext().prec = 3",
    "lowers the limit": "sys.setrecursionlimit(500)",
    "measures the stack": "more = room() > 900",
    "raises": "raise ValueError(n)",
    "sleeps": "time.sleep(0.08)",
    "holds the GIL": "ctypes.PyDLL(None).usleep(700_000)",
    "returns much": 'more = "x" * 300_000',
    "returns an instance": "more = Settings(n)",
    "forks": "more = join(double(n))",
    "forks unrecorded": "more = join(unrecorded(n))",
    "passes a thread": "more = join(double(double(n)))",
    "has state": "more = counted(n)",
    "uses the cache": 'cache()["last"] = n',
    "starts an OS thread": "more = in_os_thread(n)",
}

PROGRAM = """
import ctypes, dataclasses, decimal, pickle, threading, zlib

if PLAIN := bool(os.environ.get("PLAIN")):
    fork = lambda function, **_: function
    join, cache, state, checkpoint = (lambda x: x), dict, (lambda x: x), bool
else:
    fork, join, cache, state, checkpoint = (
        dots.fork, dots.join, dots.slot_cache, dots.state, dots.checkpoint
    )

@dataclasses.dataclass
class Settings:
    scale: int

TABLE, SETTINGS = {{"seen": []}}, Settings(1)
double = fork(lambda n: 2 * n)
unrecorded = fork(lambda n: 3 * n, checkpoint=False)

def changed(table, n):
    getattr(table["seen"], "app" + "end")(n)

def room(depth=0):
    try:
        return room(depth + 1)
    except RecursionError:
        return depth

def counted(n):
    steps = state([])
    steps.append(n), checkpoint()
    return steps

def in_os_thread(n):
    found = []
    (thread := threading.Thread(target=found.append, args=(n,))).start(), thread.join()
    return found

def work(n, before=0):
    print("ran", n)
    more, found = None, (
        TABLE["seen"][:], SETTINGS.scale, hasattr(Settings, "extra"), os.getcwd() == "/",
        b"RARE" in os.environ._data, str(decimal.Decimal(1) / 3)[:7], sys.getrecursionlimit(),
    )
{rare}
    if found != ([], 1, False, False, False, "0.33333", 1000):
        return found
    return (n + before) % 1009 if more is None else (n, before, more)

def alone(n, before=0):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            result = work(n, before)
        except ValueError as error:
            result = error
        with open(writing, "wb") as file:
            pickle.dump(result, file)
        sys.stdout.flush(), os._exit(0)
    os.close(writing)
    with open(reading, "rb") as file:
        return (pickle.load(file), os.waitpid(child, 0))[0]

def quietly(thread):
    try:
        return join(thread)
    except ValueError as error:
        return error

forked, SIZE = alone if PLAIN else fork(work), {size}
number = fork(lambda x: x if type(x) is int else len(repr(x)))

def one_by_one(start):
    return list(map(quietly, [forked(n) for n in range(start, start + SIZE)]))

def mapped(start):
    items = range(start, start + SIZE)
    return list(map(alone, items) if PLAIN else forked.map(items, return_exceptions=True))

def chained(start):
    threads = [forked(start)]
    for n in range(start + 1, start + SIZE):
        before = 0 if n - 1 in {failing} else number(threads[-1]) if n - 1 in {odd} else threads[-1]
        threads.append(forked(n, before))
    return list(map(quietly, threads))

for index, shape in enumerate([one_by_one, mapped, chained] * 2):
    results = join(fork(shape)(index * SIZE)) if index > 2 else shape(index * SIZE)
    sys.stdout.flush(), print("got", zlib.crc32(repr(results).encode()))
    sys.stdout.flush()
"""
SIZE = 150


def program(seed):
    chance = random.Random(seed)
    kinds = [each for each in RARE if each != "holds the GIL"] * 4 + ["holds the GIL"] * 2
    chosen = dict(zip(chance.sample(range(6 * SIZE), len(kinds)), kinds, strict=True))
    rare = "".join(f"    if n == {n}:\n        {RARE[kind]}\n" for n, kind in chosen.items())
    failing = {n for n, kind in chosen.items() if kind == "raises"}
    return PROGRAM.format(rare=rare, size=SIZE, failing=failing, odd=set(chosen) - failing)


@pytest.mark.slow
@matrix(quick=1, seed=range(40 if LONG else 4))
@pytest.mark.timeout(600)
def test_placement_changes_no_answer_and_runs_no_call_twice(project, seed):
    project.script(program(seed))
    project.write("data.txt", "x")
    expected = Counter(project.run(PLAIN=1).out.splitlines())
    for number, mode in enumerate(INLINE):
        shutil.rmtree(project.access.parent, ignore_errors=True)
        project.set_limits(**INLINE[mode])
        run = project.run(DOTS_SLOTS=1 + (seed + number) % 2)
        got = Counter(run.out.splitlines())
        assert (got - expected, expected - got) == ({}, {}), (mode, run.err)
        rerun = [each for each in project.run().out.splitlines() if each.startswith("got")]
        assert rerun == [each for each in expected if each.startswith("got")]
