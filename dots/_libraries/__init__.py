"""What DOTS knows of single libraries. Each file is loaded when its library is imported.

A file registers types that pickle badly, and settings that a thread must share with its parent. It
ends by naming the calls that those make safe, so a file that fails on some other version of its
library leaves them to be repeated or refused, as for a library that has no file.
"""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from dots._footprints.stand_ins import after_import
from dots._keys import origins, registry, settings

_FILES = frozenset(
    name.removesuffix(".py") for name in os.listdir(__path__[0]) if not name.startswith("_")
)
# Stored pickles name these makers by the modules that they once were in.
_MAKERS = {
    "dots._keys.remade": {"_filled": "numba", "_jitclass": "numba", "_curried": "toolz"},
    "dots._values.foreign": {
        **dict.fromkeys(("_compiled", "_c_callback"), "numba"),
        "_unevaluated": "sympy",
        "_c_library": "ctypes",
    },
}


def install() -> None:
    # Code may name these without having imported them yet.
    registry.described.update(_FILES - sys.stdlib_module_names)
    registry.evaluators.update("duckdb formulaic numexpr patsy statsmodels pandas.eval".split())
    registry.unpicklers.update("_pickle cloudpickle dill joblib pandas pickle shelve torch".split())
    registry.own_context.update("dask loguru matplotlib numpy pandas polars scipy torch".split())
    for module, makers in _MAKERS.items():
        vars(importlib.import_module(module))["__getattr__"] = functools.partial(
            _maker, module, makers
        )
    importlib.import_module(f"{__name__}._python")
    for name in sorted(_FILES):
        when_imported(name)(functools.partial(_load, name))
    settings.meets_new_libraries = True


def when_imported(module: str) -> Callable[[Callable[[Any], object]], None]:
    """Decorates a function that is to be given the module, now or once it has been imported."""

    def call(action: Callable[[Any], object], found: Any) -> None:
        with contextlib.suppress(Exception):
            action(found)

    return lambda action: after_import(module, functools.partial(call, action))


def _load(name: str, module: object) -> None:
    """A project may have a `datasets.py` of its own, or a checkout of a library."""
    if origins.is_library(name) or hasattr(module, "__version__"):
        importlib.import_module(f"{__name__}.{name}")


def _maker(module: str, makers: dict[str, str], name: str) -> Any:
    if name not in makers:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{makers[name]}"), name)
