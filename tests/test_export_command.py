"""`transpile export`, and the benchmark of a first result."""

import sys

import numpy as np
import pytest

from bench import first_result
from bench.records import Job
from tests import oracle
from tests.test_export import run_file

NET = """
from .sizes import WIDTH

def scale(x, mask, /, factor=1.0):
    return $stack([$tanh(row) * factor for row in x]) * mask

def build():
    model = $Sequential([$Dense(WIDTH, 3)])
    model($tensor(np.ones((1, WIDTH), np.float32)))
    return model

def arguments():
    return np.ones((2, WIDTH), np.float32), np.ones((2, 1), np.float32)

model = build()

if __name__ == "__main__":
    raise SystemExit("it was run as a script")
"""


@pytest.fixture
def net(kit, project):
    """The path of a module in a package, and that of a file to write."""
    package = f"nets_{kit.framework}"
    project({f"{package}/__init__.py": "", f"{package}/sizes.py": "WIDTH = 4"})
    project({f"{package}/net.py": kit.source(NET)})
    yield f"{package}/net.py", kit.pick("out.mindir", "out")
    for name in [name for name in sys.modules if name.startswith(package)]:
        del sys.modules[name]


def outputs(path, **given):
    return list(run_file(path, "serving_default", given).values())


def test_a_function_takes_shapes_files_and_values(kit, net, cli):
    (file, out), mask = net, np.arange(5, dtype=np.float32)[:, None]
    np.savez("batch.npz", mask=mask)
    inputs = ["--input", "x=float32[5,4]", "--input", "batch.npz", "--input", "factor=3"]
    shapes = ["--dynamic", "x=[0]", "--dynamic", "mask=[0]", "--output-names", "y"]
    done = cli("export", f"{file}:scale", "-o", out, *inputs, *shapes)
    assert (done.status, done.out) == (0, b""), done.err
    assert "inputs  x=float32[?,4] mask=float32[?,1]\noutputs y=float32[?,4]\n" in done.err
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
    oracle.assert_same(outputs(out, x=x, mask=mask[2:]), [np.tanh(x) * 3 * mask[2:]])
    done = cli("export", f"{file}:scale", "-o", out, "--example", "arguments", "-q")
    assert done == (0, b"", "")
    oracle.assert_same(outputs(out, x=x[:2], mask=mask[:2]), [np.tanh(x[:2]) * mask[:2]])


def test_a_model_of_the_frameworks_own_gets_the_names_of_its_inputs(kit, net, cli):
    (file, out), x = net, np.ones((2, 4), np.float32)
    np.save("x.npy", x)
    done = cli("export", f"{file}:model", "-o", out, "--input", "image=x.npy")
    assert done.status == 0 and "inputs  image=float32[2,4]" in done.err, done.err
    model = sys.modules[file.removesuffix(".py").replace("/", ".")].model
    oracle.assert_same(outputs(out, image=x), [oracle.to_numpy(model(kit.tensor(x)))])
    flags = ["--bucket", "image=[1,4]", "--bucket", "image=[8,4]"]
    flags += kit.pick(["--lite-option", "ge.exec.formatMode=1"], [])
    done = cli("export", f"{file}:build()", "-o", out, "--input", "image=x.npy", *flags)
    assert "checked image=float32[1,4]\nchecked image=float32[8,4]\n" in done.err, done.err
    assert ("convert converter_lite" in done.err) == (kit.framework == "mindspore")


@pytest.mark.parametrize(
    "arguments, said",
    [
        ("net.py", "as in net.py:predict"),
        ("absent.py:f --input x=1", "absent.py: there is no such Python file"),
        ("broken.py:f --input x=1", "broken.py:2: running it raised ZeroDivisionError"),
        ("exits.py:f --input x=1", "exits.py:1: running it raised SystemExit"),
        ("net.py:predcit --input x=1", "did you mean 'predict'?"),
        ("net.py:Net --input x=1", "`Net` is a class"),
        ("net.py:WIDTH --input x=1", "can't take a int"),
        ("net.py:predict", "with --input or --example"),
        ("net.py:predict --input float32[2]", "names no argument"),
        ("net.py:predict --input x=float23[2]", "can't be read"),
        ("net.py:predict --input x=int8[99999999999,99999999999]", "is too large"),
        ("net.py:predict --input x=1 --input x=2", "gives `x` twice"),
        ("net.py:predict --input x=absent.npy", "absent.npy: can't be read: No such file"),
        ("net.py:predict --input x=pickled.npy", "holds no plain NumPy arrays"),
        ("net.py:predict --input x=1 --dynamic x:0", "isn't like x=[1,64]"),
        ("net.py:predict --input x=1 --bucket x=[1] --bucket y=[1]", "must name the same inputs"),
        ("net.py:predict --input x=1 --precision fp8", "`precision` can't be 'fp8'"),
    ],
)
def test_bad_input_is_an_error(project, cli, arguments, said):
    folder = project(
        {
            "net.py": "WIDTH = 4\nclass Net: ...\ndef predict(x):\n    return x\n",
            "broken.py": "x = 1\nx / 0\n",
            "exits.py": "raise SystemExit(0)\n",
        }
    )
    np.save("pickled.npy", np.array([{}]))
    done = cli("export", *arguments.split(), "-o", "out")
    assert done.status == 2 and said in done.err, done.err
    assert not (folder / "out").exists()


def test_the_benchmark_times_only_what_gives_eagers_result(kit, monkeypatch):
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", str(kit.folder))
    monkeypatch.setattr(first_result, "_fresh", lambda task, *args: task(*args))
    job = Job(kit.framework, "cpu", "forward", "first", "row_map", 8, "export")
    row = first_result.measure(job, 1, kit.folder)
    assert [len(times) for times in row.seconds.values()] == [1, 1, 1, 1]
    assert f"| {kit.framework} | row_map |" in first_result.table([row])
    monkeypatch.setattr(first_result, "CONTENDERS", {"file": ""})
    monkeypatch.setattr(first_result, "_run_file", lambda path, inputs, names: inputs["rows"])
    with pytest.raises(first_result.Failed, match="file: output 0 has other values"):
        first_result.measure(job, 1, kit.folder)
