"""Every public operator, in a map, a recurrence and a branch.

No table says how to call them. A seeded search tries argument lists on varied dtypes and values,
and keeps those that eager code takes.
"""

import importlib
import inspect
import random
import re
import zlib

import numpy as np

from tests import oracle
from tests.sweeps.common import IMPORTS, Verdict, attempt, jit_of, listening, settled, why_loud
from transpile import auto_graph

NAMESPACES = {
    "mindspore": "ops mint mint.nn.functional ms.numpy",
    "tensorflow": "tf tf.math tf.nn tf.linalg tf.image tf.random tf.signal tf.keras.ops keras.ops"
    " keras.activations tf.keras.backend tf.keras.layers tf.experimental.numpy",
}
ARGUMENTS = (
    "x ; x, y ; x, 0 ; x, 1 ; x, -1 ; x, axis=0 ; x, axis=-1, keepdims=True ; x, dim=0 ; x, 2 ; "
    "x, 0.5 ; x, y, y ; x > 0, x, y ; x, 0, 1 ; x, (1, 0) ; x, (-1,) ; [x, y] ; [x, y], 1 ; "
    "x, (1, 1) ; x, k ; x, k, 0 ; x, 0, k ; x, -0.5, 0.5 ; k, 4 ; x.shape ; x, 1, True ; "
    "x[None, None], 2"
).split(" ; ")
SETTINGS = ("", "0", "1", "True", "keep_dims=True", "axis=0", "0.5")
"""What an operator object is made with."""
SKIPPED = re.compile(
    # These change the process, talk to others, or give whatever was in memory.
    r"(?i).*(set_|enable|disable|seed|clear_|register|load|save|print|assert|summary|dump|empty"
    r"|device|init_scope|timestamp|_?run_|comm|all_?(gather|reduce|to)|send|recv|receive|barrier"
    r"|collective|neighbor|reduce_?scatter|custom|hook|get_?next|import|export|pyexecute|pyfunc).*"
    r"|Broadcast|augassign_.*|make_tuple|(list|tuple)_equal"  # and these are the compiler's own
)
UNDEFINED = re.compile(
    r".*(ReduceSum|_loss|nanmean|histc)\b.* empty"
    r"|.*(pinv|cholesky|random_categorical|unravel_index).*",
    re.S,
)
"""Eager code itself gives whatever was in memory: for no elements, or for a matrix that fails. Its
`random_categorical` repeats rows."""
PROGRAM = """
def mapped(xs, ys, k):
    return [{call} for x, y in zip(xs, ys)]

def recurrence(xs, ys, k):
    y, out = ys[0], []
    for x in xs:
        out.append({call})
        y = x - y
    return out

def branch(xs, ys, k):
    out = []
    for x, y, flag in zip(xs, ys, k):
        if flag > 0:
            r = {call}
        else:
            x = y
            r = {call}
        out.append(r)
    return out

def invariant(xs, ys, k):
    x, y = xs[0], ys[0]
    return [{call} for _ in xs]
"""
ROUNDS, FOUND = 3, 2


def cases(framework):
    space = {}
    exec(IMPORTS[framework], space)
    importlib.import_module(f"{framework}.numpy" if framework == "mindspore" else "keras")
    found = []
    for path in NAMESPACES[framework].split():
        module = eval(path, space)
        for name in dir(module):
            member = getattr(module, name, None)
            is_operator = (
                path == "ops" and inspect.isclass(member) and hasattr(member, "add_prim_attr")
            )
            if is_operator or (callable(member) and name.islower() and not inspect.isclass(member)):
                found.append(f"{path}.{name}")
    if framework == "mindspore":
        tensor = space["ms"].Tensor
        found += [f".{name}" for name in dir(tensor) if callable(getattr(tensor, name, None))]
    return [
        one
        for one in found
        if not SKIPPED.fullmatch(leaf := one.rpartition(".")[2]) and leaf[0] != "_"
    ]


def _inputs(framework, rng):
    """Square items, so that a wrong axis gives wrong values and no error."""
    dtype, flavour = rng.choice(
        [("float32", "")] * 3
        + [("float32", "nan"), ("float32", "empty"), ("float32", "unit")]
        + [("float16", "unit"), ("float64", ""), ("int32", "")]
    )
    numbers = np.random.default_rng(rng.getrandbits(32))
    shape = (2, ROUNDS, 0 if flavour == "empty" else 3, 3)
    values = numbers.uniform(0.1, 0.9, shape) if flavour == "unit" else numbers.normal(size=shape)
    values = numbers.integers(1, 3, shape) if dtype == "int32" else values
    if flavour == "nan":
        values[0, 1, 0, 1] = values[1, 2, 2, 2] = np.nan
    arrays = (*values.astype(dtype), np.array([1, 0, 2], "int32"))
    return f"{dtype} {flavour}", lambda: [oracle.tensor(framework, one) for one in arrays]


def calls(name, rng):
    """The text of each call to try, with what has to stand before the function."""
    for arguments in ["x", *rng.sample(ARGUMENTS, len(ARGUMENTS))][rng.random() < 0.5 :]:
        if name.startswith("."):
            if arguments.partition(",")[0] == "x":
                yield "", f"x{name}({arguments[3:]})"
        elif name.rpartition(".")[2][0].isupper():
            yield f"stored = {name}({rng.choice(SETTINGS + ('',) * 4)})\n", f"stored({arguments})"
        else:
            yield "", f"{name}({arguments})"


def check(framework, name, seed, folder):
    rng, verdicts = random.Random(zlib.crc32(f"{name} {seed}".encode())), []
    for start, call in calls(name, rng):
        label, inputs = _inputs(framework, rng)
        if UNDEFINED.fullmatch(f"{start}{call} {label}"):
            continue
        if attempt(gives_tensors, IMPORTS[framework] + start, call, *inputs()) == (True,):
            module = oracle.load(IMPORTS[framework] + start + PROGRAM.format(call=call), folder)
            verdicts.append(_compare(framework, module, inputs, rng, f"{start}{call} on {label}"))
        if len(verdicts) == FOUND:
            break
    return next(
        (one for one in (Verdict.SLOWER, Verdict.EQUAL, Verdict.LOUD) if one in verdicts),
        Verdict.UNUSABLE,
    )


def gives_tensors(start, call, xs, ys, k):
    exec(start, space := {"x": xs[0], "y": ys[0], "k": k})
    leaves = oracle.leaves(eval(call, space))
    return bool(settled(leaves)) and all(map(oracle.framework_of, leaves))


def _compare(framework, module, inputs, rng, label):
    first, second = (attempt(module.invariant, *inputs()) for _ in range(2))
    if first is None or second is None:
        return None
    draws = _distinct(first[0] + second[0]) > 1
    context = "invariant" if draws else rng.choice(["mapped", "mapped", "recurrence", "branch"])
    eager = getattr(module, context)
    expected = attempt(eager, *inputs())
    if expected is None:
        return None
    fast = auto_graph(eager, optimize="first_call")
    with listening() as said:
        actual = attempt(fast, *inputs())
    if said or actual is None:
        return why_loud(said, lambda: jit_of(framework)(eager)(*inputs()), expected[0])
    where = f"{label}, {context}"
    if draws and _distinct(first[0] + second[0]) == 2 * ROUNDS:
        again = attempt(fast, *inputs())
        assert _distinct(actual[0] + again[0]) > ROUNDS + 1, f"{where}: the draws repeat"
    elif not draws:
        oracle.assert_same(actual, expected, where, slack=10)
        oracle.assert_same(attempt(fast, *inputs()), expected, f"{where}, again", slack=10)
    return Verdict.EQUAL


def _distinct(results):
    return len({b"".join(leaf.tobytes() for leaf in oracle.leaves(one)) for one in results})
