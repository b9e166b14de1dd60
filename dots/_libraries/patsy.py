"""patsy's formulas, designs and contrasts, which are plain data but refuse to be pickled."""

import sys
from typing import Any

import numpy
import patsy
from patsy.util import no_pickling

from dots._keys.registry import register
from dots._keys.remade import new


def _by_attributes(value: Any) -> Any:
    is_refused = type(value).__getstate__ is no_pickling
    return (new, (type(value),), vars(value)) if is_refused else NotImplemented


def _reduce_matrix(matrix: Any) -> Any:
    return _design_matrix, (type(matrix), numpy.asarray(matrix), vars(matrix))


def _design_matrix(kind: Any, array: Any, attributes: dict[str, Any]) -> Any:
    """Stored pickles call this by name."""
    vars(matrix := array.view(kind)).update(attributes)
    return matrix


for _module in [each for name, each in list(sys.modules.items()) if name.startswith("patsy.")]:
    for _kind in vars(_module).values():
        if isinstance(_kind, type) and vars(_kind).get("__getstate__") is no_pickling:
            register(_kind, reduce=_by_attributes)
register(patsy.DesignMatrix, reduce=_reduce_matrix)
register(patsy.Origin, reduce=lambda x: (type(x), (x.code, x.start, x.end)))
