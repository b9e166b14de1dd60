"""Notices a replayed result whose arguments, globals or code name a file that has changed since."""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from itertools import islice

import msgspec

_NUMBERS = frozenset({int, float, bool, type(None)})
_CANDIDATES = 16  # Each costs a system call.
_DATA_FILE = re.compile(r".+\.(?!(py|log)$)[a-zA-Z]\w{0,7}")


def named_files(values: Iterable[object]) -> list[str]:
    """The files among a function's globals and constants, also as `FOLDER / "name.csv"`."""
    names = [os.fsdecode(name) for value in values for name in _names([value], depth=1)]
    if not (files := list(islice(filter(_DATA_FILE.fullmatch, names), _CANDIDATES))):
        return []
    folders = islice(filter(os.path.isdir, names[: 16 * _CANDIDATES]), 4)
    paths = (os.path.join(folder, name) for folder in ("", *folders) for name in files)
    return list(dict.fromkeys(filter(_version, paths)))


def stamp(arguments: Sequence[object]) -> bytes:
    if _NUMBERS.issuperset(map(type, arguments)):
        return b""
    files = {}
    for name in islice(_names(arguments, depth=1), _CANDIDATES):
        if version := _version(name):
            files[os.fsencode(name)] = version
    return msgspec.msgpack.encode(files) if files else b""


def changed_file(old_stamp: bytes) -> str | None:
    files = msgspec.msgpack.decode(old_stamp, type=dict[bytes, tuple[int, int]])
    return next((os.fsdecode(name) for name, old in files.items() if _version(name) != old), None)


def _names(values: Iterable[object], depth: int) -> Iterable[str | os.PathLike[str]]:
    for value in islice(values, 64):
        if isinstance(value, str):
            if len(value) < 1024:
                yield value
        elif isinstance(value, list | tuple | dict):
            if depth:
                yield from _names(value.values() if isinstance(value, dict) else value, depth - 1)
        elif isinstance(value, os.PathLike) and not hasattr(value, "_dots_key"):
            yield value


def _version(name: str | bytes | os.PathLike[str]) -> tuple[int, int] | None:
    try:
        status = os.stat(name)
    except (OSError, ValueError, TypeError):
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
