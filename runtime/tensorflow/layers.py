"""What Keras layers and optimizers do when they are called."""

from __future__ import annotations

import inspect
import sys
from typing import Any

from transpile.runtime.backends import Layer
from transpile.runtime.guards import is_library, unwrap

_SIMPLE = (bool, int, float, str, type(None))


def layer(value: Any) -> Layer | None:
    keras: Any = sys.modules.get("keras")
    if keras is None:
        return None
    if isinstance(value, keras.optimizers.Optimizer | keras.metrics.Metric | keras.losses.Loss):
        if is_library(type(value)):
            found = Layer(_name(type(value)), watched=_settings(value))
            if not isinstance(value, keras.losses.Loss):
                found.effects.append(("state", "{} updates state"))
                found.weights = list(value.variables)
            return found
    if not isinstance(value, keras.layers.Layer):
        return None
    cls = next(base for base in type(value).__mro__ if "call" in vars(base))
    forward = unwrap(vars(cls)["call"])
    found = Layer(_name(cls), watched=["built", "_trainable"])
    if not value.built:
        found.effects.append(("python", "{} creates its weights on its first call"))
    if getattr(value, "mask_zero", False) or isinstance(value, keras.layers.Masking):
        found.effects.append(("python", "{} hands a Keras mask on, which a rewrite would lose"))
    if value.activity_regularizer is not None:
        found.effects.append(("python", "{} adds a loss to the layer"))
    if not is_library(cls):
        plain = (
            value.dtype_policy.name == "float32"
            and type(value).__call__ is keras.layers.Layer.__call__
        )
        found.own = [name for name in vars(value) if name[0] != "_"]
        found.forward, found.via = forward, "keras" if plain else "opaque"
        return found
    found.watched += _settings(value)
    found.watched += [name for name in ("_layers", "activation") if name in vars(value)]
    found.weights = list(value.variables)
    found.chain = isinstance(value, keras.Sequential)
    found.children = [one for one in value._layers if not isinstance(one, keras.layers.InputLayer)]
    functions = (getattr(value, name, None) for name in ("activation", "function"))
    found.children += [one for one in functions if callable(one)]
    _add_behaviour(keras, value, found)
    return found


def _settings(value: Any) -> list[str]:
    return [name for name, held in vars(value).items() if type(held) in _SIMPLE and name[0] != "_"]


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _add_behaviour(keras: Any, value: Any, found: Layer) -> None:
    rates = [getattr(value, name, 0) for name in ("rate", "dropout", "recurrent_dropout", "stddev")]
    if ".preprocessing." in found.name and hasattr(value, "generator"):
        found.effects.append(("python", "{} keeps its random state in Python"))
    elif any(type(rate) in (int, float) and rate for rate in rates) or "Random" in found.name:
        found.effects.append(("random", "{} draws random numbers in training mode"))
    if isinstance(value, keras.layers.BatchNormalization) and value.trainable:
        found.effects.append(("state", "{} updates its statistics in training mode"))
    if getattr(value, "stateful", False):
        found.effects.append(("python", "{} keeps state between calls"))
    if isinstance(value, keras.layers.Embedding):
        found.effects.append(("partial", "{} fails for some values"))
    mode = inspect.signature(value.call).parameters.get("training")
    found.settings["training"] = mode is not None and mode.default is True
    found.settings["dtype"] = sys.modules["tensorflow"].as_dtype(value.compute_dtype)
    if type(value) is keras.layers.Dense and is_library(value.activation):
        found.settings["units"] = value.units
    if isinstance(value, keras.layers.Softmax):
        found.settings["axis"] = value.axis
