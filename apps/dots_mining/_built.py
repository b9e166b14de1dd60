"""Imported first, to say why the miners are missing where they were not built or installed."""

import importlib.util

from _dots_apps.commands import Missing, require

_READERS = "arff", "charset_normalizer", "openpyxl", "python_calamine", "xopen"
require("dots-mine", "mining", "numpy", "pyarrow", *_READERS)
if not importlib.util.find_spec("dots_mining._kernels"):
    raise Missing(
        "the miners need a C++ compiler: install g++ (Linux), Xcode's command line tools (macOS) "
        "or MinGW-w64 (Windows), then run `pip install --no-cache-dir '.[mining]'` in DOTS's "
        "source folder"
    )
