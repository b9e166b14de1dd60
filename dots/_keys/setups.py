"""What the user's source does to the modules that it imports: assignments and set-up calls.

Nothing shows that a library has been patched, or when. But the source says where it may be, and
those few places can be looked at on every fork. `json.dumps = mine` makes `json.dumps` a *target*,
whose value travels. `socket.setdefaulttimeout(3)` is a *set-up call*, which a slot repeats by
importing the module that makes it. One in the script gets a warning.
"""

import ast
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dots._keys import origins, sources

_PATCHERS = frozenset({"setattr", "delattr", "patch", "object", "setitem"})
_SETS_UP = (
    r"(_?set|register|unregister|add_|enable|disable|config|init|install|activate|monkey|patch)"
    r".*|use|update|append|extend|insert|add"
)
# A quick test, since parsing all of a large project would take seconds.
_SUSPECT = (
    rb"(?m)(?<![\w.])(?!self\.|cls\.)\w+(?:\.\w+)+ *(?:\[.*\] *)?(?:[-+*/|]?=[^=]|,.*=)"
    rb"|setattr|patch|^@?\w+(?:\.\w+)*[(\[]|^@\w+\."
)


class Target(NamedTuple):
    owner: str  # A dotted name, from a top-level module.
    name: str | tuple[Any]  # An attribute, or the key of an item.

    def __str__(self) -> str:
        return (
            f"{self.owner}.{self.name}" if type(self.name) is str else f"{self.owner}{[*self.name]}"
        )


class SetupCall(NamedTuple):
    function: str  # Its dotted name.
    module: str  # The user's module whose import makes the call, or else empty.
    with_own: bool  # It is given something of the user's.


class Setups(NamedTuple):
    targets: tuple[Target, ...] = ()
    calls: tuple[SetupCall, ...] = ()
    imports: tuple[str, ...] = ()  # Imported for their effect, as their names are never used.


shipped: list[Setups] = []  # In a slot, the program's.


def of_program() -> Setups:
    return shipped[0] if shipped else _of_program(len(sys.modules), progress())


def progress() -> int:
    """Counts a notebook's cells, which grows whenever there is more source."""
    return len(_cells())


def _cells() -> list[str]:
    cells = sys.modules["__main__"].__dict__.get("In")
    return cells if type(cells) is list else []


@functools.lru_cache(1)
def _of_program(_modules: int, _progress: int) -> Setups:
    found = [_scan("", (sources.script_text(), *_cells()))]
    for name in origins.users_modules():
        if (source := sources.source(name)) and not source.compiled:
            found.append(_scan(name, (source.text,)))
    return Setups(
        *(tuple(dict.fromkeys(x for y in part for x in y)) for part in zip(*found, strict=True))
    )


@functools.lru_cache(4096)
def _scan(module: str, texts: tuple[bytes | str, ...]) -> Setups:
    if module and not any(isinstance(x, bytes) and re.search(_SUSPECT, x) for x in texts):
        return Setups()
    trees = [tree for text in texts if (tree := sources.parse(text))]
    statements = [each for tree in trees for each in _statements(tree.body, top=True)]
    names = _imported_names(each for each, _ in statements)
    targets: list[Target] = []
    calls = []
    for statement, top in statements:
        targets += _assigned(statement, names)
        for call in _calls(statement):
            function = call.func if isinstance(call, ast.Call) else call
            given = call.args if isinstance(call, ast.Call) else []
            dotted = _dotted(function, names)
            last = dotted.rpartition(".")[2] or getattr(
                function, "attr", getattr(function, "id", "")
            )
            if last in _PATCHERS:
                targets += _patched(last, given, names)
            elif dotted and re.fullmatch(_SETS_UP, last):
                with_own = not (given and all(_dotted(each, names) for each in given))
                calls.append(SetupCall(dotted, module * top, with_own))
    unused: list[str] = []
    if not module:
        used = {node.id for tree in trees for node in ast.walk(tree) if type(node) is ast.Name}
        unused = [dotted for name, dotted in names.items() if name not in used]
    return Setups(tuple(targets), tuple(calls), tuple(unused))


def _statements(body: Iterable[Any], *, top: bool) -> Iterator[tuple[ast.stmt, bool]]:
    """Yields all statements, each with whether importing the module runs it."""
    for node in body:
        yield node, top
        guarded = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
        inner = top and not (guarded or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _statements(getattr(node, field, ()), top=inner)


def _imported_names(statements: Iterable[ast.stmt]) -> dict[str, str]:
    names = {}
    for node in statements:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                names[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names |= {x.asname or x.name: f"{node.module}.{x.name}" for x in node.names}
    return names


def _dotted(node: ast.expr, names: dict[str, str]) -> str:
    """Returns the expression's full dotted name. That is empty unless it leads from an import."""
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value, names)) and f"{owner}.{node.attr}"
    return names.get(node.id, "") if isinstance(node, ast.Name) else ""


def _assigned(statement: ast.stmt, names: dict[str, str]) -> Iterator[Target]:
    stack = [*getattr(statement, "targets", ()), getattr(statement, "target", None)]
    while stack:
        match stack.pop():
            case ast.Tuple(items) | ast.List(items):
                stack += items
            case ast.Attribute(value, name) if owner := _dotted(value, names):
                yield Target(owner, name)
            case ast.Subscript(value, ast.Constant(key)) if owner := _dotted(value, names):
                yield Target(owner, (key,))


def _calls(statement: ast.stmt) -> list[ast.expr]:
    """Returns the calls that the statement makes for their effect."""
    found = [*getattr(statement, "decorator_list", ())]
    found += [item.context_expr for item in getattr(statement, "items", ())]
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        found += [call, getattr(call.func, "value", None)]  # As in `patch(...).start()`.
        return [each for each in found if isinstance(each, ast.Call)]
    return found


def _patched(patcher: str, given: list[ast.expr], names: dict[str, str]) -> Iterator[Target]:
    match given:
        case [ast.Constant(str(dotted)), *_] if "." in dotted:
            yield Target(*dotted.rsplit(".", 1))
        case [value, ast.Constant(str(name)), *_] if owner := _dotted(value, names):
            yield Target(owner, (name,) if patcher == "setitem" else name)
