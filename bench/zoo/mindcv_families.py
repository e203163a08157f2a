"""The smallest model of each MindCV family, at its own image size, with random weights."""

import inspect
import re

import mindcv
import mindspore as ms
import numpy as np
from mindcv.models import registry

from bench.workloads import Arguments, Function

FRAMEWORK = "mindspore"

_SMALL = ("nano", "xxs", "xx_small", "tiny", "_ti", "small", "_s_", "_s$", "b0", "_t$")
"""Words in a model's name, from the smallest size up. Without one, the least depth decides."""
_SIZES = {"inceptionv3": 299, "inceptionv4": 299, "xception": 299, "cmt": 160}
_SIZES |= dict.fromkeys(("halonet", "mobilevit", "swintransformerv2", "edgenext"), 256)


def names() -> list[str]:
    return sorted(family for family, models in registry._module_to_models.items() if models)


def _size(model: str) -> tuple[int, list[int]]:
    words = (k for k, word in enumerate(_SMALL) if re.search(word, model))
    return next(words, len(_SMALL)), [*map(int, re.findall(r"\d+", model))]


def case(name: str) -> tuple[Function, Arguments]:
    model = min(sorted(registry._module_to_models[name]), key=_size)
    net = mindcv.create_model(model).set_train(False)
    size = _SIZES.get(name, 384 if "384" in model else 224)
    arguments = [ms.Tensor(np.random.default_rng(0).random((1, 3, size, size), np.float32))]
    if "mask" in inspect.signature(net.construct).parameters:  # of the patches that it hides
        arguments.append(ms.Tensor(np.arange((size // 16) ** 2)[None] % 4 > 0, ms.int32))

    def predict(*inputs: ms.Tensor) -> ms.Tensor:
        return net(*inputs)

    return predict, tuple(arguments)
