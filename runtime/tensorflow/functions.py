"""A decorated function as a `tf.function`, which is all that `tf.saved_model.save` looks for."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from transpile.runtime.call.boundary import Boundary
from transpile.runtime.tensorflow import specs


class Function(tf.__internal__.function.Function):
    """A `tf.function` whose calls go to the call boundary.

    Only TensorFlow's own uses of it are traced.
    """

    def __init__(self, boundary: Boundary, bound: tuple[Any, ...], input_signature: Any) -> None:
        @functools.wraps(boundary.function, updated=())
        def traced(*args: Any, **kwargs: Any) -> Any:
            return boundary.call((*bound, *args), kwargs)

        del traced.__wrapped__
        parameters = [*boundary.signature.parameters.values()][len(bound) :]
        vars(traced)["__signature__"] = inspect.Signature(parameters)
        super().__init__(traced, boundary.name, input_signature=input_signature)
        self._call_boundary, self._boundary, self._bound = traced, boundary, bound
        vars(traced)["autograph_info__"] = None
        self._seen: list[tuple[Any, Any]] = []
        """The specs of the calls that have been compiled."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiles = self._boundary.compiles
        result = self._call_boundary(*args, **kwargs)
        if self._boundary.compiles != compiles or not self._seen:
            self._seen.append(specs.of((args, kwargs)))
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Callable[..., Any]:
        return self if self._bound or instance is None else functools.partial(self, instance)

    def _list_all_concrete_functions_for_serialization(self) -> Any:
        for args, kwargs in () if self.input_signature else self._seen:
            self.get_concrete_function(*args, **kwargs)
        return super()._list_all_concrete_functions_for_serialization()


def is_saved(instance: Any, name: str) -> bool:
    """Whether a method of this name would be saved with the instance. A layer's `call` isn't."""
    return isinstance(instance, tf.__internal__.tracking.Trackable) and name != "call"
