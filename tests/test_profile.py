"""`transpile profile` runs a script as Python would, and reports on its compiles."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from html.parser import HTMLParser

import pytest

from tests.conftest import ROOT
from transpile import transpile_source
from transpile.profile import command, events, page, results, text, wording
from transpile.profile.process import Run

PROFILE = "-c", "import sys, transpile.profile.command as c; sys.exit(c.main(sys.argv[1:]))"
HOSTILE = "</span><script>alert(1)</script>"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def blocks(report):
    """The lines about each function, by its name and compiler."""
    found = re.findall(r"^(\S.*)  \(([\w.]+), .*\n((?:  .*\n)+)", report, re.MULTILINE)
    return {(name, compiler): re.sub(" +", " ", lines) for name, compiler, lines in found}


def nodes(block):
    return int(re.search(r"graph (\d+)", block)[1])


MODEL = """
    def encode(rows: $Tensor):
        out = []
        for i in range(rows.shape[0]):  # $hostile
            out.append($tanh(rows[i]) + 1.0)
        return $stack(out)
"""
SCRIPT = """
    import emitted, model
    from transpile import auto_graph

    def ones(*shape):
        return $tensor(np.ones(shape, np.float32))

    @$jit
    def step(x, lr, label):
        return model.encode(x) * lr

    class Net($Layer):
        @$jit
        def $forward(self, x):
            return x * 2.0

    @auto_graph
    def noisy(x):
        print("noise")
        return x * 2.0

    @auto_graph
    def logged(x):
        y = [row * 2.0 for row in x]
        print(end="")
        return y

    fast = auto_graph(model.encode)
    for lr in (0.1, 0.05, 0.025, 0.0125):
        for _ in range(3):
            step(ones(8, 3), lr, "a")
    step(ones(8, 3), 0.1, "$hostile"[:16])
    for rows in (8, 8, 8, 9):
        fast(ones(rows, 3))
        emitted.encode(ones(rows, 3))
    noisy(ones(2, 3))
    logged(ones(2, 3))
    nets = [Net(), Net()]
    for net in nets:
        net.$forward(ones(3))
    $more
    step(ones(8, 3), ones(5), "a")
"""
MINDSPORE = """
    @ms.jit
    def total(xs, lr):
        return xs[0] * lr

    for k in range(4):
        total([ones(3) * k], ms.mutable(k + 0.5))
    ms.grad(nets[0])(ones(3))
    ms.jit(model.encode, capture_mode="trace")

    class Whole(nn.Cell):
        def construct(self, x):
            return model.encode(x)

    ms.set_context(mode=ms.GRAPH_MODE)
    whole = Whole()
    whole(ones(2, 3)), whole(ones(2, 3)), whole(ones(3, 3))
    ms.set_context(mode=ms.PYNATIVE_MODE)
"""
TENSORFLOW = """
    for _ in range(4):
        tf.function(lambda x: x * 2.0)(ones(3))

    @tf.function
    def outer(x):
        return fast(x)

    concrete = outer.get_concrete_function(tf.TensorSpec([8, 3]))
    concrete(ones(8, 3)), concrete(ones(8, 3))

    saved = tf.Module()
    saved.f = tf.function(model.encode, input_signature=[tf.TensorSpec([2, 3])])
    saved.f(ones(2, 3))
    tf.saved_model.save(saved, "saved")

    class Whole(keras.Model):
        def call(self, x):
            return model.encode(x)

    Whole().predict(np.ones((4, 3), np.float32), batch_size=2, verbose=0)
"""


def test_a_script_with_every_compiler(kit, python, tmp_path):
    model = kit.source(MODEL, hostile=HOSTILE)
    more = textwrap.dedent(kit.pick(MINDSPORE, TENSORFLOW))
    (tmp_path / "model.py").write_text(model)
    (tmp_path / "emitted.py").write_text(transpile_source(model).code)
    (tmp_path / "train.py").write_text(kit.source(SCRIPT, hostile=HOSTILE, more=more))
    options = "--html", "page.html", "--save-graphs", "the graphs"
    done = python(*PROFILE, *options, "train.py", HOSTILE)
    assert (done.returncode, done.stdout) == (1, "noise\n"), done.stderr
    assert "couldn't" not in done.stderr and "transpile/profile" not in done.stderr
    assert re.search(r"train.py:\d+: FallbackWarning", done.stderr)
    jit, found = kit.spell("$jit"), blocks(done.stderr)
    loop = f"model.py:{model.splitlines().index('    out = []') + 2}:5: L101 loop"

    step = found["step", jit]
    assert "compiles 5 in" in step and "1 × failed: ValueError" in step
    assert "3 × `lr` changed from 0.1 to 0.05, and the like\n help: make `lr` a tensor" in step
    assert "1 × `label` changed from 'a' to '</span><script>a'" in step
    assert "steps 8: min" in step and "5 first runs" in step and "1 failed call" in step
    assert f"would rewrite {loop} would become vmap" in step
    for ours in (found["encode", "auto_graph"], found["encode", "rt.jit"]):
        assert "1 × `rows` changed shape from (8, 3) to (9, 3)" in ours
        assert "steps 2: min" in ours and "2 first runs" in ours
    assert 0 < nodes(found["encode", "auto_graph"]) < 16 < nodes(step)
    assert f"{loop} became broadcast" in found["encode", "auto_graph"]
    assert "compiles 0 in" in found["noisy", "auto_graph"]
    assert "1 eager call" in found["noisy", "auto_graph"]
    assert "1 divided call" in found["logged", "auto_graph"]
    assert "runs in Python: `print`" in found["logged", "auto_graph"]
    method = found[kit.spell("Net.$forward"), jit]
    assert "`self` is another Net" in method

    if kit.framework == "mindspore":
        assert "3 × `xs` holds other constant tensors\n" in found["total", jit]
        assert "gradients are now recorded" in method
        assert "`x` changed shape from (2, 3) to (3, 3)" in found["Whole.construct", "GRAPH_MODE"]
        assert "steps 1:" in found["Whole.construct", "GRAPH_MODE"]
        assert "`capture_mode` other than" in done.stderr
    else:
        assert "3 × it was given to `tf.function` again" in found["<lambda>", jit]
        assert "steps 1:" in found["outer", jit]
        assert "it is being saved" in found["encode", jit]
        assert "inside the compile of `outer`" in found["encode", "auto_graph"]
        (predict,) = (block for (name, _), block in found.items() if name.endswith(" of Whole"))
        assert loop in predict
    dumps = (tmp_path / "the graphs" / kit.framework).glob(kit.pick("*.ir", "*_step.pbtxt"))
    assert any("Tanh" in dump.read_text(errors="replace") for dump in dumps)

    shown = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert not shown.tags & {"script", "link", "img", "iframe"}
    assert all(value.startswith("#") for name, value in shown.attributes if name in ("href", "src"))
    assert f"for i in range(rows.shape[0]):  # {HOSTILE}" in shown.text
    assert f"train.py '{HOSTILE}'" in shown.text
    assert kit.pick("ops.vmap(", "tf.vectorized_map(") in shown.text
    assert "exit status 1" in shown.text


ENDINGS = {
    "surroundings": """
        import os, sys, neighbour
        print(sys.argv, sys.orig_argv[1:], sys.path, __name__, __file__, __spec__, __doc__)
        print(sorted(globals()), input(), "mindspore" in sys.modules, "tensorflow" in sys.modules)
        print(os.getcwd(), sys.modules["__main__"].neighbour is neighbour, file=sys.stderr)
    """,
    "exit status": "raise SystemExit(7)",
    "exit message": "raise SystemExit('no data')",
    "exception": """
        def load():
            try:
                1 / 0
            except ZeroDivisionError as error:
                raise ValueError("数据") from error
        load()
    """,
    "own hook": """
        import sys, traceback
        sys.excepthook = lambda kind, error, trace: print(len(traceback.extract_tb(trace)))
        1 / 0
    """,
    "syntax error": "print('never')\ndef broken(:\n",
    "after the end": """
        import atexit, threading
        atexit.register(print, "handler")
        main = threading.main_thread()
        threading.Thread(target=lambda: (main.join(), print("thread"))).start()
    """,
    "workers": """
        import multiprocessing
        def double(x):
            return 2 * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [1, 2]))
    """,
    "abrupt exit": "import os; os._exit(3)",
    "interrupt": "raise KeyboardInterrupt",
    "killed": "import os, signal; os.kill(os.getpid(), signal.SIGKILL)",
}


def start(folder, *arguments, **more):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONIOENCODING": "utf-8"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, env=environment, encoding="utf-8", **pipes, **more
    )


@pytest.mark.parametrize("name", ENDINGS)
def test_it_runs_as_under_python(name, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job" / "neighbour.py").write_text("")
    source = "# coding: gbk\n" + textwrap.dedent(ENDINGS[name])
    (tmp_path / "job" / "run.py").write_text(source, encoding="gbk")
    arguments = "job/run.py", "--html", "--", "-h", "a b"
    plain, profiled = start(tmp_path, *arguments), start(tmp_path, *PROFILE, *arguments)
    (out, err), (our_out, our_err) = (one.communicate("typed\n", 60) for one in (plain, profiled))
    before, _, report = our_err.partition("\njob/run.py --html -- -h 'a b': ")
    assert (our_out, before) == (out, err)
    status = plain.returncode
    assert profiled.returncode == (status if status >= 0 else 128 - status)
    assert (f"exit status {status}" if status >= 0 else f"killed by signal {-status}") in report
    assert wording.NOTHING in report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_is_reported(number, tmp_path):
    (tmp_path / "wait.py").write_text("import time\nprint('ready', flush=True)\ntime.sleep(60)")
    running = start(
        tmp_path,
        *PROFILE,
        "wait.py",
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert running.stdout.readline() == "ready\n"
    (os.killpg if number == signal.SIGINT else os.kill)(running.pid, number)
    _, report = running.communicate(timeout=60)
    assert running.returncode == 128 + number
    assert f"killed by signal {number}" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "absent.py: can't read it: No such file"),
        (["."], "help: name a Python file"),
        (["--html", "absent/page.html", "run.py"], "absent/page.html: can't write it"),
        (["--html", "run.py", "run.py"], "run.py: the page would replace Python source"),
        (["--save-graphs", "run.py", "run.py"], "run.py: can't keep graphs in it"),
    ],
)
def test_bad_input_is_refused_before_the_run(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.py").write_text("open('ran', 'w')")
    assert command.main(arguments) == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["run.py"]


def test_the_figures_of_a_log(tmp_path):
    """A process that dies in its second compile, halfway through a line of the log."""
    first, mebibyte = [("first call", "other", "")], 2**20
    log = [
        events.Defined(0, "f", "f.py", 1, "ms.jit", False),
        events.Began(1, 0, 1.0, first, None, False),
        events.Ended(1, 3.0, 2.0, events.BUILT, 40, ""),
        events.Called(0, 1.0, 4.0, 1.0, events.FIRST),
        *(
            events.Called(0, 4 + k / 1e4, 4 + k / 1e4, k / 1e7, events.STEP)
            for k in range(1, 10001)
        ),
        events.Began(2, 0, 6.0, [("`n` changed from 1 to 2", "number", "`n`")], None, False),
    ]
    (tmp_path / "log").write_bytes(b"".join(map(events.encode, log)) + b'["Ended", 2')
    run = Run(["f.py"], 0.0, 10.0, -9, [(float(t), 100 * t * mebibyte) for t in range(10)])
    profile = results.gather(run, events.read(tmp_path / "log"))
    assert blocks(text.render(profile))["f", "ms.jit"].splitlines() == [
        " compiles 1 in 7.00 s, 70% of the run",
        " 1 × was under way when the process ended",
        " why 1 × first call",
        " 1 × `n` changed from 1 to 2",
        " steps 10,000: min 100 ns, median 500 µs, 95% 950 µs, max 1.00 ms",
        " other calls 1 first run in 1.00 s",
        " graph 40 nodes",
        " memory +600 MiB in compiles, peak 900 MiB",
    ]
    assert len(page.render(profile)) < 20_000


def test_advice_comes_from_a_second_run_under_auto_graph(kit, python, tmp_path):
    script = """
        @$jit
        def step(rows):
            return $stack([$tanh(rows[k]) + 1.0 for k in range(20)])

        for _ in range(3):
            step($tensor(np.ones((20, 3), np.float32)))
        print(hasattr(step, "explain"))
    """
    (tmp_path / "train.py").write_text(kit.source(script))
    done = python(*PROFILE, "--advise", "train.py")
    assert (done.returncode, done.stdout.split()) == (0, ["False", "True"]), done.stderr
    report = " ".join(done.stderr.split())
    assert re.search(r"step \(train.py:\d+\): .* \(compiling .* to .*, a step .* to .*\)", report)
