"""Why an expression has an effect. Decisions go by these, and never by a message's wording."""

from __future__ import annotations

import enum


class Cause(enum.StrEnum):
    """The reason why an expression has an effect.

    The runtime, which imports no pass, names a cause by its value.
    """

    OTHER = enum.auto()
    CALL = enum.auto()
    """It calls a function of the user's."""
    UPDATE = enum.auto()
    """It updates weights, or the state of a layer or a metric."""
    OUTPUT = enum.auto()
    """It is an operator that prints."""
    CHECK = enum.auto()
    """It is an operator that raises for some values."""

    HOST = enum.auto()
    """It prints, reads a clock or draws a random number, in Python."""
    VALUE = enum.auto()
    """Python needs the value of a tensor."""
    CREATES = enum.auto()
    """It creates a weight on every call."""
    UNBUILT = enum.auto()
    """It calls a layer or an optimizer that has yet to create its weights."""
    WRITE = enum.auto()
    """It changes an object that outlives the call."""
    OVERWRITE = enum.auto()
    """It gives a tensor or an array new values, from Python."""
    ITERATOR = enum.auto()
    """It advances a Python iterator."""
    NONLOCAL = enum.auto()
    """It sets a variable of an enclosing function."""

    MAYBE_WRITE = enum.auto()
    """It is a write that may not run, or that may leave the object as it was."""
    ALIAS = enum.auto()
    """It changes a container that another name may refer to."""
    SYNTAX = enum.auto()
    """It is a statement that the analysis doesn't follow, such as `try`."""
    IDENTITY = enum.auto()
    """It compares tensors with `is`."""
    IN_PLACE = enum.auto()
    """It is an operator that changes a tensor, other than a weight, in place."""

    FRAMEWORK = enum.auto()
    """It calls the framework's code, of which the analysis knows nothing."""
    UNKNOWN = enum.auto()
    """It calls other code that the analysis can't follow."""
    CALLBACK = enum.auto()
    """It is an operator that calls a Python function each time the graph runs."""
    REPLICAS = enum.auto()
    """It runs a function in each replica of a strategy."""


UNANALYSED = frozenset((Cause.FRAMEWORK, Cause.UNKNOWN, Cause.CALLBACK, Cause.REPLICAS))
"""The causes that mean "not analysed".

The decorator lets such code into the graph, and an emitted file leaves it unjitted.
"""
WRITES = frozenset((Cause.WRITE, Cause.OVERWRITE, Cause.MAYBE_WRITE, Cause.ALIAS, Cause.IN_PLACE))
DOUBTS = frozenset((Cause.MAYBE_WRITE, Cause.ALIAS, Cause.SYNTAX, Cause.IDENTITY, Cause.IN_PLACE))
"""The causes that may or may not be Python effects.

They rule out the rewrites, and a trace of the code as written settles them.
"""
