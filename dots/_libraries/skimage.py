"""scikit-image's regions. To compare two fills their caches, in the order of a set."""

from typing import Any

from dots._keys.registry import register

_AFTER_COMPARING = {"image_convex", "image_filled", "inertia_tensor_eigvals", "moments_normalized"}


def _sorted_cache(_region: Any, state: Any) -> object:
    if not state["_cache"].keys() >= _AFTER_COMPARING:
        return state
    return state | {"_cache": dict(sorted(state["_cache"].items()))}


register("skimage.RegionProperties", state=_sorted_cache)
