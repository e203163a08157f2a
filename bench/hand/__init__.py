"""The workloads as an expert would rewrite them: the mark that a transpiler aims at.

A rewrite has its workload's name, takes the size, and returns a function with the workload's
signature. It uses whole-tensor code, stacks lists outside the graph and keeps carried loops rolled.
"""

from collections.abc import Callable
from importlib import import_module

from bench.workloads import Function

Rewrite = Callable[[int], Function]


def find(framework: str, workload: str, gradient: bool) -> Rewrite:
    """A workload's rewrite. Some have a second form, for use under a gradient."""
    module = import_module(f"bench.hand.{framework}_rewrites")
    return (gradient and getattr(module, f"{workload}_gradient", None)) or getattr(module, workload)
