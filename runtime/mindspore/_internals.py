"""Everything that we take from MindSpore beyond its public API. No other file may."""

from typing import Any

import mindspore

from transpile.runtime.private_apis import Finder

find = Finder("mindspore", mindspore.__version__, oldest=(2, 7), newest=(2, 10))

SHORTCUTS = "skipping the checks of constant arguments, which shortens a first call"
POSITIONS = "parsing without tokens, which shortens a first call"
DIRECT_RUNS = "running a graph without a second look-up"
CACHE = "the cache on disk"
LOWERING = "lowering Cells to operators, which shortens a first call"
_PRECISION, _PROFILE = "the option `precision`", "`transpile profile`"


def _in_api(name: str, **more: Any) -> Any:
    return find(f"graph.api:{name}", f"common.api:{name}", **more)


def _in_parser(module: str, name: str = "", **more: Any) -> Any:
    return find(f"graph._parse.{module}:{name}", f"_extends.parse.{module}:{name}", **more)


graph_api = _in_api("")
JitExecutor = _in_api("_JitExecutor")
pynative_executor = _in_api("_pynative_executor")
ms_compile_cache = _in_api("ms_compile_cache")
jit_context = _in_api("jit_context", needed_for=DIRECT_RUNS)
convert_python_data = _in_api("_convert_python_data", needed_for=DIRECT_RUNS)
run_arguments = _in_api("_JitExecutor._generate_run_args", needed_for=DIRECT_RUNS)

parser_module = _in_parser("parser")
Parser = _in_parser("parser", "Parser")
standard_method = _in_parser("standard_method")
asttokens = _in_parser("parser", "asttokens")
ast_cache = _in_parser("parser", "Parser.ast_cache", needed_for=POSITIONS)

c_expression = find("_c_expression:")
tensor_operator_registry = find("common._register_for_tensor:tensor_operator_registry")
seed_state = find("common.seed:")
AttributeProto = find("train.mind_ir_pb2:AttributeProto", needed_for=CACHE)
ModelProto = find("train.mind_ir_pb2:ModelProto")
TensorToScalar = find("ops.operations._sequence_ops:TensorToScalar")

# The functions that `patches.py` corrects, and the modules that hold them.
tensor_method = find("ops.tensor_method:")
tensor_transpose = find("ops.tensor_method:deprecated_tensor_transpose")
ClipByGlobalNorm = find("ops.function.clip_func:_ClipByGlobalNorm")
compile_utils = find("ops.composite.multitype_ops._compile_utils:")
index_by_slice = find("ops.composite.multitype_ops._compile_utils:tensor_index_by_slice")
index_by_tuple = find("ops.composite.multitype_ops._compile_utils:tensor_index_by_tuple")
nn_func = find("ops.function.nn_func:")
PadV3 = find("ops.operations.nn_ops:PadV3")


def _shortened(place: str) -> Any:
    return find(f"ops._utils.{place}", needed_for=SHORTCUTS, since=(2, 9))


arg_handler, arg_dtype_cast = _shortened("arg_handler:"), _shortened("arg_dtype_cast:")
normalize_integers = _shortened("arg_handler:_normalize_int_sequence")
do_type_cast = _shortened("arg_dtype_cast:do_type_cast")

DispatchMode = find("utils.ms_dispatch:MsDispatchMode", needed_for=LOWERING, since=(2, 10))
overloads = find("ops.functional_overload:", needed_for=LOWERING)
kernels = find("ops.auto_generate.pyboost_inner_prim:", needed_for=LOWERING)
primitives = find("ops.auto_generate.gen_ops_prim:", needed_for=LOWERING)

DeviceManagerConf = find("_c_expression:DeviceManagerConf", needed_for="`deterministic`")
dump_func_graph = find("_c_expression:dump_func_graph", needed_for=_PROFILE)
AmpLevel = find("_c_expression.amp:AmpLevel", needed_for=_PRECISION)
create_amp_strategy = find("_c_expression.amp:create_amp_strategy", needed_for=_PRECISION)
AMP_AUTO_BLACK_LIST = find("train.amp:AMP_AUTO_BLACK_LIST", needed_for=_PRECISION)
