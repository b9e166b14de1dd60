"""loguru's one logger. Each process has its own, with its own sinks, and the rest travels."""

from typing import Any

from loguru import _logger, logger

from dots._keys import registry
from dots._keys.settings import register_setting, register_table

_core: Any = vars(logger)["_core"]
_NAMES = ("extra", "activation_list", "activation_none")


def _update(changes: dict[str, Any]) -> None:
    vars(_core).update({name: type(each)(each) for name, each in changes.items()}, enabled={})


registry.process_objects.setdefault("Core", []).append(("loguru", "logger._core"))
register_table(
    "loguru's configuration",
    lambda: {name: getattr(_core, name) for name in _NAMES},
    _update,
    "loguru",
    keyed=lambda _: None,
)
register_setting(
    "loguru's context",
    _logger.context.get,
    lambda extra: _logger.context.set(extra or {}),
    "loguru",
    per_os_thread=True,
    keyed=lambda _: None,
)
registry.process_objects.setdefault("Logger", []).append(("loguru", "logger"))
