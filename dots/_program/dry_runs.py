"""The report of `DOTS_DRY_RUN=1`: what a real run would compute, and how far one can tell."""

import sys

import msgspec

from dots._calls.joining import wait_for_all
from dots._calls.session import Caller
from dots._footprints.harmless import is_users_file
from dots._program import terminal
from dots._protocol import messages as m


def where(function: str) -> str:
    """Says which line of the user's has asked for that function's result."""
    frame = sys._getframe()
    while frame.f_back and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    if not is_users_file(file := frame.f_code.co_filename):
        return f"where it needs a result of {function}"
    return f"at line {frame.f_lineno} of {file}, which needs a result of {function}"


def report(main: Caller, stopped_at: str) -> None:
    session = main.session
    with session.lock:
        children = list(main.children)
    for each in children:
        wait_for_all([each], None, reporting=False)
    found = msgspec.msgpack.decode(session.ask(m.Preview).data, type=list[m.Skipped])
    lines = [f"{_calls(x.count, x.function)}{_time(x)}, as {x.reason}" for x in found]
    lines += [
        f"{_calls(count, function)}, unless the inputs turn out as before"
        for function, count in session.unreached.items()
    ]
    session.unreached.clear()
    terminal.say("this dry run has computed and stored nothing" + ". It would run:" * bool(lines))
    for line in lines:
        terminal.say(f"  {line}")
    if stopped_at:
        terminal.say(f"it stops {stopped_at}. Later forks, and those within these, are not known")
    elif not lines:
        terminal.say("a real run would reuse every result")


def _calls(count: int, function: str) -> str:
    return f"{count:,} call{'s' * (count != 1)} of {function}"


def _time(skipped: m.Skipped) -> str:
    if (seconds := skipped.seconds) is None:
        return ""
    if skipped.count == 1:
        return f" (last time {_duration(seconds)})"
    return f" (last time {_duration(seconds)} each, so {_duration(seconds * skipped.count)})"


def _duration(seconds: float) -> str:
    for unit, size in ("h", 3600), ("min", 60), ("s", 1), ("ms", 0.001):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return "under 1 ms"
