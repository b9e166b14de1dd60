"""Dask's configuration and annotations.

A scheduler that is an object or a cluster stays with its process.
"""

import dask.base
import dask.config

from dots._keys.registry import carries
from dots._keys.settings import register_setting
from dots._libraries._options import Options, register_tree

_PLACES = ("scheduler",), ("pool",)
_LOCAL = "sync synchronous single-threaded threads threading processes multiprocessing".split()


def _sendable(changes: Options) -> Options:
    return changes | {x: None for x in _PLACES if x in changes and changes[x] not in _LOCAL}


def _keyed(changes: Options | None) -> Options | None:
    return {
        path: value
        for path, value in (changes or {}).items()
        if path[0] not in ("distributed", "num_workers", "num-workers")
        if path not in _PLACES or value is not None
    } or None


register_tree(
    "Dask's configuration",
    dask.config.config,
    lambda: dask.config.merge(*dask.config.defaults),
    "dask",
    _sendable,
    keyed=_keyed,
)
register_setting(
    "Dask's annotations",
    lambda: dask.base._annotations.get(None),
    lambda annotations: dask.base._annotations.set(annotations or {}),
    "dask",
    per_os_thread=True,
)
carries("dask", r"config\.(set|refresh)|annotate")
