"""Checkpoints of formats 2 and 3 hold the process's generators as their libraries gave them."""

import importlib
from typing import Any

_SETTERS = {"random": "setstate", "numpy.random": "set_state"}


def restore_old_states(row: dict[Any, Any]) -> None:
    for name, state in row.pop(b"generators", {}).items():
        getattr(importlib.import_module(name), _SETTERS[name])(state)
