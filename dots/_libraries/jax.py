"""JAX's configuration, its arrays, and its transformed functions."""

import re
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy
from jax._src import config
from jax._src.lax import lax

from dots._keys import origins
from dots._keys.registry import ByName, carries, register
from dots._keys.settings import register_setting, register_table
from dots._libraries._options import call_counter

# Each host has its own, or they change only what is logged.
_OWN = re.compile(r"cache|log|dump|platform|backend|visible|xla_|explain|traceback|debug_log")
_UNSET = config.config_ext.unset
_states: dict[str, Any] = {}
_holders: dict[str, Any] = {}
_known, _puts = [0], [0]


def _refresh() -> None:
    """Its modules add options as they are imported."""
    if _known[0] != len(every := jax.config._value_holders):
        _known[0] = len(every)
        for name, holder in every.items():
            if not _OWN.search(name):
                (_states if hasattr(holder, "get_global") else _holders)[name] = holder


def _globals() -> dict[str, Any]:
    _refresh()
    found = {name: each.get_global() for name, each in _states.items()}
    return found | {name: each.value for name, each in _holders.items()}


def _update(changes: dict[str, Any]) -> None:
    for name in changes.keys() & jax.config._value_holders:
        jax.config.update(name, changes[name])


def _locals() -> dict[str, Any]:
    """Returns what `with` blocks have set."""
    return {name: x for name, each in _states.items() if (x := each.get_local()) is not _UNSET}


def _put_locals(changes: dict[str, Any] | None) -> None:
    _puts[0] += 1
    for name, value in (dict.fromkeys(_locals(), _UNSET) | (changes or {})).items():
        _states[name].set_local(value)
        if hook := _states[name]._update_thread_local_hook:
            hook(None if value is _UNSET else value)


def _probe() -> Callable[[], object]:
    count = call_counter(*((config.StateContextManager, x) for x in ("__enter__", "__exit__")))
    return lambda: (count(), _puts[0], threading.get_ident())


def _reduce_array(array: Any) -> Any:
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return _keys, (jax.random.key_data(array), str(jax.random.key_impl(array)))
    device = min(array.devices(), key=lambda each: each.id)
    aside = [device] if device.platform != jax.default_backend() else []  # As beside a card.
    return _array, (jax.device_put, numpy.asarray(array), array.weak_type, *aside)


def _array(put: Any, values: Any, is_weak: bool, device: Any = None) -> Any:
    """Keeps a wide type, which JAX would narrow unless that has been enabled by now."""
    with config.enable_x64(values.dtype.itemsize >= 8 or config.enable_x64.value):
        array = put(numpy.array(values), device)
        return lax._convert_element_type(array, array.dtype, weak_type=True) if is_weak else array


def _keys(data: Any, kind: str) -> Any:
    return jax.random.wrap_key_data(data, impl=kind)


def _reduce_jitted(function: Any) -> ByName:
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    return ByName(module, name, lambda: NotImplemented)


def _jitted_key(function: Any) -> object:
    """One of a library's counts by its name."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    is_named = origins.is_library(module) and origins.look_up(module, name) is function
    return (module, name) if is_named else NotImplemented


def _device(platform: str, number: int) -> Any:
    devices = jax.local_devices(backend=platform)
    return devices[number % len(devices)]


register("jaxlib.ArrayImpl", reduce=_reduce_array)
register("jax.PRNGKeyArray", reduce=_reduce_array)
register("jaxlib.PjitFunction", _jitted_key, _reduce_jitted)
register(jax.Device, lambda x: x.platform, lambda x: (_device, (x.platform, x.id)))
register_table(
    "JAX's configuration",
    _globals,
    _update,
    "jax",
    probe=lambda: call_counter((config.State, "_set"), (config.Flag, "_set")),
)
register_setting("JAX's modes", _locals, _put_locals, "jax", per_os_thread=True, probe=_probe)
carries("jax", r"config\..*|(experimental\.)?(enable|disable)_x64|disable_jit|named_scope")
carries(
    "jax", r"profiler\..*|(experimental\.)?compilation_cache\..*|jit|custom_[jv][jv]p|checkpoint"
)
carries("jax", "|".join(each.removeprefix("jax_") for each in jax.config._value_holders))
