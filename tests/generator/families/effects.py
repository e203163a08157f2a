"""Python effects among operators: in the body, in a callee, under a branch and in a loop.

Each form has an effect of its own kind, and may have others around it.
"""

from tests.generator.form import VECTORS, form
from tests.generator.render import block

with_effects = form(dtypes=("float32",), shapes=(*VECTORS, (2, 3)), least=2, finite=True)
failing = form(dtypes=("float32",), shapes=VECTORS, least=2, finite=True, raises=True)


def _replayed(d):
    return d.pick(
        "STATE.log.append(h)",
        f"STATE.log.append(({d.expression('h', closed=True)}, STATE.steps))",
        "STATE.log.append(float(T.sum(h)))",
        "STATE.table[len(STATE.log)] = h * 2",
        "STATE.table.update(last=h, size=h.shape[0])",
        "STATE.last = h",
        "print('step', STATE.steps, len(STATE.log))",
        "print(f'sum {float(T.sum(h)):.6f}', end=' ; ')",
        "print('%d: %.6f' % (STATE.steps, float(T.mean(h))))",
    )


def _state(d):
    return d.pick(
        "STATE.steps += 1",
        "STATE.steps += 1\nh = h / STATE.steps",
        f"STATE.steps += 1\nif STATE.steps % 2 == 0:\n    h = {d.expression('h', closed=True)}",
        "STATE.scale *= 0.5\nh = h * STATE.scale",
        "STATE.mean = h if STATE.mean is None else 0.5 * STATE.mean + h\nh = h - STATE.mean * 0.25",
    )


def _source(d):
    return d.pick(
        "h = h * random.random()",
        "h = h + float(np.random.rand())",
        f"h = h + T.from_numpy(np.random.rand(*{d.shape}).astype('float32'))",
        "h = h * (0.125 * (next(STREAM) % 8))",
        f"if random.random() < 0.5:\n    h = {d.expression('h', closed=True)}",
        "STATE.log.append(random.randrange(9))",
    )


def _value(d):
    return d.pick(
        "h = h * math.cos(float(T.sum(h)))",
        "h = T.from_numpy(np.sin(h.numpy())) + h * 0.5",
        "h = h - 0.25 * h.numpy().mean().item()",
        "STATE.scale = math.sin(float(T.mean(h)))\nh = h * STATE.scale",
    )


def _placed(d, text):
    """Return the statements as they are, in a callee, under a tensor's branch or in a loop."""
    text, place = block(text), d.pick("body", "body", "callee", "branch", "loop")
    if place == "callee":
        name = f"helper_{len(d.definitions)}"
        d.define(f"""
            def {name}(h):
                h = {d.expression("h", closed=True)}
                {text}
                return h
        """)
        return f"h = {name}(h)"
    if place == "branch":
        return block(f"if {d.comparison('h')}:\n    {text}")
    if place == "loop":
        return block(f"""
            for x in {d.sequence("xs")}:
                h = {d.step("h", "x")}
                {text}
        """)
    return text


def _among_others(d, own):
    d.define("STREAM = iter(range(10**6))")
    d.define("STATE = types.SimpleNamespace(steps=0, scale=1.0, mean=None, log=[], table={})")
    d.effects = "vars(STATE), random.random(), np.random.rand(), next(STREAM)"
    d.tensor("h")
    others = [d.pick(_replayed, _replayed, _state, _source, _value) for _ in range(d.pick(0, 1, 3))]
    effects = [_placed(d, kind(d)) for kind in others]
    effects.insert(d.random.randint(0, len(effects)), own)
    steps = [f"h = {d.step('h', d.expression(d.tensor('b')))}" for _ in range(len(effects) + 1)]
    return block(*(one for pair in zip(steps, [*effects, "return h"]) for one in pair))


@with_effects
def replayed(d):
    return _among_others(d, _placed(d, _replayed(d)))


@with_effects
def state_that_is_read_and_written(d):
    return _among_others(d, _placed(d, _state(d)))


@with_effects
def source_of_values(d):
    return _among_others(d, _placed(d, _source(d)))


@with_effects
def value_that_python_needs(d):
    return _among_others(d, _placed(d, _value(d)))


@failing
def exception_midway(d):
    failure = d.pick(
        "assert T.sum(h) > 1000, 'refused'",
        "if T.sum(h) < 1000:\n    raise ValueError('refused')",
        "h = h * (1 / (STATE.steps - STATE.steps))",
        "h = h * STATE.table['absent']",
    )
    return _among_others(d, block(_replayed(d), failure, _replayed(d)))
