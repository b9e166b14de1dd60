"""The classes that DEAP makes for a program, as by `creator.create("Individual", list)`.

Each counts and travels as what it was made from. DEAP's own pickle makes a new class every time, so
a joined individual would be no `creator.Individual`. Here a process uses the class that it has.
"""

import importlib
from typing import Any

from dots._keys import registry
from dots._keys.reach import same
from dots._keys.settings import register_setting
from dots._libraries import when_imported

_received: dict[str, list[Any]] = {}  # By name.


def _created(name: str, base: type, members: dict[str, Any]) -> Any:
    """Stored pickles call this by name."""
    creator = importlib.import_module("deap.creator")
    for each in (vars(creator).get(name), *_received.get(name, ())):
        if isinstance(each, creator.MetaCreator) and same(each.reduce_args[1:], (base, members)):
            return each
    made = creator.MetaCreator(name, base, members)
    _received.setdefault(name, []).append(made)
    return made


def _ephemeral(name: str, function: Any, kind: type) -> Any:
    """Stored pickles call this by name."""
    meta = importlib.import_module("deap.gp").MetaEphemeral
    for each in reversed(meta.cache.values()):
        if each.name == name and same((each.func, each.ret), (function, kind)):
            return each
    return meta(name, function, kind)


@when_imported("deap.creator")
def _creator(creator: Any) -> None:
    meta = creator.MetaCreator

    def get() -> dict[str, Any]:
        return dict(sorted(pair for pair in vars(creator).items() if type(pair[1]) is meta))

    def put(classes: dict[str, Any] | None) -> None:
        for name in get():
            delattr(creator, name)
        vars(creator).update(classes or {})

    registry.class_makers[creator.__name__] = lambda cls: (
        (_created, cls.reduce_args) if type(cls) is meta else None
    )
    register_setting("DEAP's created classes", get, put, creator.__name__)
    registry.carries("deap", r"creator\.create")


@when_imported("deap.gp")
def _programs(gp: Any) -> None:
    meta = gp.MetaEphemeral
    registry.class_makers[gp.__name__] = lambda cls: (
        (_ephemeral, (cls.name, cls.func, cls.ret)) if type(cls) is meta else None
    )
