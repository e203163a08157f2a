"""Lists and tuples of constant tensors, wherever they are kept."""

from tests.generator.form import form


def _table(d, maker="T.constant({})"):
    items = "".join(f"{maker.format(d.literal())}, " for _ in range(d.n))
    return d.pick(f"[{items}]", f"({items})")


def _use(d, table, constant="{}"):
    if d.chance(0.3):
        return d.map_loop(f"c in {table}", constant.format("c"), d.tensor("x"))
    xs = d.sequence("xs")
    if d.chance(0.5):
        return d.map_loop(f"x, c in zip({xs}, {table})", "x", constant.format("c"))
    return d.map_loop(f"i in range(len({table}))", "xs[i]", constant.format(f"{table}[i]"))


@form()
def literal(d):
    return f"""
        table = {_table(d)}
        {_use(d, "table")}
    """


@form()
def in_a_global(d):
    d.define(f"TABLE = {_table(d)}")
    return _use(d, "TABLE")


@form(least=1)
def changed_global(d):
    d.define(f"TABLE = list({_table(d)})")
    d.change = d.pick(
        f"TABLE[-1] = tensor(*{d.shape})", f"module.TABLE = tensors({d.n}, *{d.shape})"
    )
    return _use(d, "TABLE")


@form()
def in_a_closure(d):
    return f"""
        def make():
            table = {_table(d)}
            def f(ARGS):
                {_use(d, "table")}
            return f
        f = make()
    """


@form()
def in_an_attribute(d):
    if d.chance(0.5):
        d.change = f"MODEL.table = tensors({d.n}, *{d.shape})"
    base, method = ("nn.Cell", "construct") if d.is_mindspore else ("tf.Module", "apply")
    return f"""
        class Model({d.pick(base, "object")}):
            def __init__(self):
                super().__init__()
                self.table = {_table(d)}
            def {method}(self, ARGS):
                {_use(d, "self.table")}
        MODEL = Model()
        f = MODEL.{method}
    """


@form()
def in_an_argument(d):
    return _use(d, d.listed("table", d.n))


@form()
def numpy_global(d):
    d.define(f"TABLE = {_table(d, f'np.array({{}}, np.{d.dtype})')}")
    if d.n and d.chance(0.4):
        d.change = f"TABLE[0][...] = array(*{d.shape})"
    return _use(d, "TABLE", "T.from_numpy({})")


@form()
def numpy_argument(d):
    d.argument("table", f"[array(*{d.shape}) for _ in range({d.n})]")
    return _use(d, "table", "T.from_numpy({})")


@form()
def built_in_the_loop(d):
    walk = d.walk()
    return d.map_loop(walk.head, *walk.items, f"T.constant({d.literal()})")


@form()
def carried_over_a_table(d):
    d.define(f"TABLE = {_table(d)}")
    return f"""
        for c in TABLE:  #!
            h = {d.step(d.tensor("h"), "c")}
        return h
    """
