"""Loops that write items: of a tensor on MindSpore, of a TensorArray or Variable on TensorFlow."""

from tests.generator.form import VECTORS, form


def write(d, place, value):
    return f"{place} = {value}" if d.is_mindspore else f"{place}.assign({value})"


def written_argument(d, *axes):
    """A parameter `out` to write to. Neither framework differentiates such a write."""
    d.differentiable = False
    return d.argument("out", f"variable(*{axes + d.shape})")


def _target(d, *axes):
    """The statement that makes `out`, and the expression that reads it."""
    if not d.is_mindspore:
        return "", f"{written_argument(d, *axes)} * 1"
    return f"out = T.zeros({axes + d.shape})", "out"


@form(least=1)
def rows(d):
    xs = d.sequence("xs")
    start, result = _target(d, d.n + d.pick(0, 0, 2))
    return f"""
        {start}
        for i in range({d.count(xs)}):  #!
            {d.compute("y", "xs[i]")}
            {write(d, f"out[{d.pick('i', 'i', f'{d.n - 1} - i')}]", "y")}
        return {result}
    """


@form(least=1)
def cells(d):
    xs, zs = d.sequence("xs"), d.sequence("zs", 3)
    start, result = _target(d, d.n, 3)
    return f"""
        {start}
        for i in range({d.count(xs)}):  #!
            for j in range({d.count(zs)}):  #!
                {write(d, "out[i, j]", d.expression("xs[i]", "zs[j]"))}
        return {result}
    """


@form(least=1)
def columns(d):
    d.tensor("xs", 2, d.n)
    start, result = _target(d, 2, d.n)
    return f"""
        {start}
        for i in range(xs.shape[1]):  #!
            {write(d, "out[:, i]", d.expression("xs[:, i]"))}
        return {result}
    """


@form(least=1)
def slices(d):
    size = d.pick(1, 2)
    d.tensor("xs", d.n, size)
    start, result = _target(d, d.n * size)
    place = "out[i:i + 1]" if size == 1 else "out[2 * i:2 * i + 2]"
    return f"""
        {start}
        for i in range(xs.shape[0]):  #!
            {write(d, place, d.expression("xs[i]"))}
        return {result}
    """


@form(least=2)
def reads_the_row_before(d):
    xs = d.sequence("xs")
    start, result = _target(d, d.n)
    return f"""
        {start}
        for i in range(1, {d.count(xs)}):  #!
            {write(d, "out[i]", d.step("out[i - 1]", "xs[i]"))}
        return {result}
    """


@form(least=1, shapes=VECTORS)
def scatter(d):
    """The places come from a tensor, and repeat."""
    xs = d.sequence("xs")
    d.argument("places", f"indices({d.n}, 3)")
    start, result = _target(d, 3)
    return f"""
        {start}
        for i in range({d.count(xs)}):  #!
            {write(d, "out[places[i]]", d.pick("xs[i] * 2", "out[places[i]] + xs[i]"))}
        return {result}
    """


@form(least=1)
def into_an_argument(d):
    xs, out = d.sequence("xs"), written_argument(d, d.n)
    return f"""
        for i, x in enumerate({xs}):  #!
            {write(d, f"{out}[i]", d.expression("x", *d.pick((), ("out[i]",))))}
        return {d.pick("None", "out * 2")}
    """


@form(least=1)
def in_one_arm(d):
    xs = d.sequence("xs")
    start, result = _target(d, d.n)
    return f"""
        {start}
        for i in range({d.count(xs)}):  #!
            if {d.condition("xs[i]")}:
                {write(d, "out[i]", d.expression("xs[i]"))}
        return {result}
    """


@form()
def list_items(d):
    xs = d.sequence("xs")
    return f"""
        out = [None] * len({xs})
        for i in range({d.count(xs)}):  #!
            out[i] = {d.expression("xs[i]")}
        return {d.gathered("out")}
    """


@form(least=1, frameworks=("tensorflow",))
def tensor_array(d):
    count = d.count(d.sequence("xs"))
    return f"""
        out = tf.TensorArray(DTYPE, {d.pick(f"size={count}", "size=0, dynamic_size=True")})
        for i in range({count}):  #!
            {d.compute("y", "xs[i]")}
            out = out.write(i, y)
        return out.stack()
    """


@form(least=1, frameworks=("tensorflow",))
def tensor_array_of_states(d):
    count = d.count(d.tensor("xs", d.n))
    return f"""
        out = tf.TensorArray(DTYPE, size={count})
        for i in {d.pick("range", "tf.range")}({count}):  #!
            h = {d.step(d.tensor("h"), "xs[i]")}
            out = out.write(i, h)
        return out.stack(), h
    """
