"""Writes recursive programs of quick functions, which do all that might tell inline from not."""

import random

# The oracle gives each call a process of its own, made at the fork.
_HEAD = """
import collections, contextlib, dataclasses, decimal, functools, io, pickle, threading

if os.environ.get("PLAIN"):
    class fork:
        def __init__(self, function):
            self.function = function
        def __call__(self, *args, **kwargs):
            read, write = os.pipe()
            if not (pid := os.fork()):
                try:
                    ending = True, self.function(*pickle.loads(pickle.dumps(args)), **kwargs)
                except Exception as error:
                    ending = False, error
                with open(write, "wb") as file:
                    pickle.dump(ending, file)
                os._exit(0)
            os.close(write)
            with open(read, "rb") as file:
                ending = pickle.load(file)
            os.waitpid(pid, 0)
            return Ended(*ending)
        def map(self, items):
            return join([self(each) for each in items])
    Ended = collections.namedtuple("Ended", "returned value")
    def join(threads, timeout=None):
        if type(threads) is not Ended:
            return [join(each) for each in threads]
        if threads.returned:
            return threads.value
        raise threads.value
    cancel, Group, state = len, list, list
else:
    fork, join, cancel, Group, state = dots.fork, dots.join, dots.cancel, dots.Group, dots.state

SCALE, TABLE, ROWS = 3, [1, 2, 3], [[4], [5]]

@dataclasses.dataclass
class Box:
    content: object

class Odd(Exception):
    pass

@functools.cache
def cached(n):
    return len(open("cached.txt").read()) + n
"""
# Each is an argument made from `x`, which counts as that number.
DATA = {
    "atom": ("x", "data"),
    "float or int": ("float(x) if x % 2 else x", "len(repr(data))"),
    "tuple": ("(x, (1, 'a'))", "data[0]"),
    "list": ("[x, [0]]", "data.pop(0) + len(data)"),
    "dict": ("{'x': [x]}", "data['x'].pop()"),
    "set": ("{x, 100, 200}", "min(data)"),
    "aliased": ("[[x]] * 2", "data[0].pop() + len(data[1])"),
    "object": ("Box([x])", "data.content.pop()"),
}
# Each sets `r` to a list of the results of `f` on the items.
JOINS = {
    "list": "r = join([f(n - 1, each) for each in items])",
    "keywords": "r = [*join(tuple(f(data=each, n=n - 1) for each in items))]",
    "reversed": "r = [join(t) for t in [f(n - 1, each) for each in items][::-1]]",
    "one by one": "r = [join(f(n - 1, each)) for each in items]",
    "twice": "t = f(n - 1, items[0]); r = [join(t), join(f(n - 1, items[1])), join(t)]",
    "equal": "r = join([f(n - 1, items[0]), f(n - 1, items[0]), f(n - 1, items[1])])",
    "cancelled": "t = [f(n - 1, each) for each in items]; cancel(t[:1]); r = join(t[1:])",
    "group": "r = sorted(map(join, Group([f(n - 1, each) for each in items])), key=repr)",
    "time-out": "r = join([f(n - 1, each) for each in items], timeout=1000)",
    "changed later": """t = [f(n - 1, each) for each in items]
for each in items:
    isinstance(each, (list, dict, set)) and each.clear()
r = join(t)""",
    "global set and put back": """global SCALE
SCALE += 1
try:
    t = [f(n - 1, each) for each in items]
finally:
    SCALE -= 1
r = join(t)""",
    "alias changed and put back": """row = ROWS[n % 2]
row.append(x)
t = [f(n - 1, each) for each in items]
row.pop()
r = join(t)""",
    "alias changed before the join": """t, row = [f(n - 1, each) for each in items], ROWS[0]
row += [1]
try:
    r = join(t)
finally:
    del row[-1]""",
    "decimal context": """with decimal.localcontext(prec=3 + n):
    t = [f(n - 1, each) for each in items]
r = join(t)""",
    "variable": """os.environ["LEVEL"] = str(n)
r = join([f(n - 1, each) for each in items])""",
}
# Each may add to `x`, and happens on some calls.
DEEDS = {
    "nothing": "pass",
    "globals": "x += SCALE + sum(TABLE) + sum(map(sum, ROWS))",
    "own list": "own = []; own.append(x); own[0] += TABLE[1]; x = own[0]",
    "raises": "raise ValueError(x, n)",
    "raises its own": "raise Odd({'x': x})",
    "changes an alias": "row = ROWS[1]; row.append(1); x += len(row)",
    "reads a file": "x += len(open('data.txt').read())",
    "reads a cache": "x += cached(1)",
    "misses a file": "open('absent.txt')",
    "reads a variable": "x += int(os.environ.get('LEVEL', 7))",
    "sets a variable": "os.environ['LEVEL'] = '9'",
    "divides": "x += len(str(decimal.Decimal(1) / 7))",
    "has state": "x += len(state([1]))",
    "starts an OS thread": "other = threading.Thread(target=int); other.start(); other.join()",
    "takes long": "time.sleep(0.007)",
}
RESULTS = ["x", "(x, 'a')", "[x]", "Box(x)", "TABLE if x % 2 else x"]
_FUNCTION = """
@fork
def f{number}(n, data=0):
    x = {read}
    if (x + n) % {rarity} == 0:
        {deed}
    if n:
        f, items = f{callee}, [{made} for x in (2 * x % 97, (3 * x + 1) % 97)]
        try:
{joined}
        except {caught} as error:
            r = [type(error).__name__, error.args]
        x += sum(map(ord, repr(r)))
        for each in r:
            isinstance(each, list) and each.append(0)
    x = (x + {usual}) % 1009
    return {result}
"""
_TAIL = """
for function, data in [{roots}]:
    try:
        print(join(function(5, data)))
    except Exception as error:
        print(repr(error))
"""


def write(project, seed, count):
    """Each function is one recursion, or two call each other."""
    chance, functions, roots = random.Random(seed), [], []
    joins, deeds = (chance.sample(sorted(x) * count, count) for x in (JOINS, DEEDS))
    for number in range(count):
        if not number % 2:
            (made, read), paired = DATA[chance.choice(sorted(DATA))], chance.random() < 0.5
        joined = JOINS[joins[number]].splitlines()
        declared = [each for each in joined if each.startswith("global")]
        text = _FUNCTION.format(
            number=number,
            read=read,
            rarity=chance.choice([1, 7, 23]),
            deed=DEEDS[deeds[number]],
            callee=number ^ paired,
            made=made,
            joined="\n".join(" " * 12 + each for each in joined if each not in declared),
            caught=chance.choice(["(ValueError, Odd, OSError)", "ValueError"]),
            usual=chance.choice(["0", "SCALE + len(ROWS[0]) + len(ROWS[1]) + len(TABLE)"]),
            result=chance.choice(RESULTS),
        )
        functions.append(text.replace("=0):", "\n    ".join(["=0):", *declared])))
        roots.append(f"(f{number}, (lambda x: {made})({number}))")
    project.script("".join([_HEAD, *functions, _TAIL.format(roots=", ".join(roots))]))
