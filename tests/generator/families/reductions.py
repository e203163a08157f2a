"""Loops that fold their iterations into one value."""

from tests.generator.form import FLOATS, WIDE_FLOATS, form


@form()
def running_sum(d):
    walk = d.walk()
    start = d.pick("0", "0.0" if d.is_float else "0", f"T.zeros({d.shape})")
    return f"""
        total = {start}
        for {walk.head}:  #!
            {d.compute("y", *walk.items)}
            {d.pick("total += y", "total = total + y", "total = y + total", "total -= y")}
        return total
    """


@form(least=1, dtypes=FLOATS)
def mean_loss(d):
    walk = d.walk()
    return f"""
        loss = 0.0
        out = []
        for {walk.head}:  #!
            {d.compute("y", *walk.items)}
            loss += T.mean(T.square(y))
            out.append(y)
        return loss / {d.n}, {d.gathered("out")}
    """


@form(dtypes=FLOATS)
def running_product(d):
    walk = d.walk()
    factor = f"(1.0 + 0.125 * T.sin({d.expression(*walk.items)}))"
    return f"""
        total = {d.pick("1", "1.0", f"T.ones_like({d.tensor('b')})")}
        for {walk.head}:  #!
            {d.pick(f"total *= {factor}", f"total = total * {factor}")}
        return total
    """


@form(dtypes=WIDE_FLOATS, finite=True)
def product_with_zeros(d):
    """A gradient found by dividing the product by each factor is NaN here."""
    return f"""
        total = {d.tensor("b")}
        for x in {d.sequence("xs")}:  #!
            total = total * T.relu(x * 0.5 + 0.5)
        return total
    """


@form(dtypes=(*WIDE_FLOATS, "int32"), finite=True)
def running_extreme(d):
    """No two iterations give the same float, since a tie has no one right gradient."""
    return f"""
        best = {d.tensor("b")}
        for x in {d.sequence("xs")}:  #!
            best = T.{d.pick("maximum", "minimum")}(best, {d.pick("x", "x * 2 - 1", "x * x * x")})
        return best
    """


@form(least=1, dtypes=WIDE_FLOATS, finite=True)
def builtin_extreme(d):
    xs, extreme = d.sequence("xs"), d.pick("min", "max")
    if d.chance(0.5):
        return f"return {extreme}(T.sum(x) for x in {xs})  #!"
    return f"""
        best = T.sum({d.tensor("b")})
        for x in {xs}:  #!
            best = {extreme}(best, T.sum(x))
        return best
    """


@form()
def builtin_sum(d):
    walk = d.walk()
    inside = f"{d.expression(*walk.items)} for {walk.head}"
    if d.chance(0.3):
        return f"return sum(({inside}), {d.tensor('b')})  #!"
    return f"return {d.pick(f'sum({inside})', f'sum([{inside}])')}  #!"


@form()
def any_or_all(d):
    walk = d.walk()
    test = f"{d.pick('any', 'all')}({d.comparison(walk.items[0])} for {walk.head})"
    if d.chance(0.3):
        return f"return {test}  #!"
    return f"""
        if {test}:  #!
            return {d.expression(d.tensor("b"))}
        return {d.expression("b")}
    """


@form()
def conditional_sum(d):
    walk = d.walk()
    return f"""
        total = T.zeros({d.shape})
        hits = T.integer(0)
        for {walk.head}:  #!
            if {d.condition(*walk.items)}:  #!
                total = total + {d.expression(*walk.items)}
                hits = hits + 1
        return total, hits
    """
