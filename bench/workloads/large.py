"""Loops whose rounds, all at once, would take far more memory than one at a time.

Each is source text for either framework, with the shapes of its arguments.
"""

from dataclasses import dataclass
from string import Template

_SPELLINGS = {
    "mindspore": {
        "imports": "from mindspore import ops",
        "conv": "ops.conv2d(image[None].transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1))",
        "matmul": "ops.matmul",
        "mean": "ops.mean",
        "stack": "ops.stack",
        "tanh": "ops.tanh",
    },
    "tensorflow": {
        "imports": "import tensorflow as tf",
        "conv": 'tf.nn.conv2d(image[None], w, 1, "VALID")',
        "matmul": "tf.matmul",
        "mean": "tf.reduce_mean",
        "stack": "tf.stack",
        "tanh": "tf.tanh",
    },
}


@dataclass(frozen=True)
class Loop:
    text: str
    row: tuple[int, ...]
    """The shape of what each round takes."""
    shared: tuple[int, ...]

    def source(self, framework: str) -> str:
        return Template("$imports\n\n" + self.text).substitute(_SPELLINGS[framework])


LOOPS = {
    "convolution": Loop(
        """
def f(images, w):
    out = []
    for i in range(images.shape[0]):
        image = images[i]
        out.append($mean($tanh($conv)))
    return $stack(out)
""",
        (96, 96, 3),
        (3, 3, 3, 64),
    ),
    "distances": Loop(
        """
def f(queries, points):
    out = []
    for i in range(queries.shape[0]):
        gap = points - queries[i]
        out.append($mean(gap * gap, 1))
    return $stack(out)
""",
        (64,),
        (2048, 64),
    ),
    "outer_sum": Loop(
        """
def f(rows, total):
    for i in range(rows.shape[0]):
        row = rows[i]
        total = total + $tanh(row[:, None] * row[None, :])
    return total
""",
        (768,),
        (768, 768),
    ),
    "recurrence": Loop(
        """
def f(rows, state):
    for i in range(rows.shape[0]):
        row = rows[i]
        state = $tanh(state * 0.5 + row[:, None] * row[None, :])
    return state
""",
        (256,),
        (256, 256),
    ),
    "projection": Loop(
        """
def f(columns, w):
    return $stack([$tanh($matmul(w, columns[i]) * 0.01) for i in range(columns.shape[0])])
""",
        (768, 1),
        (768, 768),
    ),
}
