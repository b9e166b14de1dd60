"""What the user's source does to the modules that it imports: assignments and calls.

Nothing shows that a library has been patched or set up. But the source says where it may be.
`json.dumps = mine` makes `json.dumps` a *target*, which each fork looks at, and whose value
travels. `socket.setdefaulttimeout(3)` and `with torch.no_grad():` are *call sites*, and
`effects.py` tells what such a call may do.
"""

import ast
import enum
import functools
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from dots._keys import origins, sources

_PATCHERS = frozenset({"setattr", "delattr", "patch", "object", "setitem"})
# Quick tests, since parsing all of a large project would take seconds.
_CALLS = (
    rb"^@?\w+(?:\.\w+)*[(\[]|^@\w+\.|^[ \t]+(?!self\.|cls\.)\w+(?:\.\w+)+\(|^[ \t]*with\b"
    rb"|\b(?:set|use|enable|disable|register|init|config)\w*\("
)
_SUSPECT = (
    rb"(?m)(?<![\w.])(?!self\.|cls\.)\w+(?:\.\w+)+ *(?:\[.*\] *)?(?:[-+*/|]?=[^=]|,.*=)"
    rb"|setattr|patch|" + _CALLS
)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Target(NamedTuple):
    owner: str  # A dotted name, from a top-level module.
    name: str | tuple[Any]  # An attribute, the key of an item, or empty for all that it holds.

    def __str__(self) -> str:
        return (
            f"{self.owner}.{self.name}" if type(self.name) is str else f"{self.owner}{[*self.name]}"
        )


class Use(enum.Enum):
    """What the source does with a call."""

    STATEMENT = enum.auto()
    VALUE = enum.auto()  # It keeps the result.
    BLOCK = enum.auto()  # `with call():`
    NAMED_BLOCK = enum.auto()  # `with call() as name:`
    DECORATOR = enum.auto()


class CallSite(NamedTuple):
    function: str  # Its dotted name, from a top-level module.
    use: Use
    module: str  # The user's, or else empty for the script.
    within: str  # The function whose body it is in, if any.
    at_import: bool  # Importing the module may reach it.
    lines: tuple[int, int]  # For a block or a decorator, those that it covers.
    leads: bool  # Its arguments are literals, and its function begins with it.
    literals: tuple[tuple[Any, ...], tuple[tuple[str, Any], ...]] | None  # If it is unconditional.


class MadeCall(NamedTuple):
    """A set-up call that this process has made. `_code/set_up_calls.py` notes and repeats them."""

    library: str  # That it matters to. Empty for one through `dots.setup`, which matters to all.
    function: str
    digest: bytes = b""
    pickled: bytes = b""
    importer: str = ""  # The user's module whose import made it, and makes it in a slot too.
    problem: str = ""  # Why no slot can repeat it.
    leads: str = ""  # The function that begins with it, if any.
    assigned: tuple[str, ...] = ()  # The globals that its code may set.
    callbacks: tuple[Any, ...] = ()  # The code in its arguments, whose globals may change later.


class Setups(NamedTuple):
    targets: tuple[Target, ...] = ()
    calls: tuple[CallSite, ...] = ()
    imports: tuple[str, ...] = ()  # Imported for their effect, as their names are never used.


shipped: list[Setups] = []  # In a slot, the program's.
made: list[MadeCall] = []


def of_program() -> Setups:
    return shipped[0] if shipped else _of_program(len(sys.modules), progress())


def progress() -> int:
    """Counts a notebook's cells, which grows whenever there is more source."""
    return len(cells())


def cells() -> list[str]:
    found = sys.modules["__main__"].__dict__.get("In")
    return found if type(found) is list else []


@functools.lru_cache(1)
def _of_program(_modules: int, _progress: int) -> Setups:
    found = [scan("", (sources.script_text(), *cells()))]
    for name in origins.users_modules():
        if (source := sources.source(name)) and not source.compiled:
            found.append(scan(name, (source.text,)))
    return Setups(
        *(tuple(dict.fromkeys(x for y in part for x in y)) for part in zip(*found, strict=True))
    )


@functools.lru_cache(4096)
def scan(module: str, texts: tuple[bytes | str, ...]) -> Setups:
    if module and not any(isinstance(x, bytes) and re.search(_SUSPECT, x) for x in texts):
        return Setups()
    trees = [tree for text in texts if (tree := _parse(text))]
    statements = [each for tree in trees for each in _statements(tree.body, _Where())]
    names = _imported_names(each for each, _ in statements)
    targets: list[Target] = []
    calls = []
    for statement, where in statements:
        targets += _assigned(statement, names)
        for call, use in _calls(statement):
            function = call.func if isinstance(call, ast.Call) else call
            dotted = _dotted(function, names)
            last = dotted.rpartition(".")[2] or getattr(
                function, "attr", getattr(function, "id", "")
            )
            if last in _PATCHERS:
                targets += _patched(last, getattr(call, "args", []), names)
            elif "." in dotted:
                lines = statement.lineno, statement.end_lineno or statement.lineno
                literals = _literals(call) if where.is_sure else None
                leads = where.is_first and literals is not None
                place = module, where.within, where.at_import, lines
                calls.append(CallSite(dotted, use, *place, leads, literals))
    unused: list[str] = []
    if not module:
        used = {node.id for tree in trees for node in ast.walk(tree) if type(node) is ast.Name}
        unused = [dotted for name, dotted in names.items() if name not in used]
    return Setups(tuple(targets), tuple(calls), tuple(unused))


def _parse(text: bytes | str) -> ast.Module | None:
    """A notebook's cells are scanned again whenever there is one more."""
    return _parse_cell(text) if type(text) is str else sources.parse(text)


_parse_cell = functools.lru_cache(4096)(sources.parse)


class _Where(NamedTuple):
    within: str = ""
    at_import: bool = True
    is_sure: bool = True  # It is directly in the body of a module or a function.
    is_first: bool = False  # In its function, only imports and calls with literals precede it.


def _statements(body: Iterable[Any], where: _Where) -> Iterator[tuple[ast.stmt, _Where]]:
    for node in body:
        yield node, where
        if isinstance(node, _FUNCTIONS):
            inner = _Where(node.name, at_import=False, is_first=True)
        else:
            guarded = isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)
            inner = _Where(where.within, where.at_import and not guarded, is_sure=False)
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _statements(getattr(node, field, ()), inner)
        if where.is_first and not _keeps_nothing(node):
            where = where._replace(is_first=False)


def _keeps_nothing(node: ast.stmt) -> bool:
    if not isinstance(node, ast.Expr):
        return isinstance(node, ast.Import | ast.ImportFrom)
    is_call = isinstance(node.value, ast.Call) and isinstance(node.value.func, ast.Attribute)
    return isinstance(node.value, ast.Constant) or (is_call and _literals(node.value) is not None)


def _literals(call: ast.expr) -> Any:
    given = (
        [*call.args, *(each.value for each in call.keywords)] if type(call) is ast.Call else None
    )
    if given is None or not all(type(each) is ast.Constant for each in given):
        return None
    node: Any = call
    return tuple(x.value for x in node.args), tuple((x.arg, x.value.value) for x in node.keywords)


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
    if isinstance(node, ast.Subscript) and isinstance(key := node.slice, ast.Constant):
        return (owner := _dotted(node.value, names)) and origins.item_of(owner, key.value)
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
            case ast.Subscript(value) if owner := _dotted(value, names):
                yield Target(owner, "")


def _calls(statement: ast.stmt) -> Iterator[tuple[ast.expr, Use]]:
    """Yields the calls that the statement may make for their effect."""
    yield from ((each, Use.DECORATOR) for each in getattr(statement, "decorator_list", ()))
    for item in getattr(statement, "items", ()):
        yield item.context_expr, Use.NAMED_BLOCK if item.optional_vars else Use.BLOCK
    if isinstance(call := getattr(statement, "value", None), ast.Call):
        yield call, Use.STATEMENT if isinstance(statement, ast.Expr) else Use.VALUE
        if isinstance(inner := getattr(call.func, "value", None), ast.Call):
            yield inner, Use.VALUE  # As in `patch(...).start()`.


def _patched(patcher: str, given: list[ast.expr], names: dict[str, str]) -> Iterator[Target]:
    match given:
        case [ast.Constant(str(dotted)), *_] if "." in dotted:
            yield Target(*dotted.rsplit(".", 1))
        case [value, ast.Constant(str(name)), *_] if owner := _dotted(value, names):
            yield Target(owner, (name,) if patcher == "setitem" else name)
