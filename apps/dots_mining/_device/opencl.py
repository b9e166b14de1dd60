"""An OpenCL device, through pyopencl."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools
from numpy.typing import NDArray

import dots
from dots_mining._device.device import GROUP_SIZE, Buffer, scalars, source

_FULL = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
    cl.status_code.INVALID_BUFFER_SIZE,
)


class OpenClDevice:
    def __init__(self, card: int) -> None:
        found = _devices()
        cards = [each for each in found if each.type & cl.device_type.GPU]
        cards = [each for each in cards if not each.host_unified_memory] or cards  # Discrete ones.
        cards = [each for each in cards if each.platform == cards[0].platform]
        if not found:
            raise dots.DotsError(
                "found no OpenCL device; install the card's OpenCL driver, and check that `clinfo` "
                "lists it (to try the kernels on a processor, install pocl-opencl-icd)"
            )
        device = (cards or found)[card % len(cards or found)]
        self.name = f"{device.name.strip()} through OpenCL"
        self.is_card = bool(cards)
        self.largest_bytes = int(device.max_mem_alloc_size)
        self._memory_bytes = int(device.global_mem_size)
        context = cl.Context([device])
        self._queue = cl.CommandQueue(context)
        self._pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self._queue))
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            program = cl.Program(context, source()).build()
        self._kernels = {each.function_name: each for each in program.all_kernels()}
        self._group_size = min(GROUP_SIZE, device.max_work_group_size)

    def free_bytes(self) -> int:
        """OpenCL does not tell what other programs use."""
        return self._memory_bytes - int(self._pool.active_bytes)

    def release_unused(self) -> None:
        self._queue.finish()
        self._pool.free_held()

    def empty(self, size_bytes: int) -> Buffer:
        with _when_full():
            return self._pool.allocate(max(size_bytes, 4))

    def zeros(self, size_bytes: int) -> Buffer:
        buffer = self.empty(size_bytes)
        with _when_full():
            cl.enqueue_fill_buffer(self._queue, buffer, np.uint32(0), 0, max(size_bytes, 4))
        return buffer

    def upload(self, array: NDArray[Any]) -> Buffer:
        buffer = self.empty(array.nbytes)
        if array.size:
            with _when_full():
                cl.enqueue_copy(self._queue, buffer, array)
        return buffer

    def read(self, buffer: Buffer, dtype: np.dtype[Any], count: int, first: int = 0) -> Any:
        array = np.empty(count, dtype)
        if count:
            with _when_full():  # Drivers allocate late.
                cl.enqueue_copy(self._queue, array, buffer, src_offset=first * dtype.itemsize)
        return array

    def launch(self, kernel: str, work_items: int, *arguments: object) -> None:
        if work_items:
            group = self._group_size
            sizes = (-(-work_items // group) * group,), (group,)
            with _when_full():
                self._kernels[kernel](self._queue, *sizes, *scalars(work_items, *arguments))


def _devices() -> list[Any]:
    found = []
    with contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return found


@contextlib.contextmanager
def _when_full() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        if error.code in _FULL:
            raise MemoryError from None
        raise
