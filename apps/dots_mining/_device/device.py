"""What the miner needs from CUDA or OpenCL, and the program that both run."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Buffer = Any  # Freed with its last reference.

GROUP_SIZE = 128
_FILES = "portable", "sums", "levels", "fpgrowth", "rows", "eclat", "prepost"


class Device(Protocol):
    """Its calls take effect in order. It raises MemoryError when it is full."""

    name: str
    is_card: bool
    largest_bytes: int  # Of one buffer.

    def free_bytes(self) -> int: ...

    def release_unused(self) -> None: ...

    def empty(self, size_bytes: int) -> Buffer: ...

    def zeros(self, size_bytes: int) -> Buffer: ...

    def upload(self, array: NDArray[Any]) -> Buffer: ...

    def read(self, buffer: Buffer, dtype: np.dtype[Any], count: int, first: int = 0) -> Any: ...

    def launch(self, kernel: str, work_items: int, *arguments: object) -> None: ...


def source() -> str:
    folder = Path(__file__).parents[1] / "kernels" / "device"
    return "".join((folder / f"{name}.cl").read_text() for name in _FILES)


def scalars(*arguments: object) -> tuple[object, ...]:
    """A Python integer is a kernel's u32."""
    return tuple(np.uint32(each) if isinstance(each, int) else each for each in arguments)
