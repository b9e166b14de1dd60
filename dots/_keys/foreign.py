"""Libraries' objects whose pickles would make a key that differs between runs, or would fail.

Such pickles hold addresses, random ids, lazily filled caches or uninitialised padding.
"""

import ctypes
import os
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from dots._blobs.folder import hash_buffer, read_file
from dots._keys import origins

Fields = Callable[[Any], object]
Steady = Callable[[Any, Any], object]
_T = TypeVar("_T")


def key_fields(kind: type) -> Fields | None:
    """Finds the function whose result stands for such an object in a key, if there is one."""
    return _entry(_FIELDS, kind)


def steady_state(kind: type) -> Steady | None:
    """Finds the function that makes such an object's pickled state fit for a key, if any."""
    return _entry(_STEADY, kind)


def _entry(table: dict[tuple[str, str], _T], kind: type) -> _T | None:
    for base in kind.__mro__:
        if found := table.get((str(base.__module__).partition(".")[0], base.__name__)):
            return found
    return None


def without_padding(array: Any) -> Any:
    """Returns the array, or a copy with zeros in the bytes that belong to no field or digit."""
    numpy = sys.modules["numpy"]
    dtype = array.dtype
    if dtype.hasobject or (used := _used_bytes(dtype)).all():
        return array
    clean = array.copy(order="A")
    flat = clean.reshape(-1, order="A").view(numpy.ndarray).view(numpy.uint8)
    flat.reshape(-1, dtype.itemsize)[:, ~used] = 0
    return clean


def _used_bytes(dtype: Any) -> Any:
    numpy = sys.modules["numpy"]
    if dtype.subdtype:
        inner = _used_bytes(dtype.base)
        return numpy.tile(inner, dtype.itemsize // max(1, len(inner)))
    used = numpy.full(dtype.itemsize, not dtype.names)
    for field, offset, *_ in (dtype.fields or {}).values():
        used[offset : offset + field.itemsize] |= _used_bytes(field)
    if dtype.char in "gG" and dtype.isnative and numpy.finfo(dtype).nmant == 63:  # x87's 80 bits.
        used.reshape(-1, numpy.dtype("g").itemsize)[:, 10:] = False
    return used


def _padded_scalar(value: Any) -> object:
    array = sys.modules["numpy"].asarray(value)
    return None if (clean := without_padding(array)) is array else clean


def _padded_array(value: Any) -> object:
    return None if (clean := without_padding(value)) is value else clean.view(type(value).__base__)


def _without(*names: str) -> Fields:
    def fields(value: Any) -> object:
        state = value.__getstate__()
        if not isinstance(state, dict) or state.keys().isdisjoint(names):
            return None
        return {name: each for name, each in state.items() if name not in names}

    return fields


def _kd_tree(tree: Any) -> object:
    """A tree's nodes hold pointers, but follow from the points, their order and the splits."""
    splits, stack = [], [tree.tree]
    while stack:
        node = stack.pop()
        node = getattr(node, "_node", node)
        if node.split_dim != -1:
            splits.append((node.split_dim, node.split))
            stack += node.lesser, node.greater
    return tree.data, tree.indices, tree.leafsize, tree.boxsize, splits


def _spline(spline: Any) -> object:
    """A spline's work arrays are partly uninitialised, but follow from the points and knots."""
    knots, coefficients, degree = spline._eval_args
    used = coefficients[: len(knots) - degree - 1]
    return spline.ext, getattr(spline, "_data", ())[:7], knots, used, degree


def _sklearn_tree(tree: Any) -> object:
    """Leaves out the part of a tree's state that counts the queries it has answered."""
    state = tree.__getstate__()
    return state[:7], state[11:]


def numba_states(value: Any) -> dict[str, Any]:
    """Returns how numba would remake the object, less the types that it has happened to meet."""
    states: dict[str, Any] = value._reduce_states()
    if not states.get("frozen", True):
        states |= {name: [] for name in ("siglist", "typesigs") if name in states}
    return states


def _numba(value: Any) -> object:
    states = numba_states(value)
    types = {name: list(map(str, states.get(name, ()))) for name in ("sigs", "siglist", "typesigs")}
    return {**states, **types, "uuid": None, "locals": str(states.get("locals"))}


def declared_functions(library: ctypes.CDLL) -> dict[str, tuple[Any, ...]]:
    """Returns the types that the program has declared for a C library's functions."""
    found: dict[str, tuple[Any, ...]] = {
        name: (each.restype, each.argtypes and tuple(each.argtypes), each.errcheck)
        for name, each in sorted(vars(library).items())
        if isinstance(each, ctypes._CFuncPtr)  # type: ignore[attr-defined]
    }
    return {name: each for name, each in found.items() if each != (ctypes.c_int, None, None)}


def library_of(function: Any) -> ctypes.CDLL | None:
    found = (function._objects or {}).get("0")
    return found if isinstance(found, ctypes.CDLL) else None


def _c_library(library: ctypes.CDLL) -> object:
    """A C library with a path counts by its contents, and one of the system's by its name."""
    name = str(library._name)
    return _file_digest(name) if os.sep in name else name, declared_functions(library)


_digests: dict[str, bytes] = {}  # A process loads a library once, whatever becomes of its file.


def _file_digest(name: str) -> bytes:
    if name not in _digests:
        _digests[name] = hash_buffer(read_file(name))
    return _digests[name]


def _c_function(function: Any) -> object:
    return (library := library_of(function)) and (library, function.__name__)


def _without_empty_dict(_value: Any, state: Any) -> object:
    return (*state[:-1], None) if type(state) is tuple and state[-1] == {} else state


def _without_default_fill(array: Any, state: Any) -> object:
    if type(state) is not tuple or state[-1] is None or array.dtype.names:
        return state
    default = sys.modules["numpy"].ma.empty(0, array.dtype).fill_value
    return (*state[:-1], None) if default == array.fill_value else state


def _with_modules(_value: Any, state: Any) -> object:
    """Adds the user's modules that are named in the bytes which Polars makes of functions."""
    names = origins.users_modules() if type(state) is bytes else []
    named = [x for x in names if len(x) < 256 and b"\x8c%c%s" % (len(x), x.encode()) in state]
    modules = [sys.modules[x] for x in named if origins.origin(x) is origins.CodeOrigin.USER]
    return (state, modules) if modules else state


_STEADY: dict[tuple[str, str], Steady] = {
    ("_io", "BytesIO"): _without_empty_dict,
    ("_io", "StringIO"): _without_empty_dict,
    ("functools", "partial"): _without_empty_dict,
    ("numpy", "MaskedArray"): _without_default_fill,
    ("polars", "Expr"): _with_modules,
    ("polars", "LazyFrame"): _with_modules,
}
_FIELDS: dict[tuple[str, str], Fields] = {
    ("ctypes", "CDLL"): _c_library,
    ("_ctypes", "CFuncPtr"): _c_function,
    ("numba", "CFunc"): lambda compiled: (compiled._pyfunc, str(compiled._sig)),
    ("numba", "ReduceMixin"): _numba,
    ("numba", "Type"): lambda kind: re.sub("#[0-9a-f]+", "", str(kind)),
    ("numpy", "longdouble"): _padded_scalar,
    ("numpy", "clongdouble"): _padded_scalar,
    ("numpy", "void"): _padded_scalar,
    ("numpy", "recarray"): _padded_array,
    ("scipy", "cKDTree"): _kd_tree,
    ("scipy", "UnivariateSpline"): _spline,
    ("sklearn", "BinaryTree64"): _sklearn_tree,
    ("sklearn", "_VectorizerMixin"): _without("_stop_words_id"),
}
