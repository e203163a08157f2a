"""Keras, checks and tapes."""

FRAMEWORK = "tensorflow"


def test_keras_concatenate_joins_along_the_last_axis(same):
    source = """
    def f(xs):
        return [keras.layers.concatenate([x, x * 2]) for x in xs]

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_a_permute_layer_keeps_its_own_order(same):
    source = """
    permute = keras.layers.Permute((2, 1))
    permute(rand(3, 3, 3))

    def f(xs):
        return [permute(x) for x in xs]

    def run(f):
        return f(rand(3, 3, 3, 3))
    """
    same(source, runs="graph")


def test_two_appends_to_one_list_in_an_iteration_interleave(same):
    source = """
    def f(xs):
        out = []
        for x in xs:
            out.append(x)
            out.append(x * 2)
        return out

    def run(f):
        return f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_a_check_whose_result_is_unused_still_raises(same):
    source = """
    def f(xs):
        out = []
        for x in xs:
            tf.debugging.check_numerics(x, "not finite")
            out.append(x * 2)
        return out

    def run(f):
        try:
            return f(tf.constant([1.0, float("nan")]))
        except tf.errors.InvalidArgumentError:
            return "raised"
    """
    same(source, runs="graph")


def test_an_assert_operator_in_a_rolled_loop_still_raises(same):
    source = """
    def f(xs):
        h = xs[0]
        for x in xs:
            tf.Assert(x > 0, [x])
            h = h * h + x
        return h

    def run(f):
        try:
            return f(tf.constant([1.0, -1.0]))
        except tf.errors.InvalidArgumentError:
            return "raised"
    """
    same(source, runs="graph")


def test_a_keras_mask_on_an_argument_reaches_the_layer(same):
    source = """
    class Masked(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.supports_masking = True

        def call(self, x, mask=None):
            return x if mask is None else x * tf.cast(mask, x.dtype)[..., None]

    masked = Masked()
    embed = keras.layers.Embedding(4, 2, mask_zero=True, embeddings_initializer="ones")
    masked(embed(tf.constant([[0, 1]])))

    def f(x):
        h = masked(x)
        for _ in range(3):
            h = h * 2
        return h

    def run(f):
        return f(embed(tf.constant([[0, 1]])))
    """
    same(source, runs="graph")


def test_a_tape_inside_differentiates_by_collected_states(same):
    source = """
    def f(xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            h, states = xs[0], []
            for x in xs:
                h = tf.tanh(h + x)
                states.append(h)
            loss = tf.reduce_sum(h)
        return tape.gradient(loss, states)

    def run(f):
        return f(rand(3, 3))
    """
    same(source, runs="graph")


def test_a_layer_that_holds_a_table(tf_kit):
    module = tf_kit.load("""
        look_up = keras.layers.IntegerLookup(vocabulary=[4, 5, 6])

        def f(xs):
            return tf.stack([look_up(x) for x in xs])
    """)
    xs = tf_kit.tensor([[4, 9], [6, 5]], "int64")
    module.f(xs)
    tf_kit.check(module.auto_graph(module.f), xs)
