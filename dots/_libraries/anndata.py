"""anndata's settings."""

from anndata import settings

from dots._keys.registry import carries
from dots._keys.settings import register_table

register_table(
    "anndata's settings",
    lambda: settings._config,
    settings._config.update,
    "anndata",
    {name: option.default_value for name, option in settings._registered_options.items()},
)
carries("anndata", r"settings\.(override|reset)")
