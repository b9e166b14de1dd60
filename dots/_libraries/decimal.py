"""The standard library's decimal context."""

import decimal
from typing import Any

from dots._keys.registry import carries
from dots._keys.settings import register_table

_USUAL = {"prec": 28, "rounding": "ROUND_HALF_EVEN", "Emin": -999999, "Emax": 999999}
_USUAL |= {"capitals": 1, "clamp": 0, "traps": ("DivisionByZero", "InvalidOperation", "Overflow")}


def _present() -> dict[str, Any]:
    context = decimal.getcontext()
    traps = tuple(sorted(kind.__name__ for kind, on in context.traps.items() if on))
    return {name: getattr(context, name) for name in _USUAL} | {"traps": traps}


def _update(changes: dict[str, Any]) -> None:
    context = decimal.getcontext()
    for name, value in changes.items():
        if name == "traps":
            value = {kind: kind.__name__ in value for kind in context.traps}
        setattr(context, name, value)


register_table(
    "the decimal context",
    _present,
    _update,
    "decimal",
    _USUAL,
    per_os_thread=True,
    probe=lambda: lambda: repr(decimal.getcontext()),
)
carries("decimal")
