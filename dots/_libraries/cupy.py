"""CuPy: its arrays, its seeded generator, and the memory that it keeps on a card.

cuRAND cannot tell where a generator is, so a seeded one cannot travel. A thread gets a stand-in for
it, which the thread may seed, and which refuses to draw until then.
"""

import functools
import os
from dataclasses import dataclass, field
from typing import Any

import cupy

from dots._errors import DotsError
from dots._keys.registry import carries, register
from dots._keys.settings import register_setting
from dots._keys.views import ArrayView
from dots._os import cuda

_KEPT_BYTES = 2**29


def _release() -> None:
    if (pool := cupy.get_default_memory_pool()).free_bytes() > _KEPT_BYTES:
        pool.free_all_blocks()


# Arrays


def _reduce(array: Any) -> Any:
    """Its own pickle would lose its order, and would not wait for other streams."""
    array.device.synchronize()
    is_plain = type(array) is cupy.ndarray
    return (cupy.asarray, (array.get(order="A"),)) if is_plain else NotImplemented


def _span(array: Any) -> tuple[int, int]:
    """Where its memory begins and ends."""
    steps = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    first, last = (array.data.ptr + sum(pick(0, x) for x in steps) for pick in (min, max))
    return first, last + array.itemsize


def _find_views(arrays: list[Any]) -> dict[int, ArrayView]:
    spans = [(*_span(x), x) for x in arrays if type(x) is cupy.ndarray and x.size]
    found: dict[int, ArrayView] = {}
    whole, whole_end = None, 0
    for _, end, array in sorted(spans, key=lambda x: (x[0], -x[1], not x[2].flags.forc)):
        if whole is not None and end <= whole_end:
            found[id(array)] = ArrayView(whole, array.data.ptr - whole.data.ptr, _view)
        elif array.flags.forc:
            whole, whole_end = array, end
    return found


def _view(whole: Any, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    """Stored pickles call this by name."""
    return cupy.ndarray(shape, dtype, whole.data + offset, strides)


# The generators behind `cupy.random`, of which each card has one

_module: Any = cupy.random._generator
_seed = _module.RandomState.seed


@dataclass
class _Seeded:
    """Says that the generators are seeded. A copy in another process holds none of them."""

    by_card: dict[int, Any] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seeded, ()


class _StandIns(dict[int, Any]):
    """The generators by card, with a stand-in for each that is missing."""

    def get(self, card: int, _default: Any = None) -> Any:
        return self[card] if card in self else _StandIn()


class _StandIn:
    def seed(self, seed: Any = None) -> None:
        _module.set_random_state(_module.RandomState(seed))

    def __getattr__(self, name: str) -> Any:
        raise DotsError(
            "CuPy's generator was seeded outside this thread, and cannot travel; pass the thread a "
            "seed, and call cupy.random.seed() there"
        )


@functools.wraps(_seed)
def _seed_and_note(self: Any, seed: Any = None) -> None:
    _seed(self, seed)
    self._is_unseeded = seed is None


def _get_seeded() -> _Seeded | None:
    by_card = _module._random_states
    if by_card:
        is_seeded = not all(getattr(x, "_is_unseeded", False) for x in by_card.values())
    else:
        is_seeded = type(by_card) is _StandIns or "CUPY_SEED" in os.environ
    return _Seeded(dict(by_card)) if is_seeded else None


def _put_seeded(seeded: _Seeded | None) -> None:
    _module._random_states = _StandIns(seeded.by_card) if seeded else {}


register(cupy.ndarray, reduce=_reduce, find_views=_find_views)
cuda.releasers.append(_release)
_module.RandomState.seed = _seed_and_note
register_setting("CuPy's seed", _get_seeded, _put_seeded, "cupy", keyed=lambda _: None)
carries("cupy", r"cuda\.(Device|Stream|runtime\.setDevice|profiler\..*)|add|random\..*")
