"""The standard library's CSV reader."""

import csv

from dots._keys.registry import carries
from dots._keys.settings import register_setting

_USUAL = 131_072

register_setting(
    "csv's field size limit",
    lambda: (now := csv.field_size_limit()) != _USUAL and (now,),
    lambda value: csv.field_size_limit(*(value or (_USUAL,))),
    "csv",
)
carries("csv", "field_size_limit")
