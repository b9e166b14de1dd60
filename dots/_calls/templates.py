"""The pickled arguments of a call that waits, with a gap for the value of each input."""

import io
import pickle
import threading
from collections.abc import Callable, Iterable
from typing import Any

from dots._keys import sketches
from dots._protocol.messages import Value

_filling = threading.local()


class Gap:
    """Stands for a thread among the arguments, and unpickles as its value."""

    _dots_immutable = True

    def __init__(self, index: int) -> None:
        self._index = index

    def _dots_key(self) -> tuple[int]:
        return (self._index,)

    def __reduce__(self) -> tuple[Any, ...]:
        return _value, (self._index,)


def _value(index: int) -> Any:
    return _filling.values[index]


def fill(load: Callable[[Any], Any], template: Value | bytes, inputs: Iterable[Any]) -> Any:
    """Gives `(args, kwargs)`."""
    _filling.values = list(map(load, inputs))
    try:
        return load(template)
    finally:
        _filling.values = None


def fill_plain(template: bytes, inputs: Iterable[bytes]) -> tuple[Any, ...] | None:
    """Gives `args` if they are plain data. It runs no code of the user's."""
    try:
        args: tuple[Any, ...] = fill(_load_plain, template, inputs)[0]
    except (pickle.UnpicklingError, RecursionError):
        return None
    return None if sketches.is_fixed(args) is None else args


def _load_plain(data: bytes) -> Any:
    return _PlainUnpickler(io.BytesIO(data)).load()


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != (__name__, "_value"):
            raise pickle.UnpicklingError
        return _value
