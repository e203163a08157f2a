"""`transpile check model.cfg`."""

import json
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import lite_parsers
from tests.conftest import ROOT
from transpile.check import codes, configurations
from transpile.export.lite import checker
from transpile.export.lite.reading import Reading

INIT, BUILD, CONTEXT = "[acl_init_options]\n", "[acl_build_options]\n", "[ascend_context]\n"
SESSION, GRAPH = "[ge_session_options]\n", "[ge_graph_options]\n"
ND, NODE = BUILD + "input_format=ND\n", GRAPH + "ge.dynamicNodeType=1\n"
MIXED = INIT + "ge.exec.precision_mode=allow_mix_precision\n"
TYPO = INIT + "ge.determinstic=1\n"


def check(text):
    raw = text if isinstance(text, bytes) else text.encode()
    return configurations.check(raw, "model.cfg", codes.DEFAULT)


@pytest.mark.parametrize(
    "text",
    [
        BUILD
        + 'input_format = "ND"\r\ninput_shape="b:1,-1; a:;c:0:-1"\r\nge.dynamicDims="1,2;3,4;"',
        BUILD
        + "input_shape=x:1~8,-1\n\n"
        + INIT
        + "ge.exec.atomicCleanPolicy=1\n"
        + BUILD
        + "log=info",
        CONTEXT + "input_shape=a:[-1,3,8,8];b:[2];c:[-1,9]\ndynamic_dims=[1~4],[8];;[1~4],[8]\n",
        CONTEXT + 'aoe_mode="subgraph tuning, operator tuning"\nprecision_mode=enforce_fp32\n',
        CONTEXT
        + "provider=ge\n  # why\n\tplugin_custom_ops\t=\tAll\n[graph_kernel_param]\nany=1\n",
        SESSION + 'ge.event=notify\nge.event=notify\nge.exec.profilingOptions={"output":"a=b"}\n',
        "\ufeff# a comment hides the mark\n" + GRAPH + "ge.inputShape=tokens:1,8;mask:8\n",
        "[common_quant_param]\nbit_num=8\n[registry]\ndisable_fusion=off\n[micro_param]\ntarget=x86",
        "[model_param]\nmodelFile=a.onnx\n[model_param]\nmodelFile=b.onnx\n",
        '[execution_plan]\nconv="data_type:float16"\n[model_file]\nmindir_path=a.mindir\n',
        "device0=cpu\n[aoe_global_options]\njob_type=2\n[SplitGraph]\nsplit_node_name=[[a],[b]]\n",
        "# 精度\n".encode("gbk") + MIXED.encode(),
    ],
)
def test_what_lite_takes_passes(text):
    assert check(text) == []


CASES = [
    ("\ufeff" + MIXED, "M501 1 converter stops at the byte order mark"),
    ("\ufeff" + NODE, "M501 1 runtime misses this section"),
    (MIXED.encode("utf-16"), "M501 1 can't read UTF-16"),
    (MIXED.replace("\n", "\r"), "M501 1 carriage return alone"),
    (INIT + "ge.deterministic=1  # a=b", "M501 2 comment for part of the value"),
    (INIT + 'ge.deterministic="1" ; slow', "M501 2 comment for part of the value"),
    ("[ge_graph_options] # ours\nge.dynamicNodeType=1", "M501 1 comment for part of the header"),
    ("[ acl_init_options ]\nge.deterministic=1", "M501 1 write `[acl_init_options]`"),
    (INIT + "  # indented", "M501 2 doesn't take this for a comment"),
    (SESSION + ";ge.externalWeight=1", "M501 2 takes this comment for an option"),
    (SESSION + 'ge.externalWeight="1"', "M501 2 runtime doesn't remove quotes"),
    (CONTEXT + 'provider=ge\nplugin_custom_ops="All"', "M501 3 runtime doesn't remove quotes"),
    (INIT + "ge.deterministic='1'", "M501 2 doesn't remove these quotes"),
    (INIT + "ge.deterministic=“1”", "M501 2 doesn't remove these quotes"),
    (INIT + "ge.deterministic\t= 1", "M501 2 doesn't trim the tab"),
    (SESSION + "ge.externalWeight=\u00a01", "M501 2 unusual space"),
    (SESSION + "ge.externalWeight: 1", "M501 2 passes over a line with no `=`"),
    (INIT + "ge.debugDir=a=b", "M501 2 stops at a second `=`"),
    (GRAPH + "ge.inputShape=", "M501 2 passes the empty value on"),
    (INIT + "ge.debugDir=", "M501 2 stops at an empty value"),
    (INIT + "ge.deterministic=1\n" * 10_000, "M501 1 at most 10,000 lines"),
    (INIT + "ge.deterministic=1\nge.deterministic=0", "M502 3 converter keeps only the last"),
    (SESSION + "ge.event=a\nge.event=b", "M502 3 runtime keeps only the first"),
    (CONTEXT + "op_attrs=A:b:1\nop_attrs=A:c:1", "M502 3 on one line, with `;`"),
    (NODE + GRAPH + "ge.graph_key=a", "M502 3 ignores a second [ge_graph_options]"),
    (TYPO, "M503 2 did you mean `ge.deterministic`?"),
    (CONTEXT + "op-attrs=A:b:c", "M503 2 did you mean `op_attrs`?"),
    (BUILD + "ge.formatmode=1", "M503 2 `ge.exec.formatMode`, in [ge_session_options]"),
    ("[common_quant_param]\nbits_num=8", "M503 2 did you mean `bit_num`?"),
    ("[ge_sesion_options]\nge.event=a", "M503 1 did you mean [ge_session_options]?"),
    (MIXED + "[]\na=1", "M503 3 unknown section []"),
    (BUILD + "ge.exec.atomicCleanPolicy=1", "M504 2 move it to [acl_init_options]"),
    (GRAPH + "ge.exec.staticMemoryPolicy=2", "M504 2 move it to [ge_session_options]"),
    (GRAPH + "input_shape=x:1", "M504 2 here it is called `ge.inputShape`"),
    ("ge.externalWeight=1\n", "M504 1 in no section"),
    (SESSION + "ge.exec.formatMode=ND", "M505 2 use one of 0, 1"),
    (INIT + "ge.exec.precision_mode=FORCE_FP16", "M505 2 did you mean `force_fp16`?"),
    (CONTEXT + "plugin_custom_ops=FFN,Flash_Attention", "M505 2 did you mean `FlashAttention`?"),
    (CONTEXT + "provider=GE", "M505 2 did you mean `ge`?"),
    (CONTEXT + "op_attrs=FlashAttention:BSH", "M505 2 isn't `Operator:attribute:value`"),
    (GRAPH + "ge.graph_key=model.v1", "M505 2 up to 128 letters"),
    (GRAPH + "ge.inputShape=a:1;b:", "M505 2 no empty shape"),
    (GRAPH + "ge.inputShape=a:1;", "M505 2 no `;` at the end"),
    (BUILD + "input_shape=a:[1,2]", "M505 2 '[1' in the shape of `a`"),
    (ND + "input_shape=a:-1\nge.dynamicDims=1;0", "M505 4 '0' in a bucket"),
    (
        NODE + "ge.inputShape=b:-1,-1;B:-1;a:2\nge.dynamicDims=1,2,3;4,5,6",
        "M506 3 `ge.inputShape=B:-1;a:2;b:-1,-1` and `ge.dynamicDims=3,1,2;6,4,5`",
    ),
    (ND + "input_shape=a:-1,-1\nge.dynamicDims=1,1;2", "M507 4 bucket 2 needs a size for each -1"),
    (ND + "input_shape=a:-1\nge.dynamicDims=4", "M507 4 at least two buckets"),
    (ND + "input_shape=a:-1\nge.dynamicDims=4;8;4", "M507 4 bucket 4 is listed twice"),
    (ND + "input_shape=a:-1,1~2\nge.dynamicDims=4;8", "M507 4 can't go with a range"),
    (ND + "ge.dynamicDims=4;8", "M507 3 needs `input_shape`"),
    (BUILD + "input_shape=a:-1\nge.dynamicDims=4;8", "M507 3 needs `input_format=ND`"),
    (GRAPH + "ge.inputShape=a:-1\nge.dynamicDims=4;8", "M507 3 needs `ge.dynamicNodeType=1`"),
    (NODE + "ge.dynamicDims=4;8", "M507 3 needs `ge.inputShape`"),
    (NODE + "ge.inputShape=a:4\nge.dynamicDims=4;8", "M507 4 has 1 for 0"),
    (CONTEXT + "input_shape=a:[-1];b:[-1]\ndynamic_dims=[1],[2]", "M507 3 has 1 for 2"),
    (CONTEXT + "input_shape=a:[1,-1,-1,3]\ndynamic_dims=[1],[2]", "M507 3 the buckets of `a`"),
    (MIXED + "ge.exec.modify_mixlist=~/list.json", "M508 3 with no `~` or variable"),
    (MIXED + "ge.exec.modify_mixlist=.", "M508 3 no readable file `.`"),
    (MIXED + BUILD + "ge.exec.precision_mode_v2=fp16", "M509 4 can't be used together"),
    (MIXED + BUILD + "ge.exec.modify_mixlist=list.json", "M509 4 in the same section"),
    (
        INIT + "ge.exec.precision_mode=mixed\nge.exec.modify_mixlist=list.json",
        "M505 2 can't be 'mixed'",
    ),
]


@pytest.mark.parametrize(("text", "expected"), CASES, ids=[one[1] for one in CASES])
def test_one_fault_gives_one_finding(project, text, expected):
    project({"list.json": "{}"})
    code, line, words = expected.split(" ", 2)
    (one,) = check(text)
    assert (one.code, one.line) == (code, int(line)) and words in f"{one.message}\n{one.fix}"


def test_a_misread_line_is_still_judged_as_it_was_meant():
    text = "\ufeff[ge_graph_option]\r\nge.inputShape = 'b:-1;a:-1'  # ours\r\nge.externalWeight: 1"
    assert {one.code for one in check(text)} == {"M501", "M503", "M504", "M506"}


@pytest.mark.parametrize(
    ("key", "contents", "message"),
    [
        ("ge.exec.modify_mixlist", '\ufeff{"white-list": {"to-remove": ["Conv2D"]}}', ""),
        ("ge.exec.modify_mixlist", '{\n"black-list": {} // why\n}', "isn't JSON (line 2:"),
        ("ge.exec.modify_mixlist", '{"blacklist": {}}', "did you mean `black-list`?"),
        ("ge.exec.modify_mixlist", '{"black-list": {"to-add": "Exp"}}', "isn't a list of names"),
        ("ge.exec.modify_mixlist", "[" * 100_000, "isn't JSON"),
        ("ge.exec.modify_mixlist", "{}".encode("utf-16"), "save it as UTF-8"),
        ("ge.fusionSwitchFile", '{"Switch": {"UBFusion": {"ALL": "off"}}}', ""),
        ("ge.fusionSwitchFile", '{"UBFusion": {"ALL": "off"}}', "use one of Switch"),
        ("ge.fusionSwitchFile", '{"Switch": {"UBFusion": {"ALL": false}}}', "use one of on, off"),
        ("ge.exec.op_precision_mode", "# why\r\n[ByNodeName]\r\na = high_precision\r\n", ""),
        ("ge.exec.op_precision_mode", "[ByOpName]\na=keep_fp16", "line 1: a section can't be"),
        ("ge.exec.op_precision_mode", "\nGelu=keep_fp16 # why", "line 2: the mode of `Gelu`"),
        ("ge.exec.op_precision_mode", "\ufeff[ByNodeName]\n", "byte order mark"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_side_files(project, key, contents, message):
    project({"side": contents})
    found = check(f"{SESSION}ge.exec.precision_mode=allow_mix_precision\n{key}=side\n")
    assert [one.code for one in found] == ["M508"] * bool(message)
    assert message in "".join(one.message + one.fix for one in found)


@pytest.mark.parametrize("path", ["list.json", "./configs/list.json", "net/configs/list.json"])
def test_a_side_file_is_found_from_each_likely_folder(cli, project, path):
    text = f"{MIXED}ge.exec.modify_mixlist={path}\n"
    project({"net/configs/a.ini": text, "net/configs/list.json": "{}"})
    assert cli("check") == (0, b"", "No findings in 1 file.\n")


BLANKS = st.sampled_from([""] * 12 + [" "] * 4 + ["\t", "\u3000"])
QUOTES = st.sampled_from([""] * 8 + ['"', '"', "'"])
ENDS = st.sampled_from(
    [""] * 20 + [" # why", " ; why", "\n", "\n# a=b", "\n # a=b", "\n;c", "\n\t"]
)


@settings(database=None, deadline=None, derandomize=True, max_examples=400)
@given(st.sampled_from(["acl_init_options", "ge_session_options"]), st.data())
def test_a_finding_comes_exactly_when_lite_would_misread(section, data):
    def draw(*choices):
        return data.draw(st.sampled_from(choices) if len(choices) > 1 else choices[0])

    meant = {"ge.deterministic": "1", "ge.opDebugLevel": "3"}
    lines = [f"{draw(BLANKS)}[{section}]{draw(BLANKS)}{draw(ENDS)}"]
    for key, value in meant.items():
        quote, sign = draw(QUOTES), draw(*"=" * 15, ":")
        fields = draw(BLANKS), key, draw(BLANKS), sign, draw(BLANKS), quote, value, quote
        lines.append("".join(fields) + draw(BLANKS) + draw(ENDS))
    text = draw(*[""] * 9, "\ufeff") + "\n".join(lines) + "\n"
    raw = text.replace("\n", draw("\n", "\r\n")).encode()
    parse = lite_parsers.converter if section.startswith("acl") else lite_parsers.runtime
    try:
        misread = parse(raw) != {section: meant}
    except lite_parsers.Stops:
        misread = True
    assert {one.code for one in check(raw)} == ({"M501"} if misread else set())


PIECES = [INIT, BUILD, CONTEXT, GRAPH, "input_shape", "ge.inputShape", "ge.dynamicDims", "-1", "2"]
PIECES += ["dynamic_dims", "ge.fusionSwitchFile", "op_attrs", *"=:;,~[]\"'# \t\r\n\0\ufeffa²"]


@settings(database=None, deadline=None, derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_findings_that_lie_in_it(text):
    reading = Reading(text.encode())
    for place in (one.place for one in checker.check(reading, lambda path: path.encode())):
        assert 0 <= place.start <= place.end <= len(reading.lines[place.line - 1])


def test_text(cli, project):
    project({"model.cfg": TYPO})
    assert cli("check", "model.cfg") == (
        1,
        b"model.cfg:2:1: M503 unknown key `ge.determinstic` in [acl_init_options]\n"
        b" 2 | ge.determinstic=1\n"
        b"   | ^^^^^^^^^^^^^^^\n"
        b"   help: did you mean `ge.deterministic`?\n\n",
        "1 finding in 1 file.\n",
    )


def test_other_formats_and_choosing_rules(cli, project):
    project({"model.cfg": TYPO.encode() + b"ge.opDebugLevel=\xbe\x1b\n"})
    found = json.loads(cli("check", "--format", "json").out)
    assert [(one["code"], one["location"]["column"]) for one in found] == [
        ("M503", 1),
        ("M505", 17),
    ]
    (run,) = json.loads(cli("check", "--format", "sarif").out)["runs"]
    assert [one["level"] for one in run["results"]] == ["warning", "error"]
    shown = cli("check", "--format", "github", "--select", "M505").out
    assert shown.startswith(b"::error title=transpile (M505),file=model.cfg,line=3,")
    assert b"\x1b" not in cli("check").out
    assert [cli("check", "--ignore", one).status for one in ("M503", "M")] == [1, 0]
    project({"model.cfg": "# transpile: noqa: M503\n" + TYPO + "log=info\n"})
    assert [one["code"] for one in json.loads(cli("check", "--format", "json").out)] == ["M504"]


def test_a_folder_gives_only_lites_files(cli, project):
    others = {
        "setup.cfg": "[metadata]\nname = a  # b\n[options]\nlog = 1\n",
        "pytest.ini": "[pytest]\n",
        "npm.conf": "[registry]\nurl=a\n",
        "op_precision.ini": "[ByOpType]\nGelu=high_precision\n",
        "fusion.cfg": '{"Switch": {}}',
        "binary.config": bytes(range(256)),
        "config.txt": "# named, it is checked\n" + TYPO,
        "script": 'text = """\n[acl_init_options]\nge.a=1\n"""\n',
    }
    project({**others, "a/b.INI": TYPO, "c.config": "[ge_sesion_option]\nge.event=notify\n"})

    def names(*paths):
        return [one["filename"] for one in json.loads(cli("check", "--format=json", *paths).out)]

    assert names() == [os.path.join("a", "b.INI"), "c.config"]
    assert names("config.txt", "script") == ["config.txt"]
    done = cli("check", "setup.cfg")
    assert done.status == 2 and "setup.cfg: it isn't a MindSpore Lite configuration" in done.err


@pytest.mark.parametrize("code", codes.LITE)
def test_a_rules_before_shows_it_and_its_after_is_clean(cli, code):
    before, after = re.findall(r"```ini\n(.*?)```", cli("rule", code).out.decode(), re.DOTALL)
    assert {one.code for one in check(before)} == {code} and check(after) == []


def test_the_docs_show_what_is_written():
    page = (ROOT / "docs" / "lite.md").read_text("utf-8")
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    made = names["made"]
    assert all(one in page for one in (made.files[made.offline], made.files[made.online]))
    assert made.command in page


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("input_shape=ids:[-1,128]\ndynamic_dims=[1],[2]", "must have 4 axes"),
        ("input_shape=a:[-1,-1,-1,3]\ndynamic_dims=[1,8,8],[2,16,16]", "either for its batch"),
        ("input_shape=a:[-1,8,8,3];b:[-1,8,8,3]\ndynamic_dims=[1],[2];[4],[8]", "the same list"),
        ("input_shape=a:[-1,8,8,3]", "dynamic_dims"),
        ("dynamic_dims=[1],[2]", "input_shape"),
    ],
)
def test_buckets_that_the_converter_refuses_in_its_context(lines, cause):
    (one,) = check(f"{CONTEXT}{lines}\n")
    assert cause in one.message
