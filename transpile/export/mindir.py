"""MindIR.

`ms.export` takes no weight from outside a Cell, names no input, and chooses by itself where the
weights go. So this compiles as it does, and fills in the file.
"""

from __future__ import annotations

import dataclasses
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from transpile.export import ports, reference
from transpile.export.call import Tensors
from transpile.export.errors import CannotExport
from transpile.export.graph import Built, Graph, refuse_callbacks
from transpile.export.ports import Port, Steps
from transpile.export.reference import Output
from transpile.export.request import Request
from transpile.runtime import build_context, modules
from transpile.runtime.errors import BuildError
from transpile.runtime.mindspore import backend, function_table, graphs, patches, staging
from transpile.runtime.mindspore._internals import JitExecutor, ModelProto, ms_compile_cache
from transpile.runtime.objects import signature

GRAPH_PER_BUCKET = False

_PYTHON = ("PyExecute", "PyInterpret", "PyFunc")
_ALIGNMENT = 64
_MOST_INSIDE = 2**30
"""Above this many bytes the weights are external, unless the user says otherwise."""
_LARGEST_MESSAGE = 2**31 - 1


@dataclasses.dataclass(frozen=True)
class _Value(staging.Abstract):
    """A tensor in the graph, and the expression that gives it."""

    source: str


class _Outputs:
    """Writes the function that takes the result apart, once the compiler knows its structure."""

    def __init__(self, graph: Graph) -> None:
        itself: Any = self
        self.finisher = dataclasses.replace(graph.finisher, backend=itself)
        self.lines: list[str] = []
        self.ways: list[Steps] = []
        self.refusal: CannotExport | None = None
        self.namespace: dict[str, Any] = {"ops": ops}

    def _bind(self, value: Any) -> str:
        name = f"value_{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def _named(self, value: Any, source: str) -> Any:
        if isinstance(value, staging.Abstract):
            return _Value(value.shape, value.dtype, source)
        if isinstance(value, dict):
            return {k: self._named(v, f"{source}[{self._bind(k)}]") for k, v in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._named(v, f"{source}[{k}]") for k, v in enumerate(value))
        return value

    def unstack(self, stack: _Value) -> list[_Value]:
        name = f"rows_{len(self.lines)}"
        self.lines += [f"{name} = ops.unstack({stack.source})"] if stack.shape[0] else []
        return [_Value(stack.shape[1:], stack.dtype, f"{name}[{k}]") for k in range(stack.shape[0])]

    def write(self, result: Any) -> str:
        try:
            found = self.finisher.outputs(self._named(result, "result"))
        except CannotExport as error:
            self.refusal = error  # MindSpore would raise another in its place
            raise
        self.ways = list(found)
        items = [
            one.source if isinstance(one, _Value) else self._bind(Tensor(np.asarray(one)))
            for one in found.values()
        ]
        body = "".join(f"    {line}\n" for line in (*self.lines, f"return {', '.join(items)}"))
        module = modules.load_for_build("outputs", f"def outputs(result):\n{body}", self.namespace)
        return function_table.put(module.outputs)


def _placeholders(inputs: Sequence[Port], like: Tensors) -> list[Any]:
    return [
        Tensor(shape=port.shape, dtype=tensor.dtype) if None in port.shape else tensor
        for port, tensor in zip(inputs, like)
    ]


def _function(graph: Graph, outputs: _Outputs, external: bool) -> Callable[..., Any]:
    namespace = {
        "entry": graphs.entry_module(graph.spec).entry,
        "outputs": staging.decides(outputs.write),
        "FUNCTIONS": function_table.FUNCTIONS,
        "ops": ops,
    }
    given: list[str] = []
    for feed, value in zip(graph.feeds, graph.spec.inputs):
        if feed is None:
            held = external and signature.kind_of(value) == signature.TENSOR and value.size > 1
            given.append(f"held_{len(given)}")
            namespace[given[-1]] = backend.hold(value, None) if held else value
        elif isinstance(feed, tuple):
            given.append(f"ops.stack(({''.join(f'exported_{k}, ' for k in feed)}))")
        else:
            given.append(f"exported_{feed}")
    text = (
        f"def exported({', '.join(f'exported_{k}' for k in range(len(graph.ports)))}):\n"
        f"    result = entry({', '.join(given)})\n"
        "    return getattr(FUNCTIONS, outputs(result))(result)\n"
    )
    return modules.load_for_build("exported", text, namespace).exported


def build(graph: Graph, request: Request) -> Built:
    outputs, model = _Outputs(graph), ModelProto()
    function = _function(graph, outputs, request.weights == "external")
    config = ms.JitConfig(jit_level="O0", jit_syntax_level="LAX", options="{}")
    jitted = JitExecutor(function, time.time_ns(), None, None, config)
    inputs, phases = _placeholders(graph.ports, graph.example), set()
    try:
        with build_context.LOCK, patches.applied():
            phases.add(phase := jitted.compile("exported", *inputs, phase="export.mindir"))
        weights = jitted._graph_executor.get_params(phase)
        model.ParseFromString(jitted._get_func_graph_proto(function, phase, "mind_ir"))
    except Exception as error:
        if outputs.refusal is not None:
            raise outputs.refusal from None
        if any(name in str(error).partition("\n")[0] for name in _PYTHON):
            cause = "part of it would run in Python, which a MindIR can't hold"
            error = TypeError(f"{cause}\n{error}")
        raise BuildError from error
    finally:
        ms_compile_cache.difference_update(phases)
        jitted._graph_executor.del_net_res(None, phases)
    refuse_callbacks([one.op_type for one in model.primitives if _is_callback(one)])
    data = [weights[_bare(one.name)] for one in model.graph.parameter]
    _name_inputs(model, [port.name for port in graph.ports])
    names = ports.names(outputs.ways, "output", request.outputs)
    return Built(graph.ports, outputs.ways, names, (model, data))


def _is_callback(primitive: Any) -> bool:
    return primitive.op_type in _PYTHON or any(one.name == "fn_id" for one in primitive.attribute)


def _bare(name: str) -> str:
    """Return a name without its graph's prefix, as a loader gives it."""
    return name.partition(":")[2]


def _name_inputs(model: Any, names: Sequence[str]) -> None:
    """Give the model's inputs these names. A weight that has one of them is renamed."""
    top = model.graph
    new = {one.name: f"{top.name}:{name}" for one, name in zip(top.input, names, strict=True)}
    taken = {*new.values(), *(one.name for one in top.parameter)}
    for old in {one.name for one in top.parameter} & set(new.values()):
        new[old] = old
        while new[old] in taken:
            new[old] += "_"
        taken.add(new[old])
    for graph in (top, *model.functions):
        for node in graph.node:
            node.input[:] = [new.get(name, name) for name in node.input]
        for value in (*graph.input, *graph.output, *graph.parameter):
            value.name = new.get(value.name, value.name)


def write(built: Sequence[Built], path: Path, request: Request) -> None:
    model, weights = built[0].made
    size = sum(weight.nbytes for weight in weights)
    external = request.weights == "external" or (request.weights is None and size > _MOST_INSIDE)
    if model.ByteSize() + (0 if external else size) > _LARGEST_MESSAGE:
        raise CannotExport("a MindIR can't hold 2 GiB", 'pass weights="external"')
    if external and weights:
        location = f"{path.stem}_variables/data_0"
        (path.parent / location).parent.mkdir()
        with open(path.parent / location, "wb") as file:
            file.write(bytes([sys.byteorder == "little"]).ljust(_ALIGNMENT, b"\0"))
            for parameter, weight in zip(model.graph.parameter, weights):
                place, data = parameter.external_data, weight.get_bytes()
                place.location, place.offset, place.length = location, file.tell(), len(data)
                file.write(data)
                file.write(bytes(-len(data) % _ALIGNMENT))
    else:
        for parameter, weight in zip(model.graph.parameter, weights):
            parameter.raw_data = weight.get_bytes()
    path.write_bytes(model.SerializeToString())


def load(path: Path, built: Sequence[Built], which: int) -> Callable[[Tensors], list[Output]]:
    cell, inputs = nn.GraphCell(ms.load(str(path))), built[which].ports

    def run(tensors: Tensors) -> list[Output]:
        if any(None in port.shape for port in inputs) and not cell.get_inputs():
            # Or else it compiles for each shape, and a second compile of a loop fails.
            cell.set_inputs(*_placeholders(inputs, tensors))
        result = cell(*tensors)
        found = result if isinstance(result, tuple) else (result,)
        return [reference.output(one) for one in found]

    return run
