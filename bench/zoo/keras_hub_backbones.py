"""Every KerasHub backbone, with small sizes that are chosen by the names of its arguments."""

import inspect
import re
from typing import Any

import keras_hub
import numpy as np
import tensorflow as tf

from bench.workloads import Arguments, Function

FRAMEWORK = "tensorflow"

_LAYERS = 4
_BY_NAME: dict[str, Any] = {
    r".*vocab.*": 64,
    r".*(key_value_heads)": 2,
    r".*num_(\w+_)?heads|.*attention_heads|num_heads": 2,
    r".*layer_types": ["full_attention"] * _LAYERS,
    r"rope_layer_enabled_list": [True] * _LAYERS,
    r".*num_(\w+_)?layers(_enc|_dec)?": _LAYERS,
    r".*(head_dim|head_size)": 8,
    r".*(intermediate|mlp)_(dim|size)": 32,
    r".*(hidden|embed|embedding|filter|projection)_(dim|size|filters)": 16,
    r"num_experts|num_frames": 4,
    r"top_k|num_classes": 2,
    r".*patch_size": 8,
    r"image_size": 32,
    r"image_shape": (32, 32, 3),
    r".*_bias": False,
    r".*dropout|max_drop_path_rate": 0.0,
    r".*epsilon": 1e-5,
    r"max_position_embeddings|sliding_window": 32,
    r"rope_theta": 10000.0,
    r"partial_rotary_factor": 1.0,
    r"stackwise_num_(repeats|blocks)|.*_depths?|depths": [2, 2],
    r"stackwise_num_filters": [64, 16],
    r"(stackwise|layerwise)_(num_)?strides": [1, 2],
}
_EFFICIENT_NET: dict[str, Any] = {
    "kernel_sizes": [3],
    "num_repeats": [3],
    "input_filters": [8],
    "strides": [1],
}
_EFFICIENT_NET |= {"output_filters": [8], "expansion_ratios": [2], "squeeze_and_excite_ratios": [0]}
_EFFICIENT_NET |= {"block_types": ["v1"], "width_coefficients": [1], "depth_coefficients": [1]}
_OWN: dict[str, dict[str, Any]] = {
    "CSPNet": {"stem_filters": 64, "stem_kernel_size": 3, "stem_strides": 1}
    | {"block_type": "dark_block", "stage_type": "csp", "expand_ratio": 2},
    "EfficientNet": {f"stackwise_{name}": value for name, value in _EFFICIENT_NET.items()},
    "DeepLabV3": {"spatial_pyramid_pooling_key": "P3", "upsampling_size": 2}
    | {"dilation_rates": [2, 4]},
    "MiT": {"num_layers": 2, "layerwise_num_heads": [1, 2], "layerwise_sr_ratios": [2, 1]}
    | {"layerwise_patch_sizes": [3, 3], "hidden_dims": [8, 16]},
    "ResNet": {"input_conv_filters": [64], "input_conv_kernel_sizes": [3]}
    | {"block_type": "basic_block"},
    "RetinaNet": {"min_level": 2, "max_level": 3, "use_p5": False},
    "SwinTransformer": {"num_heads": [2, 2], "window_size": 4},
    "ViTDet": {"global_attention_layer_indices": [1], "patch_size": 8, "window_size": 2},
    "Xception": {"stackwise_conv_filters": [[8, 8], [16, 16], [16, 16]]}
    | {"stackwise_pooling": [False, True, False]},
}
"""The arguments whose names don't tell what they need."""


def names() -> list[str]:
    found = (name.removesuffix("Backbone") for name in dir(keras_hub.models) if "Backbone" in name)
    return [name for name in found if name not in ("", "FeaturePyramid") and not _missing(name)]


def _required(name: str) -> list[str]:
    cls = getattr(keras_hub.models, name + "Backbone")
    listed = [*inspect.signature(cls.__init__).parameters.values()][1:]
    plain = (one for one in listed if one.kind == one.POSITIONAL_OR_KEYWORD)
    return [one.name for one in plain if one.default is one.empty or one.name == "image_shape"]


def _missing(name: str) -> list[str]:
    """A backbone that needs a preset's own tables or sub-models is left out."""
    given = {"image_encoder", *_OWN.get(name, ())}
    return [one for one in _required(name) if one not in given and _usual(one) is None]


def _usual(argument: str) -> Any:
    return next((v for pattern, v in _BY_NAME.items() if re.fullmatch(pattern, argument)), None)


def _backbone(name: str) -> Any:
    arguments = {
        one: _backbone("MiT" if name == "SegFormer" else "ResNet")
        if one == "image_encoder"
        else _usual(one)
        for one in _required(name)
    }
    return getattr(keras_hub.models, name + "Backbone")(**arguments | _OWN.get(name, {}))


def _example(name: str, spec: Any) -> tf.Tensor:
    shape = (2, *(size or 32 for size in spec.shape[1:]))
    rng = np.random.default_rng(0)
    if "mask" in name:
        return tf.ones(shape, spec.dtype)
    if "input_values" in name:  # of a sound, which is shortened some hundred times
        return tf.constant(rng.random((2, 2048, 1), np.float32))
    if "token" in name:
        return tf.cast(rng.integers(1, 8, shape), spec.dtype)
    return tf.cast(rng.random(shape), spec.dtype)


def case(name: str) -> tuple[Function, Arguments]:
    model = _backbone(name)

    def predict(x: Any) -> Any:
        return model(x, training=False)

    if not isinstance(model.input, dict):
        return predict, (_example("", model.input),)
    return predict, ({key: _example(key, spec) for key, spec in model.input.items()},)
