"""Hugging Face's streaming data sets, which hold a process's file systems and a shared counter."""

import copyreg
from typing import Any

from dots._keys.registry import register


def _reduce(dataset: Any) -> Any:
    state = {name: each for name, each in vars(dataset).items() if "hffs_cache" not in name}
    state["_epoch"] = int(dataset._epoch)
    return vars(copyreg)["__newobj__"], (type(dataset),), state


register("datasets.IterableDataset", reduce=_reduce)
