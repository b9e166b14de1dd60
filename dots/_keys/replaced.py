"""Tells whether the program has replaced a module's global that cannot be sent.

A slot makes such a value, say `db.CONNECTION`, by importing `db`. That is right until the program
calls `db.open("other")`, and no comparison of the two connections would show it. So the objects
that each import has left are remembered. For a module that was imported before DOTS, the source
must show that nothing can have replaced them.
"""

import ast
import re
import sys
import types
import weakref
from collections.abc import Callable, Collection
from typing import Any

from dots._keys import origins, setups, sources
from dots._keys.data import ATOMS, CODE

_NOT_KEPT = (*ATOMS, *CODE, dict, list, set, tuple, bytearray)  # They would hold on to memory.

# By module and name: the module's spec, which a reload replaces, and what a slot would make.
_known: dict[tuple[str, str], tuple[object, Callable[[], object]]] = {}


def note_import(module: types.ModuleType) -> None:
    """Call when the import of one of the user's modules has ended."""
    for name, value in list(vars(module).items()):
        if value is None or not issubclass(type(value), _NOT_KEPT):
            _remember(module, name)


def note_set_up(assigned: Collection[str]) -> None:
    """Call after a call that each slot makes too, with the names that its code assigns."""
    for module in map(sys.modules.get, origins.users_modules() if assigned else ()):
        for name in vars(module).keys() & assigned if module else ():
            _remember(module, name)


def may_be_replaced(module: str, name: str, by_program: setups.Setups) -> bool:
    """Whether the global may be another object than a slot would make."""
    found, is_target = sources.source(module), (module, name) in by_program.targets
    if not (is_target or (found and re.search(rf"\bglobal\b.*\b{name}\b".encode(), found.text))):
        return False
    namespace = vars(sys.modules[module])
    if (known := _known.get((module, name))) and known[0] is namespace.get("__spec__"):
        return known[1]() is not namespace.get(name)
    return is_target or (found is not None and _names_a_setter(module, name, found.text))


def _remember(module: Any, name: str) -> None:
    value = vars(module)[name]
    try:
        _known[module.__name__, name] = module.__spec__, weakref.ref(value)
    except TypeError:
        _known[module.__name__, name] = module.__spec__, lambda: value


def _names_a_setter(module: str, name: str, text: bytes) -> bool:
    """Whether a function that assigns the global is named, other than at its module's top level."""
    setters = [
        node.name
        for node in ast.walk(sources.parse(text) or ast.Module([], []))
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if any(isinstance(each, ast.Global) and name in each.names for each in ast.walk(node))
    ]
    others = [sources.source(each) for each in origins.users_modules() if each != module]
    texts = [
        re.sub(rb"(?m)^\S.*", b"", text),
        sources.script_text(),
        *(each.encode(errors="replace") for each in setups.cells()),
        *(each.text for each in others if each),
    ]
    patterns = [rf"(?<!def )\b{each}\b".encode() for each in setters]
    return any(re.search(pattern, each) for pattern in patterns for each in texts)
