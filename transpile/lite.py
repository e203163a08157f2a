"""MindSpore Lite's configuration files: write them for an exported MindIR, and check them.

    made = lite.configuration(
        "model.mindir",
        [("x", (1, None)), ("mask", (None,))],  # in the graph's order; None is a dynamic axis
        buckets={"x": [(1, 64), (1, 128)], "mask": [(64,), (128,)]},  # as in `Shapes.buckets`
        precision="mixed_fp16",
        keep_float32=["Softmax"],
        deterministic=True,
        digest=hashlib.sha256(the_mindir_and_its_weights).hexdigest(),
        options={"ge.exec.formatMode": 1, "ge.fusionSwitchFile": {"UBFusion": {"ALL": "off"}}},
    )
    made.files    # {"model.acl.cfg": text, "model.ge.cfg": text, "model.mixlist.json": text, ...}
    made.command  # "converter_lite --fmk=MINDIR ...", to run in the model's folder
    made.notes    # sentences for the user, where the files can't say just what was asked

No framework is imported, and nothing is written: save each text beside the model, as UTF-8. The
options have Lite's own names, and docs/lite.md lists them. A number may be given as text, and a
table or a list as JSON, so `KEY=VALUE` from a command line needs no conversion. Whatever can't
be written safely, such as an input name with `;`, raises `TranspileError`.
"""

from transpile.export.lite.writer import Configuration, configuration

__all__ = ["Configuration", "configuration"]
