"""Compile a graph spec with MindSpore, and run the graph."""

from __future__ import annotations

import time
import types
import weakref
from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

from transpile.runtime import build_context, modules
from transpile.runtime.backends import GraphSpec, Input
from transpile.runtime.errors import BuildError, TranspileError, summary
from transpile.runtime.forms import results
from transpile.runtime.mindspore import (
    logs,
    mindir,
    names,
    patches,
    per_weight,
    scheduling,
    seeds,
    taped_random,
)
from transpile.runtime.mindspore._internals import (
    DIRECT_RUNS,
    JitExecutor,
    convert_python_data,
    find,
    jit_context,
    ms_compile_cache,
    pynative_executor,
    run_arguments,
)
from transpile.runtime.mindspore.lowering import cells
from transpile.runtime.mindspore.staging import Abstract, decides, holds
from transpile.runtime.mindspore.values import differentiable
from transpile.runtime.objects import signature as structure

_WRITING = results.WRITING

_dead: list[str] = []
_outlines: list[Any] = []


def build(spec: GraphSpec) -> Callable[..., Any]:
    if int(np.__version__.partition(".")[0]) > 1:
        raise TranspileError(
            f"MindSpore {ms.__version__} fails in eager mode with NumPy {np.__version__}\n"
            '  help: pip install "numpy<2"'
        )
    try:
        if spec.context.second_order:
            raise TypeError("MindSpore can't differentiate a compiled graph twice")
        graph = _Graph(spec)
        _note_rounded_weights(graph, spec)
        if spec.draws:
            graph = _with_own_seeds(graph, spec)
            graph.seeds_after = seeds.state()
        return graph
    except Exception as error:
        raise BuildError from error


def _note_rounded_weights(graph: _Graph, spec: GraphSpec) -> None:
    """Add a caveat if the graph copies a float64 weight, which its CPU kernel rounds to float32."""
    if spec.pure or ms.get_context("device_target") != "CPU":
        return
    executor = graph.jitted._graph_executor
    wide = [name for name, w in executor.get_params(graph.phase).items() if w.dtype == ms.float64]
    if wide and mindir.mentions(executor, graph.phase, "TensorMove"):
        cause = f"may round the float64 weight {wide[0]!r} to float32, as any graph does on a CPU"
        fix = "pass the value in and return the new one, in place of updating a weight"
        spec.observed.caveats.append((cause, fix))


def follow_seeds(graph: Any, spec: GraphSpec) -> None:
    """Note that a graph may draw, and so has to be built again once the seed is set."""
    period, executor = seeds.period(), graph.jitted._graph_executor
    spec.observed.seeds_hold = lambda: seeds.period() == period
    if seeds.are_set():
        draws = mindir.mentions(executor, graph.phase, *seeds.MARKS)
        spec.observed.seeded = lambda: draws
        spec.observed.seeds_hold = spec.observed.seeds_hold if draws else None


def _with_own_seeds(graph: _Graph, spec: GraphSpec) -> _Graph:
    """The graph, or a copy in which no two random operators draw alike: see `seeds.py`."""
    follow_seeds(graph, spec)
    executor = graph.jitted._graph_executor
    if not graph.seeded or spec.observed.seeds_hold is None:
        return graph
    try:
        model = mindir.model_of(executor, graph.phase)
        if seeds.separate(model):
            if spec.context.gradient:
                raise ValueError(
                    "a seeded operator is called twice, under a tape outside the graph"
                )
            for one in model.primitives:
                if one.op_type in mindir.IN_PYTHON:
                    raise ValueError(f"it calls back into Python, through `{one.op_type}`")
            live = executor.get_params(graph.phase)
            weights = [live[name] for name in mindir.lift_weights(model)]
            return _Graph(mindir.calling(model.SerializeToString(), weights, graph.outline, spec))
    except Exception as error:
        why = summary(error).removeprefix("ValueError: ")
        fix = "take the gradient inside the function, or use one Dropout for each call"
        spec.observed.caveats.append((f"may draw the same random numbers twice: {why}", fix))
    return graph


@decides
def _has_tensor(result: Any) -> bool:
    return holds(result, Abstract)


def _with_tensor(result: Any) -> Any:
    """Return the result with a tensor in it.

    A loaded graph with a constant result would be dropped.
    """
    if _has_tensor(result):
        return result
    return _WRITING, (ops.rand((1,)),), result


@decides
def _note_result(result: Any) -> bool:
    _outlines.append(mindir.outline_of(result))
    return True


def entry_module(spec: GraphSpec, portable: bool = False) -> types.ModuleType:
    """A module whose `entry` takes the tensors one by one.

    Tensors in a list argument would be constants, and each new value of them another compile.
    A `portable` one returns only what MindIR keeps.
    """
    namespace: dict[str, Any] = {"body": spec.body}

    def source(value: Any) -> str:
        kind = structure.kind_of(value)
        if type(value) is Input:
            return f"input_{value.position}"
        if kind == structure.SEQUENCE and any(map(_holds_input, value)):
            items = "".join(f"{source(item)}, " for item in value)
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if kind == structure.MAPPING:
            return "{" + ", ".join(f"{source(k)}: {source(v)}" for k, v in value.items()) + "}"
        if kind == structure.RECORD:
            if not spec.records_as_tuples:
                raise TypeError(f"a MindSpore graph can't take a {type(value).__name__}")
            return source(tuple(getattr(value, name) for name in structure.fields(value)))
        namespace[f"value_{len(namespace)}"] = value
        return f"value_{len(namespace) - 1}"

    args = spec.args
    if args and isinstance(args[0], nn.Cell) and spec.body.__code__.co_varnames[0] == "self":
        namespace["body"], args = types.MethodType(spec.body, args[0]), args[1:]
    given = [source(value) for value in args]
    given += [f"**{source(spec.kwargs)}"] if spec.kwargs else []
    parameters = ", ".join(f"input_{k}" for k in range(len(spec.inputs)))
    call = f"body({', '.join(given)})"
    if spec.context.gradient or portable:
        namespace["differentiable"], call = differentiable, f"differentiable({call})"
    lines = (
        [f"result = anchored({call})", "note(result)", "return result"]
        if portable
        else [f"return {call}"]
    )
    text = "\n    ".join([f"def entry({parameters}):", *lines]) + "\n"
    namespace |= {"anchored": _with_tensor, "note": _note_result}
    return modules.load_for_build("entry", text, namespace)


def _holds_input(value: Any) -> bool:
    found: list[bool] = []
    structure.rebuild(value, lambda leaf: found.append(type(leaf) is Input))
    return any(found) or structure.kind_of(value) == structure.RECORD


def _signature(spec: GraphSpec) -> tuple[Any, ...] | None:
    if not spec.dynamic_shapes:
        return None
    shapes = spec.dynamic_shapes
    return tuple(
        Tensor(shape=shapes[k], dtype=one.dtype) if k in shapes else one
        for k, one in enumerate(spec.inputs)
    )


def _layers_with_updates(spec: GraphSpec) -> list[Any] | None:
    """Return the layers that the graph can reach, if it may call shared updates."""
    shares = spec.shares and not (spec.pure or spec.inlined or spec.context.gradient)
    return spec.repeats.layers if shares and spec.repeats else None


class _Graph:
    jitted: Any

    def __init__(self, spec: GraphSpec) -> None:
        self.seeded = spec.draws and seeds.are_set()
        module = entry_module(spec, portable=self.seeded)
        # What the lax syntax hands to Python at run time has a gradient of zero.
        options = {"jit_level": "O0", "options": "{}"} | spec.options
        strict = options.pop("fullgraph", False) or spec.context.gradient or spec.strict_syntax
        config = ms.JitConfig(jit_syntax_level="STRICT" if strict else "LAX", **options)

        def attempt() -> str:
            # `ms.jit` makes one of these on every call, and has no way to compile without running.
            self.jitted = JitExecutor(module.entry, time.time_ns(), _signature(spec), None, config)
            return str(self.jitted.compile("entry", *spec.inputs))

        self.retries, self.gradient = spec.pure, spec.context.gradient
        self.seeds_after: Any = None
        """If it may draw, the state of the seeds that its build has left."""
        self.direct: bool | None = None
        """Whether the graph can be run on just the inputs, without MindSpore's look-up."""
        self.first: list[Any] | None = None
        self.shares: bool | None = None
        """Whether a result is a constant of the graph, which a caller's write would corrupt."""
        with build_context.LOCK, patches.applied(not spec.pure, self.seeded), logs.held():
            _outlines.clear()
            with cells.applied(spec.repeats, spec.observed), names.made_unique(spec.anonymous):
                updates = per_weight.shared(_layers_with_updates(spec), spec.observed)
                with updates, build_context.conceding(spec.concessions):
                    self.phase = cells.compiled(attempt)
            self.outline = _outlines[-1] if _outlines else None
        if spec.context.gradient and not spec.pure:
            taped_random.check(self.jitted._graph_executor, self.phase)
        for name in [name for name in vars(module) if name.startswith(("body", "value_"))]:
            delattr(module, name)  # MindSpore keeps `entry`, which mustn't keep the model
        self.release = weakref.finalize(self, _dead.append, self.phase)
        # As with `ms.jit`, a graph lasts for ever, unless that would keep a model's weights too.
        if not self.jitted._graph_executor.get_params(self.phase):
            self.release.detach()

    def __call__(self, *inputs: Any) -> Any:
        """Run the graph, under the lock: MindSpore has one current graph for the whole process."""
        with build_context.LOCK:
            return self._run(inputs)

    def _passed(self, inputs: tuple[Any, ...]) -> Any:
        """Return the inputs as the executor takes them, or None if it makes a constant of one."""
        more = [self.jitted.sequence_modified] if hasattr(self.jitted, "sequence_modified") else []
        passed = run_arguments(self.jitted, inputs, {}, *more)
        return passed if len(passed) == len(inputs) else None

    def _again(self, inputs: tuple[Any, ...]) -> Any:
        """Run the graph without MindSpore's look-up of it, which the call boundary has already
        done.
        """
        passed = self._passed(inputs)
        if passed is None or jit_context():
            return self.jitted(*inputs)
        pynative_executor.set_jit_compile_phase(self.phase)
        self.jitted._graph_executor.set_jit_config(self.jitted.jit_config_dict)
        return convert_python_data(pynative_executor.grad_jit(*passed))

    def _look_up(self, inputs: tuple[Any, ...]) -> Any:
        """Run the graph through MindSpore's look-up, which under a tape compiles it again on the
        first run.
        """
        if self.direct is None and pynative_executor.requires_grad():
            with scheduling.patient():
                return self.jitted(*inputs)
        return self.jitted(*inputs)

    def _is_fault_of_build(self, error: Exception) -> bool:
        """Whether another strategy, or eager code, may succeed where the first run raised this."""
        lacks_kernel = "Kernel select failed" in str(error)
        if not self.gradient:
            # What the lax syntax hands to Python may lack the names and attributes that it had.
            return lacks_kernel or isinstance(error, AttributeError | NameError)
        # The first run under a gradient builds the backward graph. If that has wiped the tape,
        # no lower strategy could give the caller a gradient, and the error must reach them.
        of_backward = lacks_kernel or isinstance(error, RuntimeError)
        return of_backward and pynative_executor.requires_grad()

    def _run(self, inputs: tuple[Any, ...]) -> Any:
        if _dead:
            _release(self.jitted._graph_executor)
        try:
            result = self._again(inputs) if self.direct else self._look_up(inputs)
        except Exception as error:
            self.release.detach()  # its kernels may still be running
            if self.retries and self._is_fault_of_build(error):
                raise BuildError from error
            raise
        self.retries = False
        if self.direct is None:
            # Under a tape, MindSpore has to be told of dynamic inputs on each call.
            possible = find.has(DIRECT_RUNS) and not (self.jitted.input_signature and self.gradient)
            self.direct = possible and self._passed(inputs) is not None
        if self.shares is False:
            return result
        tensors: list[Any] = []
        structure.flatten(result, tensors, arrays=False)
        if self.shares is None and self.first is None:
            self.first = tensors
        elif self.shares is None:
            pairs = zip(self.first or (), tensors)
            self.shares = any(_address(a) == _address(b) for a, b in pairs)
            self.first = None
        given = {_address(one) for one in inputs if one.size}

        def copy(value: Any) -> Any:
            own = structure.kind_of(value) == structure.TENSOR and value.size
            return _copy(value) if own and _address(value) not in given else value

        return structure.rebuild(result, copy)


def _release(executor: Any) -> None:
    """Free the graphs that were collected. In the collector, or under a tape, that isn't safe."""
    if not pynative_executor.requires_grad():
        pynative_executor.sync()  # freeing holds the GIL, which a pending operator may need
        phases = {_dead.pop() for _ in range(len(_dead))}
        ms_compile_cache.difference_update(phases)
        executor.del_net_res(None, phases)


def _copy(tensor: Any) -> Any:
    if tensor.dtype == ms.bfloat16:  # for which a CPU has no kernel that copies
        return tensor.float().astype(ms.bfloat16)
    return ops.deepcopy(tensor)


def _address(tensor: Any) -> int:
    if ms.get_context("device_target") != "CPU":
        return int(tensor.data_ptr())
    return int((tensor.float() if tensor.dtype == ms.bfloat16 else tensor).asnumpy().ctypes.data)
