"""Small changes in place that suit an object of any library, each with the way to undo it."""

import contextlib
import copy
import operator
from collections.abc import MutableMapping

from observing import attributes, observe


def _other(value):
    return not value if isinstance(value, bool) else value + 1


def _is_immutable(value, twin):
    """Whether it hashes by value, which promises that nobody changes it."""
    try:
        return hash(value) == hash(twin)
    except Exception:
        return False


def _places(value, path, depth):
    """Each is a name, a getter, a setter, an owner and a key."""
    if hasattr(type(value), "__setitem__") and isinstance(getattr(value, "shape", 0), tuple):
        yield f"{path}[0, ...]", operator.getitem, operator.setitem, value, (0,) * len(value.shape)
    items = dict(value) if isinstance(value, MutableMapping) else {}
    for key in sorted(items, key=str)[:5]:
        if type(items[key]) in (bool, int, float):
            yield f"{path}[{key!r}]", operator.getitem, operator.setitem, value, key
    for name, part in attributes(value).items():
        if type(part) in (bool, int, float):
            yield f"{path}.{name}", getattr, setattr, value, name
        elif depth and not callable(part):
            yield from _places(part, f"{path}.{name}", depth - 1)


@contextlib.contextmanager
def changed(value, twin, use):
    """Changes the value visibly for the block, and gives the place, or `None` if it found none.

    A change that the twin shows too is one to the library's own state, and is passed over.
    """
    before, twin_before = observe(value, use), observe(twin, use)
    places = []
    with contextlib.suppress(Exception):
        places.extend(() if _is_immutable(value, twin) else _places(value, "x", 1))
    for place, get, put, owner, key in places[:5]:
        with contextlib.ExitStack() as undo:
            try:
                old = copy.deepcopy(get(owner, key))
                put(owner, key, _other(old))
                undo.enter_context(contextlib.suppress(Exception))
                undo.callback(put, owner, key, old)
                shown = observe(value, use) != before and observe(twin, use) == twin_before
            except Exception:
                continue
            if shown:
                yield place
                return
    yield None
