"""Branches on tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.forms import plain
from transpile.runtime.tensorflow.stacks import look
from transpile.runtime.tensorflow.values import is_tensor, refuse_masks, truth

Arm = Callable[..., Any]


def is_unset(value: Any) -> bool:
    return isinstance(value, str) and value == plain.UNSET


def rehearse(function: Callable[[], Any]) -> Any:
    """What a function would give, as specs and Python values. It is traced, and never runs."""
    seen = []

    def spec(leaf: Any) -> Any:
        if isinstance(leaf, tf.TensorArray):
            return tf.TensorArraySpec(dtype=leaf.dtype)
        return tf.TensorSpec(leaf.shape, leaf.dtype) if is_tensor(leaf) else leaf

    def record() -> None:
        seen.append(tf.nest.map_structure(spec, function()))

    tf.function(record, autograph=False).get_concrete_function()
    return seen[-1]


def filled(value: Any, model: Any) -> Any:
    """`value`, with zeros like the model's tensors in place of whatever is unset."""
    if is_unset(value) and not is_unset(model):
        return tf.nest.map_structure(lambda leaf: tf.zeros(leaf.shape, leaf.dtype), model)
    if type(value) is tuple and type(model) is tuple and len(value) == len(model):
        return tuple(map(filled, value, model))
    return value


def _tensors(value: Any) -> Any:
    """Return an arm's result if it holds only tensors.

    `tf.cond` would make a tensor of a Python value.
    """
    for leaf in tf.nest.flatten(refuse_masks(value)):
        if not (is_tensor(leaf) or isinstance(leaf, tf.TensorArray)):
            raise build_context.ConditionFailed(f"an arm of a branch on a tensor gives {leaf!r}")
    return value


def cond(condition: Any, if_true: Arm, if_false: Arm, *inputs: Any) -> Any:
    if tf.executing_eagerly() or not is_tensor(condition):
        return plain.cond(condition, if_true, if_false, inputs)
    arms = [functools.partial(arm, *inputs) for arm in (if_true, if_false)]
    models = [rehearse(arm) if any(map(is_unset, inputs)) else None for arm in arms]
    return tf.cond(
        truth(condition),
        lambda: _tensors(filled(arms[0](), models[1] or models[0])),
        lambda: _tensors(filled(arms[1](), models[0] or models[1])),
    )


def select(condition: Any, if_true: Arm, if_false: Arm, *inputs: Any) -> Any:
    """Like `cond`, for arms that are safe to run when they aren't taken."""
    if (
        tf.executing_eagerly()
        or not is_tensor(condition)
        or build_context.current() == build_context.PLAIN
    ):
        return cond(condition, if_true, if_false, *inputs)
    taken = truth(condition)
    yes = if_true(*[_masked(taken, value) for value in inputs])
    no = if_false(*[_masked(tf.logical_not(taken), value) for value in inputs])
    yes, no = filled(yes, no), filled(no, yes)
    pairs = list(zip(yes, no)) if type(yes) is tuple and type(no) is tuple else [(yes, no)]
    if not all(is_tensor(a) and is_tensor(b) and look(a) == look(b) for a, b in pairs):
        build_context.give_up("the arms differ in shape or dtype")
        return cond(condition, if_true, if_false, *inputs)
    if not all(tf.TensorShape(a.shape).is_fully_defined() for a, _ in pairs):
        build_context.give_up("the shape of an arm's result isn't fixed")
        return cond(condition, if_true, if_false, *inputs)
    chosen = tuple(tf.where(taken, a, b) for a, b in pairs)
    return chosen if type(yes) is tuple else chosen[0]


def _masked(taken: Any, value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_masked(taken, item) for item in value)
    if not is_tensor(value) or not tf.as_dtype(value.dtype).is_floating:
        return value
    return tf.where(taken, value, tf.ones_like(value))
