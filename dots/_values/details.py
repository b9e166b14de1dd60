"""Takes a failed call's arguments apart, so that the Commander can say how two such calls differ.

A message cuts long arguments short, and two calls then look the same. Their details do not:

    f({"lr": 0.1, "layers": [8, 16]})    config['lr']: 0.1    config['layers'][0]: 8    ...
"""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from dots._keys.data import ATOMS
from dots._os import secrets
from dots._values.failures import brief, printable

_PARTS = 5000  # That are looked at, breadth first.
_OBJECTS = 30  # Of those, that are shown by a `repr` that may be slow.
_PIECE = 80  # Characters of a long string.


def details_of(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, str]:
    """Returns the text of each value within an argument, by the expression that leads to it."""
    code = getattr(function, "__code__", None)
    names = code.co_varnames[: code.co_argcount] if code else ()
    more = [f"args[{n}]" for n in range(len(args) - len(names))]
    given = dict(zip([*names, *more], args, strict=False)) | kwargs
    queue, found, room, objects = deque(given.items()), {}, _PARTS, 0
    with contextlib.suppress(Exception):  # An argument's class may answer anything.
        while queue:
            path, value = queue.popleft()
            if parts := list(islice(_parts(value), room)):
                queue += [(path + step, part) for step, part in parts]
                room -= len(parts)
            elif path not in given:
                objects += not (is_atom := type(value) in ATOMS)
                if is_atom or objects <= _OBJECTS:
                    found[printable(path[:300])] = printable(secrets.hidden(brief(value))[:300])
    return found


def _parts(value: Any) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict):
        return ((f"[{brief(key)}]", each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return ((f"[{n}]", each) for n, each in enumerate(value))
    if type(value) is str and len(text := secrets.hidden(value)) > _PIECE:
        starts = range(0, len(text), _PIECE)
        return ((f"[{at}:{at + _PIECE}]", text[at : at + _PIECE]) for at in starts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((f".{x.name}", getattr(value, x.name)) for x in dataclasses.fields(value) if x.repr)
    return ()
