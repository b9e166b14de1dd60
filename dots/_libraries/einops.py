"""The layers of einops, whose pickles leave out whether they are training."""

from typing import Any

from dots._keys.registry import register


def _reduce(layer: Any) -> Any:
    if getattr(layer, "training", True):
        return NotImplemented
    return _evaluating, (type(layer), layer.__getstate__())


def _evaluating(kind: Any, state: Any) -> Any:
    (layer := kind.__new__(kind)).__setstate__(state)
    return layer.eval()


register("einops.RearrangeMixin", reduce=_reduce)
register("einops.ReduceMixin", reduce=_reduce)
