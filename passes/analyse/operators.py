"""The catalogue of operators: which family a call belongs to, and its arguments by name."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import Any

from transpile.passes.analyse.types import UNKNOWN, Api, Known, Method, Operator, Tensor, Type, data
from transpile.passes.dialects import DIALECTS, is_listed

# family: (parameters, names). A parameter that ends in `*` takes all the remaining arguments.
_FAMILIES = {
    "unary": (
        "x setting*",
        "abs absolute neg negative square sign relu relu6 floor ceil round stop_gradient identity"
        " tanh sigmoid exp expm1 log log1p log2 sqrt rsqrt sin cos tan sinh cosh asin acos atan"
        " erf erfc gelu silu swish elu selu softplus softsign leaky_relu reciprocal log_sigmoid"
        " logsigmoid mish zeros_like ones_like",
    ),
    "test": ("x", "isnan isinf isfinite is_nan is_inf is_finite logical_not"),
    "clip": ("x low high", "clip clamp clip_by_value"),
    "binary": (
        "x y",
        "add sub subtract mul multiply div divide truediv true_divide real_div pow power maximum"
        " minimum squared_difference atan2 divide_no_nan",
    ),
    "compare": (
        "x y",
        "equal not_equal greater greater_equal less less_equal gt ge lt le eq ne"
        " logical_and logical_or",
    ),
    "where": ("condition x y", "where select"),
    "cast": ("x dtype", "cast astype to"),
    "reduce": (
        "x axis keepdims",
        "sum mean prod amax amin max min any all logsumexp reduce_sum reduce_mean reduce_prod"
        " reduce_max reduce_min reduce_any reduce_all reduce_logsumexp reduce_std reduce_variance",
    ),
    "arg": ("x axis", "argmax argmin"),
    "along": ("x axis", "softmax log_softmax cumsum cumprod"),
    "matmul": ("x y transpose_a transpose_b", "matmul mat_mul mm bmm batch_mat_mul"),
    "matvec": ("x y transpose_a", "matvec mv"),
    "tensordot": ("x y axes", "tensordot tensor_dot"),
    "reshape": ("x shape*", "reshape view"),
    "transpose": ("x perm*", "transpose permute t"),
    "swap": ("x first second", "swapaxes"),
    "expand": ("x axis", "expand_dims unsqueeze"),
    "squeeze": ("x axis", "squeeze"),
    "stack": ("x axis", "stack"),
    "concat": ("x axis", "concat cat concatenate"),
    "split": ("x parts axis", "split chunk"),
    "unstack": ("x", "unstack unbind"),
    "gather": ("x indices axis", "gather"),
    "one_hot": ("x depth", "one_hot"),
    "zeros": ("shape dtype", "zeros ones"),
    "full": ("shape value dtype", "full fill"),
    "eye": ("rows columns dtype", "eye"),
    "constant": ("value dtype", "tensor constant convert_to_tensor"),
    "shape": ("x", "shape"),
    "dense": ("x", "dense"),
    "norm": ("x", "layer_norm"),
}
_FAMILY_OF = {one: family for family, (_, names) in _FAMILIES.items() for one in names.split()}
_KEYWORDS = {
    "dim": "axis",
    "keep_dims": "keepdims",
    "keepdim": "keepdims",
    "dims": "perm",
    "input_perm": "perm",
    "min": "low",
    "max": "high",
    "clip_value_min": "low",
    "clip_value_max": "high",
    "num_or_size_splits": "parts",
    "alpha": "setting",
    "approximate": "setting",
    "negative_slope": "setting",
}
_CLASS_NAMES = {"re_lu": "relu", "si_lu": "silu", "leaky_re_lu": "leaky_relu", "ge_lu": "gelu"}
SETTINGS = {
    "reduce": ("keepdims",),
    "matmul": ("transpose_a", "transpose_b"),
    **dict.fromkeys(("along", "stack", "concat", "squeeze"), ("axis",)),
}
"""What an operator class of each family takes when it is constructed."""

_LIBRARIES = {"form": "form"} | {
    module: library for one in DIALECTS.values() for module, library in one.functions.items()
}
_CLASSES = tuple(f"{package}." for one in DIALECTS.values() for package in one.classes)


@dataclass
class Call:
    """A call of a catalogued operator. Each argument has a type and the node that gives it."""

    family: str
    name: str
    library: str
    """"ops", "mint", "numpy", "tf", "method", "object" or "form"."""
    types: dict[str, Any]
    nodes: dict[str, Any]
    keywords: frozenset[str]

    def tensor(self, parameter: str = "x") -> Tensor:
        kind = self.types.get(parameter)
        return kind if isinstance(kind, Tensor) else Tensor()

    def value(self, parameter: str, default: Any = None) -> Any:
        """The plain value of an argument, or `UNKNOWN`."""
        if parameter not in self.types:
            return default
        given = self.types[parameter]
        if not isinstance(given, list):
            return data(given)
        values = [data(one) for one in given]
        if any(one is UNKNOWN for one in values):
            return UNKNOWN
        return values[0] if len(values) == 1 and type(values[0]) is not int else tuple(values)


@functools.cache
def short_name(dotted: str) -> str:
    """`reduce_sum`, for both `tensorflow.reduce_sum` and `mindspore.ops.ReduceSum`."""
    leaf = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", dotted.rpartition(".")[2]).lower()
    return _CLASS_NAMES.get(leaf, leaf)


@functools.cache
def family_of(dotted: str) -> str | None:
    """Return the family of a method's bare name, or of a function or class in a module that a
    dialect lists.

    In any other module the same name may mean something else, or take other arguments.
    """
    module, _, leaf = dotted.rpartition(".")
    is_class = leaf[:1].isupper() and leaf != "Tensor"
    listed = dotted.startswith(_CLASSES) if is_class else not module or module in _LIBRARIES
    return _FAMILY_OF.get(short_name(dotted)) if listed else None


def homes(leaf: str) -> list[str]:
    """The modules in which a function of this name would be a catalogued one."""
    return [module for module in _LIBRARIES if family_of(f"{module}.{leaf}")]


def setting_name(keyword: str) -> str:
    return _KEYWORDS.get(keyword, keyword)


def _is_activation(kind: Type) -> bool:
    """Whether a function keeps the shape, and mixes nothing but the last axis."""
    name = kind.name if isinstance(kind, Api | Operator) else ""
    keeps = is_listed("layer_library", name) and short_name(name) in ("linear", "softmax")
    return keeps or (bool(name) and family_of(name) == "unary")


def _is_understood(operator: Operator, family: str) -> bool:
    """Whether an operator object has all the settings that its family's rule needs.

    An object's defaults aren't those of the function that it is named after.
    """
    settings = dict(operator.settings)
    if is_listed("layer_library", operator.name) and family not in (
        "dense",
        "norm",
        "unary",
        "along",
    ):
        return False
    if short_name(operator.name) == "reduce_std":  # MindSpore's gives the mean too
        return False
    if family == "dense" and not all(map(_is_activation, operator.children)):
        return False
    if data(settings.get("batch_dims", Known(0))) != 0:
        return False
    return "axis" in settings or "axis" not in SETTINGS.get(family, ())


def match(
    callee: Type,
    args: list[tuple[Type, Any]],
    keywords: dict[str, tuple[Type, Any]],
    receiver: Any = None,
) -> Call | None:
    """Bind a call to the catalogue. Anything unusual about it gives None."""
    if isinstance(callee, Method):
        dotted, library, args = callee.name, "method", [(callee.receiver, receiver), *args]
    elif isinstance(callee, Api | Operator):
        dotted = callee.name
        module = dotted.rpartition(".")[0]
        library = "object" if isinstance(callee, Operator) else _LIBRARIES.get(module, "")
    else:
        return None
    family = family_of(dotted)
    if family is None or not library or (family in ("dense", "norm") and library != "object"):
        return None
    if isinstance(callee, Operator) and not _is_understood(callee, family):
        return None
    call = Call(family, short_name(dotted), library, {}, {}, frozenset(keywords))
    if is_listed("uncatalogued", dotted):
        return None
    if library == "method" and family in ("where", "zeros", "full", "eye", "shape"):
        return None
    parameters = _FAMILIES[family][0].split()
    if family == "reduce" and call.name in ("sum", "prod") and library in ("method", "numpy"):
        parameters = parameters[:2] if len(args) > 2 else parameters  # the third is a dtype
    for position, (kind, node) in enumerate(args):
        parameter = parameters[min(position, len(parameters) - 1)]
        if parameter.endswith("*"):
            call.types.setdefault(parameter[:-1], []).append(kind)
            call.nodes.setdefault(parameter[:-1], []).append(node)
        elif position >= len(parameters):
            return None
        else:
            call.types[parameter], call.nodes[parameter] = kind, node
    for keyword, (kind, node) in keywords.items():
        parameter = setting_name(keyword)
        if parameter + "*" in parameters:
            call.types[parameter], call.nodes[parameter] = [kind], [node]
        elif parameter in parameters:
            call.types[parameter], call.nodes[parameter] = kind, node
        elif keyword != "name":
            return None
    if (
        library == "method"
        and call.name in ("max", "min")
        and call.types.keys() == {"x", "keepdims"}
    ):
        return None  # without an axis, eager MindSpore keeps none
    if isinstance(callee, Operator):
        call.types.update(
            pair for pair in callee.settings if pair[0] not in ("training", "batch_dims")
        )
    return call if parameters[0] in call.types else None
