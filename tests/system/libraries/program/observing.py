"""What plain Python sees of an object, as a flat dict that any two processes can compare.

    observe([1.5]) == {"x": "list of 1", "x repr": "[1.5]", "x[0]": "1.5"}

It rests on `repr`, public attributes and the contents of arrays, and never on a pickle.
"""

import collections
import contextlib
import hashlib
import logging
import random
import re
import types
from collections.abc import Mapping

import numpy as np

SCALARS = type(None), bool, int, float, complex, str, bytes
NAMED = type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType
# These are read even if they are properties. Other properties may compute, draw or open files.
PROPERTIES = "shape dtype name names unit units attrs meta crs requires_grad weak_type".split()
BOOKKEEPING = {"stale_callback"}  # Matplotlib's, which only tells a window to draw again.
# And the name of a tensor's graph, which stays in the process that has made it.
ADDRESS = re.compile(
    r"(?<=grad_fn=<)\w+|0x[0-9a-fA-F]{6,}|(?<=at )[0-9a-f]{7,}\b|(?<![\d.])\d{14,15}(?![\d.])"
)
MOST_PARTS, MOST_ITEMS, MOST_ELEMENTS = 300, 30, 10**6


def text(value):
    """A `repr` without addresses, the order of its sets, or the function that a wrapper names."""
    plain = ADDRESS.sub("ADDRESS", repr(value))
    plain = re.sub(r" of <function [^ ]+( at ADDRESS)?>", "", plain)
    return re.sub(r"\{([^{}]*)\}", lambda x: f"{{{', '.join(sorted(x[1].split(', ')))}}}", plain)


def attributes(value, private=False):
    found = {}
    with contextlib.suppress(Exception):
        found.update(vars(value))
    # A name that the class defines as a descriptor is a cache, such as a `cached_property`.
    found = {k: v for k, v in found.items() if not hasattr(getattr(type(value), k, 0), "__get__")}
    for kind in type(value).__mro__:
        for name, member in vars(kind).items():
            if isinstance(member, types.MemberDescriptorType) or name in PROPERTIES:
                with contextlib.suppress(Exception):
                    found[name] = getattr(value, name)
    hidden = "__" if private else "_"
    return {x: found[x] for x in sorted(found.keys() - BOOKKEEPING) if not x.startswith(hidden)}


def _contents(value):
    kind = type(value)
    if hasattr(kind, "detach") and hasattr(kind, "to_dense"):
        value = value.detach().to_dense()
    elif hasattr(kind, "toarray"):
        value = value.toarray()
    elif not hasattr(kind, "__array__") and not hasattr(kind, "__array_interface__"):
        return None
    if np.prod(getattr(value, "shape", 1), dtype=float) > MOST_ELEMENTS:
        return None
    array = np.ma.filled(value) if isinstance(value, np.ma.MaskedArray) else np.asarray(value)
    exact = array.dtype.kind in "biufcmM" and array.dtype.char not in "gG"  # Those have padding.
    data = array.tobytes() if exact else text(array.tolist()).encode()
    return f"{array.dtype} {array.shape} {hashlib.md5(data).hexdigest()[:8]}"


def _parts(value, private):
    parts = []
    if isinstance(value, Mapping):
        keys = sorted(value, key=text)[:MOST_ITEMS]
        parts = [(f"[{text(key)}]", value[key]) for key in keys]
    elif isinstance(value, list | tuple | collections.deque):
        parts = [(f"[{n}]", item) for n, item in enumerate(list(value)[:MOST_ITEMS])]
    elif isinstance(value, BaseException):
        parts = [(".args", value.args), (" as str", str(value))]
    return parts + [(f".{name}", part) for name, part in attributes(value, private).items()]


def _look(value, path, seen, private):
    """Notes what there is to see of the value itself, and returns its parts."""
    seen[path] = type(value).__name__
    if type(value) in SCALARS or isinstance(value, set | frozenset | np.dtype):
        seen[path] = text(value)
    elif isinstance(value, (*NAMED, logging.Logger)):
        seen[path] = str(getattr(value, "__name__", "a logger"))
    elif isinstance(value, random.Random | np.random.RandomState | np.random.Generator):
        held = getattr(value, "bit_generator", value)
        seen[f"{path} generator"] = hashlib.md5(text(held.__getstate__()).encode()).hexdigest()
    else:
        with contextlib.suppress(Exception):
            if contents := _contents(value):
                seen[f"{path} contents"] = contents
        if isinstance(value, list | tuple | dict):
            seen[path] += f" of {len(value)}"
        parts = _parts(value, private)
        if path == "x" or not parts:
            try:
                seen[f"{path} repr"] = text(value)
            except Exception as error:
                seen[f"{path} repr"] = f"a repr that raises {type(error).__name__}"
        return parts
    return []


def observe(value, use=None, private=False):
    """With `private`, it looks deeper and at private attributes too, to explain a fault."""
    seen = {}
    queue = collections.deque([("use", use(value), 0)] if use else [])
    queue.append(("x", value, 0))
    while queue and len(seen) < MOST_PARTS * (3 if private else 1):
        path, each, depth = queue.popleft()
        try:
            parts = _look(each, path, seen, private)
        except Exception as error:
            seen[f"looking at {path} raises"] = type(error).__name__
        else:
            if depth < (6 if private else 3):
                queue.extend((path + step, part, depth + 1) for step, part in parts)
    return seen


def difference(expected, found):
    """The first place where two observations differ, in words, or nothing."""
    for path in sorted({**expected, **found}, key=lambda path: not path.endswith(" raises")):
        one, other = expected.get(path, "absent"), found.get(path, "absent")
        if one != other:
            same = next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
            start = max(0, same - 25)
            return f"{path}: {one[start : start + 70]} became {other[start : start + 70]}"
    return ""


def equal(one, other):
    """Whether the objects' own `==` says so."""
    try:
        answer = one == other
        return answer if isinstance(answer, bool) else bool(np.asarray(answer, bool).all())
    except Exception:
        return False
