import mindspore as ms
from mindspore import ops
from transpile.runtime import mindspore as rt


@rt.jit
def rows(xs: ms.Tensor, w):
    def values_of(x):
        return ops.tanh(rt.matmul(x[None], w))[0]

    return ops.vmap(values_of)(xs)


@rt.jit(stack=["xs"])
def listed(xs):
    def values_of(x):
        return ops.tanh(x) * 2.0

    values = rt.map(values_of, xs)
    return rt.as_list(values)


@rt.jit(stack=["xs"])
def recurrence(xs, h):
    def step(h, x):
        h = ops.tanh(h * 0.5 + x)
        return h, h

    h, states = rt.scan(step, (h,), xs, outputs=1)
    return rt.stack(states), h


@rt.jit(stack=["xs"])
def branch(xs):
    def out_of(x):

        def if_true(x):
            return x * ops.sqrt(rt.sum(x))

        def if_false(x):
            return x * 0.1

        return rt.select(rt.sum(x) > 0, if_true, if_false, x)

    out = rt.map(out_of, xs)
    return rt.stack(out)


@rt.python
def total_schedule(size):
    number_table = [i + 1 for i in range(size)]
    return rt.numbers(number_table)


@rt.jit(stack=["xs"])
def total(xs):
    loss = 0.0
    number_table = total_schedule(len(xs))

    def loss_terms_of(x, number_now):
        operand = rt.sum(x * x)
        return operand * rt.like(number_now, operand)

    loss_terms = rt.map(loss_terms_of, xs, number_table)
    return rt.reduce("sum", loss, loss_terms)


@rt.jit
def halve(h: ms.Tensor):
    def goes_on(h):
        return ops.sum(h * h) > 0.01

    def step(h):
        return h * 0.5

    return rt.repeat(goes_on, step, (h,))


@rt.constant
def gains_constant():
    return [ms.Tensor([1.0, 2.0, 3.0]), ms.Tensor([4.0, 5.0, 6.0])]


@rt.jit
def scaled(x):
    gains = gains_constant()

    def values_of(gain):
        return x * gain

    values = ops.vmap(values_of)(rt.stack(gains))
    return rt.as_list(values)
