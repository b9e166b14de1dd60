"""Tells whose code something is, and finds objects by their names.

The user's code is keyed by what it says, and a library's by what is installed. In a project with
`app.py` and `model.py`, `numpy` is a LIBRARY, `model` is the USER's and can be imported by a slot,
and `__main__` is a SCRIPT, whose definitions must be sent.
"""

import ast
import enum
import functools
import importlib.machinery
import importlib.util
import os
import sys
import types
from typing import Any

from dots._os.files import is_of_windows

# Upgrading DOTS must not discard anyone's history, and an editable install is keyed like any other.
OURS = frozenset({"dots", "dots_commander", "dots_mining", "dots_sat", "_dots_apps"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_RUNTIMES = ("_cython_", "cython_runtime", "swig_runtime")  # Extension modules make these.
MISSING: Any = type("Missing", (), {"__repr__": lambda _: "<missing>"})()


class CodeOrigin(enum.Enum):
    LIBRARY = enum.auto()
    USER = enum.auto()  # A slot can import it from the source that the program ships.
    SCRIPT = enum.auto()  # The user's too, but not importable: its definitions travel by value.


class ShippedLoader:
    """Marks the loader through which a slot imports the program's modules."""


def origin(name: object) -> CodeOrigin:
    """Tells whose the module of that name is. One that is not loaded is taken for a script."""
    module = sys.modules.get(name) if isinstance(name, str) else None
    spec = getattr(module, "__spec__", None)
    if name == "__main__" or module is None:
        return CodeOrigin.SCRIPT
    if spec is None:
        top = str(name).partition(".")[0]
        native = top in sys.stdlib_module_names or top in OURS or top.startswith(_RUNTIMES)
        return (
            CodeOrigin.LIBRARY if native or (top != name and is_library(top)) else CodeOrigin.SCRIPT
        )
    return spec_origin(spec)


def spec_origin(spec: importlib.machinery.ModuleSpec) -> CodeOrigin:
    if isinstance(spec.loader, ShippedLoader):
        return CodeOrigin.USER
    # A version can take a search of every package's files, so it is asked for last.
    if (root := root_of(spec)) is None or holds_packages(root) or version_of(spec) is not None:
        return CodeOrigin.LIBRARY
    # pytest's loader rewrites the code, so importing the same source would not give the same.
    rewritten = type(spec.loader).__name__ == "AssertionRewritingHook"
    return CodeOrigin.SCRIPT if rewritten else CodeOrigin.USER


def is_library(name: str) -> bool:
    """Whether the module, imported or not, is installed or missing, and so not the user's."""
    if name in sys.modules:
        return origin(name) is CodeOrigin.LIBRARY
    spec = find_spec(name.partition(".")[0])
    return spec is None or spec_origin(spec) is CodeOrigin.LIBRARY


def find_spec(name: str) -> importlib.machinery.ModuleSpec | None:
    """Finds a module without importing it or its packages."""
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec  # type: ignore[no-any-return]
    package, _, _ = name.rpartition(".")
    parent = find_spec(package) if package else None
    locations = parent.submodule_search_locations if parent else None
    if not name or (package and locations is None):
        return None
    for finder in sys.meta_path:
        try:
            if spec := finder.find_spec(name, locations):
                return spec
        except Exception:  # Such as mpi4py's finder, which loads a library that may be missing.
            continue
    return None


def version_of(spec: importlib.machinery.ModuleSpec) -> str | None:
    """Returns a package's version: empty for the standard library, and None if not installed."""
    top, root = spec.name.partition(".")[0], root_of(spec)
    return "" if root is None else _installed_version(top, root)


def root_of(spec: importlib.machinery.ModuleSpec) -> str | None:
    """Returns the import path entry that holds the module. None if it is built in, or of DOTS."""
    if spec.name.partition(".")[0] in OURS:
        return None
    levels = spec.name.count(".") + 1
    if spec.submodule_search_locations:
        path = str(next(iter(spec.submodule_search_locations)))
    elif spec.has_location and spec.origin:
        path = str(spec.origin)
    else:
        return None
    # A slot may have it from a program on another system.
    separator = "\\" if is_of_windows(path) else "/" if path.startswith("/") else os.sep
    return path.rsplit(separator, levels)[0]


@functools.cache
def holds_packages(root: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(root.split(os.sep))


def is_standard(root: str) -> bool:
    return not holds_packages(root) and (root + os.sep).startswith(_STANDARD_LIBRARY)


@functools.cache
def _installed_version(top: str, root: str) -> str | None:
    if is_standard(root):
        return ""
    if named := distributions_of(top, root):
        return ",".join(each.removesuffix(".dist-info") for each in named)
    return str(getattr(sys.modules.get(top), "__version__", "")) if holds_packages(root) else None


@functools.cache
def distributions_of(top: str, root: str) -> list[str]:
    folders = distributions(root)
    named = [each for each in folders if each.lower().startswith(f"{top.lower()}-")]
    return named or [each for each in folders if _lists(os.path.join(root, each), top)]


@functools.cache
def distributions(root: str) -> list[str]:
    # importlib.metadata would read every package's files, which takes longer than a whole start.
    try:
        return sorted(name for name in os.listdir(root) if name.endswith(".dist-info"))
    except OSError:
        return []


def _lists(distribution: str, top: str) -> bool:
    try:
        with open(os.path.join(distribution, "RECORD"), encoding="utf-8") as record:
            text = "\n" + record.read()
    except OSError:
        return False
    return f"\n{top}/" in text or f"\n{top}." in text


def look_up(module: str, qualname: str) -> Any:
    """Returns the object of that name in a loaded module, or MISSING."""
    found = sys.modules.get(module, MISSING)
    for part in qualname.split("."):
        found = getattr(found, part, MISSING)
    return found


def resolve(dotted: str) -> Any:
    """Returns the object with a name such as `json.decoder.JSONDecoder`, or MISSING."""
    if (module := sys.modules.get(dotted)) is not None:
        return module
    owner, _, name = dotted.rpartition(".")
    found = resolve(owner) if owner else MISSING
    if name.startswith("["):
        try:
            return found[ast.literal_eval(name)[0]]
        except Exception:
            return MISSING
    if isinstance(found, types.ModuleType) and name not in vars(found):
        return MISSING  # Asking a lazy package would import.
    return getattr(found, name, MISSING)


def item_of(owner: str, key: object) -> str:
    """Returns the dotted name of `owner[key]`, for `resolve`."""
    return owner + "." + repr([key]).replace(".", r"\x2e")


def is_librarys_module(module: types.ModuleType) -> bool:
    """Whether importing its name gives this module, or one that its library put in its place."""
    name, path = vars(module).get("__name__", ""), vars(module).get("__file__")
    present = sys.modules.get(name)
    same_file = path is not None and getattr(present, "__dict__", {}).get("__file__") == path
    return (present is module or same_file) and origin(name) is CodeOrigin.LIBRARY


def is_users_class(cls: type) -> bool:
    module = getattr(cls, "__module__", None)
    return (
        isinstance(module, str)
        and module in sys.modules
        and origin(module) is not CodeOrigin.LIBRARY
    )


def home(function: types.FunctionType) -> types.ModuleType | None:
    """Returns the module whose globals the function uses, which `wraps` cannot disguise."""
    module = sys.modules.get(function.__globals__.get("__name__", ""))
    return module if getattr(module, "__dict__", None) is function.__globals__ else None


def forked_function(value: object) -> Any:
    """Returns the function under a `@dots.fork`, or MISSING if the value is something else."""
    return getattr(value, "__wrapped__", MISSING) if hasattr(type(value), "_dots_key") else MISSING


def users_modules() -> list[str]:
    """Names the user's loaded modules, first those that a slot can import."""
    return _users_modules(len(sys.modules))


@functools.lru_cache(1)
def _users_modules(_count: int) -> list[str]:
    plain = [name for name, each in list(sys.modules.items()) if type(each) is types.ModuleType]
    users = [name for name in plain if origin(name) is not CodeOrigin.LIBRARY]
    return sorted(users, key=lambda name: (origin(name) is CodeOrigin.SCRIPT, name))
