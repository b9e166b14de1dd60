"""What would give an object another key in the next run is named, and nothing else is."""

import datetime
import time
import types
import uuid

import numpy as np
import pytest

from dots._keys import unsteady

UNSTEADY = {
    "an address": [lambda: id(object()), lambda: repr(object())],
    "a random id": [uuid.uuid4, lambda: f"run-{uuid.uuid4()}", lambda: uuid.uuid4().hex[:8]],
    "the present time": [time.time, datetime.datetime.now, lambda: time.strftime("out/%F/%H-%M")],
}
STEADY = [
    *(2**47 + 1, 1_700_000_000_000, 1.7e9, "2020-01-01 10:00", uuid.UUID(int=2**100 + 7)),
    *(datetime.datetime(2021, 2, 3), np.arange(9), "0123456789abcdef", {1, 2}, b"bytes"),
]


def holding(value):
    return [0, types.SimpleNamespace(size=1, inner=types.SimpleNamespace(tags=["a", value]))]


@pytest.mark.parametrize(("what", "make"), [(x, y) for x, each in UNSTEADY.items() for y in each])
def test_a_value_that_was_born_in_this_process_is_named_with_its_path(what, make):
    found = unsteady.find("models", holding(make()))
    assert found.startswith("`models[1].inner.tags[1]") and found.endswith(f"holds {what}")


@pytest.mark.parametrize("value", STEADY)
def test_other_values_are_not(value):
    assert unsteady.find("models", holding(value)) == ""
