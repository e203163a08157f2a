"""Branches on tensors, alone and inside loops."""

from tests.generator.form import WIDE_FLOATS, form


@form(least=1)
def alone(d):
    return f"""
        {d.branch("y", d.tensor("x"), d.tensor("z"))}
        return {d.expression("y")}
    """


@form()
def in_a_map(d):
    walk = d.walk()
    out = d.collection("y")
    return f"""
        {out.start}
        for {walk.head}:  #!
            {d.branch("y", *walk.items)}
            {out.add}
        return {out.result}
    """


@form()
def append_in_each_arm(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            if {d.condition(*walk.items)}:  #!
                out.append({d.expression(*walk.items)})
            else:
                out.append({d.expression(*walk.items)})
        return {d.gathered("out")}
    """


@form()
def in_a_comprehension(d):
    walk = d.walk()
    one, two = d.expression(*walk.items), d.expression(*walk.items)
    return f"return [{one} if {d.condition(*walk.items)} else {two} for {walk.head}]  #!"


@form(least=1)
def early_return(d):
    x, z = d.tensor("x"), d.tensor("z")
    return f"""
        if {d.condition(x, z)}:  #!
            return {d.expression(x)}
        y = {d.expression(x, z)}
        if {d.condition("y")}:  #!
            return {d.expression("y", z)}
        return {d.expression("y")}
    """


@form(least=1)
def one_in_another(d):
    x, z = d.tensor("x"), d.tensor("z")
    return f"""
        if {d.condition(x)}:  #!
            {d.branch("y", z, x)}
            v = {d.expression("y")}
        else:
            y, v = {d.expression(x)}, {z}
        return y, v
    """


@form(dtypes=WIDE_FLOATS)
def unsafe_arm(d):
    """The arm not taken has no finite value or gradient."""
    walk = d.walk()
    x = walk.items[0]
    arm = d.pick("T.sqrt(s)", "T.log(s)", "s ** 0.5", "1.0 / T.sqrt(s)")
    return f"""
        out = []
        for {walk.head}:  #!
            s = T.sum({x})
            if s > 0.3125:  #!
                y = {d.tensor("b")} * ({arm})
            else:
                y = {d.expression(x)}
            out.append(y)
        return {d.gathered("out")}
    """


@form(least=1)
def guard(d):
    """Past the bounds check, eager would raise."""
    xs = d.tensor("xs", d.n)
    d.argument("k", f"indices(1, {2 * d.n})[0]")
    return f"""
        if k < {d.n}:  #!
            y = {d.expression(f"{xs}[k]")}
        else:
            y = {d.expression(f"{xs}[0]")}
        return y
    """


@form(least=1)
def any_of_a_mask(d):
    x = d.tensor("x")
    return f"""
        mask = x > {0.8125 if d.is_float else 2}
        if T.any(mask):  #!
            x = {d.expression(x)} * T.cast(mask)
        return x
    """


@form()
def python_condition(d):
    walk = d.walk()
    flag = d.argument("flag", d.pick("True", "False", "None"))
    return f"""
        out = []
        for {walk.head}:  #!
            y = {d.expression(*walk.items)}
            if {d.pick(flag, f"{flag} is None", f"{flag} and {d.comparison('y')}")}:
                y = {d.expression("y")}
            out.append(y)
        return {d.gathered("out")}
    """
