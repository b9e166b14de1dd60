"""A quick name for plain data: atoms, in tuples, lists, dicts and sets that occur once each.

Values with one sketch have one key. A sketch costs a tenth as much, and says nothing of code.
"""

import marshal
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from dots._keys.data import ATOMS, MARSHAL_FORMAT

LONGEST_BYTES = 32 * 1024
_ITEMS = 8192
_CHANGEABLE = frozenset({list, dict, set, frozenset})  # A frozenset's copy may have another order.


class Sketch(NamedTuple):
    name: bytes
    fixed: bool  # The value will do as its own copy.


def is_fixed(values: tuple[Any, ...], items: float = _ITEMS) -> bool | None:
    """None if they are not plain, or hold more items than that."""
    queue: list[Any] = [values]
    seen = set()
    for each in queue:
        if (kind := type(each)) is not tuple:
            if kind not in _CHANGEABLE or id(each) in seen:
                return None
            seen.add(id(each))
        if (items := items - len(each)) < 0:
            return None
        if kind is dict:
            each = [*each, *each.values()]
        if not ATOMS.issuperset(map(type, each)):
            queue += [inner for inner in each if type(inner) not in ATOMS]
    return not seen


def sketch(values: tuple[Any, ...]) -> Sketch | None:
    """None unless they are plain and small."""
    if (fixed := ATOMS.issuperset(map(type, values)) or is_fixed(values)) is None:
        return None
    try:
        dumped = marshal.dumps(values, MARSHAL_FORMAT)
    except ValueError:  # It is nested too deeply.
        return None
    return Sketch(xxh3_128_digest(dumped), fixed) if len(dumped) <= LONGEST_BYTES else None
