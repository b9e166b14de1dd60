"""joblib's configuration, and its wrappers, which would hide their contents in bytes."""

import sys
from typing import Any

from joblib import parallel

from dots._keys.registry import carries, register
from dots._keys.settings import register_setting


def _get() -> dict[str, Any]:
    config = getattr(parallel._backend, "config", parallel.default_parallel_config)
    found: dict[str, Any] = {"dots": True} if "dots" in parallel.BACKENDS else {}
    if type(config["n_jobs"]) is int:
        found["n_jobs"] = config["n_jobs"]
    for name in ("threading", "sequential", "dots"):
        if type(config["backend"]) is parallel.BACKENDS.get(name):
            found["backend"] = name, config["backend"].nesting_level
    return found


def _put(found: dict[str, Any] | None) -> None:
    found = dict(found or {})
    if found.pop("dots", False):
        sys.modules["dots"].register_joblib()
    if "backend" in found:
        name, level = found["backend"]
        found["backend"] = parallel.BACKENDS[name](nesting_level=level)
    parallel._backend.config = parallel.default_parallel_config | found


def _wrapper(wrapper: Any) -> Any:
    return _rewrapped, (wrapper._obj, wrapper._keep_wrapper)


def _rewrapped(value: Any, keeps_wrapper: bool) -> Any:
    return sys.modules["joblib"].wrap_non_picklable_objects(value) if keeps_wrapper else value


register("joblib.CloudpickledObjectWrapper", reduce=_wrapper)
register_setting(
    "joblib's configuration", _get, _put, "joblib", per_os_thread=True, keyed=lambda _: None
)
carries("joblib")
