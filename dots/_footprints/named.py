"""The paths that values name, as a guess at the reads that cannot be observed.

Such a result is live whatever this finds. The guess only keeps a resumed run, or `max_age`, from
reusing it after the edit of a file that it named.
"""

import contextlib
import glob
import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from itertools import islice

from dots._footprints.events import LIST, NAMED, RELATIVE, UNSEEN, Event, status_of
from dots._os.files import slashed

_NAMES = 1024  # Each costs a system call.
_FOLDERS = 4
_FILE_NAME = re.compile(rb"[^\s]*[^\s./]\.(?!(py|log)$)[a-zA-Z]\w{0,7}")


def events(values: Iterable[object], folder: bytes) -> Iterator[Event]:
    """Makes events for the files named, also as `FOLDER / "a.csv"`, a folder or a pattern."""
    names = list(dict.fromkeys(islice(_names(values, depth=3), _NAMES)))
    folders = [x for x in names if x.strip(b"./") and os.path.isdir(os.path.join(folder, x))]
    files = list(filter(_FILE_NAME.fullmatch, names))
    within = [os.path.join(each, name) for each in folders[:_FOLDERS] for name in files]
    patterns = [*(glob.escape(each) + b"/*" for each in folders), *files, *within]
    for pattern in filter(glob.has_magic, patterns):
        yield _event(LIST, os.path.dirname(pattern), folder)
        within += islice(glob.iglob(pattern, root_dir=folder, recursive=True), _NAMES)
    for name in (*names, *within):
        if name in files or os.path.isfile(os.path.join(folder, name)):
            yield _event(NAMED, name, folder)


def of_command(command: Event, folder: bytes) -> Iterator[Event]:
    """Makes events for the files that an unobserved program's command line names."""
    start, *given = [os.fsdecode(each) for each in command.path.split(b"\n")]
    words = [*given, *filter(None, map(shutil.which, given[:1]))]
    for each in given:  # It may be a command for a shell.
        with contextlib.suppress(ValueError):
            words += [x.strip('"') for x in shlex.split(each, posix=os.name == "posix")]
    words += [each.partition("=")[2] for each in words]
    if slashed(os.fsencode(start)) != folder:
        words = [os.path.join(start, each) for each in words if each]
    is_shell = len(given) > 2 and given[1] == "-c" and given[0].endswith("sh")
    line = " ".join(given[2 * is_shell :])
    name = os.fsencode(os.path.basename((line.split() or ["a program"])[0]))
    yield Event(UNSEEN, b"what %s reads" % name, command.flags)
    yield from events(words, folder)


def _event(op: int, name: bytes, folder: bytes) -> Event:
    path = slashed(os.path.join(folder, name))
    relative = not os.path.isabs(name) and path.startswith(folder + b"/")
    return Event(op, path, RELATIVE * relative, status_of(path))


def _names(values: Iterable[object], depth: int) -> Iterator[bytes]:
    for value in islice(values, _NAMES):
        if hasattr(type(value), "_dots_key"):
            continue
        if isinstance(value, str | os.PathLike):
            name = os.fsdecode(value).encode(errors="ignore")
            if 0 < len(name) < 1024 and b"\0" not in name:
                yield name
                yield from re.findall(rb"'([^']+)'", name)  # As in a query.
        elif depth and isinstance(value, list | tuple | dict):
            yield from _names(value.values() if isinstance(value, dict) else value, depth - 1)
        elif depth and hasattr(type(value), "__dataclass_fields__"):
            yield from _names(getattr(value, "__dict__", {}).values(), depth - 1)
