"""What the passes know about each framework, as data. No pass tests a framework's name."""

from __future__ import annotations

from transpile.passes.dialects import mindspore, tensorflow
from transpile.passes.dialects.dialect import Dialect

DIALECTS: dict[str, Dialect] = {one.name: one for one in (mindspore.DIALECT, tensorflow.DIALECT)}
