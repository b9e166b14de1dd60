"""Flax's frozen dicts, whose pickles would sort their keys."""

from dots._keys.registry import register

register("flax.FrozenDict", reduce=lambda x: (type(x), (x._dict,)))
