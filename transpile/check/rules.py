"""What each rule means and what to do about it: the one source of `transpile rule` and the docs."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

_IMPORTS = {
    "keras.": "import keras",
    "ms.": "import mindspore as ms",
    "np.": "import numpy as np",
    "tf.": "import tensorflow as tf",
    " ops.": "from mindspore import ops",
    "auto_graph": "from transpile import auto_graph",
}
_REWRITE = "run `transpile --in-place` on the file, or use `@auto_graph`"


@dataclass(frozen=True)
class Rule:
    why: str
    fix: str
    before: str = ""
    """A module in which `transpile check` finds the rule. Empty if only the decorator can."""
    after: str = ""
    """The module with the fault fixed.

    Empty for a rewrite, where that is what transpile makes of `before`.
    """
    language: str = "python"


def _module(text: str) -> str:
    if not text:
        return ""
    imports = [line for word, line in _IMPORTS.items() if word in text.replace("(ops.", " ops.")]
    return "\n".join(imports) + "\n\n\n" + textwrap.dedent(text).strip() + "\n"


def _rule(why: str, fix: str, before: str = "", after: str = "") -> Rule:
    return Rule(why, fix, _module(before), _module(after))


def _lite(why: str, fix: str, before: str, after: str) -> Rule:
    before, after = (textwrap.dedent(text).lstrip() for text in (before, after))
    return Rule(why, fix, before, after, "ini")


RULES = {
    "L101": _rule(
        "A jit copies a loop's body into the graph for each iteration, so compiling takes longer"
        " with every row. No iteration here needs another's result, so one map does them all.",
        _REWRITE,
        """
        def encode(rows: ms.Tensor, w: ms.Tensor):
            out = []
            for row in rows:
                out.append(ops.tanh(row * w))
            return ops.stack(out)
        """,
    ),
    "L102": _rule(
        "Each iteration needs the one before it. It can stay a loop in the graph, whose body is"
        " compiled once.",
        _REWRITE,
        """
        def recur(xs: tf.Tensor, h: tf.Tensor, w: tf.Tensor):
            for x in xs:
                h = tf.tanh(h @ w + x)
            return h
        """,
    ),
    "L103": _rule(
        "The loop only adds up, multiplies or compares its terms. They are computed all at once,"
        " and then reduced.",
        _REWRITE,
        """
        def energy(rows: tf.Tensor):
            total = 0.0
            for row in rows:
                total += tf.reduce_sum(row * row)
            return total
        """,
    ),
    "L104": _rule(
        "Each iteration writes its own slot of a list or tensor, and reads no other's. The values"
        " are computed at once, and written once.",
        _REWRITE,
        """
        def squash(x: tf.Tensor):
            out = [None] * 8
            for i in range(8):
                out[i] = tf.tanh(x[i])
            return tf.stack(out)
        """,
    ),
    "L105": _rule(
        "The trip count depends on a tensor's value, so the loop has to be part of the graph.",
        _REWRITE,
        """
        def shrink(x: tf.Tensor):
            while tf.reduce_sum(x * x) > 1.0:
                x = x * 0.5
            return x
        """,
    ),
    "L106": _rule(
        "A jit compiles every layer of a stack separately, though they run the same code. Which of"
        " them are alike shows only in the live model, so a file gets the decorator.",
        "use `auto_graph` on the model, which compiles the repeated block once",
        """
        class Stack(keras.Model):
            def call(self, x):
                for block in self.blocks:
                    x = block(x)
                return x
        """,
        """
        class Stack(keras.Model):
            @auto_graph
            def call(self, x):
                for block in self.blocks:
                    x = block(x)
                return x
        """,
    ),
    "L107": _rule(
        "A tensor or a cache gets longer in each iteration, so a jit unrolls the loop, and can't"
        " stop it on a tensor. Only a call shows the sizes, so a file gets the decorator.",
        "use `auto_graph`, which compiles one step with a dynamic axis",
        """
        def decode(ids):
            for _ in range(64):
                ids = tf.concat([ids, tf.reduce_sum(ids, 1, keepdims=True) % 9], 1)
            return ids
        """,
        """
        @auto_graph
        def decode(ids):
            for _ in range(64):
                ids = tf.concat([ids, tf.reduce_sum(ids, 1, keepdims=True) % 9], 1)
            return ids
        """,
    ),
    "L200": _rule(
        "The loop computes no tensor. It runs while the graph is built, and adds nothing to it.",
        "none is needed",
    ),
    "L201": _rule(
        "The body does something that only Python can do, or calls code that can't be read. Under"
        " plain jit that would happen once, and not in every iteration.",
        "use `@auto_graph`, which compiles the loop and replays its effects",
        """
        def squash(rows: tf.Tensor):
            out = []
            for row in rows:
                print("one more row")
                out.append(tf.tanh(row))
            return tf.stack(out)
        """,
        """
        @auto_graph
        def squash(rows: tf.Tensor):
            out = []
            for row in rows:
                print("one more row")
                out.append(tf.tanh(row))
            return tf.stack(out)
        """,
    ),
    "L202": _rule(
        "A rewrite might not give what eager code does. The message says what stands in the way."
        " Often a file says too little about a name.",
        "annotate the names that it uses, as in `x: Tensor` and `n: int`, or use `@auto_graph`",
        """
        def ramp(x: tf.Tensor, steps):
            for i in range(8):
                x = tf.tanh(x) * (i / steps)
            return x
        """,
        """
        def ramp(x: tf.Tensor, steps: int):
            for i in range(8):
                x = tf.tanh(x) * (i / steps)
            return x
        """,
    ),
    "L203": _rule(
        "The framework built no rewrite of the loop, or the build showed that its tensors differ"
        " in shape. The graph has a copy of each iteration. The report gives the cause.",
        "replace the operator that the error names, or add `# transpile: keep`",
    ),
    "B101": _rule(
        "A conditional in a graph is slow to compile and can't be batched. Both arms here are pure"
        " and cheap, so both run, and the condition picks the result.",
        _REWRITE,
        """
        def limit(x: tf.Tensor):
            norm = tf.reduce_sum(x * x)
            if norm > 1.0:
                x = x / norm
            return x
        """,
    ),
    "B102": _rule(
        "An arm is costly, has an effect or can fail, so only the arm that is taken may run.",
        _REWRITE,
        """
        def project(x: tf.Tensor, w: tf.Tensor):
            if tf.reduce_sum(x) > 0.0:
                x = tf.matmul(x, w)
            return x
        """,
    ),
    "B200": _rule(
        "The condition is no tensor. It is decided while the graph is built.", "none is needed"
    ),
    "B201": _rule(
        "The branch is on a tensor, and its arms do something that a graph's conditional can't.",
        "keep Python effects out of the arms, and give each variable one type in both",
        """
        def limit(x: tf.Tensor):
            if tf.reduce_max(x) > 1.0:
                print("clipped")
                x = x * 0.5
            return x
        """,
        """
        def limit(x: tf.Tensor):
            if tf.reduce_max(x) > 1.0:
                x = x * 0.5
            return x
        """,
    ),
    "C101": _rule(
        "The tensors of a list agree in shape and dtype. The decorator stacks them outside the"
        " graph, which then has one input for the list, and not one for each tensor.",
        "none is needed",
    ),
    "C102": _rule(
        'Under `constants="parameter"`, the decorator holds a stacked list in a Parameter or'
        " Variable that belongs to no model and isn't trained.",
        "none is needed",
    ),
    "C103": _rule(
        "The tensor is the same on every call, so it is built once, outside the function.",
        _REWRITE,
        """
        def to_grey(image: tf.Tensor):
            weights = tf.constant([0.299, 0.587, 0.114])
            return tf.reduce_sum(image * weights, -1)
        """,
    ),
    "K001": _rule(
        "A `# transpile: keep` comment asks for the statement to stay as it is.",
        "remove the comment to have it rewritten",
    ),
    "F301": _rule(
        "The function does something that only Python can do, and no part of it that is left repays"
        " a graph. In a file, any code that can't be analysed counts as such.",
        "move the effect into the caller, or use `@auto_graph`, which sees what a call is",
        """
        def squash(rows: tf.Tensor, report):
            report("squashing")
            return tf.stack([tf.tanh(row) for row in rows])
        """,
        """
        def squash(rows: tf.Tensor):
            return tf.stack([tf.tanh(row) for row in rows])
        """,
    ),
    "F302": _rule(
        "The framework built no graph of the function, rewritten or as it is, so it runs eagerly."
        " The warning quotes the framework's error.",
        "replace what the error names with something that graph mode takes",
    ),
    "F303": _rule(
        "The decorator can't read the function's source, as with one that `exec` made. TensorFlow"
        " can still compile it as written, and MindSpore can't.",
        "define it in a file or in a notebook's cell",
    ),
    "F304": _rule(
        "No graph does what the function does. Most often a variable's type depends on a tensor's"
        " value, which isn't known when the graph is built.",
        "give each variable one type on every path",
        """
        def positive(x: tf.Tensor):
            y = None
            if tf.reduce_sum(x) > 0.0:
                y = x
            return y
        """,
        """
        def positive(x: tf.Tensor):
            y = tf.zeros_like(x)
            if tf.reduce_sum(x) > 0.0:
                y = x
            return y
        """,
    ),
    "F305": _rule(
        "A graph belongs to one framework, and the function uses both, or neither.",
        "split it into one function for each framework, or name the framework",
    ),
    "F306": _rule(
        "The function is beyond one of the [limits](cli.md#limits), and so isn't rewritten.",
        "split it",
    ),
    "F307": _rule(
        "`dynamic` or `buckets` asks for one graph for many sizes, but Python needs such a size, or"
        " the graph doesn't build without it. Each shape gets [a graph of its own](shapes.md).",
        "keep the axis fixed, or leave its size to tensor operators",
    ),
    "H401": _rule(
        "Each tensor in a list becomes a node of its own, and a loop over the list is unrolled. On"
        " MindSpore such a list can also make every call compile again.",
        "hold the values in one tensor",
        """
        SCALES = [ms.Tensor(0.5), ms.Tensor(1.0), ms.Tensor(2.0)]


        @ms.jit
        def pyramid(x):
            return ops.stack([ops.tanh(x * scale) for scale in SCALES])
        """,
        """
        SCALES = ms.Tensor([0.5, 1.0, 2.0])


        @ms.jit
        def pyramid(x):
            return ops.tanh(x[None] * SCALES.reshape(3, *[1] * x.ndim))
        """,
    ),
    "H402": _rule(
        "Eager code converts the data and copies it to the device on every call, and every graph"
        " holds a copy of it. Where the tensor can be moved for you, the code is C103.",
        "build it once, in `__init__` or at module level",
        """
        class Shift(keras.layers.Layer):
            def call(self, x):
                return x + tf.convert_to_tensor(np.arange(8), x.dtype)
        """,
        """
        class Shift(keras.layers.Layer):
            def build(self, shape):
                self.offsets = tf.convert_to_tensor(np.arange(8), self.compute_dtype)

            def call(self, x):
                return x + self.offsets
        """,
    ),
    "H403": _rule(
        "A weight that a forward function creates is new on every call, so it is never trained or"
        " saved. `tf.function` refuses it.",
        "create it once, in `__init__` or `build`",
        """
        class Head(keras.layers.Layer):
            def call(self, x):
                return keras.layers.Dense(10)(x)
        """,
        """
        class Head(keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.dense = keras.layers.Dense(10)

            def call(self, x):
                return self.dense(x)
        """,
    ),
    "H404": _rule(
        "`random` and `numpy.random` draw while the graph is built. The graph holds the numbers as"
        " constants, and every call gets the same ones. The `call` of a Keras layer counts, since"
        " `fit` compiles it.",
        "use the framework's random operators, or draw outside and pass the result in",
        """
        @tf.function
        def noisy(x):
            return x + np.random.normal(size=3)
        """,
        """
        @tf.function
        def noisy(x):
            return x + tf.random.normal([3])
        """,
    ),
    "H405": _rule(
        "Setting a global, changing an outer container and reading the clock don't happen when a"
        " graph runs. On TensorFlow, neither do printing and setting an attribute.",
        "use `@auto_graph`, which replays it, or keep the state in a Parameter or Variable",
        """
        losses = []


        @tf.function
        def step(x):
            loss = tf.reduce_mean(tf.square(x - 1.0))
            losses.append(loss)
            return loss
        """,
        """
        losses = []


        @tf.function
        def compute(x):
            return tf.reduce_mean(tf.square(x - 1.0))


        def step(x):
            losses.append(compute(x))
            return losses[-1]
        """,
    ),
    "H406": _rule(
        "The constant is float32 or float64 whatever the input is. Beside a float16 value"
        " TensorFlow raises an error, and MindSpore widens the result unless the constant is a"
        " scalar. A Python number takes the other operand's dtype.",
        "use a Python number, or give the constant the other operand's dtype",
        """
        class Halve(keras.layers.Layer):
            def call(self, x):
                return x * tf.constant(0.5)
        """,
        """
        class Halve(keras.layers.Layer):
            def call(self, x):
                return x * 0.5
        """,
    ),
    "H407": _rule(
        "Compiling and calling a graph cost more than a couple of cheap operators do. A"
        " `tf.function` with `input_signature` or `jit_compile` has another purpose, and passes.",
        "remove the jit, and put one on a caller that does more",
        """
        @tf.function
        def add(x, y):
            return tf.add(x, y)
        """,
        """
        def add(x, y):
            return tf.add(x, y)
        """,
    ),
    "M501": _lite(
        "Lite's converter and its runtime each have a parser of their own, and neither reads INI"
        " files as other programs do. A comment after a value is part of the value, the runtime"
        " keeps quotes, and a byte order mark stops the converter and hides the first section from"
        " the runtime. The other rules judge the line as it was meant.",
        "write `key=value` with no quotes, and put each comment on its own line after `#`",
        """
        [ge_session_options]
        ge.exec.formatMode="1"  # ND
        """,
        """
        [ge_session_options]
        # ND
        ge.exec.formatMode=1
        """,
    ),
    "M502": _lite(
        "Of a key that is set twice, the converter keeps the last value and the runtime the first."
        " That holds for `op_attrs` too. The runtime also drops a section that comes again.",
        "set each key once, and join the values of a list on one line",
        """
        [ascend_context]
        op_attrs=FlashAttention:input_layout:BSH
        op_attrs=FlashAttention:seq_threshold:1024
        """,
        """
        [ascend_context]
        op_attrs=FlashAttention:input_layout:BSH;FlashAttention:seq_threshold:1024
        """,
    ),
    "M503": _lite(
        "An unknown section is ignored. An unknown key stops the conversion in some sections, such"
        " as `[acl_build_options]`, and has no effect in others. A newer Lite or CANN may have keys"
        " that transpile doesn't know.",
        "correct the spelling, or ignore M503 if your version has the key",
        """
        [acl_init_options]
        ge.exec.precision_mod=force_fp32
        """,
        """
        [acl_init_options]
        ge.exec.precision_mode=force_fp32
        """,
    ),
    "M504": _lite(
        "The key exists, but this section doesn't take it, or it comes before any section.",
        "move it to the section that the message names",
        """
        [acl_build_options]
        ge.deterministic=1
        """,
        """
        [acl_init_options]
        ge.deterministic=1
        """,
    ),
    "M505": _lite(
        "The value isn't one of the key's choices, or doesn't have the key's form.",
        "use the value or the form that the message gives",
        """
        [ge_graph_options]
        ge.exec.precision_mode=fp16
        """,
        """
        [ge_graph_options]
        ge.exec.precision_mode=force_fp16
        """,
    ),
    "M506": _lite(
        "GE sorts the graph's inputs by name and pairs them with `ge.inputShape` by position, so"
        " in any other order an input gets another's buckets. Capitals sort before small letters."
        " Where every shape is fixed, the order doesn't matter.",
        "sort the inputs, and the sizes in each bucket with them",
        """
        [ge_graph_options]
        ge.inputShape=tokens:1,-1;mask:-1
        ge.dynamicDims=64,8;128,16
        ge.dynamicNodeType=1
        """,
        """
        [ge_graph_options]
        ge.inputShape=mask:-1;tokens:1,-1
        ge.dynamicDims=8,64;16,128
        ge.dynamicNodeType=1
        """,
    ),
    "M507": _lite(
        "Each bucket has one size for each -1 in the shapes, and there are from 2 to 100 different"
        " buckets. They need `input_format=ND` offline, and `ge.dynamicNodeType=1` online.",
        "give each bucket one size for each -1, in order",
        """
        [acl_build_options]
        input_shape=x:2,-1,-1
        input_format=ND
        ge.dynamicDims=64;96
        """,
        """
        [acl_build_options]
        input_shape=x:2,-1,-1
        input_format=ND
        ge.dynamicDims=64,64;96,96
        """,
    ),
    "M508": _lite(
        "The file that the key names can't be found, or isn't the JSON or INI that CANN expects."
        " Lite takes a relative path from the folder that it runs in. The check tries the"
        " configuration's folder, the one above it, and the current one.",
        "correct the path or the file, or remove the key",
        """
        [acl_init_options]
        ge.exec.precision_mode=force_fp32
        ge.fusionSwitchFile=./nowhere.json
        """,
        """
        [acl_init_options]
        ge.exec.precision_mode=force_fp32
        """,
    ),
    "M509": _lite(
        "CANN rejects the two together, or lets one silence the other, as"
        " `ge.exec.op_precision_mode` does `ge.opSelectImplmode`. `ge.exec.modify_mixlist` needs a"
        " mixed precision mode, which offline must be in its own section.",
        "keep one of the two, or add the option that is needed",
        """
        [acl_init_options]
        ge.exec.precision_mode=force_fp16
        ge.exec.precision_mode_v2=fp16
        """,
        """
        [acl_init_options]
        ge.exec.precision_mode_v2=fp16
        """,
    ),
    "E901": _rule(
        "The file can't be read, decoded or parsed. JSON, SARIF and GitHub output list it among the"
        " findings, and the exit status is 2. It can't be ignored.",
        "do what the message says, or exclude the file",
    ),
}
