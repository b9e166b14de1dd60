"""Keeps the values of variables that `ignore_env` names out of what DOTS stores and shows.

Those are often keys, which a client's error may repeat, as within a URL. A short value or a path is
taken for a setting, and stays.
"""

import fnmatch
import os

from dots._os import system

_SHORTEST = 8

patterns: set[str] = set()  # Of any function that this process knows.


def _values() -> list[tuple[bytes, bytes]]:
    """Returns names with their values, the longest value first."""
    environment = system.environment.copy()
    names = {x for each in patterns.copy() for x in fnmatch.filter(environment, os.fsencode(each))}
    found = [(name, environment[name].strip()) for name in sorted(names)]
    kept = [(name, x) for name, x in found if len(x) >= _SHORTEST and not x.startswith(b"/")]
    return sorted(kept, key=lambda pair: -len(pair[1]))


def named_in(data: bytes) -> str:
    """Names a variable whose value is in the data, if there is one."""
    found = (os.fsdecode(name) for name, value in _values() if value in data) if patterns else ()
    return next(iter(found), "")


def hidden(text: str) -> str:
    """Puts each variable's name in place of its value, also where a URL has escaped that."""
    for name, value in _values() if patterns else ():
        from urllib.parse import quote, quote_plus

        for form in os.fsdecode(value), quote(value), quote(value, safe=""), quote_plus(value):
            text = text.replace(form, f"${os.fsdecode(name)}")
    return text
