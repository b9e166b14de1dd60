"""What pydantic adds to the user's classes."""

from collections.abc import Mapping
from typing import Any

from dots._keys import registry


def _decorators(_members: Mapping[str, Any], value: Any) -> object:
    """The rest of it holds addresses."""
    kinds = [getattr(value, each) for each in value.__dataclass_fields__]
    return [(key, each.info) for kind in kinds for key, each in kind.items()]


registry.members["__pydantic_decorators__"] = _decorators
registry.generated_prefixes.append("__pydantic")
registry.class_noise.update(
    f"__pydantic_{each}__"
    for each in ("core_schema", "validator", "serializer", "parent_namespace")
)
