"""Numbers with uncertainties, whose pickles list their attributes in the order of a set."""

from dots._keys.registry import register

register("uncertainties.AffineScalarFunc", state=lambda _, state: dict(sorted(state.items())))
