"""Astropy's enabled units and equivalencies, its configuration, and its science states."""

import importlib
import sys
from collections.abc import Callable
from typing import Any

from astropy.config import ConfigItem, ConfigNamespace, configuration

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting
from dots._libraries import when_imported
from dots._libraries._options import Held, copy_of_tree

Conf = dict[tuple[str, str, str], Any]  # By the module and name of its class, and its own name.
_REDSHIFT = "astropy.cosmology.units"  # Its import enables an equivalency, which is then usual.
_last: tuple[object, Conf] = None, {}


def _items() -> dict[tuple[str, str, str], Any]:
    return {
        (kind.__module__, kind.__name__, name): item
        for kind in ConfigNamespace.__subclasses__()
        if kind.__module__.partition(".")[0] == "astropy"
        for name, item in vars(kind).items()
        if isinstance(item, ConfigItem)
    }


def _get_conf() -> Conf:
    global _last
    if (last := _last)[0] != copy_of_tree(configuration._cfgobjs):
        changes = {
            place: value
            for place, item in _items().items()
            if (value := item()) != item._validate_val(item.defaultvalue)
        }
        last = _last = copy_of_tree(configuration._cfgobjs), dict(sorted(changes.items()))
    return last[1]


def _put_conf(changes: Conf | None) -> None:
    for place in {**_get_conf(), **(changes or {})}:
        importlib.import_module(place[0])
        item = _items()[place]
        item.set((changes or {}).get(place, item.defaultvalue))


def _sorted_info(_info: Any, state: Any) -> object:
    """A column's or a quantity's `info` is copied in the order of a set."""
    return dict(sorted(state.items())) if type(state) is dict else state


register("astropy.DataInfo", state=_sorted_info)
register_setting("Astropy's configuration", _get_conf, _put_conf, "astropy")
carries("astropy", r"(.*\.)?conf\.(set_temp|reset|reload)")


def _is_for_redshift(equivalency: tuple[Any, ...]) -> bool:
    return equivalency[1] is None and str(equivalency[0]) == "redshift"


@when_imported("astropy.units")
def _units(units: Any) -> None:
    # Each change pushes a registry. The package's import ends with the first that has all units.
    stack, make = units.core._unit_registries, units.core._UnitRegistry
    usual = make(next(each for each in stack if "AB" in each._registry))

    def probe() -> object:
        top = stack[-1]
        return top, len(top._registry), len(top._equivalencies), len(top._aliases)

    def get() -> tuple[Any, ...] | None:
        top, known = stack[-1], usual._registry
        added = {x: each for x, each in top._registry.items() if known.get(x) is not each}
        own = [each for each in top._equivalencies if not _is_for_redshift(each)]
        now = (
            sorted(added.items()),
            sorted(known.keys() - top._registry.keys()),
            sorted(own, key=lambda each: (str(each[0]), str(each[1]))),
            dict(top._aliases),
            _REDSHIFT in sys.modules and len(own) == len(top._equivalencies),
        )
        return now if any(now) else None

    def put(wanted: tuple[Any, ...] | None) -> None:
        added, removed, equivalencies, aliases, lacks_redshift = wanted or ([], [], [], {}, False)
        made = make(usual)
        if gone := {*removed, *(name for name, _ in added)} & usual._registry.keys():
            made.set_enabled_units([x for x in usual.all_units if gone.isdisjoint(x.names)])
        made.add_enabled_units([unit for _, unit in added])
        made.add_enabled_equivalencies(equivalencies)
        if _REDSHIFT in sys.modules and not lacks_redshift:
            made.add_enabled_equivalencies(sys.modules[_REDSHIFT].dimensionless_redshift())
        made.add_enabled_aliases(aliases)
        stack[-1] = made

    register_setting("Astropy's enabled units", get, put, "astropy.units", probe=lambda: probe)
    carries("astropy", r"units\.((add|set)_enabled_\w+|\w+\.enable)")


def _science_state(module: str, name: str, usual: Callable[[Any], Any]) -> None:
    """`usual` gives the state's default, from the module."""

    @when_imported(module)
    def add(found: Any) -> None:
        state, default = getattr(found, name), usual(found)
        fields = [each for each in ("_value", "_references") if hasattr(state, each)]

        def get() -> Held | None:
            value = state._value
            is_usual = type(value) is type(default) and (type(value) is not str or value == default)
            return None if is_usual else Held(*(getattr(state, each) for each in fields))

        def put(held: Held | None) -> None:
            for field, value in zip(fields, held.things if held else [default], strict=False):
                setattr(state, field, value)

        register_setting(f"Astropy's {name}", get, put, module)
        carries("astropy", rf".*\.{name}\.set")


_science_state(
    "astropy.cosmology", "default_cosmology", lambda x: x.default_cosmology._default_value
)
_science_state("astropy.coordinates", "solar_system_ephemeris", lambda _: "builtin")
_science_state("astropy.coordinates", "galactocentric_frame_defaults", lambda _: None)
_science_state("astropy.coordinates.erfa_astrom", "erfa_astrom", lambda x: x.ErfaAstrom())
_science_state("astropy.utils.iers", "earth_orientation_table", lambda _: None)
