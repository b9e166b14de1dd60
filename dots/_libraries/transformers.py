"""The options for generating text, which hold a hash that differs in each process."""

from typing import Any

from dots._keys.registry import register

_HASH = "_original_object_hash"  # Tells whether the options were changed after they were made.


def _reduce(config: Any) -> Any:
    if (original := (state := dict(vars(config))).pop(_HASH, None)) is None:
        return NotImplemented
    return _config, (type(config), state, original == hash(config))


def _config(kind: Any, state: dict[str, Any], is_unchanged: bool) -> Any:
    """Stored pickles call this by name."""
    vars(config := kind.__new__(kind)).update(state)
    setattr(config, _HASH, hash(config) if is_unchanged else 0)
    return config


register("transformers.GenerationConfig", reduce=_reduce)
