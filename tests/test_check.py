"""`transpile check` and `transpile rule`."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.conftest import IMPORTS, ROOT
from transpile.check import codes, findings
from transpile.check.rules import RULES

TF, MS = IMPORTS["tensorflow"] + "import random, time\n", IMPORTS["mindspore"]

LOOP = """\
import tensorflow as tf

def f(xs):
    return tf.stack([tf.tanh(x) for x in xs])
"""
NOISY = """\
import numpy as np
import tensorflow as tf

@tf.function
def g(x):
    return x + np.random.rand()
"""


def found(cli, *arguments):
    done = cli("check", "--output-format", "json", *arguments)
    return [(one["filename"], one["code"]) for one in json.loads(done.out)]


def hazards(text):
    return [one.code for one in findings.check(text, "model.py") if one.code.startswith("H")]


def test_text_has_the_place_the_excerpt_and_the_fix(cli, project):
    project({"model.py": LOOP})
    done = cli("check")
    assert done.status == 1
    assert done.out.decode() == (
        "model.py:4:21: L101 loop would become vmap: its iterations are independent\n"
        " 4 |     return tf.stack([tf.tanh(x) for x in xs])\n"
        "   |                     ^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "   help: run `transpile --in-place` on the file, or use `@auto_graph`\n\n"
    )
    assert done.err.startswith("1 finding in 1 file. 1 can be rewritten")


def test_nothing_is_found_once_it_is_rewritten(cli, project):
    project({"model.py": LOOP})
    assert cli("check", "--exit-zero").status == 0
    assert cli(".", "--in-place").status == 0
    assert cli("check")[:2] == (0, b"")


def test_a_rewrite_does_not_hide_a_hazard(cli, project):
    project({"a.py": NOISY.replace("return x", "return tf.stack([tf.tanh(y) for y in x])")})
    assert cli("a.py", "--in-place").status == 0
    assert found(cli) == [("a.py", "H404")]


def test_columns_count_characters_and_carets_their_width(cli, project):
    text = "# coding: gbk\n" + LOOP.replace("return tf", "结果 = tf") + "    return 结果\n"
    project({"模型.py": text.encode("gbk")})
    head, line, carets, *_ = cli("check").out.decode().split("\n")
    assert head.startswith("模型.py:5:19: L101")
    assert carets.index("^") == line.index("[") + 2


def test_colour(cli, project, monkeypatch):
    project({"model.py": LOOP})
    assert b"\x1b" not in cli("check").out
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert b"\x1b[1;31mL101\x1b[0m" in cli("check").out
    monkeypatch.setenv("NO_COLOR", "1")
    assert b"\x1b" not in cli("check").out


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_a_terminal_gets_colour_and_a_progress_bar(project):
    import pty
    import termios

    folder = project({f"m{k}.py": LOOP + "# padding\n" * 8000 for k in range(4)})
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TERM": "xterm", "NO_COLOR": ""}
    line = [sys.executable, "-m", "transpile", "check", "--format", "concise", "--jobs", "2"]
    done = subprocess.run(line, cwd=folder, env=environment, stdout=theirs, stderr=theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert done.returncode == 1 and "0/4" in shown and shown.count("\x1b[1;31mL101") == 4
    assert re.findall(r"m\d\.py", shown) == ["m0.py", "m1.py", "m2.py", "m3.py"]


ODD_NAME = "a, b:100%\n::error::x.py"


def test_json(cli, project):
    project({ODD_NAME: NOISY})
    (one,) = json.loads(cli("check", "--format", "json").out)
    assert (one["filename"], one["code"], one["fixable"]) == (ODD_NAME, "H404", False)
    assert (one["location"], one["end_location"]["column"]) == ({"row": 6, "column": 16}, 32)
    assert one["excerpt"] == "    return x + np.random.rand()"


def test_sarif(cli, project):
    text = NOISY + "    \n@tf.function\ndef h(x):\n    LOG['[a](b){'].append(x)\n"
    project({ODD_NAME: text, "broken.py": "def f(:\n"})
    done = cli("check", "--format", "sarif", "--ignore", "H407")
    document = json.loads(done.out)
    (run,) = document["runs"]
    rules = run["tool"]["driver"]["rules"]
    assert (done.status, document["version"]) == (2, "2.1.0")
    assert [rules[one["ruleIndex"]]["id"] for one in run["results"]] == ["H404", "H405", "E901"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "a%2C%20b%3A100%25%0A%3A%3Aerror%3A%3Ax.py"
    assert place["region"]["snippet"]["text"] == "np.random.rand()"
    assert r"\[a\](b){{" in run["results"][1]["message"]["text"]


def test_github_annotations_are_one_line_each(cli, project):
    project({ODD_NAME: NOISY})
    (line,) = cli("check", "--format", "github").out.decode().splitlines()
    assert line.startswith(
        "::error title=transpile (H404),file=a%2C b%3A100%25%0A%3A%3Aerror%3A%3Ax.py,line=6,col=16,"
    )


def test_text_holds_no_control_character_of_the_users(cli, project):
    project({ODD_NAME: NOISY.replace("rand()", "rand()  # \x1b[2J")})
    project({f"broken{ODD_NAME}": "def f(:"})
    done = cli("check")
    text = done.out.decode() + done.err
    assert "H404" in text and "\x1b" not in text and "\n::error" not in text


def test_statistics_and_output_file(cli, project):
    folder = project({"a.py": LOOP, "b.py": LOOP, "c.py": NOISY})
    assert cli("check", "--statistics", "-o", "out.txt")[:2] == (1, b"")
    assert (folder / "out.txt").read_text() == (
        "2  L101  loop with independent iterations\n1  H404  Python or NumPy randomness under jit\n"
    )


@pytest.mark.parametrize(
    ("table", "flags", "expected"),
    [
        ("", "--select H", "H404"),
        ("", "--ignore L1,H407", "H404"),
        ("", "--select L101 --ignore L", "L101"),
        ("", "--select L --ignore L", ""),
        ("", "--select H404 --extend-select L", "L101 H404"),
        ('select = ["L"]', "", "L101"),
        ('ignore = ["H404"]', "--select H", "H404"),
        ('select = ["ALL"]\nignore = ["H"]', "--ignore L101", ""),
        ('per-file-ignores = { "b*.py" = ["H"] }', "", "L101"),
        ('extend-exclude = ["a.py"]', "", "H404"),
        ('exclude = ["a.py"]', "a.py", "L101"),
        ('exclude = ["a.py"]', "a.py --force-exclude", ""),
        ('select = ["L"]', "--isolated", "H404 L101"),
    ],
)
def test_choosing_rules_and_files(cli, project, table, flags, expected):
    project({"a.py": LOOP, "b.py": NOISY, "pyproject.toml": f"[tool.transpile]\n{table}\n"})
    assert [code for _, code in found(cli, *flags.split())] == expected.split()


def test_the_nearest_settings_win(cli, project):
    project(
        {
            "pyproject.toml": '[tool.transpile]\nignore = ["L"]\n',
            "inner/pyproject.toml": "[tool.transpile]\n",
            "other/pyproject.toml": "[tool.ruff]\n",
            **dict.fromkeys(["a.py", "inner/a.py", "other/a.py"], LOOP),
            "ci.toml": 'select = ["L"]\n',
        }
    )
    assert found(cli) == [(os.path.join("inner", "a.py"), "L101")]
    assert len(found(cli, "--config", "ci.toml")) == 3


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        (
            "selct = []",
            "",
            "pyproject.toml: unknown setting `selct`\n  help: did you mean 'select'",
        ),
        ('select = "L"', "", "`select` isn't a list of strings"),
        ('ignore = ["L999"]', "", "pyproject.toml: no rule has the code `L999`"),
        ('framework = "torch"', "", "`framework` can't be 'torch'"),
        ("select = [", "", "pyproject.toml: can't read it"),
        ("", "--select l101", "did you mean 'L101'"),
    ],
)
def test_wrong_settings(cli, project, table, flags, message):
    project({"a.py": LOOP, "pyproject.toml": f"[tool.transpile]\n{table}\n"})
    done = cli("check", *flags.split())
    assert done[:2] == (2, b"") and message in done.err


@pytest.mark.parametrize(
    ("line", "top", "hidden"),
    [
        ("  # noqa", "", True),
        ("  # NOQA:E501,H404 since it is a test", "", True),
        ("  # type: ignore  # noqa: H404", "", True),
        ("  # transpile: noqa: H404", "", True),
        ("  # noqa: L101", "", False),
        (" + len('# noqa')", "", False),
        ("", "# transpile: noqa\n", True),
        ("", "# transpile: noqa: H404\n", True),
        ("", "# transpile: noqa: L101\n", False),
        ("", "# noqa\n", False),
    ],
)
def test_suppression(line, top, hidden):
    assert hazards(top + NOISY.replace("rand()", "rand()" + line)) == ["H404"] * (not hidden)


def test_gitignore_and_usual_exclusions(cli, project):
    names = "a.py gen/a.py src/a.py src/b_pb2.py src/keep_pb2.py src/tmp/a.py .venv/a.py a.txt"
    project({".git/info/exclude": "/a.py\n", ".gitignore": "gen/\n*_pb2.py\n\\\n"})
    project({"src/.gitignore": "!keep_pb2.py\ntmp\n", **dict.fromkeys(names.split(), LOOP)})
    kept = [os.path.join("src", "a.py"), os.path.join("src", "keep_pb2.py")]
    assert [name for name, _ in found(cli)] == [name for name, _ in found(cli, "src")] == kept
    assert len(found(cli, "gen", "src/b_pb2.py", "a.txt", "./gen/a.py")) == 3
    assert len(found(cli, "--no-respect-gitignore")) == 6


@pytest.mark.parametrize("patterns", ["*\n!*/\n!*.py\n", "d/**\n!d/keep.py\n"])
def test_a_gitignore_may_list_what_it_keeps(cli, project, patterns):
    project({".gitignore": patterns, "d/keep.py": LOOP})
    assert found(cli) == [(os.path.join("d", "keep.py"), "L101")]


def test_sarif_escapes_no_bracket_outside_a_link(cli, project):
    project({"model.cfg": "[acl_init_options]\nge.determinstic=1\n"})
    log = json.loads(cli("check", "model.cfg", "--output-format", "sarif").out)
    text = log["runs"][0]["results"][0]["message"]["text"]
    assert "[acl_init_options]" in text and "\\" not in text


def test_a_bad_file_does_not_stop_the_rest(cli, project):
    project({"a.py": "def f(:\n", "b.py": LOOP, "c.ipynb": "{", "d.py": "x = 1".encode("utf-16")})
    done = cli("check", ".", "missing.py")
    assert done.status == 2 and b"b.py:4:21: L101" in done.out
    for message in ("a.py:1: syntax", "c.ipynb:1: it isn't a", "UTF-16", "missing.py: can't read"):
        assert message in done.err


def notebook(*cells):
    listed = [{"cell_type": "markdown", "source": ["# Title"]}]
    listed += [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    return json.dumps({"cells": listed, "metadata": {}, "nbformat": 4})


def test_notebook(cli, project):
    imports, function = LOOP.split("\n\n")
    magics = "%load_ext x\nfiles = !ls \\\n  -l\nif files:\n    !echo 'hi\ny = (5\n% 2)\ntf.tanh?\n"
    project({"a.ipynb": notebook(imports, "%%bash\nfor x in 1; do :; done", magics + function)})
    assert cli("check", "--format", "concise").out.startswith(b"a.ipynb:cell 4:10:21: L101 ")
    (one,) = json.loads(cli("check", "--format", "json").out)
    assert (one["cell"], one["fixable"]) == (4, False) and "@auto_graph" in one["fix"]
    project({"a.ipynb": notebook("x = 1", "y = 2\ndef f(:")})
    assert "a.ipynb: cell 3, line 2: syntax error" in cli("check").err


def layer(body, base="keras.layers.Layer", name="call"):
    return f"class Net({base}):\n    def {name}(self, x):\n        {body}\n"


def jitted(body, jit="tf.function"):
    return f"@{jit}\ndef f(x):\n    y = x @ x\n    {body}\n    return y\n"


CELL = ("nn.Cell", "construct")
GRAPH_MODE = MS + "ms.set_context(mode=ms.GRAPH_MODE)\n"
HAZARDS = [
    (MS + layer("return [x * s for s in [ms.Tensor(1), ms.Tensor(2)]]", *CELL), "H401"),
    (TF + jitted("y = tf.add_n([tf.constant(k) for k in range(9)])"), "H401"),
    (MS + layer("print(x); return x + ms.Tensor(np.arange(3))", *CELL), "H402"),
    (MS + layer("return ms.Tensor(x)", *CELL), ""),
    (TF + layer("return tf.constant(x.shape[0])"), ""),
    (TF + layer("return x * tf.Variable(x)"), "H403"),
    (MS + layer("return nn.Dense(3, 3)(x)", *CELL), "H403"),
    (MS + layer("return nn.ReLU()(x)", *CELL), ""),
    (TF + layer("if self.w is None: self.w = tf.Variable(x)"), ""),
    (TF + layer("return tf.Variable(x)", "object"), ""),
    (TF + jitted("y += random.random()"), "H404"),
    (TF + "rng = np.random.default_rng()\n" + jitted("y += rng.normal()"), "H404"),
    (TF + "def noise():\n    return np.random.rand()\n" + jitted("y += noise()"), "H404"),
    (TF + "def f(x):\n    return x @ x + random.random()\ng = tf.function(f)\n", "H404"),
    (MS + layer("return x + np.random.rand()", *CELL), ""),
    (GRAPH_MODE + layer("return x + np.random.rand()", *CELL), "H404"),
    (TF + layer("if not self.training: return x + np.random.rand()"), "H404"),
    (TF + jitted("y += tf.random.normal([3])"), ""),
    (TF + jitted("print(y)"), "H405"),
    (MS + jitted("print(y)", "ms.jit"), ""),
    (TF + jitted("y += time.time()"), "H405"),
    (TF + "n = 0\n" + jitted("global n; n += 1"), "H405"),
    (TF + jitted("out = []; out.append(y)"), ""),
    (TF + "class A:\n    @tf.function\n    def f(self, x):\n        self.n = x @ x\n", "H405"),
    (GRAPH_MODE + layer("self.count = 1; return x", *CELL), ""),
    (GRAPH_MODE + "LOG = []\n" + layer("LOG.append(1); return x", *CELL), "H405"),
    (MS + layer("print(x); return x * ms.Tensor(0.5)", *CELL), "H402"),
    (TF + layer("return x + tf.ones((3,))"), "H406"),
    (MS + layer("k = ops.ones(3, ms.float32); return ops.tanh(x) * k", *CELL), "H406"),
    (TF + layer("return x + tf.ones((3,), x.dtype)"), ""),
    (TF + layer("return tf.cast(x, tf.float32) + tf.ones((3,))"), ""),
    (MS + "@ms.jit\ndef f(x):\n    return x + 1\n", "H407"),
    (TF + "@tf.function(input_signature=[])\ndef f(x):\n    return x + 1\n", ""),
    (TF + jitted("pass"), ""),
]


@pytest.mark.parametrize(("text", "expected"), HAZARDS, ids=range(len(HAZARDS)))
def test_hazard(text, expected):
    assert hazards(text) == expected.split(), text


@pytest.mark.parametrize("code", [code for code in RULES if RULES[code].before and code[0] != "M"])
def test_a_rules_before_shows_it_and_its_after_does_not(cli, code):
    before, after = re.findall(r"```python\n(.*?)```", cli("rule", code).out.decode(), re.DOTALL)
    assert code in [one.code for one in findings.check(before, "before.py", asked={code})]
    assert code not in [one.code for one in findings.check(after, "after.py", asked={code})]


def test_the_docs_are_what_rule_prints(cli):
    assert set(RULES) == set(codes.TITLES)
    page = (ROOT / "docs" / "codes.md").read_bytes()
    assert cli("rule", "--all").out == page, "run `transpile rule --all > docs/codes.md`"


def test_listing_rules_and_an_unknown_one(cli):
    assert b"L106  Loop over layers" in cli("rule").out
    done = cli("rule", "L10")
    assert done.status == 2 and "no rule has the code `L10`" in done.err


def test_the_pre_commit_hooks_run(cli, project):
    hooks = (ROOT / ".pre-commit-hooks.yaml").read_text()
    check, rewrite = (shlex.split(one)[1:] for one in re.findall(r"entry: (.*)", hooks))
    project({"a.py": LOOP})
    assert [cli(*one, "a.py").status for one in (check, rewrite, check)] == [1, 0, 0]
    project({"lite.cfg": "[acl_init_options]\nge.determinstic=1\n", "setup.cfg": "[flake8]\nx=1\n"})
    assert re.search(re.search(r"files: (.*)", hooks)[1], "lite.cfg")
    assert [cli(*check, name).status for name in ("lite.cfg", "setup.cfg")] == [1, 0]
