"""Effects, aliases and gradients that a rewrite must keep."""

FRAMEWORK = "tensorflow"


def test_an_augmentation_layer_draws_anew_in_each_iteration(same):
    source = """
    jitter = keras.layers.RandomBrightness(0.5, value_range=(-9, 9))
    jitter(rand(2, 2, 3))

    def f(image):
        return [jitter(image) for _ in range(4)]

    def run(f):
        return len({view.numpy().tobytes() for view in f(rand(2, 2, 3))})
    """
    same(source, runs="graph")


def test_calling_a_metric_updates_it_in_each_iteration(same):
    source = """
    mean = keras.metrics.Mean()

    def f(xs):
        return [mean(x) for x in xs]

    def run(f):
        return f(rand(3, 3)), mean.result()
    """
    same(source, runs="graph")


def test_a_running_maximum_gives_a_tied_gradient_to_the_first(same):
    source = """
    def f(xs):
        best = xs[0]
        for x in xs:
            best = tf.maximum(best, x)
        return best

    def run(f):
        return gradient(f, tf.constant([[0.0, 1.0], [0.0, 2.0], [0.0, 2.0]]))

    def gradient(f, xs):
        with tf.GradientTape() as tape:
            tape.watch(xs)
            best = f(xs)
        return tf.convert_to_tensor(tape.gradient(best, xs))
    """
    same(source, runs="graph")


def test_a_carried_name_that_starts_as_a_variable_sees_its_updates(same):
    source = """
    v = tf.Variable(tf.ones(3))

    def f(xs):
        h = v
        for x in xs:
            v.assign_add(x)
            h = h * 2
        return h

    def run(f):
        return f(rand(3, 3))
    """
    same(source, runs="graph")


def test_batch_norm_trains_when_training_is_given_by_position(same):
    source = """
    norm = keras.layers.BatchNormalization()
    norm(rand(3, 3))

    def f(xs):
        return [norm.call(x, True) for x in xs]

    def run(f):
        return f(rand(3, 3, 3)), norm.moving_mean
    """
    same(source, runs="graph")


def test_a_decided_branch_may_return_a_comprehension_before_another_return(same):
    source = """
    def f(xs):
        if isinstance(xs, list):
            return [x * 2 for x in xs]
        return [x * 3 for x in xs]

    def run(f):
        return f([rand(3, seed=k) for k in range(3)])
    """
    same(source, runs="graph")


def test_a_returned_array_is_new_on_every_call(same):
    source = """
    def f(xs):
        return [x * 2 for x in xs], np.zeros(2)

    def run(f):
        f(rand(3, 3))[1][0] = 5
        return f(rand(3, 3))
    """
    same(source, runs="graph")


def test_one_tensor_passed_twice_is_itself(same):
    source = """
    def f(query, key):
        return [row * 2 if query is key else row for row in query]

    def run(f):
        x = rand(3, 3)
        return f(x, x), f(x, rand(3, 3, seed=1))
    """
    same(source, runs="eagerly")
