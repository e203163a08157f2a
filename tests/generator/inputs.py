"""Turns a program's description of its arguments into values."""

import numpy as np

from tests import oracle


class Inputs:
    """Equal seeds give equal values in new objects, so no run sees another's writes."""

    def __init__(self, program, seed):
        self.program = program
        self.random = np.random.default_rng([program.seed, seed])

    def names(self, module):
        """The scope in which the program's `arguments`, `effects` and `change` run."""
        makers = (self.array, self.tensor, self.tensors, self.variable, self.indices, self.number)
        return {**vars(module), **{maker.__name__: maker for maker in makers}, "module": module}

    def array(self, *shape, dtype=None):
        dtype = dtype or self.program.dtype
        if dtype == "int32":
            return np.array(self.random.integers(-4, 5, shape), dtype)
        values = np.array(self.random.uniform(-1.25, 1.25, shape), dtype)
        if self.program.special and values.size and self.random.random() < 0.4:
            place = self.random.integers(values.size)
            values.flat[place] = self.random.choice([np.nan, np.inf, -np.inf])
        return values

    def tensor(self, *shape, dtype=None):
        return oracle.tensor(self.program.framework, self.array(*shape, dtype=dtype))

    def tensors(self, count, *shape):
        return [self.tensor(*shape) for _ in range(count)]

    def variable(self, *shape):
        """Something that item assignment can write to."""
        if self.program.framework == "mindspore":
            return self.tensor(*shape)
        import tensorflow as tf

        return tf.Variable(self.array(*shape))

    def indices(self, count, limit):
        values = self.random.integers(0, limit, count).astype(np.int32)
        return oracle.tensor(self.program.framework, values)

    def number(self):
        """A Python number that every dtype holds exactly."""
        value = int(self.random.integers(1, 8))
        return value if self.program.dtype == "int32" else value / 8
