"""The names that generated MindSpore code uses. `forms/plain.py` defines what each form does."""

from transpile.runtime.call.emitted import decorator
from transpile.runtime.forms.plain import UNSET, column
from transpile.runtime.forms.results import (
    as_argument,
    as_grid,
    as_list,
    as_record,
    as_tuple,
    checked,
    regrouped,
    writing,
)
from transpile.runtime.mindspore.branches import cond, select
from transpile.runtime.mindspore.loops import batched_map as map
from transpile.runtime.mindspore.loops import hypermap, repeat, scan
from transpile.runtime.mindspore.sizes import aligned, as_size, length, span
from transpile.runtime.mindspore.stacks import (
    compress,
    concat,
    grid,
    matmul,
    put,
    put_where,
    reduce,
    rows,
    stack,
    take,
)
from transpile.runtime.mindspore.stacks import max_of as max
from transpile.runtime.mindspore.stacks import min_of as min
from transpile.runtime.mindspore.stacks import sum_of as sum
from transpile.runtime.mindspore.staging import constant, python
from transpile.runtime.mindspore.values import (
    as_number,
    both,
    either,
    item,
    like,
    negate,
    number,
    numbers,
    truth,
)
from transpile.runtime.mindspore.weight_loops import each_weight
from transpile.runtime.mindspore.widening import widened

jit = decorator("mindspore")

__all__ = [
    "UNSET",
    "aligned",
    "as_argument",
    "as_grid",
    "as_list",
    "as_number",
    "as_record",
    "as_size",
    "as_tuple",
    "both",
    "checked",
    "column",
    "compress",
    "concat",
    "cond",
    "constant",
    "each_weight",
    "either",
    "grid",
    "hypermap",
    "item",
    "jit",
    "length",
    "like",
    "map",
    "matmul",
    "max",
    "min",
    "negate",
    "number",
    "numbers",
    "put",
    "put_where",
    "python",
    "reduce",
    "regrouped",
    "repeat",
    "rows",
    "scan",
    "select",
    "span",
    "stack",
    "sum",
    "take",
    "truth",
    "widened",
    "writing",
]
