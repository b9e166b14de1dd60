"""Quick waiting calls that run together."""

import pytest

GRAPH = """
import random
from dots._calls import graphs

def plain(number, *inputs):
    if number > 0 and number % 401 == 390:
        raise ValueError(number)
    total = number + sum(len(x) if isinstance(x, (list, range)) else x for x in inputs)
    if number == 600:
        time.sleep(0.5)
    return [total] * 3000 if number % 97 == 0 else range(9) if number % 89 == 0 else total % 1009

def node(number, a, b):
    return plain(number, a, b)

def build(call, start):
    chance, nodes = random.Random(int(sys.argv[1])), [start]
    for number in range(1000):
        near = nodes[-1 - number % 401 :][-chance.choice([1, 1, 30]) :] if number % 401 else [start]
        near = near[len(near) > 1 :]
        nodes.append(call(number, chance.choice(near), chance.choice([1, near[-1]])))
    return nodes[1:]

def calmly(number, *inputs):
    try:
        return next((x for x in inputs if isinstance(x, Exception)), None) or node(number, *inputs)
    except ValueError as error:
        return error

def main():
    forked, sent, send = dots.fork(node), [], graphs.Graphs._send
    dots.join([forked(-n, 0, 0) for n in range(1, 50)])
    graphs.Graphs._send = lambda *args: sent.append(len(args[-1])) or send(*args)
    threads = build(forked, dots.fork(gate)())
    mark("built")
    got = dots.join(threads, return_exceptions=True)
    assert repr(got) == repr(build(calmly, 1))
    return sum(sent), len(dots.history(forked))

def gate():
    await_mark("built")
    return 1

print(*main())
"""


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.full)])
def test_a_graph_gives_and_records_what_single_calls_would(project, seed):
    project.script(GRAPH)
    together, recorded = map(int, project.run("app.py", seed).out.split())
    assert together > 300 and recorded > 1000
    assert project.run("app.py", seed).out == f"0 {recorded}\n"


def test_a_cancel_within_a_chain_stops_what_follows_and_prints_are_not_repeated(project):
    project.script("""
        def gate():
            await_mark("go")
            return 0

        def loud(n):
            print(n)
            return 1 / (n - 60) and n + 1

        add, say, start = dots.fork(lambda n: n + 1), dots.fork(loud), dots.fork(gate)()
        dots.join([f(-n) for n in range(1, 50) for f in (add, say)])
        chain, echo = [start], start
        for _ in range(200):
            chain.append(add(chain[-1]))
            echo = say(echo)
        dots.cancel(chain[100])
        mark("go")
        ends = dots.join([*chain, echo], return_exceptions=True)
        assert ends[:100] == list(range(100)) and type(ends[-1]) is ZeroDivisionError
        assert all(type(each) is dots.Cancelled for each in ends[100:-1])
    """)
    assert sorted(map(int, project.run().out.split())) == list(range(-49, 61))
