"""The eager programs that are timed, one module a framework, and how to find them."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
MakeArguments = Callable[[int], Arguments]
Workload = tuple[Function, MakeArguments]
Builder = Callable[[int], Workload]

GROUPS = ("first", "carried", "ragged", "models", "programs", "real")
WITH_HAND_REWRITES = ("first", "carried", "ragged")
DEFAULT_GROUPS = (*WITH_HAND_REWRITES, "models")
WHOLE_MODELS = ("models", "real")


def builders(framework: str, group: str) -> dict[str, Builder]:
    """A group's builders by name. This imports the framework."""
    if group == "real":
        module = import_module(f"bench.workloads.{framework}_real")
    elif group == "programs":
        module = import_module(f"bench.programs.{framework}_programs")
    else:
        module = import_module(f"bench.workloads.{framework}_workloads")
    return {builder.__name__: builder for builder in getattr(module, group.upper())}


def select(framework: str, wanted: list[str]) -> list[tuple[str, str]]:
    """The `(group, name)` of each workload that `wanted` names, by itself or by its group."""
    found: list[tuple[str, str]] = []
    missing = set(wanted)
    for group in GROUPS:
        if not missing:
            break
        names = list(builders(framework, group))
        found += [(group, name) for name in names if group in wanted or name in missing]
        missing -= {group, *names}
    return found
