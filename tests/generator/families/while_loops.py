"""`while` loops. Each ends on any input, by a counter or because its state decays."""

from tests.generator.form import FLOATS, form


@form(least=1, dtypes=FLOATS, finite=True)
def until_small(d):
    h = d.tensor("h")
    return f"""
        while T.sum(T.square(h)) > 0.09375:  #!
            h = {d.pick(f"{h} * 0.5", "0.5 * T.tanh(h)", f"0.5 * h * T.cos({d.tensor('x')})")}
        return {d.expression(h)}
    """


@form(least=1)
def capped(d):
    h = d.tensor("h")
    tests = [d.comparison(h), f"k < {d.n}"]
    d.random.shuffle(tests)
    start, result = d.pick(("0", "h"), ("T.integer(0)", "h, k"))
    return f"""
        k = {start}
        while {" and ".join(tests)}:  #!
            {d.compute("u", d.tensor("x"))}
            h = {d.step(h, "u")}
            k = k + 1
        return {result}
    """


@form(least=1)
def tensor_count(d):
    d.argument("count", f"indices(1, {d.n + 1})[0]")
    return f"""
        i = T.integer(0)
        while i < count:  #!
            h = {d.step(d.tensor("h"), d.expression(d.tensor("xs", d.n) + "[i]"))}
            i = i + 1
        return h
    """


@form()
def python_count(d):
    xs = d.sequence("xs")
    return f"""
        i = 0
        while i < {d.count(xs)}:  #!
            h = {d.step(d.tensor("h"), d.expression("xs[i]"))}
            i += 1
        return h
    """


@form(least=1)
def with_break(d):
    return f"""
        k = T.integer(0)
        while k < {d.n}:  #!
            h = {d.step(d.tensor("h"), d.tensor("x"))}
            if {d.condition("h")}:
                break
            k = k + 1
        return h, k
    """


@form(least=1, dtypes=FLOATS, finite=True)
def forever(d):
    return f"""
        while True:  #!
            h = {d.tensor("h")} * 0.5
            if T.sum(T.square(h)) < 0.046875:
                break
        return h
    """


@form(dtypes=FLOATS, finite=True)
def in_a_map(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            y = {d.expression(*walk.items, depth=1)}
            while T.sum(T.square(y)) > 0.6875:  #!
                y = y * 0.5
            out.append(y)
        return {d.gathered("out")}
    """
