"""A decorated step gives the undecorated one's weights on every replica. Collectives are effects.

A cluster can't be undone in a process, so the cases run in the scripts of `tests/distributed/`.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests import oracle
from tests.conftest import ROOT
from transpile import auto_graph, transpile_source

REPLICAS = ROOT / "tests" / "distributed" / "tensorflow_replicas.py"
WORKERS = ROOT / "tests" / "distributed" / "mindspore_workers.py"
INLINE = "traced into the caller's graph"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in servers]


def launch(folder, *jobs):
    """Run Python with each of these (arguments, environment) at once, and leave no process."""
    mark = uuid.uuid4().hex  # `msrun` detaches its workers, so only their environment tells them
    paths = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    common = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    common |= {"PYTHONPATH": str(ROOT), "PATH": paths, "TRANSPILE_TEST_CLUSTER": mark}
    log, processes = folder / "output.log", []
    try:
        with log.open("a") as output:
            for arguments, environment in jobs:
                command = [sys.executable, *map(str, arguments)]
                options = {"cwd": folder, "stdout": output, "stderr": output}
                processes.append(subprocess.Popen(command, env=common | environment, **options))
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(240)
            assert process.returncode == 0, log.read_text()
    finally:
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("TRANSPILE_TEST_CLUSTER") == mark:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        for process in processes:
            process.wait()
    assert "AutoGraph could not transform" not in log.read_text()
    return [json.loads(path.read_text()) for path in sorted(folder.glob("?.json"))]


def check(seen, sites, warning=None):
    assert seen["expected"]
    np.testing.assert_allclose(seen["actual"], seen["expected"], rtol=1e-4, atol=1e-5)
    assert seen["sites"] == sites, seen["report"]
    assert [warning in one for one in seen["warnings"]] == [True] * bool(warning), seen["warnings"]


def test_a_mirrored_strategy(tf_kit, tmp_path):
    cases = {
        "step_in_a_graph": (["scan"],),
        "eager_step": ([], "it waits for the other replicas, which it can't do from a graph"),
        "eager_step_around_a_model": (["scan"],),
        "fit": (["scan"],),
        "own_number": (["broadcast"],),
        "collective_in_a_loop": (["broadcast", "kept", "kept"],),
        "collective_in_a_file": ([],),
        "collective_in_a_branch": ([], "waits for the other replicas inside a branch"),
        "run_inside": ([],),
        "blocks": (["reuse"],),
        "normed_blocks": (["reuse"],),
        "blocks_that_wait": (["kept"],),
        "blocks_in_eager_replicas": (["reuse"],),
    }
    (seen,) = launch(tmp_path, ([REPLICAS, "0.json", *cases], {}))
    for name, outcome in cases.items():
        check(seen[name], *outcome)
    assert INLINE in seen["step_in_a_graph"]["report"]
    assert INLINE not in seen["eager_step_around_a_model"]["report"]


def test_two_tensorflow_workers(tf_kit, tmp_path):
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(2)]}

    def worker(index):
        config = {"cluster": cluster, "task": {"type": "worker", "index": index}}
        cases = "step_in_a_graph", "eager_step_around_a_model", "collective_in_a_loop"
        return [REPLICAS, f"{index}.json", *cases], {"TF_CONFIG": json.dumps(config)}

    first, second = launch(tmp_path, worker(0), worker(1))
    for seen in first, second:
        check(seen["step_in_a_graph"], ["scan"])
        check(seen["eager_step_around_a_model"], ["scan"])
        check(seen["collective_in_a_loop"], ["broadcast", "kept", "kept"])
    ours, theirs = (seen["step_in_a_graph"]["actual"] for seen in (first, second))
    assert ours[:3] != theirs[:3], "each has the losses of its own data"
    assert ours[3:] == theirs[3:], "both have the same weights"


def test_two_mindspore_workers(ms_kit, tmp_path):
    (port,) = free_ports(1)
    msrun = ["-c", "from mindspore.parallel.cluster.run import main; main()", "--join=True"]
    msrun += ["--worker_num=2", "--local_worker_num=2", "--master_addr=127.0.0.1"]
    first, second = launch(tmp_path, ([*msrun, f"--master_port={port}", WORKERS], {}))
    for seen in first, second:
        check(seen["step"], ["reuse"])
        check(seen["collective_in_a_loop"], ["while"])
        check(seen["collective_in_a_branch"], ["cond"])
    assert first["step"]["actual"] == second["step"]["actual"]


COLLECTIVES = [
    ("mindspore", "ops.AllReduce()(x)"),
    ("mindspore", "ops.AllGather()(x)"),
    ("mindspore", "ops.Broadcast(0)((x,))[0]"),
    ("mindspore", "ops.CollectiveGather(0)(x)"),
    ("tensorflow", "tf.distribute.get_replica_context().all_reduce('sum', x)"),
    ("tensorflow", "tf.raw_ops.NcclBroadcast(input=x, shape=[3])"),
    (
        "tensorflow",
        "tf.raw_ops.CollectiveReduceV2(input=x, group_size=2, group_key=1, instance_key=1,"
        " ordering_token=[], merge_op='Add', final_op='Id')",
    ),
]
HOLDERS = """
def loop(xs: $Tensor):
    return $stack([$collective for x in xs])

def branch(x: $Tensor):
    if $sum(x) > 0:
        x = $collective
    return x
"""


@pytest.mark.parametrize(("kit", "collective"), COLLECTIVES, indirect=["kit"])
def test_a_collective_is_never_batched_or_run_ahead_in_a_file(kit, collective):
    def strategies(call):
        sites = transpile_source(kit.source(HOLDERS, collective=call)).sites
        return [site.strategy for site in sites]

    loop, branch = strategies(collective)
    assert loop in ("while", "map_fn", "kept") and branch in ("cond", "kept")
    assert strategies("x * 2.0")[1] == "select"


def test_a_collective_is_an_effect_without_a_strategy_too(tf_kit):
    m, xs = tf_kit.load(HOLDERS, collective=COLLECTIVES[4][1]), tf_kit.normal(5, 3)
    for function, kind, strategy in (m.loop, "loop", "map_fn"), (m.branch, "branch", "cond"):
        decorated = auto_graph(function)
        oracle.assert_same(decorated(xs), function(xs))
        assert tf_kit.strategies(decorated, xs, kind=kind) == [strategy]


def test_a_collective_that_writes_into_its_argument_runs_before_its_readers(ms_kit):
    text = """
    from mindspore.mint import distributed

    def f(xs):
        total = xs[0] * 2
        distributed.all_reduce(total)
        return ops.stack([x + total for x in xs])
    """
    report = auto_graph(ms_kit.load(text).f).explain(ms_kit.normal(5, 3))
    assert "runs in Python: `distributed.all_reduce` changes a tensor in place" in str(report)
    assert "all_reduce(total)\n    stack_value = f_region(" in report.source
