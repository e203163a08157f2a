"""What the guards must notice, and what a file must not assume."""

FRAMEWORK = "tensorflow"


def test_a_method_of_a_dataclass_argument_sees_a_changed_global(same):
    source = """
    import dataclasses

    GAIN = 2.0

    @dataclasses.dataclass
    class Config:
        scale: float

        def apply(self, x):
            return x * self.scale * GAIN

    def f(xs, config):
        return [config.apply(x) for x in xs]

    def run(f):
        global GAIN
        before = f(rand(3, 3), Config(1.0))
        GAIN = 3.0
        return before, f(rand(3, 3), Config(1.0))
    """
    same(source, runs="graph")


def test_a_dataclass_argument_keeps_attributes_that_are_not_fields(same):
    source = """
    import dataclasses

    @dataclasses.dataclass
    class Config:
        width: int
        scale = 1.0

    def f(xs, config):
        return [x * config.scale for x in xs]

    def run(f):
        config = Config(4)
        config.scale = 3.0
        return f(rand(3, 3), config)
    """
    same(source, runs="graph")


def test_a_method_replaced_on_the_instance_is_noticed(same):
    source = """
    class Block:
        def activate(self, x):
            return tf.tanh(x)

    block = Block()

    def f(xs):
        return [block.activate(x) for x in xs]

    def run(f):
        before = f(rand(3, 3))
        block.activate = tf.nn.relu
        return before, f(rand(3, 3))
    """
    same(source, runs="graph")


def test_an_attribute_read_by_a_computed_name_is_watched(same):
    source = """
    class Weights:
        style = 1.0

    weights = Weights()

    def f(xs, name):
        return [x * getattr(weights, name) for x in xs]

    def run(f):
        before = f(rand(3, 3), "style")
        weights.style = 5.0
        return before, f(rand(3, 3), "style")
    """
    same(source, runs="graph")


def test_an_attribute_of_a_function_is_watched(same):
    source = """
    def scaled(x):
        return x * scaled.factor

    scaled.factor = 2.0

    def f(xs):
        return [scaled(x) for x in xs]

    def run(f):
        before = f(rand(3, 3))
        scaled.factor = 3.0
        return before, f(rand(3, 3))
    """
    same(source, runs="graph")


def test_the_settings_of_a_keras_loss_are_watched(same):
    source = """
    loss = keras.losses.Huber()

    def f(xs):
        return [loss(x, x * 5) for x in xs]

    def run(f):
        before = f(rand(3, 3, 3))
        loss.reduction = "sum"
        return before, f(rand(3, 3, 3))
    """
    same(source, runs="graph")


def test_a_file_notices_a_change_in_a_deque(same):
    source = """
    import collections

    scales = collections.deque([1.0, 2.0, 3.0], maxlen=3)

    def f(x):
        for scale in scales:
            x = x * scale + 1
        return x

    def run(f):
        before = f(rand(3, 3))
        scales.append(7.0)
        return before, f(rand(3, 3))
    """
    same(source, front_end="file", runs="graph")


def test_a_file_adds_into_an_array_argument_in_place(same):
    source = """
    def f(total, xs):
        for x in xs:
            total += x
        return tf.tanh(total)

    def run(f):
        total = np.zeros(3, "float32")
        return f(total, [np.ones(3, "float32")] * 3), total
    """
    same(source, front_end="file", runs="untouched")


def test_a_file_indexes_a_dict_with_integer_keys(same):
    source = """
    def f(levels):
        return [tf.tanh(levels[i]) for i in range(len(levels))]

    def run(f):
        return f({0: rand(3), 1: rand(3, seed=1)})
    """
    same(source, front_end="file", runs="graph")


def test_a_file_calls_an_objects_method_that_is_named_like_a_tensors(same):
    source = """
    class Meter:
        reads = 0.0

        def mean(self):
            self.reads += 1
            return self.reads

    def f(xs, meter):
        return [tf.tanh(x) * meter.mean() for x in xs]

    def run(f):
        return f(rand(3, 3), Meter())
    """
    same(source, front_end="file", runs="eagerly")


def test_a_numpy_integer_argument_stays_one(same):
    source = """
    def f(xs, step):
        return [x * 2 for x in xs], step + 1

    def run(f):
        return f(rand(3, 3), np.int64(3))
    """
    same(source, runs="graph")
