"""Plot the first call against rounds, one panel a workload, and a model's costs against depth."""

from math import ceil
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.plan import ROUNDS_PER_BLOCK
from bench.records import Results
from bench.workloads import WHOLE_MODELS

COLOURS = {"eager": "#999999", "jit": "#D55E00", "hand": "#009E73", "ours": "#0072B2"}
COLUMNS = 5


def plot(results: Results, path: Path) -> None:
    """Show forward mode, or gradient mode where that is all there is."""
    mode = "forward" if any(not job.gradient for job in results) else "gradient"
    panels: dict[str, Results] = {}
    for job, result in results.items():
        shows = job.mode == mode and job.contender in COLOURS and job.group not in WHOLE_MODELS
        if shows and (result.first_s or result.cap_s):
            panels.setdefault(f"{job.workload}\n{job.framework}, {job.device}", {})[job] = result
    if not panels:
        path.unlink(missing_ok=True)
        return
    columns, rows = min(COLUMNS, len(panels)), ceil(len(panels) / COLUMNS)
    figure = Figure(figsize=(max(3 * columns, 6), 2.5 * rows + 1), layout="constrained")
    for index, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index, xscale="log", yscale="log")
        axes.set_title(title, fontsize=10)
        _draw(axes, panel)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    shown = [name for name in COLOURS if name in lines]
    figure.legend([lines[name] for name in shown], shown, loc="outside upper center", ncols=4)
    figure.supxlabel("rounds (▲: stopped at the time limit)")
    figure.supylabel(f"first call, {mode}, s")
    figure.savefig(path, dpi=110)


def plot_depth(results: Results, path: Path) -> None:
    """The first call, later calls and memory of `layer_chain`, in a row for each framework."""
    rows: dict[str, Results] = {}
    for job, result in results.items():
        if job.workload == "layer_chain" and not job.gradient and result.later_s:
            rows.setdefault(f"{job.framework}, {job.device}", {})[job] = result
    if not rows:
        path.unlink(missing_ok=True)
        return
    costs = {
        "first_s": "first call, s",
        "later_s": "later calls, s",
        "peak_mib": "peak memory, MiB",
    }
    figure = Figure(figsize=(10, 2.7 * len(rows) + 0.8), layout="constrained")
    for (title, row), panels in zip(rows.items(), figure.subplots(len(rows), 3, squeeze=False)):
        for (cost, label), axes in zip(costs.items(), panels):
            for contender in ("jit", "ours"):
                jobs = [job for job in row if job.contender == contender]
                depths = [job.rounds // ROUNDS_PER_BLOCK for job in jobs]
                values = [getattr(row[job], cost) for job in jobs]
                axes.plot(depths, values, "o-", color=COLOURS[contender], label=contender)
            axes.set_title(f"{label}\n{title}", fontsize=10)
            axes.set_xticks(sorted({job.rounds // ROUNDS_PER_BLOCK for job in row}))
            axes.set_ylim(bottom=0)
            axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.supxlabel("blocks")
    figure.savefig(path, dpi=110)


def _draw(axes: Axes, panel: Results) -> None:
    for contender, colour in COLOURS.items():
        series = {job.rounds: r for job, r in panel.items() if job.contender == contender}
        timed = {rounds: r.first_s for rounds, r in series.items() if r.first_s}
        if series:
            axes.plot(list(timed), list(timed.values()), "o-", color=colour, label=contender)
        for rounds in series.keys() - timed.keys():
            axes.plot(rounds, series[rounds].cap_s, "^", color=colour)
    sizes = sorted({job.rounds for job in panel})
    axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.3)
