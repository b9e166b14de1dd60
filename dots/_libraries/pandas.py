"""pandas's options. Its accessors travel as any addition to a library does."""

import functools
import warnings
from typing import Any

import pandas

from dots._keys.registry import carries
from dots._keys.settings import register_setting

_last: tuple[object, dict[str, Any]] = None, {}


def _get() -> dict[str, Any]:
    global _last
    config = pandas._config.config
    if (last := _last)[0] != config._global_config:
        changes = {}
        for name, option in config._registered_options.items():
            value = functools.reduce(dict.__getitem__, name.split("."), config._global_config)
            if value != option.defval:
                changes[name] = value
        last = _last = _copy_dicts(config._global_config), changes
    return last[1]


def _copy_dicts(value: Any) -> Any:
    return {k: _copy_dicts(each) for k, each in value.items()} if type(value) is dict else value


def _put(changes: dict[str, Any] | None) -> None:
    options = pandas._config.config._registered_options
    usual = {name: options[name].defval for name in _get()}
    with warnings.catch_warnings(action="ignore"):  # The program has heard of deprecated ones.
        for name, value in (usual | (changes or {})).items():
            pandas.set_option(name, value)


register_setting("pandas's options", _get, _put, "pandas")
carries("pandas", r"(?!set_eng_float_format).*")
