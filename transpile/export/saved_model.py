"""TensorFlow's SavedModel, with one signature, or one for each bucket."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from transpile.export import ports, reference
from transpile.export.call import Tensors
from transpile.export.errors import CannotExport
from transpile.export.graph import Built, Graph, refuse_callbacks
from transpile.export.ports import Steps
from transpile.export.reference import Output
from transpile.export.request import SAVED_MODEL, Request
from transpile.runtime.errors import BuildError, summary
from transpile.runtime.tensorflow import backend
from transpile.runtime.tensorflow._internals import convert_variables_to_constants_v2

GRAPH_PER_BUCKET = True

_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def signature_name(graphs: Sequence[Built], which: int) -> str:
    return "serving_default" if len(graphs) == 1 else f"bucket_{which}"


def _operators(concrete: Any) -> set[str]:
    graph = concrete.graph.as_graph_def()
    inner = (node for function in graph.library.function for node in function.node_def)
    return {node.op for node in (*graph.node, *inner)}


def build(graph: Graph, request: Request) -> Built:
    run, inside = backend.build(graph.spec), request.weights == "inside"
    held = {
        position: tf.Variable(value, trainable=False)
        for position, (feed, value) in enumerate(zip(graph.feeds, graph.spec.inputs))
        if feed is None and isinstance(value, tf.Tensor) and value.shape.num_elements() > 1
        if request.format == SAVED_MODEL and not inside
    }
    ways: list[Steps] = []

    def exported(*tensors: Any) -> dict[str, Any]:
        given = []
        for position, (feed, value) in enumerate(zip(graph.feeds, graph.spec.inputs)):
            if feed is None:
                given.append(held[position].value() if position in held else value)
            elif isinstance(feed, tuple):
                given.append(tf.stack([tensors[k] for k in feed]))
            else:
                given.append(tensors[feed])
        found = graph.finisher.outputs(run(*given))
        ways[:] = found
        return {
            name: tf.convert_to_tensor(np.asarray(one) if reference.is_number(one) else one)
            for name, one in zip(ports.names(ways, "output", request.outputs), found.values())
        }

    specs = [tf.TensorSpec(port.shape, port.dtype, port.name) for port in graph.ports]
    concrete = tf.function(exported, autograph=False).get_concrete_function(*specs)
    refuse_callbacks([name for name in _PYTHON if name in _operators(concrete)])
    names = ports.names(ways, "output", request.outputs)
    if inside and request.format == SAVED_MODEL:
        concrete = _frozen(concrete, specs, names)
    return Built(graph.ports, ways, names, (concrete, list(concrete.variables)))


def _frozen(concrete: Any, specs: Sequence[Any], names: Sequence[str]) -> Any:
    """The same function, with a constant for each weight."""
    try:
        flat = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    except Exception as error:
        cause = f"its weights can't become constants, as when it updates them ({summary(error)})"
        raise CannotExport(cause, 'pass weights="external"') from error

    def exported(*tensors: Any) -> dict[str, Any]:
        return dict(zip(sorted(names), flat(*tensors)))

    return tf.function(exported, autograph=False).get_concrete_function(*specs)


def write(built: Sequence[Built], path: Path, request: Request) -> None:
    root = tf.Module()
    root.weights = list({id(weight): weight for one in built for weight in one.made[1]}.values())
    signatures = {signature_name(built, k): one.made[0] for k, one in enumerate(built)}
    # Gradients would be traced for every function, and nothing that serves the file needs them.
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(root, str(path), signatures, options)
    except tf.errors.OpError as error:
        raise OSError(0, summary(error)) from error
    except Exception as error:
        raise BuildError from error


def load(path: Path, built: Sequence[Built], which: int) -> Callable[[Tensors], list[Output]]:
    loaded, graph = tf.saved_model.load(str(path)), built[which]

    def run(tensors: Tensors) -> list[Output]:
        given = {port.name: tensor for port, tensor in zip(graph.ports, tensors)}
        found = loaded.signatures[signature_name(built, which)](**given)
        return [reference.output(found[name]) for name in graph.names]

    return run
