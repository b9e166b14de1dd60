"""What a program finds, written at once, so that a crash loses nothing."""

import contextlib
import json
import os
import re
import traceback
from pathlib import Path

import dots

SECOND = os.environ["PYTHONHASHSEED"] == "2"
FOLDER = Path(os.environ["MARKS"])
JOIN_S = 120


def record(subject, check, outcome, detail=""):
    with open(FOLDER / f"records{1 + SECOND}", "a") as file:
        print(json.dumps([subject, check, outcome, detail]), file=file)


def judge(subject, check, cause):
    record(subject, check, "fault" if cause else "passed", cause)


def describe(error):
    """The error's first line, and its last if the first leads up to a traceback."""
    first = "".join(traceback.format_exception_only(error)).splitlines()[0]
    last = str(error).strip().rpartition("\n")[2] if first.endswith(":") else ""
    return re.sub(r"threads\.(as|in)_\w+", "the thread", f"{first[:300]} {last[:200]}".strip())


@contextlib.contextmanager
def checking(subject, check):
    """An error in the block is a fault of that check."""
    try:
        yield
    except Exception as error:
        judge(subject, check, describe(error))


def calls():
    """How many forks have been computed, and not reused."""
    path = FOLDER / "calls"
    return path.stat().st_size if path.exists() else 0


def join(thread):
    try:
        return dots.join(thread, timeout=JOIN_S)
    except TimeoutError:
        dots.cancel(thread)
        raise
