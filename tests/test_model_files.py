"""What `transpile check` and `transpile FILE` make of a project's model files."""

import json

import pytest

from tests import oracle
from transpile import transpile_source

MODEL = '''
class Block($Layer):
    def __init__(self):
        super().__init__()
        self.up, self.down = $Dense(4, 8), $Dense(8, 4)

    def $forward(self, x):
        return x + self.down($tanh(self.up(x)))


class Net($Layer):
    def __init__(self, depth):
        super().__init__()
        self.blocks = $List([Block() for _ in range(depth)])

    def $forward(self, x):
        """The docstring."""
        for block in self.blocks:  # A comment.
            x = block(x)
        return x
'''

HELPER = '''
def f(xs: $Tensor):
    def squashed(row):
        """Its docstring."""
        # Its comment.
        return $tanh(row) * 2.0

    return $stack([squashed(x) for x in xs])
'''

PROJECT = """\
import logging
import numpy as np
import tensorflow as tf

def rows(xs: tf.Tensor):
    return tf.stack([tf.tanh(x) for x in xs])

@tf.function
def noisy(x):
    return x + np.random.rand()

class Net(tf.keras.layers.Layer):
    def __init__(self, weights):
        self.first = self._init_weights(weights)

    def _init_weights(self, weights: tf.Tensor):
        return tf.stack([tf.tanh(one) for one in weights])

def train(step, batches):
    for batch in batches:
        logging.info("%s", tf.reduce_sum(step(batch)).numpy())
"""


def test_a_model_gets_the_decorator_and_so_shares_its_blocks(kit):
    text = kit.source(MODEL)
    code = transpile_source(text).code
    added = [line.strip() for line in code.splitlines() if line not in text.splitlines()]
    assert added == ["from transpile import auto_graph", "@auto_graph"]
    assert transpile_source(code).code == code
    net, x = oracle.load(code, kit.folder).Net(4), kit.normal(2, 4)
    net(x)
    forward = getattr(net, kit.spell("$forward"))
    oracle.assert_same(net(x), forward.eager(x))
    assert "compiled once for 4 layers" in str(forward.explain(x))


def test_a_standalone_file_does_not_import_the_decorator(kit):
    assert "auto_graph" not in transpile_source(kit.source(MODEL), standalone=True).code


def test_a_helper_keeps_its_name_docstring_and_comment(kit):
    text = kit.source(HELPER)
    done = transpile_source(text)
    assert text[text.index("    def squashed") : text.index("\n\n    return")] in done.code
    assert [site.strategy != "kept" for site in done.sites] == [True]
    x, (ours, eager) = kit.normal(5, 3), (oracle.load(t, kit.folder) for t in (done.code, text))
    oracle.assert_same(ours.f(x), eager.f(x))


def listed(cli, *arguments):
    found = json.loads(cli("check", "--output-format", "json", *arguments).out)
    return [(one["location"]["row"], one["code"]) for one in found]


def test_check_shows_what_reaches_a_graph_with_the_costliest_first(cli, project):
    project({"net.py": PROJECT})
    found = listed(cli)
    assert found[0] == (10, "H404") and (6, "L101") in found
    assert max(row for row, _ in found) < 12


def test_a_rule_that_is_selected_is_shown_everywhere_in_source_order(cli, project):
    project({"net.py": PROJECT})
    assert listed(cli, "--select", "L1,L2") == [(6, "L101"), (17, "L101"), (20, "L201")]


@pytest.mark.parametrize("form", ["json", "sarif", "github"])
def test_statistics_come_in_the_output_format(cli, project, form):
    project({"net.py": PROJECT})
    out = cli("check", "--select", "L101", "--statistics", "--output-format", form).out.decode()
    if form == "github":
        assert out.startswith("::notice title=transpile (L101)::2 ")
        return
    rows = json.loads(out)
    (row,) = rows if form == "json" else rows["runs"][0]["properties"]["statistics"]
    assert (row["code"], row["count"]) == ("L101", 2)


@pytest.mark.parametrize(
    ("layers", "shown"),
    [
        ("[Block() for _ in range(depth)]", True),
        ("[keras.layers.Dense(4) for _ in range(depth)]", False),
        ("[Block(), Block()]", False),
        ("[Block(4 + 8 * k) for k in range(depth)]", False),
        ("[Block(rates[k], name=f'b{k}') for k in range(depth)]", True),
    ],
)
def test_a_loop_over_layers_is_shown_only_if_they_may_share(tf_kit, cli, project, layers, shown):
    text = MODEL.replace("$List([Block() for _ in range(depth)])", layers)
    project({"net.py": tf_kit.source(text)})
    assert [code for _, code in listed(cli, "net.py")] == ["L106"] * shown
    assert [code for _, code in listed(cli, "net.py", "--select", "L106")] == ["L106"]


@pytest.mark.parametrize(("test", "codes"), [("tf.executing_eagerly()", []), ("self.on", ["H404"])])
def test_code_that_only_eager_mode_reaches_has_no_hazard(cli, project, test, codes):
    text = f"""
        import random
        import tensorflow as tf

        class Noise(tf.keras.layers.Layer):
            def draw(self, x):
                return x + random.random()

            def call(self, x):
                if {test}:
                    return self.draw(x)
                return x
    """
    project({"net.py": text})
    assert [code for _, code in listed(cli)] == codes
