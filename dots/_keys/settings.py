"""Settings that libraries keep for themselves, which a thread must have as the program had them.

After `decimal.getcontext().prec = 50`, the decimal context reads as `{"prec": 50}`. That counts in
the key, and a slot writes it before the thread runs. Each setting reads as None while it is as
usual, or its library is not imported, so that only a real change counts. `_libraries/` registers
them as their libraries are imported.
"""

import collections
import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

ALWAYS = ""  # In place of a library, for a setting that matters to any code.


class Setting(NamedTuple):
    get: Callable[[], Any]
    put: Callable[[Any], object]  # None makes it as usual.
    module: str  # Whose import registers it.
    per_os_thread: bool = False
    keyed: Callable[[Any], Any] = lambda value: value  # The part that can change a result.
    names: frozenset[str] = frozenset()  # If any, it matters only to code that uses one.
    # Gives a function that is quicker than `read`, and whose result changes with it.
    probe: Callable[[], Callable[[], object] | None] = lambda: None

    def read(self) -> Any:
        return self.get() or None

    def probe_now(self) -> Callable[[], object] | None:
        with contextlib.suppress(AttributeError, KeyError):  # Another version of the library.
            return self.probe()
        return None


by_library: collections.defaultdict[str, dict[str, Setting]] = collections.defaultdict(dict)
meets_new_libraries = False  # From now on, each is registered just as it has been imported.


def register_setting(
    name: str, get: Callable[[], Any], set: Callable[[Any], object], module: str = ALWAYS,
    **options: Any,
) -> None:  # fmt: skip
    """It travels with the code that uses the `module`'s library."""
    by_library[module.partition(".")[0]][name] = Setting(get, set, module, **options)


def register_table(
    name: str,
    present: Callable[[], Mapping[Any, Any]],
    update: Callable[[dict[Any, Any]], object],
    module: str,
    usual: Mapping[Any, Any] | None = None,
    **options: Any,
) -> None:
    """Registers a setting for named options, which reads as the unusual ones.

    Without `usual`, they are usual as they are now. But if the library was imported before DOTS,
    the program may have changed any of them already, and so all are unusual.
    """
    first = {x: copy.copy(each) for x, each in present().items()} if usual is None else usual
    base = {} if usual is None and not meets_new_libraries else first

    def get() -> dict[Any, Any]:
        if (now := present()) == base:
            return {}
        return {
            name: copy.copy(value)
            for name, value in now.items()
            if name not in base or (value is not base[name] and value != base[name])
        }

    def put(changes: dict[Any, Any] | None) -> None:
        now, wanted = present(), {**first, **(changes or {})}
        update({x: each for x, each in wanted.items() if x not in now or now[x] != each})

    register_setting(name, get, put, module, **options)


def register_attributes(
    name: str, owner: object, names: str, module: str, usual: Mapping[str, Any] | None = None,
    **options: Any,
) -> None:  # fmt: skip
    """Registers a table of those of the named attributes that the owner has."""
    found = [each for each in names.split() if hasattr(owner, each)]

    def update(changes: dict[str, Any]) -> None:
        for pair in changes.items():
            setattr(owner, *pair)

    register_table(
        name,
        lambda: {each: getattr(owner, each) for each in found},
        update,
        module,
        usual,
        **options,
    )
