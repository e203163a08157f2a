"""Take a compiled graph out as MindIR, in which the weights are inputs, and compile that again.

Parsing and type inference, which are most of a compile, find little to do the second time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transpile.runtime import modules
from transpile.runtime.backends import GraphSpec, Input
from transpile.runtime.mindspore._internals import ModelProto, c_expression

IN_PYTHON = ("PyExecute", "PyInterpret", "PyFunc", "Custom", "HookBackward", "CellBackwardHook")
"""The operators that call back into Python, which MindIR doesn't keep."""


def model_of(executor: Any, phase: str) -> Any:
    """Return a compiled graph as a model that can be compiled again."""
    model = ModelProto.FromString(executor.get_func_graph_proto(phase, "mind_ir", True))
    for function in model.functions:
        # A loop's exit may only pack its inputs. The optimiser would put the bare operator in the
        # function's place, and the back end can't switch to an operator.
        if len(function.node) == 1:
            for flag in function.attribute:
                flag.i |= flag.name == "defer_inline"
    return model


def mentions(executor: Any, phase: str, *names: str) -> bool:
    """Whether a graph may hold one of these operators or attributes, even if it has no MindIR."""
    try:
        dump = executor.get_func_graph_proto(phase, "mind_ir", True)
    except RuntimeError:
        dump = executor.get_func_graph_proto(phase, "anf_ir", True)
    return any(name.encode() in dump for name in names)


def lift_weights(model: Any) -> list[str]:
    """Make the model's weights its last inputs, and give their names."""
    names = [parameter.name.partition(":")[2] for parameter in model.graph.parameter]
    for parameter in model.graph.parameter:
        parameter.ClearField("raw_data")
        model.graph.input.add(name=parameter.name).tensor.append(parameter)
    del model.graph.parameter[:]
    return names


def outline_of(result: Any) -> Any:
    """Where a result has lists, which MindIR turns into tuples. None if it has none."""
    if type(result) not in (tuple, list):
        return None
    items = [*map(outline_of, result)]
    return [type(result) is list, *items] if type(result) is list or any(items) else None


def _rebuilt(outline: Any, source: str) -> str:
    if outline is None:
        return source
    items = "".join(f"{_rebuilt(one, f'{source}[{k}]')}, " for k, one in enumerate(outline[1:]))
    return f"[{items}]" if outline[0] else f"({items})"


def calling(data: bytes, weights: Sequence[Any], outline: Any, spec: GraphSpec) -> GraphSpec:
    """The graph spec of a graph that calls a serialised model with the live weights."""
    with modules.scratch(data, ".mindir") as path:
        namespace = {"graph": c_expression.load_mindir(path)}
    if namespace["graph"] is None:
        raise ValueError("MindSpore can't read the MindIR that it wrote")
    inputs = [f"input_{k}" for k in range(len(spec.inputs))]
    named = {f"weight_{k}": weight for k, weight in enumerate(weights)}
    source = (
        f"def stored({', '.join(inputs)}):\n"
        f"    result = graph({', '.join([*inputs, *named])})\n"
        f"    return {_rebuilt(outline, 'result')}\n"
    )
    body = modules.load_for_build("stored", source, namespace | named).stored
    args = [Input(k) for k in range(len(inputs))]
    return replace(spec, body=body, args=args, kwargs={}, draws=False, repeats=None)
