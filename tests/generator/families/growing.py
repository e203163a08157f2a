"""Loops whose state grows with each iteration, as a decoder's output and cache do."""

from tests.generator.form import VECTORS, WIDE_FLOATS, form
from tests.generator.render import block

growing = form(dtypes=WIDE_FLOATS, shapes=VECTORS, least=9, finite=True)


def _summary(d, rows):
    """Return one element, computed from all the rows so far."""
    return d.pick(
        f"T.tanh(T.sum_axis({rows}, 0))",
        f"T.sum_axis({rows}, 0) / {rows}.shape[0]",
        f"({rows}[-1] - 0.5 * {rows}[0])",
        f"T.sum_axis(T.softmax({rows}) * {rows}, 0) * 0.125",
    )


def _loop(d, start, *body, result):
    """Return a function's body that repeats `body`, and may stop at a tensor's condition."""
    head = d.pick(f"_ in range({d.n})", f"_ in range({d.argument('k', str(d.n))})")
    stop = f"if {d.comparison('h')}:\n    {d.pick('break', f'return {result}')}"
    return f"""
        {block(start)}
        for {head}:  #!
            {block(*body, stop if d.chance(0.4) else "")}
        return {result}
    """


@growing
def concatenated(d):
    rows = d.tensor("rows", d.pick(1, 2))
    return _loop(
        d,
        "",
        f"h = {d.step(d.tensor('h'), _summary(d, rows))}",
        f"rows = T.concat({d.pick('[rows, h[None]]', '[h[None], rows]')}, 0)",
        result=d.pick("rows", "rows, h"),
    )


@growing
def appended_and_stacked(d):
    return _loop(
        d,
        f"out = [{d.tensor('h')}]",
        "rows = T.stack(out)",
        f"h = {d.step('h', _summary(d, 'rows'))}",
        "out.append(h)",
        result="T.stack(out)",
    )


@growing
def cache_that_starts_as_none(d):
    d.define(f"""
        def attend(h, past):
            keys = {d.expression("h", closed=True)}[None]
            if past is not None:
                keys = T.concat([past, keys], 0)
            return {d.step("h", _summary(d, "keys"), closed=True)}, keys
    """)
    d.tensor("h")
    return _loop(d, "cache = None", "h, cache = attend(h, cache)", result="h, cache")


@growing
def cache_in_a_container(d):
    rows = d.tensor("rows", 1)
    start, keys, values = d.pick(
        (f"cache = ({rows}, {rows} * 2)", "cache[0]", "cache[1]"),
        (f"cache = {{'k': {rows}, 'v': {rows} * 2}}", "cache['k']", "cache['v']"),
    )
    grown = f"T.concat([{keys}, h[None]], 0)", f"T.concat([{values}, T.sin(h)[None]], 0)"
    return _loop(
        d,
        start,
        f"mixed = {keys} * {values}",
        f"h = {d.step(d.tensor('h'), _summary(d, 'mixed'))}",
        "cache = ({}, {})".format(*grown)
        if "0" in keys
        else f"{keys} = {grown[0]}\n{values} = {grown[1]}",
        result=f"h, {values}",
    )
