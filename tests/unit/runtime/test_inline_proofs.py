"""The shortcuts that inline forks take: hashes, snapshots, and the proof that code is inert."""

import copy
import dataclasses
import itertools
import textwrap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dots._keys.bytecode import scan
from dots._keys.data import Encoder
from dots._keys.inert import is_inert
from dots._keys.plain_data import hash_of
from dots._keys.watch import WatchedValue


@dataclasses.dataclass
class Row:
    cells: object


atoms = st.sampled_from([0, 1, 1.0, True, -0.0, 0.0, "", "1", b"1", None, 2**70])
values = st.recursive(
    atoms,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(atoms, inner, max_size=3)
        | st.sets(atoms, max_size=3)
        | st.builds(Row, inner)
    ),
    max_leaves=6,
)


@given(values, values)
def test_values_have_one_hash_only_if_they_have_one_key(one, other):
    assert hash_of((one,)) == hash_of((copy.deepcopy(one),))
    if (first := hash_of((one,))) and (second := hash_of((other,))):
        assert (first == second) == (Encoder().encode(one) == Encoder().encode(other))


@pytest.mark.parametrize(
    "value",
    [[[]] * 2, np.int64(1), bytearray(1), Row(1), "x" * 10**5, list(range(10**5))],
    ids=type,
)
def test_other_values_have_no_hash(value):
    assert not hash_of((value,))


def _changeable(value):
    inner = (
        value.values() if type(value) is dict else [value.cells] if type(value) is Row else value
    )
    if type(value) in (list, dict, set, Row):
        yield value
    if type(value) in (list, dict, tuple, Row):
        yield from itertools.chain.from_iterable(map(_changeable, inner))


@given(values, st.data())
def test_a_snapshot_sees_each_change_that_the_key_sees(value, data):
    value = [value]
    contents = WatchedValue(value, (made := Encoder()).encode(value), made)
    assert contents.unchanged() and contents.snapshot and contents.unchanged()
    target, new = data.draw(st.sampled_from(list(_changeable(value)))), data.draw(atoms)
    if type(target) is Row:
        target.cells = new
    elif type(target) is list:
        target[data.draw(st.integers(0, 1)) : 1] = [new]
    elif type(target) is set:
        target ^= {new}
    else:
        target[data.draw(atoms)] = target.pop(next(iter(target))) if target else new
    assert contents.unchanged() <= (Encoder().encode(value) == contents.encoded)


HEAD = """
import dots, heapq, math, operator, os, random
ROWS, FIXED = [[1]], ((1,),)
def helper(row): row.append(1)
"""
INERT = [
    "return sum(dots.join([f(x - 1), f(x - 2)])) + math.isqrt(x)",
    "x.append(FIXED); x[0] += 1; heapq.heappush(x, 1)",
    "total = 0\n for row in ROWS: total += row[0]\n return total",
    "own = [0] * 3; own[x] = ROWS; own.append(1); return sorted(own)",
    "return random.Random(x).random()",
]
NOT_INERT = [
    "global x1; x1 = 1",
    "f.count = 1",
    "row = ROWS[0]; row += [1]",
    "row = [] if x else ROWS; row.append(1)",
    "([] if x else ROWS).append(1)",
    "own = [ROWS]; own[0][0] = 1",
    "own = [ROWS]; own[0] += [1]",
    "own = []\n for own in ROWS: own.clear()",
    "own = []; (own if x else ROWS)[x] = 1",
    "helper(ROWS)",
    "list.append(ROWS, 1)",
    "heapq.heappush(ROWS, [])",
    "operator.setitem(ROWS, 0, 1)",
    "random.Random(x).shuffle(ROWS)",
    "ROWS[:] = []",
    "return random.random()",
    "return open(x)",
    "return os.getcwd()",
    "return math",
    "return helper.__globals__",
    "import sys",
    "return dots.state([])",
    "return unknown",
]


@pytest.mark.parametrize("body", INERT + NOT_INERT)
def test_only_code_that_can_change_nothing_is_inert(body):
    namespace = {"__name__": "__main__"}
    exec(f"{HEAD}@dots.fork\ndef f(x):\n {body}", namespace)
    assert is_inert(namespace["f"]) == (body in INERT)


@pytest.mark.parametrize("body", INERT + NOT_INERT[1:])
def test_a_closure_is_judged_as_globals_are(body):
    namespace = {"__name__": "__main__"}
    inner = textwrap.indent(f"{HEAD}@dots.fork\ndef f(x):\n {body}\nreturn f", " ")
    exec(f"def make():{inner}", namespace)
    assert is_inert(namespace["make"]()) == (body in INERT)


@pytest.mark.parametrize(
    "body",
    ["[seed + n for n in x]", "seed.to_bytes()", "x(seed)", "seed(1)", "x.random.seed(1)"],
)
def test_only_a_call_of_seed_counts_as_seeding(body):
    assert scan(eval(f"lambda seed, x: {body}").__code__).seeds == body.endswith("(1)")
