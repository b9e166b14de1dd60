"""Keras's models, layers, metrics and optimisers, whose pickles are archives with a date.

An archive has only configurations and weights, so it loses `model.temperature = 2`. Such attributes
travel beside it, layer by layer, if they are plain data or arrays. Private ones are Keras's own,
unless a method of the user's subclass names them.

An archive also has only the names of custom classes and functions. So these travel beside it too,
and their code is in the key.
"""

import contextlib
import inspect
import pickle
import types
from typing import Any

import keras
import numpy as np

from dots._keys.registry import carries, register

_MADE_BY_KERAS = frozenset({"name", "built", "output_names"})


def _parts(thing: Any) -> list[Any]:
    layers = thing._flatten_layers() if isinstance(thing, keras.Layer) else [thing]
    return [each for each in layers if not isinstance(each, keras.layers.InputLayer)]


def _untracked(value: Any) -> Any:
    """Returns plain data without Keras's own containers, and raises TypeError for all else."""
    if isinstance(value, dict):
        return {name: _untracked(each) for name, each in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        return (list if isinstance(value, list) else tuple)(map(_untracked, value))
    if value is None or isinstance(value, int | float | str | bytes | np.generic | np.ndarray):
        return value
    raise TypeError


def _named_by_subclasses(kind: type) -> set[str]:
    own = [each for each in kind.__mro__ if each.__module__.partition(".")[0] != "keras"]
    members = (getattr(x, "fget", x) for each in own for x in vars(each).values())
    codes = [inspect.unwrap(x).__code__ for x in members if isinstance(x, types.FunctionType)]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return {name for code in codes for name in code.co_names}


def _attributes(part: Any) -> dict[str, Any]:
    found, named = {}, _named_by_subclasses(type(part))
    for name, value in sorted(vars(part).items()):
        if (name in named or not name.startswith("_")) and name not in _MADE_BY_KERAS:
            with contextlib.suppress(TypeError):
                found[name] = _untracked(value)
    return found


def _custom_objects(thing: Any, configuration: object) -> dict[str, Any]:
    """Finds the custom classes and functions that the configuration names."""
    names = {each for each in keras.tree.flatten(configuration) if isinstance(each, str)}
    compiled = getattr(getattr(thing, "_compile_config", None), "config", None)
    held = [x for part in _parts(thing) for x in (part, *vars(part).values())]
    found: dict[str, Any] = {}
    for value in [*held, *keras.tree.flatten(compiled)]:
        code = value if isinstance(value, types.FunctionType) else type(value)
        name = keras.saving.get_registered_name(code)
        is_custom = code.__module__.partition(".")[0] not in ("keras", "builtins")
        if is_custom and name in names and found.setdefault(name, code) is not code:
            raise TypeError(f"Keras cannot tell apart two classes or functions named {name}")
    registered = {name: keras.saving.get_registered_object(name) for name in names}
    return dict(sorted(({name: x for name, x in registered.items() if x} | found).items()))


def _key(thing: Any) -> object:
    owners = [thing, getattr(thing, "optimizer", None)]
    variables = [each.numpy() for owner in owners for each in getattr(owner, "variables", ())]
    attributes = [_attributes(each) for each in _parts(thing)]
    configuration = keras.saving.serialize_keras_object(thing)
    return configuration, variables, attributes, _custom_objects(thing, configuration)


def _reduce(thing: Any) -> Any:
    layers = [(type(each).__name__, _attributes(each)) for each in _parts(thing)]
    custom = _custom_objects(thing, keras.saving.serialize_keras_object(thing))
    return _load, (*thing.__reduce__(), layers, custom)


def _load(
    load: Any,
    arguments: tuple[Any, ...],
    layers: list[tuple[str, dict[str, Any]]],
    custom: dict[str, Any],
) -> Any:
    # Keras prefers its registry to a scope, and the registry may hold another version of the code.
    registry = keras.saving.get_custom_objects()
    hidden = {name: registry.pop(name) for name in custom if name in registry}
    try:
        with keras.saving.custom_object_scope(custom):
            parts = _parts(thing := load(*arguments))
    finally:
        registry.update(hidden)
    if [type(each).__name__ for each in parts] != [kind for kind, _ in layers]:
        raise TypeError(f"Keras loads {thing.name} with other layers than it has saved")
    for part, (_, attributes) in zip(parts, layers, strict=True):
        present = _attributes(part)
        for name, value in attributes.items():
            # Keras's own lists and dicts stay, as it may hold them elsewhere too.
            if name not in present or pickle.dumps(present[name]) != pickle.dumps(value):
                setattr(part, name, value)
    return thing


register("keras.KerasSaveable", key=_key, reduce=_reduce)
carries("keras", r"utils\.set_random_seed|(backend|utils)\.clear_session")
