"""Keep a MindSpore graph on disk as MindIR, in which the weights have become inputs.

A later process compiles a function that calls that graph with the live weights. MindSpore's own
cache can't serve: it finds a graph by its turn in the process, in a folder that is fixed at the
first compile.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Set
from typing import Any

import mindspore as ms
from mindspore import nn, ops

from transpile.runtime import errors
from transpile.runtime.backends import GraphSpec
from transpile.runtime.disk.code import Uncacheable
from transpile.runtime.disk.key import Key
from transpile.runtime.disk.store import Record
from transpile.runtime.forms import results
from transpile.runtime.mindspore import graphs, layers, mindir, seeds
from transpile.runtime.mindspore._internals import AttributeProto, c_expression

HOOKS = frozenset(("construct", "bprop"))

_CONTEXT = ("mode", "device_target", "deterministic", "jit_syntax_level", "max_call_depth")
_FLAGS = frozenset(("_func_graph_flags", "_flags", "_phase"))
_MEMOS = frozenset(("grad_fn", "fn", "weights_id", "grad_position", "pynative_", "vmap_fn"))
_OUTWARD = {
    "side_effect_io": "has an effect outside the graph",
    "group": "talks to other processes",
}


def state(spec: GraphSpec) -> Any:
    if spec.context.gradient:
        raise Uncacheable("a tape is recording it, and MindSpore's tape can't take a loaded graph")
    if ms.get_auto_parallel_context("parallel_mode") != "stand_alone":
        raise Uncacheable("MindSpore is in a parallel mode")
    if os.environ.get("MS_COMPILER_CACHE_ENABLE") == "1":
        raise Uncacheable("MindSpore's own compile cache is on, and may give a stale graph")
    if c_expression.amp.get_curr_amp_strategy() is not None:
        raise Uncacheable("it is called under MindSpore's automatic mixed precision")
    context = c_expression.MSContext.get_instance()
    chosen = [str(context.get_param(getattr(c_expression.ms_ctx_param, name))) for name in _CONTEXT]
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith("MS_"))
    return ms.__version__, chosen, variables, spec.draws and seeds.state()


def summary(value: Any) -> Any:
    if isinstance(value, ms.Parameter):
        return value.name, value.shape, str(value.dtype), value.requires_grad, len(value.hooks())
    return str(value) if isinstance(value, ms.Type | c_expression.MixedPrecisionType) else None


def is_transparent(value: Any) -> bool:
    return isinstance(value, nn.Cell | ops.Primitive | c_expression.MetaFuncGraph_)


def is_idle(value: Any, name: str) -> bool:
    if isinstance(value, c_expression.MetaFuncGraph_):
        return name in _MEMOS
    if isinstance(value, ms.Parameter):
        return name in ("param_info", "init", "init_mode", "inited_param")
    anatomy = layers.anatomy(value)
    if anatomy is None or name in _FLAGS:
        return False
    return name in anatomy.bookkeeping or name in ("weight_init", "bias_init")


def check_names(names: Set[str]) -> None:
    """Accept any names, since a MindSpore graph can't read a weight while it is built."""


def save(graph: Any, result: Any, key: Key, taped: bool) -> Record:
    executor = graph.jitted._graph_executor
    _check_result(result)
    try:
        model = mindir.model_of(executor, graph.phase)
    except RuntimeError as error:
        raise Uncacheable(f"MindIR can't express it ({errors.summary(error)})") from None
    _check_operators(model)
    live, weights = executor.get_params(graph.phase), []
    for name in mindir.lift_weights(model):
        if id(live.get(name)) not in key.numbers:
            raise Uncacheable(f"it isn't known how the code reaches the weight `{name}`")
        weights.append(key.numbers[id(live[name])])
    header = {"framework": "mindspore", "weights": weights, "result": mindir.outline_of(result)}
    if graph.seeds_after is not None:
        header["seeds"] = graph.seeds_after
    return Record(header, model.SerializeToString())


def _check_result(value: Any) -> None:
    if results.mark_of(value) == results.STASHED:
        raise Uncacheable("it returns Python data, which MindIR doesn't keep")
    if type(value) in (tuple, list):
        for item in value:
            _check_result(item)
    elif not isinstance(value, ms.Tensor | int):
        what = "None" if value is None else f"a `{type(value).__name__}`"
        raise Uncacheable(f"it returns {what}, which MindIR doesn't keep")


def _check_operators(model: Any) -> None:
    for primitive in model.primitives:
        name = primitive.op_type
        if name in mindir.IN_PYTHON:
            raise Uncacheable(f"its graph calls back into Python, through `{name}`")
        if name.startswith("Sequence") or name in ("TensorToList", "ListAppend"):
            raise Uncacheable(f"`{name}` handles a sequence whose length isn't fixed")
        for attribute in primitive.attribute:
            unset = attribute.type == AttributeProto.BOOL and not attribute.i
            if attribute.name in _OUTWARD and not unset:
                if attribute.name != "group" or attribute.type == AttributeProto.STRING:
                    raise Uncacheable(f"`{name}` {_OUTWARD[attribute.name]}")


def load(record: Record, spec: GraphSpec, key: Key) -> Callable[..., Any]:
    weights = [key.objects[k] for k in record.header["weights"]]
    graph = graphs.build(mindir.calling(record.graph, weights, record.header["result"], spec))
    if "seeds" in record.header:
        seeds.restore(record.header["seeds"])
        graphs.follow_seeds(graph, spec)
    return graph


def polish(record: Record) -> Record:
    return record
