"""Writing MindSpore Lite's configuration."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import lite_parsers
from tests.conftest import ROOT
from transpile import TranspileError, lite
from transpile.check import codes, configurations

SEEDED = settings(database=None, deadline=None, derandomize=True, max_examples=150)
INPUTS = [("tokens", (2, None, None)), ("mask", (None,)), ("Scale", (1,))]
BUCKETS = {"tokens": [(2, 64, 32), (2, 96, 128)], "mask": [(8,), (16,)]}


def write(inputs=INPUTS, model="model.mindir", digest="abc", **more):
    return lite.configuration(model, inputs, digest=digest, **more)


def as_lite_reads(made):
    offline, online = (made.files[name].encode() for name in (made.offline, made.online))
    return lite_parsers.converter(offline), lite_parsers.runtime(online)


def flat(sections):
    return {key: value for entries in sections.values() for key, value in entries.items()}


def findings(made):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in made.files.items():
            Path(folder, name).write_bytes(text.encode())
        paths = [Path(folder, name) for name in (made.offline, made.online)]
        return [
            one
            for path in paths
            for one in configurations.check(path.read_bytes(), str(path), codes.DEFAULT)
        ]


def test_every_topic_goes_to_its_section():
    options = {
        "ge.opDebugLevel": 3,
        "model_cache_mode": "mem_opt",
        "ge.exec.op_precision_mode": {
            "ByOpType": {"Gelu": "high_precision"},
            "ByNodeName": {"Default/Exp-op1": "high_performance"},
        },
        "ge.exec.formatMode": "1",
        "ge.fusionSwitchFile": '{"GraphFusion": {"ALL": "off", "SoftmaxFusionPass": "on"}}',
        "plugin_custom_ops": '["FlashAttention", "FFN"]',
        "op_attrs": {"FlashAttention": {"input_layout": "BSH", "seq_threshold": 1024}},
        "ge.exec.disableReuseMemory": False,
        "ge.exec.atomicCleanPolicy": True,
        "ge.exec.staticMemoryPolicy": 4,
        "ge.externalWeight": 1,
        "ge.op_compiler_cache_dir": Path("cache/operators"),
        "ge.graph_compiler_cache_dir": "cache/graphs",
    }
    made = write(
        buckets=BUCKETS,
        precision="mixed_bf16",
        keep_float32=["Softmax", "Exp"],
        deterministic=True,
        options=options,
    )
    offline, online = as_lite_reads(made)
    precision = {
        "ge.exec.precision_mode": "allow_mix_precision_bf16",
        "ge.exec.modify_mixlist": "./model.mixlist.json",
    }
    both = {
        "ge.opDebugLevel": "3",
        "ge.fusionSwitchFile": "./model.fusion.json",
        "ge.exec.disableReuseMemory": "0",
        "ge.exec.atomicCleanPolicy": "1",
        "ge.op_compiler_cache_dir": "cache/operators",
    }
    fusions = {
        "plugin_custom_ops": "FlashAttention,FFN",
        "op_attrs": "FlashAttention:input_layout:BSH;FlashAttention:seq_threshold:1024",
    }
    modes = {"ge.exec.op_precision_mode": "./model.op_precision.ini"}
    assert offline == {
        "acl_init_options": {**both, **precision, "ge.deterministic": "1"},
        "acl_build_options": {
            "input_shape": "tokens:2,-1,-1;mask:-1;Scale:1",
            "input_format": "ND",
            "ge.dynamicDims": "64,32,8;96,128,16",
            "ge.externalWeight": "1",
            **modes,
        },
        "ascend_context": fusions,
    }
    assert online["ge_graph_options"].pop("ge.graph_key").isalnum()
    assert online == {
        "ascend_context": {"provider": "ge", "model_cache_mode": "mem_opt", **fusions},
        "ge_global_options": {"ge.deterministic": "1", **modes},
        "ge_session_options": {
            **both,
            "ge.exec.formatMode": "1",
            "ge.exec.staticMemoryPolicy": "4",
            "ge.externalWeight": "1",
            "ge.graph_compiler_cache_dir": "cache/graphs",
        },
        "ge_graph_options": {
            "ge.inputShape": "Scale:1;mask:-1;tokens:2,-1,-1",
            "ge.dynamicDims": "8,64,32;16,96,128",
            "ge.dynamicNodeType": "1",
            **precision,
        },
    }
    kept = json.loads(made.files["model.mixlist.json"])
    assert kept == {"black-list": {"to-add": ["Softmax", "SoftmaxV2", "Exp"]}}
    switches = json.loads(made.files["model.fusion.json"])
    assert switches == {"Switch": {"GraphFusion": {"ALL": "off", "SoftmaxFusionPass": "on"}}}
    assert made.files["model.op_precision.ini"] == (
        "[ByOpType]\nGelu=high_precision\n\n[ByNodeName]\nDefault/Exp-op1=high_performance\n"
    )
    assert made.command == (
        "converter_lite --fmk=MINDIR --modelFile=model.mindir --outputFile=model_ascend"
        " --optimize=ascend_oriented --configFile=model.acl.cfg"
    )
    assert "cache/graphs, must exist" in made.notes[0] and not findings(made)


@pytest.mark.parametrize(
    ("precision", "kept", "mode", "has_list", "has_note"),
    [
        ("origin", ["Exp"], "must_keep_origin_dtype", False, False),
        ("fp32", ["Exp"], "force_fp32", False, False),
        ("fp16", [], "force_fp16", False, False),
        ("fp16", ["Exp"], "allow_mix_precision_fp16", True, True),
        ("mixed_fp16", [], "allow_mix_precision_fp16", False, False),
        ("mixed_fp16", ["Exp"], "allow_mix_precision_fp16", True, False),
    ],
)
def test_precision(precision, kept, mode, has_list, has_note):
    made = write(precision=precision, keep_float32=kept)
    assert [flat(one)["ge.exec.precision_mode"] for one in as_lite_reads(made)] == [mode, mode]
    assert ("model.mixlist.json" in made.files, bool(made.notes)) == (has_list, has_note)


X = ("x", (1, None))


@pytest.mark.parametrize(
    ("inputs", "buckets", "offline", "online", "note"),
    [
        ([X], {}, "x:1,-1", "x:1,-1", ""),
        ([X], {"x": [(1, 8), (1, 8)]}, "x:1,8", "x:1,8", ""),
        ([X], {"x": [(1, 8), (1, 4), (1, 8)]}, "x:1,-1 8;4", "x:1,-1 8;4", ""),
        ([("x", (1, 8))], {"x": [(1, 8)]}, "x:1,8", "x:1,8", ""),
        ([X, ("y", (None,))], {"x": [(1, 8), (1, 4)]}, "x:1,-1;y:-1", "x:1,-1;y:-1", "`y` has"),
        ([X, ("s", ())], {"x": [(1, 8), (1, 4)]}, "x:1,-1;s: 8;4", "", "scalar such as `s`"),
        ([X], {"x": [(1, 0), (1, 4)]}, "", "", "size of 0"),
        ([], {}, "", "", ""),
    ],
)
def test_shapes(inputs, buckets, offline, online, note):
    made = write(inputs, buckets=buckets)
    wanted = ("input_shape", "ge.inputShape", "ge.dynamicDims")
    read = [" ".join(one[k] for k in wanted if k in one) for one in map(flat, as_lite_reads(made))]
    assert read == [offline, online]
    assert len(made.notes) == bool(note) and note in "".join(made.notes)


def test_the_graph_key_follows_the_graph_and_the_options():
    def key(**more):
        return flat(as_lite_reads(write(**more))[1])["ge.graph_key"]

    mixed = {"precision": "mixed_fp16"}
    others = [{"digest": "abd"}, {"buckets": BUCKETS}, mixed, {"deterministic": True}]
    others += [{**mixed, "keep_float32": [name]} for name in ("Exp", "Log")]
    assert key() == key() and len({key(), *(key(**one) for one in others)}) == 7


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"options": {"formatMode": 1}}, "did you mean `ge.exec.formatMode`?"),
        ({"options": {"ge.exec.staticMemoryPolicy": 5}}, "use one of 0, 1, 2, 3, 4"),
        ({"options": {"ge.opSelectImplmode": "high_precison"}}, "did you mean `high_precision`?"),
        ({"options": {"ge.inputShape": "x:1"}}, "use `dynamic` or `buckets`"),
        ({"options": {"ge.insertOpFile": "a.cfg"}}, "names a file of your own"),
        ({"options": {"plugin_custom_ops": ["None", "FFN"]}}, "remove `None`"),
        ({"options": {"op_attrs": {"FlashAttention": {"layout": "BSH"}}}}, "`input_layout`?"),
        ({"options": {"op_attrs": {"FlashAttention": "BSH"}}}, "write it as {"),
        ({"options": {"ge.fusionSwitchFile": {"UbFusion": {}}}}, "did you mean `UBFusion`?"),
        ({"options": {"ge.fusionSwitchFile": {"Switch": []}}}, "isn't a table"),
        ({"options": {"ge.fusionSwitchFile": "fusion.json"}}, "give the file's contents"),
        (
            {"options": {"ge.opSelectImplmode": "high_precision", "ge.exec.op_precision_mode": {}}},
            "can't be used together",
        ),
        (
            {"options": {"ge.exec.precision_mode": "force_fp16"}, "keep_float32": ["Exp"]},
            "`keep_float32` can't go with force_fp16",
        ),
        ({"options": {"op_attrs": "{'A': {}}"}}, "`op_attrs` isn't JSON"),
        ({"options": ["ge.externalWeight"]}, "the options can't be"),
        ({"precision": "mixed"}, "did you mean `mixed_fp16`?"),
        ({"inputs": [X, X]}, "`x` is listed twice"),
        ({"inputs": [X], "buckets": {"x": [(1, 4), (2, 4)]}}, "(2, 4) doesn't fit `x`"),
        ({"inputs": [X], "buckets": {"x": [(1, k + 1) for k in range(101)]}}, "keep to 100"),
    ],
)
def test_what_is_wrong_is_refused_with_a_fix(given, message):
    with pytest.raises(TranspileError, match="\n  help: ") as caught:
        write(**given)
    assert message in str(caught.value)


@pytest.mark.parametrize("sign", [*";:,\"'#=[] \t\n\r\0\u2028", ":1;y", "\nge.deterministic=1"])
def test_a_name_can_not_end_its_field(sign):
    name = f"a{sign}b"
    for arguments in (
        {"inputs": [(name, (1,))]},
        {"inputs": [(f"a{sign}", (1,))]},
        {"precision": "mixed_fp16", "keep_float32": [name]},
        {"options": {"plugin_custom_ops": [f"FFN{sign}All"]}},
        {"options": {"op_attrs": {"Other": {"size": name}}}},
        {"options": {"ge.exec.op_precision_mode": {"ByNodeName": {name: "high_precision"}}}},
    ):
        with pytest.raises(TranspileError, match="use only letters"):
            write(**arguments)


@SEEDED
@given(st.text("ab ;:,\"'#=[]/\\\n\r\t$é", max_size=6))
def test_a_path_is_refused_or_arrives_whole(text):
    key = "ge.op_compiler_cache_dir"
    try:
        made = write(options={key: text})
    except TranspileError:
        assert not text.isalpha()
        return
    for read, plain in zip(map(flat, as_lite_reads(made)), map(flat, as_lite_reads(write()))):
        assert read.pop(key) == text and read.keys() == plain.keys()


@pytest.mark.skipif(sys.platform == "win32", reason="the command is for a POSIX shell")
def test_the_models_name_stays_text():
    stems = ["it's a $(model); #1\n[x]", "it's_a___model____1__x_", "模型"]
    all_made = [
        write(model=f"{stem}.mindir", precision="mixed_fp16", keep_float32=["Exp"])
        for stem in stems
    ]
    assert len({name for made in all_made for name in made.files}) == 9
    for stem, made in zip(stems, all_made):
        script = f"converter_lite() {{ printf '%s\\0' \"$@\"; }}\n{made.command}"
        done = subprocess.run(["sh", "-c", script], capture_output=True, timeout=30)
        arguments = dict(one.split("=", 1) for one in done.stdout.decode().split("\0")[:-1])
        assert arguments["--modelFile"] == f"{stem}.mindir"
        assert arguments["--configFile"] in made.files and not findings(made)


NAMES = st.text("abAB_0./-é", min_size=1, max_size=4).filter(lambda name: name[0] != "/")
SIZES = st.integers(1, 4096)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "ge.opDebugLevel": st.integers(0, 4),
        "ge.exec.formatMode": st.booleans(),
        "ge.enableSingleStream": st.booleans(),
        "ge.exec.staticMemoryPolicy": st.sampled_from("01234"),
        "ge.graph_compiler_cache_dir": NAMES,
        "plugin_custom_ops": st.lists(st.sampled_from(["All", "FFN", "GeGluV2"])),
        "op_attrs": st.dictionaries(NAMES, st.dictionaries(NAMES, SIZES, max_size=2), max_size=2),
        "ge.fusionSwitchFile": st.dictionaries(
            st.sampled_from(["GraphFusion", "UBFusion"]),
            st.dictionaries(NAMES, st.sampled_from(["on", "off"]), max_size=2),
        ),
        "ge.exec.op_precision_mode": st.dictionaries(
            st.sampled_from(["ByOpType", "ByNodeName"]),
            st.dictionaries(NAMES, st.just("high_precision"), max_size=2),
        ),
    },
)


def shapes_in(options, key):
    """Each bucket's shape of each input, with the -1s filled in as CANN fills them."""
    listed = [one.rsplit(":", 1) for one in options[key].split(";")]
    return [
        {
            name: tuple(int(next(sizes) if size == "-1" else size) for size in shape.split(","))
            for name, shape in listed
        }
        for bucket in options.get("ge.dynamicDims", "").split(";")
        for sizes in [iter(bucket.split(","))]
    ]


@SEEDED
@given(
    st.dictionaries(NAMES, st.lists(st.none() | SIZES, min_size=1, max_size=3), min_size=1),
    st.sampled_from(["origin", "fp32", "fp16", "mixed_fp16", "mixed_bf16"]),
    st.lists(NAMES, max_size=2),
    st.booleans(),
    OPTIONS,
    st.data(),
)
def test_whatever_is_written_passes_the_check(shapes, precision, kept, exact, options, data):
    wanted = [
        {name: tuple(size or data.draw(SIZES) for size in one) for name, one in shapes.items()}
        for _ in range(data.draw(st.integers(1, 3)))
    ]
    made = write(
        list(shapes.items()),
        buckets={name: [one[name] for one in wanted] for name in shapes},
        precision=precision,
        keep_float32=kept,
        deterministic=exact,
        options=options,
    )
    assert not findings(made)
    offline, online = map(flat, as_lite_reads(made))
    distinct = [one for k, one in enumerate(wanted) if one not in wanted[:k]]
    for read, key, order in ((offline, "input_shape", list), (online, "ge.inputShape", sorted)):
        assert shapes_in(read, key) == distinct and list(shapes_in(read, key)[0]) == order(shapes)


def test_no_framework_is_imported():
    code = (
        "import sys, transpile.lite; print({'mindspore', 'tensorflow', 'numpy'} & {*sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, timeout=60)
    assert done.stdout.strip() == b"set()"
