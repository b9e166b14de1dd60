"""Polars's configuration, and the user's functions within its expressions."""

import os
import sys
from typing import Any

import polars

from dots._keys import origins
from dots._keys.registry import carries, register
from dots._keys.settings import register_setting, register_table

_NUMBERS: dict[str, Any] = {"set_fmt_float": "mixed", "set_float_precision": None}
_NUMBERS |= {"set_thousands_separator": "", "set_decimal_separator": "."}
_NUMBERS |= {"set_trim_decimal_zeros": False}


def _get() -> dict[str, str]:
    names = polars.config._POLARS_CFG_ENV_VARS
    return {name: os.environ[name] for name in sorted(names.intersection(os.environ))}


def _put(changes: dict[str, str] | None) -> None:
    for name in _get():
        del os.environ[name]
    os.environ.update(changes or {})
    getattr(polars.Config, "reload_env_vars", bool)()


def _with_modules(_value: Any, state: Any) -> object:
    """Adds the user's modules that are named in the bytes which Polars makes of functions."""
    names = origins.users_modules() if type(state) is bytes else []
    named = [x for x in names if len(x) < 256 and b"\x8c%c%s" % (len(x), x.encode()) in state]
    modules = [sys.modules[x] for x in named if origins.origin(x) is origins.CodeOrigin.USER]
    return (state, modules) if modules else state


register("polars.Expr", state=_with_modules)
register("polars.LazyFrame", state=_with_modules)
register_setting("Polars's configuration", _get, _put, "polars")
register_table(
    "Polars's number format",
    lambda: {x: polars.config._POLARS_CFG_DIRECT_VARS[x]() for x in _NUMBERS},
    lambda changes: [getattr(polars.Config, x)(each) for x, each in changes.items()],
    "polars",
    _NUMBERS,
)
carries("polars")
