"""Reads all that a program has done to a pint registry, and does the same to another.

A registry cannot be pickled, and holds a thousand definitions and many caches. So it is described
by how it differs from a new one. After `ureg.define("smoot = 1.7018 m")` that is one unit, and the
group that lists it. Any attribute that is not known to be a cache counts.
"""

import copy
import functools
import weakref
from typing import Any

import pint
from pint.facets.context.definitions import Relation

Tables = dict[str, dict[Any, Any]]

_DEFINITIONS = "_dimensions", "_prefixes", "_suffixes", "_defaults"
_CLASSES = "Quantity", "Unit", "Measurement", "Group", "System"
_READ_APART = "_units _groups _systems _contexts _active_ctx formatter preprocessors"
_DERIVED = (
    "_adders _def_parser _diskcache _filename _base_units _units_casei _cache _caches "
    "_context_units _base_units_cache _initialized params"
)
_NO_OPTIONS = frozenset({*_DEFINITIONS, *_CLASSES, *_READ_APART.split(), *_DERIVED.split()})
_SHALLOW = frozenset({"options", "formatter", "lists"})  # These tables leave no trace in caches.
_last: weakref.WeakKeyDictionary[Any, tuple[Tables, Tables]] = weakref.WeakKeyDictionary()
_rules: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def basis_of(registry: Any) -> tuple[bool, type]:
    """Whether it began with pint's own definitions, and the type of its numbers."""
    return registry._filename == "", registry._non_int_type


def _new(basis: tuple[bool, type]) -> Any:
    return pint.UnitRegistry("" if basis[0] else None, non_int_type=basis[1])


@functools.cache
def _usual(basis: tuple[bool, type]) -> Tables:
    return _read(_new(basis))


def _context(registry: Any, context: Any) -> tuple[Any, ...]:
    """Its first use turns its dimensions into base ones, so they are read as those."""
    given = list(context.funcs.items())
    if (last := _rules.get(context)) is None or last[0] != given:
        rules = {tuple(map(registry._get_dimensionality, x)): _rule(each) for x, each in given}
        in_order = sorted(rules.items(), key=lambda pair: [sorted(x.items()) for x in pair[0]])
        last = _rules[context] = given, tuple(in_order)
    defaults, redefined = dict(context.defaults), list(context.redefinitions)
    return context.name, context.aliases, defaults, last[1], redefined


def _rule(function: Any) -> Any:
    """A rule from a file is a closure over its relation, which unlike it compares by value."""
    if getattr(function, "__module__", "") != Relation.__module__:
        return function
    (cell,) = function.__closure__
    return cell.cell_contents


def _made_context(name: str, aliases: Any, defaults: Any, rules: Any, redefined: Any) -> Any:
    context = pint.Context(name, aliases, dict(defaults))
    for edge, rule in rules:
        context.add_transformation(*edge, rule if callable(rule) else rule.transformation)
    context.redefinitions = list(redefined)
    return context


def _fields(thing: Any, *left_out: str) -> dict[str, Any]:
    return {name: copy.copy(each) for name, each in vars(thing).items() if name not in left_out}


def _read(registry: Any) -> Tables:
    contexts = {id(each): each for each in registry._contexts.values()}
    read = {which: _context(registry, each) for which, each in contexts.items()}
    added = [x for x in registry.preprocessors if getattr(x, "__module__", "")[:5] != "pint."]
    active = [_context(registry, each) for each in registry._active_ctx.contexts]
    formatter = vars(registry.formatter).items()
    return {
        **{name: dict(getattr(registry, name)) for name in _DEFINITIONS},
        "units": dict(registry._units.maps[-1]),
        "groups": {x: _fields(each, "_computed_members") for x, each in registry._groups.items()},
        "systems": {x: _fields(each, "_computed_members") for x, each in registry._systems.items()},
        "contexts": {name: read[id(each)] for name, each in registry._contexts.items()},
        "options": {x: each for x, each in vars(registry).items() if x not in _NO_OPTIONS},
        "formatter": {x: each for x, each in formatter if x not in ("_formatters", "_registry")},
        "lists": {"preprocessors": added, "active": active},
    }


def _toggled(group: dict[str, Any], usual: dict[str, Any] | None) -> dict[str, Any]:
    """Turns a group's units into those that it has gained or lost, and back."""
    return group | {"_unit_names": group["_unit_names"] ^ usual["_unit_names"]} if usual else group


def changes_of(registry: Any) -> Tables:
    now = _read(registry)
    if (last := _last.get(registry)) and last[0] == now:
        return last[1]
    changes = {}
    for title, usual in _usual(basis_of(registry)).items():
        table = now[title]
        found = {x: each for x, each in table.items() if x not in usual or usual[x] != each}
        if title == "units":  # Parsing "km" adds a unit too, but not to this index.
            index = registry._units_casei
            found = {x: each for x, each in found.items() if x in index.get(x.lower(), ())}
        elif title == "groups":
            found = {x: _toggled(each, usual.get(x)) for x, each in found.items()}
        elif title == "formatter":
            kind = type(registry.formatter)
            found = {x: each for x, each in found.items() if each != getattr(kind, x, found)}
        elif title == "contexts":
            found |= dict.fromkeys(sorted(usual.keys() - table.keys()))
        if found:
            changes[title] = found
    _last[registry] = now, changes
    return changes


def build(kind: Any, basis: tuple[bool, type], changes: Tables) -> Any:
    registry = kind.__new__(kind)
    _define(registry, basis, changes)
    _configure(registry, changes)
    return registry


def change(registry: Any, changes: Tables) -> None:
    """Gives these changes to a registry in place of its own. Its quantities stay valid."""
    present = changes_of(registry)
    if any(present.get(x) != changes.get(x) for x in (present.keys() | changes.keys()) - _SHALLOW):
        basis, classes = basis_of(registry), {x: getattr(registry, x) for x in _CLASSES}
        vars(registry).clear()
        _define(registry, basis, changes)
        vars(registry).update(classes)
    _configure(registry, changes)


def _define(registry: Any, basis: tuple[bool, type], changes: Tables) -> None:
    pint.UnitRegistry.__init__(registry, "" if basis[0] else None, non_int_type=basis[1])
    registry._after_init()
    for name in _DEFINITIONS:
        getattr(registry, name).update(changes.get(name, {}))
    for name, unit in changes.get("units", {}).items():
        registry._units[name] = unit
        registry._units_casei[name.lower()].add(name)
        registry._base_units += [name] * (unit.is_base and name == unit.name)
    for title, kind in (("groups", registry.Group), ("systems", registry.System)):
        table = getattr(registry, f"_{title}")
        for name, fields in changes.get(title, {}).items():
            if title == "groups":
                fields = _toggled(fields, _usual(basis)[title].get(name))
            vars(table.setdefault(name, kind.__new__(kind))).update(copy.deepcopy(fields))
        for each in table.values():
            each._computed_members = None
    made: dict[int, Any] = {}  # A context is there under each of its aliases.
    for name, context in changes.get("contexts", {}).items():
        if context is None:
            del registry._contexts[name]
        else:
            registry._contexts[name] = made.setdefault(id(context), _made_context(*context))
    if not basis[0]:
        registry._build_cache()


def _configure(registry: Any, changes: Tables) -> None:
    usual, now = _usual(basis_of(registry)), _read(registry)
    for title, owner in (("options", registry), ("formatter", registry.formatter)):
        for name in now[title]:
            del vars(owner)[name]
        vars(owner).update(usual[title] | changes.get(title, {}))
    registry._base_units_cache = {}  # It depends on the default system.
    lists = usual["lists"] | changes.get("lists", {})
    own = [each for each in registry.preprocessors if each not in now["lists"]["preprocessors"]]
    registry.preprocessors = own + lists["preprocessors"]
    registry.disable_contexts()
    registry.enable_contexts(*(_made_context(*each) for each in reversed(lists["active"])))
