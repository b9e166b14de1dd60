"""A fact says what state a path, a variable or a package was in. This module checks facts.

A footprint is a list of facts, such as "data.csv had this hash" or "out/ was missing". A result is
reused where all of them still hold. A path's fact also has a *stamp*, and while that is unchanged
the file need not be read again.
"""

import contextlib
import fnmatch
import math
import os
import sys
from _blake2 import blake2b  # `hashlib` would load OpenSSL.
from collections.abc import Callable, Collection, Iterable

import msgspec
from msgspec.structs import replace

from dots._footprints import harmless, mounted, states
from dots._footprints.events import Status, muted
from dots._footprints.states import DIGEST_BYTES, MISSING, NEVER, FactKind
from dots._formats.footprints import counted_variables, named_files
from dots._os import files, system
from dots._os.variables import Environment, shown


class Fact(msgspec.Struct, array_like=True, gc=False, frozen=True):
    kind: FactKind
    name: bytes  # Relative to the thread's folder, if the thread named it so.
    folder: bytes  # Else the folder that the thread had.
    state: bytes
    stamp: int = 0  # While the path has this one, its state is the same. 0 proves nothing.


INPUT = b"standard input"  # What is piped into a main program counts as a variable of this name.
OF_VARIABLES = frozenset({FactKind.VARIABLE, FactKind.ENVIRONMENT, FactKind.IGNORED})
PATHLESS = OF_VARIABLES | {FactKind.PACKAGE, FactKind.WORKING_FOLDER}
# In place of a variable's folder: the user's code read it, and the program had the same value.
AS_IN_PROGRAM = b"="

# A slot's way to tell whether the program was started with another value of a variable.
differs_in_program: list[Callable[[bytes, bytes | None], bool]] = []

encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Fact]).decode
_decode_hashes = msgspec.msgpack.Decoder(dict[bytes, bytes]).decode
_last_hashes: list[tuple[Environment, bytes]] = [({}, encode({}))]


def decode(*encoded: bytes) -> list[Fact]:
    return [fact for each in encoded if each for fact in _decode(each)]


def path_of(fact: Fact, folder: bytes) -> bytes:
    """Returns the fact's absolute path, for a thread that started in this folder."""
    if fact.folder or fact.kind in PATHLESS:
        return fact.name
    return folder if fact.name == b"." else folder + b"/" + fact.name


def of_working_folder(folder: bytes) -> Fact:
    state = blake2b(folder, digest_size=DIGEST_BYTES).digest()
    return Fact(FactKind.WORKING_FOLDER, b"", b"", state)


# Variables. Only hashes of their values are kept.


def of_variable(name: bytes, environment: Environment) -> Fact:
    """Makes the fact for a variable or a pattern. With no name it is for all that count."""
    if not name:
        return Fact(FactKind.ENVIRONMENT, b"", b"", _hashes(environment))
    names = [name] * (name in environment)
    if b"*" in name:
        names = sorted(x for x in fnmatch.filter(environment, name) if not harmless.is_variable(x))
    return Fact(
        FactKind.VARIABLE, name, b"", hash_variables(names, environment) if names else MISSING
    )


def hash_variables(names: list[bytes], environment: Environment) -> bytes:
    values = encode([(each, environment.get(each)) for each in names])
    return blake2b(values, digest_size=DIGEST_BYTES).digest()


def _hashes(environment: Environment) -> bytes:
    if (last := _last_hashes[0])[0] != environment:
        counted = sorted(x for x in environment.items() if not harmless.is_variable(x[0]))
        hashes = {x[0]: blake2b(_entry(*x), digest_size=8).digest() for x in counted}
        last = _last_hashes[0] = dict(environment), encode(hashes)
    return last[1]


def _entry(name: bytes, value: bytes) -> bytes:
    """Encodes a variable. A folder that is on the PATH twice is searched no differently."""
    separator = os.pathsep.encode()
    value = separator.join(dict.fromkeys(value.split(separator))) if name == b"PATH" else value
    return b"%s=%s" % (name, value)


def _fits(name: bytes, patterns: Iterable[bytes]) -> bool:
    return any(fnmatch.fnmatch(name, each) for each in patterns)


def without_variables(facts: list[Fact], patterns: Collection[str]) -> list[Fact]:
    """Returns what `ignore_env` leaves of the facts, with a note of the patterns."""
    ours, kept = set(map(os.fsencode, patterns)), []
    for fact in facts if ours else ():
        if fact.kind is FactKind.ENVIRONMENT and fact.state:
            all_patterns = sorted({*ours, *fact.name.split(b"\0")} - {b""})
            hashes = {k: v for k, v in _decode_hashes(fact.state).items() if not _fits(k, ours)}
            kept.append(replace(fact, name=b"\0".join(all_patterns), state=encode(hashes)))
        elif fact.kind is not FactKind.VARIABLE or not _fits(fact.name, ours):
            kept.append(fact)
    if not ours or kept == facts:
        return facts
    return [*kept, Fact(FactKind.IGNORED, b"\0".join(sorted(ours)), b"", b"+")]


def _changed_variable(fact: Fact, environment: Environment, ignored: Collection[str]) -> str:
    if fact.kind is FactKind.IGNORED:
        still = {*map(os.fsencode, ignored)}.issuperset(fact.name.split(b"\0"))
        return "" if still else "the option ignore_env"
    if fact.kind is FactKind.VARIABLE and fact.name:
        same = fact.state == of_variable(fact.name, environment).state
        same = same or fact.state == hash_variables([fact.name], environment)  # Unset, in format 3.
        if fact.folder == AS_IN_PROGRAM and differs_in_program:
            same = same and not differs_in_program[0](fact.name, environment.get(fact.name))
        return "" if same else f"the {'variable ' * (fact.name != INPUT)}{shown(fact.name)}"
    if fact.kind is FactKind.VARIABLE or not fact.state:
        same = fact.state == hash_variables(counted_variables(environment), environment)
        return "" if same else "the environment"
    if fact.state == (now := _hashes(environment)):
        return ""
    differing = _decode_hashes(fact.state).items() ^ _decode_hashes(now).items()
    names = [name for name, _ in sorted(differing) if not _fits(name, fact.name.split(b"\0"))]
    return f"the variable {shown(names[0])}" if names else ""


# Checking


def check(
    facts: list[Fact],
    folder: bytes,
    environment: Environment,
    ignored_variables: Collection[str] = (),
    *,
    resuming: bool = False,
) -> tuple[str, bool]:
    """Returns what has changed, in words. If nothing, it also says whether it renewed any stamp.

    To a thread that is `resuming`, its outputs need only exist and are not its inputs, and what it
    changed after its checkpoint does not count.
    """
    own = _OwnDoing(facts, folder) if resuming else None
    changed, checked, renewed = _check_where_mounted(facts, folder, resuming=resuming)
    if changed:
        return changed, False
    with muted():
        for index, fact in enumerate(facts):
            if index in checked:
                continue
            if fact.kind in OF_VARIABLES:
                if changed := _changed_variable(fact, environment, ignored_variables):
                    return changed, False
            elif fact.kind is FactKind.WORKING_FOLDER:
                if fact != of_working_folder(folder):
                    return "the working directory", False
            elif fact.kind is FactKind.PACKAGE:
                name = os.fsdecode(fact.name)
                if not any(os.path.isdir(os.path.join(str(root), name)) for root in sys.path):
                    return f"the package {name.partition('-')[0]}", False
            else:
                for path in places(fact, folder):
                    status = fresh_status(path)
                    if fact.stamp and hash(status) == fact.stamp:
                        continue
                    if own and (verdict := own.allows(fact, path, status)) is not None:
                        holds, stamp = verdict, 0
                    else:
                        holds, stamp = _holds(fact, path, status)
                    if not holds:
                        return in_words(fact), False
                    if stamp and fact.folder in (b"", folder):
                        facts[index], renewed = replace(fact, stamp=stamp), True
    return "", renewed


def _check_where_mounted(
    facts: list[Fact], folder: bytes, *, resuming: bool
) -> tuple[str, Collection[int], bool]:
    """The same for those on a mounted project, in one round trip. Also says which those are."""
    if not ((project := mounted.project) and project.has(folder)):
        return "", (), False
    chosen = {
        index: each
        for index, each in enumerate(facts)
        if each.kind not in PATHLESS and project.has(places(each, folder)[0])
    }
    if not chosen:
        return "", (), False
    changed, renewed = project.check(encode([*chosen.values()]), folder, resuming=resuming)
    for index, each in zip(chosen, decode(renewed), strict=False):
        facts[index] = each
    return changed, chosen, bool(renewed)


def fresh_status(path: bytes) -> Status | None:
    try:
        return system.fresh_status(path)
    except (OSError, ValueError):
        return None


def _holds(fact: Fact, path: bytes, status: Status | None) -> tuple[bool, int]:
    """Returns whether the fact holds, and the path's present stamp if it has one."""
    kind, state = fact.kind, fact.state
    if not state:
        return False, 0
    if kind is FactKind.APPENDED:
        if status is None or status[2] < fact.stamp:
            return False, 0
        is_hashed = b":" in state
        return not is_hashed or state == states.rows(path, states.start_of(state), fact.stamp), 0
    if kind is FactKind.STATUS:
        return states.is_same_status(state, states.outline(kind, status)), 0
    if kind is FactKind.ENTRIES and (patterns := states.patterns_in(state)):
        return _has_entries(fact, path, patterns, {}), 0
    now, stamp = states.take(kind, path, status, math.inf if len(state) == DIGEST_BYTES else 0)
    return now == state, stamp


def _has_entries(fact: Fact, path: bytes, but: list[bytes], were: dict[bytes, bytes]) -> bool:
    with contextlib.suppress(OSError):
        return fact.state == states.entries(path, but, were)
    return False


class _OwnDoing:
    """What a checkpoint's facts say that its thread did itself."""

    def __init__(self, facts: list[Fact], folder: bytes) -> None:
        self._folder = folder
        self._outputs = {path_of(x, folder) for x in facts if x.kind is FactKind.OUTPUT}
        self._later = {path_of(x, folder): x.state for x in facts if x.kind is FactKind.LATER}

    def allows(self, fact: Fact, path: bytes, status: Status | None) -> bool | None:
        """Whether the fact holds, given the thread's own doing. None if that has no bearing."""
        known_as = path_of(fact, self._folder)
        if self._later and not self._later.keys().isdisjoint(files.upwards(known_as)):
            return True
        if fact.kind is FactKind.ENTRIES and (fact.state or known_as not in self._outputs):
            inner = ((os.path.split(each), state) for each, state in self._later.items())
            were = {name: state for (above, name), state in inner if above == known_as}
            return _has_entries(fact, path, states.patterns_in(fact.state), were) or None
        if known_as in self._outputs:
            return (
                fact.kind is not FactKind.OUTPUT or fact.state in (MISSING, NEVER) or bool(status)
            )
        return None


def places(fact: Fact, folder: bytes) -> list[bytes]:
    """Returns where to check. An absolute path may be literal, or made from the folder."""
    if not fact.folder:
        return [folder + b"/" + fact.name]
    if fact.folder == folder:
        return [fact.name]
    if (relative := files.relative(fact.name, fact.folder)) is None:
        return [fact.name]
    moved = folder + b"/" + relative
    if relative.startswith(b".."):
        return [fact.name, moved] if os.path.lexists(moved) else [fact.name]
    return [moved, fact.name] if os.path.isdir(fact.folder) else [moved]


def in_words(fact: Fact) -> str:
    nouns = {
        FactKind.ENTRIES: "folder",
        FactKind.MODULES: "modules in",
        FactKind.OUTPUT: "output",
        FactKind.APPENDED: "rows in",
        FactKind.MATCHES: "list of",
        FactKind.LINK: "link",
    }
    is_folder = fact.kind is not FactKind.CONTENTS and fact.state.startswith(states.FOLDER)
    return f"the {nouns.get(fact.kind, 'folder' if is_folder else 'file')} {shown(fact.name)}"


def of_format_2(stamp: bytes, folder: bytes) -> list[Fact]:
    """Turns the files that a call of format 2 named into facts."""
    return [
        Fact(FactKind.TIME, name, folder if os.path.isabs(name) else b"", state)
        for name, state in named_files(stamp).items()
    ]
