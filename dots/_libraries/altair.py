"""The theme, data transformer, renderer and compiler that Altair has enabled."""

from typing import Any

import altair

from dots._keys.registry import carries
from dots._keys.settings import register_setting
from dots._libraries._options import Held


def _register(title: str, plugins: Any, usual_name: str = "default") -> None:
    shared = type(plugins)._global_settings
    usual: tuple[Any, ...] = usual_name, Held(plugins._plugins[usual_name]), {}, dict(shared)

    def get() -> tuple[Any, ...] | None:
        options = dict(plugins._options), dict(plugins._global_settings)
        now = plugins._active_name, Held(plugins._active), *options
        return None if now == usual else now

    def put(wanted: tuple[Any, ...] | None) -> None:
        name, active, options, shared = wanted or usual
        plugins._active_name, plugins._active = name, active.things[0]
        plugins._options, plugins._global_settings = dict(options), dict(shared)

    register_setting(f"Altair's {title}", get, put, "altair")


_register("theme", getattr(altair.theme, "_themes", None) or altair.themes)
_register("data transformer", altair.data_transformers)
_register("renderer", altair.renderers)
_register("compiler", altair.vegalite_compilers, "vl-convert")
carries(
    "altair",
    r"(themes?|data_transformers|renderers|vegalite_compilers)"
    r"\.(enable|disable_max_rows|set_embed_options)",
)
