"""The kinds of effect, and which library calls have them."""

from __future__ import annotations

import functools
import re

from transpile.passes.analyse.types import Effect

PYTHON = "python"
"""Would happen once under any jit, or can't be analysed. The code stays eager."""
RANDOM = "random"
STATE = "state"
"""Graph effects. A rolled loop keeps their order, and a vmap or a select does not."""
PARTIAL = "partial"
"""Fails for some values, as a gather does. It must not run speculatively, or under XLA."""
COSTLY = "costly"
"""Too dear to compute for an arm that isn't taken."""
FOREIGN = "foreign"
"""A pure operator about which nothing else is known."""

SITES = "sites"
"""Calls the user's code, in which there is a loop over tensors or a branch on one."""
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

IMPURE = frozenset((PYTHON, RANDOM, STATE))
ANY = IMPURE | {PARTIAL, COSTLY, FOREIGN}

FRAMEWORKS = {"mindspore": "mindspore"} | dict.fromkeys(
    ("tensorflow", "keras", "keras_hub"), "tensorflow"
)

_GRAPH_CODE = re.compile(
    r"mindspore\.(ops|mint|nn|numpy|scipy|amp|common|communication|Tensor|tensor|mutable|vmap"
    r"|grad|value_and_grad|jvp|vjp|Parameter)\b"
    r"|keras\.(src\.)?(ops|layers|activations|losses|random|backend|models|optimizers|metrics"
    r"|Variable|Sequential|Model|Layer)\b"
    r"|keras_hub\.(src\.)?(layers|models|utils\.keras_utils)\b"
    r"|tensorflow\.(?!(python\.)?(io|data|summary|config|train|saved_model|profiler|test|lite"
    r"|autograph)\b)"
)
_PYTHON_ONLY = re.compile(
    r"print_?|py_?func(tion)?|numpy_function|executing_eagerly|inside_function|init_scope|timestamp"
    r"|set_seed|manual_seed|get_static_value|convert_to_numpy|\w+summary|tensordump"
    r"|is_symbolic_tensor"
)
_CREATES = re.compile(r"variable|parameter|parametertuple|add_weight")
_RANDOM = re.compile(
    r"rand(?!om_?seed).*|.*drop_?(out|path).*|(log_?|standard_?|truncated_?)?normal_?|uniform.*"
    r"|bernoulli_?|multinomial.*|gamma|poisson|(standard_?)?laplace|shuffle|rrelu|gumbel_softmax"
    r"|gaussian_?noise|.*candidate_?sampler|choice_with_mask|sampled_softmax_loss|nce_loss"
)
_DRAWS = {"dropout": "mask", "rand_like": "like", "randn_like": "like"}
_DRAWS |= dict.fromkeys(("rand", "randn", "standard_normal"), "shape")
_STATE = re.compile(
    r"assign.*|(scatter|inplace|apply|sparse_?apply|fused).*|index_?add|batch_?norm.*|instance_?norm.*"
    r"|all_?(reduce|gather|to_?all).*|allto?all.*|reduce_?scatter.*|barrier|i?send|i?recv|receive"
    r"|depend|adam.*|sgd|momentum|update_state|get_replica_context|get_strategy"
    r"|collective_?.*|nccl.*|broadcast|neighbor_?exchange.*|distributed_?grad_?reducer"
)
_WRITING_COLLECTIVES = re.compile(
    r"mindspore\.(mint\.distributed|ops\.communication)\.(\w+\.)*(?!get_|is_)[a-z_]+"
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
    outside = effect is not None and "outside any graph" in effect.text
    return outside or bool(_NO_TENSOR.fullmatch(name))


def elementwise_draw(name: str) -> str:
    """How one of MindSpore's operators that draw for each element alone is told their number.

    It is by a tensor that it multiplies by a "mask", by one that the result is "like", or by a
    "shape". Empty for any other name.
    """
    package, _, leaf = name.rpartition(".")
    if name == "mindspore.nn.layer.basic.Dropout":
        return "mask"
    is_function = package == "mindspore.ops" or package.startswith("mindspore.ops.function")
    return _DRAWS.get(leaf, "") if is_function else ""


def framework_of(name: str) -> str | None:
    return FRAMEWORKS.get(name.partition(".")[0])


@functools.cache
def of_library_call(name: str) -> Effect | None:
    """The effect of calling a framework's function or operator, apart from being unknown."""
    leaf = name.rpartition(".")[2].lower()
    if _CREATES.fullmatch(leaf):
        return Effect(PYTHON, "{} creates a weight on every call")
    if not _GRAPH_CODE.match(name) or _PYTHON_ONLY.fullmatch(leaf):
        return Effect(PYTHON, "{} runs in Python, outside any graph")
    if _WRITING_COLLECTIVES.fullmatch(name):
        return Effect(PYTHON, "{} changes a tensor in place")
    if _RANDOM.fullmatch(leaf) or re.search(r"\.random(_ops)?\.(?!stateless)", name):
        return Effect(RANDOM, "{} draws random numbers")
    if re.search(r"\.(communication|comm_ops|distributed?|optim|optimizers|metrics)\.", name) or (
        _STATE.fullmatch(leaf) and name != "tensorflow.scatter_nd"
    ):
        return Effect(STATE, "{} updates state")
    if name.startswith("mindspore.") and re.fullmatch(r"[a-z0-9_]*[a-z0-9]_", leaf):
        if not name.startswith("mindspore.numpy."):
            return Effect(PYTHON, "{} changes a tensor in place")
    if _CHECKS.fullmatch(leaf) or ".debugging." in name:
        return Effect(STATE, "{} must run, in order, even if nothing uses its result")
    if _PARTIAL.fullmatch(leaf):
        return Effect(PARTIAL, "{} fails for some values")
    return None
