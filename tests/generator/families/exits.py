"""`break`, `continue`, `return` and `else` in loops."""

from tests.generator.form import form


def _exit_loop(d, leave, after=""):
    walk = d.walk()
    h = d.tensor("h")
    update = f"h = {d.step(h, d.expression(*walk.items))}"
    return f"""
        for {walk.head}:  #!
            {d.pick(update, "pass")}
            if {d.condition(h, walk.items[0])}:
                {leave}
            h = {d.step(h, walk.items[0])}
        {after}
        return h
    """


@form()
def with_break(d):
    return _exit_loop(d, "break")


@form()
def with_continue(d):
    return _exit_loop(d, "continue")


@form()
def with_return(d):
    return _exit_loop(d, f"return {d.expression('h')}")


@form()
def with_else(d):
    return _exit_loop(d, d.pick("break", "break", "continue"), f"else: h = {d.expression('h')}")


@form()
def continue_and_break(d):
    walk = d.walk()
    return f"""
        total = T.zeros({d.shape})
        for {walk.head}:  #!
            if {d.comparison(walk.items[0])}:
                continue
            total = total + {d.expression(*walk.items)}
            if {d.comparison("total")}:
                break
        return total
    """


@form()
def append_then_continue(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            if {d.condition(*walk.items)}:
                out.append({d.expression(*walk.items)})
                continue
            out.append({d.expression(*walk.items)})
        return {d.gathered("out")}
    """


@form(least=3)
def on_the_index(d):
    return f"""
        out = []
        for i, x in enumerate({d.sequence("xs")}):  #!
            if {d.pick("i % 2 == 1: continue", "i == 1: continue", "i >= 2: break")}
            out.append({d.expression("x")})
        return {d.gathered("out")}
    """


@form()
def inner_break(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:  #!
            h = {walk.items[0]}
            for key in {d.sequence("keys", 3)}:  #!
                h = {d.step("h", "key")}
                if {d.comparison("h")}:
                    break
            out.append(h)
        return {d.gathered("out")}
    """


@form(compiles=False)
def length_depends_on_values(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:
            if {d.condition(*walk.items)}:
                {d.pick("break", "continue", "return out")}
            out.append({d.expression(*walk.items)})
        return out
    """


@form(compiles=False)
def type_depends_on_values(d):
    return f"""
        for i, x in enumerate({d.sequence("xs")}):
            if {d.condition("x")}:
                return {d.pick("i", "x", "i, x * 2")}
        return None
    """
