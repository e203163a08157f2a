"""Turn a function into its forward and backward pass, in the same way for every contender."""

from collections.abc import Sequence
from typing import Any

from bench.frameworks import Framework
from bench.trees import leaves, map_leaves
from bench.workloads import Function


class NotDifferentiable(Exception):
    """The function has no float tensor among its arguments, or none among its results."""


def with_gradient(
    framework: Framework, function: Function, weights: Sequence[Any] = ()
) -> Function:
    """The gradients of the sum of `function`'s float outputs to its float arguments and `weights`.

    The gradient is taken eagerly, around whatever graph `function` calls. Plain `ms.jit` treats a
    list of tensors as constants and gives them zero gradients, so those cells read "wrong".
    """

    def floats(tree: Any, role: str) -> list[Any]:
        found = [leaf for leaf in leaves(tree) if framework.is_float(leaf)]
        if not found:
            raise NotDifferentiable(f"no float {role}")
        return found

    def differentiate(*args: Any) -> list[Any]:
        def loss(*tensors: Any) -> Any:
            watched = iter(tensors)
            rebuilt = map_leaves(lambda x: next(watched) if framework.is_float(x) else x, args)
            return framework.total(floats(function(*rebuilt), "result"))

        return framework.gradients(loss, floats(args, "argument"), weights)

    return differentiate
