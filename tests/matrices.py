"""Splits a matrix of cases between `make test` and `make test-full`."""

import itertools

import pytest


def matrix(quick=None, **axes):
    """Like stacked `parametrize`s. `make test` takes the diagonal, or its first `quick` cases.

    The whole diagonal has each value of each axis at least once.
    """
    values = [list(axis) for axis in axes.values()]
    sizes = list(map(len, values))
    diagonal = {tuple(k % size for size in sizes) for k in range(quick or max(sizes))}
    cases = [
        pytest.param(
            *(axis[index] for axis, index in zip(values, place, strict=True)),
            marks=() if place in diagonal else pytest.mark.full,
        )
        for place in itertools.product(*map(range, sizes))
    ]
    return pytest.mark.parametrize(list(axes), cases)
