"""Programs whose meaning a tensor could change: dtypes, Python's numbers, gradients and weights."""

from tests.generator.form import VECTORS, WIDE_FLOATS, form


@form(finite=True, least=1)
def flag_tested_with_is(d):
    test = d.pick("seen is True", "seen is False", "seen is not True")
    return f"""
        seen, total = False, {d.tensor("h")}
        for x in {d.sequence("xs")}:  #!
            if {test}:
                total = {d.step("total", "x")}
            if {d.condition("x")}:
                seen = True
        return total
    """


@form(finite=True, least=1)
def large_integers(d):
    update = d.pick("n + 1_500_000_000", "(n * 1000003 + 5) % 1000000007", "n - 2**33")
    return f"""
        n = {d.pick(0, 7, 2**32)}
        for x in {d.sequence("xs")}:  #!
            if {d.condition("x")}:
                n = {update}
        return n
    """


@form(frameworks=("mindspore",), dtypes=("float32",), least=1)  # TensorFlow promotes nothing
def accumulator_of_another_dtype(d):
    dtype = d.pick("uint8", "int8", "int32", "float16")
    d.argument("xs", f"ms.Tensor(abs(array({d.n}, *{d.shape})) * 100, ms.{dtype})")
    d.define("START = " + d.pick("0.0", "0", f"ops.zeros({d.shape}, ms.float32)", "ms.Tensor(0.0)"))
    d.define("DTYPES = ms.float32")
    d.differentiable = False
    return """
        total = START
        for x in xs:
            total = total + x
        return total
    """


@form(dtypes=("float32",), least=1)
def casts_between_dtypes(d):
    dtype = d.pick("float16", "float64", "int32")
    d.argument("zs", f"tensor({d.n}, *{d.shape}, dtype={dtype!r})")
    d.differentiable = dtype != "float16"
    return d.map_loop(f"x, z in zip({d.sequence('xs')}, zs)", "x", "T.cast(z)")


@form(dtypes=WIDE_FLOATS, finite=True, least=2)
def dropped_round(d):
    """The iteration that is dropped has an infinite slope."""
    singular = d.pick("T.sqrt(y)", "T.log(y)", "1.0 / y", "y ** 0.5")
    return f"""
        out = []
        for i, x in enumerate({d.sequence("xs")}):
            y = (T.square(x) + 1.0) * i
            out.append({singular})
        return {d.pick("T.stack(out[1:])", "out[-1]", "out[1], out[-1]")}
    """


@form(dtypes=WIDE_FLOATS, shapes=VECTORS, finite=True, least=1)
def gradient_inside(d):
    d.differentiable = False
    d.define(f"""
        def loss(h, xs):
            for x in xs:
                h = {d.step("h", "x", closed=True)}
            return T.sum({d.expression("h", closed=True)})
    """)
    h, xs = d.tensor("h"), d.tensor("xs", d.n)
    if d.is_mindspore:
        return f"return ms.value_and_grad(loss)({h}, {xs})"
    return """
        with tf.GradientTape() as tape:
            tape.watch(h)
            value = loss(h, xs)
        return value, tape.gradient(value, h)
    """


@form(dtypes=("float32",), shapes=VECTORS, finite=True, least=1)
def weight_read_after_its_update(d):
    d.define(
        f"W = {'ms.Parameter' if d.is_mindspore else 'tf.Variable'}(T.constant({d.literal()}))"
    )
    d.effects, d.differentiable = "W * 1", False
    value = d.step("W", "x")
    update = f"ops.assign(W, {value})" if d.is_mindspore else f"W.assign({value})"
    if d.chance(0.4):
        update = f"if {d.condition('x')}: {update}"
    return f"""
        out = []
        for x in {d.sequence("xs")}:
            {update}
            out.append({d.pick("W[:2] * 2", "W[-1] * x", "W + x")})
        return T.stack(out), W[1:] * 1
    """
