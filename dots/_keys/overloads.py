"""What the program has taught numba to compile, with `overload` or `register_jitable`."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from dots._keys.bindings import ExternalBinding, Spot


def table() -> list[tuple[Any, Any]]:
    templates = sys.modules.get("numba.core.typing.templates")
    return templates.builtin_registry.globals if templates else []


def registered() -> Iterator["Overload"]:
    for function, kind in list(table()):
        for template in getattr(kind, "templates", ()):
            if chooser := getattr(template, "_overload_func", None):
                options = {"jit_options": template._jit_options, "strict": template._strict}
                options |= {"inline": template._inline.value}
                options |= {"prefer_literal": template.prefer_literal, **template.metadata}
                yield Overload(function, chooser.__code__.co_name, (chooser, options))


class Overload(ExternalBinding):
    """A binding for an overload of the owner. Its value is the chooser, and numba's options."""

    __slots__ = ("_made",)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._made = False

    def spot(self) -> Spot:
        return id(self.owner), self.value[0].__code__

    def present(self) -> Any:
        return self.value

    def set(self, value: Any) -> None:
        if not (self._made or any(each.spot() == self.spot() for each in registered())):
            importlib.import_module("numba.extending").overload(self.owner, **value[1])(value[0])
        self._made = True
