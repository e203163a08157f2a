"""Iterators and other objects that go into or come out of a graph."""

import pytest

FRAMEWORK = "tensorflow"


def test_a_named_zip_is_used_up_by_its_first_loop(same):
    source = """
    def f(xs):
        pairs = zip(xs, xs)
        products = [a * b for a, b in pairs]
        return products, [a + b for a, b in pairs]

    def run(f):
        return f(rand(3, 3))
    """
    same(source, runs="eagerly")


def test_a_file_walks_a_named_zip(same):
    source = """
    def f(xs):
        pairs = zip(xs, xs)
        return [a * b for a, b in pairs]

    def run(f):
        return f(rand(3, 3))
    """
    same(source, front_end="file", runs="eagerly")


def test_a_named_generator_is_lazy_and_runs_once(same):
    source = """
    def f(xs):
        scale = 1.0
        terms = (x * scale for x in xs)
        scale = 3.0
        return sum(terms), sum(terms)

    def run(f):
        return f(rand(3, 3))
    """
    same(source, runs="eagerly")


def test_a_returned_object_holds_no_symbolic_tensors(same):
    source = """
    def f(named):
        return {key: x * 2 for key, x in named.items()}.values()

    def run(f):
        return list(f({"a": rand(3), "b": rand(3, seed=1)}))
    """
    same(source, runs="graph")


def test_a_returned_tensor_array_can_be_read(same):
    source = """
    def f(xs):
        rows = tf.TensorArray(tf.float32, 3)
        for i in range(3):
            rows = rows.write(i, xs[i] * 2)
        return rows

    def run(f):
        return f(rand(3, 3)).stack()
    """
    same(source, runs="eagerly")


def test_collected_variables_stay_variables(same):
    source = """
    weights = [tf.Variable(1.0), tf.Variable(2.0)]

    def f(x):
        return [w for w in weights], [x * w for w in weights]

    def run(f):
        return [isinstance(w, tf.Variable) for w in f(rand(3))[0]]
    """
    same(source, runs="graph")


def test_dividing_by_a_count_of_zero_raises(same):
    source = """
    def f(xs):
        count = 0
        for x in xs:
            if tf.reduce_sum(x) > 100:
                count += 1
        return xs * (1 / count)

    def run(f):
        try:
            return f(rand(3, 3))
        except ZeroDivisionError:
            return "raised"
    """
    same(source, runs="graph")


def test_the_settings_of_an_optimizer_are_watched(same):
    source = """
    weight = tf.Variable(rand(3))
    optimizer = keras.optimizers.SGD(0.1)
    optimizer.build([weight])

    def f(gradients):
        for gradient in gradients:
            optimizer.apply_gradients([(gradient, weight)])
        return weight * 1

    def run(f):
        before = f(rand(3, 3))
        optimizer.clipvalue = 0.01
        return before, f(rand(3, 3))
    """
    same(source, runs="graph")


def test_an_inner_tape_sees_that_two_arguments_are_one_tensor(same):
    source = """
    def f(a, b):
        with tf.GradientTape() as tape:
            tape.watch(a)
            loss = tf.reduce_sum(tf.stack([a * b * i for i in range(3)]))
        return tape.gradient(loss, a)

    def run(f):
        x = rand(3)
        return f(x, x)
    """
    same(source, runs="graph")


def test_a_list_picks_rows_of_an_array(same):
    source = """
    def f(xs, a):
        return [x * a[[0, 2]] for x in xs]

    def run(f):
        return f(rand(3, 3), rand(3, 3, seed=1).numpy())
    """
    same(source, runs="eagerly")


@pytest.mark.parametrize("taped", [False, True])
@pytest.mark.parametrize(
    "value", ["tf.unstack(x, axis=1)", "keras.ops.rfft(x)", "keras.ops.ndim(x)"]
)
def test_an_operator_that_gives_no_single_tensor(same, value, taped):
    source = f"""
    def f(xs):
        return [{value} for x in xs]

    def run(f):
        with tf.GradientTape() if {taped} else tf.name_scope("plain"):
            return f(rand(3, 3, 4))
    """
    same(source, runs="graph")


@pytest.mark.parametrize("front_end", ["decorator", "file"])
def test_a_recurrence_collects_results_whose_shapes_follow_its_values(same, front_end):
    source = """
    def f(xs):
        h, kept = xs[0], []
        for x in xs:
            h = tf.tanh(h + x)
            kept.append(tf.boolean_mask(h, h > 0))
        return kept

    def run(f):
        return f(rand(6, 5))
    """
    same(source, front_end, runs="graph")
