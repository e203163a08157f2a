"""A form is a function from a draft to neutral text. This file makes a program of one.

The text is the body of `f`, unless it has `ARGS` where the parameters go: then it is a module
that defines `f` itself.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tests.generator.draft import Draft
from tests.generator.program import Program
from tests.generator.render import block, render
from tests.oracle import FRAMEWORKS

FLOATS = ("float32", "float32", "float32", "float32", "float16", "float64")
WIDE_FLOATS = ("float32", "float32", "float32", "float64")
VECTORS = ((2,), (3,), (4,), (5,))


@dataclass(frozen=True)
class Form:
    write: Callable
    frameworks: tuple = FRAMEWORKS
    dtypes: tuple = (*FLOATS, "int32")
    shapes: tuple = (*VECTORS, (), (1,), (2, 3), (3, 3))
    least: int = 0  # the fewest iterations for which the text is valid and has a loop to rewrite
    finite: bool = False  # whether inputs are kept free of NaN and inf
    compiles: bool = True
    raises: bool = False

    def build(self, framework, family, random):
        dtype = random.choice(self.dtypes)
        special = dtype != "int32" and not self.finite and random.random() < 0.15
        long = () if dtype == "float16" else (27,)
        n = random.choice(
            [n for n in (0, 1, 2, 3, 3, 4, 4, 5, 5, 6, 7, 9, *long) if n >= self.least]
        )
        draft = Draft(random, framework, dtype, random.choice(self.shapes), special, n)

        text = block(self.write(draft))
        if "ARGS" not in text:
            text = block("def f(ARGS):\n    " + text)
        text = block(*draft.definitions, text).replace("ARGS", ", ".join(draft.parameters))
        source, lines = render(text, framework, dtype, random)
        compiles = self.compiles and not self.raises
        return Program(
            framework=framework,
            family=family,
            form=self.write.__name__,
            source=source,
            arguments=f"[{', '.join(draft.parameters.values())}]",
            effects=draft.effects,
            change=draft.change,
            lines=lines if n and compiles else [],
            compiles=compiles,
            raises=self.raises,
            differentiable=draft.differentiable and not self.raises,
            dtype=dtype,
            special=special,
            seed=random.getrandbits(32),
        )


def form(**limits):
    """Declare a form. `limits` are fields of `Form`."""
    return lambda write: Form(write, **limits)
