"""A writable `mmap`, which the receiver maps again."""

import mmap
from typing import Any

from dots._keys import memmaps
from dots._keys.registry import register


def _reduce(mapping: mmap.mmap) -> Any:
    with memoryview(mapping) as view:
        place = memmaps.place_of_view(view)
    return (_mapped, (place, mapping.tell())) if place else NotImplemented


def _mapped(memory: Any, position: int) -> mmap.mmap:
    if isinstance(memory, bytearray):  # In a result, it is a copy.
        (mapping := mmap.mmap(-1, len(memory))).write(memory)
    else:
        mapping = memory.obj
    mapping.seek(position)
    return mapping


register(mmap.mmap, reduce=_reduce)
