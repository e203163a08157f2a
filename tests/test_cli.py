"""The `transpile` command."""

import codecs
import textwrap

import pytest

from tests.oracle import assert_same, load

BEFORE = '''
LIMIT   =   3  # odd spacing stays
TEXT = """a
   b\f c"""


def untouched( a,b ):
    return a+b


'''

FUNCTION = '''\
def f(xs, w):
    """The docstring."""
    # A comment before the loop.
    out = []
    for x in xs:
        # A comment in the loop.
        out.append($tanh(x * w))  # A trailing comment.
    return $stack(out)
'''

AFTER = """

# The last lines.
NAMES = [ 'a',"b" ]
"""

PROGRAM = BEFORE + FUNCTION + AFTER


@pytest.fixture
def file(kit):
    path = kit.folder / "model.py"
    path.write_text(kit.source(PROGRAM))
    return path


def assert_runs(kit, code):
    """The code is a module whose `f` is a graph, and equals the original."""
    f, args = load(code, kit.folder).f, (kit.normal(4, 3), kit.normal(3))
    assert_same(f(*args), kit.load(FUNCTION).f(*args))
    kit.assert_compiled(f)


def test_code_goes_to_stdout_and_the_report_to_stderr(kit, cli, file):
    done = cli(file)
    line = file.read_text().split("\n").index("    for x in xs:") + 1
    assert done.status == 0
    assert done.err.startswith(f"{file}:{line}:5: L101 ")
    assert file.read_text() == kit.source(PROGRAM)
    assert_runs(kit, done.out.decode())


def test_text_outside_the_function_is_unchanged(kit, cli, file):
    code = cli(file).out.decode()
    assert "for x in xs:" not in code
    assert code.startswith(kit.source("")) and BEFORE in code and code.endswith(AFTER)


def test_comments_and_the_docstring_survive(kit, cli, file):
    code = cli(file).out.decode()
    for comment in ("# A comment before the loop.", "# A comment in the loop.", "# A trailing"):
        assert code.count(comment) == 1
    assert load(code, kit.folder).f.__doc__ == "The docstring."


def test_in_place_and_then_nothing_more_changes(cli, file):
    code = cli(file).out
    file.chmod(0o755)
    assert cli(file, "--in-place")[:2] == (0, b"")
    assert file.read_bytes() == code and file.stat().st_mode & 0o777 == 0o755
    assert cli(file)[:2] == (0, code)
    assert cli(file, "--diff")[:2] == (0, b"")


def test_output_file(kit, cli, file):
    target = kit.folder / "out.py"
    assert cli(file, "-o", target)[:2] == (0, b"")
    assert target.read_bytes() == cli(file).out != file.read_bytes()


def test_diff(kit, cli, file):
    done = cli(file, "--diff")
    assert done.status == 1
    assert done.out.startswith(f"--- {file}\n".encode()) and b"\n-    for x in xs:\n" in done.out
    assert file.read_text() == kit.source(PROGRAM)


@pytest.mark.parametrize("name", ["f", "Net.method"])
def test_function_option(kit, cli, file, name):
    method = "class Net:\n    def method(self, ys):\n        return [$tanh(y) for y in ys]\n"
    file.write_text(kit.source(FUNCTION + "\n\n" + method))
    code = cli(file, "--function", name).out.decode()
    assert (kit.spell(FUNCTION) in code) == (name != "f")
    assert (kit.spell(method) in code) == (name == "f")


def test_framework_option_for_code_without_imports(kit, cli, file):
    text = "def f(xs, w):\n    return [x * w + 1.0 for x in xs]\n"
    file.write_text(text)
    assert cli(file).out.decode() == text
    f = load(cli(file, "--framework", kit.framework).out.decode(), kit.folder).f
    args = kit.normal(4, 3), kit.normal(3)
    assert_same(f(*args), kit.load(text).f(*args))
    kit.assert_compiled(f)


def test_existing_jit_keeps_its_options(kit, cli, file):
    decorator = kit.pick('@ms.jit(jit_level="O0")\n', "@tf.function(reduce_retracing=True)\n")
    file.write_text(kit.source(decorator + FUNCTION))
    code = cli(file).out.decode()
    assert decorator + "def f(" in code and code.count("@") == 1 and "for x in xs:" not in code
    args = kit.normal(4, 3), kit.normal(3)
    assert_same(load(code, kit.folder).f(*args), kit.load(FUNCTION).f(*args))
    file.write_text(code)
    assert cli(file).out.decode() == code


def test_crlf(kit, cli, file):
    code = cli(file).out
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert cli(file).out == code.replace(b"\n", b"\r\n") != file.read_bytes()


def test_byte_order_mark(kit, cli, file):
    code = cli(file).out
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes())
    assert cli(file).out == codecs.BOM_UTF8 + code != file.read_bytes()


def test_gbk_cookie(kit, cli, file):
    text = "# coding: gbk\n" + kit.source(PROGRAM).replace("A comment in", "循环 in")
    file.write_bytes(text.encode("gbk"))
    assert cli(file, "--in-place").status == 0
    cookie, code = file.read_bytes().decode("gbk").split("\n", 1)
    assert cookie == "# coding: gbk" and "# 循环 in the loop." in code
    assert_runs(kit, code)


def test_tabs(kit, cli, file):
    file.write_text(kit.source(FUNCTION).replace("    ", "\t"))
    code = cli(file).out.decode()
    assert "\n " not in code and "\n\t" in code
    assert_runs(kit, code)


def test_no_newline_at_the_end(kit, cli, file):
    file.write_text(kit.source(FUNCTION).rstrip())
    assert b"\\ No newline at end of file\n" in cli(file, "--diff").out
    assert_runs(kit, cli(file).out.decode())


def test_no_framework_is_imported_and_no_user_code_runs(kit, python, file):
    file.write_text(kit.source(PROGRAM + "open('ran', 'w').close()\n"))
    script = """
        import sys
        from transpile.cli import main

        assert main(["model.py"]) == 0
        assert not {"mindspore", "tensorflow", "keras", "model"} & set(sys.modules)
    """
    done = python("-c", textwrap.dedent(script))
    assert done.returncode == 0 and "L101" in done.stderr, done.stderr
    assert not (kit.folder / "ran").exists()


@pytest.mark.parametrize("text", ["", "def f(xs):\n    return [x + 1 for x in xs]\n"])
def test_file_with_nothing_to_rewrite(cli, tmp_path, text):
    (tmp_path / "plain.py").write_text(text)
    done = cli(tmp_path / "plain.py")
    assert done[:2] == (0, text.encode()) and "nothing to rewrite" in done.err


@pytest.mark.parametrize(
    ("contents", "arguments", "message"),
    [
        (b"", ["missing.py"], "missing.py: can't read it"),
        (b"", ["."], "name a Python file"),
        (b"x = 1\ndef f(:\n", ["model.py", "--in-place"], "model.py:2: syntax error"),
        (b"x = 1\ny = 2\nz = '\xff'\n", ["model.py"], "model.py:3: can't decode"),
        (b"x = 1\0\n", ["model.py"], "syntax error"),
        (b"def step(): ...\n", ["model.py", "--function", "stpe"], "did you mean 'step'"),
        (b"x = 1\n", ["model.py", "-o", "nowhere/out.py"], "can't write"),
    ],
)
def test_error_names_the_cause_and_the_fix(
    cli, tmp_path, monkeypatch, contents, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_bytes(contents)
    done = cli(*arguments)
    assert done[:2] == (2, b"")
    assert "error: " in done.err and message in done.err and "help: " in done.err
    assert (tmp_path / "model.py").read_bytes() == contents


@pytest.mark.parametrize(
    "arguments", [[], ["a.py", "--in-place", "--diff"], ["a.py", "--framework", "torch"]]
)
def test_wrong_usage(cli, arguments):
    done = cli(*arguments)
    assert done.status == 2 and "usage:" in done.err


def test_exit_status_of_the_process(python):
    done = python("-m", "transpile", "missing.py")
    assert done.returncode == 2 and "missing.py" in done.stderr and "Traceback" not in done.stderr


def test_profile_gets_the_rest_of_the_arguments(python, tmp_path):
    (tmp_path / "script.py").write_text("import sys\nprint(sys.argv[1:])\n")
    done = python("-m", "transpile", "profile", "script.py", "--diff", "x")
    assert done.returncode == 0 and "['--diff', 'x']" in done.stdout, done.stderr
