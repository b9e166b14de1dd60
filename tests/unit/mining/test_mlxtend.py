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
        assert np.array_equal(row.astype(float), expected[sides].astype(float), equal_nan=True)


with_gaps = arrays(float, (9, 4), elements=st.sampled_from([0, 1, 1, 1, np.nan]), fill=st.nothing())


@pytest.mark.filterwarnings("ignore:null_values=True is inefficient")
@given(with_gaps, st.sampled_from([0.3, 0.55]), st.booleans())
def test_missing_cells_count_as_in_mlxtend(cells, support, named):
    frame = pd.DataFrame(cells, columns=NAMES[:4])
    options = {"null_values": True, "use_colnames": named}
    itemsets = theirs.fpgrowth(frame, support, **options)
    assert as_dict(ours.fpgrowth(frame, support, **options)) == pytest.approx(as_dict(itemsets))

    def rules(module):
        try:
            found = module.association_rules(itemsets, 9, frame, True, min_threshold=0.41)
        except (KeyError, ValueError) as error:
            return type(error)
        return {tuple(row[:2]): list(map(repr, row[2:])) for row in found.values}

    assert rules(ours) == rules(theirs)


FRAME = pd.DataFrame([[1, 1], [1, 0]])
SPARSE = FRAME.astype(pd.SparseDtype(int, 0))
BAD_CALLS = [
    lambda x: x.association_rules(x.fpmax(FRAME)),
    lambda x: x.association_rules(x.apriori(FRAME), df_orig=FRAME, null_values=True),
    lambda x: x.association_rules(x.apriori(FRAME), 2, 2 * FRAME),
    lambda x: x.association_rules(x.apriori(FRAME), metric="luck"),
    lambda x: x.fpgrowth(2 * FRAME),
    lambda x: x.hmine(2 * SPARSE),
    lambda x: x.apriori(SPARSE.rename(columns=lambda at: at + 1)),
    lambda x: x.fpmax(FRAME.replace(0, np.nan)),
    lambda x: x.fpgrowth(FRAME, min_support=2),
    lambda x: x.apriori(FRAME, min_support=0),
]


@pytest.mark.parametrize("call", BAD_CALLS, ids=range(len(BAD_CALLS)))
def test_it_raises_where_mlxtend_does(call):
    with pytest.raises((KeyError, TypeError, ValueError)) as expected:
        call(theirs)
    with pytest.raises(expected.type):
        call(ours)


def test_empty_results_are_the_same_frames():
    found, expected = (
        x.association_rules(x.apriori(FRAME), min_threshold=2) for x in (ours, theirs)
    )
    assert found.equals(expected) and not len(ours.hmine(pd.DataFrame([[]])))
