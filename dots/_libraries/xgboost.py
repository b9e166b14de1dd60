"""XGBoost's global configuration."""

import xgboost

from dots._keys.registry import carries
from dots._keys.settings import register_table

register_table(
    "XGBoost's configuration",
    xgboost.get_config,
    lambda changes: xgboost.set_config(**changes),
    "xgboost",
    per_os_thread=True,
    keyed=lambda _: None,  # It says only what to print, and how to use the machine.
)
carries("xgboost", "set_config|config_context")
