"""The benchmark's programs and workloads equal eager, and their loops are rewritten."""

import inspect

import pytest

from bench.workloads import builders
from tests.oracle import assert_same, load
from transpile import auto_graph

ROUNDS = 8

PROGRAMS = """
    lstm_decoder crf_forward viterbi detection_loss head_attention clip_gradients sinkhorn kmeans
    diffusion_sampler advantage_estimation conjugate_gradient kalman_filter
""".split()

WORKLOADS = {
    "first": "list_add list_map row_map branch_map constant_list".split(),
    "carried": "branch_steps recurrence reduction item_assignment".split(),
}

# TensorFlow's tensors take no item assignment, so it has another workload in that place.
ON_TENSORFLOW = {"item_assignment": "nested_map"}

_built = {}


def program(kit, name, group="programs"):
    """The program as written, a decorated copy, the copy's wrapper, and its maker of arguments.

    They are built once, so that the tests share each graph.
    """
    if (kit.framework, name) not in _built:
        build = builders(kit.framework, group)[name]
        (eager, make_args), (ours, _) = build(ROUNDS), build(ROUNDS)
        ours = auto_graph(ours)
        wrapper = getattr(ours, kit.spell("$forward"), ours)
        _built[kit.framework, name] = eager, ours, wrapper, make_args
    return _built[kit.framework, name]


def local_name(kit, name):
    return kit.pick(name, ON_TENSORFLOW.get(name, name))


def tensor_loops(report):
    return [site for site in report.sites if site.kind == "loop" and site.code != "L200"]


def test_every_program_and_workload_is_listed(kit):
    for group, names in {"programs": PROGRAMS, **WORKLOADS}.items():
        assert list(builders(kit.framework, group)) == [local_name(kit, name) for name in names]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_equals_eager(kit, name):
    eager, ours, wrapper, make_args = program(kit, name)
    for seed in range(2):
        assert_same(ours(*make_args(seed)), eager(*make_args(seed)), slack=5)
    assert wrapper.cache_info().hits
    report = wrapper.explain(*make_args(0))
    assert any(site.strategy != "kept" for site in tensor_loops(report)), str(report)


def test_nine_tenths_of_the_programs_loops_are_rewritten(kit):
    loops = []
    for name in PROGRAMS:
        _, _, wrapper, make_args = program(kit, name)
        loops += tensor_loops(wrapper.explain(*make_args(0)))
    kept = [str(site) for site in loops if site.strategy == "kept"]
    assert len(loops) >= len(PROGRAMS)
    assert len(kept) <= 0.1 * len(loops), "\n".join(kept)


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group, names in WORKLOADS.items() for name in names]
)
def test_workload_equals_eager_with_gradients(kit, group, name):
    eager, make_args = builders(kit.framework, group)[local_name(kit, name)](ROUNDS)
    f = auto_graph(eager)
    for seed in range(2):
        kit.check(f, *make_args(seed))
    assert tuple(f.cache_info()) == (1, 1, 0)
    kit.check_gradients(f, eager, *make_args(2))
    kit.assert_compiled(f)


_emitted = {}


def emitted(kit, cli, group):
    """A group's module as the command line rewrites it, and the report."""
    path = inspect.getsourcefile(next(iter(builders(kit.framework, group).values())))
    if path not in _emitted:
        done = cli(path)
        _emitted[path] = load(done.out.decode(), kit.folder), done.err
    return _emitted[path]


EVERY = [
    (group, name) for group, names in {"programs": PROGRAMS, **WORKLOADS}.items() for name in names
]


@pytest.mark.parametrize(("group", "name"), EVERY)
def test_emitted_program_equals_eager(kit, cli, group, name):
    name = local_name(kit, name)
    eager, make_args = builders(kit.framework, group)[name](ROUNDS)
    ours, _ = getattr(emitted(kit, cli, group)[0], name)(ROUNDS)
    assert_same(ours(*make_args(0)), eager(*make_args(0)), slack=5)


def test_the_command_line_rewrites_four_fifths_of_what_the_decorator_does(kit, cli):
    rewritten = []
    for group, name in EVERY:
        _, _, wrapper, make_args = program(kit, local_name(kit, name), group)
        report = emitted(kit, cli, group)[1]
        for site in wrapper.explain(*make_args(0)).sites:
            if site.strategy != "kept" and site.code != "C101":  # a file's `stack=` has no site
                rewritten.append(f":{site.line}:{site.column + 1}: {site.code[0]}1" in report)
    assert sum(rewritten) >= 0.8 * len(rewritten) > 0, (sum(rewritten), len(rewritten))
