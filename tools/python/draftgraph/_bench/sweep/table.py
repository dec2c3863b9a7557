"""A sweep as text."""

from rich.table import Column, Table

from draftgraph._bench.report import Report
from draftgraph._bench.sweep.verdict import share_of_vllm, step_of, verdict
from draftgraph._bench.table import failures, format_time, open_console
from draftgraph._terminal import printable

_FIGURES = ("draftgraph", "floor", "vLLM", "of\nvLLM's", "batch\nstep")


def print_sweep(report: Report) -> None:
    table = Table(
        Column("point", no_wrap=True),
        "what",
        *(Column(heading, justify="right", no_wrap=True) for heading in _FIGURES),
        box=None,
        pad_edge=False,
    )
    for result in report.results:
        share, step = share_of_vllm(result), step_of(result)
        table.add_row(
            printable(result.name),
            printable(result.title),
            *map(format_time, (result.ms, result.floor_ms, result.vllm_ms)),
            "" if share is None else f"{share:.0%}",
            "" if step is None else f"{step:+.1%}",
        )
    evidence = ", ".join(sorted({result.evidence for result in report.results}))
    heading = (
        f"{report.device} [{evidence}], random bf16 weights, medians. "
        f"Seed: {report.seed}. vLLM: {report.vllm}."
    )
    console = open_console()
    console.print(printable(heading))
    console.print(table)
    failed = [f"{result.name}: {line}" for result in report.results for line in failures(result)]
    for line in failed + verdict(report.results):
        console.print(printable(line), soft_wrap=True)
