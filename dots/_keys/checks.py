"""Compiles many small comparisons into one function, in which each takes some 15 ns.

A loop over the comparisons would spend most of its time on the loop. So, as `dataclasses` does for
`__init__`, this writes their source out, with the objects as the function's globals:

    holds = compiled([Check("{}[{}] is {}", (namespace, "RATE", 0.5))])

    def holds():
        try:
            if not (_0[_1] is _2): return False
        except Exception:
            return False
        return True

Only the templates become source. No name or value of the user's does.
"""

import functools
import types
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Check(NamedTuple):
    test: str  # An expression with a `{}` for each object. It fails if it is false, or raises.
    objects: tuple[object, ...]
    setup: str = ""  # A statement to run first, whose `{}` take the first of the objects.


def compiled(checks: Iterable[Check]) -> Callable[[], bool]:
    """Returns a function that tells whether all the checks hold."""
    lines, namespace = [], dict[str, object]()
    for test, objects, setup in checks:
        names = [f"_{len(namespace) + number}" for number in range(len(objects))]
        namespace.update(zip(names, objects, strict=True))
        lines.append(f"  {setup}\n  if not ({test}): return False\n".format(*names))
    # Python tunes a code object to one dict of globals, so each function gets a copy.
    return types.FunctionType(_code("".join(lines)).replace(), namespace)


@functools.lru_cache(256)
def _code(body: str) -> types.CodeType:
    source = f"def holds():\n try:\n{body}  return True\n except Exception:\n  return False"
    module = compile(source, "<dots checks>", "exec")
    return next(each for each in module.co_consts if isinstance(each, types.CodeType))
