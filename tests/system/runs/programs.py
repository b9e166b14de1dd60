"""Generates programs that seed, draw, pass generators, nest, and ask a server.

Each prints one JSON list. An *orderly* one joins each fork before it draws or forks again, so
plain Python is its oracle; `PLAIN` stands in for DOTS there. Any other's is `DOTS_SERIAL=1`.
"""

import random

PLAIN = """
class dots:
    fork = staticmethod(lambda function: function)
    join = staticmethod(lambda value: value)
"""

HEAD = """
import json, random
import numpy
{dots}
RNG, OWN = numpy.random.default_rng({seed}), random.Random(5)
LEGACY = numpy.random.RandomState(3)

def step():
    mark("steps")
    if marks("steps") >= marks("kill at") > 0 and not marks("killed"):
        mark("killed")
        with open(os.path.join(os.environ["MARKS"], "program")) as file:
            os.kill(int(file.read().split()[-1]) if marks("kill all") else os.getpid(), 9)

@dots.fork
def pure(x):
    return x % 7

@dots.fork
def made(x):
    return numpy.random.default_rng(int(x))
"""

DRAWS = [
    "random.random()",
    "random.gauss(0, 1)",
    "numpy.random.rand()",
    "numpy.random.normal()",
    "RNG.normal()",
    "float(RNG.spawn(1)[0].random())",
    "OWN.random()",
    "LEGACY.normal()",
    "given.random()",
]
SEEDINGS = ["random.seed({})", "numpy.random.seed({})", "OWN.seed({})"]
GIVEN = ["given", "given", "numpy.random.default_rng({})", "random.Random({})"]


def _statements(pick, callees, *, orderly):
    def call(n="n"):
        return f"{pick.choice(callees)}({n}, {pick.choice(GIVEN).format(pick.randrange(99))})"

    def one():
        return f"out.append(dots.join({call(pick.choice(['n', '0']))}))"

    def draw():
        return f"out.append({pick.choice(DRAWS)})"

    def seed():
        return pick.choice(SEEDINGS).format(pick.randrange(10**6))

    kinds = [
        draw,
        draw,
        draw,
        lambda: "out.append(dots.join(pure(3)))",
        lambda: f"if n % 2: {draw()}",
    ]
    kinds += [seed] * (pick.random() < 0.4) + [one, one, one] * bool(callees)
    if callees and not orderly:
        callee, count = pick.choice(callees), pick.choice([2, 3, 5])
        kinds += 2 * [
            lambda: f"out += dots.join([{call('0')} for _ in range({count})])",
            lambda: f"out += {callee}.starmap([(k % 2, given) for k in range({count})])",
            lambda: f"out += {callee}.starmap((int(9 * given.random()), given) for _ in range(3))",
            lambda: f"t = {call()}; {draw()}; u = {call()}; out += [dots.join(u), dots.join(t)]",
            lambda: f"out += dots.join([{call('pure(k)')} for k in (1, 8)])",
            lambda: f"g = made(n); out += dots.join([{callee}(1, g), {callee}(1, g)])",
            lambda: (
                f"e = dots.Executor(checkpoint=True); out += e.map({callee}, [0, 0], [given] * 2)"
            ),
            lambda: (
                f"for r in {callee}.starmap([(0, given)] * 3): out += [r, {pick.choice(DRAWS)}]"
            ),
        ]
    return [pick.choice(kinds)() for _ in range(pick.randint(2, 4))]


def generate(seed, *, orderly, plain=False):
    pick, callees = random.Random(seed), []
    lines = [HEAD.format(dots=PLAIN * plain, seed=seed)]
    for number in range(3):
        body = ["out = []", "step()", *_statements(pick, callees, orderly=orderly), "return out"]
        lines += ["@dots.fork", f"def f{number}(n, given):", *(f"    {x}" for x in body), ""]
        callees.append(f"f{number}")
    lines += ['mark("program")']
    lines += [f"random.seed({seed}); numpy.random.seed({seed})"]
    lines += ["out, n, given = [], 1, numpy.random.default_rng(1)"]
    lines += [x for _ in range(3) for x in _statements(pick, callees, orderly=orderly)]
    lines += [f"out += [{', '.join(DRAWS)}]", "print(json.dumps(out))"]
    return "\n".join(lines) + "\n"
