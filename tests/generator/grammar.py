"""The grammar of operators: expressions, conditions and steps of a recurrence, as neutral text.

Literals are short binary fractions, so that no dtype rounds them.
"""

INTEGER_RULES = (
    "(-{a})",
    "T.abs({a})",
    "({a} * 2)",
    "({a} + 3)",
    "({a} + {b})",
    "({a} - {b})",
    "T.add({a}, {b})",
    "({a} * {b} % 7)",
    "T.maximum({a}, {b})",
    "T.minimum({a}, {b})",
)
SMOOTH_RULES = (
    "(-{a})",
    "({a} * 0.5)",
    "(0.25 - {a})",
    "({a} / 2)",
    "({a} + {b})",
    "({a} - 0.5 * {b})",
    "T.add({a}, {b})",
    "({a} * T.cos({b}))",
    "T.mul({a}, T.sin({b}))",
    "({a} / (1.0 + T.square({b})))",
    "T.sin({a})",
    "T.sqrt(T.square({a}) + 1.0)",
    "({a} - 0.5 * T.mean({b}))",
    "({a} + 0.125 * T.sum({b}))",
    "T.tanh({a})",
    "T.sigmoid({a})",
    "({a} * T.tanh({b}))",
    "T.exp(T.sin({a}))",
    "T.log(T.square({a}) + 1.0)",
)
# Their gradient jumps, and float16 lands near the jump too often. Kernels also differ on NaN here.
KINKED_RULES = ("T.abs({a})", "T.relu({a})", "T.maximum({a}, {b})", "T.minimum({a}, {b})")

# None of these amplifies an error in `h` by more than a little, so no recurrence is chaotic.
INTEGER_STEPS = ("{h} + {x}", "{x} - {h}", "({h} * 2 + {x}) % 11", "T.maximum({h} - 1, {x})")
FLOAT_STEPS = (
    "0.5 * {h} + {x}",
    "{x} - {h} * 0.75",
    "T.sin(0.5 * {h} + {x})",
    "0.5 * {h} * T.cos({x}) + 0.25",
    "T.tanh({h} * 0.75 + {x})",
    "T.sigmoid({x}) * {h} * 0.5 + {x}",
)


class Grammar:
    """Draws text over tensors of one dtype. `shape` is that of one element of a loop."""

    def __init__(self, random, dtype, shape, special):
        self.random = random
        self.dtype = dtype
        self.shape = shape
        self.special = special
        self.is_float = dtype != "int32"
        self.parameters = {}

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def argument(self, name, description):
        """Give the function a parameter, unless it has it already, and return the name."""
        self.parameters.setdefault(name, description)
        return name

    def tensor(self, name, *axes):
        """A tensor parameter with `axes` in front of an element's shape."""
        return self.argument(name, f"tensor({', '.join(map(str, axes + self.shape))})")

    def expression(self, first, *others, depth=None, closed=False):
        """An expression with the shape and dtype of `first` that uses all of `others`.

        Unless `closed`, it may give the function more parameters and use them.
        """
        depth = self.pick(1, 1, 2, 2, 3) if depth is None else depth
        text = self._grow(first, (first, *others), depth, closed)
        for other in others:
            text = f"({text} {self.pick('+', '-')} {other})"
        return text

    def comparison(self, name):
        """A tensor condition with one element, true for about half of the inputs."""
        scalar = self.pick(f"T.sum({name})", f"T.sum({name})", self._one_element(name))
        threshold = self.pick(-0.1875, 0.0625, 0.3125) if self.is_float else self.pick(-1, 0, 1)
        return f"{scalar} {self.pick('<', '>', '<=', '>=')} {threshold}"

    def condition(self, *names):
        first, second = (self.comparison(self.pick(*names)) for _ in range(2))
        low, high = (-0.4375, 0.6875) if self.is_float else (-2, 3)
        compound = (
            f"{first} and {second}",
            f"{first} or {second}",
            f"not {first}",
            f"{first} and not {second}",
            f"{low} < T.sum({names[0]}) < {high}",
        )
        return first if self.chance(0.65) else self.pick(*compound)

    def step(self, state, value, closed=False):
        """The next value of the carried `state`, given this iteration's `value`."""
        steps = FLOAT_STEPS if self.is_float else INTEGER_STEPS
        if self.is_float and self.shape and not (self.special or closed) and self.chance(0.4):
            steps = (f"T.tanh(0.25 * T.matmul({{h}}, {self._matrix()}) + {{x}})",)
        return f"({self.pick(*steps).format(h=state, x=f'({value})')})"

    def literal(self):
        """The values of one element, as nested Python lists."""

        def fill(shape):
            if shape:
                return [fill(shape[1:]) for _ in range(shape[0])]
            return self.random.randint(-8, 8) / 8 if self.is_float else self.random.randint(-3, 3)

        return repr(fill(self.shape))

    def _grow(self, first, names, depth, closed):
        if depth == 0:
            return first
        left = self._grow(first, names, depth - 1, closed)
        if self.is_float and self.shape and not self.special and self.chance(0.2):
            if closed or self.chance(0.25):
                return f"T.softmax({left})"
            return f"(0.5 * T.matmul({left}, {self._matrix()}))"
        rule = self.pick(*self._rules())
        if "{b}" not in rule:
            return rule.format(a=left)
        other = self.tensor("b") if not closed and self.chance(0.4) else self.pick(*names)
        right = self._grow(other, names, self.random.randrange(depth), closed)
        return rule.format(a=left, b=right)

    def _rules(self):
        if not self.is_float:
            return INTEGER_RULES
        if self.special or self.dtype == "float16":
            return SMOOTH_RULES
        return SMOOTH_RULES + KINKED_RULES

    def _matrix(self):
        return self.argument("w", f"tensor({self.shape[-1]}, {self.shape[-1]})")

    def _one_element(self, name):
        if not self.shape:
            return name
        if self.is_float and self.chance(0.5):
            return f"T.mean({name})"
        return f"T.sum({name}[..., {self.pick(0, -1)}])"
