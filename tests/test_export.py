"""`export`: the file computes what eager code does, or there is an error and no file."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests import models, oracle
from transpile import TranspileError, auto_graph
from transpile.export import staging

ROWS = """
W = $tensor(np.arange(16, dtype=np.float32).reshape(4, 4) / 20)

@auto_graph
def f(rows, h, scale=0.5):
    states = []
    for row in rows:
        h = $tanh($matmul(h, W) + row * scale)
        states.append(h)
    return $stack(states), h
"""

# Runs files with nothing but the framework, and saves their outputs.
RUNNER = """
import sys
import numpy as np

def run(path, signature, given):
    if path.endswith(".mindir"):
        import mindspore as ms
        result = ms.nn.GraphCell(ms.load(path))(*map(ms.Tensor, given.values()))
        found = result if isinstance(result, tuple) else [result]
        return {str(k): one.asnumpy() for k, one in enumerate(found)}
    import tensorflow as tf
    if path.endswith(".tflite"):
        return tf.lite.Interpreter(path).get_signature_runner(signature)(**given)
    loaded = tf.saved_model.load(path)
    found = loaded.signatures[signature](**{k: tf.constant(v) for k, v in given.items()})
    return {name: one.numpy() for name, one in found.items()}

if __name__ == "__main__":
    sys.modules["transpile"] = None
    for path in sys.argv[1:]:
        np.savez(path + ".out.npz", **run(path, "serving_default", dict(np.load(path + ".npz"))))
"""


def path_for(kit, name="model"):
    return kit.folder / "out" / (name + kit.pick(".mindir", ""))


def run_file(path, signature, given):
    namespace = {"__name__": "runner"}
    exec(RUNNER, namespace)
    return namespace["run"](path, signature, given)


def run(exported, *tensors, signature="serving_default"):
    """The file's outputs, in order, from a loader that shares no code with `export`."""
    given = {
        port.name: oracle.to_numpy(x) for port, x in zip(exported.inputs, tensors, strict=True)
    }
    return in_order(exported, run_file(str(exported.path), signature, given))


def in_order(exported, found):
    keys = [
        str(k) if exported.format == "MindIR" else p.name for k, p in enumerate(exported.outputs)
    ]
    assert sorted(keys) == sorted(found)
    return [np.asarray(found[key]) for key in keys]


def arrays(result):
    return [oracle.to_numpy(one) for one in oracle.leaves(result)]


def strategies(exported):
    return [site.strategy for site in exported.report.sites if site.kind == "loop"]


def spelled(ports):
    return " ".join(map(str, ports))


def contents(folder):
    return {str(p): p.is_file() and p.read_bytes() for p in Path(folder).rglob("*")}


def refused(kit, function, *args, match, **options):
    """The export fails with a place and a fix, and writes nothing."""
    with pytest.raises(TranspileError, match=match) as caught:
        function.export(path_for(kit, "refused/model"), *args, **options)
    assert "\n  help: " in str(caught.value)
    assert not (kit.folder / "out" / "refused").exists()
    return str(caught.value)


def test_files_run_without_the_source_or_this_package(kit, python):
    module, stacks = kit.load(ROWS), models.program(kit)
    model = stacks.Stack([stacks.Block() for _ in range(4)])
    x, rows, h = kit.normal(2, 4), kit.normal(9, 1, 4), kit.normal(1, 4)
    expected = {"model": arrays(model(x)), "loop": arrays(module.f.eager(rows, h, 0.25))}
    forward = models.forward(kit, auto_graph(model))
    made = []
    for weights in ("inside", "external"):
        loop = module.f.export(
            path_for(kit, f"loop_{weights}"), kit.normal(9, 1, 4), -h, 0.25, weights=weights
        )
        whole = forward.export(path_for(kit, f"model_{weights}"), -x, weights=weights)
        made += [(loop, "loop", {"rows": rows, "h": h}), (whole, "model", {"x": x})]
        graphs = b"".join(p.read_bytes() for p in loop.files if p.suffix in (".mindir", ".pb"))
        assert (oracle.to_numpy(module.W).tobytes() in graphs) == (weights == "inside")
    assert strategies(loop) == [kit.pick("while", "scan")]
    assert strategies(whole) == ["reuse"] or kit.framework == "tensorflow"
    assert spelled(loop.inputs) == "rows=float32[9,1,4] h=float32[1,4]"
    assert spelled(loop.outputs) == "output_0=float32[9,1,4] output_1=float32[1,4]"
    assert loop.notes == ["`scale` is fixed at 0.25"] and loop.error < 1e-5
    if kit.framework == "tensorflow":
        lite = module.f.export(kit.folder / "out/loop.tflite", -rows, h, kwargs={"scale": 0.25})
        made.append((lite, "loop", {"rows": rows, "h": h}))
    written = {path for one, *_ in made for path in one.files}
    assert written == set(filter(Path.is_file, (kit.folder / "out").rglob("*")))

    for source in kit.folder.glob("*.py"):
        source.unlink()
    moved = (kit.folder / "out").rename(kit.folder / "moved")
    for one, _, given in made:
        np.savez(f"{moved / one.path.name}.npz", **dict(zip(given, arrays([*given.values()]))))
    done = python("-I", "-c", RUNNER, *(moved / one.path.name for one, *_ in made))
    assert done.returncode == 0, done.stderr
    for one, name, _ in made:
        found = in_order(one, dict(np.load(f"{moved / one.path.name}.out.npz")))
        oracle.assert_same(found, expected[name])


def test_containers_become_named_tensors(kit):
    module = kit.load("""
        from collections import namedtuple
        Pair = namedtuple("Pair", "low high")
        SCALES = [$tensor(np.float32(k)) for k in range(1, 7)]

        @auto_graph
        def f(xs, batch, ragged, weight):
            scaled = [x * s + batch["a b"] for x, s in zip(xs, SCALES)]
            squashed = [$tanh(g) for g in ragged]
            steps = 0
            y = batch["A b"]
            while $sum(y) < 100:
                y = y * 2
                steps += 1
            return {"rows": scaled, "pair": Pair(y, y * weight), "none": None, "n": steps,
                    "ragged": squashed, "fixed": 3}
    """)
    weight = kit.pick(lambda x: module.ms.Parameter(x, "xs_0"), lambda x: module.tf.Variable(x))

    def arguments():
        batch = {"a b": kit.normal(3), "A b": kit.tensor(kit.random.uniform(0.1, 9, 2))}
        return [kit.normal(3) for _ in range(6)], batch, [kit.normal(1 + k % 2) for k in range(12)]

    held = weight(kit.normal(2))
    exported = module.f.export(path_for(kit), *arguments(), held)
    assert "kept" not in strategies(exported)
    names = [port.name for port in exported.inputs]
    assert names[4:9] == ["xs_4", "xs_5", "batch_a_b", "batch_A_b_2", "ragged_0"]
    names = [port.name for port in exported.outputs]
    assert names[5:10] == ["rows_5", "pair_low", "pair_high", "n", "ragged_0"]
    args = arguments()
    parts = [one for one in oracle.leaves(module.f.eager(*args, held)) if one is not None]
    expected = [np.array(one) if type(one) is int else oracle.to_numpy(one) for one in parts]
    oracle.assert_same(run(exported, *oracle.leaves(args)), expected)


def test_a_method_that_updates_weights_leaves_them_as_they_were(kit):
    module = kit.load("""
        class Counter:
            def __init__(self):
                self.total = $Variable($tensor(np.ones(3, np.float32)), name="total")

            @auto_graph
            def add(self, x):
                total = self.total
                $assign(total, total + x)
                return total * 2
    """)
    counter, x = module.Counter(), kit.normal(3)
    exported = counter.add.export(path_for(kit), x, inputs=["step"], outputs=["twice"])
    assert (spelled(exported.inputs), exported.outputs[0].name) == ("step=float32[3]", "twice")
    assert oracle.to_numpy(counter.total).tolist() == [1, 1, 1]
    oracle.assert_same(run(exported, x), [(1 + oracle.to_numpy(x)) * 2])
    if kit.framework == "tensorflow":
        refused(kit, counter.add, x, weights="inside", match="can't become constants")
        assert oracle.to_numpy(counter.total).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "body, cause",
    [
        ("CALLS.append(1)\nreturn x * 2", "F301 .*CALLS"),
        ("assert $sum(x) > 0\nreturn x * 2", "check on a tensor's value"),
        ("return x + $rand((3,))", "draws random numbers"),
        ("return x * 2, 'text'", "returns a str"),
        ("y = x * 2", "returns no tensor"),
        ("return [row for row in x if row > 0]", "list whose length varies"),
        ("return $matmul(x, $stack([x, x]))", "eager code fails on the example"),
    ],
)
def test_what_a_file_cannot_do_is_an_error(kit, body, cause):
    body = kit.spell(body).replace("\n", "\n    ")
    module = kit.load("CALLS = []\n@auto_graph\ndef f(x):\n    $body", body=body)
    message = refused(kit, module.f, kit.tensor([1, 2, -1]), match=cause)
    assert re.match(rf"{re.escape(module.__file__)}:\d+: .*`f` can't be exported", message)
    assert not module.CALLS


def test_a_write_into_an_argument_is_an_error(ms_kit):
    module = ms_kit.load("@auto_graph\ndef f(x):\n    x[0] = 5\n    return x * 2")
    x = ms_kit.tensor([1, 2])
    refused(ms_kit, module.f, x, match="writes into `x`")
    assert oracle.to_numpy(x).tolist() == [1, 2]


def test_a_python_callback_is_an_error(kit):
    text = """
        def twice(x):
            return x * 2
    """ + kit.pick(
        """
        callback = ops.Custom(twice, lambda shape: shape, lambda dtype: dtype, "pyfunc")
        f = auto_graph(lambda x: callback(x))
        """,
        """
        from tensorflow.python.ops import script_ops
        token = script_ops._py_funcs.insert(twice)
        f = auto_graph(lambda x: tf.raw_ops.PyFuncStateless(input=[x], token=token, Tout=[x.dtype]))
        """,
    )
    refused(kit, kit.load(text).f, kit.normal(3), match="calls back into Python")


def test_a_ragged_argument_is_an_error(tf_kit):
    module = tf_kit.load("f = auto_graph(lambda x, y: x * tf.reduce_sum(y))")
    ragged = module.tf.ragged.constant([[1.0], [2.0, 3.0]])
    refused(tf_kit, module.f, tf_kit.normal(2), ragged, match="`y` is a RaggedTensor")


def test_random_numbers_are_exported_on_request(kit):
    module = kit.load("f = auto_graph(lambda x: x + $rand((64,)))")
    x = kit.normal(64)
    exported = module.f.export(path_for(kit), x, random=True)
    noise = run(exported, x)[0] - oracle.to_numpy(x)
    assert exported.error is None and "not measured" in str(exported)
    assert -1e-6 <= noise.min() < noise.max() <= 1 + 1e-6


def test_a_model_whose_call_does_more_than_its_method_is_an_error(kit):
    model, x = models.program(kit).Block(), kit.normal(2, 4)
    forward = models.forward(kit, auto_graph(model))
    if kit.framework == "mindspore":
        hook = model.register_forward_hook(lambda cell, inputs, output: output * 2)
        refused(kit, forward, x, match="has a hook")
        hook.remove()
        model.to_float(kit.library.float16)
    else:
        assert "call it once" in refused(kit, forward, x, match="creates its weights")
        model(x)
        model.dtype_policy = "mixed_float16"
    refused(kit, forward, x, match="does more than its")


def test_a_strategy_that_fails_to_build_steps_down(tf_kit):
    module = tf_kit.load("""
        @auto_graph
        def f(rows):
            return tf.stack([tf.math.cumulative_logsumexp(tf.unique(row)[0][:1]) for row in rows])
    """)
    rows = tf_kit.normal(9, 4)
    exported = module.f.export(path_for(tf_kit), rows, strategy="vmap")
    assert "vmap failed to build" in str(exported.report) and strategies(exported) != ["vmap"]
    oracle.assert_same(run(exported, -rows), arrays(module.f.eager(-rows)))


def test_tflite_names_the_operators_that_it_lacks(tf_kit):
    module = tf_kit.load("f = auto_graph(lambda x: tf.linalg.det(x) + tf.linalg.inv(x))")
    with pytest.raises(TranspileError, match="can't run MatrixDeterminant, MatrixInverse\n"):
        module.f.export(tf_kit.folder / "out/f.tflite", tf_kit.normal(3, 3))
    assert not (tf_kit.folder / "out").exists()


def test_a_file_that_differs_from_eager_harms_nothing(kit):
    module = kit.load("f = auto_graph(lambda x: x * x)")
    module.f.export(path_for(kit), kit.normal(64))
    (kit.folder / "out" / kit.pick("", "model") / "README").write_text("mine")
    before = contents(kit.folder / "out")
    with pytest.raises(TranspileError, match="the file's `output` differs from eager code's"):
        module.f.export(path_for(kit), kit.tensor([1e4, 1]), precision="fp16")
    assert contents(kit.folder / "out") == before
    xs = kit.normal(32)
    exported = module.f.export(path_for(kit), xs)
    assert contents(kit.folder / "out").keys() == before.keys()
    oracle.assert_same(run(exported, xs), arrays(module.f.eager(xs)))


@pytest.mark.parametrize("failing", range(5))
def test_a_move_that_fails_is_undone(tmp_path, monkeypatch, failing):
    def write(folder, text):
        (folder / "m_variables").mkdir()
        for name in ("m.mindir", "m.ge.cfg", "m_variables/data_0"):
            (folder / name).write_text(text)

    write(tmp_path, "old")
    before, moves, replace = contents(tmp_path), iter(range(99)), os.replace

    def unreliable(source, target):
        if next(moves) == failing:
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", unreliable)
    with pytest.raises(TranspileError, match="can't write .*m.mindir: No space left"):
        with staging.stage(tmp_path / "m.mindir") as stage:
            write(stage.path.parent, "new")
            stage.commit()
    assert contents(tmp_path) == before


def test_files_that_no_export_wrote_are_never_replaced(kit):
    module, out = kit.load(ROWS), kit.folder / "out"
    theirs = out / kit.pick("model_variables", "model")
    theirs.mkdir(parents=True)
    (theirs / "thesis.tex").write_text("mine")
    before = contents(out)
    with pytest.raises(TranspileError, match="is in the way|holds other files"):
        module.f.export(path_for(kit), kit.normal(2, 1, 4), kit.normal(1, 4), weights="external")
    assert contents(out) == before


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"dinamic": True}, "did you mean 'dynamic'"),
        ({"weights": "outside"}, "'inside' or 'external'"),
        ({"inputs": ["a;b", "c"]}, "letters, digits"),
        ({"inputs": ["a", "A"]}, "distinct"),
        ({"inputs": ["a"]}, "has 1 names, and the file has 2: rows, h"),
        ({"outputs": ["a"]}, "has 1 names, and the file has 2"),
        ({"kwargs": {"other": 1}}, "doesn't fit its parameters"),
        ({"dynamic": {"row": [0]}}, "did you mean 'rows'"),
        ({"dynamic": {"rows": [3]}}, "axis 3 of `rows`"),
        ({"dynamic": {"h": [1]}}, "eager code fails on every other size"),
        ({"buckets": {"h": [(4,), (8,)]}}, "have 1 axes, and its example has 2"),
        ({"buckets": {"h": [(1, 4), (1, 8)]}}, r"fails on a bucket, .* h=float32\[1,8\]"),
        ({"examples": [(np.ones((3, 1, 4), "f"), np.ones((1, 4), "f"))]}, "wouldn't take"),
        ({"examples": [(np.ones((2, 1, 4), "f"), np.ones((1, 4), "f"), 2)]}, "more than its"),
        ({"lite": {"ge.exec.formatmode": 1}}, "did you mean|doesn't read a SavedModel"),
    ],
)
def test_a_wrong_option_is_an_error(kit, options, cause):
    module = kit.load(ROWS)
    refused(kit, module.f, kit.normal(2, 1, 4), kit.normal(1, 4), match=cause, **options)


def test_a_wrong_path_is_an_error(kit):
    module, args = kit.load(ROWS), (kit.normal(2, 1, 4), kit.normal(1, 4))
    causes = {
        args[0].shape: "takes a path first",
        kit.folder / "m.onnx": "can't write a .onnx file",
        kit.folder / kit.pick("m", "m.mindir"): "the path asks for",
        Path(module.__file__, path_for(kit).name): "can't write",
    }
    for path, cause in causes.items():
        with pytest.raises(TranspileError, match=cause):
            module.f.export(path, *args)


BATCH = """
W = $tensor(np.arange(16, dtype=np.float32).reshape(4, 4) / 20)

@auto_graph(dynamic={"x": [0], "mask": [0]})
def f(x, mask):
    h = $tensor(np.zeros((1, 4), np.float32))
    for row, keep in zip(x, mask):
        h = $tanh($matmul(h, W) + row) * keep
    return h, $matmul(x, W)
"""


def test_a_dynamic_axis_is_checked_at_several_sizes_and_takes_others(kit):
    module = kit.load(BATCH)
    exported = module.f.export(path_for(kit), kit.normal(4, 4), kit.normal(4, 1))
    assert spelled(exported.inputs) == "x=float32[?,4] mask=float32[?,1]"
    assert spelled(exported.outputs) == "output_0=float32[1,4] output_1=float32[?,4]"
    checked = [(x.shape[0], mask.shape[0]) for x, mask in exported.checks]
    assert checked[:5] == [(4, 4), (8, 8), (9, 9), (1, 1), (8, 4)]
    assert strategies(exported) == [kit.pick("while", "scan")]
    args = kit.normal(23, 4), kit.normal(23, 1)
    oracle.assert_same(run(exported, *args), arrays(module.f.eager(*args)))
    fixed = module.f.export(path_for(kit), *args, dynamic=False)
    assert spelled(fixed.inputs) == "x=float32[23,4] mask=float32[23,1]"


def test_every_axis_that_eager_code_leaves_free_can_be_dynamic(kit):
    module = kit.load("""
        W = $tensor(np.ones((4, 2), np.float32))
        f = auto_graph(lambda x, y: ($matmul(x, W), $tanh(y)))
    """)
    extra = kit.normal(11, 4), kit.normal(12)
    exported = module.f.export(
        path_for(kit), kit.normal(4, 4), kit.normal(4), dynamic=True, examples=[extra]
    )
    assert spelled(exported.inputs) == "x=float32[?,4] y=float32[?]"
    checked = {(x.shape[0], y.shape[0]) for x, y in exported.checks}
    assert {(4, 4), (8, 4), (4, 9), (11, 12)} <= checked


@pytest.mark.filterwarnings("ignore:.*tf.lite.Interpreter is deprecated")
def test_each_bucket_is_checked(kit):
    module = kit.load(BATCH)
    buckets = {"x": [(3, 4), (8, 4)], "mask": [(3, 1), (8, 1)]}
    paths = [path_for(kit), *kit.pick([], [kit.folder / "out/model.tflite"])]
    for path in paths:
        exported = module.f.export(
            path, kit.normal(5, 4), kit.normal(5, 1), dynamic=False, buckets=buckets
        )
        assert [[port.shape for port in ports] for ports in exported.checks] == [
            [(3, 4), (3, 1)],
            [(8, 4), (8, 1)],
        ]
        args = kit.normal(8, 4), kit.normal(8, 1)
        found = run(exported, *args, signature="bucket_1")
        oracle.assert_same(found, arrays(module.f.eager(*args)))


def test_lite_is_configured_with_the_names_in_the_mindir(ms_kit, cli):
    from mindspore.train.mind_ir_pb2 import ModelProto

    module, path = ms_kit.load(BATCH), path_for(ms_kit)
    args = ms_kit.normal(5, 4), ms_kit.normal(5, 1)
    options = {"dynamic": False, "buckets": {"x": [(3, 4), (8, 4)], "mask": [(3, 1), (8, 1)]}}
    exported = module.f.export(
        path, *args, inputs=["tokens", "keep"], lite={"ge.exec.formatMode": 1}, **options
    )
    offline, online = (path.with_suffix(suffix) for suffix in (".acl.cfg", ".ge.cfg"))
    assert sorted(exported.files) == [offline, online, path]
    graph = ModelProto.FromString(path.read_bytes()).graph
    shapes = ";".join(
        f"{one.name.partition(':')[2]}:{','.join(map(str, one.tensor[0].dims))}"
        for one in graph.input
    )
    assert shapes == "tokens:-1,4;keep:-1,1" and shapes in offline.read_text()
    assert "3,3;8,8" in offline.read_text() and "ge.exec.formatMode" in online.read_text()
    assert "--modelFile=model.mindir" in exported.converter
    assert cli("check", offline, online).status == 0
    again = module.f.export(path, *args, dynamic=False)
    assert "model.ge.cfg was written for an earlier model" in str(again)


def test_python_arithmetic_on_a_dynamic_size_is_in_the_file(kit):
    module = kit.load("""
        @auto_graph(dynamic={"x": [0]})
        def f(x):
            total = x[0] * 0
            for i in range(1, x.shape[0]):
                total = total + (x[i] - x[i - 1]) ** 2
            return total / (x.shape[0] - 1)
    """)
    exported = module.f.export(path_for(kit), kit.normal(5, 3))
    assert "leaves this loop empty" in str(exported)
    x = kit.normal(17, 3)
    oracle.assert_same(run(exported, x), arrays(module.f.eager(x)))


def test_a_size_that_the_graph_needs_cannot_be_dynamic(kit):
    module = kit.load("""
        @auto_graph(dynamic={"xs": [0]})
        def f(xs):
            for x in xs:  # transpile: keep
                xs = xs + x
            return xs

        g = auto_graph(lambda x: [row * 2 for row in x])
    """)
    message = refused(kit, module.f, kit.normal(5, 3), match="needs the size of an axis")
    assert f":{kit.line(module, 'transpile: keep')}: F307" in message
    refused(kit, module.f, [kit.normal(3)] * 5, match="as one stacked tensor")
    refused(kit, module.g, kit.normal(5, 3), dynamic={"x": [0]}, match="list whose length varies")


def test_precision_is_in_the_file_and_its_error_is_reported(kit):
    model, x = models.program(kit).Block(), kit.normal(8, 4)
    expected = oracle.to_numpy(model(x))
    forward = models.forward(kit, auto_graph(model, precision="fp16"))

    def error(**options):
        exported = forward.export(path_for(kit), x, **options)
        found = np.abs(run(exported, x)[0] - expected).max() / np.abs(expected).max()
        assert exported.error == pytest.approx(found, abs=1e-6)
        return found

    assert 1e-5 < error() < 1e-2
    assert 1e-5 < error(precision="mixed_fp16") < 1e-2
    assert error(precision="mixed_fp16", keep_float32=["MatMul"]) < 1e-6
    assert error(precision="origin") < 1e-6
    refused(kit, forward, x * 1e6, match="'fp16' allows")


def test_a_mode_that_the_device_lacks_is_left_to_lite_or_is_an_error(ms_kit):
    from transpile.runtime.mindspore import precision

    if precision.supports("bfloat16"):
        pytest.skip("this device has bfloat16")
    module, args = ms_kit.load(ROWS), (ms_kit.normal(2, 1, 4), ms_kit.normal(1, 4))
    refused(ms_kit, module.f, *args, precision="mixed_bf16", match="can't be 'mixed_bf16' here")
    exported = module.f.export(path_for(ms_kit), *args, precision="mixed_bf16", lite=True)
    assert "only Lite's configuration has it" in str(exported)
    assert "allow_mix_precision_bf16" in exported.path.with_suffix(".acl.cfg").read_text()


def test_tflite_stores_its_weights_in_half_precision(tf_kit):
    module = tf_kit.load("""
        W = tf.constant(np.random.default_rng(0).standard_normal((64, 64)), tf.float32)
        f = auto_graph(lambda x: x @ W)
    """)
    path, x = tf_kit.folder / "f.tflite", tf_kit.normal(2, 64)
    exported = module.f.export(path, x, precision="fp16")
    assert 1e-5 < exported.error < 1e-2 and path.stat().st_size < 3 * 64 * 64
    with pytest.raises(TranspileError, match="no bfloat16"):
        module.f.export(path, x, precision="mixed_bf16")


def test_sizes_that_eager_code_refuses_leave_no_error_behind(kit):
    module = kit.load("f = auto_graph(lambda xs, ys: [$tanh(x) * y for x, y in zip(xs, ys)])")
    xs, ys = ([kit.normal(3) for _ in range(12)] for _ in range(2))
    exported = module.f.export(path_for(kit), xs, ys, dynamic={"xs": [1], "ys": [1]})
    assert {port.shape for port in exported.inputs} == {(None,)}
    xs, ys = ([kit.normal(5) for _ in range(12)] for _ in range(2))
    oracle.assert_same(run(exported, *xs, *ys), arrays(module.f.eager(xs, ys)))
