"""Keras's models, layers, metrics and optimisers, whose pickles are archives with a date."""

from typing import Any

import keras

from dots._keys.registry import carries, register


def _key(thing: Any) -> object:
    owners = [thing, getattr(thing, "optimizer", None)]
    variables = [each for owner in owners for each in getattr(owner, "variables", ())]
    return keras.saving.serialize_keras_object(thing), [each.numpy() for each in variables]


register("keras.KerasSaveable", key=_key)
carries("keras", r"utils\.set_random_seed|(backend|utils)\.clear_session")
