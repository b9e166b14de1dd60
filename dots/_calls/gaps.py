"""The pickled arguments of a call that waits, with a gap for the value of each input."""

import io
import pickle
import threading
from collections.abc import Callable, Iterable
from typing import Any

from dots._keys import plain_data
from dots._keys.data import ATOMS
from dots._protocol.messages import Value

_GLOBAL = pickle.STACK_GLOBAL[0]
_filling = threading.local()


class Gap:
    """Stands for a thread among the arguments, and unpickles as its value."""

    _dots_immutable = True

    def __init__(self, index: int) -> None:
        self.index = index

    def _dots_key(self) -> tuple[int]:
        return (self.index,)

    def __reduce__(self) -> tuple[Any, ...]:
        return _value, (self.index,)


def _value(index: int) -> Any:
    return _filling.values[index]


def pickle_atoms(args: tuple[Any, ...]) -> bytes:
    """For atoms and gaps alone: a list, with `(index,)` for a gap. That is five times as quick."""
    return pickle.dumps([(each.index,) if type(each) is Gap else each for each in args], 5)


def fill(load: Callable[[Any], Any], gapped: Value | bytes, inputs: Iterable[Any]) -> Any:
    """Returns `(args, kwargs)`."""
    _filling.values = values = list(map(load, inputs))
    try:
        found = load(gapped)
    finally:
        _filling.values = None
    if type(found) is list:
        return tuple([values[each[0]] if type(each) is tuple else each for each in found]), {}
    return found


def fill_plain(gapped: bytes, inputs: Iterable[bytes]) -> tuple[Any, ...] | None:
    """Returns `args` if they are plain data. It runs no code of the user's."""
    try:
        args: tuple[Any, ...] = fill(_load_plain, gapped, inputs)[0]
    except (pickle.UnpicklingError, RecursionError):
        return None
    is_plain = ATOMS.issuperset(map(type, args)) or plain_data.is_fixed(args) is not None
    return args if is_plain else None


def is_plain(data: bytes) -> bool:
    """Whether a pickle names no class or function."""
    try:
        if _GLOBAL in data:
            _load_plain(data)
    except (pickle.UnpicklingError, RecursionError):
        return False
    return True


def _load_plain(data: bytes) -> Any:
    if _GLOBAL not in data:  # In protocol 5, nothing else leads to any code.
        return pickle.loads(data)
    return _PlainUnpickler(io.BytesIO(data)).load()


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != (__name__, "_value"):
            raise pickle.UnpicklingError
        return _value
