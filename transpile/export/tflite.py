"""TensorFlow Lite, converted from the SavedModel with nothing but Lite's own operators."""

from __future__ import annotations

import re
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from transpile.export import saved_model
from transpile.export.call import Tensors
from transpile.export.errors import CannotExport
from transpile.export.graph import Built
from transpile.export.reference import Output
from transpile.export.request import Request
from transpile.export.saved_model import GRAPH_PER_BUCKET, build
from transpile.runtime.errors import BuildError

__all__ = ["GRAPH_PER_BUCKET", "build", "load", "write"]

_REFUSED = re.compile(r"'tf\.(\w+)' op|failed to legalize operation 'tf\.(\w+)'")


def write(built: Sequence[Built], path: Path, request: Request) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        saved_model.write(built, Path(folder), request)
        try:
            converter = tf.lite.TFLiteConverter.from_saved_model(folder)
            if request.options.precision in ("fp16", "mixed_fp16"):
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
                converter.target_spec.supported_types = [tf.float16]
            converted = converter.convert()
        except Exception as error:
            lacking = sorted({"".join(found) for found in _REFUSED.findall(str(error))})
            if not lacking:
                raise BuildError from error
            cause = f"TensorFlow Lite can't run {', '.join(lacking)}"
            if all(name.startswith("TensorList") for name in lacking):  # a rolled loop's
                raise BuildError from TypeError(cause)
            raise CannotExport(cause, "use other operators, or export a SavedModel") from None
    path.write_bytes(converted)


def load(path: Path, built: Sequence[Built], which: int) -> Callable[[Tensors], list[Output]]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"(?s).*tf\.lite\.Interpreter is deprecated")
        interpreter = tf.lite.Interpreter(model_content=path.read_bytes())
    runner = interpreter.get_signature_runner(saved_model.signature_name(built, which))
    graph = built[which]

    def run(tensors: Tensors) -> list[Output]:
        given = {port.name: np.asarray(tensor) for port, tensor in zip(graph.ports, tensors)}
        found = runner(**given)
        arrays = [np.asarray(found[name]) for name in graph.names]
        return [Output(array, tf.as_dtype(array.dtype).name) for array in arrays]

    return run
