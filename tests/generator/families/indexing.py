"""The ways in which an iteration picks its data."""

from tests.generator.form import VECTORS, form


@form()
def second_axis(d):
    d.tensor("xs", d.pick(1, 2, 3), d.n)
    return d.map_loop("i in range(xs.shape[1])", d.pick("xs[:, i]", "xs[:, i, ...]", "xs[0, i]"))


@form(shapes=VECTORS)
def last_axis(d):
    d.argument("xs", f"tensor(2, {d.shape[0]}, {d.n})")
    return d.map_loop(
        "i in range(xs.shape[-1])", d.pick("xs[..., i]", "xs[:, :, i]", "xs[1, :, i]")
    )


@form()
def slice_of_one(d):
    axis = d.pick(0, 1)
    d.tensor("xs", *(2,) * axis, d.n)
    return d.map_loop(f"i in range(xs.shape[{axis}])", f"xs[{':, ' * axis}i:i + 1]")


@form(least=2)
def neighbours(d):
    """From 0, `i - 1` wraps round to the last element."""
    count = d.count(d.sequence("xs"))
    bounds, other = d.pick((f"1, {count}", "i - 1"), (count, "i - 1"), (f"{count} - 1", "i + 1"))
    return d.map_loop(f"i in range({bounds})", "xs[i]", f"xs[{other}]")


@form(least=3)
def windows(d):
    size = d.pick(2, 3)
    count = d.count(d.tensor("xs", d.n))
    window = f"xs[i:i + {size}]"
    head = f"i in range(0, {count} - {size - 1}, {d.pick(1, 1, 2)})"
    return d.map_loop(head, d.pick(window, f"T.cast(T.sum_axis({window}, 0))"))


@form(least=3)
def windows_of_changing_size(d):
    """A slice stops at the end of the axis, so these differ in shape."""
    count = d.count(d.tensor("xs", d.n))
    window = d.pick("xs[i:i + 3]", "xs[:i + 1]", "xs[i:]")
    return f"return [T.sum_axis({window}, 0) for i in range({count})]"


@form(least=1)
def arithmetic(d):
    d.sequence("xs", 2 * d.n)
    indices = ("2 * i", "2 * i + 1", "i // 2", "-1 - i", f"(i + 2) % {d.n}", f"{d.n} - 1 - i")
    return d.map_loop(f"i in range({d.n})", *(f"xs[{d.pick(*indices)}]" for _ in range(2)))


@form()
def python_list_by_round(d):
    numbers = [d.pick(0.25, -0.5, 1.5) if d.is_float else d.pick(1, -2, 3) for _ in range(d.n)]
    d.define(f"SCALES = {numbers}")
    return d.map_loop(f"i in range({d.count(d.sequence('xs'))})", "(xs[i] * SCALES[i])")


@form(least=1)
def through_a_table(d):
    d.tensor("xs", 4)
    if d.chance(0.5):
        d.argument("order", f"indices({d.n}, 4)")
    else:
        d.define(f"order = {[d.pick(0, 1, 2, 3, -1) for _ in range(d.n)]}")
    return d.map_loop(*d.pick(("i in range(len(order))", "xs[order[i]]"), ("k in order", "xs[k]")))


@form()
def short_count(d):
    d.sequence("xs", d.n + d.pick(1, 3))
    d.define(f"CONFIG = {{'steps': {d.n}}}")
    count = d.argument("steps", str(d.n)) if d.chance(0.5) else "CONFIG['steps']"
    return d.map_loop(f"i in range({count})", "xs[i]")


@form(least=1, raises=True)
def out_of_range(d):
    count = d.count(d.sequence("xs"))
    bounds, index = d.pick((f"{count} + 1", "i"), (count, "i + 1"), (count, "-2 - i"))
    if d.chance(0.5):
        return d.map_loop(f"i in range({bounds})", f"xs[{index}]")
    return f"""
        for i in range({bounds}):
            h = {d.step(d.tensor("h"), f"xs[{index}]")}
        return h
    """
