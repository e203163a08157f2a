"""What a front end tells the passes about the world outside a function."""

from __future__ import annotations

from typing import Protocol

from transpile.passes.analyse.types import Known, Type


class Scope(Protocol):
    """The globals and closure of one function."""

    owner: Known | None
    """The class whose body defines the function."""
    class_name: str
    """Its name, which private names are mangled with. Empty outside a class."""

    def lookup(self, name: str) -> Type: ...

    def defines(self, name: str) -> bool:
        """Whether the name is taken."""


class Facts(Protocol):
    """The decorator answers from live values, and the command line from the source."""

    sees_values: bool
    numpy_scalars: bool
    """Whether a NumPy scalar has been described as the Python number of the same value."""
    frameworks: set[str]
    """Those that the function's arguments and captured values belong to."""
    usual_framework: str
    """The one to assume when nothing in the function says, or an empty string."""
    training: bool
    """Whether Keras layers may be in training mode when a call doesn't say."""

    def attribute(self, owner: Known, name: str) -> Type:
        """The type of `owner.name`."""

    def inherited(self, cls: Known, receiver: Type, name: str) -> Type:
        """The type of `super(cls, receiver).name`."""

    def callable(self, value: Known) -> Type:
        """What runs when the object is called: a `Function`, a `Record` to fill, `UNKNOWN`,
        or the Python `Effect` that rules the call out."""

    def bind(self, scope: Scope, name: str, alias: str) -> None:
        """Let generated code reach `name` of another scope as `alias`."""
