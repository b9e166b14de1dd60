"""Arrow's threads for input and output, and its map type, whose pickle forgets its sorting."""

from typing import Any

import pyarrow

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting

_IO_THREADS = 8


def _map(kind: Any) -> Any:
    if not kind.keys_sorted:
        return NotImplemented
    return pyarrow.map_, (kind.key_field, kind.item_field, True)


register(pyarrow.MapType, reduce=_map)
register_setting(
    "Arrow's threads for input and output",
    lambda: (now := pyarrow.io_thread_count()) != _IO_THREADS and now,
    lambda count: pyarrow.set_io_thread_count(count or _IO_THREADS),
    "pyarrow",
    keyed=lambda _: None,
)
carries("pyarrow", "set_io_thread_count")
