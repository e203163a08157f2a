"""Turns eager MindSpore and TensorFlow functions into graphs that compile fast."""

from transpile.decorator import auto_graph
from transpile.files import transpile_source
from transpile.runtime.errors import FallbackWarning, TranspileError

__all__ = ["FallbackWarning", "TranspileError", "auto_graph", "transpile_source"]
