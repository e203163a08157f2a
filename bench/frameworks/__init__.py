"""What the harness needs from a framework, one module each."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, Protocol, cast

from bench.workloads import Function

FRAMEWORKS = ("mindspore", "tensorflow")
DEVICES = ("cpu", "gpu", "ascend")


class Framework(Protocol):
    """Importing an adapter must start no runtime, since processes are forked after it."""

    VERSION: str

    def use_device(self, device: str) -> bool:
        """Make `device` the default. False if it is absent."""

    def seed(self) -> None:
        """Make the weights of the models built next the same in every process."""

    def warm_up(self, gradient: bool) -> None:
        """Pay the framework's one-time costs on trivial functions."""

    def jit(self, function: Function, **options: Any) -> Function:
        """The framework's own compiler."""

    def compiles(self) -> int:
        """How many graphs `jit` has built in this process."""

    def is_tensor(self, value: Any) -> bool: ...

    def is_float(self, value: Any) -> bool:
        """Whether `value` is a floating-point tensor."""

    def to_numpy(self, tensor: Any) -> Any: ...

    def total(self, tensors: Sequence[Any]) -> Any:
        """The sum of every element of every tensor."""

    def weights(self, values: Sequence[Any]) -> list[Any]:
        """The trainable weights of the models among `values`."""

    def gradients(
        self, loss: Function, tensors: Sequence[Any], weights: Sequence[Any]
    ) -> list[Any]:
        """The gradient of `loss(*tensors)` to each tensor and weight; zeros if it ignores one."""


def load(name: str) -> Framework:
    return cast(Framework, import_module(f"bench.frameworks.{name}_adapter"))
