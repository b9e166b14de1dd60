"""`dots_mining.mlxtend` beside the real one."""

import inspect

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from mlxtend import frequent_patterns as theirs

from dots_mining import mlxtend as ours

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
NAMES = ["tea", " tea", "7", "jam", "NA", "=x"]
frames = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 6))).map(
    lambda cells: pd.DataFrame(cells, columns=NAMES[: cells.shape[1]])
)
supports = st.sampled_from([0.01, 0.25, 0.333, 0.5, 1])


def as_dict(frame):
    return dict(zip(frame.itemsets, frame.support, strict=True))


@pytest.mark.parametrize("name", ours.__all__)
def test_the_parameters_are_the_same(name):
    def defaults(module):
        found = inspect.signature(getattr(module, name)).parameters.values()
        return [
            (x.name, list(x.default) if x.name == "return_metrics" else x.default) for x in found
        ]

    assert defaults(ours) == defaults(theirs)


@given(
    frames,
    supports,
    st.booleans(),
    st.sampled_from([None, 1, 2]),
    st.sampled_from([bool, int, pd.SparseDtype(bool)]),
)
def test_itemsets_are_the_same(frame, support, named, most, kind):
    frame, options = frame.astype(kind), {"use_colnames": named, "max_len": most}
    expected = theirs.apriori(frame, support, **options)
    assert ours.apriori(frame, support, **options).values.tolist() == expected.values.tolist()
    assert as_dict(ours.fpgrowth(frame, support, **options)) == pytest.approx(as_dict(expected))
    maximal = theirs.fpmax(frame, support, use_colnames=named)
    assert as_dict(ours.fpmax(frame, support, use_colnames=named)) == pytest.approx(
        as_dict(maximal)
    )


@given(
    frames,
    supports,
    st.sampled_from(ours._METRICS),
    st.sampled_from([-1, 0.0731, 0.4321, 1.01]),
    st.booleans(),
)
def test_rules_are_the_same(frame, support, metric, least, support_only):
    itemsets = theirs.apriori(frame, support, use_colnames=True)
    if not len(itemsets):
        with pytest.raises(ValueError, match="empty"):
            ours.association_rules(itemsets)
        return
    least = -2 if least < 0 else least
    options = {"metric": metric, "min_threshold": least, "support_only": support_only}
    found, expected = (x.association_rules(itemsets, **options) for x in (ours, theirs))
    assert list(found.columns) == list(expected.columns)
    found, expected = ({tuple(row[:2]): row[2:] for row in x.values} for x in (found, expected))
    assert found.keys() == expected.keys()
    for sides, row in found.items():
        assert np.allclose(row.astype(float), expected[sides].astype(float), equal_nan=True)


def test_what_cannot_be_answered_is_refused():
    frame = pd.DataFrame([[1, 1], [1, 0]])
    with pytest.raises(KeyError, match="support_only"):
        ours.association_rules(ours.fpmax(frame))
    with pytest.raises(ValueError, match="True, False"):
        ours.fpgrowth(2 * frame)
    with pytest.raises(ValueError, match="missing cells"):
        ours.fpgrowth(frame.replace(0, np.nan), null_values=True)
