"""Everything that we import from MindSpore beyond its public API. No other file may."""

import importlib
from typing import Any

from mindspore import _c_expression as c_expression
from mindspore._c_expression import DeviceManagerConf, dump_func_graph
from mindspore._c_expression.amp import AmpLevel, create_amp_strategy
from mindspore.common._register_for_tensor import tensor_operator_registry
from mindspore.graph import api as graph_api
from mindspore.graph._parse import parser as parser_module
from mindspore.graph._parse import standard_method
from mindspore.graph._parse.parser import Parser
from mindspore.graph.api import _convert_python_data as convert_python_data
from mindspore.graph.api import _JitExecutor as JitExecutor
from mindspore.graph.api import _pynative_executor as pynative_executor
from mindspore.graph.api import jit_context, ms_compile_cache
from mindspore.ops import tensor_method
from mindspore.ops._utils import arg_dtype_cast, arg_handler
from mindspore.ops.composite.multitype_ops import _compile_utils as compile_utils
from mindspore.ops.function import clip_func, nn_func
from mindspore.ops.operations._sequence_ops import TensorToScalar
from mindspore.ops.operations.nn_ops import PadV3
from mindspore.train.amp import AMP_AUTO_BLACK_LIST
from mindspore.train.mind_ir_pb2 import AttributeProto, ModelProto

seed_state: Any = importlib.import_module("mindspore.common.seed")  # a function hides its name

__all__ = [
    "AMP_AUTO_BLACK_LIST",
    "AmpLevel",
    "AttributeProto",
    "DeviceManagerConf",
    "JitExecutor",
    "ModelProto",
    "PadV3",
    "Parser",
    "TensorToScalar",
    "arg_dtype_cast",
    "arg_handler",
    "c_expression",
    "clip_func",
    "compile_utils",
    "convert_python_data",
    "create_amp_strategy",
    "dump_func_graph",
    "graph_api",
    "jit_context",
    "ms_compile_cache",
    "nn_func",
    "parser_module",
    "pynative_executor",
    "seed_state",
    "standard_method",
    "tensor_method",
    "tensor_operator_registry",
]
