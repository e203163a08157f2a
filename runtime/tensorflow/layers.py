"""What Keras layers and optimizers do when they are called."""

from __future__ import annotations

import functools
import sys
from collections.abc import Hashable
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable

from transpile.runtime import signature
from transpile.runtime.anchors import KEPT
from transpile.runtime.backends import Anatomy, Layer
from transpile.runtime.functions import is_library, unwrap
from transpile.runtime.reach import settings_of

_BOOKKEEPING = frozenset(
    f"""
    _tracker _tracked _lock _auto_config _auto_config_error_args build quantize _called
    _build_shapes_dict _saved_model_inputs_spec _saved_model_arg_spec _inbound_nodes _outbound_nodes
    _call_signature call_signature_parameters _call_has_context_arg _losses _loss_ids
    _losses_override _functional _input_tensor _self_setattr_tracking _self_update_uid
    _self_unconditional_checkpoint_dependencies _self_unconditional_dependency_names
    _self_unconditional_deferred_dependencies _self_name_based_restores
    _self_saveable_object_factories {KEPT}
    """.split()
)
_PARTS = ("_layers", "_dtype_policy", "activation", "function")
_LABELS = frozenset(
    "name _path _parent_path seed _initial_seed kernel_initializer bias_initializer"
    " gamma_initializer beta_initializer".split()
)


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
            if not getattr(value, "built", True):
                found.effects.append(("python", "{} creates its weights on its first call"))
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
    found.watched += [name for name in _PARTS if name in vars(value)]
    found.weights = list(value.variables)
    found.chain = isinstance(value, keras.Sequential)
    found.children = [one for one in value._layers if not isinstance(one, keras.layers.InputLayer)]
    functions = (getattr(value, name, None) for name in ("activation", "function"))
    found.children += [one for one in functions if callable(one)]
    _add_behaviour(keras, value, found)
    return found


def sublayers(value: Any) -> list[Any]:
    keras: Any = sys.modules.get("keras")
    return list(value._layers) if keras and isinstance(value, keras.layers.Layer) else []


def anatomy(value: Any) -> Anatomy | None:
    return _anatomy(value.__class__) if "keras" in sys.modules else None


@functools.lru_cache(maxsize=1024)
def _anatomy(cls: Any) -> Anatomy | None:
    keras: Any = sys.modules["keras"]
    if issubclass(cls, keras.initializers.Initializer | keras.random.SeedGenerator):
        return Anatomy(labels=_LABELS | {"_init_seed"})
    if not issubclass(cls, keras.layers.Layer):
        return None
    bases = keras.Model.__mro__
    direct = all(base in bases or not is_library(base) for base in cls.__mro__)
    read = frozenset(vars(keras.layers.Layer(name="bare")))
    return Anatomy(_BOOKKEEPING, _LABELS, read if direct else None)


def variable(weight: Any) -> Any:
    """TensorFlow's own variable, for that or Keras'."""
    return weight if isinstance(weight, tf.Variable) else weight._value


def weight_key(weight: Any) -> Any:
    own = variable(weight)
    if type(own) is not ResourceVariable:  # a distributed one has a handle on each device
        return None
    casts = getattr(weight, "_autocast", None)
    return type(weight), tuple(own.shape), own.dtype, own.trainable, own.device, casts


def has_mask(tensor: Any) -> bool:
    return getattr(tensor, "_keras_mask", None) is not None


def _global(name: str) -> Any:
    state: Any = sys.modules.get("keras.src.backend.common.global_state")
    return state and state.get_global_attribute(name)


def training() -> bool:
    """Whether a Keras call around this one is in training mode."""
    return bool(getattr(_global("current_call_ctx"), "training", False))


def call_context() -> Hashable:
    """What a Keras call around this one hands down, besides the arguments."""
    handed = dict(getattr(_global("current_call_ctx"), "__dict__", {}), entry_layer=None)
    return signature.flatten(handed, []), getattr(_global("autocast_scope"), "dtype", None)


def _settings(value: Any) -> list[str]:
    return settings_of(value, _BOOKKEEPING, "call", "update_state", "update_step")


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
    mode = value._call_signature.parameters.get("training")
    found.settings["training"] = mode is not None and mode.default is True
    found.settings["dtype"] = tf.as_dtype(value.compute_dtype)
    if type(value) is keras.layers.Dense and is_library(value.activation):
        found.settings["units"] = value.units
    if isinstance(value, keras.layers.Softmax):
        found.settings["axis"] = value.axis
