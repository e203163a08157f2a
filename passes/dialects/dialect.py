"""The questions that a pass may ask about a framework."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import gast

from transpile.passes.tree import Node


@dataclass(frozen=True)
class Emitter:
    """How the neutral forms are spelled."""

    modules: dict[str, str]
    """The name that templates give each module, and its dotted name."""
    dtype: Callable[[str], str]
    """The template for a dtype."""
    native: Callable[[str, list[Node]], str | None]
    """The template for a form, in which `a`, `b` and `c` are its arguments, and `more` all but the
    first. None leaves the form to the helper of the same name."""


@dataclass(frozen=True)
class Names:
    """Regular expressions for whole dotted names in a framework's packages. "" matches none."""

    graph_code: str
    """The functions and classes that only make operators, unless their own name says otherwise."""
    python_only: str
    """Those that read files or change settings, outside any graph."""
    writing_collectives: str = ""
    """The collectives that change a tensor in place."""
    in_place: str = ""
    """The other operators that do."""
    stateless: str = ""
    """The pure functions whose name suggests an update."""
    tensor_sizes: str = ""
    """The functions such as `size` and `rank` that give a tensor, and not a Python number."""
    zeroes_lists: str = ""
    """The functions that make a constant of a list, in which a graph's tensors become zeros."""
    mask_random: str = ""
    like_random: str = ""
    shape_random: str = ""
    """The element-wise random operators, by how they are told the size of their result."""
    uncatalogued: str = ""
    """The functions that have a catalogued operator's name, and take other arguments."""
    scopes: str = ""
    """The context managers that only act on the operators made inside them."""
    eager_loops: str = ""
    """The functions that run a test and a body in turns, which in eager code is a Python loop."""
    layer_library: str = ""
    """A library of layers such as Keras, whose calls take `training` and have other defaults."""


@dataclass(frozen=True)
class Dialect:
    """What the passes know of one framework.

    Each flag names a limit or a fault, so False is what Python would do.
    """

    name: str
    emitter: Emitter
    packages: tuple[str, ...]
    """The top-level packages that belong to it."""
    names: Names
    functions: dict[str, str]
    """The modules whose functions the catalogue describes, each with its `Call.library`."""
    classes: tuple[str, ...]
    """The packages whose operator and layer classes it describes."""

    aliases: tuple[tuple[str, str], ...] = ()
    """Parts of dotted names, each with what takes its place in the usual name."""
    methods: str = ""
    """The module that has a function for each method of a tensor, if there is one."""

    # The compiler
    parses: bool = False
    """It reads the source and converts branches on tensors itself. Otherwise it runs the code."""
    misreads: bool = False
    """It gets some of Python and of the tensor methods wrong: see `normalise/idioms.py`."""
    updates_in_place: bool = False
    """In its graphs `x += y` changes `x`, where its eager mode makes a new tensor."""
    rounds_floats: bool = False
    """Python floats become float32: in arithmetic in a graph, and beside any tensor."""
    hides_sizes: bool = False
    """`shape` holds None for a dynamic axis. Otherwise it is `len` that goes wrong there."""

    # Operators
    promotes_by_rank: bool = False
    """A scalar tensor doesn't widen the tensor that it meets, and a batch of scalars does."""
    converts_arrays: bool = False
    """An operator takes a NumPy array, in the dtype of the tensor beside it."""
    indexes_by_list: bool = False
    """A list in a subscript picks rows, as in NumPy. Otherwise it has an index for each axis."""
    copies_shared_matrix: bool = False
    """A batched product copies an operand that has no batch axis."""
    inexact_reductions: bool = False
    """Its reductions add integers as floats, and differ from `maximum` on NaN."""

    # Loops
    scan: str = "while"
    map_fn: str = "while"
    """The names of the strategies for a rolled loop with a state, and without."""
    has_hypermap: bool = False
    """It maps over a ragged list in one operator. Otherwise like tensors are grouped for vmap."""
    has_xla: bool = False
    trusts_vmap: bool = False
    """Its vmap raises on what it can't batch, and takes dynamic axes."""
    slow_turns: bool = False
    """One iteration of its `while` has the overhead of a handful of small operators."""
    drops_loops: bool = False
    """It drops a rolled loop whose values are unused, even one that updates weights."""
    drops_calls: bool = False
    """It drops a call that gives no tensor, unless an operator such as `assign` is in it."""
    assumes_no_aliases: bool = False
    """In a function that isn't inlined, it takes two names of one weight for two weights."""
    peels_ordered: bool = False
    """Its helper runs the first iteration of a loop with effects apart from the others."""
    widens_loops: bool = False
    """A tensor that its rolled loop carries may change in size."""
    chains_blocks: bool = False
    """A run of like blocks can be rolled into a loop over their weights."""

    # Gradients
    fragile_gradients: bool = False
    """Gradients are lost or fail for records, masked writes, stepped slices, flags and dynamic
    ranks.
    """
    tape_redraws: bool = False
    """An eager tape runs a graph's loops and branches again, random operators included."""
    none_gradients: bool = False
    """Eager code gives None for a weight that a call didn't use."""
    transforms: tuple[str, ...] = ()
    """The functions that take a function and give its gradient's."""


def is_display(node: Node) -> bool:
    return isinstance(node, gast.List | gast.Tuple)
