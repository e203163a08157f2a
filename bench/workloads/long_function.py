"""A function of 100 lines, with the loops and branches that model code of that length has."""

# The program under test stays unannotated, as users write it.
# mypy: allow-untyped-defs, no-check-untyped-defs

import math

WIDTH, HEADS = 16, 4
SHAPES = ((24, WIDTH), (10, WIDTH), (10, WIDTH), (10,), *[(WIDTH, WIDTH)] * 6)


def build(framework):
    if framework == "mindspore":
        from mindspore.ops import (
            exp,
            log,
            matmul,
            mean,
            reshape,
            sigmoid,
            softmax,
            sqrt,
            stack,
            tanh,
            transpose,
        )
        from mindspore.ops import sum as total
    else:
        import tensorflow as tf

        exp, log, matmul, mean, reshape = tf.exp, tf.math.log, tf.matmul, tf.reduce_mean, tf.reshape
        sigmoid, softmax, sqrt, stack = tf.sigmoid, tf.nn.softmax, tf.sqrt, tf.stack
        tanh, transpose, total = tf.tanh, tf.transpose, tf.reduce_sum

    def translate_loss(source, target, truth, mask, w_in, w_rec, w_q, w_k, w_v, w_out):
        length = source.shape[0]
        size = WIDTH // HEADS
        scale = 1.0 / math.sqrt(size)
        centre = mean(source, 0)
        spread = mean((source - centre) * (source - centre), 0)
        normal = (source - centre) / sqrt(spread + 1e-5)
        gate = sigmoid(matmul(normal, w_in))
        update = tanh(matmul(normal, w_rec))
        embedded = gate * update + (1.0 - gate) * normal

        query = matmul(embedded, w_q)
        key = matmul(embedded, w_k)
        value = matmul(embedded, w_v)
        query = reshape(query, (length, HEADS, size))
        key = reshape(key, (length, HEADS, size))
        value = reshape(value, (length, HEADS, size))
        heads = []
        for head in range(HEADS):
            q = query[:, head]
            k = key[:, head]
            v = value[:, head]
            scores = matmul(q, transpose(k, (1, 0))) * scale
            weights = softmax(scores, -1)
            heads.append(matmul(weights, v))
        attended = stack(heads, 1)
        attended = reshape(attended, (length, WIDTH))
        memory = embedded + matmul(attended, w_out)

        centre = mean(memory, 0)
        spread = mean((memory - centre) * (memory - centre), 0)
        memory = (memory - centre) / sqrt(spread + 1e-5)
        wide = matmul(memory, w_in)
        wide = wide * sigmoid(1.702 * wide)
        memory = memory + matmul(wide, w_out)
        keys = transpose(matmul(memory, w_k), (1, 0))
        values = matmul(memory, w_v)

        state = reshape(mean(memory, 0), (1, WIDTH))
        cell = state * 0.5
        states = []
        for step in range(target.shape[0]):
            word = reshape(target[step], (1, WIDTH))
            focus = softmax(matmul(state, keys) * scale, -1)
            context = matmul(focus, values)
            mixed = matmul(word, w_in) + matmul(state, w_rec)
            keep = sigmoid(mixed + 1.0)
            write = sigmoid(mixed - context)
            fresh = tanh(mixed + context)
            cell = keep * cell + write * fresh
            state = sigmoid(mixed) * tanh(cell)
            states.append(state)
        decoded = reshape(stack(states), (target.shape[0], WIDTH))

        logits = matmul(decoded, w_out)
        logits = logits - reshape(mean(logits, 1), (-1, 1))
        partition = log(total(exp(logits), 1))
        logs = logits - reshape(partition, (-1, 1))
        wanted = softmax(truth, -1)
        smooth = wanted * 0.9 + 0.1 / WIDTH
        entropy = -total(smooth * logs, 1)
        present = sigmoid(mask * 10.0)
        count = total(present) + 1e-6
        loss = total(entropy * present) / count

        drift = decoded - truth
        energy = mean(drift * drift)
        if energy > 1.0:
            penalty = sqrt(energy)
        else:
            penalty = 0.5 * energy + 0.5
        loss = loss + 0.1 * penalty

        lengths = sqrt(total(decoded * decoded, 1) + 1e-6)
        aims = sqrt(total(truth * truth, 1) + 1e-6)
        cosine = total(decoded * truth, 1) / (lengths * aims)
        agreement = total(cosine * present) / count
        loss = loss + 0.05 * (1.0 - agreement)

        decay = total(w_in * w_in)
        decay = decay + total(w_rec * w_rec)
        decay = decay + total(w_q * w_q)
        decay = decay + total(w_k * w_k)
        decay = decay + total(w_v * w_v)
        decay = decay + total(w_out * w_out)
        loss = loss + 1e-4 * decay

        moves = decoded[1:] - decoded[:-1]
        roughness = mean(moves * moves)
        loss = loss + 0.01 * roughness

        usage = mean(exp(logs), 0)
        balance = total(usage * log(usage * WIDTH + 1e-6))
        loss = loss + 0.01 * balance
        loss = loss + 1e-4 * mean(partition * partition)

        perplexity = exp(total(entropy * present) / count)
        confidence = mean(exp(logs) * wanted)
        measures = {"perplexity": perplexity, "agreement": agreement}
        return loss, decoded, confidence, list(measures.values())

    return translate_loss
