"""An error should come out of a join as it comes out of the plain call."""

import re

from observing import difference, observe
from records import SECOND, describe, join, judge, record

import dots


def _raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error


def _seen(error):
    seen = {"type": f"{type(error).__module__}.{type(error).__qualname__}", **observe(error)}
    # An AttributeError's `obj` is there for the interpreter's hints, and Python never pickles it.
    seen = {path: each for path, each in seen.items() if not re.match(r"x\.obj\b", path)}
    return {path: re.sub(r"\d\d:\d\d:\d\d", "TIME", each) for path, each in seen.items()}


def check_error(subject, function, *arguments):
    if SECOND:
        return None
    record(subject, "", "started")
    plain, again = _raised(function, *arguments), _raised(function, *arguments)
    if plain is None or type(plain) is NameError:
        return record(subject, "", "unusable", f"the plain call raises {plain!r}")
    if cause := difference(_seen(plain), _seen(again)):
        return record(subject, "", "unsteady", cause)
    forked = _raised(lambda: join(dots.fork(function)(*arguments)))
    if forked is not None and type(forked).__name__ != type(plain).__name__:
        return judge(subject, "error", f"{type(plain).__name__} became {describe(forked)}")
    return judge(subject, "error", difference(_seen(plain), _seen(forked)))
