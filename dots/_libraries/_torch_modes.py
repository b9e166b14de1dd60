"""PyTorch's modes, such as `no_grad` and `autocast`, and its flags."""

import functools
import operator
import threading
from collections.abc import Callable
from typing import Any

import torch

from dots._keys import registry
from dots._keys.settings import register_attributes, register_setting, register_table
from dots._libraries._options import call_counter
from dots._os import cuda

_C = torch._C
_KEPT_BYTES = 2**29  # Of a card's free memory. To give back less is not worth taking it anew.
_AUTOCAST = {"cpu": torch.bfloat16, "cuda": torch.float16}
_PRINTING = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80, "sci_mode": None}
# Each has `_get_` and `_set_` in `torch._C`.
_FLAGS: dict[str, object] = {
    "cudnn_enabled": True,
    "cudnn_benchmark": False,
    "cudnn_deterministic": False,
    "mkldnn_enabled": True,
    "mkldnn_deterministic": False,
    "deterministic_fill_uninitialized_memory": True,
    "cublas_allow_fp16_accumulation": False,
    "math_sdp_allow_fp16_bf16_reduction": False,
}
_BACKENDS = {"linalg": "Default", "blas": "Cublas"}  # For `preferred_linalg_library` and its like.
_ATTENTION = ("flash", "mem_efficient", "math", "cudnn")
_PRECISIONS = [
    ("generic", "all"),
    *(("cuda", each) for each in ("all", "matmul", "conv", "rnn")),
    *(("mkldnn", each) for each in ("all", "matmul", "conv", "rnn")),
]
_entered = threading.local()


def _release() -> None:
    for card in range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ():
        memory = torch.cuda.memory_stats_as_nested_dict(card)
        held, used = (memory[f"{x}_bytes"]["all"]["current"] for x in ("reserved", "allocated"))
        if held - used > _KEPT_BYTES:
            return torch.cuda.empty_cache()  # type: ignore[no-any-return]


def _modes() -> dict[str, Any]:
    found: dict[str, Any] = {}
    if torch.is_inference_mode_enabled():
        found["inference"] = True
    if not torch.is_grad_enabled():
        found["gradients"] = False
    for device in _AUTOCAST if _C._is_any_autocast_enabled() else ():
        if torch.is_autocast_enabled(device):
            found[device] = torch.get_autocast_dtype(device), torch.is_autocast_cache_enabled()
    if _C._len_torch_function_stack() and (device := _default_device()):
        found["device"] = device
    return found


def _default_device() -> str:
    """`torch.get_default_device` would start CUDA."""
    modes = torch.overrides._get_current_function_mode_stack()
    devices = [each.device for each in modes if type(each).__name__ == "DeviceContext"]
    return devices[-1].type if devices else ""


def _put_modes(modes: dict[str, Any] | None) -> None:
    modes = modes or {}
    if guard := vars(_entered).pop("inference", None):
        guard.__exit__(None, None, None)
    if torch.is_inference_mode_enabled() != (wanted := "inference" in modes):
        _entered.inference = _C._InferenceMode(wanted)
        _entered.inference.__enter__()
    torch.set_grad_enabled("gradients" not in modes)
    for device, usual in _AUTOCAST.items():
        torch.set_autocast_enabled(device, device in modes)
        torch.set_autocast_dtype(device, modes.get(device, (usual,))[0])
    torch.set_autocast_cache_enabled(all(modes[each][1] for each in _AUTOCAST.keys() & modes))
    if _default_device() != modes.get("device", ""):
        torch.set_default_device(modes.get("device"))


class _AttentionOrder:
    """The order of kernels that `sdpa_kernel(..., set_priority=True)` has asked for.

    PyTorch puts in an order of its own, which depends on the card, when it first picks a kernel
    there. That one is the usual order, and does not travel.
    """

    def __init__(self) -> None:
        self._own: list[int] = []
        self._asked: list[int] | None = None
        self._set, _C._set_sdp_priority_order = _C._set_sdp_priority_order, self._set_and_note

    def get(self) -> list[int] | None:
        return self._asked if self._asked and self._asked == _C._get_sdp_priority_order() else None

    def put(self, order: list[int] | None) -> None:
        if order and torch.cuda.is_available():
            _pick_a_kernel()  # So that its own order cannot come later.
        self._set_and_note(order or self._own)

    def _set_and_note(self, order: list[int]) -> None:
        if self._asked is None:
            self._own = _C._get_sdp_priority_order()
        self._set(order)
        now = _C._get_sdp_priority_order()
        self._asked = None if now == self._own else now


def _pick_a_kernel() -> None:
    """The `math` kernel takes any input, so there is always one to pick."""
    was_enabled = _C._get_math_sdp_enabled()
    _C._set_sdp_use_math(True)
    try:
        torch._fused_sdp_choice(*[torch.empty(1, 1, 1, 8, device="cuda")] * 3)
    finally:
        _C._set_sdp_use_math(was_enabled)


def _register_flags() -> None:
    # Each has its usual value, and the functions that get and set it. Later ones refine earlier.
    flags: dict[str, tuple[object, Callable[[], Any], Callable[[Any], object]]] = {
        name: (usual, getattr(_C, f"_get_{name}"), getattr(_C, f"_set_{name}"))
        for name, usual in _FLAGS.items()
        if hasattr(_C, f"_get_{name}")
    }
    for name in _ATTENTION:
        get, put = (getattr(_C, x) for x in (f"_get_{name}_sdp_enabled", f"_set_sdp_use_{name}"))
        flags[f"{name} attention"] = True, get, put
    if hasattr(_C, "_set_sdp_priority_order"):
        order = _AttentionOrder()
        flags["attention order"] = None, order.get, order.put
    flags["determinism"] = False, _C._get_deterministic_algorithms, _set_determinism
    flags["only a warning"] = False, _C._get_deterministic_algorithms_warn_only, _set_warn_only
    flags["anomalies"] = False, torch.is_anomaly_enabled, torch.set_anomaly_enabled
    for name, usual in ("float32_matmul_precision", "highest"), ("cudnn_allow_tf32", True):
        get = functools.partial(_unless_mixed, getattr(_C, f"_get_{name}"), usual)
        flags[name] = usual, get, getattr(_C, f"_set_{name}")
    for pair in _PRECISIONS if hasattr(_C, "_get_fp32_precision_getter") else ():
        flags[" ".join(pair)] = (
            "tf32" if pair in (("cuda", "conv"), ("cuda", "rnn")) else "none",
            functools.partial(_C._get_fp32_precision_getter, *pair),
            functools.partial(_set_precision, pair),
        )
    for name, backend in _BACKENDS.items():
        get, put = (functools.partial(each, name) for each in (_get_backend, _set_backend))
        flags[f"{name} library"] = backend, get, put
    getters, usual_values = [x[1] for x in flags.values()], [x[0] for x in flags.values()]

    def get_all() -> dict[str, Any]:
        if (now := list(map(operator.call, getters))) == usual_values:
            return {}
        return {name: x for name, x in zip(flags, now, strict=True) if x != flags[name][0]}

    def put_all(changes: dict[str, Any] | None) -> None:
        for name, (usual, get, put) in flags.items():
            if get() != (wanted := (changes or {}).get(name, usual)) or name.endswith("precision"):
                put(wanted)

    def probe() -> Callable[[], object]:
        """The precisions and the backends, which come last, are the slowest to read."""
        setters = ["fp32_precision_setter", *(f"{each}_preferred_backend" for each in _BACKENDS)]
        count = call_counter(*((_C, f"_set_{each}") for each in setters))
        quick = [count, *getters[: -len(_PRECISIONS) - len(_BACKENDS)]]
        return lambda: tuple(map(operator.call, quick))

    register_setting("PyTorch's flags", get_all, put_all, "torch", probe=probe)


def _get_backend(library: str) -> Any:
    return getattr(_C, f"_get_{library}_preferred_backend")().name


def _set_backend(library: str, name: str) -> None:
    kind = getattr(_C, f"_{library.title()}Backend")
    getattr(_C, f"_set_{library}_preferred_backend")(getattr(kind, name))


def _set_precision(pair: tuple[str, str], precision: str) -> None:
    _C._set_fp32_precision_setter(*pair, precision)


def _set_determinism(is_on: bool) -> None:
    torch.use_deterministic_algorithms(is_on)


def _set_warn_only(is_on: bool) -> None:
    _C._set_deterministic_algorithms(_C._get_deterministic_algorithms(), warn_only=is_on)


def _unless_mixed(get: Callable[[], Any], usual: object) -> Any:
    """The old way to ask for a precision raises once the new way has set it."""
    try:
        return get()
    except RuntimeError:
        return usual


register_table(
    "PyTorch's default type",
    lambda: {"dtype": torch.get_default_dtype()},
    lambda changes: [torch.set_default_dtype(each) for each in changes.values()],
    "torch",
    {"dtype": torch.float32},
    probe=lambda: torch.get_default_dtype,
)
register_setting("PyTorch's modes", _modes, _put_modes, "torch", per_os_thread=True)
_register_flags()
_options = torch._tensor_str.PRINT_OPTS
register_attributes(
    "PyTorch's print options",
    _options,
    " ".join(_PRINTING),
    "torch",
    _PRINTING,
    probe=lambda: lambda: tuple(vars(_options).values()),
)
# A hook with a number that is taken would replace the one that came with the module.
_handle = torch.utils.hooks.RemovableHandle
register_setting(
    "PyTorch's number for a hook",
    lambda: _handle.next_id,
    lambda number: setattr(_handle, "next_id", number or 0),
    "torch",
    keyed=lambda _: None,
    names=frozenset(x for x in {*dir(torch.nn.Module), *dir(torch.Tensor)} if "_hook" in x),
)
registry.tidiers.append(torch.clear_autocast_cache)
cuda.releasers.append(_release)
