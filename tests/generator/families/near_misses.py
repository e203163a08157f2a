"""Programs that look as if they allowed a rewrite which would change what they do."""

from functools import partial

from tests.generator.families.assignment import write, written_argument
from tests.generator.form import WIDE_FLOATS, form

near_miss = partial(form, compiles=False, least=2)


@near_miss()
def read_before_it_is_set(d):
    walk = d.walk()
    return f"""
        out = []
        previous = {d.tensor("h")}
        for {walk.head}:
            out.append({d.expression(*walk.items, "previous")})
            previous = {walk.items[0]}
        return {d.gathered("out")}
    """


@near_miss()
def reads_its_own_output(d):
    walk = d.walk()
    return f"""
        out = [{d.tensor("h")}]
        for {walk.head}:
            out.append({d.step(d.pick("out[-1]", "out[len(out) // 2]"), walk.items[0])})
        return {d.gathered("out")}
    """


@near_miss()
def carried_in_a_container(d):
    walk = d.walk()
    start, place = d.pick(("[h]", "box[0]"), ("{'h': h}", "box['h']"))
    d.tensor("h")
    return f"""
        box = {start}
        out = []
        for {walk.head}:
            {place} = {d.step(place, walk.items[0])}
            out.append({place})
        return {d.gathered("out")}
    """


@near_miss()
def reduction_that_is_read(d):
    walk = d.walk()
    return f"""
        total = T.zeros({d.shape})
        out = []
        for {walk.head}:
            total = total + {d.expression(*walk.items)}
            out.append({d.pick("total", f"{walk.items[0]} - total")})
        return {d.gathered("out")}
    """


@near_miss()
def set_in_one_arm(d):
    return f"""
        y = {d.tensor("h")}
        out = []
        for i, x in enumerate({d.sequence("xs")}):
            if {d.pick(d.condition("x"), "i % 3 == 1")}:
                y = {d.expression("x")}
            out.append(y + x)
        return {d.gathered("out")}
    """


@near_miss(finite=True, raises=True)
def never_set(d):
    return f"""
        if T.sum({d.tensor("x")}) > 1000:
            y = {d.expression("x")}
        return y
    """


@near_miss()
def arms_disagree(d):
    x = d.tensor("x")
    return f"""
        if {d.condition(x)}:
            y = {d.expression(x)}
        else:
            y = {d.pick("T.stack([x, x])", "None", "0", "[x]", "T.integer(1)")}
        return y
    """


@near_miss()
def aliased_list(d):
    walk = d.walk()
    return f"""
        out = []
        alias = out
        for {walk.head}:
            {d.pick("out.append(y)", "out += [y]").replace("y", d.expression(*walk.items))}
            {d.pick("pass", f"alias.append({walk.items[0]} * len(out))")}
        return alias
    """


@near_miss()
def aliased_arguments(d):
    d.argument("source", f"(shared := variable({d.n}, *{d.shape}))")
    d.argument("out", "shared")
    d.differentiable = False
    return f"""
        for i in range(1, {d.n}):
            {write(d, "out[i]", d.step("source[i - 1]", "source[i]"))}
        return out * 1
    """


@near_miss()
def overlapping_writes(d):
    d.tensor("xs", d.n, 2)
    written_argument(d, d.n + 1)
    place, value = d.pick(("i:i + 2", "xs[i]"), ("i // 2", "xs[i, 0]"), ("0", "xs[i, 1]"))
    value = d.pick(f"{value} * 2", f"out[{place}] + {value}")
    return f"""
        for i in range(xs.shape[0]):
            {write(d, f"out[{place}]", value)}
        return out * 1
    """


@near_miss()
def list_changed_while_walked(d):
    d.argument("xs", f"tensors({d.n}, *{d.shape})")
    change = d.pick(
        f"if len(xs) < {d.n + 2}: xs.append(y)",
        "xs.pop()",
        "if i + 1 < len(xs): xs[i + 1] = xs[i + 1] - x",
        "xs[i] = y",
    )
    return f"""
        out = []
        for i, x in enumerate(xs):
            y = {d.expression("x", depth=1)}
            {change}
            out.append(y)
        return out
    """


@near_miss()
def effect_in_a_callee(d):
    log = d.log()
    d.define(f"""
        def note(a):
            {log}.append({d.pick("a * 1", f"len({log})")})
        def helper(a):
            note(a)
            return {d.expression("a", closed=True)}
    """)
    walk = d.walk()
    return d.map_loop(walk.head, f"helper({walk.items[0]})")


@near_miss()
def effect_in_one_arm(d):
    walk = d.walk()
    return f"""
        out = []
        for {walk.head}:
            if {d.condition(*walk.items)}:
                {d.log()}.append("taken")
            out.append({d.expression(*walk.items)})
        return {d.gathered("out")}
    """


@near_miss()
def counter_on_self(d):
    walk = d.walk()
    d.effects = "MODEL.count"
    return f"""
        class Model:
            def __init__(self):
                self.count = 0
            def tick(self):
                self.count += 1
                return self.count % 4
            def run(self, ARGS):
                return [{walk.items[0]} * self.tick() for {walk.head}]
        MODEL = Model()
        f = MODEL.run
    """


@near_miss(dtypes=WIDE_FLOATS)
def weight_updated_in_a_callee(d):
    walk = d.walk()
    if d.is_mindspore:
        weight = f"ms.Parameter(T.constant({d.literal()}), name='total', requires_grad=False)"
        update = "ops.assign_add(TOTAL, a)"
    else:
        weight, update = f"tf.Variable(T.constant({d.literal()}))", "TOTAL.assign_add(a)"
    d.effects, d.differentiable = "TOTAL", False
    d.define(f"""
        TOTAL = {weight}
        def accumulate(a):
            done = {update}
            return a + TOTAL
    """)
    return f"return [accumulate({walk.items[0]}) for {walk.head}]"


@near_miss()
def closures_made_in_the_loop(d):
    return f"""
        later = []
        for x in {d.sequence("xs")}:
            later.append(lambda {d.pick("", "x=x")}: {d.expression("x")})
        return [call() for call in later]
    """


@near_miss()
def shared_iterator(d):
    return f"""
        items = iter({d.listed("xs", 2 * d.n)})
        return [{d.expression("x")} - next(items) for x in items]
    """


@near_miss(dtypes=WIDE_FLOATS, finite=True)
def python_precision(d):
    factor = d.pick("((1 - 0.99999999) * 10**8)", "(i * 10**10 % 7)", "((i + 1e-9 - i) * 1e9)")
    return f"return [x * {factor} for i, x in enumerate({d.sequence('xs')})]"
