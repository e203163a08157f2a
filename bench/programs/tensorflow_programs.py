"""Eager TensorFlow programs in the style of model code. See the package for the conventions."""

# mypy: allow-untyped-defs, no-check-untyped-defs

import math

import keras
import numpy as np
import tensorflow as tf

BATCH = 4
WIDTH = 16
TAGS = 7


def floats(values):
    return tf.constant(np.asarray(values, np.float32))


def integers(rng, limit, *shape):
    return tf.constant(rng.integers(0, limit, shape).astype(np.int32))


def seeded(layer, input_shape, *weights):
    layer.build(input_shape)
    layer.set_weights(weights)
    return layer


def dense(rng, inputs, units, activation=None):
    kernel = rng.standard_normal((inputs, units)) / math.sqrt(inputs)
    layer = keras.layers.Dense(units, activation=activation)
    return seeded(layer, (None, inputs), floats(kernel), normal(rng, units, scale=0.1))


def built(layer, make_args):
    layer(*make_args(0))
    return layer, make_args


def normal(rng, *shape, scale=1.0):
    return floats(rng.standard_normal(shape) * scale)


def arguments(build):
    return lambda seed: build(np.random.default_rng(seed))


class Decoder(keras.layers.Layer):
    """An LSTM decoder that reads its own soft prediction on the steps that are not forced."""

    def __init__(self, rng, vocab, forced):
        super().__init__()
        self.forced = forced
        self.embedding = seeded(
            keras.layers.Embedding(vocab, WIDTH), (None,), normal(rng, vocab, WIDTH)
        )
        kernel = rng.standard_normal((2 * WIDTH, 4 * WIDTH)) / math.sqrt(2 * WIDTH)
        weights = floats(kernel[:WIDTH]), floats(kernel[WIDTH:]), normal(rng, 4 * WIDTH, scale=0.1)
        self.cell = seeded(keras.layers.LSTMCell(WIDTH), (None, WIDTH), *weights)
        self.project = dense(rng, WIDTH, vocab)

    def call(self, targets, h):
        state = [h, tf.zeros_like(h)]
        x = self.embedding(tf.zeros_like(targets[:, 0]))
        outputs = []
        for t in range(targets.shape[1]):
            h, state = self.cell(x, state)
            logits = self.project(h)
            outputs.append(logits)
            if self.forced[t]:
                x = self.embedding(targets[:, t])
            else:
                x = tf.matmul(tf.nn.softmax(logits), self.embedding.embeddings)
        return tf.stack(outputs, axis=1), h


def lstm_decoder(n):
    vocab = 20
    forced = [t % 4 != 2 for t in range(n)]

    def make(rng):
        return integers(rng, vocab, BATCH, n), normal(rng, BATCH, WIDTH, scale=0.5)

    return built(Decoder(np.random.default_rng(1), vocab, forced), arguments(make))


class CRF(keras.layers.Layer):
    """The negative log-likelihood of padded tag sequences under a linear-chain CRF."""

    def __init__(self, rng):
        super().__init__()
        self.start = self.add_weight(shape=(TAGS,), name="start")
        self.end = self.add_weight(shape=(TAGS,), name="end")
        self.transitions = self.add_weight(shape=(TAGS, TAGS), name="transitions")
        self.set_weights([normal(rng, TAGS), normal(rng, TAGS), normal(rng, TAGS, TAGS)])

    def path_score(self, emissions, tags, valid):
        last = tags[0]
        score = tf.gather(self.start, last) + tf.gather(emissions[0], last, batch_dims=1)
        for t in range(1, emissions.shape[0]):
            step = tf.gather_nd(self.transitions, tf.stack([last, tags[t]], axis=1))
            step += tf.gather(emissions[t], tags[t], batch_dims=1)
            score += step * tf.cast(valid[t], tf.float32)
            last = tf.where(valid[t], tags[t], last)
        return score + tf.gather(self.end, last)

    def log_partition(self, emissions, valid):
        alpha = self.start + emissions[0]
        for t in range(1, emissions.shape[0]):
            scores = alpha[:, :, None] + self.transitions + emissions[t][:, None, :]
            alpha = tf.where(valid[t][:, None], tf.reduce_logsumexp(scores, axis=1), alpha)
        return tf.reduce_logsumexp(alpha + self.end, axis=1)

    def call(self, emissions, tags, lengths):
        valid = tf.transpose(tf.sequence_mask(lengths, emissions.shape[0]))
        losses = self.log_partition(emissions, valid) - self.path_score(emissions, tags, valid)
        return tf.reduce_mean(losses)


def crf_forward(n):
    def make(rng):
        lengths = n - integers(rng, n // 2, BATCH)
        return normal(rng, n, BATCH, TAGS), integers(rng, TAGS, n, BATCH), lengths

    return built(CRF(np.random.default_rng(2)), arguments(make))


def viterbi(n):
    def decode(emissions, transitions):
        score = emissions[0]
        history = []
        for emission in tf.unstack(emissions[1:]):
            candidates = tf.expand_dims(score, 2) + transitions
            history.append(tf.argmax(candidates, axis=1))
            score = tf.reduce_max(candidates, axis=1) + emission

        tag = tf.argmax(score, axis=1)
        path = [tag]
        for pointers in reversed(history):
            tag = tf.gather(pointers, tag, batch_dims=1)
            path.append(tag)
        path.reverse()
        return tf.stack(path, axis=1), tf.reduce_max(score, axis=1)

    return decode, arguments(lambda r: (normal(r, n, BATCH, TAGS), normal(r, TAGS, TAGS)))


def random_boxes(rng, *shape):
    corner = rng.uniform(0.0, 0.5, (*shape, 2))
    return floats(np.concatenate([corner, corner + rng.uniform(0.2, 0.5, (*shape, 2))], axis=-1))


def box_iou(a, b):
    low = tf.maximum(a[:, None, :2], b[None, :, :2])
    high = tf.minimum(a[:, None, 2:], b[None, :, 2:])
    overlap = tf.reduce_prod(tf.maximum(high - low, 0.0), axis=-1)
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    return overlap / (area_a[:, None] + area_b[None, :] - overlap)


def smooth_l1(error):
    size = tf.abs(error)
    return tf.where(size < 1.0, 0.5 * tf.square(size), size - 0.5)


class DetectionLoss(keras.layers.Layer):
    """Objectness and box losses, with anchors matched to the true boxes image by image."""

    def __init__(self, anchors, config):
        super().__init__()
        self.anchors = anchors
        self.batch_size = config["batch_size"]
        self.threshold = config["iou_threshold"]
        self.box_weight = config["box_weight"]

    def call(self, logits, offsets, true_boxes):
        class_losses = []
        box_losses = []
        for i in range(self.batch_size):
            iou = box_iou(self.anchors, true_boxes[i])
            positive = tf.cast(tf.reduce_max(iou, axis=1) > self.threshold, tf.float32)
            entropy = tf.nn.sigmoid_cross_entropy_with_logits(labels=positive, logits=logits[i])
            class_losses.append(tf.reduce_mean(entropy))
            count = tf.reduce_sum(positive)
            if count > 0:
                matched = tf.gather(true_boxes[i], tf.argmax(iou, axis=1))
                errors = tf.reduce_sum(smooth_l1(offsets[i] - (matched - self.anchors)), axis=1)
                box_loss = tf.reduce_sum(errors * positive) / count
            else:
                box_loss = tf.constant(0.0)
            box_losses.append(box_loss)
        per_image = tf.stack(class_losses) + self.box_weight * tf.stack(box_losses)
        return tf.reduce_mean(per_image), per_image


def detection_loss(n):
    anchors = random_boxes(np.random.default_rng(3), 12)
    config = {"batch_size": n, "iou_threshold": 0.5, "box_weight": 2.0}

    def make(rng):
        return normal(rng, n, 12), normal(rng, n, 12, 4, scale=0.5), random_boxes(rng, n, 3)

    return built(DetectionLoss(anchors, config), arguments(make))


class Attention(keras.layers.Layer):
    """Causal self-attention, one head at a time, with a distance penalty for each head."""

    def __init__(self, rng, num_heads, head_size, causal=True):
        super().__init__()
        self.num_heads = num_heads
        self.head_size = head_size
        self.causal = causal
        self.query = dense(rng, WIDTH, num_heads * head_size)
        self.key = dense(rng, WIDTH, num_heads * head_size)
        self.value = dense(rng, WIDTH, num_heads * head_size)
        self.merge = dense(rng, num_heads * head_size, WIDTH)

    def call(self, x):
        q, k, v = self.query(x), self.key(x), self.value(x)
        positions = tf.range(x.shape[1], dtype=tf.float32)
        distance = positions[:, None] - positions[None, :]
        heads = []
        for h in range(self.num_heads):
            start, stop = h * self.head_size, (h + 1) * self.head_size
            scores = tf.matmul(q[:, :, start:stop], k[:, :, start:stop], transpose_b=True)
            slope = 2.0 ** (-8.0 * (h + 1) / self.num_heads)
            scores = scores / math.sqrt(self.head_size) - slope * tf.abs(distance)
            if self.causal:
                scores = tf.where(distance < 0, -1e9, scores)
            heads.append(tf.nn.softmax(scores) @ v[:, :, start:stop])
        return x + self.merge(tf.concat(heads, axis=-1))


def head_attention(n):
    def make(rng):
        return (normal(rng, BATCH, 10, WIDTH),)

    return built(Attention(np.random.default_rng(4), n, head_size=4), arguments(make))


def clip_gradients(n):
    config = {"loss_scale": 128.0, "weight_decay": 0.01, "clip_value": 2.0, "max_norm": 15.0}
    shapes = []
    for i in range(n):
        units = 4 + 2 * (i // 3 % 5)
        shapes.append([(WIDTH, units), (units,), (3, 3, 2, units)][i % 3])

    def global_norm(tensors):
        total = 0.0
        for tensor in tensors:
            total += tf.reduce_sum(tf.square(tensor))
        return tf.sqrt(total)

    def clip(grads, params):
        prepared = []
        for grad, param in zip(grads, params):
            grad = grad / config["loss_scale"]
            if param.shape.rank > 1:
                grad = grad + config["weight_decay"] * param
            prepared.append(tf.clip_by_value(grad, -config["clip_value"], config["clip_value"]))
        norm = global_norm(prepared)
        if norm > config["max_norm"]:
            factor = config["max_norm"] / (norm + 1e-6)
            prepared = [grad * factor for grad in prepared]
        return prepared, norm

    def make(rng):
        # The spread puts the norm on either side of the limit, whatever the number of gradients.
        size = sum(math.prod(shape) for shape in shapes)
        scale = config["loss_scale"] * config["max_norm"] / math.sqrt(size) * rng.uniform(0.5, 2.0)
        grads = [normal(rng, *shape, scale=scale) for shape in shapes]
        return grads, [normal(rng, *shape) for shape in shapes]

    return clip, arguments(make)


def squared_distances(x, y):
    return tf.reduce_sum(tf.square(x[:, tf.newaxis] - y[tf.newaxis]), axis=-1)


def sinkhorn(n):
    epsilon = 0.5

    def transport(source, target, source_logits, target_logits):
        cost = squared_distances(source, target)
        log_a = tf.nn.log_softmax(source_logits)
        log_b = tf.nn.log_softmax(target_logits)
        f = tf.zeros_like(log_a)
        g = tf.zeros_like(log_b)

        def log_plan(f, g):
            return (f[:, None] + g[None, :] - cost) / epsilon

        for _ in range(n):
            f = f + epsilon * (log_a - tf.reduce_logsumexp(log_plan(f, g), axis=1))
            g = g + epsilon * (log_b - tf.reduce_logsumexp(log_plan(f, g), axis=0))
        plan = tf.exp(log_plan(f, g))
        return tf.reduce_sum(plan * cost), plan

    def make(rng):
        points = normal(rng, 12, 3, scale=0.5), normal(rng, 10, 3, scale=0.5)
        return *points, normal(rng, 12), normal(rng, 10)

    return transport, arguments(make)


def kmeans(n):
    clusters = 4

    def fit(points, centers):
        for _ in range(n):
            labels = tf.argmin(squared_distances(points, centers), axis=1)
            updated = []
            for k in range(clusters):
                members = tf.cast(tf.equal(labels, k), tf.float32)
                count = tf.reduce_sum(members)
                if count > 0:
                    updated.append(tf.reduce_sum(points * members[:, None], axis=0) / count)
                else:
                    updated.append(centers[k])
            centers = tf.stack(updated)
        distances = squared_distances(points, centers)
        inertia = tf.reduce_mean(tf.reduce_min(distances, axis=1))
        return centers, tf.argmin(distances, axis=1), inertia

    def make(rng):
        means = 2.0 * rng.standard_normal((clusters, 5))
        points = means[rng.integers(0, clusters, 48)] + 0.5 * rng.standard_normal((48, 5))
        return floats(points), floats(2.0 * rng.standard_normal((clusters, 5)))

    return fit, arguments(make)


class Sampler(keras.layers.Layer):
    """A deterministic DDIM sampler with classifier-free guidance."""

    def __init__(self, rng, alphas, guidance):
        super().__init__()
        self.alphas = alphas
        self.guidance = guidance
        self.frequencies = floats([1.0, 2.0, 4.0, 8.0])
        self.hidden = dense(rng, 2 * WIDTH + 4, 2 * WIDTH, "tanh")
        self.head = dense(rng, 2 * WIDTH, WIDTH)

    def predict_noise(self, x, time, condition):
        clock = tf.tile(tf.sin(self.frequencies * time)[None, :], (x.shape[0], 1))
        return 0.5 * x + 0.2 * self.head(self.hidden(tf.concat([x, clock, condition], axis=1)))

    def call(self, x, condition):
        steps = len(self.alphas)
        for t in reversed(range(steps)):
            alpha = self.alphas[t]
            previous = self.alphas[t - 1] if t > 0 else 1.0
            noise = self.predict_noise(x, t / steps, condition)
            if self.guidance != 1.0:
                free = self.predict_noise(x, t / steps, tf.zeros_like(condition))
                noise = free + self.guidance * (noise - free)
            clean = (x - math.sqrt(1.0 - alpha) * noise) / math.sqrt(alpha)
            clean = tf.clip_by_value(clean, -3.0, 3.0)
            x = math.sqrt(previous) * clean + math.sqrt(1.0 - previous) * noise
        return x


def diffusion_sampler(n):
    alphas = [math.cos(1.2 * (t + 1) / n) ** 2 for t in range(n)]

    def make(rng):
        return normal(rng, BATCH, WIDTH), normal(rng, BATCH, WIDTH)

    return built(Sampler(np.random.default_rng(5), alphas, guidance=2.0), arguments(make))


def advantage_estimation(n):
    def estimate(rewards, values, dones, last_value, gamma=0.99, lam=0.95, normalize=True):
        steps = rewards.shape[0]
        collected = []
        running = 0.0
        for t in range(steps - 1, -1, -1):
            if t == steps - 1:
                next_value = last_value
            else:
                next_value = values[t + 1]
            alive = 1.0 - dones[t]
            delta = rewards[t] + gamma * next_value * alive - values[t]
            running = delta + gamma * lam * alive * running
            collected.insert(0, running)
        advantages = tf.stack(collected)
        returns = advantages + values
        if normalize:
            centered = advantages - tf.reduce_mean(advantages)
            advantages = centered / (tf.math.reduce_std(advantages) + 1e-8)
        return advantages, returns

    def make(rng):
        dones = floats(rng.random((n, BATCH)) < 0.1)
        return normal(rng, n, BATCH), normal(rng, n, BATCH), dones, normal(rng, BATCH)

    return estimate, arguments(make)


def conjugate_gradient(n):
    # The damping falls with n, so the solver is still converging when it reaches its step limit.
    size = 4 * n
    damping = 16.0 / n**2
    tolerance = 1e-10

    def dot(u, v):
        return tf.reduce_sum(u * v)

    def apply_operator(v):
        left = tf.concat([v[-1:], v[:-1]], axis=0)
        right = tf.concat([v[1:], v[:1]], axis=0)
        return (2.0 + damping) * v - left - right

    def solve(b):
        x = tf.zeros_like(b)
        residual = b
        direction = b
        error = dot(residual, residual)
        steps = 0
        while steps < n and error > tolerance:
            product = apply_operator(direction)
            rate = error / dot(direction, product)
            x = x + rate * direction
            residual = residual - rate * product
            new_error = dot(residual, residual)
            direction = residual + (new_error / error) * direction
            error = new_error
            steps += 1
        return x, tf.sqrt(error)

    def make(rng):
        # The right-hand side comes from a known solution, which keeps the answer near unit size.
        return (apply_operator(normal(rng, size)),)

    return solve, arguments(make)


def kalman_filter(n):
    motion = floats([[1, 0, 0.1, 0], [0, 1, 0, 0.1], [0, 0, 0.95, 0], [0, 0, 0, 0.95]])
    sensors = floats([[1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0.5, 0.2, 0.2]])
    process_noise = floats(0.05 * np.eye(4))
    sensor_noise = [0.3, 0.3, 0.6]

    def update(mean, covariance, sensor, reading, noise):
        cross = tf.linalg.matvec(covariance, sensor)
        variance = tf.reduce_sum(sensor * cross) + noise
        surprise = reading - tf.reduce_sum(sensor * mean)
        gain = cross / variance
        log_density = -0.5 * (tf.math.log(2 * math.pi * variance) + surprise**2 / variance)
        return mean + gain * surprise, covariance - tf.einsum("i,j->ij", gain, cross), log_density

    def track(readings, observed, mean):
        covariance = tf.eye(4)
        log_likelihood = tf.constant(0.0)
        means = []
        for t in range(len(readings)):
            mean = tf.linalg.matvec(motion, mean)
            covariance = motion @ covariance @ tf.transpose(motion) + process_noise
            if observed[t]:
                for j, noise in enumerate(sensor_noise):
                    mean, covariance, log_density = update(
                        mean, covariance, sensors[j], readings[t, j], noise
                    )
                    log_likelihood += log_density
            means.append(mean)
        return tf.stack(means), covariance, log_likelihood

    def make(rng):
        return normal(rng, n, 3), tf.constant(rng.random(n) < 0.8), normal(rng, 4)

    return track, arguments(make)


PROGRAMS = (
    lstm_decoder,
    crf_forward,
    viterbi,
    detection_loss,
    head_attention,
    clip_gradients,
    sinkhorn,
    kmeans,
    diffusion_sampler,
    advantage_estimation,
    conjugate_gradient,
    kalman_filter,
)
