"""Write results as Markdown."""

from collections.abc import Iterable, Sequence

from bench.plan import HEADLINE_ROUNDS
from bench.records import Job, Measurement, Results
from bench.summary import Figure

LEGEND = """\
The first call includes decoration, and later calls are a median over fresh argument values. Both
end when the results are on the host. Compiles are counted over all calls. Peak memory is how far
the first call raised the process's peak of resident host memory. "> N s" ran into the time limit.
"""


def document(machine: Sequence[str], figures: Sequence[Figure], results: Results) -> str:
    parts = ["# Benchmark results\n", "".join(f"- {line}\n" for line in machine), LEGEND]
    if figures:
        parts += [
            f"## Summary, at {HEADLINE_ROUNDS} rounds by default\n",
            summary_table(figures),
        ]
    sections: dict[str, Results] = {}
    for job, result in results.items():
        sections.setdefault(f"{job.framework} on {job.device}, {job.mode}", {})[job] = result
    for title, section in sections.items():
        parts += [f"## {title}\n", results_table(section)]
    return "\n".join(parts)


def summary_table(figures: Sequence[Figure]) -> str:
    header = ("Run", "Group", "Ratio", "Value", "Target", "Met", "Workloads")
    return table(header, map(_summary_row, figures))


def results_table(results: Results) -> str:
    header = ("Workload", "Rounds", "Contender", "First call, ms", "Later calls, ms", "Compiles")
    rows = (_result_row(job, result) for job, result in results.items())
    return table((*header, "Peak MiB", "Notes"), rows)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _summary_row(figure: Figure) -> Sequence[str]:
    sign = "≥" if figure.at_least else "≤"
    return (
        f"{figure.framework} {figure.device} {figure.mode}",
        figure.group,
        figure.name,
        f"{sign} {number(figure.value)}" if figure.bound else number(figure.value),
        "" if figure.target is None else f"{sign} {figure.target:g}",
        {True: "yes", False: "**no**", None: ""}[figure.met],
        f"{figure.measured} of {figure.total}",
    )


def _result_row(job: Job, result: Measurement) -> Sequence[str]:
    missing = result.status if result.cap_s is None else f"> {result.cap_s:g} s"
    first = later = ""
    if result.first_s is None:
        first = missing
    else:
        first = number(result.first_s * 1000)
        later = missing if result.later_s is None else number(result.later_s * 1000)
    return (
        job.workload,
        f"{job.rounds:,}",
        job.contender,
        first,
        later,
        "" if result.compiles is None else str(result.compiles),
        "" if result.peak_mib is None else f"{result.peak_mib:,.0f}",
        result.note.replace("|", "\\|") or ", ".join(result.strategies),
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))
