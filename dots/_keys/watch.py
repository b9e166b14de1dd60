"""Tells quickly whether anything that a walk read has changed, so that few forks need a walk.

The walk reads everything through a `Watch`, which notes where it looked and what it found. For

    def price(n):
        return n * RATES["eur"]

it notes the function's code and defaults, that the global `RATES` is that dict, and what the dict
holds. `unchanged()` looks at the same places again. It may say no when a new walk would give the
same key, which costs that walk. It must never say yes when the key would differ.

Most notes come with a step that puts the place back as it was. `undo.py` runs those.
"""

import builtins
import contextlib
import gc
import types
from collections.abc import Callable, Mapping
from functools import partial
from operator import is_
from typing import Any

from dots._keys.bindings import cell_contents, put_attribute
from dots._keys.checks import Check, compiled
from dots._keys.data import Encoder, Unkeyable, plain
from dots._keys.origins import MISSING
from dots._keys.snapshots import IdentitySnapshot
from dots._random import kinds

_CALLED_WITH = ("__code__", "__defaults__", "__kwdefaults__")
_DESCRIBED_BY = ("__name__", "__qualname__", "__module__", "__doc__", "__dict__")


class WatchedValue:
    """A value that can change in place, and how it was once encoded."""

    def __init__(self, value: object, encoded: bytes, encoder: Encoder) -> None:
        self.value, self.encoded = value, encoded
        self.snapshot: IdentitySnapshot | None = None  # Taken at the first check.
        self._may_have_snapshot = True
        self._encoder = partial(Encoder, encoder.leniency, states=encoder.states)
        # Generators that count by nothing but being there.
        self._bare = [x for x in encoder.generators if kinds.is_bare(x)]
        self._code, self._files = encoder.code, [name for name, _ in encoder.files]
        self._objects = list(encoder.changeable)  # With MISSING for those known to be temporary.

    def unchanged(self) -> bool:
        if self.snapshot and self.snapshot.holds():
            return True
        try:
            named = set(map(id, self._code + self._bare))
            snapshot = IdentitySnapshot.of(self.value, named) if self._may_have_snapshot else None
            if not self._is_as_encoded():
                return False
        except (Unkeyable, RuntimeError):  # Another OS thread may be changing it right now.
            return False
        self.snapshot, self._may_have_snapshot = snapshot, snapshot is not None
        return True

    def _is_as_encoded(self) -> bool:
        now = self._encoder()
        if now.encode(self.value) != self.encoded or [x for x, _ in now.files] != self._files:
            return False
        if not (len(now.code) == len(self._code) and all(map(is_, now.code, self._code))):
            return False
        # An equal copy of an inner list will not do, since a key says which values share one.
        pairs = enumerate(zip(self._objects, now.changeable, strict=False))
        if others := [n for n, (old, new) in pairs if old is not new and old is not MISSING]:
            # Some are made by `__reduce__` for the occasion. Those differ each time.
            (again := self._encoder()).encode(self.value)
            if len(again.changeable) != len(now.changeable):
                return False
            if any(again.changeable[number] is now.changeable[number] for number in others):
                return False
            for number in others:
                self._objects[number] = MISSING
        return True


class Watch:
    """The places that one walk has read, and what it found in them."""

    def __init__(self) -> None:
        self.contents: list[WatchedValue] = []  # The data that threads may change.
        self.other_contents: list[WatchedValue] = []  # Such as annotations, which do not travel.
        self.undo_steps: list[Callable[[], object]] = []
        self.can_undo = True
        self._checks: list[Check] = []
        self._items: set[tuple[int, object]] = set()
        self._functions: list[types.FunctionType] = []
        self._referents: list[object] = []
        self._kept: list[object] = []
        self._places_hold: Callable[[], bool] = bool  # These two are compiled at the first check.
        self._snapshots_hold: Callable[[], bool] = bool
        self._without_snapshot: list[WatchedValue] = []

    def unchanged(self) -> bool:
        if not (self._places_hold() and self._snapshots_hold()):
            return self._check_slowly()
        return not self._without_snapshot or all(
            map(WatchedValue.unchanged, self._without_snapshot)
        )

    def places_hold(self) -> bool:
        """The same, but for what is within the values."""
        if self._places_hold is bool:
            self._places_hold = compiled([*self._checks, *self._function_checks()])
        return self._places_hold()

    def _check_slowly(self) -> bool:
        values = self.contents + self.other_contents
        if not (self.places_hold() and all(map(WatchedValue.unchanged, values))):
            return False
        snapshots = [each.snapshot for each in values]
        self._without_snapshot = [x for x, its in zip(values, snapshots, strict=True) if not its]
        self._snapshots_hold = compiled(x for each in snapshots if each for x in each.checks())
        return True

    def item(self, namespace: Mapping[Any, Any], name: object, owner: object = None) -> Any:
        """Watches which object has that name. A class's namespace needs the class as `owner`."""
        value = namespace.get(name, MISSING)
        if (id(table := _table(namespace)), name) not in self._items:
            self._items.add((id(table), name))
            if value is MISSING:
                self._checks.append(Check("{} not in {}", (name, table)))
            else:
                self._checks.append(Check("{}[{}] is {}", (table, name, value)))
            self.undo_steps.append(partial(_put_item, namespace, owner, name, value))
        return value

    def names(self, namespace: Mapping[str, Any], owner: object = None) -> None:
        """Watches for new names. Those that are there must be watched one by one."""
        table = _table(namespace)
        self._checks.append(
            Check("len({}) == {}", (table, len(table))) if table else Check("not {}", (table,))
        )
        self.undo_steps.append(partial(_put_names, namespace, owner, dict(table)))

    def namespace(self, namespace: Mapping[str, Any]) -> None:
        self.names(namespace)
        for name in list(namespace):
            self.item(namespace, name)

    def attributes(self, owner: object, *names: str) -> None:
        for name in names:
            self._checks.append(Check(f"{{}}.{name} is {{}}", (owner, getattr(owner, name))))
        self._undo_attributes(owner, names)

    def cell(self, cell: types.CellType) -> None:
        if (value := cell_contents(cell)) is MISSING:
            self._checks.append(Check("{}({}) is {}", (cell_contents, cell, value)))
            self.undo_steps.append(partial(delattr, cell, "cell_contents"))
        else:
            self.attributes(cell, "cell_contents")

    def function(self, function: types.FunctionType) -> None:
        """Watches its code, defaults, names and docstring."""
        with contextlib.suppress(Exception):  # A function makes this dict when it is first asked.
            self._undo_attributes(function, ("__annotations__",))
        self._undo_attributes(function, _CALLED_WITH + _DESCRIBED_BY)
        self._functions.append(function)
        self._referents += gc.get_referents(function)

    def _function_checks(self) -> list[Check]:
        """Checks all the functions at once. Each read of `__code__` would call the audit hooks.

        The garbage collector lists what all the functions hold in one call. Equality will do for
        their names, but not for their defaults, where 1 is not 1.0, or for code.
        """
        held = self._referents
        exact = [n for n, each in enumerate(held) if type(each) in (types.CodeType, tuple, dict)]
        shared = {id(vars(builtins)), *(id(each.__globals__) for each in self._functions)}
        setup = "held = {}(*{})"
        return [
            Check("len(held) == {}", (gc.get_referents, tuple(self._functions), len(held)), setup),
            *(Check(f"held[{n}] is {{}}", (held[n],)) for n in exact if id(held[n]) not in shared),
            Check("held == {}", (held,)),
        ]

    def answer(
        self,
        ask: Callable[[], Any],
        probe: Callable[[], object] | None = None,
        put: Callable[[Any], object] | None = None,
    ) -> Any:
        """Watches for an unequal answer, which cannot come while `probe` gives what it gave."""
        last, answer = [probe and _frozen(probe())], ask()

        def is_same() -> bool:
            seen = probe and _frozen(probe())
            if same := bool(ask() == answer):
                last[0] = seen
            return same

        quick = Check("{}() == {}[0] or {}()", (probe, last, is_same))
        self._checks.append(quick if probe else Check("{}() == {}", (ask, answer)))
        if put:
            self.undo_steps.append(lambda: is_same() or put(answer))
        return answer

    def objects(self, ask: Callable[[], list[Any]], undo: Callable[[], object] | None) -> None:
        """Watches for other objects, even equal ones. Numbers and strings go by their value."""
        self.keep(ask())
        self.answer(
            lambda: [plain(x) if type(x) in (int, float, str) else id(x) for x in ask()],
            put=undo and (lambda _: undo()),
        )

    def keep(self, thing: object) -> None:
        """Keeps an object's id from being reused."""
        self._kept.append(thing)

    def _undo_attributes(self, owner: object, names: tuple[str, ...]) -> None:
        self.undo_steps.append(
            partial(_put_attributes, owner, {x: getattr(owner, x) for x in names})
        )


def _frozen(probed: object) -> object:
    """Copies a library's own list or dict, which would otherwise always equal itself."""
    if type(probed) is dict:
        return {name: _frozen(each) for name, each in probed.items()}
    return list(probed) if type(probed) is list else probed


def _table(namespace: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Returns the dict behind a class's `vars`, which is quicker to read."""
    proxy = type(namespace) is types.MappingProxyType
    return gc.get_referents(namespace)[0] if proxy else namespace


def _put_item(namespace: Any, owner: object, name: Any, value: object) -> None:
    if namespace.get(name, MISSING) is value:
        return
    if isinstance(owner, type):
        put_attribute(owner, name, value)
    elif value is MISSING:
        del namespace[name]
    else:
        namespace[name] = value


def _put_names(namespace: Any, owner: object, before: dict[str, object]) -> None:
    """Restores which names exist. New submodules stay, as no import would add them again."""
    for name in namespace.keys() ^ before.keys():
        new = namespace.get(name)
        if getattr(new, "__dict__", {}).get("__name__") != f"{before.get('__name__')}.{name}":
            _put_item(namespace, owner, name, before.get(name, MISSING))


def _put_attributes(owner: object, values: dict[str, object]) -> None:
    for name, value in values.items():
        now = cell_contents(owner) if type(owner) is types.CellType else getattr(owner, name)
        if now is not value:
            put_attribute(owner, name, value)
