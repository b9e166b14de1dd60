"""A value that travels with a fork, and the place in the user's code where it belongs."""

import contextlib
import inspect
import sys
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

from dots._keys.origins import MISSING


class Binding(NamedTuple):
    owner: Any  # A module, class or function.
    name: str | int  # A number stands for that cell of the function's closure.
    value: Any  # MISSING if the name must be unbound.
    optional: bool = False  # If it cannot be pickled, a slot uses its own.

    def place(self) -> tuple[int, str | int]:
        return id(self.owner), self.name

    def module(self) -> str:
        owner = self.owner
        return owner.__name__ if isinstance(owner, types.ModuleType) else str(owner.__module__)

    def present(self) -> Any:
        owner, name, _, _ = self
        if isinstance(name, int):
            return cell_contents(owner.__closure__[name])
        if name == "__defaults__" or name == "__kwdefaults__":
            return getattr(owner, name)
        return owner.__dict__.get(name, MISSING)

    def assign(self, value: Any) -> None:
        owner, name, _, _ = self
        if isinstance(name, int):
            owner, name = owner.__closure__[name], "cell_contents"
        if value is MISSING:
            delattr(owner, name)
        else:
            setattr(owner, name, value)


def cell_contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def global_value(namespace: Mapping[str, Any], name: str) -> Any:
    """Carries out a `lazy import`, as the first use of its name would."""
    value = namespace.get(name, MISSING)
    if type(value) is getattr(types, "LazyImportType", None):
        with contextlib.suppress(ImportError):
            value = namespace[name] = value.resolve()  # type: ignore[index]
    return value


def annotations_of(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        try:
            return annotationlib.get_annotations(owner)
        except NameError:  # They are evaluated now, and may name what only a type checker imports.
            return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)
    return dict(inspect.get_annotations(owner))
