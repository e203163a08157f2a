"""Compile once what a Keras optimizer does for each weight: the update, clipping, decay and EMA.

Its own methods do the work, so a user's subclass is shared too, and its state stays as it is.
"""

from __future__ import annotations

import contextlib
import dis
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from transpile.runtime import build_context
from transpile.runtime.backends import Observed
from transpile.runtime.objects.functions import codes, is_library, names_behind
from transpile.runtime.tensorflow import per_weight
from transpile.runtime.tensorflow._internals import keras_optimizer
from transpile.runtime.tensorflow.layers import variable


def shared(observed: Observed) -> contextlib.AbstractContextManager[None]:
    """Return a context in which this thread's traces of Keras optimizers share their work."""
    cls, thread = keras_optimizer(), threading.get_ident()

    def diverted(name: str, ours: Callable[..., Any]) -> build_context.Patch:
        usual = getattr(cls, name)

        def method(optimizer: Any, *args: Any) -> Any:
            alone = (
                type(optimizer._distribution_strategy).__name__ == "_DefaultDistributionStrategy"
            )
            if threading.get_ident() != thread or tf.executing_eagerly() or not alone:
                return usual(optimizer, *args)
            return ours(_Loops(optimizer, usual.__get__(optimizer), observed), *args)

        return cls, name, method

    present = [(name, ours) for name, ours in _METHODS.items() if hasattr(cls, name)]
    return build_context.patched(*(diverted(*pair) for pair in present))


class _Index:
    """The position of whichever weight is being updated. It can only pick from a `_Slots`."""

    def _refuse(self, *_: Any) -> Any:
        raise per_weight.NeedsIdentity

    __index__ = __int__ = __bool__ = __eq__ = __hash__ = __repr__ = __format__ = _refuse


class _Slots:
    """A list with an item for each weight, of which only the present weight's may be taken."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not _Index:
            raise per_weight.NeedsIdentity
        return self.item


class _Loops:
    """One of an optimizer's loops over the weights. `usual` is the method that has it."""

    def __init__(self, optimizer: Any, usual: Callable[..., Any], observed: Observed) -> None:
        self.optimizer, self.usual, self.observed = optimizer, usual, observed

    def _each(self, what: str, rows: Sequence[Any], traced: Any, usual: Any) -> list[Any]:
        results, count = per_weight.for_each(rows, traced, usual)
        name = type(self.optimizer).__name__
        self.observed.note_shared(f"`{name}`'s {what}", count)
        return results

    @contextlib.contextmanager
    def _given(self, **attributes: Any) -> Iterator[None]:
        """Set attributes of the optimizer for a while, unseen by Keras' tracking of them."""
        own = vars(self.optimizer)
        before = {name: own[name] for name in attributes if name in own}

        def restore() -> None:
            for name in attributes:
                own.pop(name, None)
            own.update(before)

        with build_context.undone_by(restore):
            own.update(attributes)
            yield

    def update(self, strategy: Any, pairs: Sequence[tuple[Any, Any]], rate: Any) -> None:
        optimizer, read = self.optimizer, names_behind(self.optimizer.__class__, "update_step")
        if "update_step" in vars(optimizer) or _tells_objects_apart(type(optimizer), read):
            return self.usual(strategy, pairs, rate)
        count = len(optimizer._trainable_variables)
        lists = {
            name: items
            for name, items in vars(optimizer).items()
            if name in read and isinstance(items, list) and len(items) == count
        }

        def traced(gradient: Any, weight: Any, rate: Any, *slots: Any) -> None:
            def index(asked: Any) -> _Index:
                return _Index() if asked is weight else _Index()._refuse()

            given = dict(zip(lists, map(_Slots, slots)))
            with self._given(_get_variable_index=index, _var_key=_Index()._refuse, **given):
                optimizer.update_step(gradient, weight, rate)

        def usual(gradient: Any, weight: Any, *_: Any) -> None:
            self.usual(strategy, [(gradient, weight)], rate)

        rows = [
            (
                *pair,
                rate,
                *(items[optimizer._get_variable_index(pair[1])] for items in lists.values()),
            )
            for pair in pairs
        ]
        self._each("update", rows, traced, usual)
        return None

    def decay(self, weights: Sequence[Any]) -> None:
        def traced(weight: Any) -> None:
            with self._given(_use_weight_decay=lambda _: True):
                self.usual([weight])

        if self.optimizer.weight_decay is not None:
            decays = self.optimizer._use_weight_decay
            rows = [(one,) for one in map(variable, weights) if decays(one)]
            self._each("weight decay", rows, traced, lambda weight: self.usual([weight]))

    def clip(self, gradients: Sequence[Any]) -> Any:
        """Only `clipnorm` takes more operators for each gradient than a call does."""
        if not self.optimizer.clipnorm:
            return self.usual(gradients)

        def one(gradient: Any) -> Any:
            return self.usual([gradient])[0]

        clipped = self._each("clipping", [(gradient,) for gradient in gradients], one, one)
        for before, after in zip(gradients, clipped):
            if isinstance(after, tf.Tensor):
                after.set_shape(before.shape)
        return clipped

    def average(self, weights: Sequence[Any]) -> None:
        def one(weight: Any, average: Any) -> None:
            with self._given(_model_variables_moving_average=[average]):
                self.usual([weight])

        averages = self.optimizer._model_variables_moving_average
        self._each("moving average", [*zip(weights, averages)], one, one)


_METHODS: dict[str, Callable[..., Any]] = {
    "_distributed_tf_update_step": _Loops.update,
    "_apply_weight_decay": _Loops.decay,
    "_clip_gradients": _Loops.clip,
    "_update_model_variables_moving_average": _Loops.average,
}


def _tells_objects_apart(cls: type, names: frozenset[str]) -> bool:
    """Whether the user's methods of these names use `id` or `is`, which no proxy can notice."""
    members: Any = (
        vars(base).get(name) for base in cls.__mro__ if not is_library(base) for name in names
    )
    for code in (c for one in members if hasattr(one, "__code__") for c in codes(one.__code__)):
        steps = list(dis.get_instructions(code))
        tests = (a for a, b in zip(steps, steps[1:]) if b.opname in ("IS_OP", "CONTAINS_OP"))
        if "id" in code.co_names or any(one.opname != "LOAD_CONST" for one in tests):
            return True
    return False
