"""Train a small transformer and an RNN on MindSpore, eagerly and then with `@auto_graph`.

Both learn to name the token that came before each one. The exit status is 1 unless the two runs
agree, the loss falls, and the step runs as a graph with its block shared or its time loop rolled.
"""

import sys
from collections.abc import Callable
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from transpile import auto_graph

VOCABULARY, LENGTH, WIDTH, HEADS, DEPTH = 8, 10, 32, 4, 3
BATCH, STEPS = 16, 50


class Attention(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.project, self.out = nn.Dense(WIDTH, 3 * WIDTH), nn.Dense(WIDTH, WIDTH)

    def construct(self, x: ms.Tensor, mask: ms.Tensor) -> ms.Tensor:
        batch, length, width = x.shape
        heads = self.project(x).reshape(batch, length, 3, HEADS, width // HEADS)
        query, key, value = ops.unstack(heads.transpose(2, 0, 3, 1, 4))
        scores = ops.matmul(query, key.swapaxes(-1, -2)) / (width // HEADS) ** 0.5
        mixed = ops.matmul(ops.softmax(scores + mask, axis=-1), value)
        return self.out(mixed.transpose(0, 2, 1, 3).reshape(batch, length, width))


class Block(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.attention = Attention()
        self.before, self.between = nn.LayerNorm((WIDTH,)), nn.LayerNorm((WIDTH,))
        self.up, self.down = nn.Dense(WIDTH, 2 * WIDTH), nn.Dense(2 * WIDTH, WIDTH)

    def construct(self, x: ms.Tensor, mask: ms.Tensor) -> ms.Tensor:
        x = x + self.attention(self.before(x), mask)
        return x + self.down(ops.gelu(self.up(self.between(x))))


class Transformer(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.mask = ms.Tensor(np.triu(np.full((LENGTH, LENGTH), -1e9, np.float32), 1))
        self.blocks = nn.CellList([Block() for _ in range(DEPTH)])
        self.norm = nn.LayerNorm((WIDTH,))
        self.head = nn.Dense(WIDTH, VOCABULARY)

    def construct(self, tokens: ms.Tensor) -> ms.Tensor:
        x = self.tokens(tokens) + self.positions(ops.arange(tokens.shape[1]))
        for block in self.blocks:
            x = block(x, self.mask)
        return self.head(self.norm(x))


class Cell(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.gate = nn.Dense(2 * WIDTH, WIDTH, activation="sigmoid")
        self.candidate = nn.Dense(2 * WIDTH, WIDTH, activation="tanh")

    def construct(self, x: ms.Tensor, state: ms.Tensor) -> ms.Tensor:
        both = ops.concat([x, state], axis=-1)
        gate = self.gate(both)
        return gate * state + (1 - gate) * self.candidate(both)


class Recurrent(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.cell = Cell()
        self.head = nn.Dense(WIDTH, VOCABULARY)

    def construct(self, tokens: ms.Tensor) -> ms.Tensor:
        x = self.tokens(tokens)
        state = ops.zeros((x.shape[0], WIDTH), ms.float32)
        states = []
        for t in range(x.shape[1]):
            state = self.cell(x[:, t], state)
            states.append(state)
        return self.head(ops.stack(states, axis=1))


def training_step(kind: type[nn.Cell], rate: float) -> Any:
    """The step of a new model, whose weights are the same every time."""
    ms.set_seed(0)
    model = kind().set_train()
    optimizer, criterion = nn.Adam(model.trainable_params(), rate), nn.CrossEntropyLoss()

    def forward(tokens: ms.Tensor, targets: ms.Tensor) -> ms.Tensor:
        return criterion(model(tokens).reshape(-1, VOCABULARY), targets.reshape(-1))

    differentiate = ms.value_and_grad(forward, None, optimizer.parameters)

    @auto_graph
    def step(tokens: ms.Tensor, targets: ms.Tensor) -> ms.Tensor:
        loss, gradients = differentiate(tokens, targets)
        optimizer(gradients)
        return loss

    return step


def compare(kind: type[nn.Cell], rate: float, wanted: str) -> bool:
    """Train both ways. `wanted` is the strategy that the model's loop should get."""
    data = np.random.default_rng(0).integers(
        VOCABULARY, size=(STEPS, BATCH, LENGTH + 1), dtype=np.int32
    )
    batches = [(ms.Tensor(rows[:, 1:]), ms.Tensor(rows[:, :-1])) for rows in data]

    def train(step: Callable[..., ms.Tensor]) -> list[float]:
        return [float(step(*batch)) for batch in batches]

    eager = train(training_step(kind, rate).eager)
    step = training_step(kind, rate)
    graph = train(step)
    report = step.explain(*batches[0])

    print(kind.__name__, *report.sites, sep="\n  ")
    for k in range(9, STEPS, 10):
        print(f"  step {k + 1}: eager {eager[k]:.6f}, graph {graph[k]:.6f}")
    checks = {
        "the losses agree": np.allclose(graph, eager, rtol=1e-3),
        "the loss fell": graph[-1] < 0.8 * graph[0],
        "the step ran as a graph": step.cache_info() == (STEPS - 1, 1, 0),
        f"the loop became `{wanted}`": any(site.strategy == wanted for site in report.sites),
    }
    for claim, holds in checks.items():
        print(f"  {claim}: {'yes' if holds else 'NO'}")
    return all(checks.values())


if __name__ == "__main__":
    ms.runtime.launch_blocking()  # eager operators this small are slower on a queue
    passed = [compare(Transformer, 3e-3, "reuse"), compare(Recurrent, 1e-2, "while")]
    sys.exit(0 if all(passed) else 1)
