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
            # CUDA's current device belongs to the OS thread, so each call enters this one.
            self._card = cupy.cuda.Device(card % cupy.cuda.runtime.getDeviceCount())
            properties = cupy.cuda.runtime.getDeviceProperties(self._card.id)
        except (RuntimeError, OSError) as error:
            raise dots.DotsError(
                "found no CUDA card; install NVIDIA's driver for CUDA 12 or later, and check that "
                f"`nvidia-smi` lists the card ({error})"
            ) from None
        self.name = f"{properties['name'].decode()} through CUDA"
        self.largest_bytes = int(properties["totalGlobalMem"])
        with self._card:
            module = cupy.RawModule(code=source())
            try:
                module.compile()
            except (RuntimeError, OSError) as error:
                raise dots.DotsError(
                    "CuPy cannot compile for this card; `pip install '.[cuda]'` in DOTS's source "
                    f"folder brings NVRTC and the CUDA headers ({error})"
                ) from None
        self._kernel = functools.cache(module.get_function)

    def free_bytes(self) -> int:
        with self._card:
            return int(self._card.mem_info[0] + cupy.get_default_memory_pool().free_bytes())

    def release_unused(self) -> None:
        with self._card:
            cupy.get_default_memory_pool().free_all_blocks()

    def empty(self, size_bytes: int) -> Buffer:
        with self._card:
            return cupy.empty(max(size_bytes, 4), np.uint8)

    def zeros(self, size_bytes: int) -> Buffer:
        with self._card:
            return cupy.zeros(max(size_bytes, 4), np.uint8)

    def upload(self, array: NDArray[Any]) -> Buffer:
        with self._card:
            return cupy.asarray(array.view(np.uint8)) if array.size else self.empty(0)

    def read(self, buffer: Buffer, dtype: np.dtype[Any], count: int, first: int = 0) -> Any:
        with self._card:
            part = buffer[first * dtype.itemsize : (first + count) * dtype.itemsize]
            return part.get().view(dtype)

    def launch(self, kernel: str, work_items: int, *arguments: object) -> None:
        if work_items:
            blocks = -(-work_items // GROUP_SIZE)
            with self._card:
                self._kernel(kernel)((blocks,), (GROUP_SIZE,), scalars(work_items, *arguments))
