"""A report as a picture: bars for single rows, and a line for each sweep."""

import importlib.util
import sys
import textwrap
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from draftgraph import Error
from draftgraph._bench.report import Report, Result
from draftgraph._bench.table import format_time
from draftgraph._terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SERIES: list[tuple[str, str, Callable[[Result], float | None]]] = [
    ("PyTorch eager", "#f5d7b5", lambda result: result.pytorch_ms.get("eager")),
    ("PyTorch graph", "#eda75c", lambda result: result.pytorch_ms.get("graph")),
    ("torch.compile in a graph", "#c2600a", lambda result: result.pytorch_ms.get("compile")),
    ("vLLM", "#7b3fa0", attrgetter("vllm_ms")),
    ("draftgraph", "#1f6fb5", attrgetter("ms")),
    ("reach", "#a9c9e6", attrgetter("reach_ms")),
    ("floor", "#8c8c8c", attrgetter("floor_ms")),
]
_SWEEPS = {  # by group: the title and the axis
    "draft-batch": ("draft step by batch", "batch"),
    "verify-batch": ("verify by batch", "batch"),
    "round-batch": ("whole round by batch", "batch"),
    "draft-context": ("draft step by context", "context"),
    "verify-context": ("verify by context", "context"),
}
_COLUMNS = 3


def check_drawable(path: Path) -> None:
    """So that a long run does not end in a chart that cannot be drawn."""
    if path.suffix not in (".svg", ".png", ".pdf"):
        raise Error(f"--chart takes a .svg, .png or .pdf file, not {path}")
    if not path.parent.is_dir():
        raise Error(f"--chart: there is no folder {path.parent}")
    if importlib.util.find_spec("matplotlib") is None:
        raise Error(f"--chart needs matplotlib: {sys.executable} -m pip install matplotlib")


def _draw_bars(axes: "Axes", result: Result) -> None:
    bars = [(label, colour, ms) for label, colour, read in _SERIES if (ms := read(result))]
    # Eager is several times the rest, and would flatten them.
    longest = max((abs(ms) for label, _, ms in bars if "eager" not in label), default=1)
    for label, colour, ms in bars:
        cut = ms > 1.15 * longest
        length = min(max(ms, 0), 1.15 * longest)  # a difference of times can be negative
        drawn = axes.barh(label, length, color=colour, hatch="/" * cut)
        axes.bar_label(drawn, [format_time(ms) + " (cut)" * cut], padding=3, fontsize=8)
    axes.set(xlim=(0, 1.75 * longest), ylim=(max(len(bars), 3) - 0.5, -0.5), xticks=[])
    axes.spines["bottom"].set_visible(False)
    title = textwrap.fill(
        printable(f"{result.title} [{result.evidence}]"), 40, break_on_hyphens=False
    )
    axes.set_title(title, fontsize=9, parse_math=False)


def use_logarithmic_axis(axes: "Axes", results: list[Result], axis: str) -> None:
    for result in results:
        if getattr(result, axis) < 1:
            raise Error(f"'{result.name}' cannot be charted: its {axis} is below 1")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(axis)


def _draw_sweep(axes: "Axes", results: list[Result]) -> None:
    title, axis = _SWEEPS[results[0].group]
    for label, colour, read in _SERIES:
        if points := [(getattr(result, axis), ms) for result in results if (ms := read(result))]:
            axes.plot(*zip(*points, strict=True), ".-", color=colour, label=label)
    use_logarithmic_axis(axes, results, axis)
    axes.set(ylabel="ms", ylim=(0, None))
    axes.set_title(printable(f"{title} [{results[0].evidence}]"), fontsize=9, parse_math=False)
    axes.legend(fontsize=8, frameon=False)


def draw(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure

    panels: dict[str, list[Result]] = {}
    for result in sorted(report.results, key=lambda result: result.group in _SWEEPS):
        if result.ms is not None:
            key = result.group if result.group in _SWEEPS else result.name
            panels.setdefault(key, []).append(result)
    if not panels:
        raise Error("no row has a time, so there is nothing to chart")
    columns = min(_COLUMNS, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(4.4 * columns, 2.3 * rows + 0.5), layout="constrained")
    figure.suptitle(f"{printable(report.device)}, lower is better", fontsize=10, parse_math=False)
    for place, results in enumerate(panels.values(), start=1):
        axes = figure.add_subplot(rows, columns, place)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        if results[0].group in _SWEEPS:
            _draw_sweep(axes, results)
        else:
            _draw_bars(axes, results[0])
    figure.savefig(path)
