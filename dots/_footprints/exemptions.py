"""What a thread has touched that its result, or its checkpoint, does not rest on."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable

from dots._footprints import harmless
from dots._footprints.facts import PATHLESS, Fact
from dots._footprints.states import MISSING, FactKind
from dots._os import files


def is_scratch(fact: Fact, path: bytes, gone: set[bytes]) -> bool:
    """Whether the path is, or lay in, something that the thread made and removed."""
    if path in gone:  # But a file that was missing may hold data next time, as SQLite's do.
        return fact.state != MISSING or fact.kind is not FactKind.CONTENTS
    return not gone.isdisjoint(files.upwards(path))


def is_temporary(fact: Fact, path: bytes) -> bool:
    outside = bool(fact.folder) and not path.startswith(fact.folder + b"/")
    return outside and path.startswith(harmless.temporary_folder() + b"/")


def is_ignored(fact: Fact, path: bytes, patterns: Collection[str]) -> bool:
    """Whether a pattern fits the absolute or relative path, its name, or a folder above it."""
    if not patterns or fact.kind in PATHLESS:
        return False
    if "*" in patterns:
        return True
    relative = (fact.folder and files.relative(path, fact.folder)) or fact.name
    names = [os.fsdecode(each) for each in (path, relative, os.path.basename(path))]
    return any(
        fnmatch.fnmatchcase(name, each) or fnmatch.fnmatchcase(name, f"{each}/*")
        for each in map(files.slashed, patterns)
        for name in names
    )


def shapes(outputs: Iterable[bytes], inputs: Collection[bytes]) -> list[bytes]:
    """Makes patterns for a folder's names that are like the thread's outputs, and no input.

    A resumed thread finds more of those, from after its checkpoint.
    """
    found: dict[bytes, bool] = {}
    for name in outputs:
        extension, exact = os.path.splitext(name)[1], re.escape(name)
        wide = [b".*" + re.escape(extension)] if extension else []
        for shape in (*wide, re.sub(rb"\d+", rb"\\d+", exact), exact):
            if shape not in found:
                found[shape] = shape == exact or not any(re.fullmatch(shape, x) for x in inputs)
            if found[shape]:
                break
    return sorted(shape for shape, apart in found.items() if apart)
