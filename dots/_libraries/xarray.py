"""xarray's options."""

from typing import Any

from xarray.core import options

from dots._keys import settings
from dots._keys.registry import carries


def _usual() -> dict[str, Any]:
    """xarray keeps no defaults, so if the program may have changed them, their module runs anew."""
    if settings.meets_new_libraries:
        return dict(options.OPTIONS)
    spec: Any = options.__spec__
    namespace: dict[str, Any] = {"__name__": spec.name, "__package__": spec.parent}
    exec(spec.loader.get_code(spec.name), namespace)
    return dict(namespace["OPTIONS"])


settings.register_table(
    "xarray's options",
    lambda: options.OPTIONS,
    lambda changes: options.set_options()._apply_update(changes),
    "xarray",
    _usual(),
)
carries("xarray", "set_options")
