"""The source of the user's modules: for those that count whole, and to send to workers."""

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import os
import sys
import warnings
from typing import NamedTuple

from dots._footprints.events import muted
from dots._keys import origins
from dots._keys.data import digest, plain


class ModuleSource(NamedTuple):
    text: bytes  # Empty for a namespace package. A digest, for a compiled module.
    file: str | None
    locations: list[str] | None  # Set for a package.
    compiled: bool = False


class SourceSummary(NamedTuple):
    digest: bytes
    imports: list[str]  # Every module that it may import, and their packages.


# A slot fills this from what the program shipped, and then never reads the disk for those modules.
shipped: dict[str, ModuleSource] = {}

# A module is read once for each time that it is imported or reloaded, which makes a new spec.
_read: dict[str, tuple[importlib.machinery.ModuleSpec, int, ModuleSource]] = {}
_summaries: dict[tuple[bytes, str], SourceSummary] = {}


def source(name: str, spec: importlib.machinery.ModuleSpec | None = None) -> ModuleSource | None:
    """Reads a user's module, once for each import of it. None for any other name."""
    if name in shipped:
        return shipped[name]
    spec = spec or (origins.find_spec(name) if name != "__main__" else None)
    if spec is None or origins.spec_origin(spec) is origins.CodeOrigin.LIBRARY:
        return None
    text, file = b"", spec.origin if spec.has_location else None
    modified_ns = _modified_ns(file)
    if name in _read and _read[name][0] is spec and _read[name][1] == modified_ns:
        return _read[name][2]
    if file:
        try:
            with muted(), open(file, "rb") as stream:
                text = stream.read()
        except OSError:
            return None
    locations = spec.submodule_search_locations
    compiled = file is not None and not file.endswith(".py")
    text = digest(text) if compiled else text
    found = ModuleSource(text, file, None if locations is None else list(locations), compiled)
    _read[name] = spec, modified_ns, found
    return found


def autoreloading() -> bool:
    """Whether IPython's %autoreload is on, which puts edited code into a module's functions."""
    return "IPython.extensions.autoreload" in sys.modules


def _modified_ns(file: str | None) -> int:
    with contextlib.suppress(OSError):
        return os.stat(file).st_mtime_ns if file and autoreloading() else 0
    return 0


@functools.cache
def script_text() -> bytes:
    """Reads the script, only once, as it may be edited while it runs. A notebook's is empty."""
    main = sys.modules["__main__"]
    with muted(), contextlib.suppress(AttributeError, OSError):
        return main.__loader__.get_data(main.__file__)  # type: ignore[union-attr, no-any-return]
    given = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return os.fsencode(given[-1]) if given and sys.argv[:1] == ["-c"] else b""


def parse(text: bytes | str) -> ast.Module | None:
    with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        return ast.parse(text)
    return None


def summarize(text: bytes, package: str) -> SourceSummary:
    if (text, package) not in _summaries:
        if (tree := parse(text)) is None:
            return SourceSummary(digest(text), [])
        names: list[str] = []
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    names += imported(0, alias.name, (), package)
            elif isinstance(node, ast.ImportFrom):
                members = tuple(alias.name for alias in node.names)
                names += imported(node.level, node.module or "", members, package)
        _summaries[text, package] = SourceSummary(digest(plain(ast.dump(tree))), names)
    return _summaries[text, package]


def imported(level: int, name: str, members: tuple[str, ...], package: str | None) -> list[str]:
    """Names the modules that an import statement may load. Some members will not be modules."""
    try:
        parts = importlib.util.resolve_name("." * level + name, package).split(".")
    except ImportError:
        return []
    chain = [".".join(parts[: end + 1]) for end in range(len(parts))]
    return chain + [f"{chain[-1]}.{member}" for member in members]


def closure(names: list[str]) -> tuple[dict[str, bytes], set[str]]:
    """Returns digests of these user modules and all that they import, and the libraries named."""
    digests: dict[str, bytes] = {}
    libraries: set[str] = set()
    seen, stack = set(names), list(names)
    while stack:
        name = stack.pop()
        if (found := source(name)) is None:
            libraries.add(name.partition(".")[0])
        elif found.compiled:
            digests[name] = found.text
        else:
            package = name if found.locations is not None else name.rpartition(".")[0]
            digests[name], imports = summarize(found.text, package)
            stack += set(imports) - seen
            seen.update(imports)
    return digests, libraries - digests.keys()


def project(module: str) -> list[str]:
    """Names the modules that code in `module` might import by a computed name."""
    if shipped:
        return sorted(shipped)
    import pkgutil

    folders = [path for path in sys.path[:1] if path is not None]
    names = [each.name for each in pkgutil.iter_modules([path or "." for path in folders])]
    stack = [*names, module.partition(".")[0]]
    while stack:
        name = stack.pop()
        if (found := source(name)) and found.locations:
            inner = [each.name for each in pkgutil.iter_modules(found.locations, f"{name}.")]
            names += inner
            stack += inner
    return sorted(set(names))
