"""What exactly is installed under a library's name. A version alone misses a reinstalled edit."""

import functools
import os
import re
import sys
import types
from collections.abc import Iterator
from typing import NamedTuple

from dots._keys import origins, registry
from dots._keys.data import digest, plain
from dots._os.files import slashed

_VARYING = re.compile(rb"\.\./|[^/]*\.dist-info/|.*\.pyc,")  # With the installer, or the folder.
# Extras for those who work on the library say nothing of what it uses.
_OPTIONAL = rb"(?m)^Requires-Dist: *([\w.-]+).*\bextra *== *.(?!\w*(?:test|dev|doc|bench|exam))"
_REQUIRED = re.compile(rb"^Requires-Dist: *([\w.-]+)(?!.*\bextra\b)", re.M)


class Install(NamedTuple):
    """The identity of an installed library, together with all that it requires."""

    digest: bytes  # Of its files, and those of all that it requires.
    uses: tuple[str, ...]  # The top-level modules of all those.
    own_source: bytes  # Of its Python files, if it came from no index. A worker's must be equal.
    extras: tuple[str, ...] = ()  # Its optional requirements that are installed.


# In a slot, the program's. Keys then do not depend on which host's build forks a call.
shipped: dict[str, Install] = {}


def install_of(top: str) -> Install:
    return shipped.get(top) or installed_here(top)


@functools.cache
def installed_here(top: str) -> Install:
    spec = origins.find_spec(top) if top != "__main__" else None
    root = origins.root_of(spec) if spec else None
    if spec is None or root is None or origins.is_standard(root):
        return Install(b"", (top,), b"")
    own = [os.path.join(root, each) for each in origins.distributions_of(top, root)]
    folders, stack = set(own), list(own)
    while stack:
        stack += (new := set(_required(stack.pop())) - folders)
        folders |= new
    records = [_record(each) for each in sorted(folders, key=os.path.basename)]
    from_index = own and not any(os.path.exists(f"{each}/direct_url.json") for each in own)
    source = b"" if from_index else source_digest(top)
    uses = {top, *(name for _, names in records for name in names)}
    optional = {x for each in own for x in _required(each, re.compile(_OPTIONAL))} - folders
    extras = sorted({_normal(os.path.basename(each).partition("-")[0]) for each in optional})
    whole = digest(source, *(each for each, _ in records))
    return Install(whole, tuple(sorted(uses)), source, tuple(extras))


def may_use(top: str) -> set[str]:
    """Names all the libraries whose settings may matter to this one, as torch's to transformers."""
    install = install_of(top)
    optional = {*install.extras, *_seen_to_use(top, len(sys.modules))} if install.digest else set()
    found = {each for name in optional & registry.described for each in install_of(name).uses}
    return found.union(install.uses)


@functools.lru_cache(256)
def _seen_to_use(top: str, _count: int) -> set[str]:
    """Not every library declares what it can work with."""
    modules = {x: each for x, each in sys.modules.copy().items() if type(each) is types.ModuleType}
    own = [vars(each).copy() for name, each in modules.items() if name.partition(".")[0] == top]
    held = {id(each) for namespace in own for each in namespace.values()}
    return {name for name in registry.described & modules.keys() if id(modules[name]) in held}


def _read(folder: str, name: str) -> bytes:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read()
    except FileNotFoundError:
        return b""


@functools.cache
def _record(folder: str) -> tuple[bytes, set[str]]:
    lines = sorted(
        line for line in _read(folder, "RECORD").splitlines() if not _VARYING.match(line)
    )
    tops = {line.partition(b"/")[0].partition(b".")[0] for line in lines}
    return digest(plain((os.path.basename(folder), lines))), set(map(os.fsdecode, tops))


def _required(folder: str, pattern: re.Pattern[bytes] = _REQUIRED) -> Iterator[str]:
    header = _read(folder, "METADATA").partition(b"\n\n")[0]
    wanted = {_normal(name.decode()) for name in pattern.findall(header)}
    for root in dict.fromkeys([os.path.dirname(folder), *map(str, sys.path)]) if wanted else ():
        for each in origins.distributions(root):
            if (name := _normal(each.partition("-")[0])) in wanted:
                wanted.remove(name)
                yield os.path.join(root, each)


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


@functools.cache
def source_digest(top: str) -> bytes:
    spec = origins.find_spec(top)
    root = (spec and origins.root_of(spec)) or ""
    names = [f"{top}.py"]
    for folder, _, files in os.walk(os.path.join(root, top)):
        inner = os.path.relpath(folder, root)
        names += [os.path.join(inner, name) for name in files if name.endswith(".py")]
    return digest(
        *(
            plain((name, _read(root, name).replace(b"\r\n", b"\n")))
            for name in sorted(map(slashed, names))
        )
    )
