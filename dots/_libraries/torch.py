"""PyTorch: its tensors, its modes and flags, and the memory that it keeps on a card."""

from dots._keys import registry
from dots._libraries import _torch_modes, _torch_tensors  # noqa: F401 - They register theirs.

registry.carries(
    "torch",
    r"set_(default_(dtype|device)|grad_enabled|rng_state|float32_matmul_precision|printoptions"
    r"|deterministic_debug_mode|autocast_\w+|anomaly_enabled)"
    r"|use_deterministic_algorithms|device|(autograd\.(grad_mode\.)?)?"
    r"(no_grad|enable_grad|set_grad_enabled|inference_mode|(set_)?detect_anomaly)"
    r"|((cpu|cuda)\.)?(amp\.)?autocast|backends\.cuda\.(\w+_sdp|sdp_kernel)"
    r"|backends\.cuda\.preferred_(linalg|blas)_library"
    r"|backends\.(cudnn|mkldnn)\.(set_)?flags|nn\.attention\.sdpa_kernel"
    r"|(cuda|mps|xpu)\.(?!set_per_process).*|add|random\..*|nn\.(init|utils)\..*"
    r"|(autograd\.)?profiler\..*|multiprocessing\..*|compile|jit\.(script|export|ignore|unused)"
    r"|(compiler|_dynamo)\.(reset|disable)|utils\.tensorboard\..*",
)
