"""Models from MindCV, with random weights. They need the `models` extra."""

import numpy as np
from mindcv import models
from mindspore import Tensor

from bench.workloads import MakeArguments, Workload


def _images(size: int) -> MakeArguments:
    def arguments(seed: int) -> tuple[Tensor]:
        return (Tensor(np.random.default_rng(seed).random((2, 3, size, size), np.float32)),)

    return arguments


def vit(n: int) -> Workload:
    """A vision transformer at its usual depth, and narrower. Ignores `n`."""
    model = models.vit.VisionTransformer(64, 8, embed_dim=128, depth=12, num_heads=4)
    return model, _images(64)


def resnet101(n: int) -> Workload:
    """Four stages, the third of which has 23 blocks. Ignores `n`."""
    return models.resnet101(), _images(64)


REAL = (vit, resnet101)
