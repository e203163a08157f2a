"""What Cells and operator objects do when they are called."""

from __future__ import annotations

import functools
from typing import Any

from mindspore import Parameter, nn, ops

from transpile.runtime.backends import Anatomy, Layer, LayerEffect
from transpile.runtime.objects.functions import is_library, jit_options, unwrap
from transpile.runtime.objects.ownership import KEPT
from transpile.runtime.objects.scan import settings_of

_HOOKS = tuple(f"_{way}{when}_hook" for way in ("forward", "backward") for when in ("", "_pre"))
_SETTINGS = [(name, name) for name in ("axis", "transpose_a", "transpose_b", "batch_dims")]
_SETTINGS.append(("keep_dims", "keepdims"))
_BOOKKEEPING = frozenset(vars(nn.Cell(auto_prefix=False))) | {
    *("cell_init_args", "init_args", "_cell_init_args", "__parse_method__", "__cell_as_list__"),
    *("_mutable_flags", "__compile_cell_hook__", KEPT),
}
_TELLING = frozenset(
    "_params _cells _buffers _params_list training has_bprop mixed_precision_type _amp_level"
    " _has_config_recompute _shard_fn".split()
) | {f"_lazy{name}" for name in _HOOKS}
_OPERATOR_BOOKKEEPING = frozenset(("instance_name", "attrs", "init_attrs"))
"""The attributes of an operator that only repeat others: it has each of its `attrs` by name too."""
IDLE = _BOOKKEEPING | {*_OPERATOR_BOOKKEEPING, "grad_fn", "fn", "weights_id", "vmap_fn"}
_LABELS = frozenset("seed seed0 seed1 seed2 Seed0 Seed1 weight_init bias_init".split())


def layer(value: Any) -> Layer | None:
    if isinstance(value, ops.Primitive):
        return _operator(value)
    if not isinstance(value, nn.Cell):
        return None
    cls = next(base for base in type(value).__mro__ if "construct" in vars(base))
    found = Layer(_name(cls), watched=["training", "has_bprop", "mixed_precision_type"])
    found.watched += ["_has_config_recompute", "_params", "_cells"]
    found.watched += [f"_lazy{name}" for name in _HOOKS]  # each is made when it is first read
    found.watched += [name for name in ("_buffers", "_params_list") if vars(value)[name]]
    if has_hooks(value):
        found.effects.append(LayerEffect("python", "{} has a hook, which runs in Python"))
    found.watched += settings(value)
    if not is_library(cls):
        special = more_than_construct(value)
        found.own = [k for k in vars(value) if k not in _BOOKKEEPING and k[0] != "_"]
        found.forward, found.via = unwrap(vars(cls)["construct"]), "opaque" if special else "cell"
        return found
    found.weights = (
        list(value.get_parameters()) + list(getattr(value, "parameters", None) or ())
        if isinstance(value, nn.Optimizer)
        else []
    )
    found.chain = isinstance(value, nn.SequentialCell | nn.CellList)
    found.children = sublayers(value)
    found.keys = list(value._cells) if isinstance(value, nn.CellDict) else []
    _add_behaviour(value, found)
    return found


def has_hooks(cell: Any) -> bool:
    return bool([name for name in _HOOKS if getattr(cell, name)])


def own_attributes(cell: Any) -> list[tuple[str, Any]]:
    """Return a Cell's attributes and children, without those that every Cell has."""
    own = [(name, one) for name, one in vars(cell).items() if name not in _BOOKKEEPING]
    return [*own, *cell._cells.items()]


def settings(value: Any) -> list[str]:
    return ["requires_grad"] if isinstance(value, Parameter) else settings_of(value, IDLE)


def more_than_construct(cell: Any) -> str:
    """What calling a Cell does besides running the `construct` of its class."""
    extras = {
        "has a `bprop`": cell.has_bprop,
        "casts for mixed precision": cell.mixed_precision_type or cell._amp_level,
        "is recomputed": cell._has_config_recompute,
        "is jitted with options of its own": jit_options(type(cell).construct),
        "is sharded": cell._shard_fn,
        "has a `__call__` of its own": type(cell).__call__ is not nn.Cell.__call__,
        "has a `construct` of its own": unwrap(getattr(cell.construct, "__func__", None))
        is not unwrap(type(cell).construct),
    }
    return next((f"`{type(cell).__name__}` {why}" for why, does in extras.items() if does), "")


def sublayers(value: Any) -> list[Any]:
    cells = value._cells.values() if isinstance(value, nn.Cell) else ()
    return [cell for cell in cells if cell is not None]


def anatomy(value: Any) -> Anatomy | None:
    return _anatomy(value.__class__)


@functools.lru_cache(maxsize=1024)
def _anatomy(cls: Any) -> Anatomy | None:
    if issubclass(cls, ops.Primitive):
        return Anatomy(_OPERATOR_BOOKKEEPING, _LABELS) if is_library(cls) else None
    if not issubclass(cls, nn.Cell):
        return None
    direct = all(base in nn.Cell.__mro__ or not is_library(base) for base in cls.__mro__)
    return Anatomy(_BOOKKEEPING - _TELLING, _LABELS, _BOOKKEEPING if direct else None)


def weight_key(weight: Any) -> Any:
    if weight.hooks():
        return None
    return type(weight), weight.shape, weight.dtype, weight.requires_grad


def _name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _operator(value: Any) -> Layer:
    found = Layer(_name(type(value)))
    plain = (bool, int, float, str, tuple)
    found.watched = [k for k, one in vars(value).items() if type(one) in plain and k not in IDLE]
    if value.attrs.get("constexpr_prim") and hasattr(value, "fn"):
        found.inner, found.children = value.fn, [value.fn]
    elif not is_library(type(value)) or hasattr(value, "fn"):
        found.effects.append(LayerEffect("python", "{} is a custom operator", "framework"))
    elif any(value.attrs.get(flag) for flag in ("side_effect_mem", "side_effect_io")):
        found.effects.append(LayerEffect("state", "{} updates state", "update"))
    elif value.attrs.get("side_effect_hidden"):
        found.effects.append(LayerEffect("random", "{} draws random numbers"))
    found.settings = {new: getattr(value, old) for old, new in _SETTINGS if hasattr(value, old)}
    return found


def _add_behaviour(value: Any, found: Layer) -> None:
    name = type(value).__name__
    drops = (
        "Dropout" in name
        or name == "RReLU"
        or isinstance(getattr(value, "dropout", 0), float)
        and value.dropout > 0
    )
    if drops and (value.training or name == "RReLU"):
        found.effects.append(LayerEffect("random", "{} draws random numbers in training mode"))
    if hasattr(value, "moving_mean") or hasattr(value, "running_mean"):
        if value.training or getattr(value, "use_batch_statistics", None):
            found.effects.append(
                LayerEffect("state", "{} updates its statistics in training mode", "update")
            )
    if isinstance(value, nn.Optimizer) or ".optim." in found.name or ".wrap." in found.name:
        found.effects.append(LayerEffect("state", "{} updates state", "update"))
    if "Embedding" in name:
        found.effects.append(LayerEffect("partial", "{} fails for some values"))
    if type(value) is nn.Dense and not value.mixed_precision_type:
        if not found.children or type(found.children[0]).__name__ in (
            "ReLU",
            "Tanh",
            "Sigmoid",
            "GELU",
        ):
            found.settings = {"units": value.out_channels, "dtype": value.weight.dtype}
    if type(value) is nn.LayerNorm and value.begin_norm_axis == value.begin_params_axis == -1:
        found.settings = {"units": value.gamma.shape[-1], "dtype": value.gamma.dtype}
    if "Softmax" in name:
        axes = [getattr(one, "axis", None) for one in (value, *vars(value).values())]
        found.settings = {"axis": next((axis for axis in axes if axis is not None), None)}
