"""The kinds of effect, and which library calls have them."""

from __future__ import annotations

import functools
import re

from transpile.passes.analyse.causes import Cause
from transpile.passes.analyse.types import Effect
from transpile.passes.dialects import DIALECTS, FRAMEWORKS, is_listed

PYTHON = "python"
"""The kind of an effect that happens in Python, and so only once under any jit.

Its `Cause` says whether the code can be compiled.
"""
SOFTENED = "softened"
"""A Python effect in an arm that may not be taken, which only a trace can tell."""
RANDOM = "random"
STATE = "state"
"""The kinds of effect that an operator has.

A rolled loop keeps their order, and a vmap or a select does not.
"""
PARTIAL = "partial"
"""Fails for some values, as a gather does. It must not run speculatively, or under XLA."""
COSTLY = "costly"
"""Too dear to compute for an arm that isn't taken."""
FOREIGN = "foreign"
"""A pure operator about which nothing else is known."""

SITES = "sites"
"""Calls the user's code, in which there is a loop over tensors or a branch on one."""
UNROLLED = "unrolled"
"""Calls the user's code, in which there are loops that a trace is to run: see `unrolled.py`."""
RECORD = "record"
"""Builds a named tuple or a dataclass."""
MISREAD = "misread"
"""MindSpore's graphs get it wrong, unless `normalise/idioms.py` spells it another way."""
MISREAD_WHY = "MindSpore's graphs may get {} wrong"
CHANGING = "changing"
"""Reads a `Changing` number. The effect's subject is its slot."""
SIZE = "size"
LENGTH = "length"
"""Read a size that may be dynamic, from `shape` or with `len`."""
MASK = "mask"
LOSS = "loss"
"""A Keras layer may attach a mask to its result, or add to `layer.losses`."""
MAKES = "makes"
PINNED = "pinned"
"""Unanalysed code may create a Python object with state (`MAKES`), or use one (`PINNED`).

If a function does both, the use must run in each iteration, and only in the arm that is taken.
"""
CONVERT = "convert"
"""Only TensorFlow's AutoGraph can put this in a graph, as with a loop over a dataset."""

IMPURE = frozenset((PYTHON, RANDOM, STATE))
ANY = IMPURE | {PARTIAL, COSTLY, FOREIGN}

OPAQUE = (Cause.UNKNOWN, Cause.CALLBACK, Cause.CHECK)
"""The causes of operators that may fail, or run the user's Python."""
MORE_MUTATORS = frozenset("add discard appendleft popleft rotate move_to_end".split())
"""The methods that change a set, a deque or an ordered dict."""

ABOUT_TENSORS = frozenset("is_tensor is_floating_point rank size numel dim ndimension".split())

_PYTHON_ONLY = re.compile(
    r"(.*\.)?(executing_eagerly|inside_function|init_scope|(set|manual)_(random_)?seed"
    r"|get_static_value|is_symbolic_tensor|clear_session|(save|load)(_\w+)?)"
    r"|.*\.config\.(.*\.)?(set|enable|disable|run)_\w+"
)
_READS_OR_WRITES = re.compile(r"print_?(v2)?|timestamp|\w+summary|tensordump")
_CALLS_BACK = re.compile(r"(eager_)?py_?func(tion)?|numpy_function")
_CREATES = re.compile(r"variable|parameter|parametertuple|add_weight")
_RANDOM = re.compile(
    r"rand(?!om_?seed).*|.*drop_?(out|path).*|(log_?|standard_?|truncated_?)?normal_?|uniform.*"
    r"|bernoulli_?|multinomial.*|gamma|poisson|(standard_?)?laplace|shuffle|rrelu|gumbel_softmax"
    r"|gaussian_?noise|.*candidate_?sampler|choice_with_mask|sampled_softmax_loss|nce_loss"
)
_STATE = re.compile(
    r"assign.*|(scatter|inplace|apply|sparse_?apply|fused).*|index_?add|batch_?norm.*|instance_?norm.*"
    r"|all_?(reduce|gather|to_?all).*|allto?all.*|reduce_?scatter.*|barrier|i?send|i?recv|receive"
    r"|depend|adam.*|sgd|momentum|update_state|get_replica_context|get_strategy"
    r"|collective_?.*|nccl.*|broadcast|neighbor_?exchange.*|distributed_?grad_?reducer"
)
_CHECKS = re.compile(r"assert.*|check_numerics")
_PARTIAL = re.compile(r"gather.*|embedding.*|take.*|index_select")
_NO_TENSOR = re.compile(
    r".*\.(nest|tree|types|communication)\..*|.*\.((get|is|has|make|check|standardize|result)_\w+"
    r"|\w*(_len|split|Split|partition|gradients|dtype|Shape|Spec|Map)|isconstant|mutable|as_str)"
)


@functools.cache
def may_give_no_tensor(name: str) -> bool:
    """Whether a framework's function is, by its name, not one that gives a single tensor."""
    effect = of_library_call(name) if framework_of(name) else None
    on_tensors = (Cause.CREATES, Cause.IN_PLACE)
    outside = effect is not None and effect.kind == PYTHON and effect.cause not in on_tensors
    return outside or bool(_NO_TENSOR.fullmatch(name))


def gives_python_number(name: str) -> bool:
    """Whether a framework's function tells of a tensor in Python. `tf.size` gives a tensor."""
    leaf = name.rpartition(".")[2].lower()
    return leaf == "is_tensor" or (leaf in ABOUT_TENSORS and not is_listed("tensor_sizes", name))


def of_method(name: str) -> Effect | None:
    """The effect of a tensor's method, which is that of the function of the same name."""
    homes = (one.methods for one in DIALECTS.values() if one.methods)
    return next(filter(None, (of_library_call(f"{home}.{name}") for home in homes)), None)


def elementwise_draw(name: str) -> str:
    """Return how an element-wise random operator is told the size of its result.

    That is "mask" for a tensor that it multiplies, "like" for one whose shape it takes, and "shape"
    for a shape. It is empty for any other name.
    """
    return next((way for way in ("mask", "like", "shape") if is_listed(f"{way}_random", name)), "")


def public_name(name: str) -> str:
    """The usual name of a library's module or function: `keras.ops`, for `tf.keras.ops` too."""
    for dialect in DIALECTS.values():
        for part, usual in dialect.aliases:
            name = name.replace(part, usual)
    return name


def framework_of(name: str) -> str | None:
    return FRAMEWORKS.get(name.partition(".")[0])


@functools.cache
def of_library_call(name: str) -> Effect | None:
    """The effect of calling a framework's function or operator, apart from being unknown."""
    leaf = name.rpartition(".")[2].lower()
    if _CREATES.fullmatch(leaf):
        return Effect(PYTHON, "{} creates a weight on every call", cause=Cause.CREATES)
    if _PYTHON_ONLY.fullmatch(name) or is_listed("python_only", name):
        return Effect(PYTHON, "{} runs in Python, outside any graph")
    if leaf == "convert_to_numpy":
        return Effect(PYTHON, "{} reads a tensor's value into Python", cause=Cause.VALUE)
    if _CALLS_BACK.fullmatch(leaf):
        return Effect(PYTHON, "{} calls back into Python", cause=Cause.CALLBACK)
    if not is_listed("graph_code", name) or _READS_OR_WRITES.fullmatch(leaf):
        return Effect(PYTHON, "{} may have effects", cause=Cause.FRAMEWORK)
    if is_listed("writing_collectives", name):
        return Effect(PYTHON, "{} changes a tensor in place", cause=Cause.OVERWRITE)
    if _RANDOM.fullmatch(leaf) or re.search(r"\.random(_ops)?\.(?!stateless)", name):
        return Effect(RANDOM, "{} draws random numbers")
    if re.search(r"\.(communication|comm_ops|distributed?|optim|optimizers|metrics)\.", name) or (
        _STATE.fullmatch(leaf) and not is_listed("stateless", name)
    ):
        return Effect(STATE, "{} updates state", cause=Cause.UPDATE)
    if is_listed("in_place", name):
        return Effect(PYTHON, "{} changes a tensor in place", cause=Cause.IN_PLACE)
    if _CHECKS.fullmatch(leaf) or ".debugging." in name:
        return Effect(
            STATE, "{} must run, in order, even if nothing uses its result", cause=Cause.CHECK
        )
    if _PARTIAL.fullmatch(leaf):
        return Effect(PARTIAL, "{} fails for some values")
    return None
