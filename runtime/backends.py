"""What the call boundary needs from a framework, and how it finds the framework."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, cast

from transpile.runtime.errors import TranspileError

LOWERED = "lowered"
NAMES = ("mindspore", "tensorflow")
PACKAGES = {"mindspore": "mindspore"} | dict.fromkeys(
    ("tensorflow", "keras", "keras_hub", "tf_keras"), "tensorflow"
)


@dataclass(frozen=True)
class Context:
    """What, besides its arguments, decides the graph that a call needs."""

    gradient: bool = False
    nested: bool = False
    training: bool = False
    second_order: bool = False
    replica: bool = False
    """Whether the call is one replica's part of a distributed step."""
    deterministic: bool = False
    precision: Hashable = None
    """The policy of the graph that the call is inside."""
    xla: bool = False
    """Whether XLA compiles that graph."""
    forward_mode: bool = False
    """Whether a forward-mode derivative is being taken."""
    switched_off: bool = False
    """Whether the framework's own switch has every jitted function run eagerly."""


class LayerEffect(NamedTuple):
    """Something that a call of a layer does. The words are those of `passes/analyse`."""

    kind: str
    text: str
    cause: str = "other"


@dataclass
class Layer:
    """What a framework knows about one of its layers or operator objects."""

    name: str
    forward: Callable[..., Any] | None = None
    """The user's own `construct` or `call`, unbound."""
    via: str = "opaque"
    inner: Callable[..., Any] | None = None
    """The plain function that an operator such as a `constexpr` stands for."""
    effects: list[LayerEffect] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    children: list[Any] = field(default_factory=list)
    """The layers and functions that the framework's code calls."""
    own: list[str] = field(default_factory=list)
    """The attributes that the user's code has set."""
    weights: list[Any] = field(default_factory=list)
    chain: bool = False
    """Whether it is a sequence of its children."""
    keys: list[str] = field(default_factory=list)
    """The name of each child, if it is a dict of them."""
    watched: list[str] = field(default_factory=list)
    """The attributes that the framework's code reads."""


@dataclass(frozen=True)
class Anatomy:
    """Which attributes of a framework's object say nothing about what it computes."""

    bookkeeping: frozenset[str] = frozenset()
    labels: frozenset[str] = frozenset()
    """The attributes that matter only if the user's code reads them, such as a name."""
    base: frozenset[str] | None = None
    """For a class of the user's, the attributes that the framework reads.

    None if it may read any.
    """


@dataclass
class Observed:
    """What building a graph has shown about it."""

    effects: set[tuple[str, int]] = field(default_factory=set)
    """The files and lines on the stack whenever an operator with an effect was created."""
    unknown_sizes: set[tuple[str, int]] = field(default_factory=set)
    """The files and lines at which the user's code was given None for a size."""
    xla: bool = False
    seeds_hold: Callable[[], bool] | None = None
    """For a graph with random operators: tells whether they still follow the global seed."""
    seeded: Callable[[], bool] = bool
    """Tells whether the graph has a random operator with a seed."""
    calls: bool = False
    """Whether it calls a function that the backend has made, and that could be inlined."""
    conceded: dict[str, list[str]] = field(default_factory=dict)
    """The place of each loop whose strategy turned out not to fit, with the next one and why."""
    lowered: bool = False
    """Whether it has code that the backend wrote, in a module whose stem is `LOWERED`."""
    notes: list[str] = field(default_factory=list)
    """What the report is to say of the work that the backend has shared."""
    later_notes: list[str] = field(default_factory=list)
    """What it is to say of things that have happened since the build."""
    caveats: list[tuple[str, str]] = field(default_factory=list)
    """Each way in which the graph differs from eager code and can't be corrected, with a fix."""

    def note_shared(self, what: str, count: int) -> None:
        """Note that `count` weights call one function, if any do."""
        if count:
            self.calls = True
            self.notes.append(f"{what} is shared by {count} weights")


@dataclass
class GraphSpec:
    """What to compile: `body(*args, **kwargs)`, in which each `Input` stands for a tensor."""

    body: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    inputs: list[Any]
    context: Context
    xla: bool = False
    records_as_tuples: bool = False
    """Whether the body reads the fields of named tuples and dataclasses by position, if it must."""
    pure: bool = False
    """Whether running the graph twice is harmless."""
    dynamic_shapes: dict[int, tuple[int | None, ...]] = field(default_factory=dict)
    """By position, the shapes of the inputs that have dynamic axes, which are None."""
    options: dict[str, Any] = field(default_factory=dict)
    """The options of the framework's own jit that the user chose."""
    layers: Sequence[Any] = ()
    """The Keras layers whose `losses` the body may change or read."""
    anonymous: Sequence[Any] = ()
    """The weights that the body can reach, if it reads no weight's name."""
    twins: Sequence[int] = ()
    """For each input, the first that is the same tensor. Empty if that makes no difference."""
    runs_replicas: bool = False
    """Whether the trace waits for a thread in each replica, which may build graphs too."""
    strict_syntax: bool = False
    """Whether MindSpore must not hand any part of the body to Python."""
    draws: bool = True
    """Whether the body may draw random numbers."""
    differentiated: bool = False
    """Whether a gradient is taken in the body, or of it."""
    analysed: bool = False
    """Whether all of the body's code was analysed, so that no gradient can hide in it."""
    shares: bool = False
    """Whether what repeats inside the framework's own code may be compiled once."""
    inlined: bool = False
    """Whether this is the second build, in which nothing that repeats is left to a call."""
    weights: int = 0
    """How many weights the body can reach."""
    repeats: Any = None
    """The `RepeatedBlocks` of the layers which the body can reach, if they may be lowered."""
    concedes: bool = False
    """Whether a short loop that can't be rolled is unrolled, in place of failing the build."""
    tests_sizes: bool = False
    """Whether the body compares or returns a size that may depend on a tensor's values."""
    varying_sizes: bool = False
    """Whether the body may read the size of an axis that we have made dynamic."""
    observed: Observed = field(default_factory=Observed)
    """The build fills this in."""

    @property
    def concessions(self) -> dict[str, list[str]] | None:
        return self.observed.conceded if self.concedes else None


class Input:
    def __init__(self, position: int) -> None:
        self.position = position


class Backend(Protocol):
    """The `backend` module of a framework's package."""

    NAME: str
    FORWARD: str
    """The method of a layer that computes its result."""
    LOWERS: bool
    """Whether its layers can be lowered to operators, by tracing them."""
    STORES_GRAPHS: bool
    """Whether this release has all that the cache on disk needs."""
    IDLE: frozenset[str]
    """The attributes of the framework's objects that say nothing about what they compute."""

    def classify(self, cls: type) -> str | None:
        """Return "tensor", "variable", "composite" or "dtype" for a framework's class, and
        otherwise None.
        """

    def obstacle(self, tensor: Any) -> str | None:
        """Why a graph can't take this tensor."""

    def signature(self, tensor: Any) -> Hashable: ...
    def describe(self, tensor: Any) -> tuple[tuple[int | None, ...] | None, str]: ...
    def dtype_name(self, dtype: Any) -> str: ...
    def context(self) -> Context: ...
    def device(self) -> str: ...
    def layer(self, value: Any) -> Layer | None: ...
    def sublayers(self, value: Any) -> list[Any]: ...
    def passes_through(self, value: Any) -> tuple[dict[str, Any], Set[Any]] | None:
        """If a layer now only hands its input back: the settings in it, and the code that runs."""

    def anatomy(self, value: Any) -> Anatomy | None: ...
    def weight_key(self, weight: Any) -> Hashable:
        """Return a key that is equal for weights which can take each other's place.

        None if no other can.
        """

    def settings(self, value: Any) -> list[str]:
        """The attributes that the framework reads, of a weight or of another of its objects."""

    def ambient(self, names: Set[str]) -> Callable[[Any], tuple[Any, ...]] | None:
        """Return a reader of the framework's own state that code with these names may bake in, or
        None.
        """

    def pin(self, run: Callable[..., Any], weights: Sequence[Any], updates: bool) -> Any:
        """Return a wrapper of `run` with a `holds()` method, if a graph is tied to its weights'
        memory.
        """

    def has_mask(self, tensor: Any) -> bool: ...
    def has_losses(self, value: Any) -> bool: ...
    def copying_methods(self, names: Set[str]) -> list[str]:
        """Return the in-place methods among `names` that give a new tensor in eager code."""

    def hidden_effects(self, callee: Any) -> Iterable[LayerEffect]:
        """Return the effects that no trace would show, of a function, a layer, or a method by its
        name.
        """

    def probing(self) -> AbstractContextManager[Callable[..., Any]]:
        """A scope for trying an operator. It gives a function from shape and dtype to a tensor."""

    def storage(self, tensor: Any, whole: bool = False) -> Hashable:
        """Return a key that is equal for tensors which share memory.

        With `whole`, None for a partial view.
        """

    def converted(self, body: Callable[..., Any]) -> Callable[..., Any]:
        """The function with the framework's own conversion of branches and loops."""

    def differentiating(self, gradient: Any, change: Callable[[Any], Any]) -> Any:
        """Given a function that takes the gradient of `f`, return one that takes `change(f)`'s.

        Returns None for anything else.
        """

    def shared_call(self, target: Any, repeats: Any) -> Callable[..., Any]: ...
    def shared_calls(
        self, targets: Sequence[Any], repeats: Any, chained: bool
    ) -> Callable[[], Any]:
        """Return a function that gives a shared call for each layer.

        If `chained`, one may cover several.
        """

    def from_numpy(self, array: Any) -> Any: ...
    def zeros(self, shape: Sequence[int], dtype: Any) -> Any: ...
    def to_numpy(self, tensor: Any) -> Any: ...
    def stack(self, tensors: Sequence[Any]) -> Any: ...
    def unstack(self, tensor: Any) -> Sequence[Any]: ...
    def hold(self, tensor: Any, weight: Any) -> Any: ...
    def assign(self, target: Any, value: Any) -> None: ...
    def call_as_written(self, function: Callable[..., Any]) -> Callable[..., Any]: ...
    def build(self, spec: GraphSpec) -> Callable[..., Any]: ...


_loaded: dict[str, Backend] = {}


def load(name: str) -> Backend:
    if name not in _loaded:
        if sys.modules.get(name) is None and (
            name in sys.modules or not importlib.util.find_spec(name)
        ):
            raise TranspileError(
                f"{name} isn't installed\n"
                f'  help: in a clone of transpile, run: pip install ".[{name}]" -c constraints.txt'
            )
        _loaded[name] = importlib.import_module(f"transpile.runtime.{name}.backend")
    return _loaded[name]


def imported() -> list[str]:
    """The frameworks that the program has imported. We never import one first."""
    return [name for name in NAMES if sys.modules.get(name) is not None]


def of_class(cls: type) -> Backend | None:
    return _of_class(cast(Hashable, cls))


@functools.lru_cache(maxsize=4096)
def _of_class(cls: Any) -> Backend | None:
    for base in cls.__mro__:
        name = PACKAGES.get(
            str(base.__module__).removeprefix("transpile.runtime.").partition(".")[0]
        )
        if name is not None:
            return load(name)
    return None
