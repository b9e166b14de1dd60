"""Several items in a cell: between separators, or as Python, NumPy, JSON, R or SQL write a list."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

from dots_mining._errors import InputError

SEPARATORS = (",", ";", "|", "\n", "、", "\uff0c", " / ", " + ", "/", " ")
_WRAPPED = re.compile(
    r"\[(.*)\]|\{(.*)\}|(?:c|list)?\((.*)\)|(?:frozenset|set|array)\((?:[\[{](.*)[\]}])?.*\)"
    r"|character\(0\)",
    re.DOTALL,
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*" """.strip()
_SCALAR = re.compile(rf"np\.\w+\(({_QUOTED}|[^()]*)\)")
_UNITS = re.compile(r"^\d+ ?[xX\xd7*] +| +[xX\xd7*] ?\d+$| *\(\d\d?\)$|=\d+$")


def is_wrapped(cell: Any) -> bool:
    return isinstance(cell, tuple) or (isinstance(cell, str) and _inside(cell) is not None)


def _inside(cell: str) -> str | None:
    """None unless it is a list. A name such as `[A1] milk [box]` is not."""
    if not (wrapped := _WRAPPED.fullmatch(cell)):
        return None
    inner = _SCALAR.sub(r"\1", "".join(filter(None, wrapped.groups())))
    return None if re.match(r"[^(\[{]*[)\]}]", re.sub(_QUOTED, "", inner)) else inner


def split(cell: Any, between: str) -> list[Any]:
    if not isinstance(cell, str):
        return list(cell) if isinstance(cell, tuple) else [cell] * (cell is not None)
    if (inner := _inside(cell)) is None and not re.fullmatch(rf"(({_QUOTED})[,; ]*){{2,}}", cell):
        return [piece for each in cell.split(between) if (piece := each.strip())]
    if re.fullmatch(r"[-\d\s]*", inner := cell if inner is None else inner):
        return inner.split()
    stop = "," if inner.lstrip()[:1] in "'\"" or between not in ";|" else re.escape(between)
    pieces = re.findall(rf"\s*({_QUOTED}|[^{stop}'\"\s][^{stop}]*)", inner, re.DOTALL)
    if any(re.match(r"\.\.\.(\s|$)", each) for each in pieces):
        raise InputError(f"the list {cell!r:.60} was cut short when it was saved")
    return [_unquoted(x) for x in pieces if x.strip() not in ("None", "null", "NULL", "nan")]


def without_units(pieces: Sequence[Any]) -> Sequence[Any]:
    """Receipts write `2 x milk` or `milk (2)`: for every item, or for more than one unit."""
    bare = {x: _UNITS.sub("", x) for x in set(pieces) if isinstance(x, str)}
    counted = [x for x in bare if bare[x] != x]
    if len(counted) < len(bare) and 2 * sum(bare[x] in bare for x in counted) <= len(counted):
        return pieces
    return [bare.get(x, x) for x in pieces]


def _unquoted(piece: str) -> str:
    if piece[0] not in "'\"":
        return piece.strip()
    try:
        if "\\" not in piece:
            return piece[1:-1]
        return str(json.loads(piece) if piece[0] == '"' else ast.literal_eval(piece))
    except (ValueError, SyntaxError):
        raise InputError(f"the quoted item {piece!r:.60} cannot be read") from None
