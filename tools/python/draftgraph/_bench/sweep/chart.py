"""A sweep as a picture: each point's share of vLLM's time, and its step to the next batch."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from draftgraph import Error
from draftgraph._bench.chart import use_logarithmic_axis
from draftgraph._bench.report import Report, Result
from draftgraph._bench.sweep.verdict import LARGEST_STEP, share_of_vllm, step_of
from draftgraph._terminal import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PANELS: list[tuple[str, str, Callable[[Result], float | None], float]] = [
    # The title, the axis, the figure and its limit.
    ("draft step as a share of vLLM's, by batch", "batch", share_of_vllm, 1),
    ("the same, by mean context", "context", share_of_vllm, 1),
    ("step between neighbouring batches", "batch", step_of, LARGEST_STEP),
]
_MARKERS = "os^Dv"


def _draw_points(
    axes: "Axes", results: list[Result], axis: str, read: Callable[[Result], float | None]
) -> None:
    series: dict[str, list[tuple[int, float]]] = {}
    for result in results:
        points = series.setdefault(result.title.partition(" draft step")[0], [])
        if (value := read(result)) is not None:
            points.append((getattr(result, axis), value))
    for index, (label, points) in enumerate(series.items()):
        axes.scatter(
            [place for place, _ in points],
            [value for _, value in points],
            s=16,
            marker=_MARKERS[index % len(_MARKERS)],
            label=printable(label).replace("$", r"\$"),
        )


def draw_sweep(report: Report, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    panels = [
        (title, axis, read, limit)
        for title, axis, read, limit in _PANELS
        if any(read(result) is not None for result in report.results)
    ]
    if not panels:
        raise Error("no point has a time, so there is nothing to chart")
    figure = Figure(figsize=(4 * len(panels) + 2.2, 3.4), layout="constrained")
    heading = f"{report.device} [{report.results[0].evidence}], seed {report.seed}, lower is better"
    figure.suptitle(printable(heading), fontsize=10, parse_math=False)
    for place, (title, axis, read, limit) in enumerate(panels, start=1):
        axes = figure.add_subplot(1, len(panels), place)
        _draw_points(axes, report.results, axis, read)
        use_logarithmic_axis(axes, report.results, axis)
        axes.axhline(limit, color="#8c8c8c", linestyle="--", linewidth=1)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_title(title, fontsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside right center", fontsize=8, frameon=False)
    figure.savefig(path)
