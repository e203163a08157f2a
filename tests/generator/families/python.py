"""Ordinary Python that a graph compiler rejects, in and around a loop."""

from tests.generator.form import form


@form()
def walrus(d):
    walk = d.walk()
    value = d.expression(*walk.items)
    if d.chance(0.4):
        return f"return [(y := {value}) + y * 2 for {walk.head}]  #!"
    return f"""
        out = []
        for {walk.head}:  #!
            if T.sum(y := {value}) > {0.1875 if d.is_float else 0}:  #!
                y = {d.expression("y")}
            out.append(y)
        return {d.gathered("out")}
    """


@form()
def annotations(d):
    walk = d.walk()
    return f"""
        out: list = []
        y: object
        for {walk.head}:  #!
            y: "Tensor" = {d.expression(*walk.items)}
            out.append(y)
        return {d.gathered("out")}
    """


@form()
def match_statement(d):
    walk = d.walk()
    d.argument("mode", d.pick("'first'", "'other'", "None", "3", "('scale', 2)", "('scale', 0)"))
    return f"""
        out = []
        for {walk.head}:  #!
            match mode:
                case "first" | 3:
                    y = {d.expression(*walk.items)}
                case None:
                    y = {d.expression(*walk.items)}
                case ("scale", factor) if factor > 0:
                    y = {walk.items[0]} * factor
                case _:
                    y = -{walk.items[0]}
            out.append(y)
        return {d.gathered("out")}
    """


@form()
def nonlocal_state(d):
    walk = d.walk()
    return f"""
        def advance(value):
            nonlocal h
            h = {d.step(d.tensor("h"), "value")}
        for {walk.head}:  #!
            advance({d.expression(*walk.items)})
        return h
    """


@form()
def assert_and_f_string(d):
    walk = d.walk()
    return f"""
        assert len(xs) == {d.n}, f"got {{len(xs)}} elements"
        out = []
        for {walk.head}:  #!
            y = {d.expression(*walk.items)}
            assert len(y.shape) == {len(d.shape)}, f"rank {{len(y.shape)!r:>2}}"
            out.append(y)
        return {{f"out_{{len(out):02d}}": {d.gathered("out")}}}
    """


@form(least=1, raises=True, finite=True)
def failing_assert(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:
            assert {d.pick(f"T.sum({walk.items[0]}) > 1000", "len(xs) == 0")}, "refused"
            out.append({d.expression(*walk.items)})
        return out
    """


@form(least=3)
def stars(d):
    d.define(f"""
        def mix(*parts, scale=1, **unused):
            return {d.expression("parts[0]", "parts[1]", closed=True)} * scale
    """)
    return f"""
        first, *rest = {d.listed("xs", d.n)}
        options = {{"scale": 2, "name": "mix"}}
        out = [mix(*(x, first), **options) for x in rest]  #!
        return [first, *out]
    """


@form()
def signature(d):
    walk = d.walk()
    extra = d.pick("*, scale=2", "scale=2", "/, *more, scale=2, **options")
    return f"""
        def f(ARGS, {extra}):
            {d.map_loop(walk.head, f"({walk.items[0]} * scale)")}
    """


@form()
def records(d):
    d.define(
        d.pick(
            "Batch = collections.namedtuple('Batch', ['rows', 'offset'])",
            "@dataclasses.dataclass\nclass Batch:\n    rows: object\n    offset: object",
        )
    )
    d.argument("batch", f"Batch(tensor({d.n}, *{d.shape}), tensor(*{d.shape}))")
    return f"""
        out = [{d.expression("x", "batch.offset")} for x in batch.rows]  #!
        return Batch({d.gathered("out")}, offset={d.expression("batch.offset")})
    """


@form()
def dict_argument(d):
    d.argument("batch", f"{{'rows': tensors({d.n}, *{d.shape}), 'bias': tensor(*{d.shape})}}")
    return f"""
        out = [{d.expression("x", "batch['bias']")} for x in batch["rows"]]  #!
        return {{"rows": {d.gathered("out")}, "count": len(out), "name": "done", "none": None}}
    """


@form()
def as_a_lambda(d):
    walk = d.walk()
    return f"f = lambda ARGS: [{d.expression(*walk.items)} for {walk.head}]  #!"


@form()
def under_a_decorator(d):
    walk = d.walk()
    return f"""
        def labelled(function):
            @functools.wraps(function)
            def wrapper(*args, **kwargs):
                return function(*args, **kwargs), "label"
            return wrapper
        @labelled
        def f(ARGS):
            {d.map_loop(walk.head, *walk.items)}
    """
