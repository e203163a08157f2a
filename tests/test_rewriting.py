"""Rewriting a project: folders, standard input, exact splicing, other modules, and the limits."""

import io
import os
import sys
import textwrap

import pytest

from bench import corpus
from tests.oracle import assert_same, load
from transpile import TranspileError, transpile_source
from transpile.cli import documents
from transpile.frontend import limits, parsing

LOOP = """\
def f(xs, w):
    out = []
    for x in xs:
        out.append($tanh(x * w))
    return $stack(out)
"""


def rewritten(kit, text, *args):
    """The new text, once it is seen to be a fixed point whose `f` is a graph that equals eager."""
    source, args = kit.source(text), args or (kit.normal(4, 3), kit.normal(3))
    code = transpile_source(source).code
    assert transpile_source(code).code == code != source
    f = load(code, kit.folder).f
    assert_same(f(*args), load(source, kit.folder).f(*args))
    kit.assert_compiled(f)
    return code


SPELLED = """\
def f( xs,w ):   # the header
    scale  =  ( 1e-1 *   # first half
                2 )
    a, b = w*2,w*3
    unused = 0


    if len(xs)>9 :  # never
        raise ValueError
    elif xs is not None :
        w  =  w+0x0
        out = []
        for x in xs:  # each row
            # above
            y = $tanh( x*w,   # inside
                     )
            out.append(y * scale)  # beside
            # below
        w  =  w+0X0 ; w=w*1
    else :
        raise ValueError( 'no'
            'rows' )
    result  =  $stack( out )+a+b
    last  =  result
    return last   # the end
"""


def test_only_the_rewritten_statements_change(kit):
    code = rewritten(kit, SPELLED)
    lines = kit.spell(SPELLED).splitlines()
    lost = [line.strip() for line in lines if line not in code.splitlines()]
    assert lost == [
        # MindSpore would multiply in float32, and TensorFlow has no `len` in a graph.
        *kit.pick(["scale  =  ( 1e-1 *   # first half", "2 )"], ["if len(xs)>9 :  # never"]),
        "out = []",
        "for x in xs:  # each row",
        "out.append(y * scale)  # beside",
        "# below",
    ]
    for comment in ("first half", "never", "each row", "above", "inside", "beside", "below"):
        assert code.count(f"# {comment}") == 1
    assert "unused = 0\n\n\n    if" in code


@pytest.mark.parametrize(
    "body",
    [
        "out = []; k = 2.0\n    for x in xs: out.append($tanh(x * k))\n    return $stack(out)",
        "if xs is None: return w\n    elif w is not None: return [$tanh(x) for x in xs]",
        "for x in xs:\n        s = '''a\n    b'''; w = $tanh(w + x) * len(s)\n    return w",
        "for x in xs:\n        w = $tanh(w + x) \\\n  * 2.0\n\f    return w",
        "结果 = '一二' and [$tanh(行) for 行 in xs]  # 注释\n    return 结果",
    ],
)
def test_awkward_layouts(tf_kit, body):
    rewritten(tf_kit, f"def f(xs, w):\n    {body}\n")


def test_tensorflow_keeps_syntax_that_its_graphs_take(tf_kit):
    code = rewritten(
        tf_kit, LOOP.replace("    out =", "    w: tf.Tensor = w\n    w += 1\n    out =")
    )
    assert "    w: tf.Tensor = w\n    w += 1\n" in code


def test_mixed_line_endings_stay(tf_kit):
    head, tail = "import tensorflow as tf\r\n\n", "\rX = 1\r\nY = 2\n"
    code = transpile_source(head + tf_kit.spell(LOOP) + tail).code
    assert code.startswith(head[:-1]) and code.endswith(tail) and "rt.map" in code


def test_both_frameworks_in_one_module(ms_kit, tf_kit):
    source = ms_kit.source(LOOP) + tf_kit.source(LOOP.replace("def f", "def g"))
    module = load(transpile_source(source).code, ms_kit.folder)
    for kit, f in ((ms_kit, module.f), (tf_kit, module.g)):
        args = kit.normal(4, 3), kit.normal(3)
        assert_same(f(*args), kit.load(LOOP).f(*args))
        kit.assert_compiled(f)


@pytest.mark.parametrize(
    ("parameter", "test"),
    [("w", "not sys.dont_write_bytecode or sys.maxsize"), ("w: $Tensor", "w is not None")],
)
def test_a_condition_that_the_source_does_not_settle_stays(kit, parameter, test):
    text = f"import sys\ndef f(xs, {parameter}):\n    if {test}:\n        xs = xs * 2.0\n"
    code = transpile_source(kit.source(text + "    return [$tanh(x) for x in xs]\n")).code
    assert f"    if {test}:\n" in code and "rt.map" in code


def test_a_dropped_result_is_an_effect(tf_kit):
    text = """
        def f(xs, seen):
            xs = $stack([$tanh(x) for x in xs])
            for k, x in enumerate(xs):
                if $sum(x) > 0:
                    seen.add(k)
            return xs
    """
    result = transpile_source(tf_kit.source(text))
    assert result.code == tf_kit.source(text) and "`seen.add`" in result.notes[0]


def test_what_a_call_gives_may_be_a_tuple(ms_kit):
    text = """
        def f(xs, w):
            return ops.stack([ops.tanh(part) for part in ops.coalesce_parts(xs)])
    """
    code = transpile_source(ms_kit.source(text)).code
    assert "rt.map(" in code and "vmap" not in code


def test_a_callee_that_mindspore_would_update_in_place_is_not_compiled(ms_kit):
    callee = "def bump(v):\n    v += 1.0\n    return v\n"
    source = ms_kit.source(callee + LOOP.replace("$stack(out)", "$stack(out) + bump(w) + w"))
    result = transpile_source(source)
    assert result.code == source and "it changes `v`" in result.notes[0]
    rewritten(
        ms_kit,
        callee.replace("    v +=", "    v = v * 2.0\n    v +=") + LOOP.replace("* w", "* bump(w)"),
    )


@pytest.mark.parametrize("limit", [3, 2.5, 0, "tensor"])
def test_a_count_is_compared_with_a_limit_of_unknown_kind(kit, limit):
    text = """
        def f(x, limit):
            steps = 0
            while steps < limit and $sum(x * x) > 1e-6:
                x = $tanh(x) * 0.5
                steps += 1
            return x
    """
    rewritten(kit, text, kit.normal(3), kit.tensor(2.5) if limit == "tensor" else limit)


def test_a_subclass_that_overrides_a_callee_runs_eagerly(kit):
    text = """
        LOG = []

        class Base:
            def step(self, x):
                return self.inner(x)

            def inner(self, x):
                return x

            def f(self, xs):
                return $stack([$tanh(self.step(x)) for x in xs])

        class Same(Base):
            def other(self): ...

        class Child(Base):
            def inner(self, x):
                LOG.append(1)
                return x
    """
    module, xs = kit.emit(text), kit.normal(4, 3)
    expected = module.Same().f(xs)
    kit.assert_compiled(module.Base.f)
    with kit.fallbacks() as messages:
        for _ in range(2):
            assert_same(module.Child().f(xs), expected)
    assert len(module.LOG) == 8 and "wasn't analysed" in messages[0]


PACKAGE = {
    "pkg/__init__.py": "from .blocks import Base\n",
    "pkg/backend.py": "",
    "pkg/settings.py": """
        from dataclasses import dataclass

        @dataclass
        class Config:
            steps: int
    """,
    "pkg/blocks.py": """
        from .backend import *
        from pkg import settings

        class Base:
            def __init__(self, config: "settings.Config"):
                self.config = config

            def squash(self, x):
                return $tanh(x)
    """,
    "pkg/model.py": """
        import pkg
        from . import blocks

        class Net(pkg.Base):
            def f(self, x):
                for i in range(5):
                    x = self.squash(x) * (i / self.config.steps)
                return x
    """,
}


def test_facts_come_from_the_projects_other_modules(kit, cli, project, monkeypatch):
    name = f"pkg_{kit.framework}"
    files = {**PACKAGE, "pkg/backend.py": kit.source("")}
    folder = project(
        {k.replace("pkg", name): kit.spell(v.replace("pkg", name)) for k, v in files.items()}
    )
    done = cli(name, "--in-place")
    assert "model.py:7:9: L102" in done.err and "1 file rewritten, 4 unchanged" in done.err
    assert cli(name, "--diff")[:2] == (0, b"")
    monkeypatch.syspath_prepend(folder)
    package = __import__(f"{name}.model")
    net, x = package.model.Net(package.settings.Config(3)), kit.normal(3)
    eager = kit.load(
        "def f(x):\n    for i in range(5):\n        x = $tanh(x) * (i / 3)\n    return x"
    )
    assert_same(net.f(x), eager.f(x))
    kit.assert_compiled(net.f)


def test_an_effect_in_another_module_is_found_and_placed(tf_kit, cli, project):
    helper = "import pkg.model\n\ndef note(x):\n    print(x)\n    return x\n"
    model = "from pkg.log import note\n" + LOOP.replace("return $stack(out)", "return note(out)")
    project({"src/pkg/log.py": helper, "src/pkg/model.py": tf_kit.source(model)})
    done = cli("src/pkg/model.py")
    assert b"rt.map(" in done.out and b"@rt.jit" not in done.out
    assert f"{os.path.join('src', 'pkg', 'log.py')}:4: F301 `f` isn't jitted: `print`" in done.err


def test_folder_in_place_leaves_bad_files_whole_and_goes_on(tf_kit, cli, project):
    good, bad = tf_kit.source(LOOP), tf_kit.source(LOOP) + "def g(:\n"
    folder = project({"a/bad.py": bad, "a/good.py": good, "a/plain.py": "x=1", "real.txt": good})
    (folder / "a" / "link.py").symlink_to(folder / "real.txt")
    done = cli("a", "--in-place")
    assert done.status == 2 and "bad.py:9: syntax error" in done.err
    assert "2 files rewritten, 1 unchanged, 1 failed" in done.err
    assert (folder / "a/bad.py").read_text() == bad and (folder / "a/link.py").is_symlink()
    assert (folder / "real.txt").read_text() == (folder / "a/good.py").read_text() != good
    assert sorted(os.listdir(folder / "a")) == ["bad.py", "good.py", "link.py", "plain.py"]


def test_output_folder_and_diff_agree(tf_kit, cli, project):
    source = tf_kit.source(LOOP)
    folder = project({"a/b/one.py": source.rstrip(), "a/two.py": source, "a/plain.py": "x=1\r"})
    done = cli("a", "--diff")
    assert done.status == 1 and cli("a", "-o", "out").status == 0
    expected = {**corpus.patched(done.out), folder / "a/plain.py": b"x=1\r"}
    assert len(expected) == 3
    for path, contents in expected.items():
        assert (folder / "out" / path.resolve().relative_to(folder / "a")).read_bytes() == contents
    project({"c/two.py": source})
    assert "would both be written" in cli("a", "c", "-o", "out").err


def test_standard_input(tf_kit, cli, project, monkeypatch):
    def piped(text, *arguments):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return cli(*arguments)

    project({"a.py": (source := tf_kit.source(LOOP))})
    assert piped(source, "-").out == cli("a.py").out != source.encode()
    assert piped("x  = 1", "-")[:2] == (0, b"x  = 1")
    assert piped(source, "check", "--stdin-filename", "b.py").out.startswith(b"b.py:6:5: L101")
    assert piped(source, "-", "--in-place").status == 2


def test_a_file_that_changes_meanwhile_is_not_overwritten(tmp_path):
    (path := tmp_path / "a.py").write_bytes(b"new")
    with pytest.raises(TranspileError, match="changed while"):
        documents.write(path, b"ours", expected=b"old")
    assert path.read_bytes() == b"new"


def test_an_escape_that_the_encoding_lacks_stays_one(tf_kit, cli, project):
    text = "# coding: gbk\n" + tf_kit.source(LOOP.replace("* w", "* len('\\U0001f600中')"))
    project({"a.py": text.encode("gbk")})
    assert "\\U0001f600中".encode("gbk") in (out := cli("a.py").out) and b"rt.map" in out


def nested_loops(depth):
    loops = "".join(f"{'    ' * k}for x{k} in xs:\n" for k in range(1, depth + 1))
    return f"{loops}{'    ' * depth}    w = tf.tanh(w)\n"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (nested_loops(limits.DEEPEST_LOOPS + 1), "its loops nest more than"),
        (nested_loops(1) + "    w = w" + " + w" * 500 + "\n", "nests more than"),
        (nested_loops(1) + "    w = tf.tanh(w)\n" * 5000, "syntax nodes"),
        (nested_loops(1) * (limits.MOST_SITES + 1), "sites"),
    ],
    ids=["loops", "depth", "size", "sites"],
)
def test_a_function_beyond_the_limits_is_left_and_the_rest_go_on(tf_kit, body, cause):
    large = f"def g(xs, w):\n{body}    return w\n"
    result = transpile_source(tf_kit.source(large + LOOP))
    assert large in result.code and "rt.map" in result.code
    assert "F306" in result.notes[0] and cause in result.notes[0]


def test_a_file_beyond_the_limits_is_refused(cli, project):
    project(
        {"large.py": b"#" * (parsing.LARGEST_FILE + 1), "deep.py": "x = " + "-" * 100_000 + "1"}
    )
    done = cli("check")
    assert done.status == 2 and "larger than 16 MiB" in done.err and "nests too deep" in done.err


def test_a_chain_of_callees_is_analysed_once_each(tf_kit):
    """Each level calls the next twice, so effects that were copied would number 2**22."""
    chain = "".join(f"def g{k}(x):\n    return g{k + 1}(g{k + 1}(x))\n" for k in range(22))
    text = chain + "def g22(x):\n    return tf.tanh(x)\n" + LOOP.replace("$tanh", "g0")
    assert [site.code for site in transpile_source(tf_kit.source(text)).sites] == ["L101"]


STANDALONE = LOOP + textwrap.dedent("""
    def g(xs, h):
        for x in xs:
            h = $tanh(h + x)
            if $sum(h) > 0:
                h = h * 0.5
        return h
""")
ALONE = """
import sys, warnings
import numpy as np

sys.modules["transpile"] = None
import eager, ours

warnings.filterwarnings("error", ".*runs eagerly")
xs, w = (eager.$tensor(np.random.rand(*size).astype("float32")) for size in ((4, 3), (3,)))
for name in "fg":
    f = getattr(ours, name)
    np.testing.assert_allclose(f(xs, w).numpy(), getattr(eager, name)(xs, w).numpy(), 1e-4)
    assert tuple(f.cache_info()) == (0, 1, 0)
"""


def test_standalone_needs_only_the_framework(kit, cli, project, python):
    folder = project({"eager.py": kit.source(STANDALONE), "run.py": kit.spell(ALONE)})
    assert cli("eager.py", "--standalone", "--function", "f", "-o", "ours.py").status == 0
    first = (folder / "ours.py").read_text()
    assert "def batched_map(" in first and "def repeat(" not in first and "def select(" not in first
    assert cli("ours.py", "--in-place").status == 0  # `g` now needs more of them
    assert cli("eager.py", "--standalone").out == (folder / "ours.py").read_bytes()
    assert cli("ours.py", "--standalone", "--diff")[:2] == cli("ours.py", "--diff")[:2] == (0, b"")
    done = python("run.py")
    assert done.returncode == 0, done.stderr


def test_standalone_refuses_a_file_that_uses_the_decorator():
    with pytest.raises(TranspileError, match="can't stand alone"):
        transpile_source("from transpile import auto_graph\n", standalone=True)


def test_our_conversion_of_a_tree_is_gasts():
    import ast

    import gast

    text = (corpus.ROOT / "transpile" / "source" / "standalone.py").read_text()
    text += "try: f(*a, **k)\nexcept E as e: del x[1:]\nasync def f(a: int = 1, /, *, b): {**b}\n"
    assert gast.dump(parsing.adopt(ast.parse(text))) == gast.dump(gast.parse(text))


def test_the_corpus_run_passes_the_examples(tmp_path):
    row = corpus.measure("examples", corpus.ROOT / "examples", corpus.Command(tmp_path))
    assert (row.rewritten, row.faults) == (6, [])


def test_an_f_string_keeps_its_text_around_a_rewritten_part(kit, capsys):
    text = """
        def f(xs, label):
            out = $stack([$tanh(x) for x in xs])
            print(f"{label!r:>6} {(label := label + 'b')}")
            return out
    """
    for module in (kit.emit(text), kit.load(text)):
        module.f(kit.tensor([[1.0], [2.0]]), "a")
    assert capsys.readouterr().out == "   'a' ab\n" * 2
