"""A CUDA card, through CuPy and NVRTC."""

import functools
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

import dots
from dots_mining._device.device import GROUP_SIZE, Buffer, scalars, source


class CudaDevice:
    is_card = True

    def __init__(self, card: int) -> None:
        try:
            # CUDA's current device belongs to the OS thread, so each call selects this one.
            self._card = cupy.cuda.Device(card % cupy.cuda.runtime.getDeviceCount())
            self._card.use()
            properties = cupy.cuda.runtime.getDeviceProperties(self._card.id)
        except (RuntimeError, OSError) as error:
            raise dots.DotsError(
                "found no CUDA card; install NVIDIA's driver for CUDA 12 or later, and check that "
                f"`nvidia-smi` lists the card ({error})"
            ) from None
        self.name = f"{properties['name'].decode()} through CUDA"
        self.largest_bytes = int(properties["totalGlobalMem"])
        module = cupy.RawModule(code=source())
        try:
            module.compile()
        except (RuntimeError, OSError, cupy.cuda.compiler.CompileException) as error:
            raise dots.DotsError(
                "CuPy cannot compile for this card; `pip install '.[cuda]'` in DOTS's source "
                f"folder brings NVRTC and the CUDA headers ({error})"
            ) from None
        self._kernel = functools.cache(module.get_function)

    def free_bytes(self) -> int:
        self._card.use()
        return int(self._card.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def release_unused(self) -> None:
        self._card.use()
        cupy.get_default_memory_pool().free_all_blocks()

    def empty(self, size_bytes: int) -> Buffer:
        self._card.use()
        return cupy.empty(max(size_bytes, 4), np.uint8)

    def zeros(self, size_bytes: int) -> Buffer:
        self._card.use()
        return cupy.zeros(max(size_bytes, 4), np.uint8)

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.empty(array.nbytes)
        if array.size:
            buffer.set(array.view(np.uint8))
        return buffer

    def read(self, buffer: Buffer, dtype: np.dtype[Any], count: int, first: int = 0) -> Any:
        self._card.use()
        return buffer[first * dtype.itemsize : (first + count) * dtype.itemsize].get().view(dtype)

    def launch(self, kernel: str, work_items: int, *arguments: object) -> None:
        if work_items:
            self._card.use()
            blocks = -(-work_items // GROUP_SIZE)
            self._kernel(kernel)((blocks,), (GROUP_SIZE,), scalars(work_items, *arguments))
