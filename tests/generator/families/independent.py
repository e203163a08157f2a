"""Loops whose iterations don't depend on each other."""

from tests.generator.form import FLOATS, VECTORS, WIDE_FLOATS, form
from tests.generator.render import block


@form()
def statement(d):
    walk = d.walk()
    return d.map_loop(walk.head, *walk.items)


@form()
def comprehension(d):
    walk = d.walk()
    inside = f"{d.expression(*walk.items)} for {walk.head}"
    return f"""
        out = {d.pick(f"[{inside}]", f"[{inside}]", f"tuple({inside})", f"list({inside})")}  #!
        return {d.gathered("out")}
    """


@form(least=1)
def comprehension_as_argument(d):
    walk = d.walk()
    return f"return T.stack([{d.expression(*walk.items)} for {walk.head}])  #!"


@form()
def several_collections(d):
    walk = d.walk()
    first = d.collection("y")
    second = d.collection(d.expression("y", walk.items[0]), "more")
    return f"""
        {first.start}
        {second.start}
        sums = []
        for {walk.head}:  #!
            {d.compute("y", *walk.items)}
            {first.add}
            {second.add}
            sums.append(T.sum(y))
        return {first.result}, {second.result}, sums
    """


@form()
def pairs(d):
    """Elements that are themselves tuples, which HyperMap would descend into."""
    d.argument("pairs", f"list(zip(tensors({d.n}, *{d.shape}), tensors({d.n}, *{d.shape})))")
    head, x, z = d.pick(("x, z", "x", "z"), ("pair", "pair[0]", "pair[1]"))
    return f"""
        out = []
        for {head} in pairs:  #!
            out.append(({d.expression(x, z)}, {d.expression(z)}))
        return out
    """


@form(shapes=VECTORS)
def ragged(d):
    shapes = [(d.pick(1, 2, 2, 3, 5), *d.shape) for _ in range(d.n)]
    shapes += shapes[:1]  # TensorFlow batches like tensors, so it needs two that are
    d.argument("xs", f"[tensor(*shape) for shape in {shapes}]")
    head, item = d.pick(("x in xs", "x"), ("i in range(len(xs))", "xs[i]"))
    if d.chance(0.4):
        return f"return [{d.expression(item)} for {head}]  #!"
    return f"""
        out = []
        for {head}:  #!
            {d.compute("y", item)}
            out.append(y)
        return out
    """


def _ragged_lists(d, *names):
    """Lists that agree element by element, with few shapes, so that like tensors are grouped."""
    sizes = [1, 2, 2, 1, *(d.pick(1, 2, 2, 3) for _ in range(min(d.n, 6)))]
    listed = f"[tensor(size, *{d.shape}) for size in {sizes}]"
    for name in names:
        d.argument(name, d.pick(listed, listed, f"tuple({listed})"))
    return len(sizes)


@form(shapes=VECTORS)
def ragged_zipped(d):
    count = _ragged_lists(d, "xs", "zs")
    head, items = d.pick(
        ("x, z in zip(xs, zs)", ("x", "z")),
        ("i in range(len(xs))", ("xs[i]", "zs[i]")),
        ("i, x in enumerate(xs)", ("(x + i % 3)", "zs[i]")),
        (f"x, z, s in zip(xs, zs, {d.sequence('ss', count)})", ("(x * s)", "z")),
        ("x, z in zip(xs[::-1], zs[::-1])", ("x", "z")),
    )
    total = d.collection("T.sum(y)", "sums")
    out = d.pick("out", "tuple(out)", "out[-1], out[1]", "out, len(out)")
    return f"""
        out = []
        {total.start}
        for {head}:  #!
            {d.compute("y", *items)}
            out.append(y)
            {total.add}
        return {out}, {d.pick("sums", "T.stack(sums)")}
    """


@form(shapes=VECTORS, dtypes=WIDE_FLOATS, finite=True)
def ragged_rescaled(d):
    """One loop's results are reduced, and then walked by another."""
    _ragged_lists(d, "xs", "zs")
    rescale = "middle = [m / (1.0 + total) for m in middle]  #!"
    if d.chance(0.5):
        rescale = block(f"if total > {d.pick(2.0, 20.0)}:  #!\n    {rescale}")
    return f"""
        middle = [{d.expression("x")} for x in xs]  #!
        total = sum(T.sum(m * m) for m in middle)  #!
        {rescale}
        return [{d.expression("m", "z")} for m, z in zip(middle, zs)], total  #!
    """


@form(dtypes=("float32",), least=1)  # with no tensor, nothing in it names a framework
def mixed_dtypes(d):
    dtypes = [d.pick("float32", "float16", "float64", "int32") for _ in range(d.n)]
    dtypes += dtypes[:1]
    d.argument("xs", f"[tensor(*{d.shape}, dtype=dtype) for dtype in {dtypes}]")
    return f"return [{d.pick('x * x + x', 'T.add(x, x) - x * x', '-x * 2')} for x in xs]  #!"


@form(least=1)
def last_values(d):
    return f"""
        out = []
        for i, x in enumerate({d.sequence("xs")}):  #!
            {d.compute("y", "x")}
            out.append(y)
        return {d.gathered("out")}, {d.pick("x", "y", "i", "x, y, i")}
    """


@form()
def after_other_elements(d):
    walk = d.walk()
    return f"""
        out = [{d.tensor("first")}]
        for {walk.head}:  #!
            out.append({d.expression(*walk.items)})
        out.append(first * 2)
        return {d.gathered("out")}
    """


@form()
def python_number(d):
    walk = d.walk()
    return d.map_loop(walk.head, f"({walk.items[0]} * {d.argument('scale', 'number()')})")


@form(dtypes=FLOATS)
def two_loops(d):
    walk = d.walk()
    return f"""
        middle = [{d.expression(*walk.items)} for {walk.head}]  #!
        {d.map_loop("m in middle", "m")}
    """
