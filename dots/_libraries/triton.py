"""Triton's kernels, which hold locks and what they have compiled, and read their own source."""

import linecache
import operator
from typing import Any

import triton

from dots._keys.registry import ByName, register

_OPTIONS = "version do_not_specialize do_not_specialize_on_alignment debug noinline launch_metadata"


def _options(kernel: Any) -> dict[str, Any]:
    return {name: getattr(kernel, name) for name in _OPTIONS.split()} | {"repr": kernel._repr}


def _key(kernel: Any) -> object:
    return kernel.fn, kernel.src, _options(kernel), kernel.pre_run_hooks


def _reduce(kernel: Any) -> ByName:
    given = type(kernel), kernel.fn, kernel.raw_src, _options(kernel)
    state = {"_src": kernel.src, "pre_run_hooks": kernel.pre_run_hooks}
    return ByName(kernel.fn.__module__, kernel.fn.__qualname__, lambda: (_kernel, given, state))


def _reduce_tuner(tuner: Any) -> Any:
    hooks = [
        getattr(tuner, name) if getattr(tuner, f"user_defined_{name}") else None
        for name in ("pre_hook", "post_hook")
    ]
    pruning = {name: getattr(tuner, name) for name in ("perf_model", "early_config_prune")}
    pruning["top_k"] = tuner.configs_top_k
    first = operator.attrgetter(*"fn arg_names configs keys reset_to_zero restore_value".split())
    state = {name: vars(tuner)[name] for name in ("_do_bench", "cache_results")}
    return type(tuner), (*first(tuner), *hooks, pruning), state


def _kernel(kind: Any, function: Any, lines: list[str], options: dict[str, Any]) -> Any:
    """Shows it the source as the sender read it. Stored pickles call this by name."""
    file, first = function.__code__.co_filename, function.__code__.co_firstlineno
    linecache.cache[file] = 0, None, ["\n"] * (first - 1) + lines, file
    try:
        return kind(function, **options)
    finally:
        del linecache.cache[file]


register(triton.JITFunction, _key, _reduce)
register(triton.runtime.Autotuner, reduce=_reduce_tuner)
