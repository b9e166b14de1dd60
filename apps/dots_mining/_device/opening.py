"""Opens a card through CUDA or OpenCL, whose libraries may be absent."""

import dots
from dots_mining._device.device import Device


def open_device(kind: str, card: int) -> Device:
    try:
        if kind == "cuda":
            from dots_mining._device.cuda import CudaDevice

            return CudaDevice(card)
        from dots_mining._device.opencl import OpenClDevice

        return OpenClDevice(card)
    except ImportError as error:
        raise dots.DotsError(
            f"the device {kind} needs {'CuPy' if kind == 'cuda' else 'pyopencl'} on every worker; "
            f"run `pip install '.[{kind}]'` in DOTS's source folder ({str(error).strip():.200})"
        ) from None
