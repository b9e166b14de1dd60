"""What attrs adds to the user's classes."""

from collections.abc import Mapping
from typing import Any

from dots._keys import registry


def _hash(members: Mapping[str, Any], method: Any) -> object:
    """One that attrs has made holds a seeded hash."""
    code = getattr(method, "__code__", None)
    is_made = "__attrs_attrs__" in members or (code and code.co_filename.startswith("<attrs"))
    return method is None if is_made else method


registry.members["__hash__"] = _hash
registry.generated_prefixes.append("__attrs")
