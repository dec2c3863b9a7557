"""A report as text."""

from rich.console import Console
from rich.table import Column, Table

from draftgraph._bench.report import Report, Result
from draftgraph._bench.rows import Baseline
from draftgraph._terminal import printable

_WIDTH_WITHOUT_TERMINAL = 200
_WIDTH_FOR_TITLES = 130
_ONLY_IN_JSON = ("repeats", "min_ms", "max_ms", "pytorch_attention")


def format_time(ms: float | None) -> str:
    if ms is None:
        return ""
    if abs(ms) < 0.3:
        return f"{ms * 1e3:.1f} us"
    return f"{ms:.3f} ms" if ms < 100 else f"{ms / 1e3:.3f} s"


def _format_detail(key: str, value: float | str) -> str:
    label = key.removesuffix("_ms").removesuffix("_mib").replace("_", " ")
    if isinstance(value, str):
        return f"{label} {value}"
    if key.endswith("_ms"):
        return f"{label} {format_time(value)}"
    return f"{label} {value:.1f} MiB" if key.endswith("_mib") else f"{label} {value}"


def _notes(result: Result) -> list[str]:
    details = [
        _format_detail(*item) for item in result.details.items() if item[0] not in _ONLY_IN_JSON
    ]
    notes = ["; ".join(details)] if details else []
    if result.ms is not None and result.vllm_ms is not None and result.ms > result.vllm_ms:
        notes.append("SLOWER than vLLM")
    if result.slower_than_graph:
        notes.append("SLOWER than the PyTorch graph")
    return notes + failures(result)


def failures(result: Result) -> list[str]:
    return [f"{who} FAILED: {error}" for who, error in result.errors.items()]


def open_console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _WIDTH_WITHOUT_TERMINAL
    return console


def print_report(report: Report) -> None:
    baselines = [
        baseline
        for baseline in Baseline
        if any(
            result.ms_of(baseline) is not None or baseline in result.errors
            for result in report.results
        )
    ]
    console = open_console()
    titled = console.width >= _WIDTH_FOR_TITLES
    headings = [
        "draftgraph",
        "floor",
        "H100\nreach",
    ]
    headings += ["vLLM" if name is Baseline.VLLM else f"PyTorch\n{name}" for name in baselines]
    table = Table(
        Column("row", overflow="fold"),
        *["what"] * titled,
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        Column("evidence", overflow="fold"),
        box=None,
        pad_edge=False,
    )
    for result in report.results:
        times = {"draftgraph": result.ms, "floor": result.floor_ms, "reach": result.reach_ms}
        times |= {baseline: result.ms_of(baseline) for baseline in baselines}
        cells = ["failed" if who in result.errors else format_time(ms) for who, ms in times.items()]
        row = result.name, *[result.title] * titled, *cells, result.evidence
        table.add_row(*map(printable, row))

    console.print(
        printable(
            f"{report.device}, random bf16 weights, medians. "
            f"vLLM: {report.vllm}. PyTorch: {report.pytorch}."
        )
    )
    if report.bytes_per_second is not None:
        console.print(
            f"Floors assume the {report.bytes_per_second / 1e9:.0f} GB/s that memory reached, "
            f"and {report.tflops:g} TFLOP/s."
        )
    console.print(table)
    for result in report.results:
        for note in _notes(result):
            console.print(printable(f"{result.name}: {note}"), soft_wrap=True)
