"""Properties of the encoding of data."""

import copy
import dataclasses
import datetime
import decimal
import pickle
import subprocess
import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from dots._keys.data import Encoder, Unkeyable
from dots._keys.reach import Reach

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


@dataclasses.dataclass
class Box:
    value: object


class Node:
    def __init__(self, name):
        self.name, self.neighbours = name, set()


def key(value):
    encoder = Encoder()
    encoded = encoder.encode(value)
    reach = Reach((key, *encoder.code), follow_globals=False)
    return encoded, reach.code, reach.data


atoms = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(), st.binary()
)
hashables = st.recursive(
    atoms | st.dates(),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner) | st.builds(Frozen, inner),
    max_leaves=6,
)
values = st.recursive(
    hashables,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.tuples(inner, inner),
        st.dictionaries(hashables, inner, max_size=3),
        st.sets(hashables, max_size=4),
        st.builds(Box, inner),
    ),
    max_leaves=10,
)


def spelled(value):
    """An independent description, in which types and the order of dicts count."""
    if isinstance(value, set | frozenset):
        inner = sorted(map(spelled, value))
    elif isinstance(value, list | tuple | dict):
        inner = list(map(spelled, value.items() if isinstance(value, dict) else value))
    else:
        inner = spelled(value.value) if isinstance(value, Box | Frozen) else repr(value)
    return f"{type(value).__name__}({inner})"


@given(values)
def test_a_copy_or_a_pickled_copy_has_the_same_key(value):
    assert key(value) == key(copy.deepcopy(value)) == key(pickle.loads(pickle.dumps(value)))


@given(st.lists(values, min_size=2, max_size=8))
def test_keys_are_equal_exactly_when_values_are(some):
    pairs = {(key(value), spelled(value)) for value in some}
    assert len(pairs) == len({k for k, _ in pairs}) == len({text for _, text in pairs})


@given(st.sets(hashables), st.randoms())
def test_the_order_of_insertion_into_a_set_does_not_count(items, random):
    shuffled = random.sample(list(items), len(items))
    assert key(set(shuffled)) == key(items)


@given(arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes()))
def test_an_array_is_keyed_by_type_shape_and_every_element(array):
    assert key(array) == key(array.copy()) == key(np.repeat(array, 2, axis=-1)[..., ::2].copy())
    assert key(array) != key(array[np.newaxis])
    changed = array.copy()
    changed.flat[-1] = 0 if array.flat[-1] else 1
    assert key(array) != key(changed)


def test_a_strided_view_has_the_key_of_its_copy():
    view = np.arange(24).reshape(4, 6)[::2, ::2]
    assert key(view) == key(view.copy())


def test_look_alikes_all_differ():
    shared = []
    alike = [
        *(1, 1.0, True, "1", b"1", 1 + 0j, np.int64(1), np.float64(1), decimal.Decimal(1)),
        *(0.0, -0.0, 2**64, 2**64 + 1, None, "", b"", bytearray(), (), [], {}, set(), frozenset()),
        *((1, 2), [1, 2], Pair(1, 2), {1, 2}, {1: 2}, ((1,), 2), (1, (2,)), range(1, 3)),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, OrderedDict(a=1, b=2), ("ab", "c"), ("a", "bc")),
        *([shared, shared], [[], []], Box(1), Frozen(1), "x" * 999, b"x" * 999, "x" * 998 + "y"),
        *(np.zeros(4, "i4"), np.zeros(4, "f4"), np.zeros(2, "i8"), np.zeros((2, 2), "i4")),
        *(np.array([1, "a"], object), np.array([1, "b"], object), np.ma.masked_equal([1, 2], 1)),
        *(np.ma.masked_equal([1, 2], 2), datetime.date(2020, 1, 1), datetime.datetime(2020, 1, 1)),
        *(min, max, np.sin, np.cos, int, float, lambda: 1, lambda: 1.0, "a".upper, "b".upper),
    ]
    assert len(set(map(key, alike))) == len(alike)


def test_whether_equal_immutables_are_one_object_does_not_count():
    text, pair = "ab" * 3, (1, ("x", 2.5))
    assert key([text, text, pair, pair]) == key([text, "".join("ababab"), pair, (1, (*pair[1],))])


def test_cycles_and_heavy_sharing_take_linear_time():
    nodes = [Node(name) for name in range(40)]
    for node in nodes:
        node.neighbours.update(nodes[(node.name + step) % 40] for step in (1, 2, 3))
    assert key(nodes) == key(copy.deepcopy(nodes))
    doubled = ()
    for _ in range(100):
        doubled = (doubled, doubled)
    assert key(doubled) != key(doubled[0])


def test_nesting_too_deep_to_pickle_is_refused():
    deep = []
    for _ in range(100_000):
        deep = [deep]
    with pytest.raises(Unkeyable, match="nested too deeply"):
        key(deep)


def test_keys_do_not_depend_on_the_hash_seed():
    code = """
import dataclasses
from dots._keys.data import Encoder
from dots._keys.reach import Reach
@dataclasses.dataclass(frozen=True)
class Tag:
    name: str
WORDS = {"alpha", "beta", "gamma", "delta"}
def f(word):
    return word in {"one", "two", "three"} or word in WORDS or Tag(word)
data = [WORDS, frozenset(map(Tag, WORDS)), {frozenset(WORDS - {w}) for w in WORDS}]
print(Encoder().encode(data).hex(), Reach((f,)).code.hex(), Reach((f,)).data.hex())
"""
    seeds = [{"PYTHONHASHSEED": str(seed)} for seed in range(4)]
    assert len({subprocess.check_output([sys.executable, "-c", code], env=e) for e in seeds}) == 1
