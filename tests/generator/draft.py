"""A program being written: the pieces that every family builds its loops from."""

from typing import NamedTuple

from tests.generator.grammar import Grammar
from tests.generator.render import block


class Walk(NamedTuple):
    """`for {head}` visits elements, which the body reads through the expressions `items`."""

    head: str
    items: tuple


class Collection(NamedTuple):
    """`start` goes before a loop, `add` in it, and `result` after it."""

    start: str
    add: str
    result: str


class Draft(Grammar):
    """Forms call this `d`. Their main loop runs `n` iterations."""

    def __init__(self, random, framework, dtype, shape, special, n):
        super().__init__(random, dtype, shape, special)
        self.is_mindspore = framework == "mindspore"
        self.n = n
        self.definitions = []
        self.effects = "None"
        self.change = ""
        self.differentiable = self.is_float

    def define(self, text):
        """Put `text` at the top of the module."""
        self.definitions.append(block(text))

    def log(self):
        """A global list whose contents are compared after each call."""
        self.define("LOG = []")
        self.effects = "LOG"
        return "LOG"

    def listed(self, name, count):
        """A parameter that is a list or a tuple of like tensors."""
        text = f"tensors({', '.join(map(str, (count, *self.shape)))})"
        return self.argument(name, self.pick(text, text, f"tuple({text})"))

    def sequence(self, name, count=None):
        """A parameter with `count` elements: a list, a tuple or the rows of a tensor."""
        count = self.n if count is None else count
        return self.tensor(name, count) if self.chance(0.55) else self.listed(name, count)

    def is_tensor(self, name):
        return self.parameters[name].startswith("tensor(")

    def count(self, name):
        return f"{name}.shape[0]" if self.is_tensor(name) and self.chance(0.6) else f"len({name})"

    def walk(self):
        """One of the ways to visit `n` elements."""
        xs = self.sequence("xs")
        way = self.pick("direct", "direct", "range", "range", "enumerate", "zip", "both", "pair")
        if way == "direct":
            return Walk(f"x in {xs}", ("x",))
        if way == "range":
            return Walk(f"i in range({self.count(xs)})", ("xs[i]",))
        if way == "enumerate":
            start = self.pick("", "", ", 1")
            index = "(x + 0.125 * i)" if self.is_float and self.n < 10 else "(x + i % 3)"
            return Walk(f"i, x in enumerate({xs}{start})", (self.pick("x", index),))
        zs = self.sequence("zs", self.n + self.pick(0, 0, 2))
        if way == "zip":
            return Walk(f"x, z in zip({xs}, {zs})", ("x", "z"))
        if way == "both":
            return Walk(f"i, (x, z) in enumerate(zip({xs}, {zs}))", ("x", "z", "xs[i]"))
        return Walk(f"i in range({self.count(xs)})", ("xs[i]", "zs[i]"))

    def collection(self, value, name="out"):
        """One of the ways to gather `value` from each iteration."""
        start, add = self.pick(
            ("[]", f"{name}.append({value})"),
            ("[]", f"{name}.append({value})"),
            ("list()", f"{name} += [{value}]"),
            ("[]", f"{name} = {name} + [{value}]"),
            ("()", f"{name} += ({value},)"),
            ("()", f"{name} = {name} + ({value},)"),
        )
        return Collection(f"{name} = {start}", add, self.gathered(name))

    def gathered(self, name):
        """What a function returns for a collection of like tensors. None stacks an empty one."""
        options = [name, name, f"tuple({name})"]
        if self.n:
            options += [f"T.stack({name})"] * 3
            if self.shape:
                options += [f"T.stack_axis({name}, 1)", f"T.concat({name}, 0)"]
        return self.pick(*options)

    def compute(self, target, *items):
        """Pure statements that set `target` from `items`. This is where forms nest."""
        kind = self.pick(*["plain"] * 6, "steps", "steps", "branch", "helper", "repeat")
        if kind == "branch":
            return self.branch(target, *items)
        if kind == "steps":
            return block(
                f"t = {self.expression(*items, depth=1)}",
                f"{target} = {self.expression('t', items[0], depth=1)}",
            )
        if kind == "helper":
            name = f"helper_{len(self.definitions)}"
            names = [f"a{index}" for index in range(len(items))]
            self.define(f"""
                def {name}({", ".join(names)}):
                    return {self.expression(*names, closed=True)}
            """)
            return f"{target} = {name}({', '.join(items)})"
        if kind == "repeat":
            return block(f"""
                {target} = {self.expression(*items, depth=1)}
                for _ in range({self.pick(2, 3, 4)}):  #!
                    {target} = {self.step(target, items[0])}
            """)
        return f"{target} = {self.expression(*items)}"

    def branch(self, target, *items):
        """A branch on a tensor that sets `target` on every path."""
        test, second_test = self.condition(*items), self.condition(*items)
        one, two, three = (self.expression(*items, depth=self.pick(1, 2)) for _ in range(3))
        return block(
            self.pick(
                f"{target} = {one} if {test} else {two}  #!",
                f"""
                if {test}:  #!
                    {target} = {one}
                else:
                    {target} = {two}
                """,
                f"""
                {target} = {one}
                if {test}:  #!
                    {target} = {self.expression(target, depth=1)}
                """,
                f"""
                if {test}:  #!
                    {target} = {one}
                elif {second_test}:
                    {target} = {two}
                else:
                    {target} = {three}
                """,
            )
        )

    def map_loop(self, head, *items):
        """A whole function body: compute from `items` in each iteration, gather and return."""
        out = self.collection("y")
        return block(f"""
            {out.start}
            for {head}:  #!
                {self.compute("y", *items)}
                {out.add}
            return {out.result}
        """)
