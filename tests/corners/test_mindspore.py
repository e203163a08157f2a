"""Where MindSpore's graphs and vmap differ from its eager mode."""

import pytest

FRAMEWORK = "mindspore"


def test_a_softmax_cell_keeps_its_axis(same):
    source = """
    softmax = nn.Softmax(0)

    def f(xs):
        return [softmax(x) for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_the_max_method_with_an_axis_gives_what_eager_gives(same):
    source = """
    def f(xs):
        return [x - x.max(0)[0] for x in xs], [x * x.max(dim=0)[0] for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_mint_select_takes_a_slice_and_is_not_where(same):
    source = """
    def f(xs):
        return [mint.select(x, 0, 1) for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_minus_equals_on_a_parameter_rebinds_the_name_only(same):
    source = """
    weights = [ms.Parameter(rand(3), name=f"w{k}") for k in range(3)]

    def f(xs):
        for weight, x in zip(weights, xs):
            weight -= x
        return xs * 2

    def run(f):
        return f(rand(3, 3)), weights
    """
    same(source, runs="graph")


def test_a_file_keeps_each_value_of_a_running_sum(same):
    source = """
    def f(xs):
        h = xs[0] * 1
        out = []
        for x in xs:
            h += x
            out.append(h)
        return out

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, front_end="file", runs="graph")


def test_assign_add_into_a_tensor_argument_adds_every_iteration(same):
    source = """
    def f(total, xs):
        for x in xs:
            ops.assign_add(total, x)
        return total * 1

    def run(f):
        total = rand(3)
        return f(total, rand(3, 3)), total
    """
    same(source, runs="graph")


def test_a_collected_parameter_shows_its_last_value(same):
    source = """
    weight = ms.Parameter(rand(3), name="weight")

    def f(xs):
        out = []
        for x in xs:
            ops.assign_add(weight, x)
            out.append(weight)
        return ops.stack(out)

    def run(f):
        return f(rand(3, 3)), weight
    """
    same(source, runs="graph")


def test_a_library_function_named_like_a_list_method_changes_nothing(same):
    source = """
    def f(xs):
        return [ops.sort(x, 0)[0] for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_argmax_without_an_axis_gives_one_position_in_each_iteration(same):
    source = """
    def f(xs):
        return [x.argmax() for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_a_log_softmax_cell_keeps_its_axis(same):
    source = """
    log_softmax = nn.LogSoftmax(0)

    def f(xs):
        return [log_softmax(x) for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_the_gradient_of_a_branch_whose_arms_differ_in_rank(same):
    source = """
    def f(x, w):
        if x.mean() <= 100.0:
            y = 0.5 * ops.matmul(x, w)
        else:
            y = ops.stack([x, x])
        return y

    def run(f):
        return ms.grad(lambda x, w: f(x, w).sum(), (0, 1))(rand(3), rand(3, 3))
    """
    same(source, runs="graph")


@pytest.mark.parametrize("inlined", [True, False])
@pytest.mark.parametrize(
    "value",
    [
        "x.transpose(-2, -1)",
        "x.max(1)[0]",
        "x.argmax()",
        "x.argmax(keepdims=True)",
        "sum(x.astype(ms.int32))",
        "x.bfloat16().float()",
    ],
)
def test_a_method_that_a_graph_reads_differently(same, value, inlined):
    source = f"""
    def first(x):
        return {value}

    def second(x):
        return first(x * 2.0)

    def f(x):
        return [one(x) for one in {"(first, first)" if inlined else "(first, second)"}]

    def run(f):
        return f(rand(3, 3))
    """
    same(source, runs="eagerly" if "max(" in value or "sum(" in value else "graph")


@pytest.mark.parametrize(
    "value", ["a.max(0)", "x * a.max(1)[0]", "x * a.any()", "x * a.transpose(0, 1)[0, 1]", "sum(a)"]
)
def test_a_method_of_an_array_is_numpys(same, value):
    source = f"""
    def f(xs, a):
        return [{value} for x in xs]

    def run(f):
        return f(rand(3, 3, 3), rand(3, 3, seed=1).asnumpy())
    """
    same(source, runs="eagerly")


@pytest.mark.parametrize("front_end", ["decorator", "file"])
@pytest.mark.parametrize("value", ["x * s", "x.sum() * one", "x.max(keepdims=True)"])
def test_a_scalar_tensor_does_not_widen_a_row(same, value, front_end):
    source = f"""
    def f(xs: tensor, scales: tensor, one: tensor):
        return ops.stack([{value} for x, s in zip(xs, scales)])

    def run(f):
        return f(rand(3, 3).half(), rand(3), rand(1)[0])
    """
    same(source, front_end, runs="graph")
