"""The quick check says "unchanged" only where a new walk gives the same key, and the undo works."""

import contextlib
import decimal
import math
import sys
import types
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dots._code.loaded import can_change
from dots._keys.reach import Reach
from dots._keys.setups import Setups
from dots._keys.undo import Undo

SCRIPT = '''
import abc, collections, contextvars, copy, copyreg, dataclasses, datetime, decimal, enum
import fractions, functools, logging, math, pathlib, pickle, random, re, threading, types, warnings
import numpy as np

class Base:
    """A base."""
    RATE, TABLE = 1, {"a": 1}
    size: int
    def scale(self, by=1, *, plus=0): return self.RATE * by + plus
class Other: pass
class Point(Base):
    def __init__(self, x): self.x = x
class Slotted:
    __slots__ = ("x",)
    def __init__(self, x): self.x = x
@dataclasses.dataclass(frozen=True)
class Frozen:
    x: object
    tags: list = dataclasses.field(default_factory=list)
class Text(str): pass
class Items(list): pass
class Hidden:
    def __getstate__(self): return {"x": list(self.x)}
class Singleton:
    def __reduce__(self): return "SINGLETON"
class Zone(datetime.tzinfo): pass
class Color(enum.Enum):
    RED = [1]
class Shape(abc.ABC): pass
Pair = collections.namedtuple("Pair", "left right")
SINGLETON, HIDDEN = Singleton(), Hidden()
SINGLETON.x, HIDDEN.x = 1, [1]

def counter():
    count = 1
    def read(): return count
    return read
read = counter()
@functools.cache
def cached(): return [1]
def helper(n: int = 1):
    """A helper."""
SHARED, NUMBER = [1], 1
def root():
    return V, SHARED, NUMBER, Point, Shape, read, helper, len, math.sqrt, np.sum, decimal, help
'''

# Each value of the global V, with what may be done to it. These can all be undone.
PLAIN = {
    "[1, 0.0, [2]]": ["V[0] = True", "V[1] = -0.0", "V[2].append(1)", "V.reverse()", "V.clear()"],
    "[SHARED]": ["V[0] = list(SHARED)", "V.append(V)"],
    "[[1]]": ["V[0] = SHARED"],
    "[[n] for n in range(200)]": ["V[199][0] = 199.0", "V[1].append(V[2].pop())"],
    "[Point(n) for n in range(99)]": ["V[9].x = None", "V[9].__class__ = Other"],
    "{'a': 1, 'b': 2}": ["V['a'] = V.pop('a')", "V['a'] = 1.0", "V['c'] = 3", "del V['b']"],
    "{1, 9, 17}": ["V.remove(1); V.add(1.0)", "V.remove(1); V.add(1)", "V.add(2)"],
    "(1, frozenset({Point(1)}))": ["[*V[1]][0].x = 2"],
    "Pair(1, [2])": ["V.right.pop()"],
    "[1].append": ["V(2)"],
    "slice([1])": ["V.stop.pop()"],
    "bytearray(b'ab')": ["V[0] = 0", "V.append(1)"],
    "collections.OrderedDict(a=1, b=2)": ["V.move_to_end('a')", "V.note = 1"],
    "collections.defaultdict(list)": ["V[1]", "V.default_factory = set"],
    "collections.Counter('aab')": ["V.update('a')"],
    "collections.deque([1, 2], 2)": ["V.rotate()", "V.append(3)"],
    "types.SimpleNamespace(x=[1])": ["V.y = 1", "V.x.pop()"],
    "functools.partial(max, [1], key=None)": ["V.keywords['key'] = abs", "V.args[0].pop()"],
    "Point(1)": ["V.x = 1.0", "V.y = 1", "del V.x", "V.__dict__ = {}", "V.__class__ = Other"],
    "Point(1).scale": ["V.__self__.x = 2"],
    "Slotted([1])": ["V.x = 2", "del V.x", "V.x.pop()"],
    "Frozen(1)": ["object.__setattr__(V, 'x', 2)"],
    "Color.RED": ["V.value.append(1)", "V.note = 1", "V._value_ = 2"],
    "SINGLETON": ["V.x = 2", "V.y = 2"],
    "cached": ["V()", "V.note = 1"],
    "threading.local()": ["V.x = 1"],
    "[logging.getLogger('x'), pathlib.Path('x'), re.compile('x'), np.float32(1)]": ["V.pop()"],
    "np.zeros((2, 3))": ["V[1, 1] = -0.0", "V.shape = 3, 2", "V.dtype = 'i8'", "V.dtype = 'i4'"],
    "np.arange(6)[::2]": ["V.base[2] = 7", "V += 1; V.flags.writeable = False"],
    "np.asfortranarray(np.eye(2, 3))": ["V[0, 1] = 2"],
    "[np.array(1), np.array(['a'])]": ["V[0][()] = 2", "V[1][0] = 'b'"],
}
OTHERS = {
    "decimal.Context(prec=5)": ["V.prec = 20", "V.traps[decimal.Inexact] = True"],
    "(decimal.Context(prec=5),)": ["V[0].rounding = decimal.ROUND_UP"],
    "[decimal.Context(prec=5)]": ["V[0].prec = 20"],
    "Text('a')": ["V.note = 1"],
    "[Text('a')]": ["V[0].note = 1"],
    "Items([[1]])": ["V.note = 1", "V[0] = SHARED"],
    "HIDDEN": ["V.x.append(1)"],
    "datetime.datetime(2020, 1, 1, tzinfo=Zone())": ["V.tzinfo.hours = 1"],
    "np.dtype([('a', 'i4')])": ["V.names = ('b',)"],
    "np.zeros(1, [('a', 'i4')])": ["V.dtype.names = ('b',)", "V['a'] = 1"],
    "np.array([[1], None], object)": ["V[0].pop()"],
    "np.ma.masked_equal([1, 2], 1)": ["V.mask[1] = True"],
    "types.MappingProxyType(Base.TABLE)": ["Base.TABLE['b'] = 1"],
    "np.random.SeedSequence(1)": ["V.spawn(1)"],
    "contextvars.ContextVar('v')": ["V.set(1)"],
}
ANYWHERE = [
    *("NUMBER = 1.0", "del NUMBER", "len = max", "SHARED.append(1)", "SHARED = [1]"),
    *("Base.RATE = True", "Base.TABLE['a'] = 2", "Point.RATE = 2", "del Base.scale"),
    *("Base.__doc__ = 'x'", "Base.__annotations__['size'] = str", "Base.__qualname__ = 'B'"),
    *("Point.__bases__ = (Other,)", "copyreg.pickle(Point, helper)"),
    *("helper.note = 1", "helper.__defaults__ = (1.0,)", "helper.__doc__ = 'x'"),
    *("helper.__name__ = 'x'", "helper.__annotations__['n'] = str"),
    *["helper.__annotations__ = {}"] * (sys.version_info < (3, 14)),  # There it is for good.
    *("helper.__code__ = (lambda n: n).__code__", "Base.scale.__kwdefaults__['plus'] = 1"),
    *("read.__closure__[0].cell_contents = 1.0", "del read.__closure__[0].cell_contents"),
    *("np.seterr(over='raise')", "np.set_printoptions(precision=2)", "math.sqrt = helper"),
    *("decimal.getcontext().prec = 3", "warnings.simplefilter('error', UserWarning)"),
]
HARMLESS = [
    *("pickle.dumps(range(1)); copy.copy(Point(1))", "np.seterr(**np.geterr())"),
    *("abc.ABCMeta('A', (), {}).register(int)", "SHARED.append(1); SHARED.pop()"),
    "decimal.Decimal(1) / 3",
]
VALUES = PLAIN | OTHERS


@contextlib.contextmanager
def script(value):
    module = sys.modules["watched"] = types.ModuleType("watched")
    sqrt = math.sqrt
    with np.errstate(), np.printoptions(), decimal.localcontext(), warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            exec(f"{SCRIPT}\nV = {value}", vars(module))
            yield vars(module)
        finally:
            math.sqrt = sqrt
            module.copyreg.dispatch_table.pop(module.Point, None)
            del sys.modules["watched"]


def walk(names):
    return Reach((names["root"],), Setups())


def programs(values):
    return st.sampled_from(list(values)).flatmap(
        lambda value: st.tuples(
            st.just(value),
            st.lists(st.sampled_from(values[value]) | st.sampled_from(ANYWHERE + HARMLESS)),
        )
    )


def attempt(change, names):
    with contextlib.suppress(Exception):  # An earlier change may have made it impossible.
        exec(change, names)


EACH = [(value, change) for value, changes in VALUES.items() for change in changes]
EACH += [("None", change) for change in ANYWHERE]


@pytest.mark.parametrize("checked_before", [False, True])
def test_each_kind_of_change_is_seen(checked_before):
    for value, change in [*EACH, ("None", "Shape.register(Point)")]:
        with script(value) as names:
            reach = walk(names)
            assert all(reach.watch.unchanged() for _ in range(2 * checked_before)), value
            exec(change, names)
            assert not reach.watch.unchanged() or walk(names).recipe == reach.recipe, (
                value,
                change,
            )


@given(programs(VALUES))
def test_unchanged_means_that_a_new_walk_gives_the_same_key(program):
    with script(program[0]) as names:
        reach = walk(names)
        for change in program[1]:
            attempt(change, names)
            unchanged, now = reach.watch.unchanged(), walk(names)
            assert not unchanged or now.recipe == reach.recipe
            reach = reach if unchanged else now


@pytest.mark.parametrize("action", HARMLESS)
def test_what_any_call_may_do_is_no_change(action):
    with script("[1]") as names:
        reach = walk(names)
        exec(action, names)
        assert reach.watch.unchanged()


def check_undo(value, changes):
    with script(value) as names:
        reach, before = walk(names), dict(names)
        undo = Undo.of(reach)
        for _ in range(2):
            for change in changes:
                attempt(change, names)
            assert undo.apply(), (value, changes)
            assert walk(names).recipe == reach.recipe, (value, changes)
            assert all(names[each] is before[each] for each in before) and "len" not in names


def test_each_kind_of_change_is_undone():
    for value, change in EACH:
        if value not in OTHERS:
            check_undo(value, [change])


@given(programs(PLAIN))
def test_any_series_of_changes_is_undone(program):
    check_undo(*program)


def test_an_undo_keeps_the_identity_of_inner_objects():
    with script("{'rows': [[1]]}") as names:
        undo, rows = Undo.of(walk(names)), names["V"]["rows"]
        row = rows[0]
        exec("V['rows'][0].append(2); V['rows'].clear(); V['rows'] = [[1]]", names)
        assert undo.apply() and names["V"]["rows"] is rows and rows[0] is row and row == [1]


@pytest.mark.parametrize("value", OTHERS)
def test_there_is_no_undo_for_what_cannot_be_put_back(value):
    with script(value) as names:
        assert Undo.of(walk(names)) is None
        assert can_change(names["V"])


def test_an_undo_says_when_it_has_failed():
    with script("None") as names:
        undo = Undo.of(walk(names))
        exec("Shape.register(Point)", names)
        assert not undo.apply()
