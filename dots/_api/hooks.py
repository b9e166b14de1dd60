"""Teaching DOTS about a library: its set-up, its types and its settings."""

import copy
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from dots._code import set_up_calls
from dots._errors import DotsError
from dots._keys import registry, settings
from dots._keys.data import Encoder, Unkeyable
from dots._keys.libraries import holds_users_code
from dots._keys.setups import made

P = ParamSpec("P")
T = TypeVar("T")


def setup(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call the function now, and in each slot before the threads of later forks.

        dots.setup(plugins.load, "fast")

    The function, the globals that it reads and the arguments count in the keys of those forks, as
    they are now. Returns what this call returns.
    """
    if not callable(function):
        raise TypeError(
            f"dots.setup takes a function and its arguments, as in dots.setup(lib.use, 'fast'), "
            f"not {function!r}"
        )
    if not set_up_calls.is_heard():
        return function(*args, **kwargs)
    call = set_up_calls.prepare("", _name_of(function), function, (args, kwargs))
    if call.problem:
        raise DotsError(
            f"dots.setup: {call.function}() {call.problem}; give it a function that makes that "
            "object itself"
        )
    with set_up_calls.unheard():
        result = function(*args, **kwargs)
    set_up_calls.note(call)
    return result


def _name_of(function: Any) -> str:
    """Prefers the name under which the source has called it before."""
    name = str(getattr(function, "__name__", type(function).__name__))
    known = (each.function for each in made if each.function.endswith(f".{name}"))
    return next(known, name)


def register(
    kind: type[T],
    key: Callable[[T], object] | None = None,
    reduce: Callable[[T], tuple[Any, ...]] | None = None,
) -> None:
    """Say how the objects of a class, and of its subclasses, count in a key and travel.

        dots.register(Table, key=lambda t: t.rows, reduce=lambda t: (Table, (t.rows,)))

    `key` gives plain data that stands for the object. It must differ whenever a thread could tell
    two objects apart. `reduce` gives what `__reduce__` would, and counts in the key if there is no
    `key`. Either may return `NotImplemented` for an object that pickle is right about.
    """
    if not isinstance(kind, type):
        raise TypeError(f"dots.register takes a class first, not {kind!r}")
    if kind.__module__ == "builtins" or kind is types.SimpleNamespace:
        raise TypeError(f"cannot register {kind.__name__}, which is Python's own; use a subclass")
    if (key is None and reduce is None) or not all(x is None or callable(x) for x in (key, reduce)):
        raise TypeError("dots.register needs a function of the object as key=, reduce= or both")
    setup(_register, kind, key, reduce)


def _register(kind: type, key: Any, reduce: Any) -> None:
    def checked(value: object) -> Any:
        reduced = reduce(value)
        is_call = type(reduced) is tuple and len(reduced) > 1 and type(reduced[1]) is tuple
        if reduced is NotImplemented or (is_call and callable(reduced[0])):
            return reduced
        raise DotsError(
            f"the reduce= given to dots.register for {kind.__qualname__} must return a function "
            "and a tuple of its arguments, as in (Table, (table.rows,))"
        )

    registry.register(kind, key, reduce and checked)


def register_setting(name: str, get: Callable[[], T], set: Callable[[T], object]) -> None:
    """Make a library's state travel with each later fork, and count in its key.

        dots.register_setting("precision", lib.get_precision, lib.set_precision)

    Each thread starts with the value that `get()` gave at its fork, whatever an earlier thread has
    set. `get` is called at every fork, so it should be quick.
    """
    if not (isinstance(name, str) and name and callable(get) and callable(set)):
        raise TypeError(
            "dots.register_setting takes a name and two functions, as in "
            'dots.register_setting("precision", lib.get_precision, lib.set_precision)'
        )
    try:
        _Reading(name, get())
    except TypeError as error:
        raise TypeError(f"dots.register_setting calls `get` with no arguments: {error}") from None
    setup(_register_setting, name, get, set)


def _register_setting(name: str, get: Callable[[], Any], set: Callable[[Any], object]) -> None:
    def put(reading: _Reading) -> None:
        with set_up_calls.unheard():
            set(copy.deepcopy(reading.value))

    settings.register_setting(f"the setting {name}", lambda: _Reading(name, get()), put)
    registry.setters.add(getattr(set, "__name__", ""))
    if type(set) is types.FunctionType and holds_users_code(set):
        registry.setters.update(set.__code__.co_names)


class _Reading:
    """A setting's value at one moment. Readings are equal if they would give the same key."""

    _dots_immutable = True

    def __init__(self, name: str, value: object) -> None:
        try:
            encoder = Encoder()
            self._encoded, self._code = encoder.encode(value), encoder.code
            self.value = copy.deepcopy(value) if encoder.mutable else value
        except Unkeyable as error:
            raise DotsError(f"cannot pickle the value of the setting {name}: {error}") from None

    def __eq__(self, other: object) -> bool:
        return type(other) is _Reading and self._dots_key() == other._dots_key()

    def __repr__(self) -> str:
        return self._encoded.hex()

    def _dots_key(self) -> tuple[object, ...]:
        return self._encoded, *self._code
