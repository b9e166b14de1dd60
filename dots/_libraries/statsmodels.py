"""The data of statsmodels' formula models, whose pickles evaluate the formula again.

That finds `np` and patsy's own functions, but none of the program's. A design that uses those is
sent as it is, and so they count in its key too.
"""

import importlib
from typing import Any

from dots._keys.registry import register
from dots._keys.remade import new


def _names_in(design: Any) -> set[str]:
    states = [each.state for each in getattr(design, "factor_infos", {}).values()]
    places = [each["eval_env"] for each in states if "eval_env" in each]
    return {name for each in places for namespace in each._namespaces for name in namespace}


def _reduce(data: Any) -> Any:
    names = _names_in(vars(data).get("model_spec") or vars(data).get("design_info")) - {"np"}
    if names and not names.issubset(importlib.import_module("patsy.builtins").__all__):
        return new, (type(data),), vars(data)
    return NotImplemented


register("statsmodels.ModelData", reduce=_reduce)
