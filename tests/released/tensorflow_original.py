import tensorflow as tf


def rows(xs: tf.Tensor, w):
    return tf.stack([tf.tanh(tf.matmul(x[None], w))[0] for x in xs])


def listed(xs):
    return [tf.tanh(x) * 2.0 for x in xs]


def recurrence(xs, h):
    states = []
    for x in xs:
        h = tf.tanh(h * 0.5 + x)
        states.append(h)
    return tf.stack(states), h


def branch(xs):
    out = []
    for x in xs:
        if tf.reduce_sum(x) > 0:
            y = x * tf.sqrt(tf.reduce_sum(x))
        else:
            y = x * 0.1
        out.append(y)
    return tf.stack(out)


def total(xs):
    loss = 0.0
    for i, x in enumerate(xs):
        loss = loss + tf.reduce_sum(x * x) * (i + 1)
    return loss


def halve(h: tf.Tensor):
    while tf.reduce_sum(h * h) > 0.01:
        h = h * 0.5
    return h


def scaled(x):
    gains = [tf.constant([1.0, 2.0, 3.0]), tf.constant([4.0, 5.0, 6.0])]
    return [x * gain for gain in gains]
