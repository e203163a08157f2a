"""MindSpore: its spelling of the neutral forms, and its limits."""

from __future__ import annotations

from transpile.passes.dialects.dialect import Dialect, Emitter, Names, is_display
from transpile.passes.tree import Node

_NATIVE = {
    "where": "ops.select(a, b, c)",
    "anchor": "ops.Assert()(a >= 0, [a])",
    "assign": "ops.assign(a, b)",
    "detach": "ops.stop_gradient(a)",
    "reshape": "ops.reshape(a, b)",
    "transpose": "ops.transpose(a, b)",
    "broadcast_to": "ops.broadcast_to(a, b)",
    "expand_dims": "ops.expand_dims(a, b)",
    "squeeze": "ops.squeeze(a, b)",
    "matmul": "ops.matmul(a, b)",
    "lookup": "ops.gather(a, b, 0)",
    "cast": "ops.cast(a, dtype)",
    "filled": "ops.full(a, b, dtype=dtype)",
    "reduce_sum": "ops.ReduceSum()(a, b)",
    "reduce_prod": "ops.ReduceProd()(a, b)",
    "reduce_max": "ops.amax(a, b)",
    "reduce_min": "ops.amin(a, b)",
    "reduce_any": "ops.ReduceAny()(a, b)",
    "reduce_all": "ops.ReduceAll()(a, b)",
    "native_vmap": "ops.vmap(a)(more)",
}


def _native(form: str, args: list[Node]) -> str | None:
    if form == "filled" and not args[0].elts:
        return "ms.Tensor(b, dtype)"
    if form in ("stack", "concat") and is_display(args[0]):
        return f"ops.{form}(a, more)"
    return "rt.matmul(a, b)" if form == "safe_matmul" else _NATIVE.get(form)


_EMITTER = Emitter(
    modules={"ops": "mindspore.ops", "ms": "mindspore", "rt": "transpile.runtime.mindspore"},
    dtype=lambda name: "ms.bool_" if name == "bool" else f"ms.{name}",
    native=_native,
)

_OPS = r"mindspore\.ops\.(function\.(\w+\.)*)?"
_NAMES = Names(
    scopes=r"mindspore\.(.*\.)?_no_grad",
    graph_code=r"mindspore\.(ops|mint|nn|numpy|scipy|amp|common|communication|Tensor|tensor|mutable"
    r"|vmap|grad|value_and_grad|jvp|vjp|Parameter)\b.*",
    python_only=r"mindspore\.((log|dataset|profiler|runtime|hal)\..*|(\w+\.)?set_\w+)",
    writing_collectives=r"mindspore\.(mint\.distributed|ops\.communication)\.(\w+\.)*"
    r"(?!get_|is_)[a-z_]+",
    in_place=r"mindspore\.(?!numpy\.)(\w+\.)*\w*[A-Za-z0-9]_",
    zeroes_lists=r"mindspore\.numpy\.(?!(.*\.)?(\w*stack|concatenate|multi_dot)$).*",
    mask_random=rf"{_OPS}dropout|mindspore\.nn\.layer\.basic\.Dropout",
    like_random=rf"{_OPS}randn?_like",
    shape_random=rf"{_OPS}(randn?|standard_normal)",
    uncatalogued=r"mindspore\.(numpy\.split|mint\.(nn\.functional\.)?select)",
)

DIALECT = Dialect(
    "mindspore",
    _EMITTER,
    packages=("mindspore",),
    names=_NAMES,
    functions={
        **dict.fromkeys(("mindspore", "mindspore.ops", "mindspore.ops.functional"), "ops"),
        **dict.fromkeys(("mindspore.mint", "mindspore.mint.nn.functional"), "mint"),
        **dict.fromkeys(("mindspore.common", "mindspore.common.tensor"), "ops"),
        "mindspore.numpy": "numpy",
    },
    classes=("mindspore.ops", "mindspore.nn"),
    methods="mindspore.ops",
    parses=True,
    misreads=True,
    updates_in_place=True,
    rounds_floats=True,
    promotes_by_rank=True,
    indexes_by_list=True,
    copies_shared_matrix=True,
    inexact_reductions=True,
    has_hypermap=True,
    slow_turns=True,
    drops_loops=True,
    drops_calls=True,
    assumes_no_aliases=True,
    peels_ordered=True,
    fragile_gradients=True,
    tape_redraws=True,
    transforms=("grad", "value_and_grad"),
)
