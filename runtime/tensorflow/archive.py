"""Keep a TensorFlow graph on disk as a library of functions, which a later process runs untraced.

What the function captured are its last arguments, so the live variables take their places.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Set
from typing import Any

import tensorflow as tf

from transpile.runtime.backends import GraphSpec
from transpile.runtime.disk import values
from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.disk.key import Key
from transpile.runtime.disk.store import Record
from transpile.runtime.tensorflow import (
    calling,
    function_library,
    graphs,
    layers,
    shared_blocks,
    stored_gradients,
    tracing,
)
from transpile.runtime.tensorflow._internals import (
    FunctionDefLibrary,
    ResourceVariable,
    UnliftedInitializerVariable,
    eager_context,
    execute,
    framework_ops,
    pywrap_util_port,
    tf_config,
    variable_accessed,
)
from transpile.runtime.tensorflow.seeds import Seeds

HOOKS = frozenset(("call", "__tf_tensor__"))

_IDLE = frozenset(
    """
    train_function test_function predict_function history _nodes _initial_seed _inbound_nodes
    _outbound_nodes _tracker _auto_config _lock _distribute_strategy _distribution_strategy
    _trainable_variables_indices _compile_config _functional_layer_ids
    """.split()
)
"""What Keras' objects hold that tracing doesn't read, or that only repeats another attribute."""
_KERAS_SETTINGS = ("floatx", "epsilon", "image_data_format", "is_flash_attention_enabled")


def state(spec: GraphSpec) -> Any:
    scopes = ("stateless_scope", "symbolic_scope", "remat_scope_stack")
    if tf.distribute.has_strategy() or any(map(layers._global, scopes)):
        raise Uncacheable("it is called under a strategy, or in one of Keras' scopes")
    eager, keras = eager_context.context(), sys.modules.get("keras")
    return (
        (tf.__version__, tf.__git_version__, pywrap_util_port.IsMklEnabled(), _processor()),
        eager.config.SerializeToString(deterministic=True),
        (tuple(eager.devices()), eager.device_name, eager_context.global_seed()),
        tf.config.experimental.tensor_float_32_execution_enabled(),
        (tf_config.is_op_determinism_enabled(), tf.config.functions_run_eagerly()),
        (framework_ops._numpy_style_slicing, str(framework_ops.get_dtype_conversion_mode())),
        sorted(pair for pair in os.environ.items() if _steers(pair[0])),
        ([*map(_mask, spec.inputs)], [bool(one._losses) for one in spec.layers]),
        keras and (keras.__version__, str(layers.call_context())),
        keras and [getattr(keras.config, name)() for name in _KERAS_SETTINGS],
    )


def _mask(tensor: Any) -> Any:
    if not layers.has_mask(tensor):
        return None
    return tensor._keras_mask.shape.as_list(), tensor._keras_mask.dtype.name


def _steers(variable: str) -> bool:
    return variable.startswith(("TF_", "XLA_", "ONEDNN_")) and not variable.startswith("TF_CPP_")


def _processor() -> str:
    """Return the processor's features, since Grappler makes fused kernels that need them."""
    try:
        with open("/proc/cpuinfo") as file:
            return next((line for line in file if line.startswith(("flags", "Features"))), "")
    except OSError:
        return ""


def summary(value: Any) -> Any:
    if _is_variable(value):
        if value.constraint is not None:
            raise Uncacheable(f"the variable `{value.name}` has a constraint")
        return value.name, value.shape._dims, value.dtype._type_enum, value.trainable, value.device
    if isinstance(value, tf.Variable):
        raise Uncacheable(f"a `{type(value).__name__}` has no one handle")
    return repr(value) if isinstance(value, tf.DType | tf.TensorShape | tf.TensorSpec) else None


def is_transparent(value: Any) -> bool:
    return False


def is_idle(value: Any, name: str) -> bool:
    anatomy = layers.anatomy(value)
    if anatomy is not None and name in anatomy.bookkeeping:
        return True
    is_keras = any(base.__module__.startswith("keras.") for base in type(value).__mro__)
    return is_keras and (name in _IDLE or name.endswith("initializer") or name[:6] == "_self_")


def check_names(names: Set[str]) -> None:
    if "init_scope" in names:
        raise Uncacheable("under `init_scope`, it may read a weight while it is traced")


def save(graph: Any, result: Any, key: Key, taped: bool) -> Record:
    outputs = graph.concrete.structured_outputs
    if not all(isinstance(one, tf.Tensor) for one in outputs):
        raise Uncacheable("it returns a ragged tensor or the like")
    losses = graph.trace.losses
    if any(losses.read.values()):
        raise Uncacheable("it reads the `losses` that another call has left")
    if graph.seeds.streams:
        raise Uncacheable("its random operators have seeds that no other graph may have")
    handles = {id(one.handle): k for k, one in enumerate(key.objects) if _is_variable(one)}

    def number(handle: Any) -> int:
        if id(handle) not in handles:
            raise Uncacheable("it uses a variable or a table that its code doesn't lead to")
        return handles[id(handle)]

    def captured(tensor: Any) -> Any:
        if tensor.dtype != tf.resource:
            known = id(tensor) in key.numbers
            return ["tensor", values.encode(tensor if known else tensor.numpy(), key)]
        rows = getattr(tensor, shared_blocks.ROWS, None)
        if rows is None:
            return ["handle", number(tensor)]
        return ["table", [[*map(number, row)] for row in rows]]

    names, tape = [graph.concrete.function_def.signature.name], None
    if taped:
        names, tape = stored_gradients.describe(graph.concrete, captured)
    library = function_library.of(names)
    header = {
        "framework": "tensorflow",
        "captured": [*map(captured, graph.concrete.captured_inputs)],
        "result": values.encode(graph.trace.template, key),
        "masks": [*graph.trace.masks.items()],
        "losses": [losses.cleared, losses.added, [*losses.read]],
        "draws": graph.seeds.draws,
        "rough": not taped and function_library.can_optimise(library),
    }
    if taped:
        header |= {"tape": tape, "optimised": calling.is_mostly_calls(graph.concrete.graph)}
    return Record(header, library.SerializeToString())


def _is_variable(value: Any) -> bool:
    return type(value) in (ResourceVariable, UnliftedInitializerVariable)


def polish(record: Record) -> Record:
    library = function_library.optimised(FunctionDefLibrary.FromString(record.graph))
    return Record(record.header | {"rough": False, "optimised": True}, library.SerializeToString())


def load(record: Record, spec: GraphSpec, key: Key) -> Callable[..., Any]:
    return _Stored(record, spec, key)


class _Stored:
    def __init__(self, record: Record, spec: GraphSpec, key: Key) -> None:
        header, library = record.header, FunctionDefLibrary.FromString(record.graph)
        self.ports, self.layers = tracing.Ports(spec.inputs), spec.layers
        self.ports.template = values.decode(header["result"], key)
        self.ports.masks, losses = dict(header["masks"]), self.ports.losses
        losses.cleared, losses.added, read = header["losses"]
        losses.read = {position: [] for position in read}
        spec.observed.seeds_hold = Seeds().holds if header["draws"] else None
        self.captured = [_captured(kind, what, key) for kind, what in header["captured"]]
        self.variables = [*filter(_is_variable, key.objects)]
        """The captured variables, kept alive since a handle doesn't keep its variable's memory."""
        self.tape, self.watched = header.get("tape"), list[Any]()
        options = function_library.config(not header.get("optimised"), taped=bool(self.tape))
        self.functions = function_library.Added(library, options)
        self.outputs = [len(one.signature.output_arg) for one in library.function[:2]]
        self.attributes = ("executor_type", "", "config_proto", options)
        if self.tape:
            saved = [
                one if type(one) is int else _captured(one[0], one[1], key)
                for one in self.tape["saved"]
            ]
            self.tape = self.tape | {"saved": saved}
            handles = set(map(id, self.captured))
            self.watched = [one for one in self.variables if id(one.handle) in handles]
            self.built = graphs.when_needed(spec)

    def _run(self, function: int, tensors: list[Any]) -> Any:
        name, count = self.functions.names[function], self.outputs[function]
        return execute.execute(name, count, tensors, self.attributes, eager_context.context())

    def __call__(self, *inputs: Any) -> Any:
        tensors = self.ports.arguments(inputs) + self.captured
        self.ports.losses.check(self.layers)
        if not self.tape:
            return self.ports.result(self._run(0, tensors), self.layers)
        for variable in self.watched:
            variable_accessed(variable)
        if not stored_gradients.suffice(tensors):
            return self.built(*inputs)
        outputs, backward = self._run(0, tensors), functools.partial(self._run, 1)
        results = stored_gradients.recorded(tensors, outputs, self.tape, backward)
        return self.ports.result(results, self.layers)


def _captured(kind: str, what: Any, key: Key) -> Any:
    if kind == "handle":
        return key.objects[what].handle
    if kind == "table":
        return shared_blocks.table([[key.objects[k].handle for k in row] for row in what])
    return tf.convert_to_tensor(values.decode(what, key))
