"""Write a run's table, JSON and plot."""

import json
import os
import platform
from dataclasses import asdict
from pathlib import Path

from bench import summary, tables, targets
from bench.plot import plot, plot_depth
from bench.records import Results


def describe_machine() -> str:
    processor = platform.processor() or platform.machine()
    cpuinfo = Path("/proc/cpuinfo")
    if cpuinfo.exists():
        names = (line for line in cpuinfo.read_text().splitlines() if line.startswith("model name"))
        processor = next(names, processor).rpartition(": ")[2]
    return (
        f"{processor}, {os.cpu_count()} cores, {platform.system()}, "
        f"Python {platform.python_version()}"
    )


def write(out: Path, machine: list[str], results: Results) -> str:
    """Write the table, the JSON and the plots into `out`, and return the Markdown."""
    figures = [*targets.figures(results), *summary.figures(results)]
    data = {
        "machine": machine,
        "summary": [asdict(figure) for figure in figures],
        "results": [asdict(job) | asdict(result) for job, result in results.items()],
    }
    markdown = tables.document(machine, figures, results)
    (out / "results.json").write_text(json.dumps(data, indent=1) + "\n", encoding="utf-8")
    (out / "results.md").write_text(markdown, encoding="utf-8")
    plot(results, out / "first_call.png")
    plot_depth(results, out / "depth.png")
    return markdown
