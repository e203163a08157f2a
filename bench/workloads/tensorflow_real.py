"""Models from keras-hub, with random weights. They need the `models` extra."""

import keras_hub
import numpy as np
import tensorflow as tf

from bench.workloads import Arguments, Workload

VOCABULARY, LENGTH = 1000, 32
SIZES = {"num_layers": 12, "num_heads": 4, "hidden_dim": 128, "intermediate_dim": 512}


def _tokens(seed: int) -> dict[str, tf.Tensor]:
    tokens = np.random.default_rng(seed).integers(1, VOCABULARY, (2, LENGTH), np.int32)
    padding = np.arange(LENGTH) < np.array([[LENGTH], [LENGTH - 5]])
    return {"token_ids": tf.constant(tokens), "padding_mask": tf.constant(padding, tf.int32)}


def gpt2(n: int) -> Workload:
    """GPT-2's backbone at its usual depth, and narrower. Ignores `n`."""
    return keras_hub.models.GPT2Backbone(VOCABULARY, **SIZES), lambda seed: (_tokens(seed),)


def bert(n: int) -> Workload:
    """BERT's backbone at its usual depth, and narrower. Ignores `n`."""

    def arguments(seed: int) -> Arguments:
        return (_tokens(seed) | {"segment_ids": tf.zeros((2, LENGTH), tf.int32)},)

    return keras_hub.models.BertBackbone(VOCABULARY, **SIZES), arguments


REAL = (gpt2, bert)
