"""The results of `bench load`, as a table, as JSON and as a chart."""

import json
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from draftgraph import Error
from draftgraph._bench.load import LATENCIES, LoadResult, Percentiles
from draftgraph._terminal import printable

_COLOURS = ("#8c8c8c", "#1f6fb5", "#c2600a")
_PERCENTILES = [field.name for field in fields(Percentiles)]


@dataclass(frozen=True)
class LoadReport:
    models: str
    placement: str
    evidence: str
    requests: int
    concurrency: int
    results: list[LoadResult]

    @property
    def title(self) -> str:
        load = f"{self.requests} requests, {self.concurrency} at a time"
        return printable(f"{self.models}: {load}; {self.placement}")

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)


def _cells(result: LoadResult) -> dict[str, str]:
    cells = {"tokens/s": f"{result.tokens_per_second:,.0f}"}
    for field, label in LATENCIES.items():
        times = getattr(result, field)
        for percentile in _PERCENTILES if times else ():
            cells[f"{label}, {percentile}"] = f"{getattr(times, percentile):,.2f} ms"
    graphs = result.stats.graphs
    return cells | {
        "accepted length": f"{result.accepted_length:.2f}",
        "device busy": f"{result.device_busy:.1%}",
        "padding": f"{graphs.padding_rows / (graphs.rows + graphs.padding_rows):.1%}",
        "preemptions": str(result.stats.preemptions),
    }


def print_table(report: LoadReport) -> None:
    headings = (Column(result.name, justify="right") for result in report.results)
    table = Table("", *headings, box=None, pad_edge=False)
    columns = [_cells(result) for result in report.results]
    for label in max(columns, key=len):
        table.add_row(label, *(column.get(label, "") for column in columns))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(report.title, soft_wrap=True)
    console.print(table)


def draw(report: LoadReport, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.4), layout="constrained")
    figure.suptitle(report.title, fontsize=10, parse_math=False)
    rate, *latencies = figure.subplots(1, 1 + len(LATENCIES))
    rate.set(title="tokens/s", xticks=[])
    width = 0.8 / len(report.results)
    for index, (result, colour) in enumerate(zip(report.results, _COLOURS, strict=False)):
        bar = rate.bar(index, result.tokens_per_second, color=colour, label=result.name)
        rate.bar_label(bar, fmt="{:,.0f}")
        for axes, field in zip(latencies, LATENCIES, strict=True):
            if times := getattr(result, field):
                places = [i - 0.4 + (index + 0.5) * width for i in range(len(_PERCENTILES))]
                axes.bar(places, astuple(times), width, color=colour)
    for axes, label in zip(latencies, LATENCIES.values(), strict=True):
        axes.set_title(f"{label}, ms")
        axes.set_xticks(range(len(_PERCENTILES)), _PERCENTILES)
    for axes in (rate, *latencies):
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=len(report.results), frameon=False)
    try:
        figure.savefig(path)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
