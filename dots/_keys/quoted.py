"""Globals that code names only inside a string, for a library to look up in the caller's frame."""

import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

from dots._keys.bytecode import Scan

_NAME = r"([^\W\d]\w*(?:\.\w+)*)"
_EVALUATORS = frozenset({"duckdb", "formulaic", "numexpr", "patsy", "statsmodels"})


def chains(scan: Scan, namespace: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yields quoted globals, such as `("config", "CUT")` for `frame.query("x > @config.CUT")`."""
    texts, bare = list(scan.texts), False
    for chain in scan.chains:
        value = namespace.get(chain[0])
        for name in chain[1:]:
            if isinstance(value, types.ModuleType):
                bare |= _library(value) in _EVALUATORS or (_library(value), name) == (
                    "pandas",
                    "eval",
                )
                value = vars(value).get(name)
        bare |= _library(value) in _EVALUATORS
        texts += [value] if isinstance(value, str) else []
    bare |= any(name.partition(".")[0] in _EVALUATORS for _, name, _ in scan.imports)
    if bare or not scan.attributes.isdisjoint(("query", "eval")):
        for text in texts:
            for found in re.findall(_NAME if bare else f"@{_NAME}", text):
                first, *rest = found.split(".")
                if first in namespace and first not in scan.variables:
                    yield first, *rest


def _library(value: object) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    named = isinstance(value, type | types.FunctionType | types.MethodType)
    return str(value.__module__).partition(".")[0] if named else ""
