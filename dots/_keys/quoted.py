"""Globals that are named only inside a string, for a library to look up in the caller's frame."""

import functools
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from dots._keys import registry
from dots._keys.bytecode import Scan

_NAME = r"([^\W\d]\w*(?:\.\w+)*)"
_LONGEST = 100_000  # Of a formula or a query.
_BARE = "<names>"  # Marks the code that `naming` makes.
_naming: dict[tuple[int, str], types.FunctionType] = {}


def style_of(scan: Scan, namespace: Mapping[str, Any]) -> bool | None:
    """Tells whether the names in the code's strings are bare, or follow an "@". None if neither."""
    bare = _BARE in scan.texts
    for chain in scan.chains:
        value = namespace.get(chain[0])
        for name in chain[1:]:
            if isinstance(value, types.ModuleType):
                library = _library(value)
                bare |= not registry.evaluators.isdisjoint((library, f"{library}.{name}"))
                value = vars(value).get(name)
        bare |= _library(value) in registry.evaluators
    bare |= any(name.partition(".")[0] in registry.evaluators for _, name, _ in scan.imports)
    return bare if bare or not scan.attributes.isdisjoint(("query", "eval")) else None


def chains(scan: Scan, namespace: Mapping[str, Any], *, bare: bool) -> Iterator[tuple[str, ...]]:
    """Yields quoted globals, such as `("config", "CUT")` for `frame.query("x > @config.CUT")`."""
    texts = list(scan.texts)
    for chain in scan.chains:
        value = namespace.get(chain[0])
        for name in chain[1:]:
            value = vars(value).get(name) if isinstance(value, types.ModuleType) else value
        texts += _strings([value])
    for found in _names(texts, namespace, bare=bare):
        if (chain := tuple(found.split(".")))[0] not in scan.variables:
            yield chain


def naming(values: Iterable[object], namespace: dict[str, Any], *, bare: bool) -> Any:
    """Returns a function that reaches the globals which these arguments name, if they name any."""
    names = " ".join(sorted({*_names(_strings(values), namespace, bare=bare)}))
    if names and (id(namespace), names) not in _naming:
        if len(_naming) > 1024:
            _naming.clear()
        _naming[id(namespace), names] = types.FunctionType(_code_with(names), namespace)
    return _naming.get((id(namespace), names))


def called(values: Iterable[object]) -> list[str]:
    """Returns the names that these arguments call, such as "np.log" for "y ~ np.log(x)"."""
    return [name for text in _strings(values) for name in re.findall(rf"\b{_NAME}\(", text)]


@functools.lru_cache(1024)
def _code_with(names: str) -> types.CodeType:
    code = compile(f"lambda: [{_BARE!r}.strip(), 'here']", "<arguments>", "eval").co_consts[0]
    constants = tuple(names if each == "here" else each for each in code.co_consts)
    return code.replace(co_consts=constants)  # type: ignore[no-any-return]


def _strings(values: Iterable[object], depth: int = 3) -> Iterator[str]:
    for each in values:
        if isinstance(each, str):
            yield each[:_LONGEST]
        elif depth and type(each) in (list, tuple, dict) and len(each) <= 1000:  # type: ignore[arg-type]
            yield from _strings(each.values() if type(each) is dict else each, depth - 1)  # type: ignore[arg-type]


def _names(texts: Iterable[str], namespace: Mapping[str, Any], *, bare: bool) -> Iterator[str]:
    for text in texts:
        found = re.findall(_NAME if bare else f"@{_NAME}", text)
        yield from (each for each in found if each.partition(".")[0] in namespace)


def _library(value: object) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    named = isinstance(value, type | types.FunctionType | types.MethodType)
    return str(value.__module__).partition(".")[0] if named else ""
