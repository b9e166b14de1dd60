"""Hears a slot's threads read the calendar, which makes them live.

A stopwatch does not count. So `time.time()` counts only in the user's own code, and there only if
stopwatch.py cannot prove it harmless. Any other way to the date counts in any code, but for the
libraries that only stamp their logs and files. NumPy and SQLite ask libc, where the observer hears.
"""

import datetime
import functools
import sys
import time
import types
from collections.abc import Callable
from typing import Any

from dots._footprints import events as e
from dots._footprints import harmless, stand_ins, stopwatch
from dots._footprints.events import Observer

# These use the present time unless they get this many arguments.
_OF_NOW = {"localtime": 1, "gmtime": 1, "ctime": 1, "asctime": 1, "strftime": 2}
_CACHED = 4096
_PARSER = "dateutil.parser._parser"


def watch_dates(observer: Observer) -> None:
    counts: dict[tuple[int, int], tuple[bool, types.CodeType]] = {}  # By code and offset.

    def hear(judge: Callable[[types.FrameType], bool]) -> None:
        if (frame := sys._getframe(1).f_back) is None:
            return
        if (known := counts.get(where := (id(frame.f_code), frame.f_lasti))) is None:
            if len(counts) >= _CACHED:
                counts.clear()
            known = counts[where] = judge(frame), frame.f_code
        if known[0]:
            observer.note(e.CALENDAR, b"")

    def clock(original: Callable[..., Any]) -> Callable[..., Any]:
        def read(*which: int) -> Any:
            if not which or which[0] == time.CLOCK_REALTIME:
                hear(_tells_the_date)
            return original(*which)

        return read

    def calendar(original: Callable[..., Any], count: int) -> Callable[..., Any]:
        def read(*args: Any, **kwargs: Any) -> Any:
            if len(args) < count or args[count - 1] is None:
                hear(_is_no_stamp)
            return original(*args, **kwargs)

        return read

    for name in vars(time).keys() & {"time", "time_ns", "clock_gettime", "clock_gettime_ns"}:
        stand_ins.replace(time, name, clock(getattr(time, name)))
    for name, count in _OF_NOW.items():
        stand_ins.replace(time, name, calendar(getattr(time, name), count))
    methods = (datetime.datetime, "now"), (datetime.datetime, "utcnow"), (datetime.date, "today")
    for kind, name in methods:
        stand_ins.replace_class_method(kind, name, functools.partial(calendar, count=sys.maxsize))
    stand_ins.after_import(_PARSER, functools.partial(_watch_parser, observer))


def _watch_parser(observer: Observer, module: Any) -> None:
    """dateutil asks for today's date at each parse, and uses it only for what the text lacks."""
    build = module.parser._build_naive

    def build_and_tell(self: object, found: Any, default: Any) -> Any:
        if None in (found.year, found.month, found.day) and default.year > 1:  # That is pandas's.
            observer.note(e.CALENDAR, b"")
        return build(self, found, default)

    module.parser._build_naive = functools.update_wrapper(build_and_tell, build)


def _tells_the_date(frame: types.FrameType) -> bool:
    if (_package_of(frame), frame.f_code.co_name) == ("email", "formatdate"):
        return True
    if not harmless.is_users_file(frame.f_code.co_filename) or _package_of(frame) == "dots":
        return False
    proven = stopwatch.proven_calls(frame.f_code, {**frame.f_globals, **frame.f_locals})
    return not any(frame.f_lasti in each for each in proven or ())


def _is_no_stamp(frame: types.FrameType) -> bool:
    if harmless.is_users_file(frame.f_code.co_filename):
        return _package_of(frame) != "dots"
    is_parse = (frame.f_globals.get("__name__"), frame.f_code.co_name) == (_PARSER, "parse")
    return not (is_parse or harmless.stamps(_package_of(frame)))


def _package_of(frame: types.FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
