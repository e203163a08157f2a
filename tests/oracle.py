"""What it means for a rewritten function to equal the eager one, on either framework."""

import dataclasses
import functools
import importlib.util
import itertools
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

FRAMEWORKS = ("mindspore", "tensorflow")
RETRIES = 1
RETRIED = []
"""The text of each fault that was tried again."""

# Relative and absolute at once. Reassociating a few hundred operations stays well inside these.
TOLERANCES = {"bfloat16": 1e-1, "float16": 2e-2, "float32": 1e-4, "float64": 1e-8}
TOLERANCES |= {"complex64": 1e-4, "complex128": 1e-8}


def load(source, folder):
    """Import `source` from a new file in `folder`, since both jits read their source from disk."""
    name = f"program_{uuid.uuid4().hex}"
    path = Path(folder) / f"{name}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module


def tensor(framework, array):
    """A tensor with the dtype and shape of `array`, which shares no memory with it."""
    array = np.array(array)
    if framework == "mindspore":
        import mindspore as ms

        return ms.Tensor(array)
    import tensorflow as tf

    return tf.constant(array)


def framework_of(value):
    """The framework that `value` is a tensor or a variable of, or None."""
    ms, tf, keras = map(sys.modules.get, ("mindspore", "tensorflow", "keras"))
    if ms and isinstance(value, ms.Tensor):
        return "mindspore"
    if tf and isinstance(value, (tf.Tensor, tf.Variable)):
        return "tensorflow"
    if keras and isinstance(value, keras.Variable):
        return "tensorflow"
    return None


def to_numpy(value):
    """A copy of a tensor's values, which later writes to the tensor leave alone."""
    return np.array(value.asnumpy() if framework_of(value) == "mindspore" else value.numpy())


def map_leaves(function, value):
    """Rebuild the containers of `value` around `function` of everything else."""
    if isinstance(value, Mapping):
        rebuilt = value.copy()
        rebuilt.update({key: map_leaves(function, item) for key, item in value.items()})
        return rebuilt
    if isinstance(value, (list, tuple)):
        items = [map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if _is_record(value):
        return dataclasses.replace(value, **map_leaves(function, _fields(value)))
    return function(value)


def leaves(value):
    """Everything in `value` that is not a container, in a fixed order."""
    found = []
    map_leaves(found.append, value)
    return found


def assert_same(actual, expected, path="result", slack=1):
    """Fail, naming the place, unless the two agree in structure, types and values.

    `slack` multiplies the tolerance of every float dtype.
    """
    kind, expected_kind = _kind(actual), _kind(expected)
    assert kind == expected_kind, f"{path}: type is {kind}, expected {expected_kind}"
    if framework_of(expected):
        _assert_same_array(to_numpy(actual), to_numpy(expected), path, slack)
    elif isinstance(expected, (np.ndarray, np.generic, float)):
        _assert_same_array(np.asarray(actual), np.asarray(expected), path, slack)
    elif isinstance(expected, Mapping):
        keys, expected_keys = list(actual), list(expected)
        assert keys == expected_keys, f"{path}: keys are {keys}, expected {expected_keys}"
        for key in keys:
            assert_same(actual[key], expected[key], f"{path}[{key!r}]", slack)
    elif isinstance(expected, (list, tuple)):
        count, expected_count = len(actual), len(expected)
        assert count == expected_count, f"{path}: length is {count}, expected {expected_count}"
        for index, pair in enumerate(zip(actual, expected)):
            assert_same(*pair, f"{path}[{index}]", slack)
    elif _is_record(expected):
        assert_same(_fields(actual), _fields(expected), path, slack)
    else:
        assert actual == expected, f"{path}: value is {actual!r}, expected {expected!r}"


def gradients(framework, function, args):
    """The gradients of a weighted sum of all float outputs, one per float tensor in `args`.

    They come as a flat list in the order of `leaves(args)`, with zeros in place of None.
    """
    inputs = [leaf for leaf in leaves(args) if is_float_tensor(leaf)]
    if not inputs:
        return []
    differentiate = _mindspore_gradients if framework == "mindspore" else _tensorflow_gradients
    found = despite_backend_fault(lambda: differentiate(function, args, inputs))
    return [
        tensor(framework, np.zeros_like(to_numpy(leaf))) if gradient is None else gradient
        for leaf, gradient in zip(inputs, found, strict=True)
    ]


@functools.cache
def settle_softmax():
    """Make eager MindSpore's gradient of a softmax right until its next error.

    It keeps the code of the first such gradient for each dtype and rank. Over an axis of length 1
    that code leaves out a sum, and is wrong for every longer axis. So a longer one goes first.
    """
    import mindspore as ms

    for dtype, rank in itertools.product(("float16", "float32", "float64"), range(1, 5)):
        x = tensor("mindspore", np.zeros((2,) * rank, dtype))
        to_numpy(ms.grad(lambda x: ms.ops.softmax(x, -1))(x))


def despite_backend_fault(differentiate):
    """Try again after the race in MindSpore that docs/differences.md describes."""
    texts = ("find device context", "find top cell", "pointer[actor] is null")
    for attempt in itertools.count():
        try:
            return differentiate()
        except Exception as error:
            settle_softmax.cache_clear()  # any error makes MindSpore forget its gradients
            if attempt == RETRIES or not any(text in str(error) for text in texts):
                raise
            RETRIED.append(str(error))


def _mindspore_gradients(function, args, inputs):
    import mindspore as ms

    settle_softmax()

    def loss(*inputs):
        fed = iter(inputs)
        call = map_leaves(lambda leaf: next(fed) if is_float_tensor(leaf) else leaf, args)
        total = ms.Tensor(0.0, ms.float64)
        for output, weight in _weighted_outputs("mindspore", function(*call)):
            total = total + (output.astype(ms.float64) * weight).sum()
        return total

    found = ms.grad(loss, grad_position=tuple(range(len(inputs))))(*inputs)
    return found if isinstance(found, (list, tuple)) else [found]


def _tensorflow_gradients(function, args, inputs):
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(inputs)
        total = tf.constant(0.0, tf.float64)
        for output, weight in _weighted_outputs("tensorflow", function(*args)):
            total += tf.reduce_sum(tf.cast(output, tf.float64) * weight)
    found = tape.gradient(total, inputs)
    return [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in found]


def _weighted_outputs(framework, result):
    """Pair each float output with weights that all differ, so that a permutation shows."""
    start = 0
    for output in filter(is_float_tensor, leaves(result)):
        shape = tuple(output.shape)
        size = int(np.prod(shape))
        if size:
            weight = 0.75 + 0.5 * np.cos(np.arange(start, start + size))
            yield output, tensor(framework, weight.reshape(shape))
        start += size


def _assert_same_array(actual, expected, path, slack):
    assert actual.dtype == expected.dtype, (
        f"{path}: dtype is {actual.dtype}, expected {expected.dtype}"
    )
    assert actual.shape == expected.shape, (
        f"{path}: shape is {actual.shape}, expected {expected.shape}"
    )
    if expected.dtype.name in TOLERANCES:
        tolerance = TOLERANCES[expected.dtype.name] * slack
        wide = (
            one.astype(np.complex128 if one.dtype.kind == "c" else np.float64)
            for one in (actual, expected)
        )
        same = np.isclose(*wide, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        same = actual == expected
    assert np.all(same), f"{path}: values differ\nactual:\n{actual}\nexpected:\n{expected}"


def _kind(value):
    """A type's name, not the type: a transpiled module defines its own copy of each class."""
    framework = framework_of(value)
    return f"{framework} tensor" if framework else type(value).__qualname__


def is_float_tensor(value):
    return framework_of(value) is not None and "float" in str(value.dtype).lower()


def _is_record(value):
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fields(record):
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
