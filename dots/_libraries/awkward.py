"""The behaviors that the program has given to Awkward Array. Other libraries add their own."""

from typing import Any

import awkward

from dots._keys.libraries import holds_users_code
from dots._keys.settings import register_setting


def _get() -> dict[Any, Any]:
    pairs = awkward.behavior.items()
    return {key: each for key, each in pairs if type(each) is str or holds_users_code(each)}


def _put(wanted: dict[Any, Any] | None) -> None:
    for key in _get():
        del awkward.behavior[key]
    awkward.behavior.update(wanted or {})


register_setting(
    "Awkward Array's behaviors", _get, _put, "awkward", probe=lambda: lambda: awkward.behavior
)
