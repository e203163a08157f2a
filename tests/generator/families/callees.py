"""Loops that call, or sit in, helpers, methods and sub-layers."""

from tests.generator.form import FLOATS, VECTORS, form


def _dense(d):
    """Statements that give `self` a dense layer with fixed weights."""
    width = d.shape[0]
    weights = f"np.array([{', '.join(d.literal() for _ in range(width))}], np.float32) / 2"
    if d.is_mindspore:
        initial = f"weight_init=ms.Tensor({weights}), bias_init='ones'"
        return f"self.dense = nn.Dense({width}, {width}, {initial})"
    return (
        f"self.dense = keras.layers.Dense({width}); self.dense.build((None, {width})); "
        f"self.dense.kernel.assign({weights})"
    )


def _layer(d):
    return ("nn.Cell", "construct") if d.is_mindspore else ("keras.layers.Layer", "call")


@form()
def helper_with_a_branch(d):
    d.define(f"""
        def shape(a, scale=2):
            if {d.condition("a")}:  #!
                return {d.expression("a", closed=True)}
            return a * scale
    """)
    walk = d.walk()
    return d.map_loop(walk.head, f"shape({walk.items[0]}{d.pick('', ', 3', ', scale=-1')})")


@form()
def loop_in_a_helper(d):
    d.define(f"""
        def each(items):
            return [{d.expression("item", closed=True)} for item in items]  #!
        def fold(items, state):
            for item in items:  #!
                state = {d.step("state", "item", closed=True)}
            return state
    """)
    return f"return fold(each({d.sequence('xs')}), {d.tensor('h')})"


@form()
def cell_function(d):
    d.define(f"""
        def cell(value, state):
            state = {d.step("state", "value", closed=True)}
            return {d.expression("state", closed=True)}, state
    """)
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            y, h = cell({walk.items[0]}, {d.tensor("h")})
            out.append(y)
        return {d.gathered("out")}, h
    """


@form()
def recursive_helper(d):
    d.define(f"""
        def descend(a, depth):
            if depth == 0:
                return a
            return descend({d.step("a", "T.ones_like(a)", closed=True)}, depth - 1)
    """)
    walk = d.walk()
    return d.map_loop(walk.head, f"descend({walk.items[0]}, {d.pick(1, 2, 3)})")


@form()
def local_function(d):
    walk = d.walk()
    value = d.expression("a", d.tensor("b"))
    return f"""
        {d.pick(f"def local(a): return {value}", f"local = lambda a: {value}")}
        {d.map_loop(walk.head, f"local({walk.items[0]})")}
    """


@form()
def methods(d):
    walk = d.walk()
    callee = d.pick("self.plain", "self.static", "Model.static", "self.shared", "self.__private")
    return f"""
        class Base:
            def plain(self, a):
                return {d.expression("a", closed=True)}
        class Model(Base):
            factor = 2
            def __init__(self):
                self.__offset = 1
            def plain(self, a):
                return super().plain(a) * self.factor
            @staticmethod
            def static(a):
                return {d.expression("a", closed=True)}
            @classmethod
            def shared(cls, a):
                return a * cls.factor
            def __private(self, a):
                return a + self.__offset
            def run(self, ARGS):
                {d.map_loop(walk.head, f"{callee}({walk.items[0]})")}
        f = Model().run
    """


@form(dtypes=("float32",), shapes=VECTORS, finite=True)
def sub_layer(d):
    base, method = _layer(d)
    count = d.count(d.tensor("xs", d.n, 2))
    if d.chance(0.5):
        body = d.map_loop(f"i in range({count})", "self.dense(xs[i])")
    else:
        body = (
            f"h = {d.tensor('start', 2)}\vfor x in xs:  #!\v    h = T.tanh(self.dense(h) / 2 + x)"
        )
        body += "\vreturn h"
    return f"""
        class Model({base}):
            def __init__(self):
                super().__init__()
                {_dense(d)}
            def {method}(self, ARGS):
                {body}
        f = Model().{method}
    """


@form(dtypes=("float32",), shapes=VECTORS, finite=True)
def loop_in_a_sub_layer(d):
    base, method = _layer(d)
    return f"""
        class Block({base}):
            def __init__(self):
                super().__init__()
                {_dense(d)}
            def {method}(self, rows):
                out = []
                for i in range(rows.shape[0]):  #!
                    out.append({d.expression("self.dense(rows[i:i + 1])", closed=True)})
                return T.concat(out, 0)
        BLOCK = Block()
        def f(ARGS):
            return {d.expression(f"BLOCK({d.tensor('xs', max(d.n, 1))})")}
    """


@form(dtypes=FLOATS, finite=True)
def operator_objects(d):
    walk = d.walk()
    squash, multiply = ("ops.Tanh()", "ops.Mul()") if d.is_mindspore else ("tf.tanh", "tf.multiply")
    base, method = _layer(d)
    item = walk.items[0]
    return f"""
        class Model({base}):
            def __init__(self):
                super().__init__()
                self.squash = {squash}
                self.multiply = {multiply}
            def {method}(self, ARGS):
                {d.map_loop(walk.head, f"self.multiply(self.squash({item}), {item})")}
        f = Model().{method}
    """


@form(dtypes=("float32",), finite=True)
def other_libraries(d):
    walk = d.walk()
    return d.map_loop(walk.head, f"T.other_mul(T.other_tanh({walk.items[0]}), {d.tensor('b')})")
