# ruff: noqa: E501
"""Every catalogued operator gives eager's result in a loop, whichever strategy runs the loop.

The sizes all differ, and the square case has them all alike, so that a wrong axis shows either as
an error or as wrong values.
"""

import numpy as np
import pytest

from tests import oracle
from transpile import auto_graph

# In each expression `x` and `y` are matrices that differ by iteration, `v` is a vector and `s` a scalar
# that do too, `k` is a vector of indices, and `w` and `b` are the same in every iteration.
SHARED = """
    x + b ; x * s ; v - x ; s / (abs(x) + 1) ; x ** 2 ; -x ; x > v ; x @ w ; x[0] ; x[:, 1:] ; x[..., None]
    x[-1, ::2] ; v[None] ; x * x.shape[0] ; b * s
"""
BATCHED = {
    "mindspore": """
    ops.tanh(x) ; x.abs().sqrt() ; ops.maximum(x, v) ; ops.clamp(x, -0.1, 0.2) ; x.clip(min=0.0)
    ops.where(x > 0, x, v) ; ops.logical_and(x > 0, v > 0) ; x.astype(ms.float16) ; ops.isnan(x)
    ops.zeros_like(x) ; ops.leaky_relu(x, 0.1) ; ops.gelu(x) ; nn.ReLU()(x) ; ops.Mul()(x, s)
    x.sum() ; x.sum(0) ; x.sum(axis=-1, keepdims=True) ; ops.sum(x, 1) ; mint.sum(x, dim=0) ; s.sum()
    x.mean() ; ops.mean(x, 0, True) ; x.max() ; x.min(axis=1) ; ops.amax(x, 0) ; ops.ReduceSum()(x, 1)
    ops.ReduceMean(keep_dims=True)(x) ; (x > 0).any() ; (x > 0).all(0) ; v.prod() ; (x > 0).sum()
    x.argmax() ; x.argmax(1) ; ops.argmin(x, 0) ; v.argmax() ; ops.softmax(x) ; ops.softmax(x, 0)
    ops.log_softmax(x, -1) ; x.cumsum(0) ; nn.Softmax(-1)(x) ; ops.logsumexp(x, 1)
    ops.matmul(v, w) ; ops.matmul(x, v) ; ops.matmul(v, v) ; ops.matmul(x, y.T) ; ops.matmul(w.T, v)
    ops.matmul(x, b) ; x @ v ; v @ y.T ; ops.matmul(x[None], w) ; ops.matmul(w.T[None], v) ; x.matmul(v)
    ops.matmul(ops.stack([w, w * s]).swapaxes(1, 2), x.T) ; ops.matmul(ops.stack([x, y]), v) ; ops.mm(x, w)
    ops.bmm(x[None], w[None]) ; ops.mv(x, v) ; ops.mv(w.T, v) ; ops.tensor_dot(x, v, 1) ; dense(v) ; dense(x)
    norm(x) ; ops.BatchMatMul(transpose_b=True)(x[None], y[None]) ; ops.MatMul(True)(w, x.T) ; ops.MatMul(transpose_b=True)(x, y) ; ops.MatMul(True, False)(x, y)
    x.reshape(-1) ; x.view(1, -1) ; ops.reshape(x, (-1, 1)) ; x.T ; ops.transpose(x, (1, 0))
    x.transpose(0, 1) ; x.transpose(1, 0)
    x.swapaxes(0, 1) ; x[None].transpose(2, 0, 1) ; mint.transpose(x, 0, 1) ; x.expand_dims(-1)
    x.unsqueeze(0).squeeze(0) ; x[:1].squeeze() ; ops.stack([x, y], 1) ; ops.stack([v, b])
    ops.cat([x, y]) ; ops.cat((x, y), -1) ; ops.Concat(1)((x, y)) ; ops.split(x, 1, 1)[1]
    ops.chunk(x, x.shape[0])[1] ; ops.gather(w, k, 0) ; w[k[0]] ; ops.one_hot(k, 5)
    """,
    "tensorflow": """
    tf.tanh(x) ; tf.maximum(x, v) ; tf.clip_by_value(x, -0.1, 0.2) ; tf.where(x > 0, x, v)
    tf.logical_and(x > 0, v > 0) ; tf.cast(x, tf.float16) ; tf.math.is_nan(x) ; tf.ones_like(x)
    tf.nn.leaky_relu(x, alpha=0.1) ; tf.nn.gelu(x) ; keras.ops.silu(x) ; tnp.add(x, s)
    tf.reduce_sum(x) ; tf.reduce_sum(x, 0) ; tf.reduce_mean(x, axis=-1, keepdims=True) ; tf.reduce_sum(s)
    tf.reduce_max(x, [0, 1]) ; tf.reduce_any(x > 0) ; tf.reduce_prod(v) ; tf.reduce_logsumexp(x, 1)
    tf.math.reduce_std(x, 0) ; keras.ops.sum(x, axis=0) ; keras.ops.max(x) ; tnp.mean(x, 1)
    tf.argmax(x, 1) ; tf.argmin(v) ; keras.ops.argmax(x, axis=0) ; tf.nn.softmax(x) ; tf.nn.softmax(x, 0)
    tf.nn.log_softmax(x) ; tf.cumsum(x) ; tf.cumsum(x, axis=1) ; keras.activations.softmax(x)
    tf.matmul(x, y, transpose_b=True) ; tf.matmul(x, y, True) ; tf.matmul(w, x, transpose_a=True, transpose_b=True)
    tf.tensordot(v, w, 1) ; tf.tensordot(x, v, 1) ; tf.tensordot(v, b, 1) ; tf.linalg.matvec(x, v)
    tf.linalg.matvec(w, v, transpose_a=True) ; keras.ops.matmul(x, w) ; tf.reshape(x, [-1])
    tf.transpose(x) ; tf.transpose(x[None], [2, 0, 1]) ; keras.ops.swapaxes(x, 0, 1) ; tf.expand_dims(x, -1)
    tf.squeeze(x[:1]) ; tf.squeeze(x[None], 0) ; tf.stack([x, y], 1) ; tf.stack([v, b]) ; tf.concat([x, y], -1)
    keras.ops.concatenate([x, y]) ; tf.split(x, x.shape[0])[1] ; tf.split(x, x.shape[1], axis=1)[0]
    dense(x) ; tf.gather(w, k) ; w[k[0]] ; tf.one_hot(k, 5)
    """,
}
# These have no batching rule, and once had a wrong one or differed between eager code and a graph.
OTHERS = {
    "mindspore": """
    nn.Softmax(0)(x) ; x.max(0)[1] ; x.min(dim=1)[0] ; ops.max(x, 0)[0] ; ops.argmax(x) ; x.cumsum()
    ops.sort(x, 0)[0] ; x.flatten() ; x.std() ; x.var(0) ; x.norm() ; x.tile((2, 1))
    x.masked_fill(x > 0, 1.0) ; x.repeat_interleave(2, 0) ; x.flip((0,)) ; x.tril()
    """,
    "tensorflow": """
    keras.layers.concatenate([x, y]) ; tf.sort(x, 0) ; tf.reverse(x, [0]) ; tf.argmax(x) ; keras.ops.argmax(x)
    norm(x) ; tnp.cumsum(x) ; tf.gather(x, k, axis=1) ; tf.norm(x) ; tf.einsum("ij,kj->ik", x, y) ; tf.tile(x, [2, 1])
    """,
}
IMPORTS = {
    "mindspore": "import mindspore as ms\nfrom mindspore import mint, nn, ops\n",
    "tensorflow": "import keras\nimport tensorflow as tf\nimport tensorflow.experimental.numpy as tnp\n",
}
LAYERS = {
    "mindspore": "dense, norm = nn.Dense({0}, 2), nn.LayerNorm(({0},))",
    "tensorflow": "dense, norm = keras.layers.Dense(2), keras.layers.LayerNormalization()\n"
    "dense.build((1, {0})), norm.build((1, {0}))",
}
GROUP = 12


def groups(table, extra=""):
    for framework in oracle.FRAMEWORKS:
        text = (extra + table[framework]).replace("\n", ";")
        listed = [one.strip() for one in text.split(";") if one.strip()]
        for start in range(0, len(listed), GROUP):
            yield pytest.param(framework, listed[start : start + GROUP], id=f"{framework}-{start}")


def run(framework, expressions, sizes, folder, **options):
    """Compare a loop for each expression with eager code, and give the loops' strategies."""
    walk = "for x, y, v, s, k in zip(xs, ys, vs, ss, ks)"
    loops = "".join(f"        [{one} {walk}],\n" for one in expressions)
    source = f"{IMPORTS[framework]}{LAYERS[framework].format(sizes[2])}\ndef f(xs, ys, vs, ss, ks, w, b):\n    return (\n{loops}    )\n"
    function = oracle.load(source, folder).f
    rounds, rows, columns, units = sizes
    random = np.random.default_rng(0)
    shapes = [(rounds, rows, columns)] * 2 + [(rounds, columns), (rounds,)]
    shapes += [(columns, units), (columns,)]
    arrays = [random.normal(size=shape).astype(np.float32) for shape in shapes]
    arrays.insert(4, random.integers(0, 2, (rounds, 2)).astype(np.int32))
    args = [oracle.tensor(framework, array) for array in arrays]
    ours = auto_graph(function, strict=True, **options)
    for expression, actual, expected in zip(expressions, ours(*args), function(*args)):
        oracle.assert_same(actual, expected, expression)
    if len(set(sizes)) == 1:
        actual, expected = (oracle.gradients(framework, one, args) for one in (ours, function))
        oracle.assert_same(actual, expected, "gradients", 5)
    sites = [site for site in ours.explain(*args).sites if site.kind == "loop"]
    return dict(zip(expressions, (site.strategy for site in sites), strict=True))


@pytest.mark.parametrize("sizes", [(2, 3, 4, 5), (3, 3, 3, 3)], ids=["oblong", "square"])
@pytest.mark.parametrize(("framework", "expressions"), list(groups(BATCHED, SHARED)))
def test_broadcast_equals_the_loop(framework, expressions, sizes, tmp_path):
    strategies = run(framework, expressions, sizes, tmp_path)
    assert strategies == dict.fromkeys(expressions, "broadcast")


@pytest.mark.parametrize(("framework", "expressions"), list(groups(BATCHED, SHARED)))
def test_vmap_equals_the_loop(framework, expressions, tmp_path):
    strategies = run(framework, expressions, (3, 3, 3, 3), tmp_path, strategy="vmap")
    assert "vmap" in strategies.values(), strategies
    assert "kept" not in strategies.values()


@pytest.mark.parametrize(("framework", "expressions"), list(groups(OTHERS)))
def test_other_operators_take_a_lower_strategy(framework, expressions, tmp_path):
    strategies = run(framework, expressions, (3, 3, 3, 3), tmp_path)
    assert not {"broadcast", "kept"} & set(strategies.values())


@pytest.mark.parametrize("rank", [3, 5], ids=["the reference", "a graph"])
def test_the_gradient_of_a_softmax_is_right_after_one_over_a_single_element(rank, ms_kit):
    """The oracle settles ranks up to 4. At 5 eager code goes wrong, and a graph must not."""
    module = ms_kit.load("""
        def built_in(xs):
            return [ops.softmax(x, -1) for x in xs]

        def spelled_out(xs):
            return [ops.exp(x) / ops.exp(x).sum(-1, keepdims=True) for x in xs]
    """)
    single, wide = (ms_kit.normal(*[2] * rank, width) for width in (1, 3))
    oracle.gradients("mindspore", module.built_in, [single])
    function = auto_graph(module.built_in, strict=True) if rank == 5 else module.built_in
    ms_kit.check_gradients(function, module.spelled_out, wide)
