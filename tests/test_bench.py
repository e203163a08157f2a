"""The benchmark harness: what it runs, what it accepts and what it reports. Nothing is timed."""

import json
import os
import time
from collections import namedtuple
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytest

from bench import (
    contenders,
    frameworks,
    hand,
    plan,
    report,
    runner,
    summary,
    tables,
    targets,
    workloads,
)
from bench.gradient import with_gradient
from bench.isolation import Launcher, Outcome
from bench.measure import measure
from bench.outputs import difference, to_host
from bench.records import Job, Measurement, Results
from bench.trees import leaves, map_leaves

JOB = Job("mindspore", "cpu", "forward", "first", "row_map", 200, "ours")
SHARED = "list_add list_map row_map branch_map constant_list branch_steps recurrence reduction"
REWRITES = [
    *((name, w) for name in frameworks.FRAMEWORKS for w in (*SHARED.split(), "ragged_list")),
    ("mindspore", "item_assignment"),
    ("tensorflow", "nested_map"),
]


def planned(selection: plan.Selection, *found: tuple[str, str]) -> list[Job]:
    return list(plan.jobs(selection, "mindspore", "cpu", found))


def test_gradients_and_forced_strategies_run_at_one_size_by_default() -> None:
    jobs = planned(plan.Selection(), ("first", "row_map"))
    assert {job.rounds for job in jobs if job.contender == "jit"} == {20, 200, 2000}
    assert {job.rounds for job in jobs if job.gradient} == {200}
    forced = [job for job in jobs if job.contender in contenders.FORCED]
    assert forced == [replace(JOB, contender="ours:vmap")]


def test_eager_runs_first_even_when_not_asked_for() -> None:
    selection = plan.Selection(["forward"], ["ours:vmap"], [20])
    jobs = planned(selection, ("first", "list_add"), ("first", "row_map"))
    assert [job.contender for job in jobs] == ["eager", "ours:vmap"]
    assert {(job.workload, job.rounds) for job in jobs} == {("row_map", 20)}


def test_programs_have_no_hand_rewrite() -> None:
    jobs = planned(plan.Selection(), ("programs", "viterbi"))
    assert {job.contender for job in jobs} == {"eager", "jit", "ours"}


@pytest.mark.parametrize(
    ("at_200", "skipped"),
    [
        (Measurement("ok", 2.0), False),
        (Measurement("ok", 5.0), True),
        (Measurement("capped", cap_s=30), True),
        (Measurement("failed"), False),
    ],
)
def test_a_size_is_skipped_when_it_would_pass_the_limit(at_200: Measurement, skipped: bool) -> None:
    results = {
        replace(JOB, rounds=20): Measurement("ok", 0.5),
        JOB: at_200,
        replace(JOB, contender="jit"): Measurement("capped", cap_s=30),
    }
    assert bool(plan.reason_to_skip(replace(JOB, rounds=2000), results, 30)) == skipped


@pytest.mark.parametrize(
    "actual",
    [[], [[1.0, 2.1]], [[[1.0, 2.0]]], [[1, 2]], [[1.0, np.nan]], [[1.0, 2.0], [1.0, 2.0]]],
)
def test_a_wrong_result_is_noticed(actual: list[Any]) -> None:
    assert difference(actual, [np.array([1.0, 2.0])])


def test_rounding_is_not_a_difference() -> None:
    assert difference([[1.00001, np.inf, np.nan], None], [[1.0, np.inf, np.nan], None]) is None


def test_containers_are_walked_and_rebuilt() -> None:
    @dataclass(frozen=True)
    class Box:
        content: int

    Pair = namedtuple("Pair", "left right")
    tree = [Pair(1, Box(2)), {"b": 4, "a": (3,)}]
    assert leaves(tree) == [1, 2, 3, 4]
    assert map_leaves(lambda x: -x, tree) == [Pair(-1, Box(-2)), {"b": -4, "a": (-3,)}]


def graph(compiled: bool = True, eager_calls: int = 0) -> SimpleNamespace:
    explanation = SimpleNamespace(compiled=compiled, sites=[SimpleNamespace(strategy="vmap")])
    info = SimpleNamespace(eager_calls=eager_calls)
    return SimpleNamespace(explain=lambda: explanation, cache_info=lambda: info)


def test_ours_must_have_run_as_its_row_claims() -> None:
    assert contenders.checked_strategies("ours:vmap", graph(), ()) == ("vmap",)
    for contender, rejected in [
        ("ours", graph(compiled=False)),
        ("ours", graph(eager_calls=1)),
        ("ours:map_fn", graph()),
    ]:
        with pytest.raises(contenders.Rejected):
            contenders.checked_strategies(contender, rejected, ())


def task(ending: str) -> Iterator[int | None]:
    yield os.getpid()
    yield None
    if ending == "hang":
        time.sleep(60)
    elif ending == "raise":
        raise ValueError("bad\ndetails")
    elif ending == "die":
        os._exit(3)


def test_a_launcher_outlives_its_tasks_and_keeps_their_progress(tmp_path: Path) -> None:
    with Launcher(task.__module__, tmp_path / "log") as launcher:
        hung = launcher.run(task, "hang", limit_s=0.2)
        raised, died, fine = (launcher.run(task, ending) for ending in ("raise", "die", "return"))
    assert hung.capped
    assert raised.error == "ValueError: bad"
    assert "exit code 3" in died.error
    assert fine == Outcome(fine.value)
    assert len({outcome.value for outcome in (hung, raised, died, fine)} - {None}) == 4


def test_capped_and_skipped_cells_say_so() -> None:
    first_only = Outcome((Measurement("ok", 12.0), []), capped=True)
    table = tables.results_table(
        {
            replace(JOB, rounds=20): runner.interpret(first_only, 30),
            JOB: runner.interpret(Outcome(capped=True), 30),
            replace(JOB, rounds=2000): Measurement("not run"),
        }
    )
    assert "| 20 | ours | 12,000 | > 30 s |" in table
    assert "| 200 | ours | > 30 s |  |" in table
    assert "| 2,000 | ours | not run |  |" in table


def sample_results() -> Results:
    other = replace(JOB, workload="list_map")
    return {
        JOB: Measurement("ok", 0.11, 0.01, compiles=1),
        replace(JOB, rounds=2000): Measurement("ok", 0.4, 0.1, compiles=1),
        replace(JOB, contender="jit"): Measurement("ok", 1.1, 0.02),
        other: Measurement("ok", 0.1, 0.01, compiles=1),
        replace(other, contender="jit"): Measurement("capped", cap_s=100),
    }


def test_the_summary_marks_bounds_and_partial_figures() -> None:
    speed_up, worst, later, _, _, growth, compiles = summary.figures(sample_results())
    assert (speed_up.value, speed_up.bound, speed_up.met) == (pytest.approx(100), True, True)
    assert worst.value == pytest.approx(10)
    assert (later.value, later.measured, later.met) == (pytest.approx(0.5), 1, None)
    assert growth.value == pytest.approx(3)
    assert compiles.met


def test_a_hand_rewrite_sets_a_target_only_if_its_later_calls_keep_up() -> None:
    results = sample_results()
    results[replace(JOB, contender="hand")] = Measurement("ok", 0.03, 0.02)
    (against_hand,) = (one for one in targets.figures(results) if "hand" in one.name)
    assert (against_hand.value, against_hand.met) == (pytest.approx(2), False)
    results[replace(JOB, contender="hand")] = Measurement("ok", 0.03, 0.03)
    assert not any("hand" in one.name for one in targets.figures(results))


def test_the_report_has_a_table_json_and_a_plot(tmp_path: Path) -> None:
    report.write(tmp_path, ["mindspore on gpu: absent"], sample_results())
    assert "gpu: absent" in (tmp_path / "results.md").read_text(encoding="utf-8")
    assert len(json.loads((tmp_path / "results.json").read_text())["results"]) == 5
    assert (tmp_path / "first_call.png").stat().st_size


@pytest.mark.parametrize("name", frameworks.FRAMEWORKS)
def test_a_figure_needs_results_that_agree_with_eager(
    name: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    pytest.importorskip(name)
    monkeypatch.setenv("TRANSPILE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(frameworks.load(name), "use_device", lambda device: True)

    def last(contender: str, expected: list[Any]) -> Any:
        job = Job(name, "cpu", "forward", "first", "list_add", 8, contender)
        return list(measure(job, expected))[-1]

    _, expected = last("eager", [])
    assert last("hand", expected)[0].compiles == 1
    stale, _ = last("hand", [expected[0], expected[0]])
    assert (stale.status, stale.first_s) == ("wrong", None)
    jit, _ = last("jit", expected)
    assert jit.compiles == (2 if name == "mindspore" else 1)
    assert jit.later_calls == 1 or name == "tensorflow"


@pytest.mark.parametrize(
    ("name", "workload", "gradient"),
    [(*case, False) for case in REWRITES]
    + [(*case, True) for case in REWRITES if case[1] != "list_add"],
)
def test_a_hand_rewrite_equals_eager(
    name: str, workload: str, gradient: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    pytest.importorskip(name)
    if name == "mindspore":
        monkeypatch.setattr("bench.hand.mindspore_rewrites.CHUNK", 6)
    framework = frameworks.load(name)
    [(group, _)] = workloads.select(name, [workload])
    eager, make_args = workloads.builders(name, group)[workload](12)
    rewrite = hand.find(name, workload, gradient)(12)
    if gradient:
        eager, rewrite = with_gradient(framework, eager), with_gradient(framework, rewrite)
    for seed in range(2):
        actual, expected = (to_host(framework, f(*make_args(seed))) for f in (rewrite, eager))
        assert difference(actual, expected) is None
