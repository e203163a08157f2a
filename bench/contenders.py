"""The ways to run a workload."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from bench import hand
from bench.frameworks import FRAMEWORKS, Framework
from bench.records import Job
from bench.workloads import Arguments, Function


@dataclass(frozen=True)
class Forced:
    """`auto_graph(f, option=strategy)`, on one workload that suits it."""

    strategy: str
    workload: str
    frameworks: tuple[str, ...] = FRAMEWORKS
    option: str = "strategy"


MAIN = ("eager", "jit", "hand", "ours")
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "jit:bytecode": ("mindspore", {"capture_mode": "bytecode"}),
    "jit:xla": ("tensorflow", {"jit_compile": True}),
}
"""The other options of a framework's jit that a user could try."""
FORCED = {
    f"ours:{forced.strategy}": forced
    for forced in (
        Forced("hypermap", "list_map", ("mindspore",)),
        Forced("vmap", "row_map"),
        Forced("map_fn", "row_map", ("tensorflow",)),
        Forced("select", "branch_map"),
        Forced("cond", "branch_steps"),
        Forced("parameter", "constant_list", option="constants"),
        Forced("steps", "layer_chain", option="optimize"),
    )
}


ALL = (*MAIN, *PEERS, *FORCED)


class Rejected(Exception):
    """Ours did not run in the way that its row claims."""


def is_ours(contender: str) -> bool:
    return contender == "ours" or contender in FORCED


def prepare(job: Job, framework: Framework) -> Callable[[Function], Any]:
    """Do the contender's imports, and return its decorator, which is timed."""
    if job.contender == "eager":
        return lambda function: function
    if job.contender == "jit":
        return framework.jit
    if job.contender in PEERS:
        return partial(framework.jit, **PEERS[job.contender][1])
    if job.contender == "hand":
        rewrite = hand.find(job.framework, job.workload, job.gradient)
        return lambda function: rewrite(job.rounds)
    auto_graph = import_module("transpile").auto_graph
    import_module(f"transpile.runtime.{job.framework}.backend")
    forced = FORCED.get(job.contender)
    options = {forced.option: forced.strategy} if forced else {}
    return lambda function: auto_graph(function, **options)


def graph_of(decorated: Any) -> Any:
    """What has `explain` and `cache_info`: the function itself, or a model's forward method."""
    methods = (getattr(decorated, name, None) for name in ("construct", "call"))
    return next((method for method in methods if hasattr(method, "explain")), decorated)


def account(graph: Any, args: Arguments) -> str:
    """What became of each of a model's loops."""
    loops = [site for site in graph.explain(*args).sites if site.kind == "loop"]
    return "; ".join(dict.fromkeys(f"{site.strategy}: {site.reason}" for site in loops))


def checked_strategies(contender: str, graph: Any, args: Arguments) -> tuple[str, ...]:
    """The strategies that ran, once it is sure that a graph ran and that a forced one is there."""
    eager_calls = graph.cache_info().eager_calls
    report = graph.explain(*args)
    if not report.compiled or eager_calls:
        raise Rejected("it ran eagerly")
    strategies = tuple(dict.fromkeys(str(site.strategy) for site in report.sites))
    forced = FORCED.get(contender)
    if forced and forced.option != "optimize" and forced.strategy not in strategies:
        raise Rejected(f"the forced strategy is not among the sites' strategies, {strategies}")
    return strategies
