"""Branches on tensors. MindSpore compiles this file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import Tensor, ops

from transpile.runtime import build_context
from transpile.runtime.forms import plain
from transpile.runtime.mindspore import widening
from transpile.runtime.mindspore.stacks import is_fixed, is_ranked, look
from transpile.runtime.mindspore.staging import Abstract, decides, in_graph, is_tensor
from transpile.runtime.mindspore.values import truth

Arm = Callable[..., Any]


@decides
def alike(a: Any, b: Any, known: Callable[[Any], bool] = is_ranked) -> bool:
    """Whether both are tensors of one shape and dtype, or containers of such."""
    if isinstance(a, dict):
        same = isinstance(b, dict) and list(a) == list(b)
        return same and alike([*a.values()], [*b.values()], known)
    if isinstance(a, list | tuple):
        same = type(a) is type(b) and len(a) == len(b)
        return same and all(alike(x, y, known) for x, y in zip(a, b))
    return known(a) and known(b) and look(a) == look(b)


@decides
def has_unset(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(has_unset, value))
    return isinstance(value, str) and value == plain.UNSET


@decides
def _zeros(model: Any) -> Any:
    if isinstance(model, list | tuple):
        return type(model)(map(_zeros, model))
    if not is_fixed(model):
        raise build_context.ConditionFailed("a variable that only one arm sets has no fixed shape")
    return Tensor(np.zeros(model.shape), model.dtype)


def _filled(value: Any, model: Any) -> Any:
    """`value`, with zeros like the model's tensors in place of whatever is unset."""
    if not has_unset(value):
        return value
    if isinstance(value, tuple):
        return tuple([_filled(a, b) for a, b in zip(value, model)])
    return _zeros(model)


@decides
def is_symbolic(condition: Any) -> bool:
    return isinstance(condition, Abstract)


def cond(condition: Any, if_true: Arm, if_false: Arm, *inputs: Any) -> Any:
    if_true, if_false = widening.arm(if_true), widening.arm(if_false)
    if not (is_symbolic(condition) and has_unset(inputs)):
        return plain.cond(condition, if_true, if_false, inputs)
    # Only the shapes of these two calls are used, so they never run.
    blank_yes, blank_no = _blank(if_true(*inputs)), _blank(if_false(*inputs))
    if condition:
        return _filled(if_true(*inputs), blank_no)
    return _filled(if_false(*inputs), blank_yes)


@decides
def _blank(model: Any) -> Any:
    if isinstance(model, list | tuple):
        return type(model)(map(_blank, model))
    return _zeros(model) if is_fixed(model) else plain.UNSET


@decides
def _selects(condition: Any) -> bool:
    return in_graph() and is_tensor(condition)


@decides
def _agree(yes: Any, no: Any) -> bool:
    flat = not isinstance(yes, list | dict) and all(
        map(is_tensor, yes if type(yes) is tuple else [yes])
    )
    return (flat and alike(yes, no, is_fixed)) or build_context.give_up(
        "the arms differ in shape or dtype"
    )


@decides
def _has_gradient(value: Any) -> bool:
    return is_tensor(value) and value.dtype in ms.dtype.float_type


def _masked(taken: Any, value: Any) -> Any:
    if isinstance(value, list):
        return [_masked(taken, item) for item in value]
    if isinstance(value, tuple):
        return tuple([_masked(taken, item) for item in value])
    if _has_gradient(value):
        return ops.select(taken, value, ops.ones_like(value))
    return value


def select(condition: Any, if_true: Arm, if_false: Arm, *inputs: Any) -> Any:
    """Like `cond`, for arms that are safe to run when they aren't taken."""
    if not _selects(condition):
        return cond(condition, if_true, if_false, *inputs)
    if_true, if_false = widening.arm(if_true), widening.arm(if_false)
    taken = truth(condition)
    yes = if_true(*_masked(taken, inputs))
    no = if_false(*_masked(ops.logical_not(taken), inputs))
    yes, no = _filled(yes, no), _filled(no, yes)
    if not _agree(yes, no):
        return cond(condition, if_true, if_false, *inputs)
    if isinstance(yes, tuple):
        return tuple([ops.select(taken, a, b) for a, b in zip(yes, no)])
    return ops.select(taken, yes, no)
