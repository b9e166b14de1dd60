"""TensorFlow's seed, and the generator from which it then seeds each operation."""

import functools
import random
from typing import Any

from tensorflow.python.eager import context

from dots._keys.registry import carries, tidiers
from dots._keys.settings import register_setting
from dots._random import process

_context: Any = context.context()
_generator = vars(_context).get("_rng") or random.Random()
_set_seed = type(_context)._set_global_seed


@functools.wraps(_set_seed)
def _seed(self: Any, seed: Any) -> None:
    """Keeps the one generator, which travels as the one behind `random.random` does."""
    _set_seed(self, seed)
    _generator.seed(None if self._seed is None else int(self._seed))
    self._rng = _generator


def _put(seed: tuple[int] | None) -> None:
    _context._seed, _context._rng = seed and seed[0], _generator


def _forget_kernels() -> None:
    """One that is kept would go on from where it was, for a later thread with the same seeds."""
    if _context._seed is not None:
        _context.clear_kernel_cache()


tidiers.append(_forget_kernels)
process.add_python("tensorflow", _generator)
type(_context)._set_global_seed = _seed
register_setting(
    "TensorFlow's seed",
    lambda: _context._seed is not None and (_context._seed,),
    _put,
    "tensorflow",
)
carries("tensorflow", r"random\.set_seed|keras\.(utils\.set_random_seed|backend\.clear_session)")
carries("tensorflow", r"config\.(experimental\.)?set_(memory_growth|visible_devices)|get_logger")
