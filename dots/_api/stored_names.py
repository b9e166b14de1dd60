"""Keys and stored pickles name these things by module, so those names stay whatever moves."""

import sys
import types
from typing import Any

from dots._api.files import _shipped, _shipped_file
from dots._calls.options import Options
from dots._calls.signatures import _apply
from dots._values.puts import _unpack_put

_HOMES: dict[str, list[Any]] = {
    "dots._threads.calls": [_apply],
    "dots._threads.options": [Options],
    "dots._values.handles": [_shipped, _shipped_file, _unpack_put],
}


def install() -> None:
    for name, things in _HOMES.items():
        module = sys.modules[name] = types.ModuleType(name)
        for each in things:
            each.__module__ = name
            setattr(module, each.__name__, each)
