"""Everything that we import from TensorFlow beyond its public API. No other file may."""

import sys

from tensorflow.core.framework import attr_value_pb2
from tensorflow.core.framework.function_pb2 import FunctionDefLibrary
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.python import pywrap_tfe
from tensorflow.python.autograph.core import ag_ctx
from tensorflow.python.autograph.impl import api as autograph
from tensorflow.python.data.ops.iterator_ops import OwnedIterator
from tensorflow.python.distribute import values_util
from tensorflow.python.eager import context as eager_context
from tensorflow.python.eager import execute, record
from tensorflow.python.eager.polymorphic_function import (
    concrete_function,
    polymorphic_function,
    tf_method_target,
    tracing_compilation,
)
from tensorflow.python.eager.polymorphic_function.polymorphic_function import (
    UnliftedInitializerVariable,
)
from tensorflow.python.framework import config as tf_config
from tensorflow.python.framework import kernels, op_def_registry
from tensorflow.python.framework import ops as framework_ops
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.framework.func_graph import FuncGraph
from tensorflow.python.framework.random_seed import _graph_to_seed_dict as graph_to_seed_dict
from tensorflow.python.grappler import tf_optimizer
from tensorflow.python.ops import handle_data_util, summary_ops_v2
from tensorflow.python.ops.control_flow_util import GraphOrParentsInXlaContext
from tensorflow.python.ops.control_flow_v2_func_graphs import (
    ControlFlowFuncGraph,
    WhileBodyFuncGraph,
)
from tensorflow.python.ops.resource_variable_ops import (
    BaseResourceVariable,
    ResourceVariable,
    variable_accessed,
)
from tensorflow.python.saved_model import save_context
from tensorflow.python.types import core as tensor_types
from tensorflow.python.util import _pywrap_util_port as pywrap_util_port
from tensorflow.python.util import nest, tf_stack


def keras_optimizer() -> type | None:
    """Return the base of Keras 3's optimizers on TensorFlow, if the program has imported it."""
    return getattr(sys.modules.get("keras.src.backend.tensorflow.optimizer"), "TFOptimizer", None)


__all__ = [
    "BaseResourceVariable",
    "ControlFlowFuncGraph",
    "FuncGraph",
    "FunctionDefLibrary",
    "GraphOrParentsInXlaContext",
    "MetaGraphDef",
    "OwnedIterator",
    "ResourceVariable",
    "UnliftedInitializerVariable",
    "WhileBodyFuncGraph",
    "ag_ctx",
    "attr_value_pb2",
    "autograph",
    "concrete_function",
    "convert_variables_to_constants_v2",
    "eager_context",
    "execute",
    "framework_ops",
    "graph_to_seed_dict",
    "handle_data_util",
    "kernels",
    "nest",
    "op_def_registry",
    "polymorphic_function",
    "pywrap_tfe",
    "pywrap_util_port",
    "record",
    "save_context",
    "summary_ops_v2",
    "tensor_types",
    "tf_config",
    "tf_method_target",
    "tf_optimizer",
    "tf_stack",
    "tracing_compilation",
    "values_util",
    "variable_accessed",
]
