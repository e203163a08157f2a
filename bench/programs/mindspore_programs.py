"""Eager MindSpore programs in the style of model code. See the package for the conventions."""

# mypy: allow-untyped-defs, no-check-untyped-defs

import math

import mindspore as ms
import numpy as np
from mindspore import Parameter, Tensor, nn, ops

BATCH = 4
WIDTH = 16
TAGS = 7


def floats(values):
    return Tensor(np.asarray(values, np.float32))


def integers(rng, limit, *shape):
    return Tensor(rng.integers(0, limit, shape).astype(np.int32))


def dense(rng, inputs, units, activation=None):
    kernel = rng.standard_normal((inputs, units)) / math.sqrt(inputs)
    return nn.Dense(
        inputs,
        units,
        weight_init=floats(kernel.T.copy()),
        bias_init=normal(rng, units, scale=0.1),
        activation=activation,
    )


def normal(rng, *shape, scale=1.0):
    return floats(rng.standard_normal(shape) * scale)


def arguments(build):
    return lambda seed: build(np.random.default_rng(seed))


class Decoder(nn.Cell):
    """An LSTM decoder that reads its own soft prediction on the steps that are not forced."""

    def __init__(self, rng, vocab, forced):
        super().__init__()
        self.forced = forced
        self.embedding = nn.Embedding(vocab, WIDTH, embedding_table=normal(rng, vocab, WIDTH))
        self.gates = dense(rng, 2 * WIDTH, 4 * WIDTH)
        self.project = dense(rng, WIDTH, vocab)
        self.concat = ops.Concat(1)
        self.split = ops.Split(1, 4)
        self.sigmoid = ops.Sigmoid()
        self.tanh = ops.Tanh()
        self.softmax = ops.Softmax()

    def step(self, x, h, c):
        i, f, g, o = self.split(self.gates(self.concat((x, h))))
        c = self.sigmoid(f) * c + self.sigmoid(i) * self.tanh(g)
        return self.sigmoid(o) * self.tanh(c), c

    def construct(self, targets, h):
        c = ops.zeros_like(h)
        x = self.embedding(ops.zeros_like(targets[:, 0]))
        outputs = ()
        for t in range(targets.shape[1]):
            h, c = self.step(x, h, c)
            logits = self.project(h)
            outputs += (logits,)
            if self.forced[t]:
                x = self.embedding(targets[:, t])
            else:
                x = ops.matmul(self.softmax(logits), self.embedding.embedding_table)
        return ops.stack(outputs, axis=1), h


def lstm_decoder(n):
    vocab = 20
    forced = [t % 4 != 2 for t in range(n)]

    def make(rng):
        return integers(rng, vocab, BATCH, n), normal(rng, BATCH, WIDTH, scale=0.5)

    return Decoder(np.random.default_rng(1), vocab, forced), arguments(make)


class CRF(nn.Cell):
    """The negative log-likelihood of padded tag sequences under a linear-chain CRF."""

    def __init__(self, rng):
        super().__init__()
        self.start = Parameter(normal(rng, TAGS), name="start")
        self.end = Parameter(normal(rng, TAGS), name="end")
        self.transitions = Parameter(normal(rng, TAGS, TAGS), name="transitions")

    def path_score(self, emissions, tags, mask):
        chosen = ops.one_hot(tags, TAGS).astype(ms.float32)
        last = tags[0]
        score = self.start[last] + (emissions[0] * chosen[0]).sum(axis=1)
        for t in range(1, emissions.shape[0]):
            step = self.transitions[last, tags[t]] + (emissions[t] * chosen[t]).sum(axis=1)
            score += step * mask[t].astype(ms.float32)
            last = ops.where(mask[t], tags[t], last)
        return score + self.end[last]

    def log_partition(self, emissions, mask):
        alpha = self.start + emissions[0]
        for t in range(1, emissions.shape[0]):
            scores = alpha.expand_dims(2) + self.transitions + emissions[t].expand_dims(1)
            alpha = ops.where(mask[t].expand_dims(1), ops.logsumexp(scores, 1), alpha)
        return ops.logsumexp(alpha + self.end, 1)

    def construct(self, emissions, tags, lengths):
        mask = ops.arange(emissions.shape[0], dtype=ms.int32).expand_dims(1) < lengths
        losses = self.log_partition(emissions, mask) - self.path_score(emissions, tags, mask)
        return losses.mean()


def crf_forward(n):
    def make(rng):
        lengths = n - integers(rng, n // 2, BATCH)
        return normal(rng, n, BATCH, TAGS), integers(rng, TAGS, n, BATCH), lengths

    return CRF(np.random.default_rng(2)), arguments(make)


def viterbi(n):
    def decode(emissions, transitions):
        score = emissions[0]
        history = []
        for emission in emissions[1:]:
            candidates = score.expand_dims(2) + transitions
            history.append(candidates.argmax(axis=1))
            score = candidates.max(axis=1) + emission

        tag = score.argmax(axis=1)
        path = [tag]
        for pointers in reversed(history):
            tag = ops.gather_elements(pointers, 1, tag.expand_dims(1)).squeeze(1)
            path.append(tag)
        path.reverse()
        return ops.stack(path, axis=1), score.max(axis=1)

    return decode, arguments(lambda r: (normal(r, n, BATCH, TAGS), normal(r, TAGS, TAGS)))


def random_boxes(rng, *shape):
    corner = rng.uniform(0.0, 0.5, (*shape, 2))
    return floats(np.concatenate([corner, corner + rng.uniform(0.2, 0.5, (*shape, 2))], axis=-1))


def box_iou(a, b):
    low = ops.maximum(a[:, None, :2], b[None, :, :2])
    high = ops.minimum(a[:, None, 2:], b[None, :, 2:])
    sides = ops.clamp(high - low, min=0.0)
    overlap = sides[..., 0] * sides[..., 1]
    area_a = (a[:, 2] - a[:, 0]) * (a[:, 3] - a[:, 1])
    area_b = (b[:, 2] - b[:, 0]) * (b[:, 3] - b[:, 1])
    return overlap / (area_a[:, None] + area_b[None, :] - overlap)


class DetectionLoss(nn.Cell):
    """Objectness and box losses, with anchors matched to the true boxes image by image."""

    def __init__(self, anchors, config):
        super().__init__()
        self.anchors = anchors
        self.batch_size = config["batch_size"]
        self.threshold = config["iou_threshold"]
        self.box_weight = config["box_weight"]
        self.cross_entropy = ops.SigmoidCrossEntropyWithLogits()
        self.smooth_l1 = nn.SmoothL1Loss()
        self.gather = ops.Gather()
        self.cast = ops.Cast()

    def construct(self, logits, offsets, true_boxes):
        class_losses = ()
        box_losses = ()
        for i in range(self.batch_size):
            iou = box_iou(self.anchors, true_boxes[i])
            positive = self.cast(iou.max(axis=1) > self.threshold, ms.float32)
            class_losses += (self.cross_entropy(logits[i], positive).mean(),)
            count = positive.sum()
            if count > 0:
                matched = self.gather(true_boxes[i], iou.argmax(axis=1), 0)
                errors = self.smooth_l1(offsets[i], matched - self.anchors).sum(axis=1)
                box_loss = (errors * positive).sum() / count
            else:
                box_loss = Tensor(0.0, ms.float32)
            box_losses += (box_loss,)
        per_image = ops.stack(class_losses) + self.box_weight * ops.stack(box_losses)
        return per_image.mean(), per_image


def detection_loss(n):
    anchors = random_boxes(np.random.default_rng(3), 12)
    config = {"batch_size": n, "iou_threshold": 0.5, "box_weight": 2.0}

    def make(rng):
        return normal(rng, n, 12), normal(rng, n, 12, 4, scale=0.5), random_boxes(rng, n, 3)

    return DetectionLoss(anchors, config), arguments(make)


class Attention(nn.Cell):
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
        self.matmul = ops.BatchMatMul()
        self.matmul_transposed = ops.BatchMatMul(transpose_b=True)
        self.softmax = nn.Softmax(axis=-1)
        self.concat = ops.Concat(-1)

    def construct(self, x):
        q, k, v = self.query(x), self.key(x), self.value(x)
        positions = ops.arange(x.shape[1]).astype(ms.float32)
        distance = positions[:, None] - positions[None, :]
        heads = []
        for h in range(self.num_heads):
            start, stop = h * self.head_size, (h + 1) * self.head_size
            scores = self.matmul_transposed(q[:, :, start:stop], k[:, :, start:stop])
            slope = 2.0 ** (-8.0 * (h + 1) / self.num_heads)
            scores = scores / math.sqrt(self.head_size) - slope * distance.abs()
            if self.causal:
                scores = scores.masked_fill(distance < 0, -1e9)
            heads.append(self.matmul(self.softmax(scores), v[:, :, start:stop]))
        return x + self.merge(self.concat(heads))


def head_attention(n):
    def make(rng):
        return (normal(rng, BATCH, 10, WIDTH),)

    return Attention(np.random.default_rng(4), n, head_size=4), arguments(make)


def clip_gradients(n):
    config = {"loss_scale": 128.0, "weight_decay": 0.01, "clip_value": 2.0, "max_norm": 15.0}
    shapes = []
    for i in range(n):
        units = 4 + 2 * (i // 3 % 5)
        shapes.append([(WIDTH, units), (units,), (3, 3, 2, units)][i % 3])

    def global_norm(tensors):
        total = 0.0
        for tensor in tensors:
            total += ops.square(tensor).sum()
        return ops.sqrt(total)

    def clip(grads, params):
        prepared = []
        for grad, param in zip(grads, params):
            grad = grad / config["loss_scale"]
            if param.ndim > 1:
                grad = grad + config["weight_decay"] * param
            prepared.append(ops.clip_by_value(grad, -config["clip_value"], config["clip_value"]))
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
    return ops.square(x.expand_dims(1) - y.expand_dims(0)).sum(axis=-1)


def sinkhorn(n):
    epsilon = 0.5

    def transport(source, target, source_logits, target_logits):
        cost = squared_distances(source, target)
        log_a = ops.log_softmax(source_logits)
        log_b = ops.log_softmax(target_logits)
        f = ops.zeros_like(log_a)
        g = ops.zeros_like(log_b)

        def log_plan(f, g):
            return (f[:, None] + g[None, :] - cost) / epsilon

        for _ in range(n):
            f = f + epsilon * (log_a - ops.logsumexp(log_plan(f, g), 1))
            g = g + epsilon * (log_b - ops.logsumexp(log_plan(f, g), 0))
        plan = ops.exp(log_plan(f, g))
        return (plan * cost).sum(), plan

    def make(rng):
        points = normal(rng, 12, 3, scale=0.5), normal(rng, 10, 3, scale=0.5)
        return *points, normal(rng, 12), normal(rng, 10)

    return transport, arguments(make)


def kmeans(n):
    clusters = 4

    def fit(points, centers):
        for _ in range(n):
            labels = squared_distances(points, centers).argmin(axis=1)
            updated = []
            for k in range(clusters):
                members = (labels == k).astype(ms.float32)
                count = members.sum()
                if count > 0:
                    updated.append((points * members[:, None]).sum(axis=0) / count)
                else:
                    updated.append(centers[k])
            centers = ops.stack(updated)
        distances = squared_distances(points, centers)
        return centers, distances.argmin(axis=1), distances.min(axis=1).mean()

    def make(rng):
        means = 2.0 * rng.standard_normal((clusters, 5))
        points = means[rng.integers(0, clusters, 48)] + 0.5 * rng.standard_normal((48, 5))
        return floats(points), floats(2.0 * rng.standard_normal((clusters, 5)))

    return fit, arguments(make)


class Sampler(nn.Cell):
    """A deterministic DDIM sampler with classifier-free guidance."""

    def __init__(self, rng, alphas, guidance):
        super().__init__()
        self.alphas = alphas
        self.guidance = guidance
        self.frequencies = floats([1.0, 2.0, 4.0, 8.0])
        self.hidden = dense(rng, 2 * WIDTH + 4, 2 * WIDTH, "tanh")
        self.head = dense(rng, 2 * WIDTH, WIDTH)

    def predict_noise(self, x, time, condition):
        clock = ops.tile(ops.sin(self.frequencies * time)[None, :], (x.shape[0], 1))
        return 0.5 * x + 0.2 * self.head(self.hidden(ops.cat([x, clock, condition], axis=1)))

    def construct(self, x, condition):
        steps = len(self.alphas)
        for t in reversed(range(steps)):
            alpha = self.alphas[t]
            previous = self.alphas[t - 1] if t > 0 else 1.0
            noise = self.predict_noise(x, t / steps, condition)
            if self.guidance != 1.0:
                free = self.predict_noise(x, t / steps, ops.zeros_like(condition))
                noise = free + self.guidance * (noise - free)
            clean = (x - math.sqrt(1.0 - alpha) * noise) / math.sqrt(alpha)
            clean = ops.clamp(clean, -3.0, 3.0)
            x = math.sqrt(previous) * clean + math.sqrt(1.0 - previous) * noise
        return x


def diffusion_sampler(n):
    alphas = [math.cos(1.2 * (t + 1) / n) ** 2 for t in range(n)]

    def make(rng):
        return normal(rng, BATCH, WIDTH), normal(rng, BATCH, WIDTH)

    return Sampler(np.random.default_rng(5), alphas, guidance=2.0), arguments(make)


def advantage_estimation(n):
    def estimate(rewards, values, dones, last_value, gamma=0.99, lam=0.95, normalize=True):
        steps = rewards.shape[0]
        advantages = ops.zeros_like(rewards)
        running = 0.0
        for t in range(steps - 1, -1, -1):
            if t == steps - 1:
                next_value = last_value
            else:
                next_value = values[t + 1]
            alive = 1.0 - dones[t]
            delta = rewards[t] + gamma * next_value * alive - values[t]
            running = delta + gamma * lam * alive * running
            advantages[t] = running
        returns = advantages + values
        if normalize:
            centered = advantages - advantages.mean()
            advantages = centered / (ops.sqrt(ops.square(centered).mean()) + 1e-8)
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
        return (u * v).sum()

    def apply_operator(v):
        left = ops.cat([v[-1:], v[:-1]], axis=0)
        right = ops.cat([v[1:], v[:1]], axis=0)
        return (2.0 + damping) * v - left - right

    def solve(b):
        x = ops.zeros_like(b)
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
        return x, ops.sqrt(error)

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
        cross = ops.matmul(covariance, sensor)
        variance = (sensor * cross).sum() + noise
        surprise = reading - (sensor * mean).sum()
        gain = cross / variance
        log_density = -0.5 * (ops.log(2 * math.pi * variance) + surprise**2 / variance)
        return mean + gain * surprise, covariance - ops.outer(gain, cross), log_density

    def track(readings, observed, mean):
        covariance = ops.eye(4, dtype=ms.float32)
        log_likelihood = Tensor(0.0, ms.float32)
        means = []
        for t in range(len(readings)):
            mean = ops.matmul(motion, mean)
            covariance = ops.matmul(ops.matmul(motion, covariance), motion.T) + process_noise
            if observed[t]:
                for j, noise in enumerate(sensor_noise):
                    mean, covariance, log_density = update(
                        mean, covariance, sensors[j], readings[t, j], noise
                    )
                    log_likelihood = log_likelihood + log_density
            means.append(mean)
        return ops.stack(means), covariance, log_likelihood

    def make(rng):
        return normal(rng, n, 3), Tensor(rng.random(n) < 0.8), normal(rng, 4)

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
