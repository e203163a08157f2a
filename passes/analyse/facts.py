"""What a front end tells the passes about the world outside a function."""

from __future__ import annotations

from collections.abc import Collection, Set
from typing import Any, Protocol

from transpile.passes.analyse.types import Api, Effect, Function, Known, Seq, Type


class Scope(Protocol):
    """The globals and closure of one function."""

    owner: Known | None
    """The class whose body defines the function."""
    class_name: str
    """The name of that class, with which private names are mangled. Empty outside a class."""

    def lookup(self, name: str) -> Type: ...

    def defines(self, name: str) -> bool:
        """Whether the name is taken."""


class BlockSharer(Protocol):
    """Compares live layers, and makes the shared calls that `blocks/layers.py` calls instead."""

    @property
    def traces(self) -> bool:
        """Whether layers are lowered by a trace, which runs their loops as Python does."""

    def representative(self, layer: Type) -> Type:
        """Return the one layer that stands for all those with the same structure as this one."""

    def note_sites(self, layer: Type) -> None:
        """Record that the layer's own code has a loop or a branch to rewrite."""

    def note_loops(self, layer: Type) -> None:
        """Record that the layer's own code has loops, to be rewritten only if its trace fails."""

    def trace_whole(self, layer: Type) -> bool:
        """Have a layer traced, and rewritten only if that fails. Returns whether that repays."""

    def attribute(self, call: Any, loop: Any, layers: list[Type]) -> None:
        """Report a traced loop, with the blocks among its layers that a call's site has shared."""

    def note_random_ops(self, layer: Type) -> None:
        """Record that the layer's own code draws random numbers."""

    def for_each(self, name: str, key: Any, layers: Seq, forced: bool, chained: bool) -> str | None:
        """Define `name` as a function that gives a shared call for each layer. Returns why not, if
        it can't.

        The layers are `chained` if the loop only calls each on the result of the one before.
        """

    def for_one(self, name: str, key: Any, kind: Type, forced: bool) -> str | None:
        """Define `name` as the shared call of a layer or a function.

        Returns why not, if it can't.
        """


class Facts(Protocol):
    """What the passes may ask about the world outside a function.

    The decorator answers from live values, and the command line from the source.
    """

    sees_values: bool
    numpy_scalars: bool
    """Whether a NumPy scalar has been described as the Python number of the same value."""
    frameworks: set[str]
    """The frameworks that the function's arguments and captured values belong to."""
    usual_framework: str
    """The framework to assume when nothing in the function shows one, or an empty string."""
    training: bool
    """Whether Keras layers may be in training mode when a call doesn't say."""
    flows: Any
    """The flow of each callee for each set of arguments, or None if they aren't to be kept."""
    shared_calls: BlockSharer | None
    masked: bool
    """Whether an argument or a captured tensor carries a Keras mask."""
    reads_losses: bool
    """Whether the code is known to read a Keras layer's `losses`."""
    dynamic_sizes: Set[int]
    """The lines at which a trace has found a size that depends on a tensor's values."""

    @property
    def traces(self) -> bool:
        """Whether the graph is built by running the code, so that its effects can be watched."""

    @property
    def corrects(self) -> bool:
        """Whether MindSpore compiles for us, and reads `+=` and `_no_grad` as eager code does."""

    def note_name(self, name: str) -> None:
        """Record that code which may run reads a variable or an attribute of this name."""

    def note_entry(self, function: Function, deferred: bool) -> None:
        """Record that a function is analysed, or that it is `deferred`: only a running graph calls
        it.
        """

    def weight_id(self, kind: Type) -> int:
        """Return a number that is this weight's alone, or 0 if the type isn't one weight's own."""

    def is_pure(self, function: Api) -> bool:
        """Whether a function that isn't a framework's is known to have no effect of its own."""

    def creates_weights(self, cls: Api) -> bool:
        """Whether a new layer of this class may have weights."""

    def effect_of_use(self, value: Known) -> Effect | None:
        """What walking the object, or applying an operator to it, does, if that is known."""

    def items(self, value: Known) -> Type:
        """A container such as a `deque` as a `Seq` or a `Mapping`. Any other object as it is."""

    def attribute(self, owner: Known, name: str) -> Type:
        """The type of `owner.name`."""

    def attribute_names(self, owner: Known) -> Collection[str] | None:
        """Return the names of all the attributes of an object, or None if they can't be listed."""

    def member(self, library: Api, name: str) -> Type:
        """The type of `library.name`: an `Api`, unless the program has put its own code there."""

    def implies(self, operand: Type, *methods: str) -> None:
        """Record that the code may call these special methods of an object without naming them."""

    def inherited(self, cls: Known, receiver: Type, name: str) -> Type:
        """The type of `super(cls, receiver).name`."""

    def effects_of_call(self, value: Known) -> Collection[Effect]:
        """What the framework does around the user's own method, when a layer is called."""

    def hidden_effects(self, callee: Type, line: int) -> Collection[Effect]:
        """Return the effects that the framework, or an earlier trace, shows for a call that no
        table lists.
        """

    def probe(self, callee: Type, args: list[Type], keywords: dict[str, Type]) -> Type:
        """What the framework says that a call of an operator gives, or `UNKNOWN`."""

    def callable(self, value: Known) -> Type:
        """What runs when the object is called: a `Function`, a `Record` to fill, `UNKNOWN`,
        a `Partial`, or the `Effect` of a call that can't be followed."""

    def bind(self, scope: Scope, name: str, alias: str) -> None:
        """Let generated code reach `name` of another scope as `alias`."""

    def define(self, name: str, value: object, kind: Type) -> None:
        """Let generated code reach an object that no scope names."""
