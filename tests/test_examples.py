"""The training examples check themselves against eager runs, and exit with 1 if they differ."""

import re

from tests.conftest import ROOT


def test_a_transformer_and_an_rnn_train_as_they_do_eagerly(kit, python):
    done = python(ROOT / "examples" / f"train_{kit.framework}.py")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FallbackWarning" not in done.stderr
    assert "`Block` is compiled once for 3 layers" in done.stdout
    assert f"loop became {kit.pick('while', 'scan')}: it carries `state`" in done.stdout
    assert len(re.findall(r"step \d0: eager [\d.]+, graph [\d.]+", done.stdout)) == 10


def test_decoding_gives_eagers_tokens(kit, python):
    done = python(ROOT / "examples" / f"decode_{kit.framework}.py", "--tokens", "10")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"loop became {kit.pick('step', 'scan')}" in done.stdout
    assert "loop became reuse" in done.stdout
