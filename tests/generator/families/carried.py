"""Loops in which each iteration needs the one before."""

from tests.generator.form import FLOATS, VECTORS, form


@form()
def final_state(d):
    walk = d.walk()
    return f"""
        for {walk.head}:  #!
            {d.compute("u", *walk.items)}
            h = {d.step(d.tensor("h"), "u")}
        return h
    """


@form()
def every_state(d):
    walk = d.walk()
    out = d.collection(d.pick("h", d.expression("h")))
    update = f"h = {d.step(d.tensor('h'), d.expression(*walk.items))}"
    first, second = d.pick((update, out.add), (update, out.add), (out.add, update))
    return f"""
        {out.start}
        for {walk.head}:  #!
            {first}
            {second}
        return {out.result}, h
    """


@form()
def repeated_step(d):
    count = d.argument("k", str(d.n)) if d.chance(0.5) else d.n
    return f"""
        for _ in range({count}):  #!
            invariant = {d.expression(d.tensor("x"))}
            h = {d.step(d.tensor("h"), "invariant")}
        return h
    """


@form()
def two_states(d):
    walk = d.walk()
    h, c = d.tensor("h"), d.tensor("c")
    new_c, new_h = d.step(c, d.expression(*walk.items)), d.step(h, c)
    update = d.pick(f"h, c = {new_h}, {new_c}", f"c = {new_c}; h = {new_h}", f"h, c = {new_c}, h")
    return f"""
        out = []
        for {walk.head}:  #!
            {update}
            out.append(h)
        return {d.gathered("out")}, (h, c)
    """


@form()
def state_in_a_tuple(d):
    walk = d.walk()
    return f"""
        state = ({d.tensor("h")}, T.zeros_like(h))
        for {walk.head}:  #!
            state = ({d.step("state[0]", walk.items[0])}, {d.step("state[1]", "state[0]")})
        return state
    """


@form(least=2)
def reversed_or_strided(d):
    count = d.count(d.sequence("xs"))
    head, item = d.pick(
        (f"t in reversed(range({count}))", "xs[t]"),
        (f"t in range({count} - 1, -1, -1)", "xs[t]"),
        (f"t in range({d.pick(0, 1)}, {count}, {d.pick(2, 3)})", "xs[t]"),
        (f"t in range({count} - 1, 0, -2)", "xs[t]"),
        ("x in xs[::-1]", "x"),
        ("x in xs[1:]", "x"),
    )
    if d.is_mindspore and "::-1" in head and d.is_tensor("xs") and d.shape:
        d.differentiable = False  # eager MindSpore's gradient of this slice raises
    return f"""
        out = []
        for {head}:  #!
            h = {d.step(d.tensor("h"), d.expression(item))}
            out.append(h)
        return {d.gathered("out")}
    """


@form(least=2)
def starts_as_none(d):
    walk = d.walk()
    return f"""
        h = None
        for {walk.head}:  #!
            u = {d.expression(*walk.items)}
            if h is None:
                h = u
            else:
                h = {d.step("h", "u")}
        return h
    """


@form(least=2, dtypes=FLOATS, shapes=VECTORS)
def starts_in_another_shape(d):
    walk = d.walk()
    return f"""
        h = {d.pick("0", "0.0", "T.constant(0.5)", "T.zeros((1,))")}
        out = []
        for {walk.head}:  #!
            h = {d.expression(*walk.items)} + h / 2
            out.append(h)
        return {d.gathered("out")}
    """


@form()
def branch_on_the_state(d):
    walk = d.walk()
    h = d.tensor("h")
    return f"""
        for {walk.head}:  #!
            if {d.condition(h, walk.items[0])}:  #!
                h = {d.step(h, d.expression(*walk.items))}
            else:
                h = {d.step(h, walk.items[0])}
        return h
    """


@form()
def python_counter(d):
    walk = d.walk()
    return f"""
        count = 0
        for {walk.head}:  #!
            count += 1
            h = {d.step(d.tensor("h"), f"{walk.items[0]} * (count % 3)")}
        return h, count
    """
