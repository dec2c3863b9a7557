"""draftgraph bench"""

import math
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from draftgraph import Error
from draftgraph._bench import chart, floors, report, rows, run, table
from draftgraph._cli.options import (
    BackendOption,
    DevicesOption,
    expand_home,
    parse_devices,
)
from draftgraph._commands.placement import MAX_RANKS, Backend, Precision, place
from draftgraph._terminal import say


def bench(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="[ROW|GROUP]...",
            help="Rows, or the groups main (the default), draft-batch, verify-batch, round-batch, "
            "draft-context, verify-context, large, sweeps (those six), drafters, vllm, tp, "
            "python, memory and all.",
        ),
    ] = None,
    every_batch: Annotated[
        bool, Option("--every-batch", help="Give the batch groups a row for each of 1 to 64.")
    ] = False,
    baselines: Annotated[
        str | None,
        Option(
            metavar="vllm,eager,graph,compile|none",
            help="vLLM, and PyTorch's three. Default, where installed: all for main, vllm and "
            "graph for the rest, and eager on the CPU.",
        ),
    ] = None,
    tp: Annotated[
        int | None, Option(min=1, max=MAX_RANKS, help="Time the draft step over this many ranks.")
    ] = None,
    devices: DevicesOption = None,
    backend: BackendOption = Backend.AUTO,
    tflops: Annotated[
        float, Option(help="The card's bf16 peak, for floors. The default is an H100's.")
    ] = floors.H100_TFLOPS,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    chart_file: Annotated[
        Path | None,
        Option("--chart", metavar="FILE.svg", callback=expand_home, help="Also draw the results."),
    ] = None,
    saved: Annotated[
        Path | None,
        Option(
            "--from",
            metavar="FILE.json",
            callback=expand_home,
            help="Show saved results, and measure nothing.",
        ),
    ] = None,
) -> None:
    """Time parts of a round on random weights, beside their floors, vLLM and PyTorch."""
    if chart_file is not None:
        chart.check_drawable(chart_file)
    if not 0 < tflops < math.inf:
        raise Error(f"--tflops takes a positive number, not {tflops}")
    if saved is None:
        asked = None if baselines is None else rows.parse_baselines(baselines)
        placement = place(backend, Precision.BF16, tp, parse_devices(devices))
        chosen = rows.choose_rows(names or [], len(placement.devices), every_batch)
        results = run.Run(placement, chosen, asked, tflops, say).measure()
    elif every_batch or baselines or tp or devices or tflops != floors.H100_TFLOPS:
        raise Error("--from measures nothing, so it goes only with names, --json and --chart")
    else:
        results = report.read_report(saved)
        if names:
            results.keep_only(names)
    if as_json:
        print(results.to_json(), flush=True)
    else:
        table.print_report(results)
    if chart_file is not None:
        chart.draw(results, chart_file)
    raise typer.Exit(1 if results.failed else 0)
