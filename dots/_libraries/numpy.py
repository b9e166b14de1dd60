"""NumPy's error handling and printing, and those of its types that are not plain arrays."""

import functools
import sys
from typing import Any

import numpy

from dots._keys.padding import without_padding
from dots._keys.registry import carries, process_objects, register
from dots._keys.settings import register_table

_ERRORS = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_PRINTING = {"edgeitems": 3, "threshold": 1000, "floatmode": "maxprec", "precision": 8}
_PRINTING |= {"suppress": False, "linewidth": 75, "nanstr": "nan", "infstr": "inf"}
_PRINTING |= {"sign": "-", "formatter": None, "legacy": False}


def only_raising(modes: dict[str, str] | None) -> dict[str, str] | None:
    return {name: mode for name, mode in (modes or {}).items() if mode == "raise"} or None


def _padded_scalar(value: Any) -> object:
    array = numpy.asarray(value)
    return NotImplemented if (clean := without_padding(array)) is array else clean


def _padded_array(value: Any) -> object:
    clean = without_padding(value)
    return NotImplemented if clean is value else clean.view(type(value).__base__)


def _without_default_fill(array: Any, state: Any) -> object:
    if type(state) is not tuple or state[-1] is None or array.dtype.names:
        return state
    default = numpy.ma.empty(0, array.dtype).fill_value
    return (*state[:-1], None) if default == array.fill_value else state


def _masked_state(array: Any, state: Any) -> object:
    state = _without_default_fill(array, state)
    return (state, "hard") if array._hardmask else state


def _reduce_masked(array: Any) -> Any:
    """Its own pickle makes a hard mask soft, and a missing one an array."""
    has_mask = array._mask is not numpy.ma.nomask
    kind: Any = type(array)
    is_usual = kind.__reduce__ is numpy.ma.MaskedArray.__reduce__
    if not is_usual or (has_mask and not array._hardmask):
        return NotImplemented
    return _masked, (*array.__reduce__(), has_mask, array._hardmask)


def _masked(make: Any, arguments: Any, state: Any, has_mask: bool, is_hard: bool) -> Any:
    """Stored pickles call this by name."""
    (array := make(*arguments)).__setstate__(state)
    array._mask, array._hardmask = array._mask if has_mask else numpy.ma.nomask, is_hard
    return array


process_objects["RandomState"] = [("numpy.random.mtrand", "_rand")]
for _name in ("longdouble", "clongdouble", "void"):
    register(f"numpy.{_name}", key=_padded_scalar)
register("numpy.recarray", key=_padded_array)
register("numpy.MaskedArray", lambda _: NotImplemented, _reduce_masked, state=_masked_state)
register("numpy.finfo", reduce=lambda x: (type(x), (x.dtype,)))

register_table(
    "NumPy's error handling",
    numpy.geterr,
    lambda changes: numpy.seterr(**changes),
    "numpy",
    _ERRORS,
    probe=lambda: functools.partial(sys.modules["numpy._core.umath"]._extobj_contextvar.get, None),
    per_os_thread=True,
    keyed=only_raising,
)
register_table(
    "NumPy's print options",
    lambda: {name: value for name, value in numpy.get_printoptions().items() if name in _PRINTING},
    lambda changes: numpy.set_printoptions(
        **{"formatter": numpy.get_printoptions()["formatter"], **changes}
    ),
    "numpy",
    _PRINTING,
    probe=lambda: sys.modules["numpy._core.printoptions"].format_options.get,
    per_os_thread=True,
)
carries("numpy", r"(?!seterrcall|setbufsize).*")
