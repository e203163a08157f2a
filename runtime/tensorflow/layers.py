"""What Keras layers and optimizers do when they are called."""

from __future__ import annotations

import functools
import numbers
import sys
from collections.abc import Hashable
from typing import Any

import tensorflow as tf

from transpile.runtime.backends import Anatomy, Layer, LayerEffect
from transpile.runtime.objects import signature
from transpile.runtime.objects.functions import is_library, jit_options, names_behind, unwrap
from transpile.runtime.objects.ownership import KEPT
from transpile.runtime.objects.scan import settings_of
from transpile.runtime.tensorflow import segments
from transpile.runtime.tensorflow._internals import ResourceVariable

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
IDLE = _BOOKKEEPING | frozenset(
    """
    name _name _path _parent_path _nodes _nodes_by_depth _operations _operations_by_depth _inputs
    _outputs _inputs_struct _outputs_struct _input_spec _manual_input_spec _keras_history
    train_function test_function predict_function history stop_training stop_evaluating
    stop_predicting _initial_step _initial_epoch _eval_epoch_iterator _compile_config
    _distribute_strategy _distribution_strategy _trainable_variables_indices _initial_seed
    _call_context_args _dropout_mask _recurrent_dropout_mask backend _jit_compile
    _run_eagerly _exclude_from_weight_decay_cache
    """.split()
)
_LEGACY_BOOKKEEPING = frozenset(
    "_thread_local _metrics_lock _inbound_nodes_value _outbound_nodes_value _build_input_shape"
    " _saved_model_inputs_spec _obj_reference_counts_dict _updates _auto_get_config".split()
)
_UNBUILT = LayerEffect("python", "{} creates its weights on its first call", "unbuilt")
_LABELS = frozenset(
    "name _path _parent_path seed _initial_seed kernel_initializer bias_initializer"
    " gamma_initializer beta_initializer".split()
)


def layer(value: Any) -> Layer | None:
    keras: Any = sys.modules.get("keras")
    if keras is None:
        return None
    if isinstance(value, keras.optimizers.Optimizer | keras.metrics.Metric | keras.losses.Loss):
        return _helper(keras, value)
    if not isinstance(value, keras.layers.Layer):
        return None
    cls = next(base for base in type(value).__mro__ if "call" in vars(base))
    found = Layer(_name(cls), watched=settings(value))
    if not value.built:
        found.effects.append(_UNBUILT)
    masks = getattr(value, "mask_zero", False) or isinstance(value, keras.layers.Masking)
    if masks or not is_library(type(value).compute_mask):
        found.effects.append(LayerEffect("mask", "{} hands a Keras mask on"))
    if value.activity_regularizer is not None or "add_loss" in names_behind(
        value.__class__, "call"
    ):
        found.effects.append(LayerEffect("loss", "{} adds a loss to a layer"))
    if not is_library(cls):
        plain = (
            value.dtype_policy.name == "float32"
            and type(value).__call__ is keras.layers.Layer.__call__
            and not jit_options(vars(cls)["call"])
        )
        found.own = [name for name in vars(value) if name[0] != "_"]
        found.forward, found.via = unwrap(vars(cls)["call"]), "keras" if plain else "opaque"
        return found
    found.weights = [*value._trainable_variables, *value._non_trainable_variables]
    found.chain = isinstance(value, keras.Sequential)
    found.children = [one for one in value._layers if not isinstance(one, keras.layers.InputLayer)]
    functions = (getattr(value, name, None) for name in ("activation", "function"))
    found.children += [one for one in functions if callable(one)]
    _add_behaviour(keras, value, found)
    return found


def _helper(keras: Any, value: Any) -> Layer:
    """Describe an optimizer, a metric or a loss.

    Keras calls the methods of a subclass, unanalysed.
    """
    base = next(filter(is_library, type(value).__mro__))
    found = Layer(_name(base), watched=settings(value))
    if not isinstance(value, keras.losses.Loss):
        found.effects.append(LayerEffect("state", "{} updates state", "update"))
        found.weights = list(value.variables)
    if base is not type(value):
        found.effects.append(LayerEffect("state", "{} may have effects", "framework"))
    if isinstance(value, keras.optimizers.Optimizer) and not value.built:
        found.effects.append(_UNBUILT)
    return found


def is_legacy(value: Any) -> bool:
    """Whether it is an object of Keras 2, which is traced as plain jit traces it."""
    return any(base.__module__.startswith("tf_keras") for base in value.__class__.__mro__)


def settings(value: Any) -> list[str]:
    cls = value.__class__
    if is_legacy(value):
        return [name for name in settings_of(value, IDLE) if name not in _LEGACY_BOOKKEEPING]
    if not any(base.__module__.startswith("keras") for base in cls.__mro__):
        return []
    if signature.kind_of(value) == signature.VARIABLE:
        return ["_trainable", "_constraint", "_regularizer", "_overwrite_with_gradient"]
    return [name for name in settings_of(value, IDLE) if not name.endswith("_initializer")]


def sublayers(value: Any) -> list[Any]:
    """Return the layers that a layer holds. Those of a functional model come in segments."""
    keras: Any = sys.modules.get("keras")
    if isinstance(value, segments.Segment):
        return value.layers()
    if keras and isinstance(value, keras.Model) and hasattr(value, "_nodes_by_depth"):
        called = set(map(id, value._operations))
        return segments.parts(value) + [one for one in value._layers if id(one) not in called]
    return list(value._layers) if keras and isinstance(value, keras.layers.Layer) else []


def anatomy(value: Any) -> Anatomy | None:
    return _anatomy(value.__class__) if "keras" in sys.modules else None


@functools.lru_cache(maxsize=1024)
def _anatomy(cls: Any) -> Anatomy | None:
    keras: Any = sys.modules["keras"]
    if issubclass(cls, keras.initializers.Initializer | keras.random.SeedGenerator):
        return Anatomy(labels=_LABELS | {"_init_seed"})
    if cls is segments.Segment:
        return Anatomy(segments.BOOKKEEPING)
    if not issubclass(cls, keras.layers.Layer):
        return Anatomy(_BOOKKEEPING, _LABELS) if issubclass(cls, keras.Operation) else None
    bases = keras.Model.__mro__
    direct = all(base in bases or not is_library(base) for base in cls.__mro__)
    read = frozenset(vars(keras.layers.Layer(name="bare")))
    return Anatomy(_BOOKKEEPING, _LABELS, read if direct else None)


def variable(weight: Any) -> Any:
    """Return the `tf.Variable` behind a Keras variable, or the `tf.Variable` itself."""
    return weight if isinstance(weight, tf.Variable) else weight._value


def weight_key(weight: Any) -> Any:
    own = variable(weight)
    casts = getattr(weight, "_autocast", None)
    key = type(weight), type(own), tuple(own.shape), own.dtype, own.trainable, casts
    if type(own) is ResourceVariable:
        return *key, own.device
    # A distributed one has a handle on each device, and only a replica can tell which is meant.
    in_replica = tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context()
    if in_replica and type(own).__name__ in ("MirroredVariable", "SyncOnReadVariable"):
        return *key, own.aggregation, own.distribute_strategy
    return None


def has_losses(value: Any) -> bool:
    keras: Any = sys.modules.get("keras")
    return keras is not None and issubclass(type(value), keras.layers.Layer)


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


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _add_behaviour(keras: Any, value: Any, found: Layer) -> None:
    rates = [getattr(value, name, 0) for name in ("rate", "dropout", "recurrent_dropout", "stddev")]
    draws = any(isinstance(rate, numbers.Real) and rate for rate in rates) or "Random" in found.name
    if draws or (".preprocessing." in found.name and hasattr(value, "generator")):
        found.effects.append(LayerEffect("random", "{} draws random numbers in training mode"))
    if ".preprocessing." in found.name and hasattr(value, "generator"):
        found.effects.append(LayerEffect("python", "{} may draw in Python", "framework"))
    norm = isinstance(value, keras.layers.BatchNormalization) and value.trainable
    if norm or isinstance(value, keras.layers.SpectralNormalization):
        found.effects.append(LayerEffect("state", "{} updates state in training mode", "update"))
    if getattr(value, "stateful", False):
        found.effects.append(LayerEffect("python", "{} keeps state between calls", "framework"))
    if isinstance(value, keras.layers.Embedding):
        found.effects.append(LayerEffect("partial", "{} fails for some values"))
    mode = value._call_signature.parameters.get("training")
    found.settings["training"] = mode is not None and mode.default is True
    found.settings["dtype"] = tf.as_dtype(value.compute_dtype)
    if type(value) is keras.layers.Dense and is_library(value.activation):
        found.settings["units"] = value.units
    if isinstance(value, keras.layers.Softmax):
        found.settings["axis"] = value.axis
