"""A program's setting should reach its forks, and a thread's should reach no other thread.

`show(label)` gives the setting's effect. A new label makes a new key, and so a real call.
"""

import contextlib

from observing import difference
from records import calls, checking, describe, join, judge, record

import dots


@contextlib.contextmanager
def set_by_program(subject, show, *, is_keyed):
    """The block makes the setting, calls what it is given, and undoes the setting."""
    record(subject, "", "started")
    fork = dots.fork(show)

    def check():
        if (plain := show("")) == default:
            raise ValueError("the setting has no effect in plain Python")
        with checking(subject, "setting arrives"):
            judge(subject, "setting arrives", difference(plain, join(fork("new"))))
            before = calls()
            stale = is_keyed and join(fork("")) != plain and calls() == before
            judge(subject, "setting in key", "the result from before it was reused" * stale)

    try:
        default = show("")
    except Exception as error:
        default = describe(error)
    else:
        with checking(subject, "default"):
            judge(subject, "default", difference(default, join(fork(""))))
    try:
        yield check
        if cause := difference(default, show("")):
            raise ValueError(f"the setting is not undone in plain Python: {cause}")
    except Exception as error:
        record(subject, "", "unusable", describe(error))
    else:
        with checking(subject, "setting undone"):
            judge(subject, "setting undone", difference(default, join(fork("undone"))))


def set_by_thread(subject, show, make, undo):
    record(subject, "", "started")
    with checking(subject, "setting leaks"):
        default = join(dots.fork(show)("before"))
        join(dots.fork(make)())
        cause = difference(default, join(dots.fork(show)("after")))
        judge(subject, "setting leaks", cause)
        if cause:
            join(dots.fork(undo)())  # Or it would spoil the checks that follow.
