"""SymPy's assumptions and evaluation, and its expressions, which a pickle would multiply out."""

from typing import Any

from sympy.assumptions.assume import global_assumptions
from sympy.core.parameters import global_parameters

from dots._keys import registry
from dots._keys.settings import register_attributes, register_setting

_USUAL = {"evaluate": True, "distribute": True, "exp_is_pow": False}


def _put_assumptions(facts: list[Any] | None) -> None:
    global_assumptions.clear()
    global_assumptions.update(facts or ())


def _reduce(value: Any) -> Any:
    is_core = type(value).__module__.startswith("sympy.core")
    return (_unevaluated, (type(value), value.args)) if is_core else NotImplemented


@registry.stored_in("dots._values.foreign")
def _unevaluated(kind: Any, args: tuple[Any, ...]) -> Any:
    return kind(*args, evaluate=False) if kind.__name__ == "Pow" else kind._from_args(args)


for _name in ("Add", "Mul", "Pow"):
    registry.register(f"sympy.{_name}", key=lambda _: NotImplemented, reduce=_reduce)
registry.class_noise.update({"_prop_handler", "default_assumptions", "_explicit_class_assumptions"})
register_setting(
    "SymPy's assumptions", lambda: sorted(global_assumptions, key=str), _put_assumptions, "sympy"
)
register_attributes(
    "SymPy's evaluation", global_parameters, " ".join(_USUAL), "sympy", _USUAL, per_os_thread=True
)
registry.carries(
    "sympy", r"(.*\.)?(evaluate|distribute|assuming|global_assumptions\..*|init_printing)"
)
