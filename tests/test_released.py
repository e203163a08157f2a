"""What users made with c3d2f85 still works. That commit wrote the files in `released/`."""

import importlib
import json
import shutil
import warnings

import pytest

import transpile
from tests import oracle
from tests.conftest import ROOT
from transpile import auto_graph
from transpile.compile import devices
from transpile.runtime.disk.store import Store

RELEASED = ROOT / "tests" / "released"
SHAPES = {
    "rows": [(5, 3), (3, 3)],
    "listed": [(5, 3)],
    "recurrence": [(5, 3), (3,)],
    "branch": [(5, 3)],
    "total": [(5, 3)],
    "halve": [(3,)],
    "scaled": [(3,)],
}


def released(kit, kind):
    return oracle.load((RELEASED / f"{kit.framework}_{kind}.py").read_text(), kit.folder)


@pytest.mark.parametrize("name", SHAPES)
def test_an_emitted_file_runs_as_a_graph(kit, name):
    ours, eager = (getattr(released(kit, kind), name) for kind in ("emitted", "original"))
    args = [kit.normal(*shape) for shape in SHAPES[name]]
    oracle.assert_same(ours(*args), eager(*args))
    kit.assert_compiled(ours)


def test_every_runtime_name_can_be_imported(kit):
    names = json.loads((RELEASED / "runtime_names.json").read_text())[kit.framework]
    runtime = importlib.import_module(f"transpile.runtime.{kit.framework}")
    assert [name for name in names if not hasattr(runtime, name)] == []


def test_a_cache_folder_opens_and_keeps_its_entries(tf_kit, monkeypatch):
    folder = shutil.copytree(RELEASED / "cache", tf_kit.folder / "cache")
    for path in (folder, folder / "graphs"):
        path.chmod(0o700)
    store = Store(str(folder), 1 << 20)
    (old,) = store.files()
    assert store.open() and store.read(old.key).header["framework"] == "tensorflow"
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", str(folder))
    f, args = auto_graph(released(tf_kit, "original").rows), map(tf_kit.normal, (4, 3), (3, 3))
    with warnings.catch_warnings():
        warnings.simplefilter("error", transpile.CacheWarning)
        tf_kit.check(f, *args)
    assert store.read(old.key) is not None


def test_a_cost_table_is_read(monkeypatch):
    monkeypatch.setenv(devices.VARIABLE, str(RELEASED / "costs"))
    stored = json.loads((RELEASED / "costs" / "cpu.json").read_text())["frameworks"]
    tables = devices.tables("cpu")
    assert [table.name for table in tables] == ["your cpu cost table"] * 2
    for table in tables:
        assert {name: vars(cost) for name, cost in table.costs} == stored[table.framework]["rungs"]
