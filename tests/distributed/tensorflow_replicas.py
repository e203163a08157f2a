"""Runs each case with and without `auto_graph`, under a strategy, and writes what it saw as JSON.

Usage: tensorflow_replicas.py OUTPUT CASE...    With TF_CONFIG set, it is one worker of a cluster.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from tests import oracle
from transpile import FallbackWarning, auto_graph, transpile_source

if "TF_CONFIG" in os.environ:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
else:
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

DATA = np.random.default_rng(0).standard_normal((2, 8, 6, 4)).astype(np.float32)
"""Other sequences for each replica."""
X = strategy.experimental_distribute_values_from_function(
    lambda context: tf.constant(DATA[context.replica_id_in_sync_group])
)
REPORTS = []
SUMMED = """
import tensorflow as tf

def summed(x: tf.Tensor, count: tf.Variable):
    total = tf.zeros_like(x[0])
    for k in range(8):
        total = tf.tanh(total + x[k])
        count.assign_add(tf.reduce_sum(total))
    return total
"""


def recurrence(dense, x):
    state = tf.zeros_like(x[:, 0])
    for t in range(6):
        state = tf.tanh(dense(x[:, t]) + state)
    return state


class Recurrent(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = keras.layers.Dense(4)

    def call(self, x):
        return recurrence(self.dense, x)


class Normed(Recurrent):
    def __init__(self):
        super().__init__()
        self.norm = keras.layers.BatchNormalization(momentum=0.5)

    def call(self, x):
        return self.norm(recurrence(self.dense, x))


class Block(keras.layers.Layer):
    def __init__(self, norm=keras.layers.Identity):
        super().__init__()
        self.up, self.down = keras.layers.Dense(8, "tanh"), keras.layers.Dense(4)
        self.norm = norm()

    def call(self, x):
        return x + self.down(self.norm(self.up(x)))


def blocks(decorate, norm=keras.layers.Identity):
    model, optimizer = build(lambda: keras.Sequential([Block(norm) for _ in range(4)]))

    @decorate
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x, training=True) ** 2)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        return loss

    return run(step, graph=True, times=3), weights(model)


def normed_blocks(decorate):
    return blocks(decorate, keras.layers.BatchNormalization)


def blocks_that_wait(decorate):
    return blocks(decorate, lambda: keras.layers.BatchNormalization(synchronized=True))


def blocks_in_eager_replicas(decorate):
    model, _ = build(lambda: keras.Sequential([Block() for _ in range(4)]))

    @decorate
    def predict(x):
        return model(x)

    def slopes(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(predict(x) ** 2)
        return tape.gradient(loss, model.trainable_variables)

    return run(slopes, graph=False), run(predict, graph=False)


def build(kind=Recurrent):
    keras.utils.set_random_seed(0)
    with strategy.scope():
        model, optimizer = kind(), keras.optimizers.Adam(0.05)
        model(DATA[0])
        optimizer.build(model.trainable_variables)
    return model, optimizer


def run(function, *, graph, told=None, times=1):
    """Each replica's result. `told` is the function to report on, as a replica sees it."""

    def replica(x):
        result = function(x)
        if hasattr(told or function, "explain"):
            REPORTS.append((told or function).explain(x))
        return result

    def everywhere():
        return strategy.experimental_local_results(strategy.run(replica, (X,)))

    call = tf.function(everywhere) if graph else everywhere
    return [call() for _ in range(times)]


def weights(model):
    return [strategy.experimental_local_results(one.value) for one in model.weights]


def train(decorate, graph):
    model, optimizer = build()

    @decorate
    def step(x):
        with tf.GradientTape() as tape:
            state = recurrence(model.dense, x)
            loss = tf.nn.compute_average_loss(tf.reduce_sum((state - 0.5) ** 2, 1))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        return loss

    return run(step, graph=graph, times=3), weights(model)


def step_in_a_graph(decorate):
    return train(decorate, graph=True)


def eager_step(decorate):
    return train(decorate, graph=False)


def eager_step_around_a_model(decorate):
    model, optimizer = build()
    decorate(model)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(model(x) ** 2)
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables))
        return loss

    return run(step, graph=False, told=model.call, times=3), weights(model)


def fit(decorate):
    model, optimizer = build(Normed)
    with strategy.scope():
        decorate(model).compile(optimizer, "mse")
    x = DATA.reshape(16, 6, 4)
    model.fit(x, x[:, 0], batch_size=8, epochs=2, shuffle=False, verbose=0)
    if hasattr(model.call, "explain"):
        assert model.call.cache_info().compiles and not model.call.cache_info().eager_calls
    run(model, graph=True, told=model.call)
    return weights(model)


def own_number(decorate):
    @decorate
    def shifted(x):
        number = tf.distribute.get_replica_context().replica_id_in_sync_group
        return tf.stack([tf.tanh(row) for row in tf.unstack(x)]) + tf.cast(number, tf.float32)

    return run(shifted, graph=False, times=2)


def collective_in_a_loop(decorate):
    @decorate
    def summed(x):
        context = tf.distribute.get_replica_context()
        before = tf.stack([tf.tanh(x[k]) for k in range(8)])
        shared = tf.stack([context.all_reduce("sum", before[k]) for k in range(8)])
        return tf.stack([context.all_reduce("mean", shared[k] * x[k]) for k in range(8)])

    return run(summed, graph=True)


def collective_in_a_file(decorate):
    """Updating a mirrored variable is a collective, which the source alone doesn't show."""
    result = transpile_source(SUMMED)
    assert [site.strategy for site in result.sites] == ["scan"], result
    module = oracle.load(result.code if decorate is auto_graph else SUMMED, Path.cwd())
    with strategy.scope():
        count = tf.Variable(0.0, aggregation=tf.VariableAggregation.SUM)
    return run(lambda x: module.summed(x, count), graph=True), count.numpy()


def collective_in_a_branch(decorate):
    @decorate
    def guarded(x):
        context = tf.distribute.get_replica_context()
        if tf.reduce_max(x) > 0:
            x = context.all_reduce("sum", x)
        return x

    return run(guarded, graph=False)


def run_inside(decorate):
    """The replicas' threads build graphs while the thread that started them is decorated too."""

    @decorate
    def inner(x):
        return tf.stack([tf.tanh(x[k]) for k in range(8)])

    @decorate
    def outer(x):
        return tf.distribute.get_strategy().run(inner, (x,))

    with strategy.scope():
        return strategy.experimental_local_results(outer(tf.constant(DATA[0])))


def numbers(result):
    return [number for one in tf.nest.flatten(result) for number in np.ravel(one).tolist()]


def observe(case):
    expected = numbers(case(lambda target: target))
    REPORTS.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actual = numbers(case(auto_graph))
    return {
        "expected": expected,
        "actual": actual,
        "warnings": [str(one.message) for one in caught if one.category is FallbackWarning],
        "sites": [site.strategy for report in REPORTS[-1:] for site in report.sites],
        "report": str(REPORTS[-1]) if REPORTS else "",
    }


if __name__ == "__main__":
    seen = {name: observe(globals()[name]) for name in sys.argv[2:]}
    Path(sys.argv[1]).write_text(json.dumps(seen))
