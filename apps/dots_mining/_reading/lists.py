"""Several items in a cell: between separators, or as Python, NumPy, JSON, R or SQL write a list."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

from dots_mining._errors import InputError

SEPARATORS = ",;|"
_WRAPPED = re.compile(
    r"\[(.*)\]|\{(.*)\}|(?:c|list)?\((.*)\)|(?:frozenset|set|array)\((?:[\[{](.*)[\]}])?.*\)"
    r"|character\(0\)",
    re.DOTALL,
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*" """.strip()
_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")


def has_separator(cell: Any) -> bool:
    return isinstance(cell, str) and any(each in cell for each in SEPARATORS)


def is_wrapped(cell: Any) -> bool:
    return isinstance(cell, str) and _inside(cell) is not None


def _inside(cell: str) -> str | None:
    """None unless it is a list. A name such as `[A1] milk [box]` is not."""
    if not (wrapped := _WRAPPED.fullmatch(cell)):
        return None
    inner = _SCALAR.sub(r"\1", "".join(filter(None, wrapped.groups())))
    return None if re.match(r"[^(\[{]*[)\]}]", re.sub(_QUOTED, "", inner)) else inner


def are_lists(cells: Sequence[Any]) -> bool:
    """Brackets may be part of a name, but not round every cell, with several items in some."""
    filled = [cell for cell in cells if cell is not None]
    return all(map(is_wrapped, filled)) and any(
        has_separator(cell) or re.search(r"""['"]\s+['"]|^\[[-\d\s]+\s[-\d\s]+\]$""", cell)
        for cell in filled
    )


def split_all(values: Sequence[Any]) -> list[list[Any]]:
    texts = [value for value in values if isinstance(value, str)]
    between = max(SEPARATORS, key=lambda each: sum(each in text for text in texts))
    return [_split(value, between) if isinstance(value, str) else [value] for value in values]


def _split(cell: str, between: str) -> list[Any]:
    if (inner := _inside(cell)) is None:
        return cell.split(between)
    if re.fullmatch(r"[-\d\s]*", inner):
        return inner.split()
    between = "," if inner.lstrip()[:1] in "'\"" else re.escape(between)
    pieces = re.findall(rf"\s*({_QUOTED}|[^{between}'\"\s][^{between}]*)", inner, re.DOTALL)
    if any(re.match(r"\.\.\.(\s|$)", each) for each in pieces):
        raise InputError(f"the list {cell!r:.60} was cut short when it was saved")
    return [
        _unquoted(each) for each in pieces if each.strip() not in ("None", "null", "NULL", "nan")
    ]


def _unquoted(piece: str) -> str:
    if piece[0] not in "'\"":
        return piece
    try:
        if "\\" not in piece:
            return piece[1:-1]
        return str(json.loads(piece) if piece[0] == '"' else ast.literal_eval(piece))
    except (ValueError, SyntaxError):
        raise InputError(f"the quoted item {piece!r:.60} cannot be read") from None
