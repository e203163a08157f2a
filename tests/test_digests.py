"""Analyses that reuse earlier work give what fresh ones do, after every edit of every pass."""

import functools

import gast
import pytest
from hypothesis import given, settings

from bench import contenders, workloads
from tests.generator.families import FAMILIES
from tests.generator.strategies import SETTINGS, programs
from transpile import auto_graph, transpile_source
from transpile.passes import tree
from transpile.passes.analyse.digests import Digests
from transpile.passes.analyse.flow import Flow
from transpile.passes.analyse.liveness import Liveness
from transpile.passes.analyse.reflow import Reflow
from transpile.passes.job import Job

FLOW = "types effects calls callees before after head arms dynamic result locals frameworks"
FLOW += " differentiates"


def promised(job, title, table):
    """The part of a table that is right in the middle of a pass that takes its loops in turn."""
    if job._window is None:
        return table
    if not isinstance(table, dict):
        return None
    body, live = job.function.body, Liveness(job.function)
    rest = body[len(body) - job._window.following - 1 :]

    def needed(node, entry):
        if isinstance(entry, list) and all(one is None or type(one) is dict for one in entry):
            return [needed(node, one) for one in entry]
        if type(entry) is not dict:
            return entry
        names = live.after[node] if title == "after" else live.before[node]
        return {name: entry.get(name) for name in names}

    return {node: needed(node, table[node]) for node in tree.walk(rest) if node in table}


@pytest.fixture
def compared(monkeypatch):
    """The names of the tables that were compared, and of those that differed."""
    seen, wrong = [], []

    def compare(name, ours, fresh):
        seen.append(name)
        if ours != fresh:  # an error raised here would only make the function run eagerly
            wrong.append(name)

    def watch(attribute, fresh, tables):
        usual = getattr(Job, attribute).func

        def analysis(job):
            ours, theirs = usual(job), fresh(job)
            for name in tables.split():
                compare(name, *(promised(job, name, getattr(one, name)) for one in (ours, theirs)))
            return ours

        cached = functools.cached_property(analysis)
        cached.__set_name__(Job, attribute)
        monkeypatch.setattr(Job, attribute, cached)

    def parents(job, usual=Job.parents):
        compare("parents", usual(job), tree.parents(job.function))
        return usual(job)

    def nodes(job, *kinds, usual=Job.nodes):
        every = [node for node in tree.walk(job.function.body) if type(node) in kinds]
        compare("nodes", usual(job, *kinds), every)
        return usual(job, *kinds)

    watch("flow", lambda j: Flow(j.function, j.arguments, j.scope, j.facts, j.declared), FLOW)
    watch("live", lambda job: Liveness(job.function), "before after entering captured")
    monkeypatch.setattr(Job, "parents", parents)
    monkeypatch.setattr(Job, "nodes", nodes)
    yield
    assert seen and not set(wrong)


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_programs(compared, family):
    @settings(SETTINGS, derandomize=True, max_examples=12)
    @given(programs("mindspore", family))
    def run(program):
        transpile_source(program.source)

    run()


@pytest.mark.parametrize("group", ["first", "carried", "programs"])
def test_workloads(tf_kit, compared, group):
    for build in workloads.builders("tensorflow", group).values():
        function, arguments = build(4)
        assert contenders.graph_of(auto_graph(function)).explain(*arguments(0)).compiled


EDITS = {
    "a name": lambda node: setattr(node.value.args[0], "id", "z"),
    "an equal constant": lambda node: setattr(node.value.args[1], "value", 1.0),
    "a list": lambda node: node.value.args.pop(),
    "a class": lambda node: setattr(node.value.args[2], "__class__", gast.Tuple),
    "a whole node": lambda node: tree.become(node.value.args[0], tree.literal(3)),
    "a line": lambda node: setattr(node.value, "lineno", 9),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_noticed(edit):
    (node,), earlier = gast.parse("y = f(x, 1, [x])").body, {}
    digest = Digests(earlier)[node]
    assert Digests(earlier)[node] is digest
    EDITS[edit](node)
    assert Digests(earlier)[node] is not digest


LOOPS = {
    "last item": "ys = [h * x for x in xs]\n    h = ys[-1]",
    "stack": "ys = [$tanh(h * x) for x in xs]\n    h = $stack(ys)[0]",
    "sum": "h = sum(x * h for x in xs)",
    "last value": "for x in xs:\n        y = x * h\n    h = y",
    "recurrence": "for x in xs:\n        h = $tanh(h * x)",
}


@pytest.mark.parametrize("loop", LOOPS)
def test_a_function_is_analysed_no_more_often_for_having_more_loops(tf_kit, loop, monkeypatch):
    analyses, usual = [], Reflow.__init__

    def counted(*args):
        analyses[-1] += 1
        usual(*args)

    monkeypatch.setattr(Reflow, "__init__", counted)
    for count in (3, 12):
        text = "def f(xs, h):\n" + f"    {LOOPS[loop]}\n" * count + "    return h\n"
        f, args = auto_graph(tf_kit.load(text).f), (tf_kit.normal(8, 3), tf_kit.normal(3))
        analyses.append(0)
        tf_kit.check(f, *args)
        assert sum(site.strategy != "kept" for site in f.explain(*args).sites) == count
    assert analyses[0] == analyses[1]
