"""The memory that CuPy keeps on a card, and its arrays, whose pickles would lose their order."""

from typing import Any

import cupy

from dots._keys.registry import carries, register
from dots._os import cuda

_KEPT_BYTES = 2**29


def _release() -> None:
    if (pool := cupy.get_default_memory_pool()).free_bytes() > _KEPT_BYTES:
        pool.free_all_blocks()


def _reduce(array: Any) -> Any:
    is_plain = type(array) is cupy.ndarray
    return (cupy.asarray, (array.get(order="A"),)) if is_plain else NotImplemented


register(cupy.ndarray, reduce=_reduce)
cuda.releasers.append(_release)
carries("cupy", r"cuda\.(Device|Stream|runtime\.setDevice|profiler\..*)|add|random\..*")
