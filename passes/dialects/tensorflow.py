"""TensorFlow and Keras: their spelling of the neutral forms, and their limits."""

from __future__ import annotations

from transpile.passes.dialects.dialect import Dialect, Emitter, Names, is_display
from transpile.passes.tree import Node

_NATIVE = {
    "where": "tf.where(a, b, c)",
    "size": "tf.shape(a, tf.int64)[b]",
    "detach": "tf.stop_gradient(a)",
    "cast": "tf.cast(a, dtype)",
    "filled": "tf.fill(a, tf.constant(b, dtype))",
    **{name: f"tf.{name}(a, b)" for name in ("reshape", "transpose", "broadcast_to", "matmul")},
    **{name: f"tf.{name}(a, b)" for name in ("expand_dims", "squeeze")},
    **{f"reduce_{kind}": f"tf.reduce_{kind}(a, b)" for kind in "sum prod max min any all".split()},
}


def _native(form: str, args: list[Node]) -> str | None:
    if form == "filled" and not args[0].elts:
        return "tf.constant(b, dtype)"
    if form == "stack" and is_display(args[0]):
        return "tf.stack(a, more)"
    if form == "concat" and is_display(args[0]):
        return "tf.concat(a, b)" if args[1:] else "tf.concat(a, 0)"
    if form == "native_cond":
        return "tf.cond(a, lambda: b(rest), lambda: c(rest))" if args[3:] else "tf.cond(a, b, c)"
    if form == "native_vmap":
        mapped = "lambda items: a(*items), (more,)" if args[2:] else "a, b"
        return f"tf.vectorized_map({mapped}, fallback_to_while_loop=False)"
    return _NATIVE.get(form)


_EMITTER = Emitter(
    modules={"tf": "tensorflow", "rt": "transpile.runtime.tensorflow"},
    dtype=lambda name: f"tf.{name}",
    native=_native,
)

_NAMES = Names(
    graph_code=r"keras\.(src\.)?(ops|layers|activations|losses|random|backend|models|optimizers"
    r"|metrics|Variable|Sequential|Model|Layer)\b.*"
    r"|keras_hub\.(src\.)?(layers|models|utils\.keras_utils)\b.*"
    r"|tensorflow\.(?!(python\.)?(io|data|summary|config|train|saved_model|profiler|test|lite"
    r"|autograph)\b).*",
    python_only=r"tensorflow\.(python\.)?(io\.gfile|lib\.io|saved_model|profiler|test|lite)\..*"
    r"|keras\.(src\.)?(saving|callbacks)\..*",
    stateless=r"tensorflow\.scatter_nd",
    tensor_sizes=r"tensorflow\..*",
    scopes=r"(tensorflow|keras)\.(.*\.)?(GradientTape|name_scope(_v2)?|device(_v2)?)",
    eager_loops=r"tensorflow\.while_loop|keras\.ops\.while_loop",
    layer_library=r"(tensorflow\.)?keras(_hub)?\..*",
)

DIALECT = Dialect(
    "tensorflow",
    _EMITTER,
    packages=("tensorflow", "keras", "keras_hub", "tf_keras"),
    names=_NAMES,
    functions={
        **{f"tensorflow{part}": "tf" for part in ("", ".math", ".nn", ".linalg")},
        **dict.fromkeys(("keras.ops", "keras.ops.numpy", "keras.ops.nn"), "numpy"),
        **dict.fromkeys(("keras.activations", "tensorflow.experimental.numpy"), "numpy"),
    },
    classes=("keras.layers", "keras.src.layers"),
    aliases=(
        ("._api.v2", ""),
        ("._tf_keras.keras", ""),
        ("keras.api", "keras"),
        ("tensorflow.keras", "keras"),
    ),
    hides_sizes=True,
    converts_arrays=True,
    scan="scan",
    map_fn="map_fn",
    has_xla=True,
    trusts_vmap=True,
    widens_loops=True,
    chains_blocks=True,
    none_gradients=True,
)
