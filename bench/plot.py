"""Plot the first call against rounds, one panel a workload."""

from math import ceil
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.records import Results

COLOURS = {"eager": "#999999", "jit": "#D55E00", "hand": "#009E73", "ours": "#0072B2"}
COLUMNS = 5


def plot(results: Results, path: Path) -> None:
    """Show forward mode, or gradient mode where that is all there is."""
    mode = "forward" if any(not job.gradient for job in results) else "gradient"
    panels: dict[str, Results] = {}
    for job, result in results.items():
        if job.mode == mode and job.contender in COLOURS and (result.first_s or result.cap_s):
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
