"""The bytes of an array that belong to no field or digit, and so differ between equal arrays."""

import sys
from typing import Any


def without_padding(array: Any) -> Any:
    """Returns the array, or a copy with zeros in the bytes that belong to no field or digit."""
    numpy = sys.modules["numpy"]
    dtype = array.dtype
    if dtype.hasobject or (used := _used_bytes(dtype)).all():
        return array
    clean = array.copy(order="A")
    flat = clean.reshape(-1, order="A").view(numpy.ndarray).view(numpy.uint8)
    flat.reshape(-1, dtype.itemsize)[:, ~used] = 0
    return clean


def _used_bytes(dtype: Any) -> Any:
    numpy = sys.modules["numpy"]
    if dtype.subdtype:
        inner = _used_bytes(dtype.base)
        return numpy.tile(inner, dtype.itemsize // max(1, len(inner)))
    used = numpy.full(dtype.itemsize, not dtype.names)
    for field, offset, *_ in (dtype.fields or {}).values():
        used[offset : offset + field.itemsize] |= _used_bytes(field)
    if dtype.char in "gG" and dtype.isnative and numpy.finfo(dtype).nmant == 63:  # x87's 80 bits.
        used.reshape(-1, numpy.dtype("g").itemsize)[:, 10:] = False
    return used
