"""Asks NVIDIA's driver about this process, if some library has loaded it. This never loads it."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

# Each gives back the memory that a library has freed on a card, but keeps for later.
releasers: list[Callable[[], None]] = []

_found: list[Any] = []


def _driver() -> Any:
    if not _found and hasattr(os, "RTLD_NOLOAD"):
        try:
            _found.append(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD))
        except OSError:
            return None
    return _found[0] if _found else None


def context_errors() -> list[int]:
    """Waits for the work of each card in use, and returns their statuses. 0 is a sound card.

    An illegal address or a failed assertion spoils a context for as long as its process lives.
    """
    driver, count, errors = _driver(), ctypes.c_int(), []
    if driver is None or driver.cuDeviceGetCount(ctypes.byref(count)):
        return []
    for card in range(count.value):
        flags, active, context = ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
        driver.cuDevicePrimaryCtxGetState(card, ctypes.byref(flags), ctypes.byref(active))
        if not active.value:
            continue
        if error := driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), card):
            errors.append(error)
            continue
        if not (error := driver.cuCtxPushCurrent_v2(context)):
            error = driver.cuCtxSynchronize()
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
        driver.cuDevicePrimaryCtxRelease_v2(card)
        errors.append(error)
    return errors
