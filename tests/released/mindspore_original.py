import mindspore as ms
from mindspore import ops


def rows(xs: ms.Tensor, w):
    return ops.stack([ops.tanh(ops.matmul(x[None], w))[0] for x in xs])


def listed(xs):
    return [ops.tanh(x) * 2.0 for x in xs]


def recurrence(xs, h):
    states = []
    for x in xs:
        h = ops.tanh(h * 0.5 + x)
        states.append(h)
    return ops.stack(states), h


def branch(xs):
    out = []
    for x in xs:
        if ops.sum(x) > 0:
            y = x * ops.sqrt(ops.sum(x))
        else:
            y = x * 0.1
        out.append(y)
    return ops.stack(out)


def total(xs):
    loss = 0.0
    for i, x in enumerate(xs):
        loss = loss + ops.sum(x * x) * (i + 1)
    return loss


def halve(h: ms.Tensor):
    while ops.sum(h * h) > 0.01:
        h = h * 0.5
    return h


def scaled(x):
    gains = [ms.Tensor([1.0, 2.0, 3.0]), ms.Tensor([4.0, 5.0, 6.0])]
    return [x * gain for gain in gains]
