"""Plain data is atoms, in tuples, lists, dicts and sets that occur once each.

Its hash costs a tenth of its key, and says nothing of code. Arguments with one hash have one key.
"""

import marshal
from typing import Any

from xxhash import xxh3_128_digest

from dots._keys.data import ATOMS, MARSHAL_FORMAT

LONGEST_BYTES = 32 * 1024
_ITEMS = 8192
_CHANGEABLE = frozenset({list, dict, set, frozenset})  # A frozenset's copy may have another order.


def is_fixed(values: tuple[Any, ...], items: float = _ITEMS) -> bool | None:
    """Whether the values will do as their own copies. None unless they are plain, and that few."""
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


def hash_of(values: tuple[Any, ...]) -> bytes:
    """Empty unless the values are plain and small."""
    if not ATOMS.issuperset(map(type, values)) and is_fixed(values) is None:
        return b""
    try:
        dumped = marshal.dumps(values, MARSHAL_FORMAT)
    except ValueError:  # It is nested too deeply.
        return b""
    return xxh3_128_digest(dumped) if len(dumped) <= LONGEST_BYTES else b""
