"""What a thread has learnt of paths by looking at them, as with `stat`, without opening them.

Any part of what a look shows may have been used, so all of it counts, with three exceptions:

- Python's own helpers, such as `os.path.exists`, are known to ask for less.
- If a file was read too, its contents stand for its size and times. A folder's times do not count
  if it was listed, or if native code only passed it on the way to something else. So a
  `touch` costs no rerun.
- A *glance* is a look that only prepares to write. It is forgotten when the write comes, or the
  thread would run a second time for having made its own output.
"""

import dis
import functools
import glob
import os
import pathlib
import shutil
import sys
import types
from collections.abc import Callable, Container, Iterable
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace

from dots._footprints import events as e
from dots._footprints import harmless, states
from dots._footprints.facts import Fact
from dots._footprints.states import FOLDER, FactKind

Key = tuple[FactKind, bytes]  # With the absolute path.

KINDS = (
    FactKind.TYPE,
    FactKind.STATUS,
    FactKind.IS_FOLDER,
    FactKind.RIGHTS,
    FactKind.SIZE,
    FactKind.TIME,
    FactKind.LINK,
)
_BY_QUESTION = {
    0: FactKind.STATUS,
    e.FOLDER_ONLY: FactKind.IS_FOLDER,
    e.RIGHTS_ONLY: FactKind.RIGHTS,
    e.RIGHTS_ONLY | e.TYPE_ONLY: FactKind.RIGHTS,
    e.SIZE_ONLY: FactKind.SIZE,
    e.FOR_TIME: FactKind.TIME,
    e.LINK_ONLY: FactKind.LINK,
}
_HELPERS: dict[int, dict[Any, str]] = {
    e.TYPE_ONLY: {
        os.path: "exists lexists isfile",
        pathlib.Path: "exists is_file",
        glob: "_lexists",
    },
    e.LINK_ONLY: {os.path: "islink", pathlib.Path: "is_symlink"},
    e.FOLDER_ONLY: {os.path: "isdir", pathlib.Path: "is_dir"},
    e.SIZE_ONLY: {os.path: "getsize"},
    e.FOR_TIME: {os.path: "getmtime getctime"},
    e.TYPE_ONLY | e.GLANCE: {
        os: "makedirs",
        os.path: "realpath ismount",
        pathlib.Path: "mkdir resolve",
        shutil: "copyfile rmtree",
    },
}
_BRANCHES = ("JUMP", "RETURN", "RAISE", "STORE", "YIELD")


def kind_of(event: e.Event) -> FactKind:
    kind = _BY_QUESTION.get(event.flags & e.QUESTIONS, FactKind.TYPE)
    return kind if event.status or kind in (FactKind.IS_FOLDER, FactKind.LINK) else FactKind.TYPE


def narrow(found: dict[Key, Fact], outputs: Iterable[bytes], meant: Container[Key]) -> None:
    """Keeps of each full look only what the thread's other uses of its path leave open.

    Those that are `meant` were not made in passing, and nor were those at what a listing showed.
    """
    on_the_way: set[bytes] | None = None
    for key in [each for each in found if each[0] is FactKind.STATUS]:
        fact, path = found[key], key[1]
        if fact.state.startswith(FOLDER):
            on_the_way = on_the_way or _folders_above([*(x for _, x in found), *outputs])
            in_passing = key not in meant and (FactKind.ENTRIES, os.path.dirname(path)) not in found
            is_covered = (FactKind.ENTRIES, path) in found or (in_passing and path in on_the_way)
            is_covered |= (FactKind.MODULES, path) in found
        else:
            is_covered = (FactKind.CONTENTS, path) in found
        if is_covered:
            state = states.narrowed(found.pop(key).state, FactKind.RIGHTS)
            found.setdefault(
                (FactKind.RIGHTS, path), replace(fact, kind=FactKind.RIGHTS, state=state)
            )


def _folders_above(paths: Iterable[bytes]) -> set[bytes]:
    found = {b""}
    for path in paths:
        while (path := path.rpartition(b"/")[0]) not in found:
            found.add(path)
    return found


def flag_helpers(set_manner: Callable[[int, int], int]) -> None:
    """Has each of Python's helpers flag its looks. They stay the objects that they were."""
    for flags, owners in _HELPERS.items():
        for owner, names in owners.items():
            for function in (getattr(owner, name) for name in names.split()):
                if isinstance(function, types.FunctionType) and not function.__closure__:
                    _flag(function, flags, set_manner)


def _flag(function: types.FunctionType, flags: int, set_manner: Callable[[int, int], int]) -> None:
    if function.__code__ is _flagging.__code__:  # It has two names.
        return
    code, defaults = function.__code__, function.__defaults__
    original = types.FunctionType(code, function.__globals__, function.__name__, defaults)
    original.__kwdefaults__ = function.__kwdefaults__
    may_guard = flags in (e.TYPE_ONLY, e.FOLDER_ONLY)

    def enter() -> int:
        caller = sys._getframe(2)
        top = str(caller.f_globals.get("__name__")).partition(".")[0]
        is_glance = harmless.replaces_files(top) or (
            may_guard and _is_guard(caller.f_code, caller.f_lasti)
        )
        return set_manner(~e.QUESTIONS, flags | e.GLANCE * is_glance)

    function.__code__, function.__defaults__ = _flagging.__code__, None
    function.__kwdefaults__ = {"_dots": (original, enter, set_manner)}
    vars(function)["__wrapped__"] = original


def _flagging(*args: Any, _dots: Any, **kwargs: Any) -> Any:
    original, enter, set_manner = _dots
    before = enter()
    try:
        return original(*args, **kwargs)
    finally:
        set_manner(0, before)


@functools.lru_cache(256)
def _is_guard(code: types.CodeType, offset: int) -> bool:
    """Whether the call there is as in `if not exists(path): makedirs(path)`, with no `else`."""
    steps = [x for x in dis.get_instructions(code) if x.offset > offset]
    steps = [x for x in steps if x.opname not in ("TO_BOOL", "NOT_TAKEN", "EXTENDED_ARG", "CALL")]
    if not (steps and steps[0].opname.endswith("IF_TRUE")):
        return False
    block = list(takewhile(lambda each: each.offset < steps[0].argval, islice(steps, 1, None)))
    if block and block[-1].opname.startswith("JUMP_BACKWARD"):  # At the end of a loop's body.
        block.pop()
    is_straight = not any(word in each.opname for each in block for word in _BRANCHES)
    return is_straight and any(each.argval in ("mkdir", "makedirs") for each in block)
