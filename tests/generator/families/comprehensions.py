"""Filtered comprehensions, and loops that read or build dicts."""

from tests.generator.form import form


def _named(d):
    return d.argument("named", f"{{f'k{{9 - i}}': tensor(*{d.shape}) for i in range({d.n})}}")


@form(least=2)
def filter_on_the_index(d):
    test = d.pick("i % 2 == 0", "i > 0", "i != 1")
    return f"return [{d.expression('x')} for i, x in enumerate({d.sequence('xs')}) if {test}]  #!"


@form(least=1)
def filter_on_flags(d):
    d.argument("keep", str([True] + [d.chance(0.6) for _ in range(d.n - 1)]))
    return f"return [{d.expression('x')} for x, k in zip({d.sequence('xs')}, keep) if k]  #!"


@form(least=1)
def filter_out_none(d):
    present = [True] + [d.chance(0.6) for _ in range(d.n - 1)]
    d.argument("xs", f"[tensor(*{d.shape}) if present else None for present in {present}]")
    return f"return [{d.expression('x')} for x in xs if x is not None]  #!"


@form(compiles=False)
def filter_on_a_tensor(d):
    walk = d.walk()
    return f"return [{d.expression(*walk.items)} for {walk.head} if {d.condition(*walk.items)}]"


@form()
def filtered_sum(d):
    walk = d.walk()
    terms = f"{d.expression(*walk.items)} for {walk.head} if {d.condition(*walk.items)}"
    return f"return sum(({terms}), {d.tensor('b')})  #!"


@form()
def dict_from_items(d):
    test = d.pick("", "", " if name != 'k8'")
    return f"return {{name: {d.expression('x')} for name, x in {_named(d)}.items(){test}}}"


@form()
def dict_from_rows(d):
    key = d.pick("i", "f'row{i}'")
    return f"return {{{key}: {d.expression('x')} for i, x in enumerate({d.sequence('xs')})}}"


@form()
def dict_filled_in_a_loop(d):
    head, item = d.pick(("name, x in named.items()", "x"), ("name in named", "named[name]"))
    _named(d)
    return f"""
        out = {{}}
        for {head}:
            out[name + "_new"] = {d.expression(item)}
        return out
    """


@form()
def dict_values(d):
    return f"""
        for x in {_named(d)}.values():
            h = {d.step(d.tensor("h"), "x")}
        return h
    """


@form()
def list_of_dicts(d):
    walk = d.walk()
    one, two = d.expression(*walk.items), d.expression(*walk.items)
    return f"return [{{'z': {one}, 'a': {two}}} for {walk.head}]"
