"""Loops inside loops."""

from tests.generator.form import form


def _inner(d):
    return d.sequence("keys", d.pick(1, 2, 3, 4))


@form()
def map_of_maps(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            row = []
            for key in {_inner(d)}:  #!
                {d.compute("y", "key", *walk.items)}
                row.append(y)
            out.append({d.pick("row", "T.stack(row)")})
        return out
    """


@form()
def one_flat_list(d):
    d.tensor("xs", d.n, d.pick(1, 2, 3))
    outer, inner, item = d.pick(
        ("row in xs", "x in row", "x"),
        ("i in range(xs.shape[0])", "j in range(xs.shape[1])", d.pick("xs[i, j]", "xs[i][j]")),
    )
    return f"""
        out = []
        for {outer}:  #!
            for {inner}:  #!
                out.append({d.expression(item)})
        return {d.gathered("out")}
    """


@form()
def comprehensions(d):
    walk = d.walk()
    value, inner = d.expression("key", *walk.items), f"for key in {_inner(d)}"
    flat, deep = f"{value} for {walk.head} {inner}", f"[{value} {inner}] for {walk.head}"
    return f"return [{d.pick(flat, deep)}]  #!"


@form()
def map_of_recurrences(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            h = {walk.items[0]}
            for key in {_inner(d)}:  #!
                h = {d.step("h", d.expression("key"))}
            out.append(h)
        return {d.gathered("out")}
    """


@form()
def recurrence_of_reductions(d):
    walk = d.walk()
    term = "T.sin(key + h * 0.125)" if d.is_float else "(key + h) % 3"
    return f"""
        for {walk.head}:  #!
            total = {walk.items[0]}
            for key in {_inner(d)}:  #!
                total = total + {term}
            h = {d.step(d.tensor("h"), "total")}
        return h
    """


@form()
def state_through_both(d):
    walk = d.walk()
    return f"""
        for {walk.head}:  #!
            for key in {_inner(d)}:  #!
                {d.compute("u", "key", *walk.items)}
                h = {d.step(d.tensor("h"), "u")}
        return h
    """


@form(least=2)
def triangle(d):
    d.n = min(d.n, 6)
    count = d.count(d.tensor("xs", d.n))
    return f"""
        total = T.zeros({d.shape})
        for i in range({count}):  #!
            for j in range({d.pick("i", "i + 1", f"i, {count}")}):  #!
                total = total + {d.expression("xs[i]", "xs[j]", depth=1)}
        return total
    """


@form()
def three_deep(d):
    d.n = min(d.n, 4)
    d.tensor("xs", d.n, 2, 2)
    return f"""
        out = []
        for plane in xs:  #!
            rows = []
            for row in plane:  #!
                rows.append(sum({d.expression("x")} for x in row))  #!
            out.append(T.stack(rows))
        return {d.gathered("out")}
    """
