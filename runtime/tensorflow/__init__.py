"""The names that generated TensorFlow code uses. `forms/plain.py` defines what each form does."""

from transpile.runtime.call.emitted import decorator
from transpile.runtime.forms.plain import UNSET, column
from transpile.runtime.forms.results import (
    as_argument,
    as_grid,
    as_list,
    as_tuple,
    checked,
    regrouped,
    writing,
)
from transpile.runtime.tensorflow.branches import cond, select
from transpile.runtime.tensorflow.footprint import within
from transpile.runtime.tensorflow.loops import batched_map as map
from transpile.runtime.tensorflow.loops import map_fn, repeat, scan
from transpile.runtime.tensorflow.shared_blocks import chain
from transpile.runtime.tensorflow.sizes import aligned, as_size, sizes, span
from transpile.runtime.tensorflow.stacks import (
    compress,
    concat,
    grid,
    length,
    lookup,
    put,
    reduce,
    rows,
    stack,
    take,
)
from transpile.runtime.tensorflow.values import (
    as_number,
    both,
    constant,
    either,
    item,
    like,
    negate,
    number,
    numbers,
    python,
    truth,
)
from transpile.runtime.tensorflow.weight_loops import each_weight

jit = decorator("tensorflow")

__all__ = [
    "UNSET",
    "aligned",
    "as_argument",
    "as_grid",
    "as_list",
    "as_number",
    "as_size",
    "as_tuple",
    "both",
    "chain",
    "checked",
    "column",
    "compress",
    "concat",
    "cond",
    "constant",
    "each_weight",
    "either",
    "grid",
    "item",
    "jit",
    "length",
    "like",
    "lookup",
    "map",
    "map_fn",
    "negate",
    "number",
    "numbers",
    "put",
    "python",
    "reduce",
    "regrouped",
    "repeat",
    "rows",
    "scan",
    "select",
    "sizes",
    "span",
    "stack",
    "take",
    "truth",
    "within",
    "writing",
]

for _name in __all__[1:]:
    globals()[_name].autograph_info__ = None  # AutoGraph has nothing to add to these
