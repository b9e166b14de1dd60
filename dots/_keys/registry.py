"""What DOTS has been taught about types and libraries, by `dots.register` and by `_libraries/`.

Keys and pickles ask here first, and know no library themselves. Settings are in `settings.py`.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


class Hooks(NamedTuple):
    """How one type's objects count and travel. `NotImplemented` from one means "as by pickle"."""

    key: Callable[[Any], object] | None  # What stands for the object in a key.
    reduce: Callable[[Any], Any] | None  # As `__reduce__`. Without a `key`, this counts too.
    state: Callable[[Any, Any], object] | None  # Steadies the state in its pickle, for a key.
    find_views: Callable[[list[Any]], dict[int, Any]] | None  # For arrays. See `views.find`.


class ByName(NamedTuple):
    """A `reduce` gives this for an object that the receiver may have under a name."""

    module: str
    qualname: str
    otherwise: Callable[[], Any]


class Registrations(NamedTuple):
    """What programs register with one library, such as a compiler's extensions."""

    size: Callable[[], int]
    # Each has a title, the function that it extends, the user's part, and a binding.
    entries: Callable[[], Iterable[tuple[str, Any, Any, Any]]]


_hooks: dict[object, Hooks] = {}  # By class, or by its package and name.
_carried: dict[str, list[re.Pattern[str]]] = {}
_kinds: list[object] = []  # So that their ids stay taken.
on_change: list[Callable[[], None]] = []

described: set[str] = set()  # The libraries that have a file, whether it is loaded or not.
evaluators: set[str] = set()  # Packages and functions that look up the names in a string.
plain_wrappers: set[str] = set()  # Packages whose decorators keep only what can be sent.
unpicklers: set[str] = set()  # Packages whose `load` may name any class.
# By module: gives the call that makes one of its classes, if a program had it made, or else None.
class_makers: dict[str, Callable[[Any], Any]] = {}
own_context: set[str] = set()  # Packages whose context variables their settings stand for.
process_objects: dict[str, list[tuple[str, str]]] = {}  # Where they are, by their classes' names.
registrations: dict[str, Registrations] = {}
setters: set[str] = set()  # The last names of the functions that the user's settings go through.
repeated: set[str] = set()  # Set-up calls for a slot to repeat, though their names do not say so.
tidiers: list[Callable[[], object]] = []  # Called after each thread, on its OS thread.

# Of the user's classes. What a library adds to these is noise, or is the same in each process.
class_noise = set(
    "__dict__ __weakref__ __module__ __doc__ __firstlineno__ __slotnames__ __static_attributes__ "
    "_abc_impl __signature__ __annotations__ __annotate_func__ __annotations_cache__ "
    "cache_parameters __classdictcell__".split()
)
generated_prefixes = ["__dataclass", "__slots__", "__protocol", "__non_callable"]
members: dict[str, Callable[[Mapping[str, Any], Any], object]] = {}  # What counts in their place.


def register(
    kind: type | str,
    key: Callable[[Any], object] | None = None,
    reduce: Callable[[Any], Any] | None = None,
    *,
    state: Callable[[Any, Any], object] | None = None,
    find_views: Callable[[list[Any]], dict[int, Any]] | None = None,
) -> None:
    """Holds for subclasses too. A name such as "scipy.cKDTree" needs no import of the class."""
    _hooks[kind if isinstance(kind, str) else id(kind)] = Hooks(key, reduce, state, find_views)
    _kinds.append(kind)
    for each in on_change:
        each()


def hooks_for(kind: type) -> Hooks | None:
    for base in kind.__mro__:
        name = f"{str(base.__module__).partition('.')[0]}.{base.__name__}"
        if found := _hooks.get(id(base)) or _hooks.get(name):
            return found
    return None


def carries(library: str, pattern: str = ".*") -> None:
    """Says that these calls of the library need no more than its settings, or change no result."""
    _carried.setdefault(library, []).append(re.compile(pattern))


def is_carried(function: str) -> bool:
    library, _, rest = function.partition(".")
    if function.rpartition(".")[2] in setters:
        return True
    return any(each.fullmatch(rest) for each in _carried.get(library, ()))


def stored_in(module: str) -> Callable[[F], F]:
    """Marks a function that stored keys and pickles name as a member of that other module."""

    def mark(function: F) -> F:
        function.__module__ = module
        setattr(sys.modules[module], function.__name__, function)
        return function

    return mark
