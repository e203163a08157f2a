"""Everything that we take from TensorFlow beyond its public API. No other file may."""

import sys
from typing import Any

import tensorflow as tf

from transpile.runtime.private_apis import Finder

find = Finder("tensorflow", tf.__version__, oldest=(2, 18), newest=(2, 22))

PER_WEIGHT = "compiling an update, or a batch norm, once for all weights"
TUNING = "sparing the tracer and the graph optimiser work, which shortens a first call"
CACHE = "the cache on disk"
_PRECISION, _PROFILE = "the option `precision`", "`transpile profile`"
_FUNCTIONS = "python.eager.polymorphic_function"

pywrap_tfe = find("python.pywrap_tfe:")
ag_ctx = find("python.autograph.core.ag_ctx:")
autograph = find("python.autograph.impl.api:")
OwnedIterator = find("python.data.ops.iterator_ops:OwnedIterator")
values_util = find("python.distribute.values_util:")
eager_context = find("python.eager.context:")
record = find("python.eager.record:")
tf_config = find("python.framework.config:")
op_def_registry = find("python.framework.op_def_registry:")
FuncGraph = find("python.framework.func_graph:FuncGraph")
find("python.framework.func_graph:FuncGraph._create_op_internal")
graph_to_seed_dict = find("python.framework.random_seed:_graph_to_seed_dict")
summary_ops_v2 = find("python.ops.summary_ops_v2:")
GraphOrParentsInXlaContext = find("python.ops.control_flow_util:GraphOrParentsInXlaContext")
WhileBodyFuncGraph = find("python.ops.control_flow_v2_func_graphs:WhileBodyFuncGraph")
ResourceVariable = find("python.ops.resource_variable_ops:ResourceVariable")
variable_accessed = find("python.ops.resource_variable_ops:variable_accessed")
nest = find("python.util.nest:")
tensor_types = find("python.types.core:")

FunctionCallOptions = find("python.eager.context:FunctionCallOptions", needed_for=TUNING)
custom_gradient = find("python.ops.custom_gradient:", needed_for=TUNING)
find("python.ops.custom_gradient:_graph_mode_decorator", needed_for=TUNING)


def _for(feature: str, *places: str) -> list[Any]:
    return [find(place, needed_for=feature) for place in places]


handle_data_util, BaseResourceVariable = _for(
    PER_WEIGHT,
    "python.ops.handle_data_util:",
    "python.ops.resource_variable_ops:BaseResourceVariable",
)
FunctionDefLibrary, MetaGraphDef, tf_optimizer, UnliftedInitializerVariable = _for(
    CACHE,
    "core.framework.function_pb2:FunctionDefLibrary",
    "core.protobuf.meta_graph_pb2:MetaGraphDef",
    "python.grappler.tf_optimizer:",
    f"{_FUNCTIONS}.polymorphic_function:UnliftedInitializerVariable",
)
execute, framework_ops, pywrap_util_port = _for(
    CACHE, "python.eager.execute:", "python.framework.ops:", "python.util._pywrap_util_port:"
)
attr_value_pb2, kernels, ControlFlowFuncGraph = _for(
    _PRECISION,
    "core.framework.attr_value_pb2:",
    "python.framework.kernels:",
    "python.ops.control_flow_v2_func_graphs:ControlFlowFuncGraph",
)
concrete_function, polymorphic_function, tf_method_target, tracing_compilation = _for(
    _PROFILE,
    f"{_FUNCTIONS}.concrete_function:",
    f"{_FUNCTIONS}.polymorphic_function:",
    f"{_FUNCTIONS}.tf_method_target:",
    f"{_FUNCTIONS}.tracing_compilation:",
)
save_context, tf_stack = _for(_PROFILE, "python.saved_model.save_context:", "python.util.tf_stack:")
convert_variables_to_constants_v2 = find(
    "python.framework.convert_to_constants:convert_variables_to_constants_v2", needed_for="export"
)


def keras_optimizer() -> type | None:
    """Return the base of Keras 3's optimizers on TensorFlow, if the program has imported it."""
    return getattr(sys.modules.get("keras.src.backend.tensorflow.optimizer"), "TFOptimizer", None)
